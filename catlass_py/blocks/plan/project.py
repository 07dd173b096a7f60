"""Joins a plan's C++ to the files of `catlass-py run`, as the folder that `Plan.export` writes."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from catlass_py.blocks.call.arguments import input_name
from catlass_py.blocks.plan.files import (
    GROUPS,
    INPUT,
    OPERAND,
    RESULT,
    Key,
    file_names,
    groups_of,
    indices_of,
    operand_layouts,
)
from catlass_py.blocks.plan.planned import Planned
from catlass_py.codegen.cpp import KernelSpec, export_of
from catlass_py.codegen.cpp.export import Buffer, Export
from catlass_py.codegen.cpp.relayout import with_graph
from catlass_py.cpp.project.contents import Binding, Project
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.layouts import ROW
from catlass_py.scheduler.registry import is_built_in


def export_of_plan(plan: Planned) -> Export:
    """The kernel's text, with what a host must know to launch it."""
    spec = KernelSpec(**{x: getattr(plan, x) for x in attrs.fields_dict(KernelSpec)})
    if graph := plan.graph_for_export:
        layouts = dict(zip(graph.outputs[0].targets, spec.tensor_layouts.values(), strict=False))
        spec = with_graph(attrs.evolve(spec, tensor_layouts=layouts), graph)
    return export_of(spec)


def project_of(plan: Planned, epilogue: str | None = None) -> Project:
    """`epilogue` is the `FILE.py:NAME` for the README's commands, where it is known."""
    export = export_of_plan(plan)
    names = file_names(plan, "bin")
    bindings = [_bind(plan, buffer, names) for buffer in export.buffers]
    return Project(export, plan.arch, bindings, epilogue, list(_run_options(plan)))


def _bind(plan: Planned, buffer: Buffer, names: dict[Key, str]) -> Binding:
    if buffer.role == "tables":
        return Binding(buffer)
    if buffer.role == "groups":
        return Binding(buffer, names[Key(GROUPS, GROUPS)], axis="m" if plan.depths is None else "k")
    if buffer.source is None:
        return Binding(buffer, names[Key(OPERAND, buffer.role)])
    written = None if buffer.output is None else names[Key(RESULT, buffer.output)]
    if buffer.role == "output":
        return Binding(buffer, None, written)
    name = input_name(plan.graph, buffer.source)
    index = indices_of(plan).get(name)
    limits = (-index.may_skip, index.rows - 1) if index else None
    return Binding(buffer, names[Key(INPUT, name)], written, limits)


def _run_options(plan: Planned) -> Iterator[list[str]]:
    """The options with which `catlass-py run` makes this call, a line at a time."""
    (a, b), groups = map(TensorSpec, plan.operand_shapes, plan.operands.stored), groups_of(plan)
    shape = plan.m, plan.n * plan.operands.b_panels, plan.k
    flags = ["--mx"] * plan.operands.mx + ["--hf32"] * plan.operands.hf32
    yield ["--arch", plan.arch.name, "--shape", _listed(shape), "--dtype", a.format.name, *flags]
    yield from _schedule_options(plan)
    for name, layout in operand_layouts(plan).items():
        if layout != ROW:
            yield [f"--layout-{name}", layout]
    if groups is not None:
        yield ["--groups", _listed(groups), *["--group-axis", "k"] * (plan.depths is not None)]
    if a.ndim > 2:
        yield ["--a", _described(a)]
    if b.ndim > 2 + (plan.schedule.groups is not None) or b.format is not a.format:
        yield ["--b", _described(b)]
    for name, block in zip("ab", plan.scale_blocks, strict=True):
        if block:
            yield [f"--block-{name}", _listed(block)]
    for name, each in plan.named.items():
        if name not in plan.graph.captured:
            yield [
                "--input",
                f"{name}={_described(each) if isinstance(each, TensorSpec) else each}",
            ]


def _schedule_options(plan: Planned) -> Iterator[list[str]]:
    """They change no input, but `diff` looks for causes on the tiles that they give."""
    scheduler, cores = plan.schedule.scheduler, plan.schedule.cores
    if cores != plan.arch.cores:
        yield ["--cores", str(cores)]
    if plan.acc_in_ub:
        yield ["--acc-in-ub"]
    if not plan.scheduler_is_default and is_built_in(scheduler.cls):
        settings = (f"{name}={value}" for name, value in scheduler.settings)
        yield ["--scheduler", scheduler.name, "--set", *settings]


def _listed(numbers: tuple[int, ...]) -> str:
    return ",".join(map(str, numbers))


def _described(spec: TensorSpec) -> str:
    return f"{_listed(spec.shape)}:{spec.format}"
