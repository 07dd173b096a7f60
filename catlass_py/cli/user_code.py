"""Loads `FILE:NAME`, and points errors inside a Python file at their line."""

from __future__ import annotations

import linecache
import sys
import traceback
import types
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from catlass_py._support.references import is_cpp, split_reference
from catlass_py._support.source import SourceLine
from catlass_py._support.validate import did_you_mean
from catlass_py.errors import ArgumentError, CatlassError

_MODULE_PREFIX = "_catlass_py_user_"


def load_cpp(
    load: Callable[..., Any], reference: str, include_dirs: Sequence[str], **options: Any
) -> Any:
    """What `load` makes of `FILE.hpp:NAME`."""
    filename, name = split_reference(reference)
    if not name:
        raise ArgumentError(f"Expected FILE.hpp:NAME, as in my.hpp:MySwizzle; got {reference!r}.")
    return load(filename, name, include_dirs=include_dirs, **options)


def load_object(reference: str) -> Any:
    """The object that `FILE.py:NAME` names. The file can import its siblings."""
    filename, name = split_reference(reference)
    if is_cpp(reference):
        raise ArgumentError(
            f"{filename} is C++, which can give only a scheduler or an op. To use an op here, "
            "load it in a Python file with catlass_py.cpp.load_compute_fn."
        )
    if not filename or not name.isidentifier():
        raise ArgumentError(f"Expected FILE.py:NAME, as in model.py:epilogue; got {reference!r}.")
    path = Path(filename)
    if not path.is_file():
        raise ArgumentError(f"There is no file {filename}.")
    module = types.ModuleType(_MODULE_PREFIX + path.stem.replace(".", "_"))
    module.__file__ = filename
    if b"\0" in (source := path.read_bytes()):
        raise ArgumentError(f"{filename} holds null bytes. It must be Python source, in UTF-8.")
    linecache.checkcache(filename)  # Messages quote this file, not an earlier one of its name.
    code = compile(source, filename, "exec", dont_inherit=True)
    # Dataclasses and pickle look a class's module up by name.
    sys.modules[module.__name__] = module
    sys.path.insert(0, str(path.resolve().parent))
    try:
        exec(code, vars(module))
    except SystemExit:
        raise ArgumentError(
            f"{filename} exits as it is loaded. Put its script part under "
            '`if __name__ == "__main__":`.'
        ) from None
    if not hasattr(module, name):
        public = (known for known in vars(module) if not known.startswith("_"))
        raise ArgumentError(f"{filename} defines no {name!r}.{did_you_mean(name, public)}")
    return getattr(module, name)


def files_of(*references: str | None) -> list[Path]:
    """The files of those that have the form `FILE:NAME`."""
    return [Path(split_reference(each)[0]) for each in references if each and ":" in each]


def describe_user_error(error: Exception) -> str | None:
    """One message with the user's line, if the error arose inside a loaded file."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{SourceLine(error.filename, error.lineno or 1)}: SyntaxError: {error.msg}"
    lines = [
        SourceLine(frame.f_code.co_filename, lineno)
        for frame, lineno in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith(_MODULE_PREFIX)
    ]
    if not lines:
        return None
    message = str(error) if isinstance(error, CatlassError) else f"{type(error).__name__}: {error}"
    return message if str(lines[-1]) in message else f"{lines[-1]}: {message}"
