"""The bounds hold what every engine gives, and little else."""

import numpy as np
import pytest

from catlass_py import Gemm, GroupedGemm, fn
from catlass_py.blocks.call.operands import Pair
from catlass_py.blocks.plan.files import output_arrays
from catlass_py.device import quantize_mx
from catlass_py.testing.bounds import bounds_of
from tests.epilogue.tracing.test_random_forms import Program


def bounds_and_results(gemm, a, b, **inputs):
    runner, arguments = gemm._planner.prepare(gemm._call(a, b, **inputs))
    results = output_arrays(runner.plan, gemm(a, b, **inputs))
    return list(zip(bounds_of(runner.plan, Pair(a, b), arguments), results, strict=True))


def of_program(program):
    gemm, arguments = program.call(backend="numpy")
    return bounds_and_results(gemm, program.a, program.b, **arguments)


def normal(*shape, dtype="float32"):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


A, B = normal(40, 96, dtype="float16"), normal(96, 128, dtype="float16") / 8
EXACT = A.astype("float64") @ B.astype("float64")


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs(seed):
    program = Program(seed)
    for bounds, result in of_program(program):
        assert bounds.holds(result).all(), program
        # Whole numbers are summed exactly. Only sums over a batch are not known to be.
        assert program.batch or not bounds.is_wide.any(), program
    program.a, program.b = (normal(*x.shape, dtype="float16") for x in (program.a, program.b))
    for bounds, result in of_program(program):
        assert bounds.holds(result).all(), program
        assert np.median(bounds.high - bounds.low) <= 1e-3 * np.abs(result).max(initial=1), program


def softmax(acc):
    e = fn.exp(acc - acc.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


@pytest.mark.parametrize(
    "epilogue",
    [
        softmax,
        fn.gelu,
        lambda acc: fn.tanh(acc) * fn.sin(acc) + fn.silu(acc),
        lambda acc: acc * fn.rsqrt((acc * acc).mean(-1, keepdims=True)),
        lambda acc: acc - acc.mean(0),
        lambda acc: fn.sqrt(acc),
        lambda acc: fn.where(acc > 0.5, acc, -1.0),
    ],
)
def test_bounds_hold_each_engine_and_catch_a_thousandth(epilogue):
    for options in ({"mode": "checked"}, {"backend": "numpy"}):
        ((bounds, result),) = bounds_and_results(Gemm(epilogue, **options), A, B)
        assert bounds.holds(result).all()
    assert bounds.holds(result * 1.001)[np.isfinite(result)].mean() < 0.2


def test_the_accumulator_may_be_summed_in_any_order():
    a, b = np.full((2, 3000), 0.1, "float32"), np.full((3000, 2), 0.3, "float32")
    ((bounds, _),) = bounds_and_results(Gemm(), a, b)
    one_by_one = np.cumsum(a[0] * b[:, 0], dtype="float32")[-1]
    assert abs(one_by_one - 90) > 1e-3
    assert bounds.holds(np.full((2, 2), one_by_one)).all()
    assert not bounds.holds(np.full((2, 2), 90 - 0.03)).any()  # one product less


def test_a_code_is_open_only_next_to_a_tie():
    ((bounds, _),) = bounds_and_results(Gemm(lambda acc: fn.cast(acc * 20, "int8", "rint")), A, B)
    assert (bounds.high - bounds.low).max() == 1
    assert np.abs(EXACT * 20 % 1 - 0.5)[bounds.is_wide].max() < 2e-3


def test_a_place_is_open_only_among_near_equal_values():
    b, best = B.copy(), EXACT.argmax(-1)
    b[:, best[0] + 1] = b[:, best[0]]
    ((bounds, _),) = bounds_and_results(Gemm(lambda acc: acc.argmax(-1)), A, b)
    exact = np.sort(A.astype("float64") @ b.astype("float64"))
    assert np.array_equal(bounds.is_wide, exact[:, -1] - exact[:, -2] < 1e-6)
    assert (bounds.low[0], bounds.high[0]) == (best[0], best[0] + 1)


def test_mx_operands_and_outputs_in_groups():
    a, b = quantize_mx(A, "e4m3"), quantize_mx(normal(2, 96, 64), "e4m3", -2)
    gemm = GroupedGemm(lambda acc: fn.quantize_mx(fn.silu(acc), "e4m3"))
    for bounds, result in bounds_and_results(gemm, a, b, groups=[7, 30]):
        assert bounds.holds(result).all()
        assert bounds.is_wide.mean() < 0.05
