"""Plan: everything about a call that can be known without its data."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from catlass_py._support.integers import round_up
from catlass_py._support.text import counted
from catlass_py.blocks.plan.block_mmad import BlockMmad
from catlass_py.blocks.plan.report import as_html, as_text, headline
from catlass_py.codegen.cpp import KernelSpec, write_cpp
from catlass_py.codegen.dot import write_dot
from catlass_py.device.arch import Arch
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.cube import BLOCK_BYTES, Operands
from catlass_py.device.formats import DType
from catlass_py.device.layouts import DENSE, Layout
from catlass_py.epilogue.contract import ProblemShape
from catlass_py.epilogue.graph.graph import Graph
from catlass_py.epilogue.graph.ub_plan import UbPlan
from catlass_py.errors import Finding
from catlass_py.scheduler.schedule import Schedule


@attrs.frozen(eq=False, kw_only=True, repr=False)
class Plan:
    """A checked kernel for one set of shapes and types, from `Gemm.plan`. Print it to read it."""

    graph: Graph
    """The nodes, with the call's scalars in their ops."""
    ub: UbPlan
    schedule: Schedule
    backend: str
    """`llvm` or `numpy`: what runs the epilogue."""
    findings: tuple[Finding, ...]
    """Warnings and notes. Anything worse was raised."""
    outputs: tuple[TensorSpec, ...]
    batch: tuple[int, ...]
    """The leading axes. Each item is one launch of the kernel."""
    problem_shape: ProblemShape
    mmad: BlockMmad
    c_type: DType
    """The type in which the cube hands C to the epilogue."""
    node_workspace_sizes: tuple[int, ...]
    scheduler_is_default: bool
    layout_a: Layout = DENSE
    """How A lies in memory: its `order`, and its `leading` dimension if it has gaps."""
    layout_b: Layout = DENSE
    tensor_layouts: Mapping[int, Layout] = attrs.field(factory=dict)
    """The same for each tensor that the call gave a node, by member."""

    @property
    def arch(self) -> Arch:
        """The chip."""
        return self.mmad.arch

    @property
    def operands(self) -> Operands:
        """The types of A and B."""
        return self.mmad.operands

    @property
    def acc_in_ub(self) -> bool:
        """Whether the cube writes C straight into UB."""
        return self.mmad.acc_in_ub

    @property
    def m(self) -> int:
        """Rows of the result."""
        return self.problem_shape.m

    @property
    def n(self) -> int:
        """Columns of the result: half those of B if the epilogue is gated."""
        return self.problem_shape.n

    @property
    def k(self) -> int:
        """The depth of the product."""
        return self.problem_shape.k

    @property
    def workspace_size(self) -> int:
        """Bytes of GM scratch for a launch: C on the GM path, partial sums, then the nodes' own."""
        elements = 0 if self.acc_in_ub else self.m * self.n * self.c_type.itemsize
        partials = self.schedule.partial_elements * self.operands.accumulator.itemsize
        kernel = (elements + partials) * self.operands.b_panels
        graph = sum(round_up(size, BLOCK_BYTES) for size in self.node_workspace_sizes)
        # CATLASS leaves the graph's part unaligned: hazard H10.
        return round_up(kernel, BLOCK_BYTES) + graph if graph else kernel

    def to_cpp(self) -> str:
        """The kernel as CATLASS C++: its ops, graph type, aliases and `MakeArguments`.

        With no chosen scheduler it has the identity swizzle. Raises `UnsupportedError`, naming
        the node, scheduler or feature that CATLASS's visitor kernels lack.
        """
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
