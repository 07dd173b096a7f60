"""How planning grows with the number of tiles, and how long a search takes.

Planning includes the coverage proof. Times are the best of several runs, in CPU seconds of this
process; memory is the peak that tracemalloc sees.
"""

import time
import tracemalloc
from functools import partial

from catlass_py._support.text import format_table
from catlass_py.scheduler import make_schedule
from catlass_py.scheduler.registry import SCHEDULERS
from catlass_py.tuning import estimate, tune

SIDE = 128
TILE = {"base_m": SIDE, "base_n": SIDE, "dtype": "float16", "arch": "Ascend950"}
GRIDS = (100, 100), (316, 317)
GROWTH_TARGET = 13


def seconds(job, repeats):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        job()
        times.append(time.process_time() - start)
    return min(times)


def peak_megabytes(job):
    tracemalloc.start()
    job()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 1e6


def growth(function, scheduler):
    # Ragged on both sides, so that the tails are planned too.
    shapes = [(rows * SIDE - 40, columns * SIDE - 24, 1024) for rows, columns in GRIDS]
    small, large = (partial(function, scheduler, shape, **TILE) for shape in shapes)
    times = seconds(small, 7), seconds(large, 3)
    peaks = peak_megabytes(small), peak_megabytes(large)
    return (
        f"{function.__name__} {scheduler}",
        *(f"{1e3 * each:.0f}" for each in times),
        f"{times[1] / times[0]:.1f}x",
        *(f"{each:.1f}" for each in peaks),
        f"{peaks[1] / peaks[0]:.1f}x",
    )


def main():
    few, many = (rows * columns for rows, columns in GRIDS)
    print(f"From {few} to {many} tiles; planning should grow at most {GROWTH_TARGET}x\n")
    rows = [growth(make_schedule, name) for name in SCHEDULERS] + [growth(estimate, "swat")]
    header = ("", "ms", "ms at 10x", "time", "MB", "MB at 10x", "memory")
    print(format_table(header, rows, right=header[1:]), end="\n\n")
    for arch in ("Ascend950", "910B3"):
        totals = []
        search = partial(tune, (4096, 4096, 4096), dtype="float16", arch=arch)
        taken = seconds(partial(search, progress=lambda _, total, to=totals: to.append(total)), 3)
        print(f"tune of 4096x4096x4096 float16 on {arch}: {totals[-1]} candidates, {taken:.1f} s")


if __name__ == "__main__":
    main()
