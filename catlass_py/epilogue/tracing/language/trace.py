"""The state of one run of a function on symbolic values."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Hashable, Sequence

import numpy as np

from catlass_py._support.limits import MAX_NODES
from catlass_py._support.source import user_line
from catlass_py.device.formats import INT8, Array, DType, fits_int32, is_integer
from catlass_py.epilogue.compute.compute_fn import ComputeFn
from catlass_py.epilogue.meaning.maps import ColumnNumbers
from catlass_py.epilogue.tracing.language.expressions import (
    Call,
    Constant,
    Expr,
    Input,
    Operation,
    Pool,
)
from catlass_py.epilogue.tracing.language.operations import BOOL, COMPARE, INT64, is_number
from catlass_py.errors import ArgumentError, GraphError


def unused_name(name: str, taken: Collection[str]) -> str:
    """`name`, with as many underscores after it as keep it out of `taken`."""
    return next(each for n in itertools.count() if (each := name + "_" * n) not in taken)


class Trace:
    """The expressions that a function has made so far, and the arrays that it brought along."""

    def __init__(self, taken: Sequence[str]) -> None:
        self.pool = Pool()
        self.captured: dict[str, Array] = {}
        """A copy of each array as it was when used, by the name of its `Input`."""
        self.calls: list[tuple[ComputeFn, Expr]] = []
        self.column_numbers: list[tuple[str, ColumnNumbers]] = []
        """The inputs, by name, that pick columns, and so are checked at each call."""
        self.taken = taken
        """The names of the inputs, in order, and then those of the parameters."""
        self._leaves: dict[Hashable, tuple[Array, Input]] = {}
        self._constants: set[Expr] = set()

    def add(
        self, op: Operation, dtype: DType, shape: tuple[int, ...], operands: Sequence[Expr]
    ) -> Expr:
        expr = self.pool.intern(op, dtype, shape, tuple(operands), line := user_line())
        if expr.number >= MAX_NODES and expr.number - len(self._constants) >= MAX_NODES:
            raise GraphError(
                f"The function passes the limit of {MAX_NODES} nodes, at {line}.",
                line=line,
                nodes=MAX_NODES + 1,
            )
        if type(op) is Call:
            self.calls.append((op.op, expr))
        return expr

    def bring(self, data: Array, dtype: DType) -> Expr:
        """A number or an array that the function holds itself, rather than takes from the call."""
        if is_number(dtype):
            constant = self.pool.intern(_constant(data.tobytes(), data.dtype), dtype, (), (), None)
            self._constants.add(constant)
            return constant
        if dtype == BOOL:
            zero = self.bring(np.array(0, INT64), INT64)
            return self.add(COMPARE["ne"], BOOL, data.shape, (self.bring(data, INT8), zero))
        _check_range(data)
        with np.errstate(over="ignore"):
            copy = data.astype(dtype)
        # The function may change an array between two uses of it.
        place = data.ctypes.data, data.shape, data.strides, data.dtype, dtype
        _, known = self._leaves.get(place, (None, None))
        if known is None or not _same_bits(self.captured[known.name], copy):
            known = Input(unused_name(f"captured{len(self.captured)}", self.taken))
            self.captured[known.name] = copy
            self._leaves[place] = data, known  # Holding it keeps its address from being reused.
        return self.add(known, dtype, data.shape, ())


@functools.lru_cache(maxsize=1024)
def _constant(bits: bytes, dtype: DType) -> Constant:
    """One object for all runs, so that their records compare by identity."""
    return Constant(np.frombuffer(bits, dtype).item())


def _same_bits(first: Array, second: Array) -> bool:
    bits = f"u{first.itemsize}"
    return np.array_equal(first.view(bits), second.view(bits))


def _check_range(array: Array) -> None:
    if is_integer(array.dtype) and not fits_int32(array):
        line = user_line()
        raise ArgumentError(
            f"The {array.dtype} array at {line} has values that int32 cannot hold. "
            'Use .astype("float32").',
            line=line,
        )
