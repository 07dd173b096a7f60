"""The collective operators against the NumPy goldens that they replace, as ratios in one run."""

import argparse
import functools

import numpy as np
from ml_dtypes import bfloat16
from timing import check, print_machine, print_table, race, rounds

from catlass_py.collective import all_gather_matmul, all_to_all_matmul, matmul_reduce_scatter

RANKS = 4
TOLERANCE = 2**-6  # Two steps of bfloat16.


def wide(x):
    return x.astype(np.float32)


def gathered(a, b):
    whole = wide(np.concatenate(a))
    return [(whole @ wide(each)).astype(bfloat16) for each in b]


def traded(a, b):
    return np.split((wide(np.hstack(a)) @ wide(b)).astype(bfloat16), RANKS)


def scattered(a, b):
    b = wide(b)
    total = sum(wide((wide(each) @ b).astype(bfloat16)) for each in a)
    return np.split(total.astype(bfloat16), RANKS)


def cases(size, dtype):
    random = np.random.default_rng(0)

    def shards(*shape):
        return list(random.standard_normal((RANKS, *shape), np.float32).astype(dtype))

    b = shards(size, size)
    yield all_gather_matmul, gathered, shards(size // RANKS, size), b
    yield all_to_all_matmul, traded, shards(size, size // RANKS), b[0]
    yield matmul_reduce_scatter, scattered, shards(size, size), b[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=2048, help="M, N and K (default: 2048)")
    parser.add_argument("--rounds", type=rounds, default=5, help="turns of each contestant")
    args = parser.parse_args()
    print_machine("numpy", "llvmlite")
    rows = []
    for dtype in ("bfloat16", "float16"):
        for operator, golden, a, b in cases(args.size, dtype):
            check(operator.__name__, operator(a, b), wide(np.array(golden(a, b))), TOLERANCE)
            calls = {each: functools.partial(each, a, b) for each in (golden, operator)}
            numpy, ours = race(calls, args.rounds).values()
            ratio = f"{numpy.median / ours.median:.2f}x"
            rows.append((operator.__name__, dtype, numpy, ours, ratio))
    print_table((f"Operator, {RANKS} ranks", "dtype", "NumPy ms", "Ours ms", "Speed-up"), rows)


if __name__ == "__main__":
    main()
