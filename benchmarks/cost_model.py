"""Hold the cost model to published device timings, and fit its constants again.

Prints predicted against measured for every row of tests/data/device_timings.csv that can be
modelled, the constants that a fit gives, and the errors in and out of sample.
"""

import csv
import itertools
import re
import statistics
from pathlib import Path
from typing import NamedTuple

import attrs
import numpy as np

from catlass_py import fn
from catlass_py._support.integers import ceil_div
from catlass_py._support.text import format_table
from catlass_py.errors import BudgetError
from catlass_py.scheduler import BlockCoord, BlockScheduler
from catlass_py.scheduler.host_rules import host_tail_split
from catlass_py.scheduler.registry import as_scheduler
from catlass_py.tuning import fitting
from catlass_py.tuning.calibration import FITTED, Calibration
from catlass_py.tuning.demand import Demand
from catlass_py.tuning.estimates import demand_of
from catlass_py.tuning.fitting import Observation, flatten, pairs_of, unflatten
from catlass_py.tuning.timing import make_timeline
from catlass_py.tuning.workload import make_workload

TIMINGS = Path(__file__).parents[1] / "tests" / "data" / "device_timings.csv"
SCHEDULING = {"scheduler", "split_k", "tile"}
"""What a comparison must vary to count as one of scheduling."""

# Where a fit starts, and where a constant stays if no timing speaks of it. These are round figures,
# chosen with the vendor's prose and the timings in view.
PRIOR = Calibration(
    launch_us=4.0,
    vector_launch_us=(3.0, 1.0),
    gm_efficiency=(1.1, 1.1),
    miss_delay=(0.5, 0.5),
    overlap_loss=(0.1, 0.1),
    nz_miss_share=0.5,
    straddle_lines=2.0,
    step_cycles=50.0,
    ragged_write_delay=2.0,
    reduction_us=2.0,
    dequant_launch_us=5.0,
)

LEFT_OUT = {
    "A stays in L1": "keeping A in L1 is not modelled",
    "single_core_splitk": "this kernel is not modelled",
    "which would overflow L1": "the tile does not fit L1 twice",
}
NOT_FITTED = {
    "grade=C": "grade C",
    "single buffered": "single buffered",
    "adds unit flag": "MX with the unit flag",
    "adds L1 bank": "MX with the unit flag",
    "scales loaded 8192": "merged scale loads",
}
CHIPS = {"950PR": "950PR_9579"}
SCHEDULERS = {"aswt": "swat", "splitk_swizzle": "split_k", "streamk": "stream_k", "": "row_major"}
PARAMETERS = {
    "offset": "swizzle_offset",
    "direction": "swizzle_direction",
    "splitk_factor": "split_k_factor",
    "tail_split_m": "m_tail_tile",
    "tail_split_n": "n_tail_tile",
    "l0_k": "l0_k",
    "block_m": "block_m",
    "block_n": "block_n",
}


class StaticBlocks(BlockScheduler):
    """Whole regions dealt to the cores in turn, each walked column by column."""

    name = "static_blocks"

    @attrs.frozen(kw_only=True)
    class Params(BlockScheduler.Params):
        block_m: int
        block_n: int

    @classmethod
    def default_params(cls, problem, given):
        m, n, _ = problem.shape
        strips = {"block_m": m, "block_n": ceil_div(n, problem.cores)}
        return super().default_params(problem, given) | strips

    def __init__(self, *args):
        super().__init__(*args)
        (m, n, _), params = self.shape, self.params
        regions = list(itertools.product(_cut(0, m, params.block_m), _cut(0, n, params.block_n)))
        self.coords = [
            BlockCoord(0, 0, top, left, height, width)
            for rows, columns in regions[self.block_idx :: self.block_num]
            for left, width in _cut(*columns, params.base_n)
            for top, height in _cut(*rows, params.base_m)
        ][::-1]

    def get_tile_num(self):
        return len(self.coords)

    def get_tile_idx(self):
        return self.coords.pop() if self.coords else None


def _cut(start, extent, size):
    return [(start + at, min(size, extent - at)) for at in range(0, extent, size)]


class Timing(NamedTuple):
    """A published row. `demand` is None if it is left out; `remark` is empty if it is fitted."""

    line: int
    row: dict
    demand: Demand | None
    remark: str

    @property
    def measured(self):
        return float(self.row["time_us"])

    @property
    def comparison(self):
        return self.row["pair_id"] or f"line {self.line}"

    @property
    def source(self):
        return self.row["source"]

    @property
    def is_scheduling(self):
        varied = re.search(r"vary=([\w+]+)", self.row["notes"])
        return bool(varied and SCHEDULING & set(varied[1].split("+")))

    def predict(self, constants):
        return make_timeline(self.demand, constants).time_us


def workload_of(row):
    notes, dtype = row["notes"], row["dtype"]
    # Upstream's MX kernels store B as (N, K).
    is_column = "B column-major" in notes or "B transposed" in notes or dtype == "mxfp4"
    options = {"layout_b": "nz" if "B zN" in notes else "column" if is_column else "row"}
    if "Relu" in notes or "through UB" in notes:
        options["epilogue"] = (lambda acc: fn.relu(acc)) if "Relu" in notes else (lambda acc: acc)
        options["acc_in_ub"] = "through UB" in notes
    else:
        options["out_dtype"] = "float32" if "C fp32" in notes else "float16"
    chip = "910B1" if row["chip"] == "AtlasA2" and "1850 MHz" in notes else row["chip"]
    return make_workload(
        [int(row[axis]) for axis in "mnk"],
        dtype=dtype,
        arch=CHIPS.get(chip, chip),
        cores=int(row["cores"]) if row["cores"] else None,
        double_buffer="single buffered" not in notes,
        **options,
    )


