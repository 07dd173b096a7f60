"""`check_node` on nodes that state a meaning, with and without stages of their own."""

import attrs
import numpy as np
import pytest

from catlass_py.device import GlobalTensor, vec
from catlass_py.epilogue import COLUMN, ROW, IndexMap, VisitorImpl, VisitStage, ops
from catlass_py.errors import ArgumentError
from catlass_py.testing import check_node


class Node(VisitorImpl):
    element_output = "float32"


class Affine(Node):
    @attrs.frozen
    class Arguments:
        gain: float
        bias: GlobalTensor

    def meaning(self, m, x):
        return m.apply(ops.Add(), m.apply(ops.Muls(m.scalar("gain")), x), m.read("bias", ROW))


class GatherAdd(Node):
    @attrs.frozen
    class Arguments:
        table: GlobalTensor
        rows: GlobalTensor

    def meaning(self, m, x):
        rows = m.read("rows", COLUMN)
        return m.apply(ops.Add(), x, m.read("table", IndexMap(row=rows)))


class ScatterAdd(Node):
    @attrs.frozen
    class Arguments:
        base: GlobalTensor
        rows: GlobalTensor
        out: GlobalTensor

    def meaning(self, m, x):
        return m.write("out", x, IndexMap(row=m.read("rows", COLUMN)), combine="sum", base="base")


def scatter_add(x, base, rows):
    total = base.copy()
    np.add.at(total, rows[:, 0], x)
    return total


class RotateHalves(Node):
    """Takes only whole heads of 64 columns."""

    def meaning(self, m, x):
        low = m.view(x, lambda x: x.reshape(-1, 64)[:, :32])
        high = m.view(x, lambda x: x.reshape(-1, 64)[:, 32:])
        return m.view(m.join(m.apply(ops.Muls(-1), high), low), np.ravel)


def rotate_halves(x):
    low, high = np.split(x.reshape(len(x), -1, 64), 2, axis=-1)
    return np.concatenate([-high, low], axis=-1).reshape(x.shape)


class RowMaximum(Node):
    def meaning(self, m, x):
        return m.reduce(x, "max")


class ScalePerToken(Node):
    @attrs.frozen
    class Arguments:
        scaled: GlobalTensor
        scale: GlobalTensor

    def meaning(self, m, x):
        scale = m.write("scale", m.reduce(m.apply(ops.Abs(), x), "max"))
        return m.write("scaled", m.apply(ops.Div(), x, scale))


def scale_per_token(x):
    scale = np.abs(x).max(axis=1, keepdims=True)
    return scale, x / scale


class LessColumnSums(Node):
    def meaning(self, m, x):
        return m.apply(ops.Sub(), x, m.reduce(x, "sum", ROW))


class Total(Node):
    def meaning(self, m, *xs):
        return m.apply(ops.Add(), *xs)


class Gate(Node):
    def meaning(self, m):
        return m.apply(ops.Sub(), m.accumulator(half=0), m.accumulator(half=1))


STATED = [
    (Gate, lambda acc: np.subtract(*np.split(acc, 2, axis=1))),
    (Affine, lambda x, gain, bias: gain * x + bias),
    (GatherAdd, lambda x, table, rows: x + table[rows[:, 0]]),
    (ScatterAdd, scatter_add),
    (RotateHalves, rotate_halves),
    (RowMaximum, lambda x: x.max(axis=1, keepdims=True)),
    (ScalePerToken, scale_per_token),
    (LessColumnSums, lambda x: x - x.sum(axis=0)),
    (Total, lambda x, y, z: x + y + z),
]


def fault(node, *args):
    with pytest.raises(AssertionError) as caught:
        check_node(node, *args)
    return caught.value


@pytest.mark.parametrize(("kind", "reference"), STATED, ids=[x.__name__ for x, _ in STATED])
def test_a_meaning_alone_is_enough(kind, reference):
    report = check_node(kind(), reference)
    assert (report.cases, report.has_reference, report.notes) == (14, True, ())


def test_a_wrong_meaning_fails_against_the_reference():
    assert fault(GatherAdd(), lambda x, table, rows: x + table).rule == "values"
    assert fault(RotateHalves(), lambda x: -rotate_halves(x)).rule == "values"
    assert fault(ScalePerToken(), lambda x: (scale_per_token(x)[0], x)).rule == "values"


def test_several_outputs_need_a_tuple():
    with pytest.raises(ArgumentError, match=r"must give a tuple.*writes scale, scaled"):
        check_node(ScalePerToken(), lambda x: x)


def test_a_meaning_that_no_width_suits_is_reported():
    class Misspelt(Node):
        def meaning(self, m, x):
            return m.read("tabel")

    assert "no field 'tabel'" in str(fault(Misspelt()))


@attrs.frozen
class Scaled(Node):
    meant: float
    staged: float

    def meaning(self, m, x):
        return m.apply(ops.Muls(self.meant), x)

    def get_callbacks(self, resource, compute_length, params):
        buffer = resource.allocate("float32", compute_length)

        def visit(stage, tile, aligned_shape, global_offset, x):
            if stage is VisitStage.COMPUTE:
                vec.muls(buffer, x, self.staged, compute_length)
                vec.pipe_barrier()
            return buffer

        return visit


@pytest.mark.parametrize("reference", [None, lambda x: 2 * x])
def test_stages_must_agree_with_the_meaning(reference):
    assert check_node(Scaled(2, 2), reference).cases == 14
    error = fault(Scaled(2.001, 2), reference)
    assert error.rule == "meaning"
    assert "differ from its meaning" in str(error)


def test_a_meaning_that_loses_digits_disagrees():
    class Rounded(Scaled):
        def meaning(self, m, x):
            return m.convert(m.convert(x, "float16"), "float32")

        get_callbacks = Scaled.get_callbacks

    assert fault(Rounded(1, 1)).rule == "meaning"


def test_what_a_store_writes_must_agree_too():
    class Store(Node):
        @attrs.frozen
        class Arguments:
            out: GlobalTensor

        def meaning(self, m, x):
            m.write("out", m.apply(ops.Muls(self.factor), x))
            return x

        def get_callbacks(self, resource, compute_length, params):
            def visit(stage, tile, aligned_shape, global_offset, x):
                if stage is VisitStage.STORE:
                    target = params.out.tile(global_offset, tile.shape)
                    vec.copy_ub_to_gm(target, x, aligned_shape[1])
                return x

            return visit

    node = Store()
    node.factor = 1
    assert check_node(node, lambda x: x).cases == 14
    node.factor = -1
    assert fault(node, lambda x: x).rule == "meaning"
