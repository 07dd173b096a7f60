"""Epilogue graphs: ops, nodes, the two kinds of visitor, and their plan in UB."""

from catlass_py.epilogue import fn as fn
from catlass_py.epilogue import ops
from catlass_py.epilogue.compute.compute_fn import ComputeFn
from catlass_py.epilogue.compute.scalar import Scalar
from catlass_py.epilogue.contract import (
    ProblemShape,
    VisitorImpl,
)
from catlass_py.epilogue.graph.ub_plan import plan_ub
from catlass_py.epilogue.graph.visitors import TopologicalVisitor, TreeVisitor
from catlass_py.epilogue.meaning.builder import MeaningBuilder
from catlass_py.epilogue.meaning.maps import COLUMN, FULL, ROW, SCALAR, IndexMap
from catlass_py.epilogue.nodes import (
    VisitorAccLoad,
    VisitorAuxLoad,
    VisitorAuxStore,
    VisitorCast,
    VisitorColBroadcast,
    VisitorCompute,
    VisitorReduce,
    VisitorRowBroadcast,
    VisitorScalarBroadcast,
)
from catlass_py.epilogue.visiting import Callbacks, Resource, TileView, VisitStage

__all__ = [
    "COLUMN",
    "FULL",
    "ROW",
    "SCALAR",
    "Callbacks",
    "ComputeFn",
    "IndexMap",
    "MeaningBuilder",
    "ProblemShape",
    "Resource",
    "Scalar",
    "TileView",
    "TopologicalVisitor",
    "TreeVisitor",
    "VisitStage",
    "VisitorAccLoad",
    "VisitorAuxLoad",
    "VisitorAuxStore",
    "VisitorCast",
    "VisitorColBroadcast",
    "VisitorCompute",
    "VisitorImpl",
    "VisitorReduce",
    "VisitorRowBroadcast",
    "VisitorScalarBroadcast",
    "ops",
    "plan_ub",
]
