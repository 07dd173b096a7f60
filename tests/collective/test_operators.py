import numpy as np
import pytest

from catlass_py import Gemm, TensorSpec, fn, fuse
from catlass_py.collective import Rounds, all_gather_matmul, all_to_all_matmul
from catlass_py.epilogue import (
    TreeVisitor,
    VisitorAccLoad,
    VisitorAuxStore,
    VisitorCompute,
    VisitorRowBroadcast,
    ops,
)
from catlass_py.errors import ArgumentError, BudgetError, CatlassError, UnsupportedError
from catlass_py.scheduler import SplitKScheduler, SwatScheduler
from tests.collective.goldens import (
    BF16,
    KINDS,
    assert_same,
    golden,
    integers,
    mx_operands,
    run,
    sums,
)

MODES = ("fast", "checked")
SMALL_TILES = SwatScheduler.configure(base_m=32, base_n=16)
EACH_TAIL_FORM = (2, Rounds(1, 24, 1, 16), Rounds(2, 17, 1, 6))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("ranks", [2, 4, 8])
@pytest.mark.parametrize("kind", KINDS)
def test_every_tail_form_gives_the_golden(kind, ranks, mode):
    a, b = integers(kind, ranks, 40, n=20 if ranks == 2 else 6)
    options = {"mode": mode, "cores": ranks + 3, "scheduler": SMALL_TILES}
    for rounds in (1, *EACH_TAIL_FORM):
        assert_same(run(kind, a, b, rounds=rounds, **options), golden(kind, a, b))


@pytest.mark.parametrize("kind", KINDS)
def test_the_number_of_rounds_changes_nothing(kind):
    a, b = integers(kind, 2, 200)
    for rounds in (*range(1, 14), Rounds(0, 256, 1, 200), Rounds(2, 50, 2, 50)):
        assert_same(run(kind, a, b, rounds=rounds), golden(kind, a, b))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("rank", "parts", "expected"),
    [
        (0, (257, 1), (258, 256, 258, 256)),
        (0, (0, 257, 1), (258, 258, 258, 256)),
        (2, (2**24, 1, -(2**24)), (0, 0, 1, 0)),
    ],
)
def test_each_mode_rounds_and_adds_in_its_own_order(rank, parts, expected, mode):
    ranks = len(parts)
    a = [np.full((ranks, 1), part, np.float32) for part in parts]
    for kind, wanted in zip(KINDS[1:], expected, strict=True):
        b = np.ones((1 if kind == "reduce_scatter" else ranks, 1), np.float32)
        assert float(run(kind, a, b, mode=mode, cores=4)[rank][0, 0]) == wanted, kind


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", KINDS)
class TestOperands:
    def test_mx(self, kind, mode):
        for types in (("e4m3", "e5m2"), ("e2m1", "e2m1")):
            a, b = mx_operands(kind, 2, 5, types)
            assert_same(run(kind, a, b, rounds=2, mode=mode, cores=4), golden(kind, a, b))

    def test_plain_types(self, kind, mode):
        for dtype, out in (
            (BF16, BF16),
            (np.float16, np.float16),
            (np.int8, BF16),
            (np.int8, np.int32),
        ):
            a, b = integers(kind, 3, 4, dtype=dtype)
            actual = run(kind, a, b, rounds=2, mode=mode, cores=4, out_dtype=out, window_offset=3)
            assert_same(actual, golden(kind, a, b, out))

    def test_batches_one_rank_and_any_strides(self, kind, mode):
        for ranks in (1, 2):
            a, b = integers(kind, ranks, 4, batch=(2,))
            a = [np.asfortranarray(each) for each in a]
            for each in a:
                each.flags.writeable = False
            assert_same(run(kind, a, b, rounds=2, mode=mode, cores=3), golden(kind, a, b))


def test_ranks_that_share_a_sum_get_their_own_arrays():
    a, b = integers("all_gather", 2, 4)
    first, second = all_gather_matmul(a, b[0], out_dtype="float32")
    assert_same([first, second], golden("all_gather", a, b[0], np.float32))
    assert not np.shares_memory(first, second)


def test_a_scheduler_that_splits_k_counts_each_part_once():
    a, b = integers("remote_only", 2, 4, depth=64)
    scheduler = SplitKScheduler.configure(l1_k=16, l0_k=16, split_k_factor=4)
    actual = run("remote_only", a, b, scheduler=scheduler, mode="checked", epilogue=lambda x: x + 0)
    assert_same(actual, golden("remote_only", a, b))


