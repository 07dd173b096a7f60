"""GroupedGemm, and every scheduler at work."""

import numpy as np
import pytest

from catlass_py import Gemm, GroupedGemm, TensorSpec
from catlass_py.epilogue import TreeVisitor, VisitorColBroadcast, VisitorReduce, ops
from catlass_py.errors import ArgumentError
from catlass_py.scheduler.registry import as_scheduler
from tests.graphs import acc, compute, on_every_path, operands, row, store, whole_numbers

PLAIN = ["swat", "identity_swizzle", "split_k", "stream_k", "row_major", "column_major"]
GROUPED = ["group_split_m", "grouped_slice_m"]
EXPERTS = store(
    compute(ops.Mul(), compute(ops.Add(), acc(), row()), VisitorColBroadcast("f32", name="weight"))
)
M, N, K = 100, 70, 9


@on_every_path
@pytest.mark.parametrize("name", PLAIN + GROUPED)
def test_every_scheduler_executes(name, path):
    a, b, product = operands(150, 170, 600)
    scheduler = as_scheduler(name).cls.configure(base_m=64, base_n=64, l1_k=64)
    gemm = Gemm(store(compute(ops.Relu(), acc())), scheduler=scheduler, cores=20, **path)
    assert gemm.plan(a, b).schedule.splits_k == (name in ("split_k", "stream_k"))
    assert (gemm(a, b) == np.maximum(product, 0)).all()


@on_every_path
@pytest.mark.parametrize("name", ["split_k", "stream_k"])
def test_the_epilogue_runs_once_after_the_last_partial_sum(name, path):
    a, b = np.zeros((1, 32), np.float32), np.ones((32, 1), np.float32)
    a[0, 0], a[0, 16] = 5, -7
    scheduler = as_scheduler(name).cls.configure(l1_k=16, l0_k=16)
    visitor = store(compute(ops.Relu(), compute(ops.Adds(1), acc())))
    gemm = Gemm(visitor, scheduler=scheduler, cores=2, **path)
    plan = gemm.plan(a, b)
    assert [plan.schedule.tiles(core)[0].k_size for core in (0, 1)] == [16, 16]
    assert plan.workspace_size > 4
    assert gemm(a, b) == 0


def experts(counts):
    a, b = whole_numbers(M, K), whole_numbers(len(counts), K, N)
    inputs = {"bias": whole_numbers(len(counts), 1, N), "weight": whole_numbers(M, 1)}
    owners = np.repeat(np.arange(len(counts)), counts)
    rows = [
        (a[index] @ b[group] + inputs["bias"][group, 0]) * inputs["weight"][index]
        for index, group in enumerate(owners)
    ]
    return a, b, inputs, np.reshape(rows, (len(owners), N))


@on_every_path
@pytest.mark.parametrize("scheduler", GROUPED)
@pytest.mark.parametrize("counts", [[30, 1, 69], [0, 40, 0, 0, 17, 0], [0, 0], [], [1]])
def test_groups(counts, scheduler, path):
    a, b, inputs, expected = experts(counts)
    gemm, total = GroupedGemm(EXPERTS, scheduler=scheduler, cores=3, **path), sum(counts)
    fresh = gemm(a, b, groups=counts, **inputs)
    out = np.full((M, N), 7, np.float32)
    sums = np.cumsum(counts, dtype=np.int64)
    gemm(a, b, groups=sums, group_list_type="cumsum", out=out, **inputs)
    for result, rest in ((fresh, 0), (out, 7)):
        assert (result[:total] == expected).all()
        assert (result[total:] == rest).all()


@on_every_path
@pytest.mark.parametrize("cores", [3, 7, 20])
def test_stream_k_takes_every_kind_of_group(cores, path):
    scheduler = as_scheduler("stream_k").cls.configure(base_m=32, base_n=48, l1_k=16, l0_k=16)
    options = {"scheduler": scheduler, "cores": cores, **path}
    relu, a, b = store(compute(ops.Relu(), acc())), whole_numbers(M, 90), whole_numbers(4, 90, N)
    rows = [a[:70], a[70:70], a[70:75], a[75:]]
    products = [np.maximum(x.astype(float) @ y, 0) for x, y in zip(rows, b, strict=True)]
    gemm, groups = GroupedGemm(relu, **options), list(map(len, rows))
    assert gemm.plan(a, b, groups=groups).schedule.splits_k
    assert (gemm(a, b, groups=groups) == np.concatenate(products)).all()

    spans = slice(0, 50), slice(50, 50), slice(50, 57), slice(57, 90)
    left, right = [a[:, span] for span in spans], [b[0, span] for span in spans]
    products = [np.maximum(x.astype(float) @ y, 0) for x, y in zip(left, right, strict=True)]
    along_k = GroupedGemm(relu, group_axis="k", **options)
    assert np.array_equal(along_k(a, b[0], groups=[50, 0, 7, 33]), products)
    assert np.array_equal(gemm(left, right), products)


@on_every_path
def test_reductions_see_only_the_groups_rows(path):
    a, b, inputs, expected = experts([20, 0, 30])
    visitor = EXPERTS
    for axis in (0, 1):
        visitor = TreeVisitor(VisitorReduce("max", "f32", axis), visitor)
    _, by_column, by_row = GroupedGemm(visitor, **path)(a, b, groups=[20, 0, 30], **inputs)
    assert (by_column == expected.max(0)).all()
    assert by_row.tolist() == [*expected.max(1), *[0] * 50]


def test_a_new_group_list_gives_a_new_schedule():
    gemm = GroupedGemm(EXPERTS)
    for counts in ([10, 90], [90, 10]):
        a, b, inputs, expected = experts(counts)
        assert (gemm(a, b, groups=counts, **inputs) == expected).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"groups": [-1, 5]}, "negative"),
        ({"groups": [5, 3], "group_list_type": "cumsum"}, "fall"),
        ({"groups": [60, 41]}, "101"),
        ({"groups": [1, 2, 3]}, "3 entries, but b has 2"),
        ({"group_list_type": "counts"}, "Did you mean 'count'"),
        ({"bias": whole_numbers(3, 1, N)}, r"\(2, 1, 70\)"),
        ({"weight": whole_numbers(2, M, 1)}, r"weight must have shape \(100, 1\)"),
    ],
)
def test_bad_groups_are_refused(changes, message):
    a, b, inputs, _ = experts([50, 50])
    with pytest.raises(ArgumentError, match=message):
        GroupedGemm(EXPERTS)(a, b, **{"groups": [50, 50]} | inputs | changes)


def test_the_errors_say_how_to_pass_rows_and_groups():
    gemm = GroupedGemm(lambda acc, bias: acc + bias)
    a, b = whole_numbers(M, K), whole_numbers(3, K, N)
    with pytest.raises(ArgumentError, match=r"\(G, 1, N\), as in bias\[:, None\]"):
        gemm(a, b, groups=[1, 2, 3], bias=whole_numbers(3, N))
    with pytest.raises(ArgumentError, match="depends on the values of groups"):
        gemm.plan(a, b, groups=TensorSpec(3, "int64"), bias=1.0)
