"""How often `testing.diagnose` names a planted fault, and how long a large dump takes.

    python -m benchmarks.diagnosis [--first SEED] [--count N] [--large]

Each seed draws a problem and one kind of dump. The faults are planted in `simulated_device`, which
shares no arithmetic with the hypotheses. A fault that changes no bit is drawn again. One dump in
four also has a tenth of its elements moved by an ulp, as no model of the device would predict.
"""

import argparse
import time
from collections import Counter

import numpy as np

from benchmarks.simulated_device import Kernel, Problem
from catlass_py import Gemm, fn
from catlass_py._support.text import format_table
from catlass_py.errors import CatlassError
from catlass_py.testing import diagnose


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def area_of(p, kinds=("tile", "tile", "core", "half", "all")):
    area, item = np.zeros((p.items, p.m, p.n), bool), p.rng.integers(p.items)
    rows, cols, core = pick(p.rng, p.tiles())
    match pick(p.rng, kinds):
        case "tile":
            area[item, rows, cols] = True
        case "half":
            area[item, pick(p.rng, halves(rows)), cols] = True
        case "core":
            for rows, cols, owner in p.tiles():
                area[item, rows, cols] |= owner == core
        case "all":
            area[...] = True
    return area


def halves(rows):
    middle = (rows.start + rows.stop + 1) // 2
    return slice(rows.start, middle), slice(middle, rows.stop)


def size(span):
    return span.stop - span.start


def correct(p):
    return p.run()


def unwritten(p):
    outputs, area = p.run(), area_of(p)
    fills = [0, 0, -1, 85] if p.dtype == "int8" else [0, 0, np.nan, 7.5, np.inf]
    pick(p.rng, outputs)[area] = pick(p.rng, fills)
    return outputs


def misplaced(p):
    """One tile lands on another, or two change places."""
    outputs, (rows, cols, _) = p.run(), pick(p.rng, p.tiles())
    alike = [
        x
        for x in p.tiles()
        if x[:2] != (rows, cols) and (size(x[0]), size(x[1])) == (size(rows), size(cols))
    ]
    if not alike:
        return None
    here, there, swaps = (0, rows, cols), (0, *pick(p.rng, alike)[:2]), p.rng.random() < 0.5
    for output in outputs:
        output[here], output[there] = output[there].copy(), output[here if swaps else there].copy()
    return outputs


def k_slice(p):
    step = pick(p.rng, [p.plan.schedule.cube_tile.l1_k, p.plan.schedule.cube_tile.l0_k])
    if step >= p.k:
        return None
    start, left = pick(p.rng, range(0, p.k, step)), p.left.copy()
    left[..., start : start + step] *= pick(p.rng, [0, 2])
    return p.run(Kernel(area_of(p), sums=p.sums(left)))


def input_offset(p):
    if not p.inputs:
        return None
    name, array = pick(p.rng, list(p.inputs.items()))
    axis = pick(p.rng, [axis for axis, extent in enumerate(array.shape) if extent > 1])
    area = area_of(p, ("tile", "core", "all"))
    if p.rng.random() < 0.7:
        step = pick(p.rng, [1, -1, 8, 16, -16, 32, 64, -128, int(p.rng.integers(1, 200))])
        return p.run(Kernel(area, inputs={name: np.roll(array, step, axis)}))
    moved, whole = p.spread(array).copy(), p.spread(array)  # Every tile forgets its own offset.
    for rows, cols, _ in p.tiles():
        moved[:, rows, cols] = whole[:, : size(rows), : size(cols)]
    return p.run(Kernel(area, inputs={name: moved}))


def layout(p):
    side = p.rng.integers(2)
    scales, matrices = p.scales[side], (p.left, p.right)[side]
    elements = (matrices / scales).reshape(matrices.shape)
    written, read = pick(p.rng, ["CF", "FC"])
    elements = np.stack([x.ravel(written).reshape(x.shape, order=read) for x in elements])
    misread = (elements * scales).astype(np.float32).reshape(matrices.shape)
    return p.run(Kernel(area_of(p, ["all"]), sums=p.sums(**{("left", "right")[side]: misread})))


def rounding(p):
    return p.run(Kernel(area_of(p, ["all"]), mode=pick(p.rng, ["floor", "ceil", "trunc"])))


def node_skipped(p):
    return p.run(Kernel(area_of(p, ("all", "all", "tile")), skipped=pick(p.rng, p.steps)))


def moved_rows(p, item, target, source, cols):
    """The accumulator, an input or the result comes from other rows."""
    area = np.zeros((p.items, p.m, p.n), bool)
    area[item, target, cols] = True

    def moved(array):
        array = array.copy()
        array[item, target] = array[item, source]
        return array

    what = pick(p.rng, ["result", "sums", *(x for x in p.inputs if x != "bias")])
    if what == "result":
        return [np.where(area, moved(output), output) for output in p.run()]
    if what == "sums":
        return p.run(Kernel(area, sums=moved(p.sums())))
    return p.run(Kernel(area, inputs={what: moved(p.spread(p.inputs[what]))}))


