"""The cost model's constants: those that the vendor publishes, and those fitted to timings."""

from __future__ import annotations

from types import MappingProxyType
from typing import NamedTuple

from catlass_py.device.arch import A2, A950, Arch, Ascend950, AtlasA2


class Paths(NamedTuple):
    """A chip family's data paths, from the vendor's documents. Rates are bytes a cycle."""

    line: int
    """The bytes that one request to L2 moves, however few are wanted."""
    l0a_rate: int
    l0b_rate: int
    ub_rate: int
    """Between one vector core and L2."""
    gm_cores: int
    """The cores for which `Arch.gm_rate` adds up to the memory's own bandwidth."""


PATHS = MappingProxyType(
    {A2: Paths(512, 256, 128, 64, AtlasA2.cores), A950: Paths(128, 256, 256, 128, Ascend950.cores)}
)

SECTOR = 128
"""The bytes in each of the parts of an L2 line that can be read on their own."""

UB_WRITE_RATE = 256
"""Bytes a cycle from Fixpipe to the two UBs of a core's vector cores, together."""

GM_RUN_OVERHEAD = 56
"""Bytes' worth of GM time that a run costs to open: the vendor's copy benchmark takes 1.3 times as
long in runs of 128 bytes as in runs of 512, on both families."""

MX_SCALE_RATE = 32
"""Bytes of MX scales that reach L0 in a cycle."""

A2_PITCH_LIMIT = 65_536
"""From this many elements between rows, Atlas A2 has to load a piece one row at a time."""
ROW_LOAD_CYCLES = 276
"""For each such row: CATLASS's own fit gives a core at best 10/3 GB/s there, in runs of 512 B."""


class Calibration(NamedTuple):
    """What is fitted. A pair is (Atlas A2, Ascend 950); a 0 in it means no such effect."""

    launch_us: float
    """To start a kernel."""
    core_launch_us: tuple[float, float]
    """More for each cube core that gets work."""
    vector_launch_us: tuple[float, float]
    """More, if it also starts the vector cores."""
    gm_efficiency: tuple[float, float]
    """The memory's bandwidth in reading long runs, over the figure of the vendor's tiler."""
    gm_write_cost: float
    """The memory's time for a byte that L2 writes back among reads, over a byte that it reads."""
    miss_delay: tuple[float, float]
    """How much longer a core waits for a byte from GM, in units of a byte from L2."""
    nz_miss_share: float
    """The part of `miss_delay` that an operand in the NZ layout pays."""
    new_row_delay: float
    """More of it, on whole lines, if K runs across the rows, so that every step opens new ones."""
    step_cycles: float
    """To issue the loads of one L1 step."""
    idle_sector_share: float
    """What a load pays for a sector that it skips in one of its lines, over one that it reads."""
    straddle_cycles: tuple[float, float]
    """For a loaded run that starts inside one line and ends in another."""
    ragged_run_cycles: tuple[float, float]
    """For a loaded run that starts or ends inside a sector."""
    ragged_load_delay: tuple[float, float]
    """How much longer the bytes of such a run take to be shifted into place, in aligned loads."""
    ragged_write_delay: tuple[float, float]
    """How much longer Fixpipe takes, in aligned writes, for a row that is either of these."""
    merge_cycles: tuple[float, float]
    """For L2 to merge such a row, when a vector core stores it."""
    epilogue_stall: float
    """The share of the time of an epilogue's loads for which the cube's loads stand still."""
    reduction_us: float
    """For all cores to meet before partial sums are added."""


def of_chip(pair: tuple[float, float], arch: Arch) -> float:
    return pair[arch.family == A950]


def named_constants(arch: Arch) -> dict[str, float]:
    """Ours for the chip's family, without those that are zero there."""
    ours = FITTED._asdict().items()
    values = {name: of_chip(x, arch) if isinstance(x, tuple) else x for name, x in ours}
    return {name: value for name, value in values.items() if value}


def constants_of(arch: Arch) -> Calibration:
    """The constants to estimate with: the chip's own where it has them, and otherwise ours.

    If ours have changed since the chip's were fitted, each keeps its ratio to ours. That carries
    what is special about the chip over to a model whose terms have been mended.
    """
    own, then, now = dict(arch.constants), dict(arch.baseline), named_constants(arch)
    own |= {name: own[name] * (now.get(name, 0) / then[name]) for name in own.keys() & then}
    return Calibration._make(
        ours if name not in own else (own[name],) * 2 if isinstance(ours, tuple) else own[name]
        for name, ours in FITTED._asdict().items()
    )


def notes_on_constants(arch: Arch) -> list[str]:
    if not arch.baseline or dict(arch.baseline) == named_constants(arch):
        return []
    return [
        f"The model has changed since this {arch} was calibrated. To fit its timings again, "
        "run: catlass-py calibrate OLD.json -o NEW.json"
    ]


# Printed by benchmarks/cost_model.py. Fit again after any change to the model.
FITTED = Calibration(
    launch_us=2.9,
    core_launch_us=(0.194, 0.0479),
    vector_launch_us=(7.48, 0.935),
    gm_efficiency=(1.12, 0.942),
    gm_write_cost=1.18,
    miss_delay=(0.915, 0.165),
    nz_miss_share=0.394,
    new_row_delay=0.723,
    step_cycles=108.0,
    idle_sector_share=0.463,
    straddle_cycles=(3.53, 0.0),
    ragged_run_cycles=(1.74, 0.0),
    ragged_load_delay=(1.21, 0.0876),
    ragged_write_delay=(0.697, 2.15),
    merge_cycles=(3.27, 0.0),
    epilogue_stall=0.787,
    reduction_us=3.23,
)
