import numpy as np
import pytest

from catlass_py import TensorSpec
from catlass_py.device.layouts import layout_of, stand_in
from catlass_py.errors import ArgumentError

X = np.zeros((6, 8), "float16")


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (X, ("row", None)),
        (X.T, ("column", None)),
        (X[:, 2:5], ("row", 8)),
        (X[::2], ("row", 16)),
        (X[:, :5].T, ("column", 8)),
        (X[:, :1], ("row", 8)),
        (X[:1].T, ("row", None)),
        (X[0], ("row", None)),
        (X[:0], ("row", None)),
        (np.stack([X, X]).swapaxes(1, 2), ("column", None)),
        (X[:, ::2], ("strided", None)),
        (X[::-1], ("strided", None)),
        (np.broadcast_to(X[0], (6, 8)), ("strided", None)),
        (np.lib.stride_tricks.sliding_window_view(X[0], 3), ("strided", None)),
    ],
)
def test_the_layout_follows_the_strides(array, expected):
    assert layout_of(array, "x") == expected


def test_a_spec_says_its_layout_and_its_stand_in_keeps_it():
    spec = TensorSpec((6, 8), "bool", layout="column")
    assert repr(spec) == "TensorSpec((6, 8), 'bool', layout='column')"
    assert layout_of(stand_in(spec).view("int8"), "x").order == "column"
    assert layout_of(stand_in(TensorSpec((6, 8), "half")), "x").order == "row"
    with pytest.raises(ArgumentError, match="Choose from: row, column"):
        TensorSpec((6, 8), "half", layout="nz")
    with pytest.raises(ArgumentError, match="Only a matrix"):
        TensorSpec(8, "half", layout="column")
