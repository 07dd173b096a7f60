"""The backends and checked mode beside plain NumPy: `python benchmarks/engines.py [PART ...]`.

It needs only the `jit` extra. Every result is checked against float64.
"""

import argparse
import functools

import ml_dtypes
import numpy as np
import timing
from peer_cases import CASES, F16, F32, check, in_numpy, reference
from timing import at_least, at_most, extra_memory, figure, print_table, race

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
        at_most("The same at 4096×4096×64", shallow["checked"] / shallow[BARE], 15),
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


def awkward_problems():
    """A title, our call, its float64 result, a yardstick's name and call, and the bound."""
    rng, gemm, fp8 = np.random.default_rng(0), Gemm(lambda acc: fn.relu(acc)), "float8_e4m3fn"

    def normal(*shape):
        return rng.standard_normal(shape, F32)

    def relu(a, b):
        return functools.partial(gemm, a, b), relu_in_numpy(a, b, None, np.float64)

    a, b = normal(16, 4096), normal(4096, 4096)
    for layout, right in ("K×N", b), ("N×K", b.T):
        plain = functools.partial(gemm, a.astype(fp8), right.astype(fp8))
        mx = quantize_mx(b, fp8, axis=-2) if right is b else quantize_mx(b, fp8).T
        title = f"16×4096×4096, MX e4m3, B stored as {layout}"
        yield title, *relu(quantize_mx(a, fp8), mx), "Plain fp8", plain, 1.3
    for title, a, b in (
        ("2048³, float32, column-major A", normal(2048, 2048).T, normal(2048, 2048)),
        ("48×80×200,000, float32", normal(48, 200_000), normal(200_000, 80)),
    ):
        yield title, *relu(a, b), BARE, functools.partial(np.matmul, a, b), 1.1
    count, (a, b) = 20_000, (normal(40_000, 16), normal(16, 2048))
    operands, groups = (a, np.broadcast_to(b, (count, *b.shape))), [2] * count
    down, across = (
        functools.partial(GroupedGemm(function), *operands, groups=groups)
        for function in (lambda acc: acc.sum(axis=0), lambda acc: acc.sum(axis=1))
    )
    title = "Column sums of 20,000 groups of 2×2048×16"
    yield title, down, a.sum(axis=0, dtype=float) @ b, "Row sums", across, None


def awkward(rounds):
    rows, verdicts = [], []
    for title, call, expected, name, yardstick, bound in awkward_problems():
        timing.check(title, call(), expected, 1e-4)
        ours, other = race({"ours": call, name: yardstick}, rounds, repeats=3).values()
        ratio, memory = ours.median / other.median, extra_memory(call) / 2**20
        rows.append((title, ours, f"{name}: {other}", f"{ratio:.2f}×", figure(memory)))
        verdicts.append(
            at_most(title, ratio, bound) if bound else at_most(title, memory, 8, " MiB")
        )
    header = "Milliseconds", "catlass_py", "Beside", "Ratio", "Peak MiB beyond the output"
    print_table(header, rows)
    return verdicts


def main():
    parts = ["ratios", "unusual", "awkward"]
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
    if "awkward" in chosen:
        timing.print_verdicts(awkward(args.rounds))


if __name__ == "__main__":
    main()
