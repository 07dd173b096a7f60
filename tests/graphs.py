"""Short ways to write graphs and operands, and the three paths that every result is tested on."""

import json
from pathlib import Path

import numpy as np
import pytest

from catlass_py.epilogue import (
    TopologicalVisitor,
    TreeVisitor,
    VisitorAccLoad,
    VisitorAuxLoad,
    VisitorAuxStore,
    VisitorCast,
    VisitorCompute,
    VisitorRowBroadcast,
    ops,
)

PATHS = {
    "checked": {"mode": "checked"},
    "numpy": {"backend": "numpy"},
    "llvm": {"backend": "llvm"},
}
on_every_path = pytest.mark.parametrize("path", PATHS.values(), ids=PATHS)

REFERENCE = [
    json.loads(line) for line in (Path(__file__).parent / "data/evg.jsonl").read_text().splitlines()
]


def acc(dtype="float32", **options):
    return VisitorAccLoad(dtype, **options)


def aux(name="x", dtype="float32", **options):
    return VisitorAuxLoad(dtype, name=name, **options)


def row(name="bias", dtype="float32", **options):
    return VisitorRowBroadcast(dtype, name=name, **options)


def compute(op, *children, dtype="float32"):
    return TreeVisitor(VisitorCompute(op, dtype), *children)


def store(child, dtype="float32", **options):
    return TreeVisitor(VisitorAuxStore(dtype, **options), child)


def from_reference(entry):
    """The visitor of a `graph` in evg.jsonl. Its one tensor input, if any, is named `x`."""
    if "tree" in entry:
        return TreeVisitor(*map(from_reference, entry["tree"]))
    if "topo" in entry:
        return TopologicalVisitor(
            entry["topo"]["edges"], *map(from_reference, entry["topo"]["ops"])
        )
    if entry["node"] == "Compute":
        return VisitorCompute(getattr(ops, entry["fn"])(*entry["scalars"]), entry["dtype"])
    if entry["node"] == "Cast":
        return VisitorCast(entry["to"], entry["from"])
    if entry["node"] in ("AuxLoad", "RowBroadcast"):
        return {"AuxLoad": aux, "RowBroadcast": row}[entry["node"]]("x", entry["dtype"])
    return {"AccLoad": VisitorAccLoad, "AuxStore": VisitorAuxStore}[entry["node"]](entry["dtype"])


def whole_numbers(*shape, dtype="float32", seed=0):
    """Small integers, whose products sum exactly in any order."""
    return np.random.default_rng([seed, *shape]).integers(-4, 5, shape).astype(dtype)


def operands(m, n, k, dtype="float32"):
    """A, B and their exact product in float64."""
    a, b = whole_numbers(m, k, dtype=dtype, seed=1), whole_numbers(k, n, dtype=dtype, seed=2)
    return a, b, a.astype(np.float64) @ b.astype(np.float64)
