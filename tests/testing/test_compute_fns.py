import dataclasses
import functools
import itertools
import math

import attrs
import numpy as np
import pytest

from catlass_py.device import LocalTensor, vec
from catlass_py.epilogue import ComputeFn, Scalar, ops
from catlass_py.errors import ArgumentError
from catlass_py.testing import check_compute_fn

FLOATS = ["float32", "float16"]
erf = np.vectorize(math.erf)


def fold(function):
    return lambda *inputs: functools.reduce(function, inputs)


def gelu_tanh(x, cubic=0.044715):
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + cubic * x**3)))


def softplus(x):
    return np.logaddexp(0, x)


BUILT_INS = [
    (ops.Abs(), abs),
    (ops.Add(), fold(np.add)),
    (ops.AddRelu(), lambda a, b: np.maximum(a + b, 0)),
    (ops.Adds(0.1), lambda x: x + 0.1),
    (ops.Clamp(-0.3, 6), lambda x: np.clip(x, -0.3, 6)),
    (ops.Div(), fold(np.divide)),
    (ops.Exp(), np.exp),
    (ops.Gelu(), lambda x: x / 2 * (1 + erf(x / math.sqrt(2)))),
    (ops.Gelu("tanh"), gelu_tanh),
    (ops.LeakyRelu(0.1), lambda x: np.where(x > 0, x, 0.1 * x)),
    (ops.Ln(), np.log),
    (ops.Max(), np.fmax),
    (ops.Maxs(0.1), lambda x: np.maximum(x, 0.1)),
    (ops.Min(), fold(np.minimum)),
    (ops.Mins(-7), lambda x: np.minimum(x, -7)),
    (ops.Mul(), fold(np.multiply)),
    (ops.Muls(0.3), lambda x: 0.3 * x),
    (ops.Neg(), np.negative),
    (ops.Prelu(), lambda x, w: np.where(x >= 0, x, x * w)),
    (ops.Prelu(), lambda x, w: np.maximum(x, 0) + w * np.minimum(x, 0)),
    (ops.Reciprocal(), np.reciprocal),
    (ops.Relu(), lambda x: np.where(x > 0, x, 0)),
    (ops.Rsqrt(), lambda x: x**-0.5),
    (ops.RsqrtFast(), lambda x: 1 / np.sqrt(x)),
    (ops.Sigmoid(), lambda x: np.exp(x) / (1 + np.exp(x))),
    (ops.Silu(), lambda x: x / (1 + np.exp(-x))),
    (ops.Sqrt(), np.sqrt),
    (ops.Sub(), lambda a, b, c: a - (b + c)),
    (ops.Tanh(), np.tanh),
]


def op_of(call):
    return type("Mine", (ComputeFn,), {"__call__": call})()


def chain(*steps):
    """An op from steps such as ("muls", "a", 2), in which "d" is dst."""

    def call(self, dst, count, *inputs):
        buffers = dict(zip("dabc", (dst, *inputs), strict=False))
        for name, *operands in steps:
            getattr(vec, name)(dst, *(buffers.get(each, each) for each in operands), count)
            vec.pipe_barrier()

    return op_of(call)


SOFTPLUS = [("exp", "a"), ("adds", "d", 1), ("ln", "d")]


def failure(op, reference=lambda x: x, dtypes="float16", **options):
    with pytest.raises(AssertionError) as caught:
        check_compute_fn(op, reference, dtypes=dtypes, **options)
    return caught.value


@pytest.mark.parametrize(("op", "reference"), BUILT_INS, ids=[str(op) for op, _ in BUILT_INS])
def test_built_ins_pass_with_no_domain(op, reference):
    for result in check_compute_fn(op, reference, dtypes=FLOATS).results:
        assert len(result.errors) > 0.4 * result.tried


def test_every_built_in_is_listed():
    assert {type(op).__name__ for op, _ in BUILT_INS} == set(ops.__all__)


