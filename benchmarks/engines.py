"""The backends and checked mode beside plain NumPy: `python benchmarks/engines.py [PART ...]`.

It needs only the `jit` extra. Every result is checked against float64.
"""

import argparse
import functools

import ml_dtypes
import numpy as np
import timing
from peer_cases import CASES, F16, F32, check, in_numpy, reference
from timing import at_least, at_most, print_table, race

from catlass_py import Gemm, GroupedGemm, fn
from catlass_py.device import MxTensor, quantize_mx

BACKENDS = ("llvm", "numpy")
UNFUSED, BARE = "Unfused NumPy", "Bare `a @ b`"


def race_engines(shape, rounds):
    case = CASES[0].with_shape(*shape)
    arrays = case.arrays()
    expected = reference(case, arrays)
    functions = {name: case.fused(backend=name) for name in BACKENDS}
    functions |= {"checked": case.fused(mode="checked"), UNFUSED: in_numpy(case)}
    calls = {name: functools.partial(function, *arrays) for name, function in functions.items()}
    for name, call in calls.items():
        check(name, case, call(), expected)
    times = race(calls | {BARE: functools.partial(np.matmul, *arrays[:2])}, rounds)
    return (case.title, *times.values()), {name: each.median for name, each in times.items()}


def ratios(rounds):
    first, shallow = race_engines((4096, 4096, 64), rounds)
    second, deep = race_engines((2048, 2048, 2048), rounds)
    header = "Milliseconds", "llvm backend", "numpy backend", "Checked mode", UNFUSED, BARE
    print_table(header, [first, second])
    lead, cost = "Lead over unfused NumPy at 4096×4096×64", "Time against `a @ b` at 2048³"
    return [
        at_least(f"{lead}, llvm backend", shallow[UNFUSED] / shallow["llvm"], 3),
        at_least(f"{lead}, numpy backend", shallow[UNFUSED] / shallow["numpy"], 2),
        at_most(f"{cost}, llvm backend", deep["llvm"] / deep[BARE], 1.15),
        at_most(f"{cost}, numpy backend", deep["numpy"] / deep[BARE], 1.15),
        at_most(f"{cost}, checked mode", deep["checked"] / deep[BARE], 8),
    ]


def unusual_problems():
    """A title, A, B, and the groups if there are any."""
    rng = np.random.default_rng(0)

    def normal(*shape, dtype=F32):
        return rng.standard_normal(shape, F32).astype(dtype)

    yield "2,000 batches of 32³, float32", normal(2000, 32, 32), normal(2000, 32, 32), None
    yield "2,000 groups of 32³, float32", normal(64000, 32), normal(2000, 32, 32), [32] * 2000
    weights = normal(4096, 4096, dtype=F16).T
    for m in (16, 512):
        yield f"{m}×4096×4096, float16, B stored as N×K", normal(m, 4096, dtype=F16), weights, None
    a, b = normal(512, 2048), normal(2048, 4096)
    fp8 = ml_dtypes.float8_e4m3fn
    yield "512×4096×2048, float8_e4m3fn", a.astype(fp8), b.astype(fp8), None
    for name in ("float8_e4m3fn", "float4_e2m1fn"):
        operands = quantize_mx(a, name, axis=-1), quantize_mx(b, name, axis=-2)
        yield f"512×4096×2048, MX {name}", *operands, None


def relu_in_numpy(a, b, groups, dtype):
    a, b = (x.dequantize() if isinstance(x, MxTensor) else x for x in (a, b))
    a, b = a.astype(dtype, copy=False), b.astype(dtype, copy=False)
    if groups is None:
        return np.maximum(a @ b, 0)
    parts = np.split(a, np.cumsum(groups)[:-1])
    return np.maximum(np.concatenate(list(map(np.matmul, parts, b))), 0)


def unusual(rounds):
    rows = []
    for title, a, b, groups in unusual_problems():
        kind, grouping = (GroupedGemm, {"groups": groups}) if groups else (Gemm, {})
        gemms = {name: kind(lambda acc: fn.relu(acc), backend=name) for name in BACKENDS}
        calls = {name: functools.partial(gemm, a, b, **grouping) for name, gemm in gemms.items()}
        calls[UNFUSED] = functools.partial(relu_in_numpy, a, b, groups, F32)
        expected = relu_in_numpy(a, b, groups, np.float64)
        for name, call in calls.items():
            timing.check(name, call(), expected, 1e-4)
        rows.append((title, *race(calls, rounds).values()))
    print_table(("With ReLU (ms)", "llvm backend", "numpy backend", UNFUSED), rows)


def main():
    parts = ["ratios", "unusual"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}")
    parser.add_argument("--rounds", type=timing.rounds, default=7, help="turns of each contestant")
    args = parser.parse_args()
    chosen = timing.chosen(parser, args.parts, parts)
    timing.print_machine("numpy", "llvmlite")
    print(f"Times are the median of {args.rounds} turns ± half the range between the quartiles.\n")
    if "ratios" in chosen:
        timing.print_verdicts(ratios(args.rounds))
    if "unusual" in chosen:
        unusual(args.rounds)


if __name__ == "__main__":
    main()
