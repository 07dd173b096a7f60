"""The struct that tells our kernel what to do: its shape, its operands, its sweeps and steps."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

import attrs
import numpy as np

from catlass_py._support.integers import ceil_div, round_up
from catlass_py.codegen.cpp.opening import cube_types, how_to_launch, opening
from catlass_py.codegen.cpp.ops import Ops
from catlass_py.codegen.cpp.own.memory import ARGUMENTS, Memory
from catlass_py.codegen.cpp.own.sweeps import FOLDS, Context, SweepText
from catlass_py.codegen.cpp.own.tables import Tables
from catlass_py.codegen.cpp.parameters import Parameters
from catlass_py.codegen.cpp.spec import Buffer, KernelSpec
from catlass_py.codegen.cpp.spelling import INDENT, comment, listed
from catlass_py.device.arch import SUB_BLOCKS
from catlass_py.device.cube import MX_BLOCK
from catlass_py.epilogue.graph.ub_plan import BUFFER_SETS, claim_set, lay_out
from catlass_py.epilogue.meaning.forms import Form, Write
from catlass_py.epilogue.meaning.passes import Blocks, Pass, Sweep, tile_size
from catlass_py.epilogue.visiting import Resource
from catlass_py.errors import BudgetError
from catlass_py.scheduler.schedule import M_SIZE, N_OFFSET, N_SIZE

_JOIN = "JoinVectorCores();"
_ALIASES = """\
using MatmulKernel = CatlassPy::Kernel<CatlassPy::Plan>;
using MatmulAdapter = Catlass::Gemm::Device::DeviceGemm<MatmulKernel>;
"""


def write_own_kernel(spec: KernelSpec) -> tuple[str, list[Buffer]]:
    blocks = _blocks_of(spec)
    spec = _form_by_form(spec, blocks)
    forms = dict(spec.graph.meaning.each(Form))
    ops = Ops(spec.graph, forms, spec.arch, spec.ub.areas)
    parameters, tables = Parameters(spec, forms, ops.uses, has_tables=True), Tables(spec)
    resource = Resource(spec.arch, spec.acc_in_ub, spec.ub.base)
    claims = claim_set(spec.graph, resource, spec.ub.arrangement, spec.ub.rooms)
    buffers = {unit.forms[0]: claim.buffers for unit, claim in claims.items()}
    memory = Memory(spec, parameters, tables.partial_elements)
    context = Context(spec, buffers, ops, parameters, memory, tables)
    members = [
        *_facts(context),
        *_arguments(parameters),
        *_operands(context),
        *_passes(context, blocks),
    ]
    names = ["m", "n", "k", *(each.name for each in parameters.declared), "nullptr"]
    lines = [
        *opening(spec, parameters, _remarks(spec), ["catlass_py/kernel.hpp"]),
        *ops.structs.lines(),
        cube_types(spec, parameters, spec.schedule.cube_tile),
        "\nnamespace CatlassPy {\n\nstruct Plan {",
        *(INDENT + line if line else "" for line in members),
        "};\n\n}  // namespace CatlassPy\n",
        _ALIASES,
        how_to_launch(spec),
        *parameters.signature(),
        "{",
        *listed("return {", names, "};", INDENT),
        "}\n",
        *tables.lines(),
    ]
    return "\n".join(lines) + "\n", parameters.buffers


def _remarks(spec: KernelSpec) -> Iterator[str]:
    shape = spec.m, spec.n * spec.operands.b_panels, spec.k
    batch = f" and the batch {spec.batch}" if spec.batch and not spec.groups else ""
    yield f"It holds for (M, N, K) = {shape}{batch} on {spec.schedule.cores} cores, and no other."
    yield f"Its schedule is {spec.schedule}."
    if spec.groups:
        other = "" if spec.depths else " For other groups than the planned, it deals tiles in turn."
        yield f"It reads the group list at run time.{other}"


def _blocks_of(spec: KernelSpec) -> Blocks:
    """Those of the schedule, and those that another group list can bring."""
    schedule, tile = spec.schedule, spec.schedule.cube_tile
    columns, rows = schedule.table[:, [N_OFFSET, N_SIZE]], schedule.table[:, M_SIZE].max(initial=1)
    if schedule.groups:
        starts = np.arange(0, spec.n, tile.n)
        grid = np.column_stack([starts, np.minimum(tile.n, spec.n - starts)])
        columns, rows = np.concatenate([columns, grid]), max(rows, min(tile.m, spec.m))
    starts, widths = np.unique(columns, axis=0).T
    share = ceil_div(spec.m, schedule.cores * SUB_BLOCKS)
    return Blocks(starts, widths, ceil_div(int(rows), SUB_BLOCKS), share)


def _form_by_form(spec: KernelSpec, blocks: Blocks) -> KernelSpec:
    """C++ has a node for each form, whatever stages a node has written in Python."""
    graph = attrs.evolve(spec.graph, meaning=spec.graph.meaning.form_by_form())

    def under(length: int | None) -> KernelSpec:
        ub = lay_out(graph, blocks, spec.arch, length, spec.acc_in_ub, spec.ub.held)
        return attrs.evolve(spec, graph=graph, ub=ub)

    with contextlib.suppress(BudgetError):
        return under(spec.ub.compute_length)
    return under(None)


def _facts(context: Context) -> Iterator[str]:
    spec, tables, memory = context.spec, context.tables, context.memory
    tile, ub = spec.schedule.cube_tile, spec.ub
    groups = "NONE" if not spec.groups else "ALONG_K" if spec.depths else "ALONG_M"
    yield from (f"using {name} = ::{name};" for name in ("ArchTag", "BlockMmad", "ElementC"))
    yield f"using Handover = Through{'Ub' if spec.acc_in_ub else 'Gm'};"
    yield f"static constexpr Groups groups = Groups::{groups};"
    constants: list[tuple[str, dict[str, object]]] = [
        ("bool", {"accInUb": spec.acc_in_ub, "isMx": spec.operands.mx}),
        ("uint32_t", {"m": spec.m, "n": spec.n, "k": spec.k, "panels": spec.operands.b_panels}),
        ("uint32_t", {"items": math.prod(memory.items), "cores": spec.schedule.cores}),
        ("uint32_t", {"tileM": tile.m, "tileN": tile.n, "addends": tables.addends}),
        (
            "uint32_t",
            {"computeLength": ub.compute_length, "setBytes": (ub.end - ub.base) // BUFFER_SETS},
        ),
        ("int64_t", {"partialsAt": memory.partials_at, "partialElements": tables.partial_elements}),
        ("size_t", {"workspaceBytes": memory.size}),
    ]
    for kind, values in constants:
        listing = ", ".join(f"{name} = {str(value).lower()}" for name, value in values.items())
        yield f"static constexpr {kind} {listing};"
    yield ""


def _arguments(parameters: Parameters) -> Iterator[str]:
    yield "struct Arguments {"
    yield f"{INDENT}uint32_t m, n, k;"
    yield from (f"{INDENT}{each.type} {each.name};" for each in parameters.declared)
    yield from (f"{INDENT}GM_ADDR workspace;", "};", "")


def _operands(context: Context) -> Iterator[str]:
    spec, memory = context.spec, context.memory
    for name, tensor in (("A", context.parameters.a), ("B", context.parameters.b)):
        *batch, rows, cols = tensor.matrix
        element = f"Element{name}"
        layout = tensor.layout(element, f"{rows}u, {cols}u", ARGUMENTS)
        yield from _operand(name, element, memory.operand(tensor), layout)
        if spec.operands.mx:
            blocks, side = ceil_div(spec.k, MX_BLOCK), rows if name == "A" else cols
            extents = f"false>({side}u, {blocks}u)" if name == "A" else f"true>({blocks}u, {side}u)"
            address = memory.item_address(
                f"ptrScalesOf{name}", tuple(batch), side * round_up(blocks, 2)
            )
            layout = f"tla::MakeMxScaleLayout<Scale, {tensor.tag}, {extents}"
            yield from _operand(f"ScalesOf{name}", "Scale", address, layout)
    yield ""


def _operand(name: str, element: str, address: str, layout: str) -> Iterator[str]:
    item = "item" if "item" in address.partition(" + ")[2] else "/* item */"
    yield f"CATLASS_DEVICE static auto {name}(Arguments const& p, uint32_t {item})"
    yield "{"
    yield from _statement(f"return Operand<{element}>(", address, layout)
    yield "}"


def _statement(start: str, *arguments: object) -> list[str]:
    """One within a function of the struct."""
    lines = listed(start, [str(each) for each in arguments], ");", INDENT * 2)
    return [line.removeprefix(INDENT) for line in lines]


def _passes(context: Context, blocks: Blocks) -> Iterator[str]:
    steps, passes = list(_bases(context)), context.spec.ub.arrangement.passes
    for number, each in enumerate(passes, 1):
        names = [f"Pass{number}"]
        if len(each.sweeps) != 1:
            names = [f"Pass{number}Sweep{count + 1}" for count in range(len(each.sweeps))]
        for name, sweep in zip(names, each.sweeps, strict=True):
            yield from _sweep(context, blocks, each, sweep, name)
        way = (
            "FollowCube"
            if each.follows_cube
            else "FinishRow"
            if each.round.is_single_row
            else "DealRows"
        )
        clears, merges = _slots(context, each)
        steps += [INDENT + comment(f"Pass {number}"), *clears]
        steps.append(f"{INDENT}core.template {way}<{', '.join(names)}>();")
        steps += [INDENT + _JOIN, *merges] if merges else []
        steps += [INDENT + _JOIN] * (number < len(passes))
    yield "template <class Core>"
    yield "CATLASS_DEVICE static void Run(Core& core, [[maybe_unused]] Arguments const& p)"
    yield from ("{", *steps, "}")


def _sweep(
    context: Context, blocks: Blocks, within: Pass, sweep: Sweep, name: str
) -> Iterator[str]:
    spec, tiles = context.spec, set()
    ranges = zip(blocks.starts.tolist(), blocks.widths.tolist(), strict=True)
    for start, width in ranges if within.follows_cube else [(0, spec.n)]:
        _, step = tile_size(width, spec.ub.compute_length, sweep.columns.span)
        tiles |= {(start + at, min(step, width - at)) for at in range(0, width, step)}
    most_rows = blocks.rows if within.follows_cube else blocks.dealt_rows
    yield from SweepText(context, sweep, sorted(tiles)).lines(name, most_rows)
    yield ""


def _bases(context: Context) -> Iterator[str]:
    """A scatter's output starts as its base."""
    place, writes = context.memory.place, context.spec.graph.meaning.writes.values()
    pairs = {place(write.source): place(write.base) for write in writes if write.base}
    for output, base in pairs.items():
        size = math.prod(base.shape[:-1]), base.shape[-1]
        yield from _statement("core.CopyBase(", output.matrix(), base.matrix(), *size)
    yield from [INDENT + _JOIN] * bool(pairs)


def _slots(context: Context, within: Pass) -> tuple[list[str], list[str]]:
    """The steps before and after a pass, for its writes that reduce."""
    spec, memory, clears, merges = context.spec, context.memory, [], []
    forms = (
        spec.graph.meaning.forms[x.forms[0]] for each in within.sweeps[-1:] for x in each.units
    )
    writes = {memory.slots(x): x for x in forms if isinstance(x, Write) and x.reduces}
    for slots, write in writes.items():
        fold, target = FOLDS[write.combine], memory.place(write.source).matrix()
        size = "core.Rows()" if write.map.has_rows and spec.schedule.groups else slots.leading
        clears += _statement(f"core.template ClearSlot<{fold}>(", slots.matrix())
        merges += _statement(f"core.template MergeSlots<{fold}>(", target, slots.matrix(), size)
    return clears, merges
