"""Facts of the chip: layout tags, pipes, memories, and where the running code is."""

from __future__ import annotations

from catlass_py.tla.machine.core import Core
from catlass_py.tla.machine.pipes import PipeId
from catlass_py.tla.machine.spaces import AddressSpace
from catlass_py.tla.ops.buffers import get_capacity_in_bytes, get_dyn_ub
from catlass_py.tla.ops.regions import sync_threads, thread_block_dim, thread_idx
from catlass_py.tla.scope import doubt, in_kernel
from catlass_py.tla.values.layouts import LayoutTag
from catlass_py.tla.values.numeric import Int32, Numeric, make

__all__ = [
    "CUBE", "FIX", "L0A", "L0B", "L0C", "L1", "MTE1", "MTE2", "MTE3", "SCALAR", "UB", "VECTOR",
    "ColMajorMxScaleA", "ColMajorMxScaleB", "ColumnMajor", "L0Clayout", "RowMajor",
    "RowMajorMxScaleA", "RowMajorMxScaleB", "block_dim", "block_idx", "block_num",
    "get_capacity_in_bytes", "get_dyn_ub", "nNMxScale", "nZ", "sub_block_idx", "sync_threads",
    "thread_block_dim", "thread_idx", "zN", "zNUnAlign", "zZMxScale",
]  # fmt: skip

RowMajor = LayoutTag.RowMajor
ColumnMajor = LayoutTag.ColumnMajor
zN = LayoutTag.zN
nZ = LayoutTag.nZ
L0Clayout = LayoutTag.L0Clayout
zNUnAlign = LayoutTag.zNUnAlign
zZMxScale = LayoutTag.zZMxScale
nNMxScale = LayoutTag.nNMxScale
RowMajorMxScaleA = rowMajorMxScaleA = LayoutTag.RowMajorMxScaleA
ColMajorMxScaleA = colMajorMxScaleA = LayoutTag.ColMajorMxScaleA
RowMajorMxScaleB = rowMajorMxScaleB = LayoutTag.RowMajorMxScaleB
ColMajorMxScaleB = colMajorMxScaleB = LayoutTag.ColMajorMxScaleB

SCALAR = PipeId.SCALAR
VECTOR = PipeId.VECTOR
CUBE = PipeId.CUBE
MTE1 = PipeId.MTE1
MTE2 = PipeId.MTE2
MTE3 = PipeId.MTE3
FIX = PipeId.FIX

L1 = AddressSpace.l1
L0A = AddressSpace.l0a
L0B = AddressSpace.l0b
L0C = AddressSpace.l0c
UB = AddressSpace.ub


def _core(op: str) -> Core | None:
    scope = in_kernel(op)
    if scope.mode == "simd":
        doubt(f"{op} cannot be asked inside a SIMD vec.func; read it before the block.")
    return scope.core


def block_idx() -> Numeric:
    """The index of this block. A cube core and its two vector cores share it."""
    core = _core("block_idx")
    return make(Int32, core.block.index if core else 0)


def block_num() -> Numeric:
    """The number of blocks in the launch."""
    core = _core("block_num")
    return make(Int32, core.launch.block_count if core else 1)


def sub_block_idx() -> Numeric:
    """0 or 1 on the two vector cores of a kernel with both kinds of region, and otherwise 0."""
    core = _core("sub_block_idx")
    return make(Int32, core.sub_block if core else 0)


block_dim = block_num
