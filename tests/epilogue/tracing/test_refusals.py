"""What a fused function cannot do is named, at the user's line and with the mend."""

import math

import numpy as np
import pytest

from catlass_py import TensorSpec, fn, fuse
from catlass_py._support.limits import MAX_NODES
from catlass_py.epilogue import Scalar, ops
from catlass_py.errors import ArgumentError, GraphError, UnsupportedError
from tests.epilogue.tracing.running import M, N, graph_of

AT_THE_LINE = [
    (lambda acc, s: acc if acc > 0 else 0, GraphError, r"branch on.*fn\.where"),
    (lambda acc, s: max(acc, 0), GraphError, r"fn\.maximum"),
    (lambda acc, s: 0 < acc < 1, GraphError, "& or |"),
    (lambda acc, s: acc if s else -acc, GraphError, "closure or a default"),
    (lambda acc, s: acc * math.sqrt(s), GraphError, "in place of `math`"),
    (lambda acc, s: np.asarray(acc), GraphError, "array"),
    (lambda acc, s: np.tan(acc), UnsupportedError, r"np\.tan.*fn\.call"),
    (lambda acc, s: np.cumsum(acc), UnsupportedError, r"np\.cumsum"),
    (lambda acc, s: np.add.reduce(acc), UnsupportedError, r"np\.add\.reduce"),
    (lambda acc, s: np.exp(acc, dtype="f2"), UnsupportedError, "pass dtype"),
    (lambda acc, s: np.sum(acc, dtype="f2"), UnsupportedError, "dtype"),
    (lambda acc, s: np.round(acc, 2), UnsupportedError, "whole numbers"),
    (lambda acc, s: acc // 2, UnsupportedError, "floor_divide"),
    (lambda acc, s: acc.cumsum(), UnsupportedError, r"\.cumsum"),
    (lambda acc, s: acc[1:] - acc[:-1], UnsupportedError, "across rows"),
    (lambda acc, s: acc[0], UnsupportedError, "across rows"),
    (lambda acc, s: acc.reshape(-1), UnsupportedError, "across rows"),
    (lambda acc, s: acc.reshape(2, -1, N), UnsupportedError, "across rows"),
    (lambda acc, s: acc.transpose(), UnsupportedError, "across rows"),
    (lambda acc, s: np.stack([acc, acc]), UnsupportedError, "across rows"),
    (lambda acc, s: np.concatenate([acc, acc]), UnsupportedError, "across rows"),
    (lambda acc, s: acc[:, :M] - acc.sum(-1), UnsupportedError, "keepdims=True"),
    (lambda acc, s: np.argmax(acc), UnsupportedError, "only within a row"),
    (lambda acc, s: acc[np.arange(M)], UnsupportedError, "both must be inputs"),
    (lambda acc, s: acc[acc > 0], ArgumentError, r"fn\.where"),
    (lambda acc, s: acc[:, ::-1], UnsupportedError, "must be positive"),
    (lambda acc, s: acc[:, [0, 2]], UnsupportedError, "constant bounds"),
    (lambda acc, s: acc[:, N:], ArgumentError, "empty"),
    (lambda acc, s: acc[:, N], ArgumentError, "outside an axis"),
    (lambda acc, s: acc.reshape(M, -1, 4), ArgumentError, "cannot take shape"),
    (lambda acc, s: fn.top_k(acc, N + 1), ArgumentError, f"from 1 to {N}"),
    (lambda acc, s: fn.quantize_mx(acc, "e4m3") * 2, UnsupportedError, "only be returned"),
    (lambda acc, s: acc & 1, UnsupportedError, "brackets"),
    (lambda acc, s: acc.astype("int8") & 255, UnsupportedError, "255 does not fit int8"),
    (lambda acc, s: divmod(acc, 2), UnsupportedError, "divmod"),
    (lambda acc, s: acc + "1", ArgumentError, "real numbers, got str"),
    (lambda acc, s: acc * 1j, ArgumentError, "real numbers, got complex"),
    (lambda acc, s: acc + np.full(N, 2**40), ArgumentError, "int32 cannot hold"),
    (lambda acc, s: acc.astype("float64"), ArgumentError, "cannot hold float64"),
    (lambda acc, s: fn.cast(acc, "f16", saturate="no"), ArgumentError, "saturate"),
    (lambda acc, s: fn.call(ops.Muls(acc), acc), ArgumentError, "numbers as fields"),
    (lambda acc, s: fn.call(ops.Muls(Scalar("t")), acc), ArgumentError, "Make t a parameter"),
    (lambda acc, s: fn.max(acc, 0.0), ArgumentError, r"fn\.maximum"),
    (lambda acc, s: fn.sum(acc, axis=2), ArgumentError, "no axis 2"),
    (lambda acc, s: fn.split(acc, 3), ArgumentError, "multiple of 3"),
    (lambda acc, s: np.split(acc, 2), UnsupportedError, "across rows"),
    (lambda acc, s: fn.split(fn.split(acc, 2)[0], 2), ArgumentError, "even number"),
    (lambda acc, s: acc + fn.split(acc, 2)[0], ArgumentError, "do not broadcast"),
    (lambda acc, s: (acc, s * 2), GraphError, r"Output 1 has shape \(\)"),
]


@pytest.mark.parametrize(("function", "kind", "message"), AT_THE_LINE)
def test_the_error_is_at_the_users_line(function, kind, message):
    with pytest.raises(kind, match=message) as caught:
        graph_of(function, s=float)
    assert caught.value.line == (__file__, function.__code__.co_firstlineno)
    assert str(caught.value.line) in str(caught.value)


@pytest.mark.parametrize("shape", [(M, N), (M, 1)])
def test_a_vector_of_length_m_is_told_to_be_a_column(shape):
    with pytest.raises(ArgumentError, match=rf"'scale'.*\(M, 1\), here \({M}, 1\)"):
        graph_of(lambda acc, scale: acc * (scale + 1), shape=shape, scale=(M,))


def test_the_reference_says_so_too():
    with pytest.raises(ArgumentError, match=r"'scale'.*\(M, 1\)"):
        fuse(lambda acc, scale: acc * scale)(np.ones((M, N)), np.ones(M))


def test_missing_and_misspelt_inputs_are_named():
    with pytest.raises(ArgumentError, match=r"no input 'bais'. Did you mean 'bias'.*needs 'bias'"):
        graph_of(lambda acc, bias: acc + bias, bais=(N,))
    with pytest.raises(ArgumentError, match="'x' is the first parameter"):
        graph_of(lambda x: x, x=(N,))
    with pytest.raises(ArgumentError, match=r"missing.*'bias'"):
        fuse(lambda acc, bias: acc + bias)(np.ones(3))


@pytest.mark.parametrize(("given", "mend"), [("float64", "float32"), ("int64", "int32")])
def test_an_unusable_type_is_told_how_to_cast(given, mend):
    with pytest.raises(ArgumentError, match=rf'is {given}.*bias\.astype\("{mend}"\)'):
        graph_of(lambda acc, bias: acc + bias, bias=TensorSpec(N, given))


@pytest.mark.parametrize("result", [None, (), 3.0, {"d": 1}])
def test_a_function_must_return_values(result):
    with pytest.raises(GraphError, match="must return a value"):
        graph_of(lambda acc: result)


def test_what_is_no_epilogue():
    with pytest.raises(ArgumentError, match="takes a Python function"):
        fuse("relu")
    with pytest.raises(ArgumentError, match="first parameter"):
        graph_of(lambda: 1)


def test_an_output_has_the_shape_of_the_result():
    with pytest.raises(GraphError, match=rf"Output 1 reduces a value of shape \({N},\)"):
        graph_of(lambda acc, bias: (acc, fn.sum(bias)), bias=(N,))


def test_a_batch_axis_is_not_reduced_alone():
    with pytest.raises(UnsupportedError, match="count from the end"):
        graph_of(lambda acc: fn.sum(acc, axis=0), shape=(3, M, N))


def test_a_value_does_not_outlive_its_trace():
    kept = []

    def leaky(acc):
        kept.append(acc)
        return acc + kept[0]

    graph_of(leaky)
    with pytest.raises(GraphError, match="earlier trace"):
        graph_of(leaky)


def test_an_endless_loop_meets_the_limit():
    def endless(acc):
        while True:
            acc = acc + 1

    with pytest.raises(GraphError, match=f"limit of {MAX_NODES} nodes"):
        graph_of(endless)


def test_a_mask_stays_one_through_a_cast_or_a_split():
    def masked(acc, mask):
        left, right = fn.split(mask, np.int64(2))
        return (fn.split(acc)[0] > 0).astype("int8") & ~left | (right & True)

    assert len(graph_of(masked, mask=TensorSpec((M, N), "int8")).outputs) == 1


def test_a_ufunc_from_elsewhere_is_not_called_numpys():
    with pytest.raises(UnsupportedError, match="cannot use cos"):
        graph_of(lambda acc: np.frompyfunc(math.cos, 1, 1)(acc))
