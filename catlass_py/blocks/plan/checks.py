"""Every check of a call's shapes, types and capacities, ending in a `Plan`."""

from __future__ import annotations

from collections.abc import Iterator

import attrs
import numpy as np

from catlass_py._support.validate import whole_number
from catlass_py.blocks.call.arguments import Arguments
from catlass_py.blocks.call.operands import Product, joint_batch
from catlass_py.blocks.call.options import Options
from catlass_py.blocks.fast.segments import as_2d
from catlass_py.blocks.plan.block_mmad import BlockMmad
from catlass_py.blocks.plan.plan import Plan
from catlass_py.codegen.backends import resolve_backend
from catlass_py.device.arch import SUB_BLOCKS, core_count
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.cube import SCALE_GROUP
from catlass_py.device.formats import BFLOAT16, FLOAT16, Array, DType
from catlass_py.device.headroom import Headroom
from catlass_py.device.layouts import layout_of, stand_in
from catlass_py.device.tensors import GlobalTensor
from catlass_py.epilogue.contract import ProblemShape
from catlass_py.epilogue.graph.graph import Graph
from catlass_py.epilogue.graph.review import review
from catlass_py.epilogue.graph.ub_plan import UbPlan, plan_ub
from catlass_py.epilogue.nodes import VisitorAccLoad, VisitorReduce
from catlass_py.epilogue.nodes.base import TensorNode
from catlass_py.errors import ArgumentError, Finding, GraphError
from catlass_py.scheduler.problem import Problem
from catlass_py.scheduler.schedule import Schedule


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
    return Problem(
        shape=(product.m, product.n // graph.b_panels, product.k),
        operands=attrs.evolve(product.operands, b_panels=graph.b_panels),
        arch=options.arch,
        cores=core_count(options.cores, options.arch),
        acc_in_ub=options.acc_in_ub,
        groups=groups,
    )


def make_plan(
    options: Options,
    product: Product,
    problem: Problem,
    graph: Graph,
    arguments: Arguments,
    ub: UbPlan,
    schedule: Schedule,
) -> Plan:
    shape = ProblemShape(*problem.shape, problem.cores * SUB_BLOCKS, product.group_count)
    batch = _check_tensors(graph, arguments, shape, product.batch)
    graph = graph.bind(arguments.scalars, arguments.overrides)
    c_type = _c_type(graph, product)
    findings = review(graph, options.arch, acc_in_ub=options.acc_in_ub)
    ub = _with_room_for(graph, ub, options)
    findings += ub.findings
    backend = resolve_backend(options.backend)
    return Plan(
        graph=graph,
        ub=ub,
        schedule=schedule,
        backend="numpy" if options.mode == "checked" or graph.has_own_nodes else backend,
        findings=(() if options.epilogue is None else findings)
        + (*_notes(product, c_type), *options.arch.notes),
        outputs=tuple(_output_spec(graph, each.members[0], shape, batch) for each in graph.outputs),
        batch=batch,
        problem_shape=shape,
        mmad=BlockMmad(schedule.cube_tile, problem.operands, options.arch, options.acc_in_ub),
        c_type=c_type,
        node_workspace_sizes=tuple(_ask_nodes(graph, arguments, shape, batch)),
        scheduler_is_default=options.scheduler is None,
    )


def with_layouts(plan: Plan, a: object, b: object, arguments: Arguments) -> Plan:
    """The plan with the layouts of a call's tensors. No engine needs them, so none is cached."""
    tensors: dict[int, object] = dict(arguments.tensors)
    for index, destination in arguments.destinations.items():
        tensors |= dict.fromkeys(plan.graph.outputs[index].members, destination)
    return attrs.evolve(
        plan,
        layout_a=layout_of(a, "a"),
        layout_b=layout_of(b, "b"),
        tensor_layouts={at: layout_of(each, plan.graph.label(at)) for at, each in tensors.items()},
    )


def _with_room_for(graph: Graph, ub: UbPlan, options: Options) -> UbPlan:
    """`ub`, unless the call's scalars have led an op to instructions that it has no room for."""
    uses = (use for _, program in graph.programs() for use in program.uses)
    if Headroom.of(uses, options.arch).uses <= ub.headroom.uses:
        return ub
    return plan_ub(
        graph, arch=options.arch, compute_length=options.compute_length, acc_in_ub=options.acc_in_ub
    )


def _c_type(graph: Graph, product: Product) -> DType:
    """An AccLoad converts nothing, but Fixpipe can round C to the operands' own 16-bit type."""
    accumulator, stored = product.operands.accumulator, product.operands.a.dtype
    loads = [node for node in graph.nodes if isinstance(node, VisitorAccLoad)]
    narrows = stored in (FLOAT16, BFLOAT16) and {node.dtype for node in loads} == {stored}
    c_type = stored if narrows else accumulator
    for node in loads:
        if node.dtype != c_type:
            raise GraphError(
                f"{node} is {node.dtype}, but {product.operands.a} operands accumulate in "
                f'{accumulator}. Use VisitorAccLoad("{accumulator}") and a VisitorCast.',
                rule="H6",
                expected=accumulator,
                got=node.dtype,
            )
    return c_type


def _notes(product: Product, c_type: DType) -> Iterator[Finding]:
    if c_type != product.operands.accumulator:
        yield Finding("note", "cast", f"Fixpipe rounds C to {c_type} before the epilogue sees it.")
    if product.operands.mx and product.k % SCALE_GROUP:
        yield Finding("note", "MX", f"A device pads K ({product.k}) to a multiple of 64 for MX.")


def _check_tensors(
    graph: Graph, arguments: Arguments, shape: ProblemShape, batch: tuple[int, ...]
) -> tuple[int, ...]:
    """Check each input against its node, and give the batch axes of the result."""
    shapes = {"a @ b": (*batch, shape.m, shape.n)}
    for member, array in arguments.tensors.items():
        node = graph.nodes[member]
        assert isinstance(node, TensorNode)
        name = node.name or graph.label(member)
        _check_tensor(node, name, array, shape)
        shapes[name] = array.shape
    if shape.group_count is not None:
        return ()
    if batch := joint_batch(shapes):
        _check_own_batches(graph, arguments, batch)
    return batch


def _check_own_batches(graph: Graph, arguments: Arguments, batch: tuple[int, ...]) -> None:
    """Each launch hands a user's node one item of its arrays, which must have that item."""
    for member, fields in arguments.fields.items():
        for field, value in fields.items():
            shape = value.shape if isinstance(value, np.ndarray) else ()
            own, name = shape[:-2], f"{field} of {graph.nodes[member]}"
            pairs = zip(reversed(own), reversed(batch), strict=False)
            if len(own) > len(batch) or any(extent not in (1, full) for extent, full in pairs):
                raise ArgumentError(
                    f"{name} has shape {shape}, but the result has the batch axes {batch}.",
                    name=name,
                    got=shape,
                )


def _check_tensor(node: TensorNode, name: str, array: Array, shape: ProblemShape) -> None:
    expected, got = node.get_matrix_shape(shape), as_2d(node, array).shape
    allowed = [expected]
    if shape.group_count is not None and not node.spans[0]:
        allowed += [(count, *expected) for count in (shape.group_count, 1)]  # type: ignore[misc]
    if (got[-2:] if shape.group_count is None else got) not in allowed:
        row = node.spans == (False, True)
        forms = ([expected[1:]] if row else []) + allowed[:2]
        column = f" A column is ({shape.m}, 1), for a VisitorColBroadcast."
        raise ArgumentError(
            f"{name} must have shape {' or '.join(map(str, forms))} for {node}, "
            f"got {array.shape}.{column if row and array.shape == (shape.m,) else ''}",
            name=name,
            expected=expected,
            got=array.shape,
        )
    if array.dtype != node.dtype:
        raise ArgumentError(
            f"{name} is {array.dtype}, but {node} loads {node.dtype}. "
            f'Cast it first, as in .astype("{node.dtype}"), or change the node\'s type.',
            name=name,
            expected=node.dtype,
            got=array.dtype,
        )


def _output_spec(
    graph: Graph, member: int, shape: ProblemShape, batch: tuple[int, ...]
) -> TensorSpec:
    node = graph.nodes[member]
    spec = node.get_output_spec(shape)
    if not isinstance(spec, TensorSpec):
        raise GraphError(f"get_output_spec of {node} must return a TensorSpec, got {spec!r}.")
    if isinstance(node, VisitorReduce) and node.axis is None:
        batch = (1,) * len(batch) if node.keepdims else ()
    return TensorSpec(batch + spec.shape, spec.format)


def _ask_nodes(
    graph: Graph, arguments: Arguments, shape: ProblemShape, batch: tuple[int, ...]
) -> Iterator[int]:
    """Each node's workspace size, once it has said that it can implement the problem."""

    def blank(name: str, array: Array) -> GlobalTensor:
        extents = array.shape[-2:] if batch else array.shape
        return GlobalTensor(name, stand_in(TensorSpec(extents, array.dtype)))

    for member, node in enumerate(graph.nodes):
        tensor = None
        if member in arguments.tensors:
            tensor = blank(str(node), as_2d(node, arguments.tensors[member]))
        elif (spec := node.get_output_spec(shape)) is not None:
            tensor = GlobalTensor(str(node), stand_in(spec))
        args = arguments.for_node(graph, member, tensor, blank)
        if not node.can_implement(shape, args):
            raise ArgumentError(
                f"can_implement of {graph.label(member)} is false for (M, N, K) = {tuple(shape)} "
                f"and {args}."
            )
        yield whole_number(f"The workspace size of {node}", node.get_workspace_size(shape, args))
