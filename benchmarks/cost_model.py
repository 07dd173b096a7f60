"""Hold the cost model to published device timings, and fit its constants again.

Each dataset of tests/data/device_timings.csv is predicted by a fit that saw none of its rows. This
prints those errors, and the constants and spreads for catlass_py/cost/.
"""

import argparse
import csv
import itertools
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import attrs
import numpy as np

from catlass_py import TensorSpec, fn
from catlass_py._support.integers import ceil_div
from catlass_py._support.text import format_table
from catlass_py.cost.calibration import FITTED, Calibration
from catlass_py.cost.demand import Demand
from catlass_py.cost.evidence import SHORT_US
from catlass_py.cost.timing import make_timeline
from catlass_py.device.arch import FAMILIES
from catlass_py.scheduler import BlockCoord, BlockScheduler
from catlass_py.scheduler.registry import as_scheduler
from catlass_py.tuning import fitting
from catlass_py.tuning.estimates import demand_of
from catlass_py.tuning.fitting import Observation, flatten, unflatten
from catlass_py.tuning.ranking import TIE_SHARE, TIE_US
from catlass_py.tuning.workload import make_workload

TIMINGS = Path(__file__).parents[1] / "tests" / "data" / "device_timings.csv"
MOST_ROWS = 30
"""A larger dataset counts for this many rows, since its rows share their faults."""
WEAK = 0.2
"""The weight of a row of grade C, or of the vendor's Matmul API, whose pipelining is unknown."""
FIT_STEPS = 10

# Where a fit starts, and where a constant stays if no timing speaks of it. These are round figures,
# chosen with the vendor's prose and the timings in view.
PRIOR = Calibration(
    launch_us=4.0,
    core_launch_us=(0.3, 0.1),
    vector_launch_us=(3.0, 1.0),
    gm_efficiency=(1.1, 1.0),
    gm_write_cost=1.0,
    miss_delay=(0.5, 0.5),
    nz_miss_share=0.5,
    new_row_delay=0.5,
    step_cycles=50.0,
    idle_sector_share=0.5,
    straddle_cycles=(5.0, 0.0),
    ragged_run_cycles=(5.0, 0.0),
    ragged_load_delay=(1.0, 0.2),
    ragged_write_delay=(2.0, 2.0),
    merge_cycles=(5.0, 0.0),
    epilogue_stall=1.0,
    reduction_us=2.0,
)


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


def epilogue_of(name, m, n, out):
    """The arithmetic of the measured kernel, and its inputs."""

    def dequant(acc, scale, token):
        scaled = acc.astype("float32") * scale.astype("float32") * token.astype("float32")
        return scaled.astype(out)

    function, shapes = {
        "add": (lambda acc, x: acc.astype(out) + x, {"x": (m, n)}),
        "add_relu": (lambda acc, x: fn.relu(acc.astype(out) + x), {"x": (m, n)}),
        "copy": (lambda acc: acc, {}),
        "dequant": (dequant, {"scale": (n,), "token": (m, 1)}),
        "leaky_relu": (lambda acc: fn.leaky_relu(acc, 0.1), {}),
        "relu": (lambda acc: fn.relu(acc), {}),
        "sigmoid": (lambda acc: fn.sigmoid(acc), {}),
    }[name]
    inputs = {key: TensorSpec(shape, out) for key, shape in shapes.items()}
    return {"epilogue": function, "inputs": inputs}


def demand_in(row):
    m, n, k = (int(row[axis]) for axis in "mnk")
    options = {name: row[name] for name in ("dtype", "arch", "layout_a", "layout_b")}
    if row["epilogue"]:
        options |= epilogue_of(row["epilogue"], m, n, row["out_dtype"])
    else:
        options["out_dtype"] = row["out_dtype"]
    workload = make_workload(
        (m, n, k),
        cores=int(row["cores"]) if row["cores"] else None,
        groups=[int(rows) for rows in row["groups"].split(";")] if row["groups"] else None,
        acc_in_ub=row["acc_in_ub"] == "1",
        double_buffer=row["kernel"] != "single_buffer",
        **options,
    )
    params = {key: int(value) for key, value in (p.split("=") for p in row["params"].split(";"))}
    scheduler = StaticBlocks if row["scheduler"] == StaticBlocks.name else row["scheduler"]
    return demand_of(workload, as_scheduler(scheduler).configure(**params))


class Timing(NamedTuple):
    """A published row, and what its kernel asks of the chip."""

    line: int
    row: dict
    demand: Demand

    @property
    def measured(self):
        return float(self.row["time_us"])

    @property
    def dataset(self):
        return self.row["dataset"]

    @property
    def use(self):
        return self.row["use"]

    def predict(self, constants):
        return make_timeline(self.demand, constants).time_us


def read_timings():
    with TIMINGS.open(encoding="utf-8", newline="") as stream:
        rows = enumerate(csv.DictReader(stream), start=2)
        return [Timing(line, row, demand_in(row)) for line, row in rows]


def fit(timings, **options):
    """Fastest first, so that each comparison's gaps are taken from its best row."""
    timings = sorted((t for t in timings if t.use != "none"), key=lambda each: each.measured)
    sizes = Counter(each.dataset for each in timings)

    def observe(each):
        is_weak = each.row["grade"] == "C" or each.row["kernel"] == "vendor_api"
        weight = min(1, MOST_ROWS / sizes[each.dataset]) * (WEAK if is_weak else 1)
        comparison = each.row["comparison"] or None
        return Observation(each.demand, each.measured, comparison, each.use == "time", weight)

    return fitting.fit([observe(each) for each in timings], PRIOR, **options)


