"""Reductions that feed back, views, indices and MX outputs: their values, plans and refusals."""

import numpy as np
import pytest

from catlass_py import Gemm, GroupedGemm, TensorSpec, fn, fuse
from catlass_py.device import MxTensor, quantize_mx
from catlass_py.errors import ArgumentError, BudgetError, UnsupportedError
from catlass_py.scheduler import SwatScheduler
from catlass_py.tuning import estimate
from tests.epilogue.tracing.running import assert_matches, normal, on_inputs
from tests.graphs import operands

ENGINES = [{"mode": "checked"}, {"backend": "numpy"}, {"backend": "llvm"}]
on_every_engine = pytest.mark.parametrize("engine", ENGINES, ids=lambda x: next(iter(x.values())))


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def standardised(x, axis=-1):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


def rms(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)


NORMS = {
    "softmax": (lambda acc, w: fn.softmax(acc * w), lambda c, w: softmax(c * w)),
    "log_softmax": (lambda acc, w: fn.log_softmax(acc) + w, lambda c, w: np.log(softmax(c)) + w),
    "rms_norm": (lambda acc, w: fn.rms_norm(acc, w), lambda c, w: rms(c) * w),
    "layer_norm": (lambda acc, w: fn.layer_norm(acc, w, w), lambda c, w: standardised(c) * w + w),
    "batch norm": (lambda acc, w: fn.layer_norm(acc, axis=0), lambda c, w: standardised(c, 0)),
    "heads": (
        lambda acc, w: fn.rms_norm(acc.reshape(len(acc), -1, 40)),
        lambda c, w: rms(c.reshape(len(c), -1, 40)),
    ),
    "std": (lambda acc, w: acc.std(1, ddof=1), lambda c, w: c.std(1, ddof=1)),
}


@on_every_engine
@pytest.mark.parametrize("name", NORMS)
def test_norms_and_their_references_are_numpys(name, engine):
    (function, oracle), (a, b, c), w = NORMS[name], operands(21, 520, 8), normal(520)
    want = oracle(c.astype("float64"), w)
    assert_matches(Gemm(function, **engine)(a, b, w=w), want, 2e-5)
    assert_matches(fuse(function)(c, w), want, 1e-12)


def test_a_norm_of_16_bit_values_works_in_float32_and_rounds_once():
    x = (normal(4, 300) * 200).astype("float16")
    got = on_inputs(lambda acc, x: fn.rms_norm(x), x=x)
    assert got.dtype == np.float16
    assert_matches(got, rms(x.astype("float64")), 2**-11)


@on_every_engine
def test_a_mean_over_rows_counts_only_those_of_the_groups(engine):
    a, b, c = operands(30, 70, 8)
    gemm = GroupedGemm(lambda acc: (acc - acc.mean(0), acc.mean()), **engine)
    centred, mean = gemm(a, np.stack([b, b]), groups=[7, 9])
    assert_matches((centred[:16], mean), (c[:16] - c[:16].mean(0), c[:16].mean()), 1e-5)
    assert not centred[16:].any()


@on_every_engine
def test_nan_ranks_first_and_equals_keep_their_order(engine):
    x = np.float32([[1, np.nan, 7, -0.0, 7, np.nan, 0, -np.inf]])

    def ranked(acc, x):
        return *fn.top_k(x * 1, 7), fn.argmax(x), fn.argmin(x)

    for values, places, most, least in (on_inputs(ranked, engine, x=x), fuse(ranked)(x, x)):
        assert places.tolist() == [[1, 5, 2, 4, 0, 3, 6]]
        np.testing.assert_array_equal(values, x[:, places[0]])
        assert most.tolist() == least.tolist() == [1]


def plan_of(function, n=1024, **options):
    return Gemm(function, **options).plan(
        TensorSpec((512, 256), "f16"), TensorSpec((256, n), "f16")
    )


def narrow(base_n):
    return {"scheduler": SwatScheduler.configure(base_n=base_n)}


def by_head(acc):
    return fn.rms_norm(acc.reshape(512, -1, 128))