def scheduler_of(row, problem):
    given = dict(re.findall(r"(\w+)=(\d+)", row["scheduler_params"]))
    params = {PARAMETERS[key]: int(value) for key, value in given.items() if key in PARAMETERS}
    sides = {"base_m": int(row["tile_m"]), "base_n": int(row["tile_n"])}
    if row["scheduler"] == "aswt":
        params |= host_tail_split(problem, **sides)
    name = SCHEDULERS.get(row["scheduler"], row["scheduler"])
    scheduler = as_scheduler(StaticBlocks if name == StaticBlocks.name else name)
    return scheduler.configure(**sides, l1_k=int(row["tile_k"] or params["l0_k"]), **params)


def as_timing(line, row):
    def reason(reasons):
        text = f"{row['scheduler']} {row['notes']}"
        return next((why for words, why in reasons.items() if words in text), "")

    if why := reason(LEFT_OUT):
        return Timing(line, row, None, why)
    if not row["chip"]:
        return Timing(line, row, None, "the chip is not named")
    if not row["tile_m"] or not (row["tile_k"] or "one base block per load" in row["notes"]):
        return Timing(line, row, None, "the tile is not given")
    workload = workload_of(row)
    try:
        demand = demand_of(workload, scheduler_of(row, workload.problem))
    except BudgetError as error:
        return Timing(line, row, None, f"the tile does not fit {error.memory}")
    return Timing(line, row, demand, reason(NOT_FITTED))


def read_timings():
    with TIMINGS.open(encoding="utf-8", newline="") as stream:
        return [as_timing(line, row) for line, row in enumerate(csv.DictReader(stream), start=2)]


def fit(timings, **options):
    observed = [Observation(each.demand, each.measured, each.comparison) for each in timings]
    return fitting.fit(observed, PRIOR, **options)


def predict_unseen(timings, part):
    """Each row's time by a fit, from the prior, that has seen no row of the same `part`."""
    fits = {
        name: fit([each for each in timings if getattr(each, part) != name])
        for name in dict.fromkeys(getattr(each, part) for each in timings)
    }
    return [each.predict(fits[getattr(each, part)]) for each in timings]


class Errors(NamedTuple):
    rows: int
    median_time: float
    worst_time: float
    speed_ups: int
    mean_speed_up: float
    worst_speed_up: float


def errors_of(timings, predicted, *, scheduling_only):
    ratios = [time / each.measured for each, time in zip(timings, predicted, strict=True)]
    counts = [each.is_scheduling or not scheduling_only for each in timings]
    times = [abs(ratio - 1) for ratio in itertools.compress(ratios, counts)]
    pairs = pairs_of(each.comparison for each in timings)
    gains = [abs(ratios[a] / ratios[b] - 1) for a, b in pairs if counts[a]]
    return Errors(
        len(times), statistics.median(times), max(times), len(gains), np.mean(gains), max(gains)
    )


def print_rows(timings, unseen):
    def cells(timing):
        row, time = timing.row, timing.predict(FITTED)
        outside = f"{unseen[timing.line] / timing.measured - 1:+.1%}" if not timing.remark else ""
        return (
            timing.line,
            row["pair_id"],
            f"{row['scheduler']} {row['tile_m']}x{row['tile_n']}",
            f"{timing.measured:.2f}",
            f"{time:.2f}",
            f"{time / timing.measured - 1:+.1%}",
            outside,
            timing.remark,
        )

    header = ("line", "comparison", "kernel", "measured us", "predicted", "error", "unseen")
    rows = [cells(each) for each in timings if each.demand]
    print(format_table((*header, "not fitted because"), rows, right=header[3:]))
    print("\nLeft out")
    for why in dict.fromkeys(each.remark for each in timings if not each.demand):
        lines = [str(each.line) for each in timings if not each.demand and each.remark == why]
        print(f"  {why}: line {', '.join(lines)}")


def print_constants(constants):
    print("\nThe fit, for catlass_py/tuning/calibration.py\nFITTED = Calibration(")
    rounded = unflatten(np.array([float(f"{value:.3g}") for value in flatten(constants)]), PRIOR)
    for name, value in rounded._asdict().items():
        print(f"    {name}={value},")
    drift = np.abs(flatten(FITTED) / flatten(rounded) - 1).max()
    print(f")\nThe constants in use differ from these by at most {drift:.1%}.\n")


def print_errors(fitted, unseen):
    methods = {
        "in sample": [each.predict(FITTED) for each in fitted],
        "comparison left out": unseen,
        "source left out": predict_unseen(fitted, "source"),
    }
    rows = []
    for which, scheduling_only in (("scheduler, split or tile", True), ("all fitted", False)):
        for method, predicted in methods.items():
            errors = errors_of(fitted, predicted, scheduling_only=scheduling_only)
            shown = [value if isinstance(value, int) else f"{value:.1%}" for value in errors]
            rows.append((which, method, *shown))
    figures = ("rows", "median time error", "worst", "speed-ups", "mean error", "worst")
    print(format_table(("comparisons", "method", *figures), rows, right=figures))


def main():
    timings = read_timings()
    fitted = [each for each in timings if not each.remark]
    unseen = predict_unseen(fitted, "comparison")
    print_rows(timings, {each.line: time for each, time in zip(fitted, unseen, strict=True)})
    print_constants(fit(fitted, restarts=3))
    print_errors(fitted, unseen)


if __name__ == "__main__":
    main()
