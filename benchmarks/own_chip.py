"""How many candidates the tuner has to time, and what a calibration on a few rows does to others.

Both use the published timings of tests/data/device_timings.csv.
"""

import cost_model
import numpy as np

from catlass_py._support.text import format_table
from catlass_py.tuning.fitting import Observation
from catlass_py.tuning.kernels import Kernel
from catlass_py.tuning.learning import fit_chip, predict

NEAR = 1.02
FEW_ROWS = (1, 3, 10)
DRAWS = 10


def candidates_needed(measured, modelled):
    """In the model's order, the place of the first near the best: if ties fall well, and badly."""
    is_near = measured <= NEAR * measured.min()
    first = modelled[is_near].min()
    return 1 + (modelled < first).sum(), 1 + ((modelled <= first) & ~is_near).sum()


def print_shortlists(timings):
    rows = []
    for dataset, own in cost_model.grouped(timings, "dataset").items():
        if "tune" not in dataset:
            continue
        others = [each for each in timings if each.dataset != dataset]
        constants = cost_model.fit(others, steps=cost_model.FIT_STEPS)
        for name, tiles in cost_model.grouped(own, "comparison").items():
            measured = np.array([each.measured for each in tiles])
            modelled = np.round([each.predict(constants) for each in tiles], 6)
            near = (measured <= NEAR * measured.min()).sum()
            needed = " to ".join(map(str, dict.fromkeys(candidates_needed(measured, modelled))))
            rows.append((name, len(tiles), near, needed, f"{(len(tiles) + 1) / (near + 1):.1f}"))
    figures = ("tiles", "within 2%", "candidates needed", "in random order")
    print(format_table(("search", *figures), rows, right=figures), end="\n\n", flush=True)


def print_harm(timings):
    """The built-in constants have seen every row, so here a calibration can hardly gain."""

    def kernel_of(each):
        shape = [int(each.row[axis]) for axis in "mnk"]
        names = {name: each.row[name] for name in ("dtype", "layout_a", "layout_b", "scheduler")}
        return Kernel(shape=shape, params={"line": each.line}, **names)

    def median_error(some, chip):
        times = predict([Observation(each.demand, each.measured) for each in some], chip)
        return np.median(abs(times / [each.measured for each in some] - 1))

    random, rows = np.random.default_rng(0), []
    timed = [each for each in timings if each.use == "time"]
    chips = cost_model.grouped(timed, "arch").values()
    chips = [
        sets for own in chips if len(sets := list(cost_model.grouped(own, "dataset").values())) > 1
    ]
    for count in FEW_ROWS:
        changes = []
        for datasets in chips * DRAWS:
            given = datasets[random.integers(len(datasets))]
            chosen = [given[place] for place in random.permutation(len(given))[:count]]
            stock = given[0].demand.workload.problem.arch
            chip = fit_chip(
                {kernel_of(x): Observation(x.demand, x.measured) for x in chosen}, stock
            )
            others = [own[:30] for own in datasets if own is not given]
            changes.append(
                np.mean([median_error(x, chip) - median_error(x, stock) for x in others])
            )
        rows.append((count, *(f"{100 * x:+.1f}" for x in (np.mean(changes), max(changes)))))
    figures = ("rows", "mean change in points", "worst")
    print("The median error on a chip's other datasets, after calibrating on rows of one")
    print(format_table(figures, rows, right=figures))


if __name__ == "__main__":
    published = cost_model.read_timings()
    print_shortlists(published)
    print_harm(published)
