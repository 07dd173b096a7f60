"""The composite functions of `fn`, over the whole range, against float64 and torch."""

import functools
import itertools

import numpy as np
import pytest

from catlass_py import Ascend950, AtlasA2, Gemm, fn, fuse
from catlass_py.device.formats import BFLOAT16, FLOAT16, FLOAT32
from tests.codegen.loops import TARGETS, op, results_of, storing_each, telling_values, ulp_errors

ENGINES = {"checked": {"mode": "checked"}, **{x: {"backend": x} for x in ("numpy", "llvm")}}
on_each_engine = pytest.mark.parametrize("engine", ENGINES)
on_each_chip = pytest.mark.parametrize("arch", [AtlasA2, Ascend950], ids=str)


def softplus(x):
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


# The function, its float64 twin, and its bound in ulps of float32.
FUNCTIONS = {
    "softplus": (fn.softplus, softplus, 4),
    "unbounded": (lambda x: fn.softplus(x, threshold=np.inf), softplus, 4),
    "steep": (
        lambda x: fn.softplus(x, 2, 3),
        lambda x: np.where(x > 1.5, x, softplus(2 * x) / 2),
        4,
    ),
    "mish": (fn.mish, lambda x: x * np.tanh(softplus(x)), 6),
    "hardsigmoid": (fn.hardsigmoid, lambda x: np.clip((x + 3) / 6, 0, 1), 2),
    "hardswish": (fn.hardswish, lambda x: x * np.clip((x + 3) / 6, 0, 1), 3),
    "elu": (fn.elu, lambda x: np.where(x > 0, x, np.expm1(x)), 5),
    "elu_alpha": (lambda x: fn.elu(x, 0.5), lambda x: np.where(x > 0, x, np.expm1(x) / 2), 5),
    "relu6": (fn.relu6, lambda x: np.clip(x, 0, 6), 0),
    "log1p": (np.log1p, np.log1p, 4),
    "expm1": (np.expm1, np.expm1, 5),
    "exp2": (np.exp2, np.exp2, 4),
    "sin": (np.sin, np.sin, 4),
    "cos": (np.cos, np.cos, 4),
    "root": (lambda x: x**0.375, lambda x: x**0.375, 4),
    "odd": (lambda x: x**-17, lambda x: x**-17, 4),
    "base": (lambda x: 10**x, lambda x: 10**x, 4),
}


