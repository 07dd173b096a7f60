"""Every way in takes masks alike, and refuses too many axes alike."""

import pickle

import numpy as np
import pytest

from catlass_py import Gemm, TensorSpec, fn
from catlass_py._support.limits import MAX_AXES
from catlass_py.broadcast import Elementwise
from catlass_py.epilogue import ops
from catlass_py.errors import ArgumentError, CatlassError
from catlass_py.tuning import estimate

SQUARE = np.ones((4, 4), "float32")
CALLS = {
    "Gemm": lambda x: Gemm(fn.relu)(x, SQUARE / 2),
    "Elementwise": lambda x: Elementwise(np.add)(x, SQUARE),
    "checked": lambda x: Elementwise(np.add, mode="checked")(x, SQUARE),
    "apply": lambda x: ops.Add().apply(x, SQUARE),
}


def masked(acc, mask):
    return fn.where(mask, acc, 0)


@pytest.mark.parametrize("dtype", ["bool", bool, np.dtype(bool)])
def test_a_spec_describes_a_mask(dtype):
    spec, mask = TensorSpec((4, 4), dtype), np.eye(4, dtype=bool)
    assert pickle.loads(pickle.dumps(spec)) == spec
    for plan in (
        lambda x: Gemm(masked).plan(SQUARE, SQUARE, mask=x),
        lambda x: Elementwise(masked).plan(SQUARE, x),
        lambda x: estimate(
            "swat", (4, 4, 4), dtype="f32", arch="950", epilogue=masked, inputs={"mask": x}
        ),
    ):
        assert str(plan(spec)) == str(plan(mask))


def test_a_mask_is_no_operand():
    spec = TensorSpec((4, 4), "bool")
    with pytest.raises(CatlassError, match="bool"):
        Gemm().plan(spec, spec)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_the_most_axes_work(call):
    shape = (1,) * (MAX_AXES - 2) + (4, 4)
    result = call(SQUARE.reshape(shape))
    assert result.shape == shape
    assert (result == 2).all()


@pytest.mark.skipif(np.__version__ < "2", reason="NumPy 1 has no such arrays")
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_more_axes_are_refused(call):
    with pytest.raises(ArgumentError, match="33 axes, past the limit of 32"):
        call(SQUARE.reshape((1,) * (MAX_AXES - 1) + (4, 4)))


def test_a_spec_of_more_axes_is_refused():
    with pytest.raises(ArgumentError, match="axes is 70, past the limit of 32"):
        TensorSpec((1,) * 70, "float32")
