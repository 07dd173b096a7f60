"""The vendor's facts about multiply-adds, shifts, powers and their kin, on worked examples."""

import attrs
import numpy as np
import pytest

from catlass_py import Ascend950, AtlasA2, Gemm, TensorSpec, fn
from catlass_py.device import LocalTensor, vec
from catlass_py.device.commands import issuing_to
from catlass_py.device.formats import FLOAT16, FLOAT32
from catlass_py.device.rules import check_overlap
from catlass_py.epilogue import ComputeFn
from catlass_py.epilogue.compute.program import record
from catlass_py.errors import BudgetError, GraphError
from catlass_py.testing import check_compute_fn
from tests.codegen.loops import BACKENDS, op, results_of, storing_each

SQUARE = TensorSpec((256, 256), "float16")
NAN = np.nan


@attrs.frozen
class One(ComputeFn):
    name: str
    scalar: float

    def __call__(self, dst, compute_length, a):
        getattr(vec, self.name)(dst, a, self.scalar, compute_length)


@attrs.frozen
class PlusProduct(ComputeFn):
    def __call__(self, dst, compute_length, a, b):
        vec.duplicate(dst, 1, compute_length)
        vec.pipe_barrier()
        vec.mul_add_dst(dst, a, b, compute_length)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("name", "dtype", "operands", "result"),
    [
        (
            "shift_left",
            "int16",
            [[0xAAAA - 2**16, 0x4001, -1], [1, 1, 16]],
            [0xD554 - 2**16, 2, -(2**15)],
        ),
        ("shift_right", "int8", [[-128, 127, -3, -3], [7, 8, 8, 0]], [-1, 0, -1, -3]),
        (
            "power",
            "int32",
            [[-3, 2, 2, -1, -1, 0, 3], [3, 31, -1, -3, -2, 0, 2**30]],
            [-27, -(2**31), 0, -1, 1, 1, 1],
        ),
        ("axpy", "float32", [[1 + 2**-12], [1 + 2**-12], [-1]], [2**-11 + 2**-24]),
        ("fused_mul_add", "float16", [[2], [3], [5]], [13]),
        ("add_relu", "int16", [[1, -5], [2, 3]], [3, 0]),
        ("clamp", "float32", [[-3, 0.5, 9, NAN], [0] * 4, [1] * 4], [0, 0.5, 1, NAN]),
        ("round", "float16", [[0.5, 1.5, -2.5]], [0, 2, -2]),
        ("bitwise_not", "float16", [[1]], [-(4 - 2**-9)]),
    ],
)
def test_worked_examples(name, dtype, operands, result, backend):
    dtype, count = np.dtype(dtype), len(operands)
    loop = storing_each(dtype, count, [op(name, *range(count), dtype=dtype)])
    (found,) = results_of(loop, backend, *np.array(operands, dtype))
    np.testing.assert_array_equal(found, result)


@pytest.mark.parametrize("bits", [-1, 17])
def test_a_shift_stays_within_the_width(bits):
    with pytest.raises(GraphError, match="0 to 16 bits"):
        One("shift_left", bits).apply(np.int16([1]))


def test_an_op_on_bits_is_its_own_reference():
    assert fn.call(One("shift_right", 2), np.int32([-7, 9])).tolist() == [-2, 2]


def test_a_multiply_add_needs_a_dst_that_was_written():
    with pytest.raises(GraphError, match="reads dst before writing"):
        One("axpy", 2).apply(np.float32([1]))
    check_compute_fn(
        PlusProduct(), lambda a, b: 1 + a * b, dtypes=["float32", "float16"], domain=(0, 9)
    )


def test_a_multiply_add_takes_twice_as_long_on_three_buffers():
    squares = record(lambda dst, count, a: PlusProduct()(dst, count, a, a), FLOAT32, 1)
    assert squares.cycles(640, AtlasA2) == 10 + 10
    assert record(PlusProduct(), FLOAT32, 2).cycles(640, AtlasA2) == 10 + 20


def test_float16_sources_add_into_float32_but_not_in_place():
    ub, steps = np.zeros(256, np.uint8), []
    ub[:64].view(FLOAT32)[:], ub[64:96].view(FLOAT16)[:] = 1, 60000
    with issuing_to(steps.append):
        for offset in (64, 0):
            vec.axpy(LocalTensor(FLOAT32, 0, 16), LocalTensor(FLOAT16, offset, 16), 2049, 16)
    steps[0].run(ub)
    assert (ub[:64].view(FLOAT32) == np.float32(1 + 60000 * 2048)).all()
    with pytest.raises(GraphError, match="widen a buffer in place"):
        check_overlap(steps[1], "A node")


def test_the_950_s_power_cannot_loop_over_a_short_scratch():
    def plan(arch, length=None):
        return Gemm(lambda acc: acc**1.5, arch=arch, compute_length=length).plan(SQUARE, SQUARE).ub

    ub = plan(Ascend950)
    assert ub.areas[0].nbytes >= 12 * ub.compute_length
    with pytest.raises(BudgetError, match=f"fits is {ub.compute_length}"):
        plan(Ascend950, ub.compute_length + 64)
    length = 2 * plan(AtlasA2).compute_length
    assert 6 * 256 <= plan(AtlasA2, length).areas[0].nbytes < 24 * length


def test_a_plan_notes_the_range_of_the_sine():
    findings = Gemm(lambda acc: fn.sin(acc)).plan(SQUARE, SQUARE).findings
    assert any("within ±65504" in each.message for each in findings)