@functools.cache
def values_of(dtype):
    x = telling_values(dtype)
    if dtype == FLOAT32:
        rng = np.random.default_rng(0)
        x = [rng.choice(x, 30_000), rng.uniform(-160, 130, 10_000), rng.normal(size=10_000) * 2]
        x = np.concatenate([*x, [0, -0.0, -1, np.inf, -np.inf, np.nan]], dtype=dtype)
    else:
        x = x[::3]
    return np.resize(x, (-(-x.size // 512), 512))


def run(function, engine, arch=Ascend950, **inputs):
    if engine == "llvm":
        pytest.importorskip("llvmlite")
    m, n = np.broadcast_shapes(*map(np.shape, inputs.values()))
    a, b = np.zeros((m, 16), FLOAT16), np.zeros((16, n), FLOAT16)
    return Gemm(function, arch=arch, **ENGINES[engine])(a, b, **inputs)


def assert_within(ulps, found, exact, *inputs):
    errors = ulp_errors(found, exact).ravel()
    worst = errors.argmax()
    assert errors[worst] <= ulps, [each.ravel()[worst] for each in (found, exact, *inputs)]


@on_each_engine
@pytest.mark.parametrize(
    ("dtype", "arch"), [(FLOAT32, Ascend950), (FLOAT32, AtlasA2), (FLOAT16, AtlasA2)], ids=str
)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_accuracy_over_the_whole_range(name, dtype, arch, engine):
    function, twin, ulps = FUNCTIONS[name]
    x = values_of(dtype)
    found = run(lambda acc, x: function(x), engine, arch, x=x)
    with np.errstate(all="ignore"):
        exact = twin(x.astype(float))
    assert found.dtype == dtype
    assert_within(ulps if dtype == FLOAT32 else 0.51, found, exact, x)


@pytest.mark.parametrize("name", ["softplus", "mish", "hardswish", "hardsigmoid", "elu", "relu6"])
def test_on_plain_arrays_they_are_torch_s(name):
    torch = pytest.importorskip("torch")
    x = np.linspace(-40, 40, 321)
    for options in [(), *{"softplus": [(0.3, 2)], "elu": [(1.7,)]}.get(name, [])]:
        wanted = getattr(torch.nn.functional, name)(torch.from_numpy(x), *options).numpy()
        np.testing.assert_allclose(getattr(fn, name)(x, *options), wanted, rtol=1e-13)


@on_each_engine
def test_power_of_two_tensors_is_c_s_pow(engine):
    sizes = [0, 1e-45, 0.5, 1, 1.5, 2, 3, 2**24 - 1, 2**24, 3e38, np.inf, np.nan]
    edges = np.array(list(itertools.product([*sizes, *np.negative(sizes)], repeat=2))).T
    rng = np.random.default_rng(1)
    bases = 2 ** rng.normal(size=20_000) ** 5
    wide = [bases.clip(1e-38, 1e38), rng.uniform(-152, 130, bases.size)]
    wide[1] /= np.log2(wide[0]) + 1e-7
    negative = [-rng.uniform(0, 4, 5000), rng.integers(-60, 60, 5000)]
    x, y = np.concatenate([edges, wide, negative], axis=1).astype(FLOAT32).reshape(2, 8, -1)
    found = run(lambda acc, x, y: x**y, engine, x=x, y=y)
    with np.errstate(all="ignore"):
        exact = np.power(x.astype(float), y.astype(float))
    assert_within(4, found, exact, x, y)
    assert (np.signbit(found) == np.signbit(exact))[~np.isnan(exact)].all()


@on_each_engine
def test_exp2_of_a_whole_number_is_exact(engine):
    x = np.arange(-149, 128, dtype=FLOAT32)[None]
    assert (run(lambda acc, x: fn.exp2(x), engine, x=x) == np.ldexp(1.0, x.astype(int))).all()


@pytest.mark.parametrize("target", TARGETS)
def test_sine_and_cosine_keep_their_accuracy_beside_their_zeros(target):
    rng = np.random.default_rng(2)
    pool = rng.integers(0x3F80_0000, 0x7F80_0000, 1_000_000, np.int32).view(FLOAT32)
    nearest = pool[np.argsort(np.abs(np.sin(2 * pool.astype(float))))[:1000]]
    x = np.concatenate(
        [nearest, np.arange(0, 1e6, 37) * np.pi / 2, [16367173 * 2.0**72]], dtype=FLOAT32
    )
    found = results_of(storing_each(FLOAT32, 1, [op("sin", 0), op("cos", 0)]), target, x)
    for each, function in zip(found, (np.sin, np.cos), strict=True):
        assert_within(4, each, function(x.astype(float)), x)


@on_each_chip
@on_each_engine
@pytest.mark.parametrize("dtype", [FLOAT32, BFLOAT16, np.dtype("int8")], ids=str)
def test_parameters_may_be_numbers_of_the_call_or_tensors(dtype, engine, arch):
    @fuse
    def epilogue(acc, x, row, p):
        with_numbers = fn.softplus(x, p, 2 * p), fn.elu(x, p), x**p, p**x, x * np.log1p(p)
        return *with_numbers, fn.softplus(2, abs(x) + row), fn.elu(x, row), row**x

    x = np.arange(-8, 8).reshape(2, 8).astype(dtype)
    inputs = {"x": x, "row": np.linspace(0.5, 2, 8, dtype=FLOAT32), "p": 3}
    found, wanted = run(epilogue, engine, arch, **inputs), epilogue(np.zeros((2, 8)), **inputs)
    for each, exact in zip(found, wanted, strict=True):
        rtol = 2**-7 if each.dtype == BFLOAT16 else 2e-6
        np.testing.assert_allclose(each.astype(float), exact, rtol=rtol)


@pytest.mark.parametrize("exponent", [0, 1, 3, -1, 0.5, 2.5, 17])
def test_power_on_plain_arrays_gives_a_plain_array(exponent):
    x = np.arange(1, 5, dtype="int8")
    found = fn.power(x, exponent)
    assert found.dtype == (np.int64 if exponent in (0, 1, 3) else np.float64)
    np.testing.assert_allclose(found, x.astype(float) ** exponent, rtol=1e-15)
