"""The generated matmul beside BLAS on this CPU: `python benchmarks/handover.py`.

It finds the value of CATLASS_PY_BLAS_ABOVE that suits the machine, and needs only the `jit` extra.
Every result is checked against float64.
"""

import argparse
import functools
import math
import os
import statistics
from unittest import mock

import timing
from peer_cases import BF16, F16, F32, Case, bias_only, check, reference
from timing import print_table, race

from catlass_py.blocks.fast.native.handover import VARIABLE
from catlass_py.codegen.llvm.jit import host
from catlass_py.codegen.llvm.matmul.call import tiling_for
from catlass_py.device.cube import Operands
from catlass_py.device.formats import as_format

LIMITS = {"Generated": "inf", "BLAS": "0"}
SIDES = (64, 128, 256, 512, 1024, 2048)
LEAST_WORK = 256**3  # Multiply-adds in one turn, so that the clock can tell.


def times_of(case, rounds):
    arrays, calls = case.arrays(), {}
    expected = reference(case, arrays)
    for name, limit in LIMITS.items():
        calls[name] = functools.partial(case.fused(backend="llvm"), *arrays)
        with mock.patch.dict(os.environ, {VARIABLE: limit}):  # The first call reads it.
            check(name, case, calls[name](), expected)
    return race(calls, rounds, repeats=max(LEAST_WORK // math.prod(case.shape), 1))


def best_limit(leads):
    """The size up to which taking the generated matmul gains most, given its lead at each size."""
    gains = {
        limit: math.prod(lead for size, lead in leads.items() if size <= limit)
        for limit in (0, *leads)
    }
    best = max(gains, key=gains.get)
    return math.inf if best == max(leads) else best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=timing.rounds, default=5, help="turns of each contestant")
    parser.add_argument("--largest", type=int, choices=SIDES, default=SIDES[-1], help="side")
    args = parser.parse_args()
    timing.print_machine("numpy", "llvmlite")
    if tiling_for(Operands(as_format(F32), as_format(F32)), host()) is None:
        raise SystemExit("This CPU has no generated matmul, so BLAS multiplies at every size.")
    rows, leads = [], {}
    for side in SIDES[: SIDES.index(args.largest) + 1]:
        own = []
        for shape in (side, side, side), (side // 16, 4 * side, 4 * side):
            for dtype in F32, F16, BF16:
                case = Case("", shape, dtype, "bias", bias_only, F32)
                times = times_of(case, args.rounds)
                own.append(times["BLAS"].median / times["Generated"].median)
                rows.append((case.title, *times.values(), f"{own[-1]:.2f}×"))
        leads[side**3] = statistics.geometric_mean(own)
    print(
        f"Milliseconds: the median of {args.rounds} turns ± half the range between the quartiles.\n"
    )
    print_table(("Case (M×N×K)", *LIMITS, "Lead of the generated matmul"), rows)
    print(f"For the sizes timed here, set {VARIABLE}={best_limit(leads)}")


if __name__ == "__main__":
    main()
