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

GM_RUN_OVERHEAD = 56
"""Bytes' worth of GM time that a run costs to open: the vendor's copy benchmark takes 1.3 times as
long in runs of 128 bytes as in runs of 512, on both families."""

MX_SCALE_RATE = 32
"""Bytes of MX scales that reach L0 in a cycle. The cube is taken to wait for them."""

A2_PITCH_LIMIT = 65_536
"""From this many elements between rows, Atlas A2 has to load a piece one row at a time."""
ROW_LOAD_CYCLES = 276
"""For each such row: CATLASS's own fit gives a core at best 10/3 GB/s there, in runs of 512 B."""


class Calibration(NamedTuple):
    """What is fitted. A pair is (Atlas A2, Ascend 950)."""

    launch_us: float
    """To start a kernel. No timing of a plain A2 kernel is short enough to give A2 its own."""
    vector_launch_us: tuple[float, float]
    """More, if it also starts the vector cores."""
    gm_efficiency: tuple[float, float]
    """The memory's bandwidth on long runs, over the figure of the vendor's tiler."""
    miss_delay: tuple[float, float]
    """How much longer a core waits for a byte from GM, in units of a byte from L2."""
    overlap_loss: tuple[float, float]
    """The share of the shorter of loading and multiplying that the longer fails to hide."""
    nz_miss_share: float
    """The part of `miss_delay` that an operand in the NZ layout pays."""
    straddle_lines: float
    """The extra cost, in lines, of a run that starts inside one line and ends in another."""
    step_cycles: float
    """To issue the loads of one L1 step."""
    ragged_write_delay: float
    """How much longer Fixpipe takes, in aligned writes, when no row starts on a line."""
    reduction_us: float
    """For all cores to meet before partial sums are added."""
    dequant_launch_us: float
    """More again on Atlas A2, if the vector cores take an int8 product."""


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
    launch_us=4.29,
    vector_launch_us=(3.41, 0.174),
    gm_efficiency=(1.07, 0.969),
    miss_delay=(0.889, 0.116),
    overlap_loss=(0.0871, 0.0482),
    nz_miss_share=0.374,
    straddle_lines=2.03,
    step_cycles=38.7,
    ragged_write_delay=2.92,
    reduction_us=2.56,
    dequant_launch_us=6.43,
)
