"""Our own kernel and nodes, run on the stand-in against checked mode."""

import shutil
from typing import NamedTuple

import numpy as np
import pytest

from catlass_py import Gemm, GroupedGemm, fn
from catlass_py.blocks.call.operands import Pair
from catlass_py.device import ScaledTensor, pack, quantize_mx
from catlass_py.epilogue import TreeVisitor, VisitorAccLoad, VisitorAuxStore
from catlass_py.errors import HazardWarning, UnsupportedError
from catlass_py.scheduler import SplitKScheduler, SwatScheduler
from catlass_py.scheduler.schedule import M_OFFSET
from catlass_py.testing import check_export
from catlass_py.testing.exports import check_plan

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
A2, SMALL = "910B3", SwatScheduler.configure(base_m=32, base_n=64)


def whole(*shape, dtype="float16"):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def scales(*shape):
    return 2.0 ** whole(*shape, dtype="float32")


def quantised(acc, token, channel):
    gate, up = fn.split(acc * token * channel, 2)
    y = fn.relu(gate) * up
    scale = fn.max(abs(y), axis=-1, keepdims=True) / 128
    return (y / scale).astype("int8"), scale, acc.sum(0)


def rope_and_cache(acc, cos, positions, cache, slots):
    q, v = fn.split(acc, [96])
    x = q.reshape(len(q), -1, 32)
    turned = np.concatenate([-x[..., 16:], x[..., :16]], -1)
    return x + turned * cos[positions][:, None], fn.index_copy(cache, slots, v.astype("float16"))


def gated(acc):
    gate, up = fn.split(acc, 2)
    return gate * up


def ranked(acc):
    return *fn.top_k(acc - acc.max(-1, keepdims=True), 3), fn.argmin(acc)


class Case(NamedTuple):
    gemm: object
    a: object
    b: object
    arguments: dict = {}  # noqa: RUF012


