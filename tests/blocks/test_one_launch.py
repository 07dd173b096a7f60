"""Groups along K and lists of shapes: values against float64, and the plan of the one launch."""

import importlib.util

import numpy as np
import pytest

from catlass_py import Gemm, GroupedGemm, TensorSpec, fn, fuse
from catlass_py.device import quantize_mx
from catlass_py.errors import ArgumentError, ScheduleError, UnsupportedError
from catlass_py.scheduler import (
    BlockCoord,
    BlockScheduler,
    RowMajorScheduler,
    SplitKScheduler,
    SwatScheduler,
)
from catlass_py.testing import find_non_finite

WAYS = [{"mode": "checked"}, {"backend": "numpy"}]
WAYS += [{"backend": "llvm"}] if importlib.util.find_spec("llvmlite") else []
each_way = pytest.mark.parametrize("way", WAYS, ids=lambda way: next(iter(way.values())))
SMALL = {"base_m": 16, "base_n": 32}
SHAPES = [(40, 70, 33), (1, 100, 64), (0, 8, 8), (20, 20, 0), (17, 1, 130)]


def whole(*shape, dtype="float32", seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(dtype)


def by_depth(a, b, groups):
    ends, a, b = np.cumsum(groups), a.astype(float), b.astype(float)
    return np.stack([a[:, e - g : e] @ b[e - g : e] for g, e in zip(groups, ends, strict=True)])


def operands(shapes=SHAPES, dtype="float16"):
    a = [whole(m, k, dtype=dtype) for m, _, k in shapes]
    b = [whole(k, n, dtype=dtype, seed=1) for _, n, k in shapes]
    return a, b, [x.astype(float) @ y.astype(float) for x, y in zip(a, b, strict=True)]


def along_k(epilogue=None, **options):
    return GroupedGemm(epilogue, group_axis="k", **options)


def same(got, want):
    assert len(got) == len(want)
    for one, other in zip(got, want, strict=True):
        assert one.shape == other.shape
        np.testing.assert_array_equal(one, other)


@fuse
def axpby(acc, c, alpha, beta=1.0):
    return alpha * acc + beta * c


class InTurn(BlockScheduler):
    issued = 0

    def own(self):
        first = (self.block_idx - self.start_core) % self.block_num
        return range(first, self.m_cnt * self.n_cnt, self.block_num)

    def get_tile_num(self):
        return len(self.own())

    def get_tile_idx(self):
        self.issued += 1
        rest = self.own()[self.issued - 1 :]
        return BlockCoord(*divmod(rest[0], self.n_cnt)) if rest else None


@each_way
@pytest.mark.parametrize("dtype", ["float16", "float32", "int8"])
@pytest.mark.parametrize("groups", [[70, 0, 1, 33], [0, 0], [110]])
def test_groups_along_k(way, dtype, groups):
    x, b, count = whole(110, 37, dtype=dtype), whole(110, 50, dtype=dtype), len(groups)
    if dtype != "int8":
        x[sum(groups) :] = np.nan
    shapes = (count, 37, 50), (count, 37, 1), (count, 1, 50), (50,)
    inputs = {name: whole(*shape) for name, shape in zip("pqrs", shapes, strict=True)}

    def epilogue(acc, p, q, r, s):
        y = acc.astype("float32") * q + p * r + s
        return y, fn.sum(y, axis=-1), fn.max(y, axis=-2), fn.sum(y)

    y = by_depth(x.T, b, groups) * inputs["q"] + inputs["p"] * inputs["r"] + inputs["s"]
    got = along_k(epilogue, **way)(x.T, b, groups=groups, **inputs)
    same(got, [y, y.sum(-1), y.max(-2), y.sum()])


@each_way
def test_gated_gradient_in_place_with_running_sums(way):
    a, b, total = whole(20, 30), whole(30, 64), whole(3, 20, 32)
    gate, up = np.split(by_depth(a, b, [4, 0, 20]), 2, axis=-1)
    want = total + gate * up

    def epilogue(acc, total):
        left, right = fn.split(acc, 2)
        return total + left * right

    gemm = along_k(epilogue, **way)
    assert gemm(a, b, groups=[4, 4, 24], group_list_type=0, total=total, out=total) is total
    np.testing.assert_array_equal(total, want)


@each_way
@pytest.mark.parametrize("axis", [-1, -2, (-2, -1), None])
def test_reductions_feed_back(way, axis):
    def centred(acc):
        return (acc - np.max(acc, axis=axis, keepdims=True))[..., ::2]

    a, b, groups = whole(45, 60), whole(60, 320), [20, 0, 33]
    gemm = along_k(centred, **way)
    same(gemm(a, b, groups=groups), centred(by_depth(a, b, groups)))
    assert gemm.plan(a, b, groups=groups).passes == (1 if axis == -1 else 2)
    a, b, products = operands([(45, 320, 20), (3, 32, 7), (150, 96, 9)])
    gemm = GroupedGemm(centred, **way)
    same(gemm(a, b), list(map(centred, products)))
    assert gemm.plan(a, b).passes == (1 if axis == -1 else 2)


def test_a_list_takes_the_passes_of_its_widest_problem():
    def centred(acc):
        return acc - np.max(acc, axis=-1, keepdims=True)

    a, b, products = operands([(20, 32, 8), (20, 100, 8)])
    gemm = GroupedGemm(centred, scheduler=RowMajorScheduler.configure(**SMALL), mode="checked")
    plan = gemm.plan(a, b)
    assert ([each.passes for each in plan.problems], plan.passes) == ([1, 2], 2)
    assert "Passes: 2" in str(plan)
    same(gemm(a, b), list(map(centred, products)))


@each_way
def test_a_bad_index_in_a_later_problem_leaves_an_earlier_output_whole(way):
    a, b, _ = operands([(4, 8, 8), (4, 8, 8)])
    out = [np.full((6, 8), 7, "float32") for _ in a]
    gemm = GroupedGemm(lambda acc, base, rows: fn.index_add(base, rows, acc), **way)
    with pytest.raises(ArgumentError, match=r"In problem 1: rows\[3\] is 6"):
        gemm(a, b, base=whole(6, 8), rows=[np.arange(4), np.arange(3, 7)], out=out)
    assert (out[0] == 7).all()


@each_way
def test_no_groups_and_no_problems(way):
    assert along_k(**way)(whole(4, 5), whole(5, 6), groups=[]).shape == (0, 4, 6)
    assert GroupedGemm(**way)([], []) == []


@pytest.mark.parametrize(
    "scheduler",
    [
        "swat",
        "group_split_m",
        "column_major",
        InTurn.configure(**SMALL),
        SplitKScheduler.configure(**SMALL, l1_k=32, split_k_factor=2),
        SwatScheduler.configure(**SMALL, m_tail_tile=2),
    ],
    ids=str,
)
def test_any_scheduler_serves_both(scheduler):
    options = {"scheduler": scheduler, "cores": 5, "mode": "checked"}
    a, b, groups = whole(40, 150, dtype="float16"), whole(150, 70, dtype="float16"), [100, 0, 7]
    same(along_k(**options)(a, b, groups=groups), by_depth(a, b, groups))
    a, b, want = operands()
    same(GroupedGemm(**options)(a, b), want)


@pytest.mark.parametrize("scheduler", [RowMajorScheduler, InTurn])
@pytest.mark.parametrize("is_list", [False, True])
def test_tiles_are_dealt_in_turn(scheduler, is_list):
    options = {"scheduler": scheduler.configure(**SMALL), "cores": 7}
    if is_list:
        shapes, plan = SHAPES, GroupedGemm(**options).plan(*operands()[:2])
    else:
        shapes = [(40, 70, k) for k in (9, 0, 20)]
        plan = along_k(**options).plan(whole(40, 30), whole(30, 70), groups=[9, 0, 20])
    tiles = [
        (row, col, min(16, m - row), min(32, n - col), 0, k, group)
        for group, (m, n, k) in enumerate(shapes)
        for row in range(0, m, 16)
        for col in range(0, n, 32)
    ]
    assert [plan.schedule.tiles(core) for core in range(7)] == [tiles[at::7] for at in range(7)]
    assert plan.schedule.shapes == tuple(shapes)
    least = sum(4 * m * n for m, n, _ in shapes)
    assert least <= plan.workspace_size < least + 32 * len(shapes)
    for text in str(plan), plan._repr_html_():
        assert "in one launch" in text
        assert f"{len(tiles)} tiles" in text
        assert f"{plan.workspace_size} bytes" in text
    if is_list:
        with pytest.raises(UnsupportedError, match="list of shapes"):
            plan.to_cpp()


def test_the_proof_holds_each_problem_to_its_own_shape():
    class Shallow(InTurn):
        def get_tile_idx(self):
            coord = super().get_tile_idx()
            return coord and coord._replace(k_size=min(self.shape[2], 8))

    class Deep(InTurn):
        def get_tile_idx(self):
            coord = super().get_tile_idx()
            return coord and coord._replace(k_size=12)

    a, b = whole(16, 20), whole(20, 32)
    with pytest.raises(ScheduleError, match="missed: rows 0:16, columns 0:32, k 8:12 of group 1"):
        along_k(scheduler=Shallow)(a, b, groups=[8, 12])
    with pytest.raises(ScheduleError, match=r"leaves the problem of shape \(16, 32, 8\)"):
        GroupedGemm(scheduler=Deep)([a[:, :12], a[:, :8]], [b[:12], b[:8]])


def test_refusals_along_k():
    a, b, gemm = whole(4, 64), whole(64, 8), along_k(lambda acc, x=1.0: acc + x)
    with pytest.raises(ArgumentError, match="hold 70 rows, but K is 64"):
        gemm(a, b, groups=[60, 10])
    with pytest.raises(ArgumentError, match="needs groups"):
        gemm([a], [b])
    with pytest.raises(ArgumentError, match=r"b as \(K, N\)"):
        gemm(a, np.stack([b, b]), groups=[3, 4])
    with pytest.raises(ArgumentError, match=r"\(G, M, N\)"):
        gemm(a, b, groups=[3], x=whole(2, 4, 8))
    with pytest.raises(ArgumentError, match=r"\(G, 1, N\)"):
        gemm(a, b, groups=[3, 4], x=whole(2, 8))
    with pytest.raises(ArgumentError, match="leave out groups"):
        gemm([a], [b], groups=[3])
    with pytest.raises(UnsupportedError, match="MX"):
        gemm(quantize_mx(a, "float8_e4m3fn"), quantize_mx(b, "float8_e4m3fn", axis=-2), groups=[3])
    with pytest.raises(ArgumentError, match="group_axis"):
        GroupedGemm(group_axis="n")


@each_way
def test_a_list_with_own_and_shared_inputs(way):
    a, b, products = operands()
    c, alpha, seen = [whole(m, n) for m, n, _ in SHAPES], [0.5, -2.0, 1.0, 3.0, 4], []
    want = [s * p + 3 * x for s, p, x in zip(alpha, products, c, strict=True)]
    gemm = GroupedGemm(axpby, progress=lambda *step: seen.append(step), **way)
    same(gemm(a, b, c=c, alpha=alpha, beta=3.0), want)
    assert seen == [(done, 5) for done in range(1, 6)]
    got = gemm(a, b, c=c, alpha=alpha, beta=3.0, out=[*c[:4], None])
    same(got, want)
    assert all(got[at] is c[at] for at in range(4))


@each_way
def test_a_list_of_several_outputs(way):
    a, b, products = operands(SHAPES[:2], "int8")
    sums = np.zeros(40, "int32")
    gemm = GroupedGemm(lambda acc: (acc, fn.sum(acc, axis=-1)), **way)
    got = gemm(tuple(a), tuple(b), out=[(None, sums), None])
    assert got[0][1] is sums
    for own, product in zip(got, products, strict=True):
        same(own, [product, product.sum(-1)])


@each_way
def test_a_problem_reads_what_was_there_before_the_call(way):
    a, b, want = operands([(8, 8, 8), (8, 8, 8)], "float32")
    same(GroupedGemm(**way)(a, b, out=[a[1], b[0]]), want)


@each_way
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x["b"].pop(), "hold 2 and 1"),
        (lambda x: x["alpha"].pop(), "alpha is a list of 1"),
        (lambda x: x["c"].reverse(), "In problem 0"),
        (lambda x: x["c"].__setitem__(1, whole(2, 1, 100)), "In problem 1.*batch axes"),
        (lambda x: x["b"].__setitem__(1, x["b"][1][1:]), "In problem 1: K differs"),
        (lambda x: x.update(a=[x["a"][0], whole(1, 64)], b=[x["b"][0], whole(64, 100)]), "types"),
        (lambda x: x["out"].__setitem__(1, whole(2, 100)), "In problem 1: out must be"),
        (lambda x: x["out"][1].setflags(write=False), "In problem 1: out is read-only"),
        (lambda x: x["out"].__setitem__(1, x["out"][0].reshape(1, -1)[:, :100]), "0 and 1 overlap"),
        (lambda x: x.update(out=x["out"][0]), "out must be a list"),
    ],
)
def test_nothing_is_written_before_all_problems_are_checked(way, change, message):
    a, b, _ = operands(SHAPES[:2])
    first, c = np.full((40, 70), 7, "float32"), [whole(40, 70), whole(1, 100)]
    call = {"a": a, "b": b, "c": c, "alpha": [1.0, 2.0], "out": [first, whole(1, 100)]}
    change(call)
    with pytest.raises(ArgumentError, match=message):
        GroupedGemm(axpby, **way)(call.pop("a"), call.pop("b"), **call)
    assert (first == 7).all()


