"""Fast Elementwise against the NumPy expression, as ratios of the best of several runs in turn.

The target is Adam on 16M elements, at least 3 times as fast as NumPy. The other rows have the
shapes that are hardest for a loop over rows.
"""

import argparse
import functools
import math
import sys
import time

import numpy as np

from catlass_py._support.text import format_table
from catlass_py.broadcast import Elementwise
from catlass_py.host.workers import usable_cores

TARGET = 3.0
RATES = (1e-3, 0.9, 0.1, 0.999, 0.001, 1e-8)


def adam(g, v, m, w, lr, beta1, rest1, beta2, rest2, eps):
    v = v * beta2 + (g * g) * rest2
    m = m * beta1 + g * rest1
    return v, m, w - m / (np.sqrt(v) + eps) * lr


def scale_and_shift(x, scale, shift):
    return x * scale + shift


def cases(size):
    """Each with its name, its function, the shapes of its tensors and its numbers."""
    yield "Adam", adam, [(size,)] * 4, RATES
    yield "Adam, rates as tensors of shape (1,)", adam, [(size,)] * 4 + [(1,)] * 6, ()
    for shapes in (
        [(size // 4096, 4096), (4096,), (size // 4096, 1)],
        [(size // 4, 4), (4,), (4,)],
        [(size // 2, 2), (size // 2, 1), (2,)],
        [(size // 4096, 64, 64), (64, 1), (size // 4096, 1, 64)],
        [(size // 128, *[2] * 7), (size // 128, 1, 2, 1, 2, 1, 2, 1), (2, 1, 2, 1, 2, 1, 2)],
    ):
        yield f"x * scale + shift, {' '.join(map(str, shapes))}", scale_and_shift, shapes, ()


def best_seconds(calls, repeats):
    best = [math.inf] * len(calls)
    for _ in range(repeats):
        for at, call in enumerate(calls):
            start = time.perf_counter()
            call()
            best[at] = min(best[at], time.perf_counter() - start)
    return best


def measure(function, arguments, repeats):
    """The seconds of NumPy, and then of each setting of Elementwise, once their values agree."""
    settings = ({}, {"threads": 1}, {"backend": "numpy"})
    operators = [Elementwise(function, **setting) for setting in settings]
    expected = function(*arguments)
    for operator in operators:
        np.testing.assert_array_equal(operator(*arguments), expected)
    calls = [functools.partial(each, *arguments) for each in (function, *operators)]
    return best_seconds(calls, repeats)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=2**24, help="elements (default: 16M)")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    random, rows, ratios = np.random.default_rng(0), [], []
    for name, function, shapes, numbers in cases(args.size):
        arguments = [*(random.random(shape, np.float32) for shape in shapes), *numbers]
        numpy, *ours = measure(function, arguments, args.repeats)
        ratios.append(numpy / ours[0])
        milliseconds = (f"{1e3 * each:.1f}" for each in (numpy, ours[0]))
        rows.append((name, *milliseconds, *(f"{numpy / each:.2f}x" for each in ours)))
    header = ("case", "NumPy ms", "ours ms", "ours", "1 thread", "numpy backend")
    print(f"{args.size} float32 elements, fresh outputs, {usable_cores()} cores")
    print(format_table(header, rows, right=header[1:]))
    print(f"Adam is {ratios[0]:.1f}x as fast as NumPy; the target is {TARGET:.0f}x.")
    return 0 if ratios[0] >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
