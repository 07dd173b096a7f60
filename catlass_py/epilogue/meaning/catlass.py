"""Which of CATLASS's own nodes does the work of a form."""

from __future__ import annotations

from catlass_py.epilogue.meaning.forms import Apply, Convert, Form, Read, Write
from catlass_py.epilogue.meaning.maps import ACCUMULATOR, FIRST, OWN, IndexMap


def catlass_node(form: Form) -> str | None:
    """Its name, or None if CATLASS has none. A half is the kernel's business, not the node's."""
    match form:
        case Apply():
            return "VisitorCompute"
        case Convert(keeps_bits=False):
            return "VisitorCast"
        case Read(source=source) | Write(source=source) if source.is_total or _is_part(form):
            return None
        case Read(source=source) if source == ACCUMULATOR:
            return "VisitorAccLoad"
        case Read(map=IndexMap(row=row, stride=1)):
            return {OWN: "VisitorAuxLoad", FIRST: "VisitorRowBroadcast"}.get(row)
        case Write(map=IndexMap(row=row, stride=1), combine=None) if row == OWN:
            return "VisitorAuxStore"
    return None


def _is_part(form: Read | Write) -> bool:
    return form.extent != form.width * (1 if form.map.half is None else 2)
