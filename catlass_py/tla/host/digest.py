"""A key that tells one specialisation of a kernel from another, and is the same in every run."""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import re
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _codes(inner)


def _text(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_text, value))})"
    if isinstance(value, MethodType):
        return _text(value.__self__)
    says_nothing = inspect.getattr_static(type(value), "__repr__") is object.__repr__
    return repr(getattr(value, "__dict__", type(value)) if says_nothing else value)


def _function_text(function: FunctionType) -> str:
    """A function's code, and the globals and closure variables that it reads."""
    parts: list[Any] = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):
            parts.append(cell.cell_contents)
    for code in _codes(function.__code__):
        values = [function.__globals__.get(name) for name in code.co_names]
        modules = [vars(value) for value in values if inspect.ismodule(value)]
        values += [module.get(name) for module in modules for name in code.co_names]
        parts += (code.co_code, code.co_consts, code.co_names, values)
    return _text(parts)


def digest(functions: Iterable[FunctionType], constants: Any) -> str:
    text = "".join(map(_function_text, functions)) + _text(constants)
    return hashlib.sha256(re.sub(r" at 0x\w+", "", text).encode()).hexdigest()[:16]
