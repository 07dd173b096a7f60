import pickle
import runpy
from pathlib import Path

import attrs
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from catlass_py import TensorSpec, fn, fuse
from catlass_py.broadcast import Elementwise, fast_engine
from catlass_py.codegen.backends import compile_loop
from catlass_py.codegen.kernel import Kernel
from catlass_py.device import vec
from catlass_py.epilogue import ComputeFn
from catlass_py.errors import ArgumentError, UnsupportedError
from tests.broadcast.samples import (
    ENGINES,
    adam,
    assert_same_bits,
    broadcast_shapes,
    chip,
    randoms,
    specs,
)

RATES = (1e-3, 0.9, 0.1, 0.999, 0.001, 1e-8)


@pytest.fixture(params=ENGINES, ids=lambda engine: next(iter(engine.values())))
def engine(request):
    return request.param


def affine(x, scale, shift):
    return x * scale + shift


def test_the_hand_check(engine):
    numbers = (2, 4, 6, 10, 0.5, 0.5, 0.5, 0.75, 0.25, 2)
    operator = Elementwise(fuse(adam), **engine)
    assert operator(*numbers) == (4, 4, 9.5)
    assert operator(*(np.array([x], np.float32) for x in numbers)) == (4, 4, 9.5)


@settings(max_examples=60)
@given(broadcast_shapes(3), st.sampled_from([512, 4096]), st.integers(1, 5), st.booleans())
def test_any_broadcast_pattern_equals_numpy(shapes, ub_size, cores, merge_axes):
    inputs = randoms(*shapes)
    for engine in ENGINES:
        options = {"arch": chip(ub_size), "cores": cores, "merge_axes": merge_axes, **engine}
        assert_same_bits(Elementwise(affine, **options)(*inputs), affine(*inputs))


@pytest.mark.parametrize(
    "shapes",
    [
        [(300_001,), (), (1,)],
        [(100_001, 3), (100_001, 1), (3,)],
        [(700, 401), (401,), (700, 1)],
        [(131, 33, 65), (33, 1), (131, 1, 65)],
        [(3, 200, 500), (3, 1, 500), (200, 1)],
        [(2101, *[2] * 7), (2101, 1, 2, 1, 2, 1, 2, 1), (2, 1, 2, 1, 2, 1, 2)],
        [(3, 30_001, 3), (30_001, 1), (3, 1, 3)],
    ],
)
def test_many_chunks_take_few_calls_of_the_kernel(shapes, monkeypatch):
    panels, run = [], Kernel.run
    monkeypatch.setattr(Kernel, "run", lambda *args: (panels.append(args[1:3]), run(*args)))
    inputs = randoms(*shapes)
    for engine in ENGINES[1:]:
        panels.clear()
        assert_same_bits(Elementwise(affine, threads=2, **engine)(*inputs), affine(*inputs))
        assert 1 < len(panels) < 10
        assert min(cols for _, cols in panels) >= 32


