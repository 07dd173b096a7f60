"""Fast mode as machine code throughout: conversion, matmul and epilogue, a few rows at a time.

It needs llvmlite. Calls that it does not take go to `FastEngine`, which multiplies through BLAS.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence

import numpy as np

from catlass_py.blocks import panels, tasks
from catlass_py.blocks.multiplier import INT32_DEPTH
from catlass_py.blocks.segment import Matrix, Stack
from catlass_py.blocks.workers import Progress, run_batches, usable_cores
from catlass_py.codegen.kernel import Kernel, compile_loop
from catlass_py.codegen.llvm.jit import Target, host
from catlass_py.codegen.llvm.kernel import LlvmKernel
from catlass_py.codegen.llvm.matmul import Problem, View, compile_matmul, tiling_for
from catlass_py.codegen.loop import Loop, Reduce
from catlass_py.codegen.staging import slots_of
from catlass_py.device import reductions
from catlass_py.device.cube import Operands
from catlass_py.device.formats import Array
from catlass_py.device.mx import MxTensor

_NARROW = 8  # With fewer rows or columns most of a tile is padding, so BLAS is quicker on float32.
_SMALL = 256 * 1024  # Elements of the larger operand, up to which the padding does not matter.


class NativeEngine:
    """Runs the calls of one plan. It holds no state of a call, so threads may share it.

    Tasks are cut for the machine's cores whatever `threads` is, so that `threads` changes no bit
    of a result.
    """

    def __init__(
        self, loop: Loop, operands: Operands, *, threads: int | None, target: Target | None = None
    ) -> None:
        self._loop, self._operands, self._halves = loop, operands, operands.b_panels
        self._target = target or host()
        self._slots = [slot for slot in slots_of(loop) if slot.position >= self._halves]
        cores = usable_cores()
        self._threads = threads or cores
        self._tiling = tiling_for(operands, self._target)
        cut = functools.partial(tasks.cut, halves=self._halves, cores=cores)
        self._tasks = functools.lru_cache(maxsize=4)(cut)
        self._kernel: Kernel | None = None

    def takes(self, stack: Stack) -> bool:
        """Whether the machine code is the quicker, and can use the arrays where they lie."""
        a, b, tensors, batch, groups, _ = stack
        m, n, k = shape = self._shape(stack)
        if self._tiling is None or not all((*batch, *shape, groups is None or any(groups))):
            return False
        if self._operands.a.is_integer and k > INT32_DEPTH:
            return False
        if self._operands.a.name == "float32" and min(m, n) < _NARROW and max(m, n) * k > _SMALL:
            return False
        for position, dtype, per_row, _, _ in self._slots:
            tensor = tensors[position - self._halves]
            width = 1 if per_row else n
            if tensor.dtype != dtype or tensor.shape[-1] != width or not _is_dense(tensor, -1):
                return False
        return _runs_along(a, -1) and (_runs_along(b, -1) or _runs_along(b, -2))

    def run(
        self, stack: Stack, parameters: Sequence[np.generic], progress: Progress | None = None
    ) -> None:
        """Fill the outputs of a stack that `takes` accepts."""
        a, b, tensors, batch, groups, _ = stack
        _, n, k = shape = self._shape(stack)
        b_is_transposed = not _runs_along(b, -1)
        blocking, runs, counts, work = self._tasks(
            batch, shape, groups, b_is_transposed, self._tiling
        )
        rank = 2 + (len(batch) if groups is None else 1)
        views = [_view(tensor, rank) for tensor in tensors]
        partials = []
        for fold in self._loop.reductions:
            running = tensors[fold.slot - self._halves]
            partial, views[fold.slot - self._halves] = self._partial(fold, running, rank, counts)
            partials.append((fold.op, running, partial))
        (elements, scales), sparse = _parts(b), -1 if b_is_transposed else -2
        problem = Problem(
            n=n,
            k=k,
            halves=self._halves,
            b_stride=elements.strides[sparse],
            b_scale_stride=scales.strides[sparse],
            blocking=blocking,
            operands=[*_operand_views(a, rank, k_axis=-1), *_operand_views(b, rank, k_axis=-2)],
            tensors=views,
            epilogue=self._epilogue(),
            parameters=parameters,
        )
        matmul = compile_matmul(self._operands, b_is_transposed, self._target)
        threads = panels.shares(work, self._threads)
        run_batches(runs, lambda: contextlib.nullcontext(matmul.worker(problem)), threads, progress)
        for op, running, partial in partials:
            with np.errstate(all="ignore"):
                reductions.accumulate(op, running, reductions.reduce(op, partial, 0)[0])

    def _epilogue(self) -> LlvmKernel:
        self._kernel = kernel = self._kernel or compile_loop(self._loop, "llvm")
        assert isinstance(kernel, LlvmKernel)
        return kernel

    def _shape(self, stack: Stack) -> tuple[int, int, int]:
        m, k = stack.a.shape[-2:]
        return m, stack.b.shape[-1] // self._halves, k

    def _partial(
        self, fold: Reduce, running: Array, rank: int, counts: tuple[int, int]
    ) -> tuple[Array, View]:
        """A result of its own for each task along the reduced axis, so that no threads race."""
        identity = reductions.identity(fold.op, self._loop.values[fold.value].dtype)
        partial = np.full((counts[fold.axis], *running.shape), identity, running.dtype)
        step = partial.strides[0]
        return partial, _view(partial[0], rank, (0, step) if fold.axis else (step, 0))


def _view(array: Array, rank: int, numbers: tuple[int, int] = (0, 0)) -> View:
    """`array`, broadcast to `rank` axes. `numbers` go with a task's number down and across."""
    strides = [
        stride if extent > 1 else 0
        for extent, stride in zip(array.shape, array.strides, strict=True)
    ]
    return array.ctypes.data, *[0] * (rank - array.ndim), *strides[:-2], *numbers, *strides[-2:]


def _operand_views(matrix: Matrix, rank: int, k_axis: int) -> Sequence[View]:
    """Of the elements and the scales. No coordinate moves along K."""
    views = [list(_view(part, rank)) for part in _parts(matrix)]
    for view in views:
        view[k_axis] = 0
    return views


def _parts(matrix: Matrix) -> tuple[Array, Array]:
    """The elements and the scales. A plain array stands in for scales that are never read."""
    return (matrix.codes, matrix.scales) if isinstance(matrix, MxTensor) else (matrix, matrix)


def _runs_along(matrix: Matrix, axis: int) -> bool:
    elements, scales = _parts(matrix)
    return elements.dtype.isnative and _is_dense(elements, axis) and _is_dense(scales, axis)


def _is_dense(array: Array, axis: int) -> bool:
    return array.shape[axis] == 1 or array.strides[axis] == array.itemsize
