"""Architectures and named chips, with the vendor's published figures."""

from __future__ import annotations

import os
import re
from types import MappingProxyType
from typing import Any, Final, Literal

import attrs

from catlass_py._support.limits import MAX_CORES
from catlass_py._support.validate import one_of, unknown_name, whole_number
from catlass_py.device.calibration_file import is_calibration, read_calibration
from catlass_py.errors import ArgumentError, Finding

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB
SUB_BLOCKS = 2
"""Vector cores for each cube core, on every chip."""

Family = Literal["AtlasA2", "Ascend950"]
A2: Final = "AtlasA2"
A950: Final = "Ascend950"
FAMILIES: tuple[Family, ...] = (A2, A950)
_CATLASS_ARCH = {A2: 2201, A950: 3510, "Ascend960DT": 9201, "Ascend960PR": 9202}


def _figure(most: int | None = None) -> Any:
    def check(_: object, field: attrs.Attribute[int], value: object) -> None:
        whole_number(field.name, value, least=1, most=most)

    return attrs.field(validator=check)


def _as_family(name: str) -> Family:
    return one_of("family", name, FAMILIES)


@attrs.frozen(kw_only=True, cache_hash=True)
class Arch:
    """One chip. Sizes are bytes; rates are bytes a cycle for one cube core.

    `family` decides which instructions, casts and operand types exist. For a what-if chip, copy
    and change one: `attrs.evolve(Ascend950, ub_size=216 * 1024)`.
    """

    name: str
    family: Family = attrs.field(converter=_as_family)
    cores: int = _figure(MAX_CORES)
    clock_mhz: int = _figure()
    ub_size: int = _figure(GIB)
    l1_size: int = _figure()
    l0a_size: int = _figure()
    l0b_size: int = _figure()
    l0c_size: int = _figure()
    bias_size: int = _figure()
    fixpipe_size: int = _figure()
    l2_size: int = _figure()
    memory_size: int = _figure()
    gm_rate: int = _figure()
    l2_read_rate: int = _figure()
    l2_write_rate: int = _figure()
    own_tag: str | None = None
    """CATLASS's name for the chip, where that is not its family's."""
    assumed: tuple[str, ...] = ()
    """The fields for which the vendor gives no figure, so that the family's stands in."""
    constants: tuple[tuple[str, float], ...] = ()
    """The cost model's constants that were fitted to this very chip, by name."""
    baseline: tuple[tuple[str, float], ...] = ()
    """The library's own values of them at the time of that fit."""
    calibration_file: str | None = attrs.field(default=None, eq=False, repr=False)
    """The path that `get_arch` read them from."""

    @property
    def tag(self) -> str:
        """The name in `Catlass::Arch`."""
        return self.own_tag or self.family

    @property
    def catlass_arch(self) -> int:
        """The value of `CATLASS_ARCH` to compile with."""
        return _CATLASS_ARCH[self.tag]

    @property
    def notes(self) -> tuple[Finding, ...]:
        """What every plan and estimate for this chip must say of its figures."""
        if not self.assumed:
            return ()
        message = f"For {self}, these are assumed to be {self.family}'s: {', '.join(self.assumed)}."
        return (Finding("note", "assumed", message),)

    @property
    def caption(self) -> str:
        """The name, for the title of anything that shows times or cores."""
        marks = ["assumed figures"] * bool(self.assumed) + ["calibrated"] * bool(self.constants)
        return f"{self} ({', '.join(marks)})" if marks else self.name

    @property
    def vector_cores(self) -> int:
        """Vector cores on the chip: two for each cube core."""
        return self.cores * SUB_BLOCKS

    def __str__(self) -> str:
        return self.name


AtlasA2 = Arch(
    name="AtlasA2",
    family=A2,
    cores=24,
    clock_mhz=1800,
    ub_size=192 * KIB,
    l1_size=512 * KIB,
    l0a_size=64 * KIB,
    l0b_size=64 * KIB,
    l0c_size=128 * KIB,
    bias_size=1 * KIB,
    fixpipe_size=7 * KIB,
    l2_size=192 * MIB,
    memory_size=64 * GIB,
    gm_rate=32,
    l2_read_rate=110,
    l2_write_rate=86,
)
"""The Atlas A2 (910B) family. `get_arch` gives its variants by name."""
"""The Atlas A2 family, with the chip-wide figures of the 910B2."""

Ascend950 = Arch(
    name="Ascend950",
    family=A950,
    cores=32,
    clock_mhz=1650,
    ub_size=248 * KIB,
    l1_size=512 * KIB,
    l0a_size=64 * KIB,
    l0b_size=64 * KIB,
    l0c_size=256 * KIB,
    bias_size=4 * KIB,
    fixpipe_size=16 * KIB,
    l2_size=128 * MIB,
    memory_size=128 * GIB,
    gm_rate=31,
    l2_read_rate=100,
    l2_write_rate=100,
)
"""The Ascend 950 family, and the default chip."""
"""The Ascend 950 family, with the chip-wide figures of the 950PR_9589."""

