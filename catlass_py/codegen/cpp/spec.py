"""What an export needs of a plan, and what it gives back."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import attrs

from catlass_py.device.arch import Arch
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.cube import Operands
from catlass_py.device.formats import DType, Format
from catlass_py.device.layouts import Layout
from catlass_py.epilogue.graph.graph import Graph
from catlass_py.epilogue.graph.ub_plan import UbPlan
from catlass_py.epilogue.meaning.maps import Source
from catlass_py.errors import Finding
from catlass_py.scheduler.schedule import Schedule


@attrs.frozen(kw_only=True)
class KernelSpec:
    """The fields are those of a plan."""

    graph: Graph
    arch: Arch
    operands: Operands
    c_type: DType
    acc_in_ub: bool
    ub: UbPlan
    layout_a: Layout
    layout_b: Layout
    operand_shapes: tuple[tuple[int, ...], ...]
    scale_blocks: tuple[tuple[int, ...] | None, ...]
    tensor_layouts: Mapping[Source, Layout]
    inputs: Mapping[Source, TensorSpec]
    outputs: tuple[TensorSpec, ...]
    batch: tuple[int, ...]
    depths: tuple[int, ...] | None
    m: int
    n: int
    k: int
    schedule: Schedule
    scheduler_is_default: bool
    findings: tuple[Finding, ...]

    @property
    def groups(self) -> tuple[int, ...] | None:
        """The rows of each group, or along K its depth."""
        return self.schedule.groups if self.depths is None else self.depths


class Buffer(NamedTuple):
    """The memory behind one pointer. Leading axes are matrices one after another."""

    parameter: str
    role: Literal["a", "b", "a_scales", "b_scales", "groups", "input", "output", "tables"]
    """`groups` is cumulative. `tables` is the text's array `kernelTables`."""
    source: Source | None
    shape: tuple[int, ...]
    """As the plan has it. Scales have an element for each block of their operand."""
    format: Format
    layout: Layout
    """As the kernel takes it. Scales have the order of their operand, and MX's come in pairs."""
    leading: str | None = None
    """The parameter that holds its leading dimension, unless it is dense."""
    output: int | None = None
    """Its place among the plan's outputs. An input has one if a node writes it in place."""


class Export(NamedTuple):
    """`text` defines `MatmulAdapter` and `MakeArguments(m, n, k, ...)`, which takes the buffers."""

    text: str
    buffers: tuple[Buffer, ...]
    cores: int
    shape: tuple[int, int, int]
    headers: Mapping[str, Path]
    """The files of our own that it includes, by their include paths."""
