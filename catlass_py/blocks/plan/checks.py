"""Every check of a call's shapes, types and capacities, ending in a `Plan`."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import attrs

from catlass_py.blocks.call.arguments import Arguments, Interface
from catlass_py.blocks.call.operands import Product, scale_block, spec_of
from catlass_py.blocks.call.options import Options
from catlass_py.blocks.plan.block_mmad import BlockMmad
from catlass_py.blocks.plan.plan import Plan
from catlass_py.blocks.plan.tensors import ask_nodes, check_tensors, output_spec
from catlass_py.blocks.plan.tiling import Tiling, with_ub
from catlass_py.codegen.backends import resolve_backend
from catlass_py.device.arch import SUB_BLOCKS, core_count
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.cube import SCALE_GROUP
from catlass_py.device.formats import BFLOAT16, FLOAT16, DType
from catlass_py.device.headroom import Headroom
from catlass_py.device.layouts import layout_of
from catlass_py.epilogue.contract import ProblemShape
from catlass_py.epilogue.graph.graph import Graph, Output
from catlass_py.epilogue.graph.review import review
from catlass_py.epilogue.meaning.forms import Apply
from catlass_py.epilogue.meaning.maps import ACCUMULATOR, Source
from catlass_py.errors import ArgumentError, Finding, GraphError
from catlass_py.scheduler.problem import Problem


def problem_of(
    options: Options, product: Product, graph: Graph, groups: tuple[int, ...] | None
) -> Problem:
    """What the scheduler is asked to cover."""
    if product.n % graph.b_panels:
        raise ArgumentError(f"A gated epilogue splits N in two, but N is {product.n}.")
    if groups is not None and len(groups) != product.group_count:
        raise ArgumentError(
            f"groups has {len(groups)} entries, but b has {product.group_count} matrices."
        )
    m, n, depths = product.m, product.n // graph.b_panels, product.depths
    return Problem(
        shape=(m, n, product.k if depths is None else max(depths, default=0)),
        operands=attrs.evolve(product.operands, b_panels=graph.b_panels),
        arch=options.arch,
        cores=core_count(options.cores, options.arch),
        acc_in_ub=options.acc_in_ub,
        groups=groups,
        shapes=None if depths is None else tuple((m, n, k) for k in depths),
    )


def make_plan(
    options: Options,
    product: Product,
    problem: Problem,
    interface: Interface,
    arguments: Arguments,
    tiling: Tiling,
) -> Plan:
    m, n, _ = problem.shape
    shape = ProblemShape(m, n, product.k, problem.cores * SUB_BLOCKS, product.group_count)
    batch = check_tensors(interface, arguments, shape, product.batch)
    if product.depths is not None and batch != product.batch:
        raise ArgumentError(
            f"With groups along K, inputs must broadcast to {product.accumulator.shape}, which is "
            f"(G, M, N); but they bring the leading axes {batch}."
        )
    graph = interface.graph
    graph = (graph.overridden(arguments.overrides) if arguments.overrides else graph).bind(
        arguments.scalars
    )
    c_type = _c_type(graph, product)
    findings = review(graph, options.arch, acc_in_ub=options.acc_in_ub)
    schedule, ub = tiling
    mmad = BlockMmad(schedule.cube_tile, problem.operands, options.arch, options.acc_in_ub)
    uses = (use for _, form in graph.meaning.each(Apply) for use in form.program.uses)
    if not Headroom.of(uses, options.arch).uses <= ub.headroom.uses:
        # The call's scalars have led an op to instructions that the UB has no room for.
        ub = with_ub(options, problem.operands, schedule, graph).ub
    backend = resolve_backend(options.backend)
    specs = [output_spec(interface, arguments, each, shape) for each in graph.outputs]
    return Plan(
        graph=graph,
        ub=ub,
        schedule=schedule,
        backend="numpy" if options.mode == "checked" or graph.meaning.is_opaque else backend,
        findings=(() if options.epilogue is None else findings + ub.findings)
        + (*_notes(product, c_type), *options.arch.notes),
        outputs=tuple(map(functools.partial(_with_batch, graph, batch), graph.outputs, specs)),
        batch=batch,
        depths=product.depths,
        problem_shape=shape,
        mmad=mmad,
        c_type=c_type,
        node_workspace_sizes=ask_nodes(interface, graph, arguments, shape, batch),
        scheduler_is_default=options.scheduler is None,
        has_epilogue=options.epilogue is not None,
        asked_length=options.compute_length,
    )


def with_layouts(plan: Plan, a: object, b: object, arguments: Arguments) -> Plan:
    """The plan with the layouts of a call's tensors. No engine needs them, so none is cached."""
    tensors: dict[Source, object] = dict(arguments.tensors)
    for index, destination in arguments.destinations.items():
        tensors |= dict.fromkeys(plan.graph.outputs[index].targets, destination)
    return attrs.evolve(
        plan,
        operand_shapes=(spec_of(a, "a").shape, spec_of(b, "b").shape),
        inputs={at: TensorSpec(x.shape, x.dtype) for at, x in arguments.tensors.items()},
        layout_a=layout_of(a, "a"),
        layout_b=layout_of(b, "b"),
        scale_blocks=(scale_block(a), scale_block(b)),
        tensor_layouts={
            at: layout_of(each, plan.graph.label(at.member)) for at, each in tensors.items()
        },
    )


def _c_type(graph: Graph, product: Product) -> DType:
    """An AccLoad converts nothing, but Fixpipe can round C to the operands' own 16-bit type."""
    accumulator, stored = product.operands.accumulator, product.operands.a.dtype
    loads = [form for form in graph.meaning.accesses if form.source == ACCUMULATOR]
    narrows = stored in (FLOAT16, BFLOAT16) and {form.dtype for form in loads} == {stored}
    c_type = stored if narrows else accumulator
    for form in loads:
        if form.dtype != c_type:
            raise GraphError(
                f"{graph.nodes[form.member]} is {form.dtype}, but {product.operands.a} operands "
                f'accumulate in {accumulator}. Use VisitorAccLoad("{accumulator}") and a '
                "VisitorCast.",
                rule="H6",
                expected=accumulator,
                got=form.dtype,
            )
    return c_type


def _notes(product: Product, c_type: DType) -> Iterator[Finding]:
    if c_type != product.operands.accumulator:
        yield Finding("note", "cast", f"Fixpipe rounds C to {c_type} before the epilogue sees it.")
    if product.operands.mx and product.k % SCALE_GROUP:
        yield Finding("note", "MX", f"A device pads K ({product.k}) to a multiple of 64 for MX.")


def _with_batch(
    graph: Graph, batch: tuple[int, ...], output: Output, spec: TensorSpec
) -> TensorSpec:
    write = graph.write_of(output)
    if output.shape is not None:
        return TensorSpec(output.shape, spec.format)
    if write and write.base:
        return spec
    if write and write.map.shared_axes:
        batch = write.map.shared(batch) if spec.ndim == 2 else ()
    return TensorSpec(batch + spec.shape, spec.format)