@each_way
def test_both_freeze(way):
    a, b, total = whole(20, 30), whole(30, 24), whole(2, 20, 24)
    step = along_k(axpby, **way).freeze(a, b, groups=[10, 20], c=total, alpha=1.0)
    same(step(a, b, c=total, alpha=2.0), 2 * by_depth(a, b, [10, 20]) + total)
    same(step(a, b, c=total, alpha=2.0, groups=[25, 0]), 2 * by_depth(a, b, [25, 0]) + total)
    with pytest.raises(ArgumentError, match=r"in 2 groups, but got .* in 3 groups"):
        step(a, b, c=total, alpha=2.0, groups=[1, 1, 1])

    a, b, products = operands()
    specs = ([TensorSpec(x.shape, x.dtype) for x in side] for side in (a, b))
    step = GroupedGemm(axpby, **way).freeze(*specs, c=0.0, alpha=1.0)
    same(step(a, b, c=1.0, alpha=[2.0] * 5), [2 * product + 1 for product in products])
    with pytest.raises(ArgumentError, match="number of problems as 5"):
        step(a[:2], b[:2], c=1.0, alpha=1.0)
    with pytest.raises(ArgumentError, match="In problem 0: This call was frozen"):
        step(a[::-1], b[::-1], c=1.0, alpha=1.0)


