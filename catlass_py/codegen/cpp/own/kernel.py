"""The struct that tells our kernel what to do: its shape, its operands, its sweeps and steps."""

from __future__ import annotations

import math
from collections.abc import Iterator

import attrs

from catlass_py._support.integers import ceil_div, round_up
from catlass_py.codegen.cpp.opening import cube_types, how_to_launch, opening
from catlass_py.codegen.cpp.ops import Ops
from catlass_py.codegen.cpp.own.memory import ARGUMENTS, Memory
from catlass_py.codegen.cpp.own.sweeps import FOLDS, Context, SweepText
from catlass_py.codegen.cpp.own.tables import Tables
from catlass_py.codegen.cpp.parameters import Parameters
from catlass_py.codegen.cpp.relayout import blocks_of, with_graph
from catlass_py.codegen.cpp.spec import Buffer, KernelSpec
from catlass_py.codegen.cpp.spelling import INDENT, comment, listed, type_name
from catlass_py.device.cube import MX_BLOCK
from catlass_py.device.layouts import ROW
from catlass_py.epilogue.graph.ub_plan import BUFFER_SETS, claim_set
from catlass_py.epilogue.meaning.forms import Form, Write
from catlass_py.epilogue.meaning.passes import Blocks, Pass, Sweep, tile_size
from catlass_py.epilogue.visiting import Resource

_JOIN = "JoinVectorCores();"
_ALIASES = """\
using MatmulKernel = CatlassPy::Kernel<CatlassPy::Plan>;
using MatmulAdapter = Catlass::Gemm::Device::DeviceGemm<MatmulKernel>;
"""


def write_own_kernel(spec: KernelSpec) -> tuple[str, list[Buffer]]:
    remarks, spec = [*_remarks(spec)], _as_it_runs(spec)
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
        *_passes(context, blocks_of(spec)),
    ]
    names = ["m", "n", "k", *(each.name for each in parameters.declared), "nullptr"]
    lines = [
        *opening(spec, parameters, remarks, ["catlass_py/kernel.hpp"]),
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


def _needs_workspace(spec: KernelSpec) -> bool:
    """Whether the vector cores add up C, which they do in GM."""
    return spec.schedule.splits_k or bool(spec.operands.scale_depth)


def _as_it_runs(spec: KernelSpec) -> KernelSpec:
    """C++ has a node for each form, whatever stages a node has written in Python."""
    spec = attrs.evolve(
        spec,
        acc_in_ub=spec.acc_in_ub and not _needs_workspace(spec),
        # This kernel waits for a store that takes a loaded buffer.
        findings=tuple(each for each in spec.findings if each.code not in ("H1", "H2")),
    )
    return with_graph(spec, attrs.evolve(spec.graph, meaning=spec.graph.meaning.form_by_form()))


def _remarks(spec: KernelSpec) -> Iterator[str]:
    shape = spec.m, spec.n * spec.operands.b_panels, spec.k
    batch = f" and the batch {spec.batch}" if spec.batch and not spec.groups else ""
    yield f"It holds for (M, N, K) = {shape}{batch} on {spec.schedule.cores} cores, and no other."
    yield f"Its schedule is {spec.schedule}."
    if spec.acc_in_ub and _needs_workspace(spec):
        yield "Its vector cores add up C, so C goes through the workspace despite acc_in_ub."
    if spec.groups:
        other = "" if spec.depths else " For other groups than the planned, it deals tiles in turn."
        yield f"It reads the group list at run time.{other}"


def _facts(context: Context) -> Iterator[str]:
    spec, tables, memory = context.spec, context.tables, context.memory
    tile, ub = spec.schedule.cube_tile, spec.ub
    groups = "NONE" if not spec.groups else "ALONG_K" if spec.depths else "ALONG_M"
    yield from (f"using {name} = ::{name};" for name in ("ArchTag", "BlockMmad"))
    yield "using Product = ::ElementC;  // what the cube gives"
    yield f"using ElementC = {type_name(spec.c_type)};  // what the epilogue gets"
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
        ("uint32_t", {"scaleDepth": min(spec.operands.scale_depth or 0, spec.k)}),
        ("int64_t", {"productsAt": memory.products_at}),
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
        yield from _getter(name, f"Operand<{element}>(", memory.operand(tensor), layout)
        if spec.operands.scale_depth:
            yield from _getter(f"ScalesOf{name}", "Scales{", *_scales(context, name.lower()))
        if spec.operands.mx:
            blocks, side = ceil_div(spec.k, MX_BLOCK), rows if name == "A" else cols
            extents = f"false>({side}u, {blocks}u)" if name == "A" else f"true>({blocks}u, {side}u)"
            address = memory.item_address(
                f"ptrScalesOf{name}", tuple(batch), side * round_up(blocks, 2)
            )
            layout = f"tla::MakeMxScaleLayout<Scale, {tensor.tag}, {extents}"
            yield from _getter(f"ScalesOf{name}", "Operand<Scale>(", address, layout)
    yield ""


def _scales(context: Context, role: str) -> tuple[str, str]:
    """The address and the other fields of an item's `Scales`."""
    spec = context.spec
    if (block := spec.scale_blocks["ab".index(role)]) is None:
        return "nullptr", f"{spec.k}, {spec.n * spec.operands.b_panels}, 0, 0"
    scales = context.parameters.scales[role]
    *batch, rows, cols = scales.shape
    steps = (cols, 1) if scales.layout.order == ROW else (1, rows)
    nbytes = scales.format.nbytes(rows * cols)
    address = context.memory.item_address(scales.parameter, tuple(batch), nbytes)
    return address, ", ".join(map(str, (*block, *steps)))


def _getter(name: str, start: str, address: str, rest: str) -> Iterator[str]:
    item = "item" if "item" in address.partition(" + ")[2] else "/* item */"
    own = "p" if address.startswith(ARGUMENTS) else "/* p */"
    end = "};" if start.endswith("{") else ");"
    yield f"CATLASS_DEVICE static auto {name}(Arguments const& {own}, uint32_t {item})"
    yield "{"
    yield from _statement(f"return {start}", address, rest, end=end)
    yield "}"


def _statement(start: str, *arguments: object, end: str = ");") -> list[str]:
    """One within a function of the struct."""
    lines = listed(start, [str(each) for each in arguments], end, INDENT * 2)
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
