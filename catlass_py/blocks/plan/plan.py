"""Plan: a planned call, and the ways to show it."""

from __future__ import annotations

import os
from pathlib import Path

import attrs

from catlass_py._support.text import counted
from catlass_py.blocks.plan.planned import Planned
from catlass_py.blocks.plan.project import export_of_plan, project_of
from catlass_py.blocks.plan.report import as_html, as_text, headline
from catlass_py.blocks.plan.workload import workload_of
from catlass_py.codegen.dot import write_dot
from catlass_py.cost.demand import measure
from catlass_py.cost.estimate import Estimate, estimate_of
from catlass_py.cpp.project.folder import write_project


@attrs.frozen(eq=False, kw_only=True, repr=False)
class Plan(Planned):
    """A checked kernel for one set of shapes and types, from `Gemm.plan`. Print it to read it."""

    def to_cpp(self) -> str:
        """The kernel as C++: its ops, its nodes, its aliases and `MakeArguments`.

        It uses CATLASS's own kernel where that suffices, and else ours, whose headers `export`
        writes. Raises `UnsupportedError`, naming what cannot be exported.
        """
        return export_of_plan(self).text

    def export(self, folder: str | os.PathLike[str]) -> Path:
        """Write a folder that builds: the kernel, its headers, a host main, CMake and a README.

        It is written whole or not at all. If it would replace a file that an earlier export did
        not write, or that was edited since, it raises `ArgumentError`. Gives the folder's path.
        """
        return write_project(folder, project_of(self).files())

    def estimate(self) -> Estimate:
        """The time that this very kernel would take."""
        return estimate_of(measure(self.schedule, workload_of(self)))

    def to_dot(self) -> str:
        """The graph for Graphviz, with each node's type and bytes of UB."""
        return write_dot(self.graph, self.ub)

    def __str__(self) -> str:
        return as_text(self)

    def __repr__(self) -> str:
        return f"<Plan of {counted(len(self.graph), 'node')} for {headline(self)}>"

    def _repr_html_(self) -> str:
        return as_html(self)
