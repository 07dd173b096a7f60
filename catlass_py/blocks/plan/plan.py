"""Plan: a planned call, and the ways to show it."""

from __future__ import annotations

import attrs

from catlass_py._support.text import counted
from catlass_py.blocks.plan.planned import Planned
from catlass_py.blocks.plan.report import as_html, as_text, headline
from catlass_py.codegen.cpp import KernelSpec, write_cpp
from catlass_py.codegen.cpp.spelling import cannot_export
from catlass_py.codegen.dot import write_dot


@attrs.frozen(eq=False, kw_only=True, repr=False)
class Plan(Planned):
    """A checked kernel for one set of shapes and types, from `Gemm.plan`. Print it to read it."""

    def to_cpp(self) -> str:
        """The kernel as CATLASS C++: its ops, graph type, aliases and `MakeArguments`.

        With no chosen scheduler it has the identity swizzle. Raises `UnsupportedError`, naming
        the node, scheduler or feature that CATLASS's visitor kernels lack.
        """
        if self.schedule.shapes is not None:
            what = "a list of shapes" if self.problems else 'groups along K (group_axis="k")'
            raise cannot_export(
                what, "CATLASS's visitor kernels run one matmul. Export one problem with Gemm."
            )
        spec = KernelSpec(
            graph=self.graph,
            arch=self.arch,
            operands=self.operands,
            c_type=self.c_type,
            acc_in_ub=self.acc_in_ub,
            ub=self.ub,
            layout_a=self.layout_a,
            layout_b=self.layout_b,
            tensor_layouts=self.tensor_layouts,
            batch=self.batch,
            schedule=self.schedule,
            scheduler_is_default=self.scheduler_is_default,
            findings=self.findings,
        )
        return write_cpp(spec)

    def to_dot(self) -> str:
        """The graph for Graphviz, with each node's type and bytes of UB."""
        return write_dot(self.graph, self.ub)

    def __str__(self) -> str:
        return as_text(self)

    def __repr__(self) -> str:
        return f"<Plan of {counted(len(self.graph), 'node')} for {headline(self)}>"

    def _repr_html_(self) -> str:
        return as_html(self)