def test_a_nan_is_traced_to_its_group():
    a, b = np.ones((4, 8), "float32"), np.ones((8, 4), "float32")
    assert find_non_finite(along_k(lambda acc: 1 / acc), a, b, groups=[8, 0]).index == (1, 0, 0)
    with pytest.raises(ArgumentError, match="problem of a list"):
        find_non_finite(GroupedGemm(), [a], [b])


def test_the_vendors_numbers_for_a_group_list():
    a, b, gemm = whole(5, 8), whole(3, 8, 8), GroupedGemm()
    want = np.concatenate([a[:2] @ b[0], a[2:] @ b[2]])
    same(gemm(a, b, groups=[2, 0, 3], group_list_type=1), want)
    same(gemm(a, b, groups=[2, 2, 5], group_list_type=np.int64(0)), want)
    for kind in 2, True, 1.0:
        with pytest.raises(ArgumentError, match="group_list_type"):
            gemm(a, b, groups=[2, 0, 3], group_list_type=kind)


def test_an_unknown_keyword_is_refused_even_if_none():
    a, b, gemm = whole(4, 4), whole(4, 4), Gemm(axpby)
    for call in gemm, gemm.plan, gemm.freeze, gemm.freeze(a, b, c=1.0, alpha=1.0):
        with pytest.raises(ArgumentError, match=r"no input 'betta'\. Did you mean 'beta'"):
            call(a, b, c=1.0, alpha=1.0, betta=None)
    same(gemm(a, b, c=1.0, alpha=1.0, beta=None), a @ b + 1)
    same(Gemm(lambda acc, **rest: acc)(a, b, anything=None), a @ b)


