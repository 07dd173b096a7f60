"""Checked mode proves each sequence of block shapes once, and loses nothing by it."""

import itertools

import numpy as np
import pytest

from catlass_py import Gemm, GroupedGemm, fn
from catlass_py.blocks.checked import launch, repeats
from catlass_py.blocks.checked.launch import CheckedLaunch
from catlass_py.device import vec
from catlass_py.device.commands import CopyOut
from catlass_py.device.vector_core import VectorCore
from catlass_py.errors import HazardError
from catlass_py.scheduler import SwatScheduler

SMALL_BLOCKS = {
    "mode": "checked",
    "compute_length": 128,
    "scheduler": SwatScheduler.configure(base_m=32, base_n=48),
}


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def mixed(acc, row, column, full):
    x = fn.silu(acc * column + row)
    return fn.where(x > full, fn.exp(x), full).astype("float16"), fn.tanh(x)


def gated(acc):
    gate, up = fn.split(acc, 2)
    return fn.gelu(gate) * up


def with_totals(acc):
    return fn.sum(acc, axis=-2), fn.sum(acc, axis=-1)


def centred(acc):
    return acc - fn.mean(acc, axis=-2, keepdims=True)


def bits(results):
    return [each.tobytes() for each in (results if isinstance(results, tuple) else [results])]


@pytest.fixture
def acted_out(monkeypatch):
    """The number of elements in each store whose ordering in UB was checked."""
    sizes, execute = [], VectorCore.execute

    def counting(core, command, label):
        if isinstance(command, CopyOut):
            sizes.append(command.dst.data.size)
        execute(core, command, label)

    monkeypatch.setattr(VectorCore, "execute", counting)
    return sizes


@pytest.mark.parametrize("cached_bytes", [1, 2**14, 2**20])
@pytest.mark.parametrize(
    ("function", "acc_in_ub"),
    [*itertools.product([mixed, gated, with_totals], [False, True]), (centred, False)],
)
def test_the_size_of_the_tiles_changes_no_bit(function, acc_in_ub, cached_bytes, monkeypatch):
    a, b = normal(2, 129, 9), normal(9, 230)
    inputs = {"row": normal(230), "column": normal(129, 1), "full": normal(2, 129, 230)}
    inputs = inputs if function is mixed else {}
    gemm = Gemm(function, cores=2, acc_in_ub=acc_in_ub, **SMALL_BLOCKS)
    monkeypatch.setattr(repeats, "_CACHED_BYTES", cached_bytes)
    found = gemm(a, b, **inputs)
    monkeypatch.setattr(launch, "can_repeat", lambda plan: False)
    assert bits(found) == bits(gemm(a, b, **inputs))


def test_a_repeated_block_reads_the_tensors_of_its_own_group():
    a, b, row = normal(256, 4).round(), normal(4, 4, 64).round(), normal(4, 1, 64).round()
    gemm = GroupedGemm(lambda acc, row: acc + row, mode="checked", cores=2)
    expected = a.reshape(4, 64, 4) @ b + row
    assert (gemm(a, b, groups=[64] * 4, row=row) == expected.reshape(256, 64)).all()


def test_two_blocks_prove_every_core_and_batch_item_in_each_call(acted_out):
    gemm = Gemm(lambda acc: fn.relu(acc), cores=4, **SMALL_BLOCKS)
    for calls in (1, 2):
        gemm(normal(3, 128, 8), normal(8, 192))
        assert sum(acted_out) == calls * 2 * 32 * 48


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (lambda acc, table, at: acc + table[at], {"table": normal(4, 192), "at": [1, 3] * 64}),
        (lambda acc: np.concatenate([acc[:, 1::2], acc[:, ::2]], axis=-1), {}),
    ],
    ids=["gather", "view"],
)
def test_what_depends_on_more_than_shapes_is_acted_out_in_full(function, inputs, acted_out):
    inputs = {name: np.asarray(x, "f4" if name == "table" else "i4") for name, x in inputs.items()}
    Gemm(function, cores=4, **SMALL_BLOCKS | {"compute_length": 256})(
        normal(128, 8), normal(8, 192), **inputs
    )
    assert sum(acted_out) == 128 * 192


def test_a_fault_that_only_the_last_shape_has_is_caught(monkeypatch):
    broadcast = vec.broadcast

    def twice_in_the_corner(buffer, shape, axis):
        for _ in range(2 if shape == (3, 32) else 1):
            broadcast(buffer, shape, axis)

    monkeypatch.setattr(vec, "broadcast", twice_in_the_corner)
    gemm = Gemm(lambda acc, column: acc * column, cores=2, **SMALL_BLOCKS)
    gemm(normal(134, 8), normal(8, 192), column=normal(134, 1))
    with pytest.raises(HazardError, match="Put a barrier on V"):
        gemm(normal(134, 8), normal(8, 208), column=normal(134, 1))


@pytest.mark.parametrize(("acc_in_ub", "memory"), [(False, "C"), (True, "the output")])
def test_cores_that_race_in_repeated_blocks_are_caught(acc_in_ub, memory, monkeypatch):
    def with_a_stray_block(self, walk=CheckedLaunch._pieces):
        pieces = list(walk(self))
        return [*pieces, pieces[7]._replace(core=3)]

    monkeypatch.setattr(CheckedLaunch, "_pieces", with_a_stray_block)
    gemm = Gemm(lambda acc: fn.relu(acc), cores=4, acc_in_ub=acc_in_ub, **SMALL_BLOCKS)
    with pytest.raises(HazardError, match=f"Race on {memory}.*cross-core flag"):
        gemm(normal(128, 8), normal(8, 192))