def predict_unseen(timings, fit=fit, **options):
    """By line, each row's time from a fit that starts at the prior and sees none of its dataset."""
    predicted = {}
    for name, own in grouped(timings, "dataset").items():
        constants = fit([each for each in timings if each.dataset != name], **options)
        predicted |= {each.line: each.predict(constants) for each in own}
    return predicted


def grouped(timings, column):
    groups = defaultdict(list)
    for each in timings:
        if each.row[column] and each.use != "none":
            groups[each.row[column]].append(each)
    return groups


def comparisons(timings, predicted):
    """The measured and the predicted times of each comparison."""
    for rows in grouped(timings, "comparison").values():
        if len(rows) > 1:
            yield np.array([(each.measured, round(predicted[each.line], 6)) for each in rows]).T


class Errors(NamedTuple):
    """Each is NaN if no row speaks of it."""

    median: float
    p90: float
    gap: float
    """The mean error of a row's time over that of the best in its comparison."""
    pick: float
    """How much slower than that best the model's choice is, on average."""


def errors_of(timings, predicted):
    times = [abs(predicted[t.line] / t.measured - 1) for t in timings if t.use == "time"]
    choices = []
    for measured, modelled in comparisons(timings, predicted):
        best, ratio = measured.argmin(), modelled / measured
        gap = np.delete(abs(ratio / ratio[best] - 1), best).mean()
        choices.append((gap, measured[modelled == modelled.min()].mean() / measured[best] - 1))
    unknown = np.nan, np.nan
    return Errors(
        *(np.percentile(times, [50, 90]) if times else unknown),
        *(np.mean(choices, axis=0) if choices else unknown),
    )


def mean_errors(timings, predicted):
    each = [errors_of(own, predicted) for own in grouped(timings, "dataset").values()]
    return Errors(*np.nanmean(each, axis=0))


def spreads_of(timings, predicted):
    """The factors that hold nine in ten short and long times, if every dataset counts alike."""
    timed = [each for each in timings if each.use == "time"]
    for is_short in (True, False):
        own = [each for each in timed if (predicted[each.line] < SHORT_US) == is_short]
        sizes = Counter(each.dataset for each in own)
        errors = [abs(np.log(predicted[each.line] / each.measured)) for each in own]
        # NumPy 1.26 has no weighted quantile.
        order = np.argsort(errors)
        shares = np.cumsum([1 / sizes[own[at].dataset] for at in order])
        yield np.exp(errors[order[np.searchsorted(shares / shares[-1], 0.9)]])


def share_in_order(timings, predicted, *, tied):
    """Of the pairs that `compare` ties, or does not, those in the device's order, by comparison."""
    shares = []
    for measured, modelled in comparisons(timings, predicted):
        lead = modelled[:, None] - modelled
        chosen = (lead > 0) & ((lead <= np.maximum(TIE_US, TIE_SHARE * modelled)) == tied)
        if chosen.any():
            shares.append((measured[:, None] > measured)[chosen].mean())
    return np.mean(shares)


def print_rows(timings, unseen):
    def cells(each):
        time = unseen.get(each.line) or each.predict(FITTED)
        shape = "x".join(each.row[axis] for axis in "mnk")
        figures = f"{each.measured:.2f}", f"{time:.2f}", f"{time / each.measured - 1:+.1%}"
        return each.line, each.dataset, shape, each.row["scheduler"], each.use, *figures

    header = ("line", "dataset", "shape", "scheduler", "use", "measured us", "predicted", "error")
    print(format_table(header, [cells(each) for each in timings], right=header[5:]), end="\n\n")


def print_errors(timings, unseen):
    def cells(errors):
        return ["-" if np.isnan(value) else f"{value:.1%}" for value in errors]

    rows = [
        (name, len(own), *cells(errors_of(own, unseen)))
        for name, own in grouped(timings, "dataset").items()
    ]
    sweeps = [each for each in timings if not each.dataset.startswith(("guides", "api"))]
    for name, own in (("mean of sweeps", sweeps), ("mean of all", timings)):
        rows.append((name, sum(t.use != "none" for t in own), *cells(mean_errors(own, unseen))))
    figures = ("rows", *Errors._fields)
    print(format_table(("left out", *figures), rows, right=figures))
    apart, tied = (share_in_order(timings, unseen, tied=each) for each in (False, True))
    print(f"\nIn the device's order: {apart:.0%} of pairs that do not tie, {tied:.0%} of ties.")
    for family in FAMILIES:
        own = [each for each in timings if each.demand.workload.problem.arch.family == family]
        print(f"The spreads on {family}:", *(f"{each:.2f}" for each in spreads_of(own, unseen)))


def print_constants(constants):
    print("The fit to all datasets, for catlass_py/cost/calibration.py\nFITTED = Calibration(")
    rounded = unflatten(np.array([float(f"{value:.3g}") for value in flatten(constants)]), PRIOR)
    for name, value in rounded._asdict().items():
        print(f"    {name}={value},")
    print(")\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", action="store_true", help="print every row's prediction too")
    wants_rows = parser.parse_args().rows
    timings = read_timings()
    print_constants(fit(timings, steps=FIT_STEPS))
    unseen = predict_unseen(timings, steps=FIT_STEPS)
    if wants_rows:
        print_rows(timings, unseen)
    print_errors(timings, unseen)


if __name__ == "__main__":
    main()