LAYOUTS = {
    "transposed": np.asfortranarray,
    "reversed": lambda x: x[::-1, ::-1, ::-1].copy()[::-1, ::-1, ::-1],
    "every other": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "padded": lambda x: np.pad(x, 1)[1:-1, 1:-1, 1:-1],
    "swapped bytes": lambda x: x.astype(x.dtype.newbyteorder()),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("shape", [(5, 7, 3), (3, 4, 50)])
def test_any_strides_in_and_out(engine, layout, shape):
    x, scale, shift = randoms(shape, (shape[0], 1, shape[2]), shape[2:])
    operator, out = Elementwise(affine, **engine), layout(np.zeros_like(x))
    assert_same_bits(operator(layout(x), layout(scale), shift), affine(x, scale, shift))
    assert operator(x, layout(scale), shift, out=out) is out
    np.testing.assert_array_equal(out, affine(x, scale, shift))


@pytest.mark.parametrize("shape", [(5, 7, 3), (1, 4, 50), (1, 1, 1)])
def test_a_warm_call_follows_new_data_and_new_layouts(engine, shape):
    operator, kept = Elementwise(affine, **engine), []
    for turn, layout in enumerate([np.array, *LAYOUTS.values()] * 2):
        inputs = [x + turn for x in randoms(shape, (*shape[:2], 1), (1, 1, shape[2]))]
        out = layout(np.zeros(shape, np.float32))
        operator(*map(layout, inputs), out=out)
        kept.append((out, affine(*inputs)))
    for out, expected in kept:
        np.testing.assert_array_equal(out, expected)


def test_an_optimiser_updates_in_place(engine):
    g, *state = randoms(*[(300, 1000)] * 4)
    operator, expected = Elementwise(adam, threads=2, **engine), state
    for _ in range(2):
        expected = adam(g, *expected, *RATES)
        results = operator(g, *state, *RATES, out=state)
        assert all(result is own for result, own in zip(results, state, strict=True))
    assert_same_bits(state, expected)


def test_outputs_may_overlap_inputs_in_any_way(engine):
    a, b = randoms((40, 40), (40, 40))
    old_a, old_b = a.copy(), b.copy()
    Elementwise(lambda x, y: (x, y), **engine)(a, b, out=(b, a))
    assert_same_bits((a, b), (old_b, old_a))
    Elementwise(affine, **engine)(a.T, a[0], a[::-1], out=a)
    assert_same_bits(a, affine(old_b.T, old_b[0], old_b[::-1]))


def test_every_output_has_the_full_shape(engine):
    x, row = randoms((3, 4), (4,))
    operator = Elementwise(lambda x, row, k: (x, x, row * 2, k / 2), **engine)
    full = np.ones_like(x)
    assert_same_bits(operator(x, row, 3), (x, x, full * row * 2, full * 1.5))
    with pytest.raises(ArgumentError, match=r"out\[2\] must be float32 of shape \(3, 4\)"):
        operator(x, row, 3, out=(None, None, row, None))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("shapes", [[(37, 50), (50,), (37, 1)], [(50, 3), (3,), (50, 1)], [()] * 3])
def test_narrow_floats_compute_in_float32_and_round_once(engine, dtype, shapes):
    inputs = randoms(*shapes, dtype=dtype)
    expected = affine(*(x.astype(np.float32) for x in inputs)).astype(dtype)
    assert_same_bits(Elementwise(affine, **engine)(*inputs), expected)


@pytest.mark.parametrize("arch", ["910B3", "Ascend950"])
def test_masks_integers_and_casts(engine, arch):
    def quantise(x, keep, steps):
        return fn.where(keep, x / 0.01, -500.0).astype("int8"), steps * 3 - 1

    (x,), keep, steps = randoms((6, 40)), np.arange(40) % 3 > 0, np.arange(6, dtype=np.int32)
    codes, counts = Elementwise(quantise, arch=arch, **engine)(x, keep, steps[:, None])
    expected = np.where(keep, np.rint(x / np.float32(0.01)), -500).clip(-128, 127)
    assert_same_bits(codes, expected.astype(np.int8))
    assert_same_bits(counts, np.broadcast_to(steps[:, None] * 3 - 1, (6, 40)))


def test_transcendentals_follow_the_float64_reference(engine):
    gate = fuse(lambda x, y: fn.gelu(x) * fn.sigmoid(y) + fn.log(x + y))
    inputs = randoms((20, 33), (33,))
    np.testing.assert_allclose(Elementwise(gate, **engine)(*inputs), gate(*inputs), rtol=2e-6)


@attrs.frozen
class ScaledSquare(ComputeFn):
    scale: float

    def __call__(self, dst, compute_length, src):
        vec.mul(dst, src, src, compute_length)
        vec.pipe_barrier()
        vec.muls(dst, dst, self.scale, compute_length)


def test_own_ops_closures_and_defaults(engine):
    x, table = randoms((3, 8), (2, 1, 8))

    def function(x, *, scale, shift=0.25):
        return fn.call(ScaledSquare(scale), x) + table - shift

    operator = Elementwise(function, **engine)
    assert_same_bits(operator(x, scale=3.0, shift=None), x * x * 3 + table - 0.25)
    assert_same_bits(operator(inputs={"shift": 1, "x": x}, scale=2.0), x * x * 2 + table - 1)


@pytest.mark.parametrize("shapes", [[(0,), (), (1,)], [(3, 0, 5), (5,), (3, 1, 1)]])
def test_empty_tensors(engine, shapes):
    operator, inputs = Elementwise(affine, **engine), randoms(*shapes)
    assert_same_bits(operator(*inputs), affine(*inputs))
    assert operator.plan(*inputs).tiling.block_dim == 1


def test_torch_tensors(engine):
    torch = pytest.importorskip("torch")
    x = torch.nn.Parameter(torch.linspace(-2, 2, 24).reshape(4, 6).to(torch.bfloat16).T)
    expected = (x.float() * 0.5 + x[0].float()).to(torch.bfloat16)
    assert Elementwise(affine, **engine)(x, 0.5, x[0], out=x) is x
    assert torch.equal(x, expected)


def test_new_numbers_neither_plan_nor_compile(monkeypatch):
    loops = set()

    def step(w, g, lr):
        return w - g * (lr / 2)

    monkeypatch.setattr(
        fast_engine, "compile_loop", lambda *args: (loops.add(args), compile_loop(*args))[1]
    )
    operator, (w, g) = Elementwise(step), randoms(50, 50)
    for lr in (0.5, 0.25, 0.0, -0.0):
        assert_same_bits(operator(-0.0 * w, g, lr=lr), -0.0 * w - g * (lr / 2))
    assert len(operator._caches.plans._entries) == len(loops) == 1


def test_progress_counts_up_to_its_total(engine):
    seen = []
    Elementwise(np.negative, progress=lambda *pair: seen.append(pair), **engine)(*randoms(600_000))
    assert seen == sorted(set(seen))
    assert seen[-1][0] == seen[-1][1] > 1


def test_an_operator_can_be_pickled():
    operator, inputs = Elementwise(affine), randoms(4, 4, 4)
    assert_same_bits(operator(*inputs), pickle.loads(pickle.dumps(operator))(*inputs))


X = np.ones((4, 8), np.float32)


@pytest.mark.parametrize(
    ("args", "named", "error", "words"),
    [
        ((X, X[:, :3], 1), {}, ArgumentError, r"axis 1: scale \(4, 3\)"),
        ((np.ones((2,) * 9, np.float32), 1, 1), {}, UnsupportedError, "rank 9"),
        ((X, X), {"shfit": 1}, ArgumentError, "Did you mean 'shift'"),
        ((), {}, ArgumentError, "needs 'x', 'scale', 'shift'"),
        ((X, X, X, X), {}, ArgumentError, "takes 3 inputs by position"),
        ((X, X, X), {"x": X}, ArgumentError, "both by position and by name"),
        ((X, np.ones(8), 1), {}, ArgumentError, r"scale.astype\(\"float32\"\)"),
        ((X, "2", 1), {}, ArgumentError, "scale must be an array of real numbers"),
        ((*specs(1), 1, 1), {}, ArgumentError, "only planning takes"),
        ((X, 1, 1), {"out": TensorSpec((4, 8), "float32")}, ArgumentError, "only planning takes"),
        ((X, 1, 1), {"out": X.astype(np.float16)}, ArgumentError, "out must be float32"),
        ((X, 1, 1), {"out": np.broadcast_to(X, X.shape)}, ArgumentError, "read-only"),
    ],
)
def test_wrong_calls_are_refused(args, named, error, words):
    with pytest.raises(error, match=words):
        Elementwise(affine)(*args, **named)


@pytest.mark.parametrize(
    "wrong", [{"cores": 0}, {"mode": "quick"}, {"profile": "tik"}, {"max_live_buffers": 0}]
)
def test_wrong_options_are_named(wrong):
    with pytest.raises(ArgumentError, match=next(iter(wrong))):
        Elementwise(affine, **wrong)


def test_what_is_not_elementwise_is_refused_with_its_line():
    with pytest.raises(UnsupportedError, match=r"A reduction is not element-wise.*x.sum"):
        Elementwise(lambda x: x.sum())(X)
    with pytest.raises(ArgumentError, match="takes a Python function"):
        Elementwise("x + y")


def test_two_outputs_may_not_share_memory():
    with pytest.raises(ArgumentError, match="overlap"):
        Elementwise(lambda x: (x + 1, x + 2))(X, out=(X, X))
    assert (X == 1).all()


def test_checked_mode_refuses_too_many_tiles_before_it_allocates():
    huge = np.broadcast_to(np.float32(1), (2**20, 2**20))
    with pytest.raises(UnsupportedError, match="past the limit"):
        Elementwise(np.exp, mode="checked")(huge)


def test_the_example(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "adam.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert "5 buffers of 52416 bytes (13104 elements)" in printed
    assert "By hand: 4.0 4.0 9.5\nFast and checked agree bit for bit: True" in printed


def test_a_changed_variable_is_traced_again(engine):
    rate, ones = 1.0, np.ones(3, np.float32)
    weights = ones
    operator = Elementwise(lambda x: x * rate * weights, **engine)
    assert operator(ones).tolist() == [1, 1, 1]
    rate = 2.0
    assert operator(ones).tolist() == [2, 2, 2]
    weights = np.arange(3, dtype=np.float32)
    assert operator(ones).tolist() == [0, 2, 4]
    assert operator.plan(ones) is operator.plan(ones)


@pytest.mark.parametrize("run", [3, 40])
def test_repeated_runs_are_gathered_in_every_chunk(run):
    inputs = randoms((700_000 // (5 * run), 5, run), (1,), (700_000 // (5 * run), 1, run))
    assert_same_bits(Elementwise(affine, threads=1)(*inputs), affine(*inputs))
