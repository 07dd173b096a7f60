"""The routes that a copy can take, with their pipes, layouts and types."""

from __future__ import annotations

from typing import NamedTuple

from catlass_py.tla.errors import TlaCoreAPIError
from catlass_py.tla.machine.pipes import Kind, PipeId
from catlass_py.tla.scope import doubt
from catlass_py.tla.values.layouts import SCALE_TAGS, LayoutTag
from catlass_py.tla.values.numeric import Numeric
from catlass_py.tla.values.views import View

FP8 = ("f8e4m3fn", "f8e5m2")
FP4 = ("f4e2m1", "f4e1m2")
CUBE_TYPES = ("f32", "f16", "bf16", "i8", *FP8)
_VECTOR_TYPES = (*CUBE_TYPES, "i32", "i16")
_SCALE_TYPES = ("f8e8m0", "i8")
_FIXPIPE_TYPES = {"f32": ("f32", "f16", "bf16"), "i32": ("i32",)}


class Route(NamedTuple):
    kind: Kind
    pipe: PipeId
    layouts: tuple[str, ...]
    types: tuple[str, ...]


_TO_L1 = (
    "RowMajor to zN",
    "RowMajor to zNUnAlign",
    "ColumnMajor to nZ",
    "RowMajorMxScaleA to zZMxScale",
    "ColMajorMxScaleA to zZMxScale",
    "RowMajorMxScaleB to nNMxScale",
    "ColMajorMxScaleB to nNMxScale",
    "RowMajor to zZMxScale",
    "RowMajor to nNMxScale",
)
_PLAIN = ("RowMajor to RowMajor",)
_OUT_OF_L0C = ("L0Clayout to RowMajor", "L0Clayout to ColumnMajor")
_UB_TO_L1 = ("RowMajor to zN", "zN to zN", "zNUnAlign to zN")
ROUTES = {
    "gm to ub": Route("vector", PipeId.MTE2, _PLAIN, _VECTOR_TYPES),
    "ub to gm": Route("vector", PipeId.MTE3, _PLAIN, _VECTOR_TYPES),
    "ub to ub": Route("vector", PipeId.VECTOR, (*_PLAIN, "RowMajor to ColumnMajor"), _VECTOR_TYPES),
    "ub to l1": Route("vector", PipeId.MTE3, _UB_TO_L1, CUBE_TYPES),
    "gm to l1": Route("cube", PipeId.MTE2, _TO_L1, (*CUBE_TYPES, *FP4)),
    "l1 to l0a": Route(
        "cube", PipeId.MTE1, ("zN to zN", "nZ to zN", "zNUnAlign to zN"), CUBE_TYPES
    ),
    "l1 to l0b": Route(
        "cube", PipeId.MTE1, ("zN to nZ", "nZ to nZ", "zNUnAlign to nZ"), CUBE_TYPES
    ),
    "l0c to gm": Route("cube", PipeId.FIX, _OUT_OF_L0C, tuple(_FIXPIPE_TYPES)),
    "l0c to ub": Route("cube", PipeId.FIX, _OUT_OF_L0C, tuple(_FIXPIPE_TYPES)),
    "l0c to l1": Route("cube", PipeId.FIX, ("L0Clayout to zN",), tuple(_FIXPIPE_TYPES)),
}


def _token(kind: type[Numeric]) -> str:
    """Transfers see only the width of an integer."""
    return f"i{kind.format.bits}" if kind.is_integer else kind.dtype


def _tag(view: View) -> LayoutTag:
    return LayoutTag.RowMajor if len(view.extent) == 1 else view.tag


def route_name(dst: View, src: View) -> str:
    return f"{src.addrspace} to {dst.addrspace}"


def find_route(dst: View, src: View, *, scaled: bool) -> Route:
    """The route between two tensors. What the chip cannot do is refused."""
    if not isinstance(dst, View) or not isinstance(src, View):
        raise TlaCoreAPIError(f"copy takes two tensors, got {dst!r} and {src!r}.")
    name = route_name(dst, src)
    if name not in ROUTES:
        raise TlaCoreAPIError(f"No copy goes from {name}. The routes are: {', '.join(ROUTES)}.")
    route, layouts = ROUTES[name], f"{_tag(src).name} to {_tag(dst).name}"
    if layouts not in route.layouts:
        raise TlaCoreAPIError(
            f"A copy from {name} cannot go from {layouts}. It takes: {', '.join(route.layouts)}."
        )
    if scaled and route.pipe is not PipeId.MTE1:
        raise TlaCoreAPIError(f"scale is for copies from l1 to l0a or l0b, not from {name}.")
    source, target = _token(src.ptr.dtype), _token(dst.ptr.dtype)
    types = (*FP8, *FP4) if scaled else _SCALE_TYPES if dst.tag in SCALE_TAGS else route.types
    if source not in types:
        raise TlaCoreAPIError(
            f"A copy from {name}{' with a scale' * scaled} takes {', '.join(types)}; got {source}."
        )
    targets = _FIXPIPE_TYPES[source] if route.pipe is PipeId.FIX else (source,)
    if target not in targets and not (types is _SCALE_TYPES and target in types):
        message = f"A copy from {name} turns {source} into {' or '.join(targets)}, not {target}."
        if not src.ptr.dtype.width == dst.ptr.dtype.width <= 8:
            raise TlaCoreAPIError(message)
        doubt(message)
    return route