@pytest.mark.parametrize(
    ("steps", "reference", "domain"),
    [
        ([("mul", "a", "b"), ("add", "d", "c")], lambda a, b, c: a * b + c, None),
        ([("add", "a", "b"), ("muls", "d", 0.5)], lambda a, b: (a + b) / 2, (-3e4, 3e4)),
        ([("adds", "a", 0.1), ("sqrt", "d")], lambda x: math.sqrt(x + 0.1), None),
        ([("muls", "a", 1e-3), ("sqrt", "d")], lambda x: np.sqrt(x / 1000), None),
        ([("sigmoid", "a")], np.vectorize(lambda x: math.exp(x) / (1 + math.exp(x))), (-9, 999)),
        ([("silu", "a"), ("mul", "d", "b")], lambda a, b: a * b / (1 + np.exp(-a)), None),
        ([("muls", "a", 0.3), ("exp", "d")], lambda x: np.exp(0.3 * x), None),
        (
            [("mul", "a", "a"), ("muls", "d", -0.5), ("exp", "d")],
            lambda x: np.exp(-x * x / 2),
            None,
        ),
        ([("muls", "a", 0.1), ("adds", "d", 1), ("muls", "d", 900)], lambda x: 90 * x + 900, None),
        ([("sigmoid", "a"), ("muls", "d", 2), ("adds", "d", -1)], lambda x: np.tanh(x / 2), None),
        (
            [*SOFTPLUS, ("adds", "d", 1), ("div", "a", "d")],
            lambda x: x / (1 + softplus(x)),
            (-9, 9),
        ),
        ([("compare", "a", 0.1, "ge")], lambda x: x >= 0.1, None),
        ([("adds", "a", 1e-5), ("rsqrt", "d")], lambda x: (x + 1e-5) ** -0.5, None),
        ([("adds", "a", 0.1), ("divs", 1, "d")], lambda x: 1 / (x + 0.1), None),
        ([("ln", "a"), ("muls", "d", 1.5), ("exp", "d")], lambda x: x**1.5, None),
        (SOFTPLUS, softplus, (-100, 11)),
    ],
)
def test_sound_ops_pass(steps, reference, domain):
    assert (
        len(check_compute_fn(chain(*steps), reference, dtypes=FLOATS, domain=domain).results) == 2
    )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("op", "reference"),
    [
        (ops.Muls(0.1003), lambda x: 0.1 * x),
        (ops.Adds(1e-3), lambda x: x),
        (ops.LeakyRelu(1e-5), lambda x: np.maximum(x, 0)),
        (ops.Gelu("tanh"), lambda x: gelu_tanh(x, 0.04715)),
        (ops.Gelu(), gelu_tanh),
        (ops.Clamp(0, 6), lambda x: np.clip(x, 0, 6.05)),
        (ops.Add(), lambda a, b, c: a + b),
    ],
    ids=lambda value: getattr(value, "__name__", None) or str(value),
)
def test_subtly_wrong_formulas_fail(op, reference, dtype):
    assert failure(op, reference, dtype).rule == "values"


def test_swapped_operands_fail_on_the_simplest_pair():
    error = failure(ops.Sub(), lambda a, b: b - a, "float32")
    assert sorted(error.inputs) == [0, 1]
    assert error.actual == -error.expected


def test_an_overflow_names_its_step_and_the_simplest_input():
    @attrs.frozen
    class Softplus(ComputeFn):
        def __call__(self, dst, compute_length, src):
            vec.exp(dst, src, compute_length)
            vec.pipe_barrier()
            vec.adds(dst, dst, 1, compute_length)
            vec.pipe_barrier()
            vec.ln(dst, dst, compute_length)

    error = failure(Softplus, softplus)
    assert (error.rule, error.inputs, error.actual) == ("overflow", (12,), np.inf)
    assert error.line.text == "vec.exp(dst, src, compute_length)"
    assert "At 12 it gives inf" in str(error)
    assert "Step 1, vec.exp, overflows float16" in str(error)
    assert failure(Softplus, softplus, "float32").inputs == (89,)


def test_an_overflow_that_ends_in_a_finite_value_is_found():
    softsign = chain(("mul", "a", "a"), ("adds", "d", 1), ("sqrt", "d"), ("div", "a", "d"))
    error = failure(softsign, lambda x: x / np.hypot(1, x))
    assert (error.rule, error.inputs, error.actual) == ("overflow", (256,), 0)


def test_a_nan_at_the_edge_of_the_domain_is_found():
    error = failure(chain(("rsqrt", "a"), ("mul", "d", "a")), np.sqrt)
    assert error.inputs == (0,)
    assert np.isnan(error.actual)


def test_needless_cancellation_fails():
    error = failure(chain(("adds", "a", 1000), ("adds", "d", -1000)))
    assert (error.rule, error.inputs) == ("precision", (0.25,))


def detour(source, size):
    return [("adds", source, size), ("adds", "d", -size)]