@fuse
def biased(acc, bias, residual, gain):
    return fn.relu(acc + bias) * gain + residual


@pytest.mark.parametrize("engine", [{"mode": "checked"}, {"backend": "numpy"}, {}], ids=str)
class TestEpilogue:
    @pytest.mark.parametrize("kind", KINDS)
    def test_it_runs_on_the_finished_sum_before_the_last_rounding(self, kind, engine):
        a, b = integers(kind, 2, 5)
        totals = sums(kind, a, b)
        bias = np.arange(6, dtype=np.float32)
        residual = [np.full(totals[0].shape, rank + 1, np.float32) for rank in range(2)]
        named = {"bias": bias, "residual": residual, "inputs": {"gain": [3.0, 5.0]}}
        actual = run(kind, a, b, epilogue=biased, rounds=2, cores=3, **named, **engine)
        expected = [
            (np.maximum(total + bias, 0) * gain + added).astype(np.float32).astype(BF16)
            for total, gain, added in zip(totals, (3, 5), residual, strict=True)
        ]
        assert_same(actual, expected)

    def test_its_own_casts_and_reductions_keep_their_types(self, engine):
        a, b = integers("remote_only", 2, 5)
        actual = all_to_all_matmul(
            a, b, epilogue=lambda x: (x, x.astype("float16"), x.max(axis=1)), cores=2, **engine
        )
        for outputs, total in zip(actual, sums("remote_only", a, b), strict=True):
            total = total.astype(np.float32)
            assert_same(outputs, [total.astype(BF16), total.astype(np.float16), total.max(axis=1)])

    def test_an_mx_output_beside_another(self, engine):
        a, b = integers("remote_only", 2, 5)
        actual = all_to_all_matmul(
            a, b, epilogue=lambda x: (fn.quantize_mx(x, "e4m3"), x), cores=2, **engine
        )
        for (codes, plain), total in zip(actual, sums("remote_only", a, b), strict=True):
            total = total.astype(np.float32)
            golden = fn.quantize_mx(total, "e4m3").dequantize()
            assert_same([codes.dequantize(), plain], [golden, total.astype(BF16)])

    def test_a_visitor_and_infinities(self, engine):
        add = TreeVisitor(
            VisitorCompute(ops.Add(), "float32"),
            VisitorAccLoad("float32"),
            VisitorRowBroadcast("float32", name="bias"),
        )
        visitor = TreeVisitor(VisitorAuxStore("float32"), add)
        a, b = [np.ones((1, 1), np.float32)] * 2, np.array([[np.inf, 2, np.nan]], np.float32)
        bias = np.ones(3, np.float32)
        actual = all_gather_matmul(a, b, epilogue=visitor, bias=bias, cores=2, **engine)
        assert_same(actual, [np.array([[np.inf, 3, np.nan]] * 2, BF16)] * 2)

    def test_a_gated_batch_equals_gemm(self, engine):
        def gated(acc):
            left, right = np.split(acc, 2, axis=-1)
            return fn.relu(left) * right

        a, b = integers("all_gather", 2, 70, n=160, batch=(2,))
        actual = all_gather_matmul(a, b, epilogue=gated, out_dtype="float32", cores=2, **engine)
        assert_same(actual, [Gemm(gated)(np.concatenate(a, 1), each) for each in b])

    def test_int8_is_dequantised(self, engine):
        a, b = integers("reduce_scatter", 2, 3, dtype=np.int8)
        actual = run(
            "reduce_scatter", a, b, epilogue=lambda x: x.astype("float32") * 0.5, cores=3, **engine
        )
        assert_same(actual, [(x / 2).astype(BF16) for x in sums("reduce_scatter", a, b)])


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize(
    ("kind", "a", "b", "options", "rule", "words"),
    [
        ("all_gather", [ones(16, 4)] * 2, ones(4, 2), {"rounds": 16}, "flag_ids", "at most 13"),
        ("atomic_add", [ones(32, 2)] * 2, ones(4, 2), {"rounds": 16}, "flag_ids", "at most 14"),
        (
            "all_gather",
            [ones(8, 4)] * 2,
            ones(4, 2),
            {"rounds": Rounds(1, 4, 2, 2)},
            "several_tails",
            "several short tails",
        ),
        ("all_gather", [ones(8, 4)] * 2, ones(4, 2), {"window_size": 255}, "window", "256 bytes"),
        ("reduce_scatter", [ones(7, 4)] * 2, ones(4, 2), {}, "split_axis", "do not divide M = 7"),
        ("remote_only", [ones(4, 2)] * 2, ones(5, 2), {}, "split_axis", "do not divide K = 5"),
        ("remote_only", [ones(4, 4)] * 2, ones(4, 2), {}, "split_axis", "each a needs 2"),
        (
            "all_gather",
            [ones(4, 4), ones(5, 4)],
            ones(4, 2),
            {},
            "equal_shapes",
            r"\(5, 4\) on rank 1",
        ),
        ("all_gather", [ones(4, 4)] * 2, [ones(4, 2), ones(4, 3)], {}, "equal_shapes", "b is"),
        ("all_gather", [ones(1, 1)] * 33, ones(1, 1), {}, "ranks", "at most 32"),
        ("reduce_scatter", [ones(2, 1)] * 2, ones(1, 1), {"cores": 2}, "cores", "at least 3"),
        ("staged", [ones(2, 1)] * 2, ones(2, 1), {}, "accumulate", "does not suit"),
        ("all_gather", [ones(0, 1)] * 2, ones(1, 1), {}, "shapes", "at least 1"),
    ],
)
def test_limits_stop_a_call_by_name(kind, a, b, options, rule, words):
    with pytest.raises(CatlassError, match=words) as caught:
        run(kind, a, b, **options)
    assert caught.value.rule == rule


