"""Plan: a planned call, and the ways to show it."""

from __future__ import annotations

import attrs

from catlass_py._support.text import counted
from catlass_py.blocks.plan.planned import Planned
from catlass_py.blocks.plan.report import as_html, as_text, headline
from catlass_py.codegen.cpp import KernelSpec, export_of
from catlass_py.codegen.cpp.export import Export
from catlass_py.codegen.dot import write_dot


@attrs.frozen(eq=False, kw_only=True, repr=False)
class Plan(Planned):
    """A checked kernel for one set of shapes and types, from `Gemm.plan`. Print it to read it."""

    def to_cpp(self) -> str:
        """The kernel as C++: its ops, its nodes, its aliases and `MakeArguments`.

        It uses CATLASS's own kernel where that suffices, and else ours, whose headers `export`
        writes. Raises `UnsupportedError`, naming what cannot be exported.
        """
        return export_of_plan(self).text

    def to_dot(self) -> str:
        """The graph for Graphviz, with each node's type and bytes of UB."""
        return write_dot(self.graph, self.ub)

    def __str__(self) -> str:
        return as_text(self)

    def __repr__(self) -> str:
        return f"<Plan of {counted(len(self.graph), 'node')} for {headline(self)}>"

    def _repr_html_(self) -> str:
        return as_html(self)


def export_of_plan(plan: Planned) -> Export:
    """The kernel's text, with what a host must know to launch it."""
    return export_of(KernelSpec(**{x: getattr(plan, x) for x in attrs.fields_dict(KernelSpec)}))
