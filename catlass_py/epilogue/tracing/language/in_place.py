"""Torch's in-place forms. Expressions never change, so the value takes a new one."""

from __future__ import annotations

from typing import Any

from catlass_py._support.source import refusal
from catlass_py.epilogue.tracing.language.expressions import Expr, Input, Operation, Take
from catlass_py.epilogue.tracing.language.operations import is_whole
from catlass_py.epilogue.tracing.language.torch_types import convert, type_of
from catlass_py.epilogue.tracing.language.values import Value
from catlass_py.errors import ArgumentError, UnsupportedError


class OutsideWriteError(UnsupportedError, TypeError):
    """Torch answers a TypeError in `tensor += x` by trying `tensor + x`, which can be traced."""


def overwrite(target: Any, result: Any, name: str) -> Any:
    """`target`, now holding `result`. Whatever shared its memory can no longer be used."""
    if not isinstance(target, Value) or _is_input(target):
        raise refusal(
            OutsideWriteError,
            f"{name} would change a tensor that the fused function was given or holds",
            "Return the result of the form that is not in place; out= can write it there.",
        )
    dtype = type_of(target)
    if result.shape != target.shape or (is_whole(dtype) and not is_whole(type_of(result))):
        problem = f"{name} cannot put {type_of(result)} {result.shape} into {dtype} {target.shape}"
        raise refusal(ArgumentError, problem)
    result = convert(result, dtype)
    content, element_type = result.content, result.element_type
    _retire(target)
    target.content, target.element_type, target.trace = content, element_type, result.trace
    return target


def _is_input(value: Value) -> bool:
    """The accumulator, which is the first input, is the function's own."""
    while value.view_of:
        value = value.view_of[0]
    content = None if value.is_retired else value.content
    if not value.trace or not isinstance(content, Expr) or not isinstance(content.op, Input):
        return False
    return value.origin == content.op.name != value.trace.taken[0]


def _retire(value: Value) -> None:
    """Takes the content from a value, its views, and what it is a view of."""
    _retire_with_views(value)
    while value.view_of:
        base, taken = value.view_of
        if not base.is_retired:
            del base.content
        for view in base.live_views():
            if view is not value and view.view_of and not _are_apart(taken, view.view_of[1]):
                _retire_with_views(view)
        value = base


def _retire_with_views(value: Value) -> None:
    if not value.is_retired:
        del value.content
    for view in value.live_views():
        _retire_with_views(view)


def _are_apart(first: Operation, second: Operation) -> bool:
    if not isinstance(first, Take) or not isinstance(second, Take):
        return False
    return any(
        x.axis == y.axis
        and {x.start + x.step * at for at in range(x.extent)}.isdisjoint(
            y.start + y.step * at for at in range(y.extent)
        )
        for x, y in zip(first.axes, second.axes, strict=True)
    )
