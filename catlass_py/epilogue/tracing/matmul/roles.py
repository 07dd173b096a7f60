"""Which axes of a value run over the batch, over the rows, and within a row.

An axis of the batch or the rows has its place among (*batch, M), counted from the end. So the rows
are -1. Every other axis is `COLUMNS`. An axis of extent 1 may have no role yet.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from catlass_py.epilogue.tracing.language.expressions import (
    Expr,
    Gather,
    Join,
    Reduce,
    Reshape,
    Scatter,
    Take,
)
from catlass_py.errors import UnsupportedError

COLUMNS, ROWS = 0, -1


class Named(NamedTuple):
    """The role of a table's rows, which the input `rows` names. Its own axes have `roles`."""

    rows: Expr
    roles: tuple[Role, ...]
    extent: int


Role: TypeAlias = "int | Named | None"
Roles: TypeAlias = tuple[Role, ...]


def across_rows(expr: Expr) -> UnsupportedError:
    shapes = " and ".join(str(each.shape) for each in expr.operands if each.shape)
    mend = "A vector core sees only its own rows, so slice, reshape and join within a row."
    if not isinstance(expr.op, (Take, Reshape, Join, Gather, Reduce)):
        mend = "To broadcast a reduction back, give it keepdims=True."
    return UnsupportedError(
        f"This operation on {shapes} moves elements across rows or batch items. {mend}"
        f"{expr.citation}",
        line=expr.line,
    )


def column_shape(shape: tuple[int, ...], roles: Roles) -> tuple[int, ...]:
    """The shape of one row, with all its axes."""
    return tuple([1 if role else extent for extent, role in zip(shape, roles, strict=True)])


def lead_extents(shape: tuple[int, ...], roles: Roles) -> tuple[int, ...]:
    """The extents along (*batch, M). They start at the first that is not 1, or at the rows."""
    extents = {role: x for x, role in zip(shape, roles, strict=True) if role and x != 1}
    first = min([ROWS, *(role for role in extents if isinstance(role, int))])
    return tuple(extents.get(role, 1) for role in range(first, 0))


def in_their_order(expr: Expr, shape: tuple[int, ...], roles: Roles) -> Roles:
    """The roles, if the batch comes before the rows, and those before the columns."""
    used = (role or COLUMNS for role, extent in zip(roles, shape, strict=True) if extent != 1)
    ranks = [ROWS if isinstance(role, Named) else role for role in used]
    if any((x >= y and x != COLUMNS) or y < x for x, y in itertools.pairwise(ranks)):
        raise across_rows(expr)
    return roles


def settled(roles: Roles, shape: tuple[int, ...], m: int) -> Roles:
    """With the likeliest role for each axis that needs one."""
    known = [
        None if x == ROWS and extent not in (1, m) else x
        for x, extent in zip(roles, shape, strict=True)
    ]
    after: Role = None
    for at in reversed(range(len(shape))):
        if known[at] is None and after and isinstance(after, int):
            known[at] = after - 1  # Before the rows or a batch axis comes the next batch axis.
        elif known[at] is None:
            before = [role for role in known[:at] if role is not None]
            is_free = at < len(shape) - 1 and all(isinstance(x, int) and x < ROWS for x in before)
            fits_rows = shape[at] == m or (shape[at] == 1 and m not in shape[:at])
            known[at] = ROWS if is_free and fits_rows else COLUMNS
        after = known[at]
    return tuple(known)


def reshaped(roles: Roles, old: tuple[int, ...], new: tuple[int, ...]) -> Roles | None:
    """The roles after a reshape, or None if it cuts or merges rows."""
    count = max((at + 1 for at, role in enumerate(roles) if role), default=0)
    kept: list[Role] = []
    for role, extent in zip(roles[:count], old, strict=False):
        while extent != 1 and new[len(kept) :][:1] == (1,):
            kept.append(None)
        if new[len(kept) :][:1] == (extent,):
            kept.append(role or None)
        elif extent != 1:
            return None
    rest = new[len(kept) :]
    units = len(list(itertools.takewhile(lambda extent: extent == 1, rest)))
    return (*kept, *[None] * units, *[COLUMNS] * (len(rest) - units))


def roles_from(acc: Expr, expressions: Sequence[Expr], m: int) -> dict[Expr, Roles]:
    """The roles of every value that depends on the accumulator. The others take any."""
    found: dict[Expr, Roles] = {acc: (*range(1 - len(acc.shape), 0), COLUMNS)}
    for expr in expressions:
        if given := [(each.shape, found[each]) for each in expr.operands if each in found]:
            found[expr] = in_their_order(expr, expr.shape, _roles_of(expr, given, m))
    return found


def _roles_of(expr: Expr, given: Sequence[tuple[tuple[int, ...], Roles]], m: int) -> Roles:
    shape, roles = given[0]
    match expr.op:
        case Reduce():
            return roles if expr.op.keep == 1 else (*roles[:-1], COLUMNS)
        case Reshape():
            if (after := reshaped(roles, shape, expr.shape)) is None:
                raise across_rows(expr)
            return after
        case Take(axes):
            if any(roles[x.axis] and shape[x.axis] not in (1, x.extent) for x in axes):
                raise across_rows(expr)
            return _filled(tuple(roles[each.axis] for each in axes), expr.shape, m)
        case Gather():
            raise UnsupportedError(
                "In table[rows], both must be inputs: the accumulator's other rows are with other "
                f"cores.{expr.citation}",
                line=expr.line,
            )
        case Scatter():
            return (None,) * len(expr.shape)
    merged: list[Role] = []
    for at in range(-len(expr.shape), 0):
        each = [(shape[at], roles[at]) for shape, roles in given if len(shape) >= -at]
        firm = {role for extent, role in each if extent != 1}
        is_joined = isinstance(expr.op, Join) and expr.op.axis == at
        if len(firm) > 1 or (is_joined and any(firm)):
            raise across_rows(expr)
        loose = (role for _, role in each if role is not None)
        merged.append(COLUMNS if is_joined else firm.pop() if firm else next(loose, None))
    return _filled(tuple(merged), expr.shape, m)


def _filled(roles: Roles, shape: tuple[int, ...], m: int) -> Roles:
    """Axes of extent 1 stay as open as they were."""
    every = zip(roles, settled(roles, shape, m), shape, strict=True)
    return tuple([old if extent == 1 else new for old, new, extent in every])
