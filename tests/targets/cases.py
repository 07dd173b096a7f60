"""The jobs that every target runs, by name.

Operands are small whole numbers and scales are powers of two. Every sum is then exact in any order,
so even a float product has one right answer, bit for bit.
"""

import itertools

import numpy as np

from catlass_py.device import MxTensor, ScaledTensor, cast, pack, quantize_mx
from catlass_py.device.formats import ELEMENT_TYPES, FLOAT16, FLOAT32, as_format
from catlass_py.device.mx import MX_FORMATS
from tests.blocks.test_narrow_operands import A950, KINDS
from tests.codegen import loops
from tests.codegen.llvm.test_lanes import special_values
from tests.targets import jobs

M, N, K = 13, 150, 301
PLAIN = ("float32", "float16", "bfloat16", "e4m3", "e5m2", "int8")


def every_case():
    rng = np.random.default_rng(0)
    return dict(itertools.chain(_loops(rng), _products(rng), _epilogues(rng)))


def _loops(rng):
    for dtype in ELEMENT_TYPES:
        x = loops.telling_values(dtype)
        yield f"casts of {dtype}", (jobs.sweep, loops.cast_loop, (dtype,), [x])
        specials = np.array(list(itertools.product(special_values(dtype), repeat=3)), dtype).T
        inputs = [np.concatenate([row, rng.choice(x, 5001)]) for row in specials]
        if loops.instruction_loop(dtype, True).stores:
            yield (
                f"instructions on {dtype}",
                (jobs.sweep, loops.instruction_loop, (dtype, True), inputs),
            )
        if dtype in (FLOAT32, FLOAT16):
            usual = rng.uniform(-112, 92, 5000), rng.normal(size=5000)
            inputs = [np.concatenate([row, *usual], dtype=dtype) for row in inputs]
            yield (
                f"functions of {dtype}",
                (jobs.sweep, loops.instruction_loop, (dtype, False), inputs),
            )


def _whole(rng, shape, dtype="float32"):
    most = 128 if dtype == "int8" else 8
    return cast(rng.integers(-most, most, shape).astype(FLOAT32), dtype)


def _operand(rng, shape, layout, dtype, block=None, widen=None):
    """`layout` is `row` or `nz`, and ends in `.T` if the matrix is stored turned."""
    way, is_turned = layout.removesuffix(".T"), layout.endswith(".T")
    x = _whole(rng, shape[::-1] if is_turned else shape, dtype)
    x = pack(x, dtype, way) if way == "nz" or dtype in ("int4", "hif8") else x
    x = x.T if is_turned else x
    if block is None:
        return x
    counts = [-(-extent // size) for extent, size in zip(shape, block, strict=True)]
    scale = cast(2.0 ** rng.integers(-1, 2, counts), widen or "float32")
    offset = _whole(rng, counts, widen) if widen else None
    return ScaledTensor(x, scale, block=block, offset=offset, widen=widen)


def _products(rng):
    kinds = {dtype: (A950, (dtype,), (dtype,)) for dtype in PLAIN} | KINDS
    for kind, (arch, of_a, of_b) in kinds.items():
        way = "nz" if kind.startswith("nz") else "row"
        layouts = [(way, way), (f"{way}.T", f"{way}.T"), (way, f"{way}.T")]
        for left, right in layouts + [("nz", "nz")] * kind.startswith("w4"):
            a, b = _operand(rng, (M, K), left, *of_a), _operand(rng, (K, N), right, *of_b)
            yield f"{kind}, {left} by {right}", (jobs.matmul, None, a, b, {}, arch)
    for format in MX_FORMATS:
        a, b = (quantize_mx(_whole(rng, (lines, K)), format) for lines in (M, N))
        yield f"MX {format}, row by row.T", (jobs.matmul, None, a, b.T, {})
        b = quantize_mx(_whole(rng, (K, N)), format, axis=-2)
        yield f"MX {format}, row by row", (jobs.matmul, None, a, b, {})
        yield f"MX {format}, row.T by row", (jobs.matmul, None, b.T, b, {})
        codes, scales = np.indices((2**format.bits, 256), np.uint8).reshape(2, -1, 1)
        a, b = MxTensor(codes, scales, format), quantize_mx(np.ones((2, 1), FLOAT32), format)
        yield f"MX {format}, every code and scale", (jobs.matmul, None, a, b.T, {})
    for name in PLAIN[1:]:
        dtype = as_format(name).dtype
        b = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
        a = np.ones((2, 2), dtype)
        yield f"every code of {name}", (jobs.matmul, None, a, np.stack([b, np.zeros_like(b)]), {})
    for dtype, (m, n, k) in itertools.product(
        ("float32", "int8"), [(1100, 17, 3), (9, 20, 70_000)]
    ):
        a, b = _whole(rng, (m, k), dtype), _whole(rng, (k, n), dtype)
        yield f"{dtype}, {m}×{n}×{k}", (jobs.matmul, None, a, b, {})


def _epilogues(rng):
    a, b, rows = _whole(rng, (M, 9)), _whole(rng, (9, N)), rng.integers(0, 5, M)
    ranked = rng.choice(np.concatenate([special_values(FLOAT32), _whole(rng, 99)]), (M, N))
    inputs = {
        jobs.folds: {},
        jobs.quantised: {},
        jobs.turned: {"table": _whole(rng, (5, 30)) / 3, "rows": rows},
        jobs.sparse: {},
        jobs.added: {"base": _whole(rng, (4, N)), "rows": rows - 1},
        jobs.copied: {"base": _whole(rng, (M, N), "float16"), "rows": rng.permutation(M)},
        jobs.top_few: {"x": ranked},
        jobs.top_many: {"x": ranked},
    }
    for epilogue, given in inputs.items():
        yield epilogue.__name__, (jobs.matmul, epilogue, a, b, given)
    yield "to_mx", (jobs.matmul, jobs.to_mx, a, b[:, :128], {})
    given = {"groups": [7, 0, 6], "scale": rng.random((M, 1), FLOAT32)}
    a, b = _whole(rng, (M, K), "int8"), _whole(rng, (3, K, N), "int8")
    yield "groups", (jobs.matmul, jobs.scaled, a, b, given)