def test_mx_rules_stop_a_call():
    a, b = mx_operands("remote_only", 2, 2, ("e4m3", "e4m3"), depth=96)
    with pytest.raises(ArgumentError, match="multiple of 64"):
        all_to_all_matmul(a, b)


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"a": ones(2, 4, 2)}, ArgumentError, "list with one array a rank"),
        ({"a": []}, ArgumentError, "at least 1"),
        ({"a": [ones(4, 2), None]}, ArgumentError, "On rank 1"),
        ({"a": [TensorSpec((4, 2), "float32")] * 2}, ArgumentError, "only planning"),
        ({"a": [ones(4)] * 2}, ArgumentError, r"a as \(M, K\)"),
        ({"a": [np.ones((4, 2))] * 2}, UnsupportedError, "float64"),
        ({"b": [ones(4, 3)] * 2}, ArgumentError, "one .* for all ranks"),
        ({"accumulate": "atomic"}, ArgumentError, "Did you mean 'atomic_add'"),
        ({"round": 2}, ArgumentError, "Did you mean 'rounds'"),
        ({"rounds": (1, 2)}, ArgumentError, "Rounds"),
        ({"rounds": 10**9}, ArgumentError, "past the limit"),
        ({"out_dtype": "int8"}, ArgumentError, "cast in an epilogue"),
        ({"omit": bool}, ArgumentError, "checked"),
        ({"epilogue": biased, "bias": [1.0] * 3}, ArgumentError, "one entry a rank"),
        ({"scheduler": SwatScheduler.configure(base_m=512, base_n=512)}, BudgetError, "L0C"),
    ],
)
def test_bad_arguments(change, error, words):
    with pytest.raises(error, match=words):
        all_to_all_matmul(**{"a": [ones(4, 2)] * 2, "b": ones(4, 3), **change})


def test_the_layout_of_a_changes_no_bit():
    """Rows that travel between real ranks lose their layout, and must give the same sums."""
    random = np.random.default_rng(0)
    a, b = random.random((2, 120, 640), np.float32), random.random((640, 40), np.float32)
    by_columns = all_gather_matmul([*map(np.asfortranarray, a)], b, out_dtype="float32")
    assert_same(by_columns, all_gather_matmul([*a], b, out_dtype="float32"))


def test_a_second_call_plans_nothing(monkeypatch):
    a, b = integers("remote_only", 2, 8, dtype=BF16)
    first = all_to_all_matmul(a, b)
    monkeypatch.delattr("catlass_py.blocks.plan.tiling.plan_schedule")
    assert_same(all_to_all_matmul(a, b), first)
