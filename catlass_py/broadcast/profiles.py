"""Capability profiles: what a kernel language can do, as twelve predicates."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from types import MappingProxyType
from typing import Any

import attrs

from catlass_py._support.validate import one_of, whole_number
from catlass_py.device.formats import DTypeLike, as_format
from catlass_py.errors import ArgumentError

FUSED_INSTRUCTIONS = (
    "MulAddDst",
    "FusedMulAdd",
    "AddRelu",
    "SubRelu",
    "FusedMulAddRelu",
    "MulCast",
)
UNITS = ("MTE2", "V", "MTE3")


def _predicate(settle: Callable[[str, Any], object]) -> Any:
    """A field whose known values pass through `settle(name, value)`."""
    return attrs.field(default=None, metadata={"settle": settle})


def _truth(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise ArgumentError(f"{name} must be True, False or None for unknown, got {value!r}.")
    return value


def _count(name: str, value: object) -> int:
    return whole_number(name, value, least=1)


def _precision(name: str, value: DTypeLike) -> str:
    return one_of(name, as_format(value).name, ("float32", "float16"))


def _choice(*known: str) -> Callable[[str, object], str]:
    return lambda name, value: one_of(name, value, known)


def _subset(known: tuple[str, ...], *always: str) -> Callable[[str, object], tuple[str, ...]]:
    def convert(name: str, value: object) -> tuple[str, ...]:
        if isinstance(value, str) or not isinstance(value, Iterable):
            raise ArgumentError(f"{name} must be a tuple of names, such as {known}; got {value!r}.")
        chosen = {one_of(f"entry of {name}", each, known) for each in value}
        return tuple(each for each in known if each in chosen or each in always)

    return convert


@attrs.frozen(kw_only=True)
class Profile:
    """What a kernel language can do. Copy one to change it: `attrs.evolve(ASCENDC, ...)`.

    A predicate that is None, or `"unknown"`, is unknown. A plan then assumes AscendC's value, and
    lists the predicate in its `unknown` if it relies on it.
    """

    name: str = "custom"
    broadcast_in_transfer: bool | None = _predicate(_truth)
    """Whether a load expands broadcast axes. If not, the vector unit does, from one more buffer."""
    reg_chain_fusion: bool | None = _predicate(_truth)
    """Whether intermediate values can stay in registers."""
    fused_arith: tuple[str, ...] | None = _predicate(_subset(FUSED_INSTRUCTIONS))
    """The instructions that do several operations at once."""
    align_granularity: int | None = _predicate(_count)
    """A buffer is a multiple of this many bytes."""
    transfer_max_dims: int | None = _predicate(_count)
    """The most axes in one load."""
    fusion_chain_max_len: int | None = _predicate(_count)
    """The most instructions in one register chain."""
    convert_breaks_chain: bool | None = _predicate(_truth)
    """Whether a cast ends a register chain."""
    convert_inplace: bool | None = _predicate(_truth)
    """Whether a cast can write over its source."""
    compute_precision: str | None = _predicate(_precision)
    """`float32` widens 16-bit floats for all arithmetic; `float16` leaves them as they are."""
    buffer_model: str | None = _predicate(_choice("buffers", "channels"))
    """Single `buffers` alone, or `channels` beside them. Either way a plan has one set."""
    sync_primitive: str | None = _predicate(_choice("events", "mutex"))
    """What orders the units: set and wait pairs of `events`, or one `mutex`."""
    exec_units: tuple[str, ...] | None = _predicate(_subset(UNITS, "V"))
    """The units that run side by side. V does the work of one that is left out."""

    def __attrs_post_init__(self) -> None:
        for field in attrs.fields(Profile)[1:]:
            value = getattr(self, field.name)
            is_unknown = value is None or (isinstance(value, str) and value.lower() == "unknown")
            settled = None if is_unknown else field.metadata["settle"](field.name, value)
            object.__setattr__(self, field.name, settled)

    @property
    def unknown(self) -> tuple[str, ...]:
        """The names of the predicates that are unknown."""
        return tuple(name for name, value in attrs.asdict(self).items() if value is None)

    def assumed(self, predicate: str) -> Any:
        """The value of a predicate, or AscendC's if it is unknown."""
        value = getattr(self, predicate)
        return getattr(ASCENDC, predicate) if value is None else value

    def __str__(self) -> str:
        return self.name


ASCENDC = Profile(
    name="AscendC",
    broadcast_in_transfer=True,
    reg_chain_fusion=True,
    fused_arith=FUSED_INSTRUCTIONS,
    align_granularity=32,
    transfer_max_dims=5,
    fusion_chain_max_len=7,
    convert_breaks_chain=True,
    convert_inplace=False,
    compute_precision="float32",
    buffer_model="buffers",
    sync_primitive="events",
    exec_units=UNITS,
)
"""AscendC, of which all twelve predicates are documented."""

DSL = Profile(name="DSL", buffer_model="channels")
"""CANNBotDSL, of which only the buffer model is known."""

_PROFILES = MappingProxyType({profile.name: profile for profile in (ASCENDC, DSL)})


def as_profile(profile: Profile | str) -> Profile:
    if isinstance(profile, Profile):
        return profile
    return _PROFILES[one_of("profile", profile, _PROFILES)]


def unknown_among(profile: Profile, relied_on: Collection[str]) -> tuple[str, ...]:
    return tuple(name for name in profile.unknown if name in relied_on)