def stale(p):
    """One band of a half takes what the band before it, or the one before that, had."""
    rows, cols, _ = pick(p.rng, p.tiles())
    half, age = pick(p.rng, halves(rows)), pick(p.rng, [1, 2])
    band = p.plan.ub.compute_length // (-(-size(cols) // 32) * 32)
    tops = range(half.start + age * band, half.stop, band)
    if p.name == "norm" or not tops:
        return None
    target = slice(top := pick(p.rng, tops), min(top + band, half.stop))
    source = slice(target.start - age * band, target.stop - age * band)
    return moved_rows(p, p.rng.integers(p.items), target, source, cols)


def sub_block(p):
    """The second vector core forgets its offset within the tile."""
    rows, cols, _ = pick(p.rng, p.tiles())
    second = halves(rows)[1]
    source = slice(rows.start, rows.start + size(second))
    return moved_rows(p, p.rng.integers(p.items), second, source, cols)


def unknown(p):
    """Faults that no hypothesis describes."""
    area, outputs = area_of(p), p.run()
    match p.rng.integers(4):
        case 0:
            return p.run(Kernel(area, sums=p.sums(p.rng.permuted(p.left, axis=-1))))
        case 1:
            return p.run(Kernel(area, sums=p.sums() * np.float32(1.25)))
        case 2:
            area &= p.rng.random(area.shape) < 0.01
    outputs[0][area] = (p.rng.normal(size=area.sum()) * 20).astype(p.dtype)
    return outputs


KINDS = (
    *(correct, unwritten, misplaced, k_slice, input_offset, layout),
    *(rounding, node_skipped, stale, sub_block, unknown),
)


def jittered(rng, output):
    if output.dtype == np.int8:
        steps = rng.choice([-1, 0, 1], output.shape, p=[0.05, 0.9, 0.05])
        return np.clip(output + steps, -128, 127).astype(np.int8)
    moves = (rng.random(output.shape) < 0.1) & np.isfinite(output) & (output != 0)
    return (output.view(bits := f"u{output.itemsize}") ^ moves.astype(bits)).view(output.dtype)


def plant(seed, largest):
    """The problem, the cause, and the dump."""
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    while True:
        try:
            p = Problem(rng, largest)
        except CatlassError:  # The chip has no room for that tile, or the scheduler refuses it.
            continue
        outputs, clean = kind(p), p.run()
        if outputs is None:
            continue
        if kind is correct or any(
            x.tobytes() != y.tobytes() for x, y in zip(outputs, clean, strict=True)
        ):
            break
    if rng.random() < 0.25 and kind is not rounding:
        # What was never written has no noise.
        outputs = [
            np.where((x != y) & (kind is unwritten), x, jittered(rng, x))
            for x, y in zip(outputs, clean, strict=True)
        ]
    dump = tuple(x.reshape(spec.shape) for x, spec in zip(outputs, p.plan.outputs, strict=True))
    return p, None if kind is correct else kind.__name__, dump


def trial(seed, largest=300):
    """The planted cause, how the diagnosis did, and its words."""
    p, cause, dump = plant(seed, largest)
    found = diagnose(dump, p.gemm, p.a, p.b, **p.arguments)
    if found.cause == cause:
        outcome = "right"
    elif found.cause == "unknown" and cause is not None:
        outcome = "one of several" if cause in found.candidates else "unknown"
    else:
        outcome = "missed" if found.cause is None else "wrong"
    return cause, outcome, f"seed {seed}, {cause}: {p}\n{found}"


def accuracy(seeds):
    outcomes = "right", "one of several", "unknown", "missed", "wrong"
    counts = Counter()
    for seed in seeds:
        cause, outcome, words = trial(seed)
        counts[cause, outcome] += 1
        counts["all faults", outcome] += cause not in (None, "unknown")
        if outcome != "right":
            print(f"{outcome}: {words}\n")
    causes = [None, *(kind.__name__ for kind in KINDS[1:]), "all faults"]
    rows = [[x or "correct", *(str(counts[x, each]) for each in outcomes)] for x in causes]
    print(format_table(["planted", *outcomes], rows))


def large(side=4096):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal((side, side), np.float32).astype(np.float16) for _ in range(2))
    bias = rng.standard_normal(side, np.float32)
    gemm = Gemm(lambda acc, bias: fn.silu(acc / 64 + bias).astype("float16"))
    clean = gemm(a[:, ::-1], b[::-1], bias=bias)  # The other order of summing is its noise.
    short, tile = gemm(a[:, :-256], b[:-256], bias=bias), np.s_[256:512, 512:768]
    dumps = {"correct": clean, "a slice of K dropped everywhere": short}
    for name, values in (("in one tile", short[tile]), ("noise in one tile", a[tile])):
        dumps[name] = clean.copy()
        dumps[name][tile] = values
    dumps["noise everywhere"] = a
    for name, dump in dumps.items():
        start, used = time.perf_counter(), time.process_time()
        cause = diagnose(dump, gemm, a, b, bias=bias).cause
        took, used = time.perf_counter() - start, time.process_time() - used
        print(f"{name}: {cause} in {took:.1f} s, and {used:.1f} s of CPU")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1100)
    parser.add_argument("--large", action="store_true", help="time a 4096-cubed dump instead")
    args = parser.parse_args()
    large() if args.large else accuracy(range(args.first, args.first + args.count))
