"""How sure an estimate is: the error on timings left out of the fit, and what they cover."""

from __future__ import annotations

from collections.abc import Iterator
from types import MappingProxyType
from typing import NamedTuple

from catlass_py._support.text import printable
from catlass_py.cost.workload import Workload
from catlass_py.device.arch import A2, A950, CHIPS
from catlass_py.scheduler.schedule import Schedule


class Evidence(NamedTuple):
    """What the timings of one chip family show."""

    spreads: tuple[float, float]
    """Nine in ten lie within this factor of an estimate whose fit saw none of their dataset: for
    estimates under `SHORT_US`, and for the others."""
    chips: tuple[str, ...]
    operand_bits: tuple[int, ...]
    """Types of one width load and multiply alike."""
    smallest: tuple[int, int, int]
    largest: tuple[int, int, int]
    """With `smallest`: of M, N and K, each on its own."""


# benchmarks/cost_model.py prints the spreads. A test holds the rest to the timings.
EVIDENCE = MappingProxyType(
    {
        A2: Evidence(
            (1.34, 1.25),
            (A2, "910B1", "910B2", "910B3"),
            (8, 16),
            (20, 32, 32),
            (17408, 17408, 17408),
        ),
        A950: Evidence(
            (1.5, 1.18),
            (A950, "950PR_9579", "950PR_9589"),
            (4, 16, 32),
            (128, 512, 256),
            (8448, 81920, 9216),
        ),
    }
)
TIMED_SCHEDULERS = ("identity_swizzle", "row_major", "column_major", "split_k", "grouped_slice_m")
"""`swat` is not among them: its few timings are of short kernels whose tails had to be guessed."""
SHORT_US = 100
"""Below this the launch and the first loads weigh most, and they are the least well known."""
REACH = 2
"""The factor by which an extent may pass those that were timed."""


def range_of(time_us: float, workload: Workload) -> tuple[float, float]:
    spread = EVIDENCE[workload.problem.arch.family].spreads[time_us >= SHORT_US]
    return time_us / spread, time_us * spread


def untimed_parts(workload: Workload, schedule: Schedule) -> Iterator[str]:
    """What takes this kernel outside the evidence."""
    problem, stage = workload.problem, workload.stage
    arch, operands, known = problem.arch, problem.operands, EVIDENCE[problem.arch.family]
    if schedule.name not in TIMED_SCHEDULERS:
        yield printable(schedule.name)
    if not arch.constants and arch not in (CHIPS[name] for name in known.chips):
        yield (
            f"{printable(arch.name)} with these figures" if arch.name in known.chips else str(arch)
        )
    if operands.hf32 or operands.a.bits not in known.operand_bits:
        yield f"{'HF32' if operands.hf32 else operands.type_name} on {arch.family}"
    for axis, extent, least, most in zip(
        "MNK", workload.shape, known.smallest, known.largest, strict=True
    ):
        if not least / REACH <= extent <= most * REACH:
            yield f"{axis} = {extent}"
    features = {
        "groups": problem.groups is not None,
        "several matmuls in one launch": problem.shapes,
        "the prologue": operands.has_prologue,
        "the scales after the cube": operands.scale_depth,
        "the passes after the first": stage and stage.later,
        "single buffering": not workload.double_buffer,
    }
    yield from (name for name, is_there in features.items() if is_there)


def warning_of(parts: tuple[str, ...]) -> str:
    listed = "; ".join(parts)
    return f"Outside the evidence, so the range may not hold: too few timings cover {listed}."