@pytest.mark.parametrize("dtype", [*FLOATS, "bfloat16"])
@pytest.mark.parametrize(
    ("steps", "reference", "domain", "rule"),
    [
        (detour("a", 10), lambda x: x, None, "precision"),
        (detour("a", 1), lambda x: x, (-8, 8), "precision"),
        (detour("a", 10), lambda x: x, (1, 4), "precision"),
        ([("add", "a", "b"), ("sub", "d", "b")], lambda a, b: a, (-8, 8), "precision"),
        ([("mul", "a", "b"), *detour("d", 4)], np.multiply, (-8, 8), "precision"),
        ([("adds", "a", 1), ("mul", "d", "a"), ("sub", "d", "a")], np.square, (-8, 8), "precision"),
        ([("adds", "a", 1e-7)], lambda x: x, None, "values"),
        ([("muls", "a", 1.005)], lambda x: x, None, "values"),
        ([("maxs", "a", 1e-6)], lambda x: np.maximum(x, 0), None, "values"),
    ],
)
def test_small_faults_fail_in_every_type(steps, reference, domain, rule, dtype):
    assert failure(chain(*steps), reference, dtype, domain=domain).rule == rule


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("steps", "reference"),
    [
        ([("tanh", "a"), *detour("d", 1)], np.tanh),
        ([("sigmoid", "a"), *detour("d", 1)], lambda x: 1 / (1 + np.exp(-x))),
        ([("exp", "a"), ("ln", "d")], lambda x: x),
        ([*SOFTPLUS, *detour("d", 10)], softplus),
        ([*SOFTPLUS, *detour("d", 2)], softplus),
        ([("exp", "a"), *detour("d", 10), *SOFTPLUS[1:]], softplus),
        ([("ln", "a"), *detour("d", 10)], np.log),
    ],
)
def test_an_elementary_function_excuses_no_other_loss(steps, reference, dtype):
    assert failure(chain(*steps), reference, dtype, domain=(-8, 8)).rule == "precision"


@pytest.mark.parametrize("dtype", FLOATS)
def test_cancellation_passes_if_the_reference_has_it_too(dtype):
    horner = chain(("adds", "a", -2), ("mul", "d", "a"), ("adds", "d", 1))
    check_compute_fn(horner, lambda x: x * x - 2 * x + 1, dtypes=dtype, domain=(0, 2))
    assert failure(horner, lambda x: (x - 1) ** 2, dtype, domain=(0, 2)).rule == "precision"


@pytest.mark.parametrize(
    ("steps", "reference"),
    [
        ([("exp", "a"), ("adds", "d", -1)], np.expm1),
        ([("adds", "a", 8), ("exp", "d")], lambda x: np.exp(x + 8)),
        ([("erf", "a"), ("adds", "d", 1), ("mul", "d", "a")], lambda x: x * (1 + erf(x))),
        (
            [("sub", "a", "b"), ("muls", "d", 0.3), ("add", "d", "b")],
            lambda a, b: 0.3 * a + 0.7 * b,
        ),
    ],
)
def test_loss_that_a_chip_cannot_avoid_passes(steps, reference):
    report = check_compute_fn(chain(*steps), reference, dtypes=FLOATS, domain=(-8, 2))
    assert report.max_ulp > 2


def test_the_floor_does_not_hide_a_small_domain():
    assert failure(ops.Muls(2), dtypes="float32", domain=(1e-12, 1e-10)).rule == "values"
    only_zeros = chain(("adds", "a", 1), ("ln", "d"))
    assert failure(only_zeros, np.log1p, domain=(1e-5, 4e-4)).rule == "precision"


def test_max_ulp_bites_just_below_what_the_report_shows():
    options = {"reference": lambda x: 1 / (1 + np.exp(-x)), "dtypes": "float16"}
    worst = check_compute_fn(ops.Sigmoid(), **options).max_ulp
    assert 1 < worst < 4
    check_compute_fn(ops.Sigmoid(), **options, max_ulp=worst)
    assert "past max_ulp" in str(failure(ops.Sigmoid(), **options, max_ulp=0.99 * worst))
    assert failure(ops.Sigmoid(), **options, max_ulp=worst, atol=0).actual == 0


def test_errors_are_in_ulp():
    x = np.arange(0x3C00, 0x4401, dtype=np.uint16).view(np.float16)
    errors = abs(np.sqrt(x) - np.sqrt(x.astype(float))) / np.spacing(np.sqrt(x)).astype(float)
    (result,) = check_compute_fn(ops.Sqrt, np.sqrt, dtypes=["half"], domain=(1, 4)).results
    assert (result.tried, result.exhaustive) == (len(x), True)
    assert result.max_ulp == errors.max()
    assert result.mean_ulp == pytest.approx(errors.mean())
    assert result.worst_input == (x[errors.argmax()],)


def test_the_ops_own_scalars_are_tried():
    hole = chain(("compare", "a", 1.2345, "ne"))
    assert failure(hole, np.ones_like, "float32", max_ulp=1).inputs == (np.float32(1.2345),)