CASES = {
    "a column and a scalar in CATLASS's kernel": Case(
        Gemm(lambda acc, t, s, m: fn.where(m, acc * t + s, 0), arch=A2),
        whole(70, 32),
        whole(32, 50),
        {"t": scales(70, 4)[:, :1], "s": scales(1), "m": whole(70, 1) > 0},
    ),
    "groups, halves and a second pass": Case(
        GroupedGemm(quantised, arch=A2, compute_length=128),
        whole(50, 64, dtype="int8"),
        whole(3, 600, 64, dtype="int8").swapaxes(1, 2),
        {"groups": [19, 0, 27], "token": scales(50, 1), "channel": scales(3, 1, 600)},
    ),
    "views, a gather and a scatter": Case(
        Gemm(rope_and_cache, arch=A2, scheduler=SMALL),
        whole(45, 32),
        pack(whole(140, 32), layout="nz").T,
        {
            "cos": scales(9, 32),
            "positions": np.arange(45) % 9,
            "cache": whole(50, 44),
            "slots": np.arange(45, dtype="int32")[::-1] - 1,
        },
    ),
    "a batch with totals": Case(
        Gemm(
            lambda acc, x: (
                acc * x - (acc * x).max(),
                acc.astype("bf16").max(-1),
                acc.min((0, 2)) * 2,
            ),
            scheduler=SMALL,
        ),
        whole(2, 1, 37, 40)[..., :24],
        whole(3, 24, 70),
        {"x": scales(3, 1, 70)},
    ),
    "split K": Case(Gemm(gated, scheduler="split_k", cores=8), whole(2, 20, 2048), whole(2048, 96)),
    "stream K": Case(
        Gemm(lambda acc: fn.rms_norm(acc), scheduler="stream_k", cores=3, arch=A2),
        whole(300, 1024),
        whole(1024, 300),
    ),
    "streamed groups": Case(
        GroupedGemm(fn.relu, scheduler="stream_k", cores=5),
        whole(60, 1024),
        whole(4, 1024, 48),
        {"groups": [23, 0, 17, 20]},
    ),
    "groups along K in UB": Case(
        GroupedGemm(gated, group_axis="k", acc_in_ub=True),
        whole(50, 37).T,
        whole(50, 80),
        {"groups": [20, 0, 25]},
    ),
    "MX in and out": Case(
        GroupedGemm(lambda acc: fn.quantize_mx(acc, "e4m3")),
        quantize_mx(whole(40, 96), "e2m1"),
        quantize_mx(whole(2, 96, 72), "e2m1", axis=-2),
        {"groups": [23, 17]},
    ),
    "block scales in groups": Case(
        GroupedGemm(gated, arch=A2),
        ScaledTensor(whole(40, 150, dtype="int8"), scales(40, 3), block=(1, 64)),
        ScaledTensor(whole(3, 100, 150, dtype="int8"), scales(3, 5, 3), block=(20, 64)).T,
        {"groups": [1, 0, 36]},
    ),
    "split K, across the scales of B alone and with acc_in_ub": Case(
        Gemm(scheduler=SplitKScheduler.configure(split_k_factor=3, l1_k=96), acc_in_ub=True),
        whole(2, 33, 700, dtype="float8_e4m3fn"),
        ScaledTensor(whole(700, 50, dtype="float8_e4m3fn"), scales(11, 50), block=(64, 1)),
    ),
    "rankings of a long row": Case(Gemm(ranked, compute_length=256), whole(5, 16), whole(16, 1500)),
    "runs that the vector unit cannot reduce": Case(
        Gemm(
            lambda acc, base, rows: fn.index_add(base, rows, acc.reshape(30, -1, 3).sum(-1)),
            arch=A2,
        ),
        whole(30, 32, dtype="int8"),
        whole(32, 99, dtype="int8"),
        {"base": whole(4, 33, dtype="int32"), "rows": np.arange(30) % 5 - 1},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_checked_mode(name):
    gemm, a, b, arguments = CASES[name]
    report = check_export(gemm, a, b, **arguments)
    assert name == "stream K" or not report.unequal
    assert report.plan.schedule.splits_k == name.startswith(("split", "stream"))


def test_the_group_list_is_read_at_run_time():
    gemm, a, b, arguments = CASES["groups, halves and a second pass"]
    plan, other = gemm.plan(a, b, **arguments), arguments | {"groups": [0, 49, 1]}
    assert not check_plan(plan, gemm, Pair(a, b), other).unequal


@pytest.mark.parametrize(
    ("gemm", "a", "arguments", "message"),
    [
        (Gemm(lambda acc: acc.astype("int8").max(-1)), whole(8, 32), {}, "as float32 or int32"),
        (Gemm(fn.relu), whole(0, 32), {}, "extents"),
        (
            Gemm(lambda acc: np.stack([acc, -acc], -1), acc_in_ub=True),
            whole(8, 32),
            {},
            "acc_in_ub",
        ),
        (
            GroupedGemm(fn.relu, group_axis="k"),
            pack(whole(8, 32), layout="nz"),
            {"groups": [9]},
            "NZ",
        ),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(gemm, a, arguments, message):
    with pytest.raises(UnsupportedError, match=f"Cannot export.*{message}"):
        gemm.plan(a, whole(32, 32), **arguments).to_cpp()


FP4_BY_COLUMNS = quantize_mx(whole(96, 70), "e2m1", -2).T
FP4_BY_ROWS = quantize_mx(whole(96, 130), "e2m1", -2)
BYTES, BYTES_IN_NZ = whole(70, 96, dtype="int8"), pack(whole(96, 400, dtype="int8"), layout="nz")


def test_the_default_schedule_gives_way_to_a_layout():
    gemm = Gemm(fn.relu)
    assert (gemm.plan(FP4_BY_COLUMNS, FP4_BY_ROWS).schedule.table[:, M_OFFSET] % 2).any()
    assert not check_export(gemm, FP4_BY_COLUMNS, FP4_BY_ROWS).unequal


@pytest.mark.parametrize(
    ("gemm", "a", "b", "message"),
    [
        (Gemm(fn.relu, scheduler="swat"), FP4_BY_COLUMNS, FP4_BY_ROWS, "within a byte of A"),
        (Gemm(scheduler=SMALL.configure(base_n=48)), BYTES, BYTES_IN_NZ, "B.*multiples of 32"),
        (Gemm(lambda acc: np.add(*fn.split(acc, 2))), BYTES, BYTES_IN_NZ, "second half"),
    ],
    ids=["fp4", "nz", "gated"],
)
def test_a_block_may_not_start_within_a_unit(gemm, a, b, message):
    with pytest.raises(UnsupportedError, match=f"Cannot export.*{message}"):
        gemm.plan(a, b).to_cpp()


def test_groups_may_not_cut_bytes_whatever_the_planned_list():
    b = quantize_mx(whole(2, 96, 130), "e2m1", -2)
    with pytest.raises(UnsupportedError, match=r"groups along M.*byte of A"):
        GroupedGemm(fn.relu).plan(FP4_BY_COLUMNS, b, groups=[32, 32]).to_cpp()


def test_the_notes_say_what_an_export_brings():
    plan = Gemm(lambda acc, x: fn.softmax(acc * x)).plan(whole(8, 32), whole(32, 32), x=whole(8, 1))
    (note,) = (each.message for each in plan.findings if each.code == "upstream")
    assert "column broadcasts, reductions" in note


def test_a_matmul_with_no_epilogue_does_not_store_its_load():
    a, b, out = whole(70, 8), whole(8, 130), np.zeros((70, 160), "float32")[:, :130]
    report = check_export(Gemm(), a, b, out=out)
    assert np.array_equal(report.outputs[0], a @ b)
    assert "VisitorCompute<Ops::Copy" in (text := report.plan.to_cpp())
    assert " = 160)" in text


@pytest.mark.parametrize("in_ub", [False, True])
def test_it_waits_for_a_store_of_a_loaded_buffer(in_ub):
    graph = TreeVisitor(VisitorAuxStore("float32"), VisitorAccLoad("float32"))
    gemm = Gemm(graph, scheduler=SMALL, cores=1, acc_in_ub=in_ub)
    with pytest.warns(HazardWarning):
        assert not check_export(gemm, whole(70, 8), whole(8, 130)).unequal
