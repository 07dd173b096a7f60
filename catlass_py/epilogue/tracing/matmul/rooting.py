"""Gives a graph with several ends the one root that CATLASS asks for, at the least cost in UB.

Only what the root reaches runs. So every other end becomes an extra input of a node that ignores
it: a leaf, or else an op of the same type. If no choice of root allows that, a spare leaf is the
root, which costs a buffer.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import attrs

from catlass_py.device.formats import as_element_type
from catlass_py.epilogue.contract import VisitorImpl
from catlass_py.epilogue.graph.folding import Chain, Link, Wired
from catlass_py.epilogue.graph.visitors import TopologicalVisitor
from catlass_py.epilogue.nodes import VisitorCompute, VisitorReduce
from catlass_py.epilogue.nodes.traced import Ends, Traced

_MOST_ENDS_SEARCHED = 16


def with_one_root(members: Mapping[int, Wired], spare: VisitorImpl) -> TopologicalVisitor:
    """The members as a list whose last op reaches them all."""
    read = {operand for _, operands in members.values() for operand in operands}
    ends = [member for member in members if member not in read]
    if len(ends) > 1 and any(isinstance(node, Traced) for node, _ in members.values()):
        # CATLASS's own kernels cannot run such a graph anyway.
        first, *others = (as_element_type(members[end].node.element_output) for end in ends)
        root = max(members) + 1
        return _as_list({**members, root: Wired(Ends(first, tuple(others)), tuple(ends))}, root)
    for root in reversed(ends if len(ends) <= _MOST_ENDS_SEARCHED else ()):
        if joined := _join(members, root, [end for end in ends if end != root]):
            return _as_list(joined, root)
    root = max(members) + 1
    return _as_list({**members, root: Wired(spare, tuple(ends))}, root)


def _join(members: Mapping[int, Wired], root: int, ends: Sequence[int]) -> dict[int, Wired] | None:
    """`members` with each end hung below the root, or None if some end finds no place."""
    joined, waiting = dict(members), list(ends)
    while waiting:
        reached = _reached_from(joined, root)
        for end in waiting:
            # A node that the end depends on cannot also wait for it.
            free = reached - _reached_from(joined, end)
            if (host := _host(joined, free, joined[end].node)) is not None:
                joined[host] = _with_ignored_input(joined[host], end)
                waiting.remove(end)
                break
        else:
            return None
    return joined


def _reached_from(members: Mapping[int, Wired], start: int) -> set[int]:
    reached, stack = {start}, [start]
    while stack:
        new = set(members[stack.pop()].operands) - reached
        reached |= new
        stack.extend(new)
    return reached


def _is_leaf(node: VisitorImpl) -> bool:
    return not isinstance(node, VisitorCompute) and not node.get_input_types(1)


def _host(members: Mapping[int, Wired], free: Iterable[int], end: VisitorImpl) -> int | None:
    nodes = {member: members[member].node for member in sorted(free)}
    hosts = [member for member, node in nodes.items() if _is_leaf(node)]
    if not isinstance(end, VisitorReduce):
        hosts += [
            member
            for member, node in nodes.items()
            if isinstance(node, VisitorCompute) and node.dtype == end.element_output
        ]
    return hosts[0] if hosts else None


def _with_ignored_input(host: Wired, end: int) -> Wired:
    node, operands = host
    if isinstance(node, VisitorCompute) and not isinstance(node.op, Chain):
        node = attrs.evolve(node, op=Chain((Link(node.op, tuple(range(len(operands)))),)))
    return Wired(node, (*operands, end))


def _as_list(members: Mapping[int, Wired], root: int) -> TopologicalVisitor:
    order = [*(member for member in members if member != root), root]
    number = {member: index for index, member in enumerate(order)}
    edges = [[number[each] for each in members[member].operands] for member in order]
    return TopologicalVisitor(edges, *(members[member].node for member in order))
