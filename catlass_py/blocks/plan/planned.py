"""Everything about a call that can be known without its data."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from catlass_py._support.integers import round_up
from catlass_py.blocks.plan.block_mmad import BlockMmad
from catlass_py.device.arch import A2, Arch
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.cube import BLOCK_BYTES, Operands
from catlass_py.device.feeding import workspace_of
from catlass_py.device.formats import DType, Number
from catlass_py.device.layouts import DENSE, Layout
from catlass_py.epilogue.contract import ProblemShape
from catlass_py.epilogue.graph.graph import Graph
from catlass_py.epilogue.graph.ub_plan import UbPlan
from catlass_py.epilogue.meaning.maps import Source
from catlass_py.errors import Finding
from catlass_py.scheduler.schedule import Schedule


@attrs.frozen(eq=False, kw_only=True, repr=False)
class Planned:
    """The facts of a `Plan`."""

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
    """The leading axes. Each item is one launch of the kernel, unless they are groups along K."""
    depths: tuple[int, ...] | None = None
    """If groups divide K, the share of each."""
    problems: tuple[Planned, ...] = ()
    """For a list, each problem's part of the launch. The fields here then describe the whole:
    the largest extents, all outputs in turn, and the graph of the problem that takes most UB."""
    problem_shape: ProblemShape
    mmad: BlockMmad
    c_type: DType
    """The type in which the cube hands C to the epilogue."""
    node_workspace_sizes: tuple[int, ...]
    scheduler_is_default: bool
    graph_for_export: Graph | None = None
    """With no epilogue, `graph` stores the buffer that it loads, which races on a device."""
    has_epilogue: bool = True
    """False for a bare `Gemm`, whose cube writes the result itself."""
    asked_length: int | None = None
    """The `compute_length` that was given, if one was."""
    named: Mapping[str, TensorSpec | Number] = attrs.field(factory=dict)
    """The epilogue's arguments by name, as the call gave them."""
    is_traced: bool = False
    """Whether the epilogue is a function, and not a visitor."""
    layout_a: Layout = DENSE
    """How A lies in memory: its `order`, and its `leading` dimension if it has gaps."""
    layout_b: Layout = DENSE
    scale_blocks: tuple[tuple[int, ...] | None, ...] = (None, None)
    """For A and for B, the rows and columns that share a scale which applies after the cube."""
    tensor_layouts: Mapping[Source, Layout] = attrs.field(factory=dict)
    """The layout of each tensor that the call gave a node."""
    operand_shapes: tuple[tuple[int, ...], ...] = ()
    """Those of A and B, with their leading axes."""
    inputs: Mapping[Source, TensorSpec] = attrs.field(factory=dict)
    """The tensors that the call gave nodes."""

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
    def passes(self) -> int:
        """How often the kernel goes over the result, with a barrier of all cores in between."""
        return max(len(each.ub.arrangement.passes) for each in self.problems or (self,))

    @property
    def rows(self) -> int:
        """The rows that are computed: all of M, or those that the groups cover."""
        return self.m if self.schedule.groups is None else sum(self.schedule.groups)

    @property
    def workspace_size(self) -> int:
        """Bytes of GM scratch for a launch.

        They hold C on the GM path, partial sums, on A2 the tiles of a prologue or the products
        that await their scales, and then what the nodes ask for.
        """
        shared = workspace_of(self.operands, self.mmad.tile, self.arch, self.schedule.cores)
        *others, last = (each._own_workspace for each in self.problems or (self,))
        return shared + sum(round_up(size, BLOCK_BYTES) for size in others) + last

    @property
    def _own_workspace(self) -> int:
        """What no other problem of the launch can share."""
        # The cube runs ahead of the epilogue, so no two groups can share an area.
        count = 1 if self.depths is None else len(self.depths)
        sums_in_ub = self.operands.scale_depth and self.arch.family != A2 and self.passes == 1
        in_ub = self.acc_in_ub or sums_in_ub
        elements = 0 if in_ub else count * self.m * self.n * self.c_type.itemsize
        partials = self.schedule.partial_elements * self.operands.accumulator.itemsize
        kernel = (elements + partials) * self.operands.b_panels
        graph = count * sum(round_up(size, BLOCK_BYTES) for size in self.node_workspace_sizes)
        # CATLASS leaves the graph's part unaligned: hazard H10.
        return round_up(kernel, BLOCK_BYTES) + graph if graph else kernel
