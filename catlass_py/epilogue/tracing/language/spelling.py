"""Tells whose meaning is wanted where NumPy and torch share a name."""

from __future__ import annotations

import dis
import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from types import CodeType, FrameType, ModuleType
from typing import Any

import numpy as np

from catlass_py._support.source import is_own_file, refusal, user_globals
from catlass_py.device.formats import DType
from catlass_py.epilogue.tracing.language.views import axes_of
from catlass_py.errors import UnsupportedError

_TORCH_KEYWORDS = frozenset(("dim", "keepdim", "unbiased", "correction", "dim0", "dim1", "other"))


def is_torch_call(
    name: str, shape: tuple[int, ...], args: Sequence[Any], options: Mapping[str, Any]
) -> bool:
    """Whether a method of a value that torch has not touched is called as only torch could."""
    if options:
        has_torch_type = type(options.get("dtype")).__module__ == "torch"
        return has_torch_type or not _TORCH_KEYWORDS.isdisjoint(options)
    ndim = len(shape)
    if name in ("var", "std") and len(args) < 2:
        refuse_beside_torch(name, "Write axis= or ddof= for NumPy's, or dim= for torch's.")
    elif name == "transpose":
        if ndim == len(args) == 2 and args[0] in (0, -2):
            refuse_beside_torch(name, "Use np.transpose or torch.transpose.")
        return len(args) == 2 != ndim
    elif name == "repeat":
        if len(args) != 2 or not -ndim <= args[1] < ndim:
            return len(args) > 1 or any(isinstance(each, (tuple, list)) for each in args)
        if ndim <= 2 and args[1] > 0:
            refuse_beside_torch(name, "Write axis= for NumPy's, or use .tile for torch's.")
    elif name in ("max", "min") and len(args) == 1:
        return bool(getattr(args[0], "shape", None))
    elif name == "squeeze" and len(args) == 1:
        return any(shape[each] != 1 for each in axes_of(shape, args[0])) and _imports_torch()
    elif name not in ("clip", "swapaxes"):
        return len(args) > (name != "flatten")
    return False


def _imports_torch() -> bool:
    modules = (each for each in user_globals().values() if isinstance(each, ModuleType))
    return any(each.__name__.partition(".")[0] == "torch" for each in modules)


def refuse_beside_torch(name: str, mend: str) -> None:
    """Refuses a call that both libraries take, if the user's file imports torch."""
    if _imports_torch():
        problem = (
            f"NumPy and torch give different results for this .{name}, and both could be meant"
        )
        raise refusal(UnsupportedError, problem, mend)


class EitherType:
    """An element type that equals both NumPy's and torch's, and otherwise acts as NumPy's.

    Neither library's own type equals the other's, and neither can be subclassed.
    """

    def __init__(self, dtype: DType, of_torch: object) -> None:
        self.dtype, self.of_torch = dtype, of_torch

    def __eq__(self, other: object) -> bool:
        if type(other) is type(self.of_torch):
            return other is self.of_torch
        return bool(self.dtype == other)

    def __hash__(self) -> int:
        if not is_own_file(sys._getframe(1).f_code.co_filename):
            refuse_beside_torch("dtype", "Compare it with ==, or look for it in a tuple.")
        return hash(self.dtype)

    def __getattr__(self, name: str) -> Any:
        is_numpys = name.startswith("_") or hasattr(np.dtype, name)
        return getattr(vars(self).get("dtype" if is_numpys else "of_torch"), name)

    def __repr__(self) -> str:
        return str(self.dtype)


def type_for(reader: FrameType, dtype: DType, of_torch: Callable[[], object]) -> Any:
    """What `.dtype` gives to the code that is reading it."""
    if "torch" not in sys.modules or is_own_file(reader.f_code.co_filename):
        return dtype
    needs_torch = _needs_torch_type(reader.f_code, reader.f_lasti)
    return of_torch() if needs_torch else EitherType(dtype, of_torch())


@functools.lru_cache(maxsize=1024)
def _needs_torch_type(code: CodeType, offset: int) -> bool:
    """Whether the type that is read at `offset` may meet `is` or torch's functions.

    Those take no stand-in. Handing one to torch raises an error, so a miss is never silent.
    """
    later = (each.opname for each in dis.get_instructions(code) if each.offset > offset)
    use = next(name for name in later if not name.startswith(("LOAD_", "EXTENDED_ARG")))
    if use in ("COMPARE_OP", "CONTAINS_OP", "IS_OP"):
        return use == "IS_OP"
    names = {*code.co_names, *code.co_freevars}
    return not names.isdisjoint(("torch", "to")) and names.isdisjoint(("np", "numpy"))


def is_subscripting(frame: FrameType) -> bool:
    """Whether the frame is in the middle of `x[key]` or an operator, as opposed to a call."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("BINARY_")
