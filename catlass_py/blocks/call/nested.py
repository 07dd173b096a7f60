"""CATLASS's nested `Arguments`, written as tuples."""

from __future__ import annotations

from catlass_py.epilogue.graph.visitors import Composite, Visitor
from catlass_py.errors import ArgumentError


def split_nested(visitor: Visitor, evg_args: object) -> dict[int, object]:
    """The entry of each node, by member. `()` and None give nothing, to a node or a whole graph."""
    entries: dict[int, object] = {}
    # A place is its index and its parent's place: spelling every path would be quadratic.
    stack: list[tuple[Visitor, int, object, object]] = [(visitor, 0, evg_args, None)]
    while stack:
        member, first, entry, place = stack.pop()
        if entry is None or (isinstance(entry, (tuple, list)) and not entry):
            continue
        if not isinstance(member, Composite):
            entries[first] = entry
            continue
        if not isinstance(entry, (tuple, list)) or len(entry) != len(member.members):
            got = f"{len(entry)}" if isinstance(entry, (tuple, list)) else type(entry).__name__
            raise ArgumentError(
                f"{_spell(place)} must be a tuple of {len(member.members)} entries, got {got}. "
                f"They are for: {', '.join(map(str, member.members))}. "
                "A tree lists its children first, then the parent."
            )
        for index, (inner, start) in enumerate(member.placed(first)):
            stack.append((inner, start, entry[index], (index, place)))
    return entries


def _spell(place: object) -> str:
    indices = []
    while isinstance(place, tuple):
        index, place = place
        indices.append(f"[{index}]")
    return "evg_args" + "".join(reversed(indices))
