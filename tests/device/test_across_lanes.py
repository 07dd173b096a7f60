"""The instructions that mix lanes: their values, and each of their rules."""

import attrs
import numpy as np
import pytest

from catlass_py import Ascend950, AtlasA2, Gemm
from catlass_py.device import LocalTensor, vec
from catlass_py.device.commands import issuing_to
from catlass_py.device.formats import FLOAT16, FLOAT32, INT8, INT16, INT32
from catlass_py.device.vector_core import VectorCore
from catlass_py.epilogue import TreeVisitor, VisitorImpl, VisitStage
from catlass_py.epilogue.compute.program import record
from catlass_py.errors import CatlassError, GraphError, HazardError
from tests.graphs import aux, store

VALUES = np.random.default_rng(0).permutation(512) - 256


def buffers(dtype, dst_type=None):
    """dst, src, a work buffer and offsets."""
    types = dst_type or dtype, dtype, dtype, INT32
    return [LocalTensor(each, 4096 * index, 512) for index, each in enumerate(types)]


def run(call, dtype=FLOAT32, dst_type=None, arch=Ascend950, offsets=0):
    core, (dst, src, work, places) = VectorCore("a core", 2**18), buffers(dtype, dst_type)

    def lanes(tensor):
        return np.ndarray(tensor.size, tensor.dtype, core.ub, tensor.offset)

    def execute(command):
        command.check_chip(arch, "A node")
        core.execute(command, "A step")

    lanes(src)[:], lanes(places)[:], lanes(dst)[:] = VALUES, offsets, 0
    with issuing_to(execute):
        call(dst, src, work, places)
    return lanes(dst)


@pytest.mark.parametrize("dtype", [FLOAT32, INT16], ids=str)
def test_brcb_and_gather_move_lanes(dtype):
    lanes = 32 // dtype.itemsize
    spread = run(lambda dst, src, *_: vec.brcb(dst, src, 2), dtype)
    assert spread[: 16 * lanes + 1].tolist() == [*VALUES[:16].repeat(lanes), 0]
    order = np.arange(512) * 7 % 500
    size = dtype.itemsize
    picked = run(
        lambda d, s, _, at: vec.gather(d, s, at, 3 * size, 512), dtype, offsets=order * size
    )
    assert (picked == VALUES[order + 3]).all()


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT16], ids=str)
@pytest.mark.parametrize("op", ["sum", "max", "min"])
def test_reductions_of_rows_and_blocks(op, dtype):
    rows, fold = VALUES.reshape(8, 64)[:, :50], getattr(np, op)
    found = run(lambda d, s, *_: vec.reduce_repeat(d, s, op, 50, 8, 64, only_value=True), dtype)
    assert found[:9].tolist() == [*fold(rows, 1).astype(dtype), 0]
    if op != "sum":
        pairs = run(lambda d, s, *_: vec.reduce_repeat(d, s, op, 50, 8, 64), dtype)[:16]
        assert (pairs[::2] == found[:8]).all()
        assert (pairs.view(f"u{dtype.itemsize}")[1::2] == getattr(np, f"arg{op}")(rows, 1)).all()
    blocks = fold(VALUES.reshape(-1, 32 // dtype.itemsize), 1)
    found = run(lambda d, s, *_: vec.reduce_data_block(d[8:], s, op, 512), dtype)
    assert (found[8:][: len(blocks)] == blocks).all()


def test_whole_reductions_and_wide_sums():
    assert run(lambda d, s, work, _: vec.reduce_sum(d, s, work, 300))[0] == VALUES[:300].sum()
    assert run(lambda d, s, work, _: vec.reduce_max(d, s, work, 9), INT16)[0] == VALUES[:9].max()
    sums = run(lambda d, s, *_: vec.reduce_repeat(d, s, "sum", 128, 4, 128), INT16, INT32)
    assert (sums[:4] == VALUES.reshape(4, 128).sum(1)).all()


FAR = LocalTensor(INT8, 2**15, 2**16 + 32)


@pytest.mark.parametrize(
    ("call", "options", "message"),
    [
        (lambda d, s, w, at: vec.brcb(s, s, 1), {}, "overlaps a source"),
        (lambda d, s, w, at: vec.brcb(d, s, 256), {}, "at most 255 repeats"),
        (lambda d, s, w, at: vec.brcb(d, s, 9), {}, "did not claim"),
        (lambda d, s, w, at: vec.brcb(d, s, 1), {"dtype": INT8, "arch": AtlasA2}, "AtlasA2 lacks"),
        (lambda d, s, w, at: vec.gather(s, s, at, 0, 8), {}, "overlaps a source"),
        (lambda d, s, w, at: vec.gather(d, s, w, 0, 8), {}, "int32 offsets"),
        (lambda d, s, w, at: vec.gather(d, FAR, at, 0, 8), {"dtype": INT8}, "below 65536"),
        (lambda d, s, w, at: vec.reduce_repeat(d, s, "sum", 65, 1, 72), {}, "at most 64 lanes"),
        (lambda d, s, w, at: vec.reduce_repeat(d, s, "sum", 4, 2, 4), {}, "multiple of 8"),
        (lambda d, s, w, at: vec.reduce_repeat(d, s, "sum", 4, 1, 0), {"dtype": INT16}, "int32"),
        (lambda d, s, w, at: vec.reduce_data_block(s[8:], s, "max", 64), {}, "in part"),
        (lambda d, s, w, at: vec.reduce_data_block(d[4:], s, "max", 64), {}, "multiple of 32"),
        (lambda d, s, w, at: vec.reduce_data_block(d, s, "max", 12), {}, "multiple of 8"),
        (lambda d, s, w, at: vec.reduce_sum(d, s, w[:2], 512), {}, "did not claim"),
        (lambda d, s, w, at: vec.reduce_sum(d, s, w, 8), {"dtype": INT16}, "Ascend950 lacks"),
    ],
)
def test_a_broken_rule_is_refused(call, options, message):
    with pytest.raises(CatlassError, match=message):
        run(call, **options)


@pytest.mark.parametrize("offset", [-4, 2, 2048])
def test_an_offset_names_an_element_of_the_source(offset):
    with pytest.raises(HazardError, match=f"offset {offset} in lane 0"):
        run(lambda d, s, _, at: vec.gather(d, s, at, 0, 8), offsets=offset)


def test_an_op_may_not_mix_lanes():
    with pytest.raises(GraphError, match="write a node"):
        record(lambda dst, count, a: vec.brcb(dst, a, 1), FLOAT32, 1)


@attrs.frozen
class SpreadFirstLanes(VisitorImpl):
    element_output = "int8"

    def get_callbacks(self, resource, compute_length, params):
        own = resource.allocate("int8", compute_length)

        def visit(stage, tile, aligned_shape, global_offset, x):
            if stage is VisitStage.COMPUTE:
                vec.brcb(own, x, 1)
                vec.pipe_barrier()
            return own

        return visit


def test_a_node_is_held_to_the_chip():
    node = store(TreeVisitor(SpreadFirstLanes(), aux(dtype="int8")), "int8")
    a, b = np.ones((1, 16), FLOAT16), np.ones((16, 16), FLOAT16)
    x = VALUES[None, :16].astype(INT8)
    assert (Gemm(node, mode="checked")(a, b, x=x) == x[0, 0]).all()
    with pytest.raises(CatlassError, match=r"vec\.brcb on int8, which AtlasA2 lacks"):
        Gemm(node, mode="checked", arch=AtlasA2)(a, b, x=x)