@pytest.mark.parametrize(
    ("op", "reference"),
    [
        (chain(("erf", "a")), math.erf),
        (ops.Ln(), math.log),
        (ops.Sqrt(), np.emath.sqrt),
        (ops.Rsqrt(), lambda x: math.pow(x, -0.5)),
    ],
)
def test_a_reference_may_take_only_numbers(op, reference):
    assert check_compute_fn(op, reference, dtypes="float32", input_count=1).max_ulp < 4


def test_the_report_counts_what_had_no_verdict():
    nans = 2 * (2**10 - 1)
    for reference, left_out in ((np.maximum, 0), (np.fmax, nans)):
        report = check_compute_fn(ops.Relu(), lambda x, f=reference: f(x, 0), dtypes="half")
        assert report.results[0].left_out == left_out


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("steps", "reference", "words"),
    [
        ([("abs", "a"), ("sqrt", "d")], np.sqrt, "At -1 it gives 1, and the reference nan"),
        ([("abs", "a"), ("sqrt", "d")], math.sqrt, "At -1 it gives 1, and the reference nan"),
        ([("relu", "a"), ("ln", "d")], np.log, "At -1 it gives -inf, and the reference nan"),
        ([("sqrt", "a"), ("div", "d", "a")], lambda x: x**-0.5, "At 0 it gives nan"),
        ([("compare", "a", 0.1, "ge")], lambda x: (x >= 0.1) + 0 * x, "At nan it gives 0"),
    ],
)
def test_a_non_finite_reference_is_an_answer_too(steps, reference, words, dtype):
    assert words in str(failure(chain(*steps), reference, dtype, input_count=1))


def test_an_op_may_not_clamp_where_the_reference_overflows():
    error = failure(chain(("exp", "a"), ("mins", "d", 65504)), np.exp, domain=(0, 20))
    assert (error.rule, error.inputs, error.actual) == ("values", (12,), 65504)


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_sum_that_overflows_before_it_is_scaled_fails(dtype):
    error = failure(chain(("add", "a", "b"), ("muls", "d", 0.5)), lambda a, b: (a + b) / 2, dtype)
    assert error.rule == "overflow"
    assert "Step 1, vec.add, overflows" in str(error)


def test_a_reference_with_no_finite_value_proves_nothing():
    assert failure(ops.Sqrt(), np.sqrt, domain=(-2, -1)).rule == "reference"


def test_integers_and_bfloat16():
    check_compute_fn(ops.Add(), fold(np.add), dtypes=["int8", "bfloat16"], input_count=3)
    check_compute_fn(ops.AddRelu(), lambda a, b: np.maximum(a + b, 0), dtypes="int32")
    check_compute_fn(ops.Div(), np.divide, dtypes=["int32", "int16"])
    assert failure(ops.Div(), np.floor_divide, "int32").actual == 0
    assert failure(ops.Adds(2), lambda x: x + 1, "int32").inputs == (0,)
    assert (
        failure(
            chain(("muls", "a", 4), ("maxs", "d", 0)), lambda x: np.maximum(4 * x, 0), "int16"
        ).rule
        == "overflow"
    )
    assert failure(ops.Muls(0.5), dtypes="int32").rule == "scalar"


def test_a_variadic_op_is_tried_on_several_counts():
    forgetful = op_of(lambda self, dst, n, *srcs: vec.add(dst, srcs[0], srcs[1], n))
    assert "with 3 inputs" in str(failure(forgetful, fold(np.add)))


def test_scalar_fields_take_their_values_from_scalars():
    op = ops.Muls(Scalar("alpha"))
    check_compute_fn(op, lambda x, alpha: alpha * x, dtypes="half", scalars={"alpha": 3})
    assert failure(op, lambda x: 2 * x, scalars={"alpha": 3}).inputs == (1,)
    with pytest.raises(ArgumentError, match=r"scalars=\{'alpha': 0\.5\}"):
        check_compute_fn(op, abs, dtypes="half")


def no_barrier(self, dst, n, a):
    vec.abs(dst, a, n)
    vec.sqrt(dst, dst, n)


CALLS = []
TICKS = itertools.count(1).__next__


def counts_in_a_global(self, dst, n, a):
    CALLS.append(n)
    vec.copy(dst, a, n)


def counts_in_its_class(self, dst, n, a):
    type(self).calls = getattr(self, "calls", 0) + 1
    vec.copy(dst, a, n)


def remembers(self, dst, n, a):
    self.previous = a
    vec.copy(dst, a, n)


