"""Epilogue graphs: ops, nodes, the two kinds of visitor, and their plan in UB."""

from catlass_py.epilogue import ops
from catlass_py.epilogue.compute.compute_fn import ComputeFn
from catlass_py.epilogue.compute.scalar import Scalar
from catlass_py.epilogue.contract import (
    Callbacks,
    ProblemShape,
    Resource,
    TileView,
    VisitorImpl,
    VisitStage,
)
from catlass_py.epilogue.graph.ub_plan import plan_ub
from catlass_py.epilogue.graph.visitors import TopologicalVisitor, TreeVisitor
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

__all__ = [
    "Callbacks",
    "ComputeFn",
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
