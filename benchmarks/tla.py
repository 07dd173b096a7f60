"""The TLA interpreter with checks on, against JAX Pallas's TPU interpret mode with race detection.

The target is a 1024³ float16 matmul in blocks of 256 × 256 × 128, at least twice as fast as Pallas.
The second table shows what an operation costs as a kernel grows: the cost must stay level.
The third runs SIMT kernels with a block's threads together and one by one, in process CPU time.
"""

import argparse
import functools
import importlib
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import timing

from catlass_py import tla
from catlass_py.tla.ops import regions

sys.path.insert(0, str(Path(__file__).parents[1] / "examples" / "tla"))
example = importlib.import_module("matmul")

SIZE, BLOCK = 1024, (256, 256, 128)
TARGET, GROWTH, SIMT_TARGET = 2.0, 1.5, 10.0
ELEMENTS, THREADS, BLOCKS = 65_000, 256, 4
arch = tla.arch


def interpreter(a, b, block, *, check=True):
    """Compiles on every call, so that the trace counts too."""

    def run():
        example.TILE_M, example.TILE_N, example.TILE_K = block
        c = np.zeros((a.shape[0], b.shape[1]), np.float32)
        tla.compile(example.matmul, a, b, c)(a, b, c, block_num=4, check=check)
        return c

    return run


