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