@pytest.mark.parametrize(
    ("function", "options", "passes"),
    [
        (fn.softmax, {"n": 512}, 1),
        (fn.softmax, {"n": 512, **narrow(256)}, 2),
        (fn.softmax, {"n": 151_936}, 2),
        (by_head, narrow(256), 1),
        (by_head, narrow(192), 2),
        (by_head, {"compute_length": 64}, 2),
        (lambda acc: fn.split(acc * 2, [100, 900]), narrow(192), 1),
        (lambda acc: acc[:, ::2] * acc[:, 1::2], narrow(192), 1),
        (lambda acc: acc[:, :512] * acc[:, 512:], narrow(192), 1),
        (lambda acc: acc[:, :300] * acc[:, 300:600], narrow(192), 2),
        (lambda acc: acc.max(-1), narrow(192), 1),
        (lambda acc: acc / acc.max(), {}, 2),
        (lambda acc: fn.layer_norm(acc, axis=0), {}, 3),
    ],
)
def test_passes(function, options, passes):
    plan = plan_of(function, **options)
    assert plan.passes == passes
    assert passes == 1 or (
        f"Passes: {passes}" in str(plan) and plan.workspace_size >= 4 * 512 * 512
    )


def test_a_second_pass_needs_c_in_the_workspace():
    with pytest.raises(UnsupportedError, match="acc_in_ub"):
        plan_of(fn.softmax, n=8192, acc_in_ub=True)


@on_every_engine
def test_views_of_an_accumulator_that_stays_in_ub(engine):
    def function(acc):
        return acc[:, 8:200] + 1, acc[:, 200:].reshape(40, -1, 8).max(-1)

    a, b, c = operands(40, 600, 8)
    assert_matches(Gemm(function, acc_in_ub=True, **engine)(a, b), function(c))


def test_an_estimate_adds_the_second_pass_of_the_schedule_that_needs_one():
    def cost(base_n):
        scheduler = SwatScheduler.configure(base_m=128, base_n=base_n)
        return estimate(
            scheduler, (512, 6144, 4096), dtype="f16", arch="Ascend950", epilogue=by_head
        )

    whole, cut = cost(256), cost(192)
    assert cut.breakdown["epilogue"] > 3 * whole.breakdown["epilogue"]
    assert sum(cut.breakdown.values()) == pytest.approx(cut.time_us)


def cached(acc, table, positions, cache, slots):
    return fn.index_copy(cache, slots, acc + table[positions])


def cache_inputs(**changed):
    inputs = {"table": normal(9, 50), "positions": np.arange(6), "cache": normal(8, 50)}
    return inputs | {"slots": np.array([7, -1, 0, 2, -1, 3])} | changed


@on_every_engine
def test_a_cache_is_written_in_place_only_on_request(engine):
    (a, b, c), inputs = operands(6, 50, 8), cache_inputs()
    before, kept = inputs["cache"].copy(), inputs["slots"] >= 0
    want = before.copy()
    want[inputs["slots"][kept]] = (c + inputs["table"][:6]).astype("float32")[kept]
    assert_matches(Gemm(cached, **engine)(a, b, **inputs), want)
    assert_matches(fuse(cached)(c, **inputs), want, 1e-6)
    np.testing.assert_array_equal(inputs["cache"], before)
    assert Gemm(cached, **engine)(a, b, out=inputs["cache"], **inputs) is inputs["cache"]
    assert_matches(inputs["cache"], want)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"positions": np.arange(6) * 2}, "10.*9 rows"),
        ({"positions": np.arange(6) - 1}, "-1.*9 rows"),
        ({"positions": np.arange(6) + 2**32}, "9 rows"),
        ({"positions": np.arange(6.0, dtype="float32")}, "int32 or int64"),
        ({"slots": np.arange(6) - 2}, "-2.*8 rows"),
        ({"slots": np.array([1, 2, 3, 4, 5, 1])}, "more than once"),
        ({"slots": np.arange(5)}, r"rows of shape \(6,\)"),
        ({"cache": normal(8, 49)}, r"\(T, 50\)"),
        ({"cache": normal(8, 50, dtype="float16")}, "astype"),
    ],
)
def test_a_bad_index_is_refused_before_anything_is_written(changed, message):
    (a, b, c), out = operands(6, 50, 8), np.zeros((8, 50), "float32")
    with pytest.raises(ArgumentError, match=message):
        Gemm(cached)(a, b, out=out, **cache_inputs(**changed))
    assert not out.any()
    with pytest.raises(ArgumentError, match=message):
        fuse(cached)(c, **cache_inputs(**changed))


