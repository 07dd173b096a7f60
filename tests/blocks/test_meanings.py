"""Nodes that only state their meaning, held to float64 NumPy on every engine."""

from typing import Any

import attrs
import numpy as np
import pytest

from catlass_py import Gemm, GroupedGemm
from catlass_py.device import vec
from catlass_py.epilogue import (
    COLUMN,
    ROW,
    IndexMap,
    TreeVisitor,
    VisitorAccLoad,
    VisitorImpl,
    ops,
)
from catlass_py.errors import ArgumentError, HazardError
from catlass_py.scheduler import SwatScheduler

ENGINES = [{"mode": "checked"}, {"backend": "numpy"}, {"backend": "llvm"}]
on_every_engine = pytest.mark.parametrize("engine", ENGINES, ids=lambda x: next(iter(x.values())))
NARROW = SwatScheduler.configure(base_m=32, base_n=96)


class Node(VisitorImpl):
    element_output = "float32"
    name = "node"


class Rope(Node):
    @attrs.frozen
    class Arguments:
        cos: Any
        sin: Any
        positions: Any
        out: Any

    def meaning(self, m, acc):
        by_position = IndexMap(row=m.read("positions", COLUMN, dtype="int32"))
        cos, sin = (m.read(field, by_position, width=64) for field in ("cos", "sin"))
        x = m.view(acc, lambda row: row.reshape(-1, 64))
        low, high = m.view(x, lambda x: x[:, :32]), m.view(x, lambda x: x[:, 32:])
        turned = m.join(m.apply(ops.Muls(-1), high), low)
        both = m.apply(ops.Mul, x, cos), m.apply(ops.Mul, turned, sin)
        return m.write("out", m.apply(ops.Add, *both))


class PerToken(Node):
    @attrs.frozen
    class Arguments:
        codes: Any
        scale: Any

    def meaning(self, m, x):
        scale = m.apply(ops.Muls(1 / 127), m.reduce(m.apply(ops.Abs, x), "max"))
        m.write("scale", scale)
        m.write("codes", m.convert(m.apply(ops.Div, x, scale), "int16", "rint"))
        return x


class ScatterAdd(Node):
    @attrs.frozen
    class Arguments:
        base: Any
        rows: Any
        out: Any

    def meaning(self, m, x):
        rows = IndexMap(row=m.read("rows", COLUMN, dtype="int32"))
        return m.write("out", m.apply(ops.Muls(2), x), rows, combine="sum", base="base")


class LessColumnPeak(Node):
    @attrs.frozen
    class Arguments:
        out: Any

    def meaning(self, m, x):
        return m.write("out", m.apply(ops.Sub, x, m.reduce(x, "max", ROW)))


def operands(m, n, k=24, groups=()):
    rng = np.random.default_rng(m + n)
    a, b = (rng.integers(-4, 5, shape).astype("float16") for shape in ((m, k), (*groups, k, n)))
    return a, b, a.astype("float64") @ b.astype("float64")


def after_acc(node):
    return TreeVisitor(node, VisitorAccLoad("float32"))


@on_every_engine
@pytest.mark.parametrize(("scheduler", "passes"), [(None, 1), (NARROW, 2)])
def test_rope_is_a_rotation(engine, scheduler, passes):
    a, b, c = operands(45, 320)
    angle = np.arange(50)[:, None] * 100.0 ** (-np.arange(32) / 32)
    positions = np.arange(45, dtype="int32")[::-1]
    cos, sin = (np.tile(f(angle), 2).astype("float32") for f in (np.cos, np.sin))
    heads = c.reshape(45, 5, 64)
    turned = (heads[..., :32] + 1j * heads[..., 32:]) * np.exp(1j * angle[positions])[:, None]
    gemm = Gemm(after_acc(Rope()), scheduler=scheduler, **engine)
    got = gemm(a, b, node=(cos, sin, positions))
    want = np.concatenate([turned.real, turned.imag], -1).reshape(45, 320)
    np.testing.assert_allclose(got, want, atol=1e-4)
    assert gemm.plan(a, b, node=(cos, sin, positions)).passes == passes


@on_every_engine
@pytest.mark.parametrize(("m", "n", "passes"), [(70, 90, 1), (70, 700, 2), (3, 40_000, 2)])
def test_each_token_gets_its_own_scale(engine, m, n, passes):
    a, b, c = operands(m, n)
    gemm = Gemm(after_acc(PerToken()), arch="910B3", scheduler=NARROW, **engine)
    scale, codes = gemm(a, b)
    want = np.abs(c).max(-1, keepdims=True) / 127
    np.testing.assert_allclose(scale, want, rtol=1e-6)
    assert np.abs(codes - c / want).max() <= 0.5001
    assert gemm.plan(a, b).passes == passes


@on_every_engine
def test_a_scatter_adds_rows_that_meet_and_skips_the_others(engine):
    a, b, c = operands(50, 130, groups=(2,))
    base, rows = np.ones((7, 130), "float32"), np.arange(50) % 8 - 1
    want = base.astype("float64")
    np.add.at(want, rows[rows >= 0], 2 * np.concatenate([c[0, :20], c[1, 20:]])[rows >= 0])
    gemm = GroupedGemm(after_acc(ScatterAdd()), **engine)
    np.testing.assert_array_equal(gemm(a, b, groups=[20, 30], node=(base, rows)), want)
    with pytest.raises(ArgumentError, match="from 0 to 6"):
        gemm(a, b, groups=[20, 30], node=(base, rows + 1))


@on_every_engine
def test_a_reduction_across_rows_takes_a_second_pass(engine):
    a, b, c = operands(70, 130)
    gemm = Gemm(after_acc(LessColumnPeak()), scheduler=NARROW, **engine)
    np.testing.assert_array_equal(gemm(a, b), c - c.max(0))
    assert gemm.plan(a, b).passes == 2


@pytest.mark.parametrize("node", [PerToken(), LessColumnPeak()])
def test_checked_mode_misses_the_barrier_between_passes(node, monkeypatch):
    monkeypatch.setattr("catlass_py.blocks.checked.launch.join", lambda pipes: None)
    with pytest.raises(HazardError):
        Gemm(after_acc(node), scheduler=NARROW, mode="checked")(*operands(70, 300)[:2])


def test_checked_mode_misses_the_barriers_within_a_tile(monkeypatch):
    monkeypatch.setattr(vec, "pipe_barrier", lambda: None)
    with pytest.raises(HazardError):
        Gemm(after_acc(PerToken()), mode="checked")(*operands(8, 64)[:2])
