"""This machine's peak rates, on all cores, and the least time that they allow a case."""

import ctypes
import functools
import math
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from peer_cases import F32, as_tuple
from timing import seconds_of

from catlass_py.codegen.llvm.ir.scalars import counting, define
from catlass_py.codegen.llvm.ir.vectors import I32, Code
from catlass_py.codegen.llvm.jit import MachineCode, host
from catlass_py.codegen.llvm.matmul.call import tiling_for
from catlass_py.device.cube import Operands
from catlass_py.device.formats import as_format
from catlass_py.host.workers import usable_cores

TRIES = 9
STREAMED_BYTES = 2**29  # Far more than a cache holds.
SUMS, TURNS = 12, 4_000_000  # So many sums at once hide the latency of an instruction.


class Limits(NamedTuple):
    """In seconds. The two could overlap, and the epilogue's arithmetic counts for nothing."""

    moving: float
    multiplying: float


def limits_of(case, arrays, outputs):
    moved = sum(part.nbytes for each in (*arrays, outputs) for part in as_tuple(each))
    return Limits(moved / bytes_a_second(), math.prod(case.shape) / products_a_second(case.dtype))


def least_on_all_cores(function, *for_each_core):
    with ThreadPoolExecutor(usable_cores()) as pool:
        runs = (seconds_of(lambda: list(pool.map(function, *for_each_core))) for _ in range(TRIES))
        return min(runs)


@functools.cache
def bytes_a_second():
    """Of reading, or of copying if that moves more."""
    memory = np.ones(STREAMED_BYTES // 4, np.int32)
    sources, targets = (np.array_split(half, usable_cores()) for half in np.split(memory, 2))
    reading = least_on_all_cores(np.max, np.array_split(memory, usable_cores()))
    return memory.nbytes / min(reading, least_on_all_cores(np.copyto, targets, sources))


@functools.cache
def products_a_second(dtype):
    """Of the CPU's instruction for this type, in registers. Where none is used, of BLAS."""
    tiling = tiling_for(Operands(as_format(dtype), as_format(dtype)), host())
    if tiling is None:
        a = np.ones((2048, 2048), F32)
        return len(a) ** 3 / min(seconds_of(lambda: a @ a) for _ in range(TRIES))

    def write(memory):
        places = [memory + 4 * tiling.lanes * number for number in range(SUMS + 1)]
        cells, sums = places.pop().load(I32), [at.load(tiling.dot.sum_kind) for at in places]
        with counting(memory.code, TURNS, carried=sums):
            sums[:] = [tiling.dot.add(total, total.bits(), cells) for total in sums]
        for at, total in zip(places, sums, strict=True):
            at.store(total)

    module = Code(tiling.lanes, has_half=True)
    define(module, "peak", 1, write, public=True)
    code = MachineCode("\n".join(module.declarations.values()), "peak", host())
    memories = np.zeros((usable_cores(), SUMS + 1, tiling.lanes), np.int32)
    function = ctypes.CFUNCTYPE(None, ctypes.c_int64)(code.address)
    seconds = least_on_all_cores(function, [each.ctypes.data for each in memories])
    return len(memories) * TURNS * SUMS * tiling.lanes * tiling.dot.group / seconds
