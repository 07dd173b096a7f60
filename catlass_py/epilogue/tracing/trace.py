"""The state of one run of a function on symbolic values."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np

from catlass_py._support.limits import MAX_NODES
from catlass_py._support.source import user_line
from catlass_py.device.formats import INT8, INT32, Array, DType, is_integer
from catlass_py.epilogue.building import TWO_STEPS
from catlass_py.epilogue.tracing.expressions import Cast, Expr, Input, Pool
from catlass_py.epilogue.tracing.operations import BOOL, INT64, is_number
from catlass_py.errors import ArgumentError, GraphError


def unused_name(name: str, taken: Collection[str]) -> str:
    """`name`, with as many underscores after it as keep it out of `taken`."""
    return next(each for n in itertools.count() if (each := name + "_" * n) not in taken)


class Trace:
    """The expressions that a function has made so far, and the arrays that it brought along."""

    def __init__(self, taken: Collection[str]) -> None:
        self.pool = Pool()
        self._taken = taken
        self._leaves: dict[Hashable, Expr] = {}
        self._arrays: dict[str, tuple[Array, bytes, DType]] = {}
        self._constants = 0

    def add(
        self, op: str, dtype: DType, shape: tuple[int, ...], operands: Sequence[Expr], arg: Any
    ) -> Expr:
        line = user_line()
        if any(operand.op == "reduce" for operand in operands):
            if op == "cast" and arg == Cast(operands[0].dtype):
                return operands[0]
            raise GraphError(
                f"The result of a reduction is used at {line}. {TWO_STEPS} To scale or cast it, "
                "do so before the reduction or after the call.",
                line=line,
            )
        if len(self.pool) - self._constants >= MAX_NODES:
            raise GraphError(
                f"The function passes the limit of {MAX_NODES} nodes, at {line}.",
                line=line,
                nodes=MAX_NODES + 1,
            )
        return self.pool.add(op, dtype, *operands, arg=arg, shape=shape, line=line)

    def bring(self, data: Array, dtype: DType) -> Expr:
        """A number or an array that the function holds itself, rather than takes from the call."""
        if is_number(dtype):
            before = len(self.pool)
            constant = self.pool.add("constant", dtype, arg=data.item(), shape=())
            self._constants += len(self.pool) - before
            return constant
        if dtype == BOOL:
            zero = self.bring(np.array(0, INT64), INT64)
            return self.add("ne", BOOL, data.shape, (self.bring(data, INT8), zero), None)
        # The bytes tell the states of an array apart, should the function change it as it runs.
        content = data.tobytes()
        key = data.ctypes.data, data.shape, data.strides, data.dtype, dtype, content
        if key not in self._leaves:
            _check_range(data)
            name = unused_name(f"captured{len(self._leaves)}", self._taken)
            self._arrays[name] = data, content, dtype
            self._leaves[key] = self.add("input", dtype, data.shape, (), Input(name))
        return self._leaves[key]

    def captured(self, used: Collection[str]) -> dict[str, Array]:
        """The arrays among `used` that it brought, each in its element type."""
        return {name: _as_used(*each) for name, each in self._arrays.items() if name in used}


def _as_used(array: Array, content: bytes, dtype: DType) -> Array:
    if array.tobytes() != content:
        array = np.frombuffer(content, array.dtype).reshape(array.shape)
    with np.errstate(over="ignore"):
        return array.astype(dtype, copy=False)


def _check_range(array: Array) -> None:
    if is_integer(array.dtype) and not np.array_equal(array.astype(INT32), array):
        line = user_line()
        raise ArgumentError(
            f"The {array.dtype} array at {line} has values that int32 cannot hold. "
            'Use .astype("float32").',
            line=line,
        )