@pytest.mark.parametrize(
    ("call", "rule", "source"),
    [
        (no_barrier, "F3", "vec.sqrt"),
        (lambda self, dst, n, a: vec.add(dst, dst, a, n), "dst", "vec.add"),
        (lambda self, dst, n, a: vec.abs(a, a, n), "input", "vec.abs"),
        (lambda self, dst, n, a: vec.copy(dst, a, 256), "length", "256"),
        (lambda self, dst, n, a: vec.copy(dst, a, min(n, 16384)), "length", "16384"),
        (lambda self, dst, n, a: vec.muls(dst, a, 1 / n, n), "length", "1 / n"),
        (lambda self, dst, n, a: vec.cast(dst, a, "none", n), "F2", "vec.cast"),
        (lambda self, dst, n, a: vec.abs(dst, LocalTensor(np.dtype("f4"), 0, n), n), "F2", "abs"),
        (lambda self, dst, n, a: vec.copy(dst, a[32:], n), "F1", "a[32:]"),
        (lambda self, dst, n, a: vec.copy(dst, a + 1, n), "F1", "a + 1"),
        (lambda self, dst, n, a: vec.copy(dst, a, n // 0), "exception", "n // 0"),
        (counts_in_a_global, "state", "CALLS.append"),
        (counts_in_its_class, "state", "type(self).calls"),
        (remembers, "state", "self.previous"),
        (lambda self, dst, n, a: vec.muls(dst, a, TICKS(), n), "state", "TICKS"),
    ],
)
def test_a_broken_rule_is_named_with_its_line(call, rule, source):
    error = failure(op_of(call))
    assert (error.rule, error.line.filename) == (rule, __file__)
    assert source in error.line.text
    assert f"[{rule}]" in str(error)
    assert f":{error.line.lineno}" in str(error)


def test_a_frozen_op_that_assigns_to_itself_keeps_state():
    error = failure(attrs.frozen(type(op_of(remembers)))())
    assert (error.rule, error.line.text) == ("state", "self.previous = a")


def test_another_calling_convention_breaks_f4():
    assert failure(op_of(lambda self, dst, n, a, *, scale: None)).rule == "F4"


def test_f5_takes_generated_constructors_and_simple_fields_only():
    @dataclasses.dataclass
    class Scale(ComputeFn):
        factor: float

        def __call__(self, dst, n, a):
            vec.muls(dst, a, self.factor, n)

    class Built(Scale):
        def __init__(self, divisor):
            self.factor = 1 / divisor

    check_compute_fn(Scale(1), lambda x: x, dtypes="half")
    error = failure(Built(1))
    assert (error.rule, error.line.text) == ("F5", "def __init__(self, divisor):")
    assert failure(Scale([1])).rule == "F5"


def test_what_the_chip_lacks():
    assert "Divs on float16" in str(failure(ops.Sigmoid(), arch="910B3"))
    assert failure(ops.Exp(), dtypes="bfloat16").rule == "chip"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtypes": []}, "empty"),
        ({"dtypes": ["flaot16"]}, "Did you mean"),
        ({"domain": (1, 0)}, "low <= high"),
        ({"domain": 3}, "two numbers"),
        ({"domain": (1e6, 1e7)}, "no value of float16"),
        ({"max_ulp": math.nan}, "max_ulp"),
        ({"reference": 3}, "must be a function"),
        ({"reference": np.add}, "reference takes 2 inputs"),
        ({"reference": len}, "TypeError"),
        ({"reference": lambda x: "one"}, "must take 1 float64 array"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ArgumentError, match=message):
        check_compute_fn(ops.Abs(), **{"reference": abs, "dtypes": "half", **options})


def test_the_report_prints_and_shows_in_a_notebook():
    report = check_compute_fn(ops.Reciprocal(), np.reciprocal, dtypes="half")
    (result,) = report.results
    assert (result.instructions, result.cycles, result.chips) == (("divs",), 64, ("Ascend950",))
    assert "all 65536" in repr(report)
    assert "&lt;b&gt;" in attrs.evolve(report, name="<b>")._repr_html_()


def test_the_report_plots():
    pytest.importorskip("matplotlib")
    report = check_compute_fn(ops.Exp(), np.exp, dtypes="half", domain=(1, 2))
    figure = report.plot()
    assert figure.axes[0].lines[0].get_ydata().max() == report.max_ulp
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_a_branch_on_a_buffer_is_refused():
    @attrs.frozen
    class Branches(ComputeFn):
        def __call__(self, dst, compute_length, src):
            if src:
                vec.copy(dst, src, compute_length)

    with pytest.raises(AssertionError, match="branch on") as caught:
        check_compute_fn(Branches(), lambda x: x, dtypes="float32")
    assert caught.value.rule == "F1"