def test_meta_tensors_plan_and_do_not_run():
    torch = pytest.importorskip("torch")

    def meta(*shape, dtype=torch.float32):
        return torch.empty(shape, dtype=dtype, device="meta")

    a, b = meta(300, 64, dtype=torch.bfloat16), meta(200, 64, dtype=torch.bfloat16).T
    gemm = Gemm(axpby)
    plan = gemm.plan(a, b, c=meta(200), alpha=meta(), out=meta(300, 200))
    specs = TensorSpec((300, 64), "bfloat16"), TensorSpec((64, 200), "bfloat16", layout="column")
    assert str(plan) == str(gemm.plan(*specs, c=TensorSpec(200, "float32"), alpha=1.0))
    assert gemm.plan(meta(8, 32)[:, :16], meta(16, 8), c=0.0, alpha=1.0).layout_a.leading == 32
    assert GroupedGemm().plan([a], [b], out=[meta(300, 200)]).schedule.shapes == ((300, 200, 64),)
    with pytest.raises(ArgumentError, match="out must be"):
        gemm.plan(a, b, c=0.0, alpha=1.0, out=meta(200, 300))
    with pytest.raises(ArgumentError, match="values of groups"):
        along_k().plan(a, b, groups=meta(2, dtype=torch.int64))
    for name in "a", "c", "out":
        call = {"a": whole(4, 4), "c": whole(4, 4), "out": None, name: meta(4, 4)}
        with pytest.raises(ArgumentError, match=f"{name} is a meta tensor"):
            gemm(call.pop("a"), whole(4, 4), alpha=1.0, **call)