@on_every_engine
def test_indices_past_the_groups_are_never_read_and_a_table_may_have_a_row_a_group(engine):
    (a, b, c), bias = operands(6, 50, 8), normal(2, 50)
    experts = np.array([0, 0, 1, 1, 2**40, -7])
    gemm = GroupedGemm(lambda acc, bias, experts: acc + bias[experts], **engine)
    got = gemm(a, np.stack([b, b]), groups=[2, 2], bias=bias, experts=experts)
    assert_matches(got[:4], c[:4] + bias[experts[:4]], 1e-6)


def test_an_int64_input_may_be_compared_if_int32_holds_it():
    a, b, c = operands(3, 50, 8)
    gemm = Gemm(lambda acc, target: fn.where(np.arange(50) == target[:, None], acc, 0).sum(-1))
    assert_matches(gemm(a, b, target=np.array([4, 0, 49])), c[range(3), [4, 0, 49]])
    with pytest.raises(ArgumentError, match="int32 cannot hold"):
        gemm(a, b, target=np.array([4, 2**32, 49]))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda acc, base, rows: fn.index_add(base, rows, acc) * 2, "only be returned"),
        (lambda acc, base, rows: fn.index_add(base * 2, rows, acc), "base of a scatter"),
        (lambda acc, base, rows: acc + base[rows + 1], "must be an input"),
    ],
)
def test_what_indices_cannot_do(function, message):
    a, b, _ = operands(6, 50, 8)
    with pytest.raises(UnsupportedError, match=message):
        Gemm(function)(a, b, base=normal(8, 50), rows=np.arange(6, dtype="int32"))


def awkward_blocks():
    """Every binade, ties, zeros of both signs, NaN and infinity; the last block is short."""
    rng = np.random.default_rng(0)
    x = np.ldexp(rng.integers(-31, 32, (290, 76)) / 16, np.arange(-160, 130)[:, None] - 2)
    x[200:260] *= rng.uniform(0.5, 1, (60, 76))
    x[100, 3], x[101, 40], x[102, :32], x[103, 70] = np.nan, -np.inf, -0.0, np.inf
    return x.astype("float32")


@pytest.mark.parametrize("rule", ["down", "up"])
@pytest.mark.parametrize("format", ["e4m3", "e5m2", "e2m1", "e1m2"])
def test_an_mx_output_has_the_bits_of_quantize_mx(format, rule):
    x = awkward_blocks()
    want = quantize_mx(x, format, scale_rounding=rule)
    for engine in ENGINES if rule == "down" else ENGINES[1:2]:
        got = on_inputs(lambda acc, x: fn.quantize_mx(x, format, scale_rounding=rule), engine, x=x)
        assert (got.format, got.axis) == (want.format, -1)
        np.testing.assert_array_equal(got.scales, want.scales)
        np.testing.assert_array_equal(got.codes, want.codes)


def test_an_mx_output_goes_into_out_beside_another_and_needs_a_950():
    def function(acc):
        return fn.quantize_mx(acc, "e4m3"), acc + 1

    (a, b, c), out = operands(6, 64, 8), quantize_mx(np.zeros((6, 64)), "e4m3")
    got, plain = Gemm(function)(a, b, out=(out, None))
    assert isinstance(got, MxTensor)
    np.testing.assert_array_equal(out.dequantize(), fuse(function)(c)[0].dequantize())
    assert_matches(plain, c + 1)
    with pytest.raises(UnsupportedError, match="needs Ascend950"):
        Gemm(function, arch="910B3")(a, b)


