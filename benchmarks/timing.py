"""What the benchmarks share: a fair race, a check of results, and Markdown to report them in."""

import argparse
import importlib.metadata
import importlib.util
import os
import platform
import statistics
import time
import tracemalloc
from pathlib import Path
from typing import NamedTuple

import numpy as np
import threadpoolctl

from catlass_py.host.workers import usable_cores

PAUSE = 0.12  # Seconds. OpenBLAS's idle threads spin for about a tenth of a second.


class Timing(NamedTuple):
    median: float
    spread: float
    """Half the range between the quartiles, as a share of the median."""

    @classmethod
    def of(cls, seconds):
        low, median, high = statistics.quantiles(seconds, method="inclusive")
        return cls(median, (high - low) / 2 / median)

    def __str__(self):
        return f"{figure(self.median * 1e3)} ±{self.spread:.0%}"


def rounds(text):
    """The type of a `--rounds` option."""
    if int(text) < 2:
        raise argparse.ArgumentTypeError("a spread needs at least 2")
    return int(text)


def chosen(parser, given, parts):
    """The parts named on the command line, or all."""
    if unknown := set(given) - set(parts):
        parser.error(f"no part is called {min(unknown)}; choose from {', '.join(parts)}")
    return given or parts


def figure(number):
    """Three significant digits, or all before the point."""
    return f"{number:.0f}" if number >= 99.95 else f"{number:#.3g}"


def seconds_of(call, repeats=1):
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def race(contestants, rounds, repeats=1):
    """The `Timing` of each named call. They take turns, so a busy moment hits all alike.

    A turn is a pause, in which the last contestant's threads go idle, a call that wakes the
    caches and threads of this one, and the timed calls.
    """
    seconds = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, call in contestants.items():
            time.sleep(PAUSE)
            call()
            seconds[name].append(seconds_of(call, repeats))
    return {name: Timing.of(each) for name, each in seconds.items()}


def extra_memory(call):
    """Peak bytes beyond the output. All of the library's buffers are NumPy's, which are traced."""
    call()
    tracemalloc.start()
    try:
        outputs = call()
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        return tracemalloc.get_traced_memory()[1] - sum(each.nbytes for each in outputs)
    finally:
        tracemalloc.stop()


def check(name, actual, expected, tolerance):
    """Stop unless every error is within `tolerance` of the element's size plus the typical one."""
    actual = np.asarray(actual).astype(np.float32, copy=False)
    if actual.shape != expected.shape:
        raise SystemExit(f"{name} gave shape {actual.shape}, not {expected.shape}.")
    size = np.abs(expected)
    error = np.max(np.abs(actual - expected) / (size + size.mean()))
    if not error <= tolerance:
        raise SystemExit(f"{name} is wrong: its error is {error:.2g}, above {tolerance:.2g}.")


def print_table(header, rows):
    lines = [list(map(str, row)) for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        print("|", " | ".join(map(str.ljust, line, widths)), "|")
    print(flush=True)


def at_least(target, ratio, bound):
    """A row for `print_verdicts`."""
    return target, f"≥ {bound:g}×", f"{ratio:.2f}×", ratio >= bound


def at_most(target, value, bound, unit="×"):
    """A row for `print_verdicts`."""
    return target, f"≤ {bound:g}{unit}", f"{figure(value)}{unit}", value <= bound


def print_verdicts(verdicts):
    rows = [(*cells, "met" if is_met else "**missed**") for *cells, is_met in verdicts]
    print_table(("Target", "Bound", "Measured", "Verdict"), rows)


def print_machine(*packages):
    installed = (name for name in packages if importlib.util.find_spec(name))
    versions = [f"{name} {importlib.metadata.version(name)}" for name in installed]
    libraries = [
        f"{each['internal_api']} {each['version']}, kernel {each.get('architecture', 'unknown')}"
        for each in threadpoolctl.threadpool_info()
        if each["user_api"] == "blas"
    ]
    forced = " (set by OPENBLAS_CORETYPE)" if "OPENBLAS_CORETYPE" in os.environ else ""
    print(f"- CPU: {_cpu_name()}, {usable_cores()} cores, {platform.system()}")
    print(f"- Python {platform.python_version()}, {', '.join(versions)}")
    print(f"- NumPy's BLAS: {'; '.join(libraries) or 'unknown'}{forced}\n", flush=True)


def _cpu_name():
    from llvmlite import binding

    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{next(names, platform.machine())} ({binding.get_host_cpu_name()})"