def pallas(a, b):
    import jax
    from jax.experimental import pallas as pl
    from jax.experimental.pallas import tpu

    def kernel(a_block, b_block, c_block):
        @pl.when(pl.program_id(2) == 0)
        def clear():
            c_block[...] = jax.numpy.zeros_like(c_block)

        product = jax.numpy.dot(a_block[...], b_block[...], preferred_element_type=np.float32)
        c_block[...] += product

    m, n, k = BLOCK
    call = pl.pallas_call(
        kernel,
        out_shape=jax.ShapeDtypeStruct((SIZE, SIZE), np.float32),
        grid=(SIZE // m, SIZE // n, SIZE // k),
        in_specs=[
            pl.BlockSpec((m, k), lambda i, j, step: (i, step)),
            pl.BlockSpec((k, n), lambda i, j, step: (step, j)),
        ],
        out_specs=pl.BlockSpec((m, n), lambda i, j, step: (i, j)),
        interpret=tpu.InterpretParams(detect_races=True),
    )
    compiled = jax.jit(call)
    return lambda: np.asarray(compiled(a, b))


def operands(m, n, k):
    draw = np.random.default_rng(0).standard_normal
    return draw((m, k)).astype(np.float16), draw((k, n)).astype(np.float16)


def against_pallas(rounds):
    a, b = operands(SIZE, SIZE, SIZE)
    ours = functools.partial(interpreter, a, b, BLOCK)
    calls = {"Pallas": pallas(a, b), "checks on": ours(), "checks off": ours(check=False)}
    for name, call in calls.items():
        timing.check(name, call(), a.astype(np.float64) @ b.astype(np.float64), 1e-4)
    times = timing.race(calls, rounds)
    gain = {name: times["Pallas"].median / taken.median for name, taken in times.items()}
    rows = [(name, taken, f"{gain[name]:.1f}×") for name, taken in times.items()]
    timing.print_table(("1024³ matmul", "ms", "Against Pallas"), rows)
    return timing.at_least("Checks on, against Pallas", gain["checks on"], TARGET)


def growth(rounds):
    """Tiles of 16³ make the data negligible, and every tile is a new region of GM."""
    rows, costs = [], []
    for side in (64, 128, 256, 512):
        a, b = operands(side, side, 32)
        count = (side // 16) ** 2 * (2 * 5 + 1)  # Four copies and an mmad a step, and a store.
        calls = {check: interpreter(a, b, (16, 16, 16), check=check) for check in (True, False)}
        each = [taken.median / count * 1e6 for taken in timing.race(calls, rounds).values()]
        costs.append(each[0])
        rows.append((count, *map(timing.figure, each)))
    timing.print_table(("Copies and mmads", "µs each, checks on", "µs each, checks off"), rows)
    return timing.at_most(
        "Cost of an operation, largest run to least", costs[-1] / min(costs), GROWTH
    )


def my_elements():
    first = arch.block_idx() * THREADS + arch.thread_idx()[0]
    return tla.range(first, ELEMENTS, arch.block_num() * THREADS)


@tla.kernel
def add(x, y, out):
    with tla.vector(), tla.vec.func(mode="simt", thread_block_dim=THREADS):
        for i in my_elements():
            out[i] = x[i] + y[i]


@tla.kernel
def branching(x, y, out):
    with tla.vector(), tla.vec.func(mode="simt", thread_block_dim=THREADS):
        for i in my_elements():
            value = x[i]
            if value < 0.0:
                value = tla.exp(value) * y[i]
            out[i] = value


@tla.kernel
def scattered(x, y, out):
    """Stores with no pattern, so the search for races between cores gets many small regions."""
    with tla.vector(), tla.vec.func(mode="simt", thread_block_dim=THREADS):
        for i in my_elements():
            if x[i] < 0.0:
                out[i] = y[i]


@tla.kernel
def dot(x, y, out):
    pointer = tla.allocate(THREADS, tla.Float32, arch.UB, 32)
    parts = tla.make_tensor(pointer, tla.make_layout(THREADS, 1))
    with tla.vector(), tla.vec.func(mode="simt", thread_block_dim=THREADS):
        me, total, reach = arch.thread_idx()[0], tla.Float32(0.0), tla.Int32(THREADS // 2)
        for i in my_elements():
            total = total + x[i] * y[i]
        parts[me] = total
        while reach > 0:
            arch.sync_threads()
            if me < reach:
                parts[me] = parts[me] + parts[me + reach]
            reach = reach // 2
        if me == 0:
            out[arch.block_idx()] = parts[0]


def simt(rounds):
    x, y = np.random.default_rng(0).standard_normal((2, ELEMENTS), np.float32)
    owner = np.arange(ELEMENTS) // THREADS % BLOCKS
    expected = {
        add: x + y,
        branching: np.where(x < 0, np.exp(x) * y, x),
        scattered: np.where(x < 0, y, 0),
        dot: np.bincount(owner, x.astype(np.float64) * y),
    }

    def cpu_seconds(kernel, fewest):
        out = np.zeros(len(expected[kernel]), np.float32)
        compiled = tla.compile(kernel, x, y, out)
        with mock.patch.object(regions, "FEWEST_THREADS", fewest):
            start = time.process_time()
            compiled(x, y, out, block_num=BLOCKS)
            taken = time.process_time() - start
        timing.check(kernel.__name__, out, expected[kernel], 1e-4)
        return taken

    rows, gains, ways = [], [], (THREADS + 1, regions.FEWEST_THREADS)
    for kernel in expected:
        turns = [[cpu_seconds(kernel, fewest) for fewest in ways] for _ in range(rounds)]
        apart, together = map(timing.Timing.of, zip(*turns, strict=True))
        gains.append(apart.median / together.median)
        rows.append((kernel.__name__, apart, together, f"{gains[-1]:.0f}×"))
    timing.print_table(
        (f"SIMT, {ELEMENTS:,} elements", "ms one by one", "ms together", "Gain"), rows
    )
    return timing.at_least("SIMT threads together, least gain", min(gains), SIMT_TARGET)


def main():
    parts = {"pallas": against_pallas, "growth": growth, "simt": simt}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("--rounds", type=timing.rounds, default=3)
    args = parser.parse_args()
    chosen = timing.chosen(parser, args.parts, parts)
    timing.print_machine("numpy", *["jax"] * ("pallas" in chosen))
    timing.print_verdicts([parts[name](args.rounds) for name in chosen])


if __name__ == "__main__":
    main()