@on_every_engine
@pytest.mark.parametrize("m", [0, 1])
def test_few_rows(m, engine):
    def function(acc):
        heads = acc.reshape(*acc.shape[:-1], -1, 16)
        return heads - heads.max(-1, keepdims=True), acc.sum((0, 1)) * 2

    a, b = np.ones((2, m, 4), "float32"), normal(4, 48).round()
    heads = (a @ b).reshape(2, m, 3, 16)
    want = heads - heads.max(-1, keepdims=True), (a @ b).sum((0, 1)) * 2
    assert_matches(Gemm(function, **engine)(a, b), want)


@on_every_engine
@pytest.mark.parametrize("shape", [(10, 2, 8), (5, 2, 2, 8), (5, 32), (20, 8), (160,)], ids=str)
@pytest.mark.parametrize("scatter", [fn.index_add, fn.index_copy])
def test_a_scatter_keeps_the_shape_of_a_paged_cache(engine, shape, scatter):
    def write(acc, cache, slots):
        return scatter(cache.reshape(10, 16), slots, acc).reshape(cache.shape)

    a, b, product = operands(4, 16, 8)
    cache, slots = np.ones(shape, "float32"), np.array([9, 0, -1, 4])
    want = cache.copy()
    want.reshape(10, 16)[[9, 0, 4]] = product[[0, 1, 3]] + (scatter is fn.index_add)
    gemm = Gemm(write, **engine)
    np.testing.assert_array_equal(gemm(a, b, cache=cache, slots=slots), want)
    for out in (np.zeros(shape, "float32", order="F"), cache):
        gemm(a, b, cache=cache, slots=slots, out=out)
        np.testing.assert_array_equal(out, want)


@pytest.mark.parametrize(
    "function",
    [
        lambda acc, table, rows: acc + table[rows],
        lambda acc, table, rows: fn.index_add(table, rows, acc),
    ],
)
def test_a_mask_does_not_name_rows(function):
    a, b, product = operands(4, 16, 8)
    inputs = {"table": normal(4, 16), "rows": np.ones(4, bool)}
    for call in (lambda: Gemm(function)(a, b, **inputs), lambda: fuse(function)(product, **inputs)):
        with pytest.raises(ArgumentError, match=r"got bool.*fn\.where"):
            call()


def test_a_misplaced_vector_is_told_what_would_fit():
    a, b, _ = operands(4, 16, 8)
    with pytest.raises(ArgumentError, match=r"transpose \(16, 1\) to \(1, 16\)"):
        Gemm(lambda acc, scale: acc * scale)(a, b, scale=normal(16, 1))
    with pytest.raises(ArgumentError, match=r"table\[rows\]\[:, None\]"):
        Gemm(lambda acc, x, rows: acc * x[rows])(a, b[:, :4], x=normal(9), rows=np.arange(4))


@on_every_engine
def test_log1p_keeps_the_sign_of_zero(engine):
    found = on_inputs(lambda acc, x: fn.log1p(x), engine, x=np.array([[-0.0, 0.0]], "float32"))
    assert np.signbit(found).tolist() == [[True, False]]


@on_every_engine
def test_a_batch_scatters_heads_into_one_cache(engine):
    def write(acc, cache, slots):
        return fn.index_copy(cache, slots, acc.reshape(2, 3, 2, 8))

    a, b, product = operands(6, 16, 8)
    cache, slots = normal(9, 2, 8), np.array([[8, 0, 3], [1, 5, 2]])
    found = Gemm(write, **engine)(a.reshape(2, 3, 8), b, cache=cache, slots=slots)
    cache[slots] = product.reshape(2, 3, 2, 8)
    np.testing.assert_array_equal(found, cache)


def test_a_span_that_exceeds_ub_is_named():
    gemm = Gemm(lambda acc: fn.rms_norm(acc.reshape(8, 2, -1)))
    with pytest.raises(BudgetError, match="runs of 32768 columns"):
        gemm.plan(TensorSpec((8, 64), "float16"), TensorSpec((64, 65536), "float16"))
