"""The casts that each chip's vector unit has, by pair of types and round mode."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from types import MappingProxyType
from typing import TypeAlias

from catlass_py.device.arch import A2, A950, Arch, Family
from catlass_py.device.formats import ELEMENT_TYPES, DTypeLike, Format, as_format
from catlass_py.device.rounding import TO_WHOLE, RoundMode
from catlass_py.errors import UnsupportedError

_Modes: TypeAlias = tuple[RoundMode, ...]
_Pair: TypeAlias = tuple[Format, Format]

_NONE = (RoundMode.NONE,)
_FIVE = TO_WHOLE
_EVERY = tuple(RoundMode)
_ROWS: tuple[tuple[str, _Modes, _Modes], ...] = (
    # pairs, modes on A2, modes on 950
    ("f32>f16 i32>f16", _EVERY, _EVERY),
    ("f32>bf16 f32>f32 f32>i16 f32>i32 f32>i64 f16>i16 f16>i32 bf16>i32 i64>f32", _FIVE, _FIVE),
    ("f16>i8 f16>u8 i16>f16 i32>f32", _NONE + _FIVE, _FIVE),
    ("f16>f32 bf16>f32 i16>f32 i8>f16 u8>f16 i32>i16 i32>i64 i64>i32", _NONE, _NONE),
    ("f16>bf16 bf16>f16 bf16>e2m1 bf16>e1m2 i64>f64 f64>f32 f64>bf16", (), _FIVE),
    ("f32>e4m3 f32>e5m2", (), (RoundMode.RINT,)),
    ("f64>i32 f64>i64", (), (RoundMode.TRUNC,)),
    ("e4m3>f32 e5m2>f32 e2m1>bf16 e1m2>bf16 i8>i16 i8>i32 u8>u16 u8>u32 i16>u8", (), _NONE),
    ("i16>i32 i16>u32 u16>u8 u16>u32 i32>u8 i32>u16 u32>u8 u32>i16 u32>u16", (), _NONE),
)


def _pair(text: str) -> _Pair:
    source, target = text.split(">")
    return as_format(source), as_format(target)


_LISTED: Mapping[Family, Mapping[_Pair, _Modes]] = MappingProxyType(
    {
        A2: {_pair(text): modes for row, modes, _ in _ROWS if modes for text in row.split()},
        A950: {_pair(text): modes for row, _, modes in _ROWS for text in row.split()},
    }
)
_SCALED = _pair("i32>f16")
_STEPPING_STONES = tuple(map(as_format, ELEMENT_TYPES))


def _modes(family: Family, source: Format, target: Format) -> _Modes:
    listed = _LISTED[family].get((source, target), ())
    return tuple(dict.fromkeys(_NONE + listed)) if listed or source is target else ()


def has_cast(
    arch: Arch, source: DTypeLike, target: DTypeLike, mode: RoundMode = RoundMode.NONE
) -> bool:
    """Whether a graph for `arch` may hold this cast. `NONE` will do for every pair it has."""
    return mode in _modes(arch.family, as_format(source), as_format(target))


def is_scaled(source: DTypeLike, target: DTypeLike) -> bool:
    """Whether a device multiplies by a preset scale in this cast, and ignores its round mode."""
    return (as_format(source), as_format(target)) == _SCALED


def casts_in_place(source: DTypeLike, target: DTypeLike) -> bool:
    """Whether a cast may write over its source. A wider result would overtake the reading."""
    return as_format(target).bits <= as_format(source).bits


def cast_route(arch: Arch, source: DTypeLike, target: DTypeLike) -> tuple[Format, ...]:
    """The fewest casts from `source` to `target`, as the types after each; empty if there are none.

    Of equally short routes, the one through the widest floats wins.
    """
    start, goal = as_format(source), as_format(target)
    routes: deque[tuple[Format, ...]] = deque([(start,)])
    seen = {start}
    while routes:
        route = routes.popleft()
        for step in (goal, *_STEPPING_STONES):
            pair = (route[-1], step)
            if step in seen or pair == _SCALED or pair not in _LISTED[arch.family]:
                continue
            if step is goal:
                return (*route[1:], step)
            # A detour through integers would lose a float's fraction.
            if not step.is_integer or start.is_integer or goal.is_integer:
                seen.add(step)
                routes.append((*route, step))
    return ()


def check_cast(arch: Arch, source: DTypeLike, target: DTypeLike, mode: RoundMode) -> str | None:
    """Refuse a cast that `arch` lacks. Returns a note if the vendor's pages qualify it."""
    start, goal = pair = as_format(source), as_format(target)
    modes = _modes(arch.family, start, goal)
    figures = {"source": start.name, "target": goal.name, "round_mode": mode}
    if not modes:
        raise UnsupportedError(
            f"{arch} has no cast from {start} to {goal}. {_mend(arch, start, goal)}", **figures
        )
    if mode not in modes:
        raise UnsupportedError(
            f"{arch} does not cast {start} to {goal} with round mode {mode.value!r}. "
            f"Choose from: {', '.join(known.value for known in modes)}.",
            modes=modes,
            **figures,
        )
    if pair == _SCALED:
        return (
            f"On a device, the cast from {start} to {goal} ignores the round mode and multiplies "
            "by a preset dequantisation scale. Here it is 1, and an export sets it to 1."
        )
    if start is goal or mode in _LISTED[arch.family][pair]:
        return None
    listed = _LISTED[arch.family][pair]
    return (
        f"The vendor does not list round mode 'none' for {start} to {goal} on {arch}. Here it "
        f"rounds ties to even; on a device, ask for {listed[0].value!r}."
    )


def _mend(arch: Arch, source: Format, target: Format) -> str:
    if route := cast_route(arch, source, target):
        return (
            f"Cast in steps: {' to '.join(step.name for step in (source, *route))}. Each step may "
            "round; fn.cast in a fused function finds a route that rounds once."
        )
    known_on_950 = {entry for pair in _LISTED[A950] for entry in pair}
    if arch.family == A2 and {source, target} <= known_on_950:
        return "Use arch=Ascend950."
    return "No chain of its casts leads there either."
