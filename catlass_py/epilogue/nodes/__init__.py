"""The built-in nodes."""

from catlass_py.epilogue.nodes.compute import VisitorCast, VisitorCompute
from catlass_py.epilogue.nodes.loads import (
    VisitorAccLoad,
    VisitorAuxLoad,
    VisitorColBroadcast,
    VisitorRowBroadcast,
    VisitorScalarBroadcast,
)
from catlass_py.epilogue.nodes.outputs import VisitorAuxStore, VisitorReduce

__all__ = [
    "BUILT_IN",
    "IN_CATLASS",
    "VisitorAccLoad",
    "VisitorAuxLoad",
    "VisitorAuxStore",
    "VisitorCast",
    "VisitorColBroadcast",
    "VisitorCompute",
    "VisitorReduce",
    "VisitorRowBroadcast",
    "VisitorScalarBroadcast",
]

IN_CATLASS: frozenset[type] = frozenset(
    {
        VisitorAccLoad,
        VisitorAuxLoad,
        VisitorAuxStore,
        VisitorCast,
        VisitorCompute,
        VisitorRowBroadcast,
    }
)
BUILT_IN = IN_CATLASS | {VisitorColBroadcast, VisitorReduce, VisitorScalarBroadcast}
"""Exact types: a user's subclass may visit differently, so it counts as the user's own node."""