_CHIP_FIGURES = (
    # family, name, cube cores, MHz, L2 MiB, memory GiB, GM rate
    (AtlasA2, "910B1", 24, 1850, 192, 64, 32),
    (AtlasA2, "910B2", 24, 1800, 192, 64, 32),
    (AtlasA2, "910B3", 20, 1800, 192, 64, 32),
    (AtlasA2, "910B4", 20, 1500, 96, 32, 32),
    (AtlasA2, "910B4-1", 20, 1500, 168, 32, 32),
    (Ascend950, "950PR_9579", 28, 1650, 128, 128, 31),
    (Ascend950, "950PR_957b", 28, 1650, 112, 112, 27),
    (Ascend950, "950PR_9589", 32, 1650, 128, 128, 31),
    (Ascend950, "950PR_9599", 36, 1800, 128, 128, 31),
    (Ascend950, "950DT_9571", 28, 1650, 128, 144, 80),
    (Ascend950, "950DT_9581", 32, 1650, 128, 144, 80),
    (Ascend950, "950DT_9591", 36, 1800, 128, 144, 80),
)

_UNPUBLISHED = (
    "cores",
    "clock_mhz",
    "l2_size",
    "memory_size",
    "gm_rate",
    "l2_read_rate",
    "l2_write_rate",
)


def _ascend960(tag: str, l0c_size: int) -> Arch:
    """CATLASS gives its on-chip sizes and the 950's ComputeFns, and nothing else is known."""
    return attrs.evolve(
        Ascend950, name=tag, own_tag=tag, ub_size=376 * KIB, l0c_size=l0c_size, assumed=_UNPUBLISHED
    )


Ascend960DT = _ascend960("Ascend960DT", 256 * KIB)
"""The Ascend 960DT. Its cores and rates are assumed, as its `notes` say."""
Ascend960PR = _ascend960("Ascend960PR", 512 * KIB)
"""The Ascend 960PR. Its cores and rates are assumed, as its `notes` say."""

CHIPS = MappingProxyType(
    {chip.name: chip for chip in (AtlasA2, Ascend950, Ascend960DT, Ascend960PR)}
    | {
        name: attrs.evolve(
            family,
            name=name,
            cores=cores,
            clock_mhz=mhz,
            l2_size=l2_mib * MIB,
            memory_size=memory_gib * GIB,
            gm_rate=gm_rate,
        )
        for family, name, cores, mhz, l2_mib, memory_gib, gm_rate in _CHIP_FIGURES
    }
)


def _spelling(name: str) -> str:
    return re.sub(r"^(ascend|atlas)+", "", re.sub(r"[\s_-]", "", name.lower()))


# A product line stands for its chip with the family's usual count of cores.
_LINES = {"910B": CHIPS["910B2"], "950PR": CHIPS["950PR_9589"], "950DT": CHIPS["950DT_9581"]}
_BY_SPELLING = MappingProxyType({_spelling(name): chip for name, chip in (CHIPS | _LINES).items()})
# The 910B2C and the Atlas A3 chips, of which we know the family but no chip-wide figure.
_LIKE_910B = re.compile(r"910b2c|a3|91093(62|72|81|82|91|92)?")


def get_arch(name: Arch | str | os.PathLike[str]) -> Arch:
    """The chip of that name, in any case, with or without `Ascend`. An `Arch` comes back as is.

    The path of a `.json` file from `catlass-py calibrate` gives its chip with what was fitted.
    """
    if isinstance(name, Arch):
        return name
    if is_calibration(name):
        chip, clock_mhz, constants, baseline, _ = read_calibration(name)
        if chip not in CHIPS:
            raise ArgumentError(f"{name} is of the chip {chip[:100]!r}, which is not known here.")
        return attrs.evolve(
            CHIPS[chip],
            clock_mhz=clock_mhz,
            constants=constants,
            baseline=baseline,
            calibration_file=str(name),
        )
    if isinstance(name, str) and _spelling(name) in _BY_SPELLING:
        return _BY_SPELLING[_spelling(name)]
    if isinstance(name, str) and _LIKE_910B.fullmatch(_spelling(name)):
        raise ArgumentError(
            f"The vendor classes {name!r} with the 910B, but its cores and rates are not known "
            'here. Use arch="AtlasA2" with cores= set to its number of cube cores.',
            given=name,
            known=(A2,),
        )
    raise unknown_name("chip", name, CHIPS)


def core_count(cores: int | None, arch: Arch) -> int:
    """The cube cores to use: all of the chip's unless the caller chose."""
    return arch.cores if cores is None else whole_number("cores", cores, least=1, most=MAX_CORES)
