"""What a schedule would cost, and what that figure rests on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from catlass_py.cost.calibration import constants_of, notes_on_constants
from catlass_py.cost.demand import Demand, runs_of_cores
from catlass_py.cost.evidence import range_of, untimed_parts, warning_of
from catlass_py.cost.timing import Timeline, critical_path, make_timeline
from catlass_py.cost.workload import Workload, notes_on
from catlass_py.device.arch import Arch
from catlass_py.device.formats import Array
from catlass_py.errors import ArgumentError
from catlass_py.scheduler.base import ConfiguredScheduler
from catlass_py.scheduler.schedule import CORE, Schedule


@attrs.frozen(kw_only=True, repr=False)
class Estimate:
    """What a schedule would cost on a chip. Counts are exact; L2 figures and times are modelled."""

    schedule: Schedule
    time_us: float
    breakdown: Mapping[str, float] = attrs.field(hash=False)
    """`time_us` by what the last core waits for: `cube`, `load` (its own path from L2), `write`,
    `dequant` (a prologue, or scales after the cube), `memory` (the chip's GM bandwidth),
    `epilogue`, `reduction` and `launch`."""
    tiles_per_core: tuple[int, ...]
    macs_per_core: tuple[int, ...]
    padding_waste: float
    """The share of the cube's work that is padding."""
    loaded_bytes: int
    """Of A and B, MX scales included, from L2 or GM into L1."""
    gm_bytes: int
    """The part of `loaded_bytes` that misses L2."""
    workspace_bytes: int
    """Written to the workspace and read back: partial sums, C on its way to an epilogue, and on
    Atlas A2 what a prologue or the scales after the cube hand over."""
    busy_us: Mapping[str, tuple[float, ...]] = attrs.field(hash=False)
    """For `cube`, `load`, `write` and `epilogue`, how long that pipe works on each core."""
    rank: int = 1
    """The place in a comparison. Estimates too close to tell apart share one."""
    _workload: Workload
    _timeline: Timeline = attrs.field(eq=False)

    @property
    def scheduler(self) -> ConfiguredScheduler:
        """The scheduler with every parameter filled, ready for `Gemm(scheduler=...)`."""
        return self.schedule.scheduler

    @property
    def name(self) -> str:
        """The variant's name, or the name of the user's class."""
        return self.schedule.name

    @property
    def arch(self) -> Arch:
        """The chip. The time is only as good as the figures in its `assumed`."""
        return self._workload.problem.arch

    @property
    def range_us(self) -> tuple[float, float]:
        """Where nine in ten devices' times lay, for published timings left out of the fit."""
        return range_of(self.time_us, self._workload)

    @property
    def outside_evidence(self) -> tuple[str, ...]:
        """What too few timings cover, such as the scheduler or the chip. The range may not hold."""
        return tuple(untimed_parts(self._workload, self.schedule))

    @property
    def notes(self) -> tuple[str, ...]:
        """What the time rests on or leaves out."""
        return notes_of([self])

    @property
    def bound(self) -> str:
        """The largest part of `breakdown`."""
        return max(self.breakdown, key=self.breakdown.__getitem__)

    @property
    def rounds(self) -> int:
        """The most rounds that any core runs."""
        return max(self.schedule.rounds)

    @property
    def idle_cores(self) -> int:
        """Cores that get no tile at all."""
        return self.tiles_per_core.count(0)

    @property
    def l2_hit_rate(self) -> float:
        """The share of `loaded_bytes` that L2 serves."""
        return 1 - self.gm_bytes / self.loaded_bytes if self.loaded_bytes else 0.0

    @property
    def cube_utilisation(self) -> float:
        """The useful MACs, over those that the cores could do in `time_us`."""
        problem = self._workload.problem
        rate = problem.operands.macs_per_cycle(problem.arch) * problem.arch.clock_mhz
        return sum(self.macs_per_core) / (rate * problem.cores * self.time_us or 1)

    def __str__(self) -> str:
        parts = sorted(self.breakdown.items(), key=lambda part: -part[1])
        spent = ", ".join(f"{name} {time:.1f}" for name, time in parts if time >= 0.05)
        low, high = self.range_us
        return (
            f"{self.schedule}\n"
            f"{self.time_us:.1f} us, bound by {self.bound} ({spent}); "
            f"likely {low:.1f} to {high:.1f} us\n"
            f"cube {self.cube_utilisation:.0%} used, {self.padding_waste:.0%} padding; "
            f"{self.loaded_bytes / 1e6:.1f} MB loaded, {self.l2_hit_rate:.0%} of it from L2; "
            f"{self.workspace_bytes / 1e6:.1f} MB of workspace traffic"
        ) + "".join(f"\n{note}" for note in self.notes)

    def __repr__(self) -> str:
        chip = f" on {self.arch.caption}" if self.arch.assumed else ""
        return (
            f"<Estimate of {self.time_us:.1f} us{chip}, bound by {self.bound}, for {self.schedule}>"
        )


def notes_of(estimates: Sequence[Estimate]) -> tuple[str, ...]:
    """For estimates of one workload, with all that lies outside the evidence in the last note."""
    arch, workload = estimates[0].arch, estimates[0]._workload
    untimed = tuple(dict.fromkeys(part for each in estimates for part in each.outside_evidence))
    return (
        *(note.message for note in arch.notes),
        *notes_on(workload),
        *notes_on_constants(arch),
        *([warning_of(untimed)] if untimed else []),
    )


def estimate_of(demand: Demand) -> Estimate:
    workload, times = demand.workload, demand.workload.launches
    schedule, timeline = demand.schedule, make_timeline(demand, constants_of(workload.problem.arch))
    cores = schedule.table[:, CORE]

    def by_core(values: Array | None) -> tuple[Any, ...]:
        return tuple(times * x for x in np.bincount(cores, values, schedule.cores).tolist())

    macs = [0] * schedule.cores
    for run in runs_of_cores(schedule):
        macs[cores[run.start]] = times * sum(demand.macs[run].tolist())  # May pass 64 bits.
    padded_macs = times * sum(demand.padded_macs.tolist())
    c_in_workspace = workload.stage is not None and not workload.stage.acc_in_ub
    handed = demand.written[demand.is_partial | c_in_workspace].sum()
    return Estimate(
        schedule=schedule,
        time_us=times * timeline.time_us,
        breakdown={name: times * us for name, us in critical_path(timeline, demand).items()},
        tiles_per_core=by_core(None),
        macs_per_core=tuple(macs),
        padding_waste=1 - sum(macs) / padded_macs if padded_macs else 0.0,
        loaded_bytes=times * round(demand.loaded.sum()),
        gm_bytes=times * round(demand.l2.fetched.sum()),
        workspace_bytes=2 * times * round(handed + demand.dequant.workspace.sum()),
        busy_us={
            "cube": by_core(timeline.cube),
            "load": by_core(timeline.load),
            "write": by_core(timeline.write),
            "epilogue": by_core(timeline.epilogue_end - timeline.epilogue_start),
        },
        workload=workload,
        timeline=timeline,
    )


def timeline_of(estimate: Estimate) -> Timeline:
    if not isinstance(estimate, Estimate):
        raise ArgumentError(
            f"Expected an Estimate, such as one entry of compare(); got {type(estimate).__name__}."
        )
    return estimate._timeline
