"""Fast mode as machine code throughout: conversion, matmul and epilogue, a few rows at a time.

It needs llvmlite. Calls that it does not take go to `FastEngine`, which multiplies through BLAS.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence

import attrs
import numpy as np

from catlass_py._support.cache import BoundedCache
from catlass_py._support.integers import ceil_div
from catlass_py.blocks.fast.native import handover, tasks
from catlass_py.blocks.fast.native.operands import (
    Operand,
    axis_of_a,
    dense_axis,
    for_each_part,
    is_dense,
    operand_of,
)
from catlass_py.blocks.fast.stack import Launch, Stack
from catlass_py.codegen.backends import compile_loop
from catlass_py.codegen.kernel import slots_of
from catlass_py.codegen.llvm.jit import Target, compiled_once, host
from catlass_py.codegen.llvm.loop.kernel import LlvmKernel
from catlass_py.codegen.llvm.matmul.call import Layout, Matmul, tiling_for
from catlass_py.codegen.llvm.matmul.packing import Packer
from catlass_py.codegen.loop import Loop, Reduce
from catlass_py.device import reductions
from catlass_py.device.cube import INT32_DEPTH, Operands
from catlass_py.device.formats import Array, Number
from catlass_py.device.matrices import Matrix
from catlass_py.host.work import shares
from catlass_py.host.workers import Progress, report_after, run_batches, usable_cores

_LAYOUTS_KEPT = 32
_NARROW = 8  # With fewer rows or columns most of a tile is padding, so BLAS is quicker on float32.
_SMALL = 256 * 1024  # Elements of the larger operand, up to which the padding does not matter.


class NativeEngine:
    """Runs the calls of one plan. It holds no state of a call, so threads may share it.

    Tasks are cut for `cores`, by default the machine's. So `threads` changes no bit.
    """

    def __init__(
        self,
        loop: Loop,
        operands: Operands,
        *,
        threads: int | None,
        cores: int | None = None,
        target: Target | None = None,
    ) -> None:
        self._loop, self._operands, self._halves = loop, operands, operands.b_panels
        self._target = target or host()
        self._slots = [slot for slot in slots_of(loop) if slot.position >= self._halves]
        self._cores = cores or usable_cores()
        self._threads = threads or self._cores
        self._tiling = tiling_for(operands, self._target)
        self._largest = handover.largest_product(operands, self._target)
        self._prepared: BoundedCache[tuple[Matmul, tasks.Tasks]] = BoundedCache(_LAYOUTS_KEPT)

    def takes(self, stack: Stack) -> bool:
        """Whether the machine code is the quicker, and can use the arrays where they lie."""
        a, b, tensors, batch, groups = stack
        m, n, k = shape = self._shape(stack)
        if self._tiling is None or not all((*batch, *shape, groups is None or any(groups))):
            return False
        if m * n * k > self._largest or (self._operands.a.is_integer and k > INT32_DEPTH):
            return False
        if self._operands.a.name == "float32" and min(m, n) < _NARROW and max(m, n) * k > _SMALL:
            return False
        for position, dtype, per_row, _, _ in self._slots:
            tensor = tensors[position - self._halves]
            width = 1 if per_row else n
            if tensor.dtype != dtype or tensor.shape[-1] != width or not is_dense(tensor, -1):
                return False
        depth = self._operands.scale_depth
        if depth and depth < k and not tasks.fits_a_block(depth, self._tiling):
            return False
        return axis_of_a(a) is not None and self._axis_of(b) is not None

    def run(
        self, stack: Stack, parameters: Sequence[np.generic], progress: Progress | None = None
    ) -> Launch | None:
        """Fill the outputs of a stack that `takes` accepts. Gives the launch, if that was all."""
        (a, b), tensors = self._read(stack), list(stack.tensors)
        forms = [(x.shape, x.strides) for x in (*a.parts, *b.parts, *tensors)]
        key = (
            stack.batch,
            stack.groups,
            self._shape(stack),
            a.reader,
            b.reader,
            a.steps,
            b.steps,
            *forms,
        )
        matmul, cut = self._prepared.get(key, lambda: self._prepare(stack, a, b))
        folds = [(fold, fold.slot - self._halves) for fold in self._loop.reductions]
        for fold, place in folds:
            # A result of its own for each task along the reduced axis, so that no threads race.
            shape = cut.counts[fold.axis], *tensors[place].shape
            tensors[place] = np.full(shape, self._identity(fold), tensors[place].dtype)
        of_a, of_b, slots = ([x.ctypes.data for x in each] for each in (a.parts, b.parts, tensors))
        inputs, threads = for_each_part(of_a) + for_each_part(of_b), shares(cut.work, self._threads)
        sums = matmul.new_sums(*cut.places) if cut.parts else None
        addresses, done, total = inputs + slots, 0, len(cut.parts) + sum(map(len, cut.waves))

        def start(runs: tasks.Runs, report: Progress | None, addresses: Sequence[int]) -> None:
            places = addresses[: len(inputs)], addresses[len(inputs) :], parameters, sums
            run_batches(
                runs, lambda: contextlib.nullcontext(matmul.worker(*places)), threads, report
            )

        def work_through(runs: tasks.Runs) -> None:
            nonlocal done
            start(
                runs, progress and functools.partial(report_after, progress, done, total), addresses
            )
            done += len(runs)

        if sums is not None:
            work_through(cut.parts)
            with np.errstate(all="ignore"):
                sums[0] = sums.sum(axis=0, dtype=sums.dtype)
        for wave in cut.waves:
            work_through(wave)
            for fold, place in folds:
                if done == total or fold.axis == 0:
                    with np.errstate(all="ignore"):
                        folded = reductions.reduce(fold.op, tensors[place], 0)[0]
                        reductions.accumulate(fold.op, stack.tensors[place], folded)
                    tensors[place].fill(self._identity(fold))
        # The values of MX scales choose the machine code.
        if folds or cut.parts or self._operands.mx:
            return None
        return Launch(addresses, functools.partial(start, cut.waves[0], progress))

    def _identity(self, fold: Reduce) -> Number:
        return reductions.identity(fold.op, self._loop.values[fold.value].dtype)

    def _axis_of(self, b: Matrix) -> int | None:
        return dense_axis(b, -2, b.shape[-1] // 2 if self._halves > 1 else 0)

    def _read(self, stack: Stack) -> tuple[Operand, Operand]:
        (of_a, of_b), depth = self._operands.stored, self._operands.scale_depth
        runs = ceil_div(stack.a.shape[-1], depth) if depth else 0
        left, right = axis_of_a(stack.a), self._axis_of(stack.b)
        assert left is not None
        assert right is not None
        return operand_of(stack.a, of_a, -1, left, runs), operand_of(stack.b, of_b, -2, right, runs)

    @compiled_once
    def _prepare(self, stack: Stack, a: Operand, b: Operand) -> tuple[Matmul, tasks.Tasks]:
        _, _, tensors, batch, groups = stack
        tiling, epilogue = self._tiling, compile_loop(self._loop, "llvm")
        if a.reader.is_moderate and b.reader.is_moderate:
            tiling = tiling_for(attrs.evolve(self._operands, mx=False), self._target)
        assert tiling is not None
        assert isinstance(epilogue, LlvmKernel)
        _, n, k = shape = self._shape(stack)
        is_transposed, depth = b.reader.runs_along_k, self._operands.scale_depth
        cut = tasks.cut(
            batch,
            shape,
            groups,
            is_transposed,
            tiling,
            halves=self._halves,
            cores=self._cores,
            scale_depth=depth,
            folds_down=any(fold.axis == 0 for fold in self._loop.reductions),
        )
        rank = 2 + (len(batch) if groups is None else 1)
        of_tensors = [_strides(tensor, rank) for tensor in tensors]
        for fold in self._loop.reductions:
            place = fold.slot - self._halves
            of_tensors[place] = _partial_strides(tensors[place], rank, fold.axis)
        # The machine code finds rows and columns itself, since they may be packed.
        parts = for_each_part([*a.parts]) + for_each_part([*b.parts])
        of_operands = [[*_strides(part, rank)[:-2], 0, 0] for part in parts]
        steps = *a.steps, *b.steps
        layout = Layout(n, k, self._halves, depth, steps, cut.blocking, of_operands, of_tensors)
        left, right = Packer(tiling, a.reader), Packer(tiling, b.reader)
        return Matmul(left, right, epilogue, layout, self._target), cut

    def _shape(self, stack: Stack) -> tuple[int, int, int]:
        m, k = stack.a.shape[-2:]
        return m, stack.b.shape[-1] // self._halves, k


def _strides(array: Array, rank: int) -> list[int]:
    """For the coordinates of a task, with `array` broadcast to `rank` axes."""
    own = [
        stride if extent > 1 else 0
        for extent, stride in zip(array.shape, array.strides, strict=True)
    ]
    return [*[0] * (rank - array.ndim), *own[:-2], 0, 0, *own[-2:]]


def _partial_strides(running: Array, rank: int, axis: int) -> list[int]:
    """Of dense copies of `running`, one for each number of a task down (axis 0) or across."""
    *items, _, _, down, across = _strides(np.empty(running.shape, running.dtype), rank)
    numbers = (0, running.nbytes) if axis else (running.nbytes, 0)
    return [*items, *numbers, down, across]
