"""The whole C++ text: includes, ops, the graph, the kernel's aliases and its arguments."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping
from string import Template

import attrs

from catlass_py.codegen.cpp.evg import Evg
from catlass_py.codegen.cpp.spelling import INDENT, cannot_export, comment, type_name
from catlass_py.device.arch import A2, Arch
from catlass_py.device.cube import CubeTile, Operands
from catlass_py.device.formats import DType
from catlass_py.device.layouts import TRANSPOSED_ZN, ZN, Layout
from catlass_py.device.rules import CHIP
from catlass_py.epilogue.graph.graph import Graph
from catlass_py.epilogue.graph.ub_plan import UbPlan
from catlass_py.epilogue.meaning.catlass import catlass_node
from catlass_py.epilogue.meaning.forms import Read
from catlass_py.epilogue.meaning.maps import Source
from catlass_py.errors import Finding
from catlass_py.scheduler.planning import fill_params
from catlass_py.scheduler.problem import Problem
from catlass_py.scheduler.schedule import Schedule
from catlass_py.scheduler.swizzle import IdentitySwizzleScheduler

_EXAMPLES_BAND = 3
_COMMENT_WIDTH = 97

_INCLUDES = Template("""\
#include <cstdint>

#include "catlass/catlass.hpp"
#include "catlass/arch/arch.hpp"
#include "catlass/arch/resource.hpp"
#include "catlass/epilogue/block/block_epilogue.hpp"
#include "catlass/epilogue/block/block_epilogue_visitor.hpp"
#include "catlass/epilogue/fusion/fusion.hpp"
#include "catlass/gemm/block/block_mmad.hpp"
#include "catlass/gemm/block/block_swizzle.hpp"
#include "catlass/gemm/device/device_gemm.hpp"
#include "catlass/gemm/dispatch_policy.hpp"
#include "catlass/gemm/kernel/$header.hpp"
#include "catlass/gemm/tile/tile_copy.hpp"
#include "catlass/layout/layout.hpp"
#include "tla/layout.hpp"

namespace Fusion = Catlass::Epilogue::Fusion;
$tags
""")

_ALIASES = Template("""
constexpr uint32_t computeLength = $length;

using ArchTag = Catlass::Arch::$tag;
using ElementA = $a;
using ElementB = $b;
using ElementC = $c;
using L1TileShape = tla::Shape<tla::Int<$m>, tla::Int<$n>, tla::Int<$l1_k>>;
using L0TileShape = tla::Shape<tla::Int<$m>, tla::Int<$n>, tla::Int<$l0_k>>;
using DispatchPolicy = Catlass::Gemm::MmadPingpong<ArchTag, true, $hf32>;  // unit flag, HF32
using TileCopy = Catlass::Gemm::Tile::$copy<
    ArchTag, ElementA, $tag_a, ElementB, $tag_b, ElementC, RowMajor$copy_mode>;
using BlockMmad = Catlass::Gemm::Block::BlockMmadTla<
    DispatchPolicy, L1TileShape, L0TileShape, ElementA, ElementB, ElementC, void, TileCopy>;
using BlockEpilogue = Catlass::Epilogue::Block::BlockEpilogue<
    Catlass::Epilogue::EpilogueVisitor<$in_ub>, ArchTag, tla::Int<computeLength>, EVG, ElementC>;
using BlockScheduler = Catlass::Gemm::Block::GemmIdentityBlockSwizzle<$band, $direction>;
using MatmulKernel = Catlass::Gemm::Kernel::$kernel<
    BlockMmad, BlockEpilogue, BlockScheduler>;
using MatmulAdapter = Catlass::Gemm::Device::DeviceGemm<MatmulKernel>;

// A tensor is dense and row-major unless its parameter says otherwise. To launch:
//     auto arguments = MakeArguments(m, n, k, ...);
//     MatmulAdapter matmul;
//     matmul.Initialize(arguments, workspace);  // of matmul.GetWorkspaceSize(arguments) bytes
$launch""")

_LAUNCH = "//     matmul(stream, {cores});"
_LAUNCH_ON_A2 = """\
//     uint64_t syncAddress = 0;  // for the flags between the cube and vector cores
//     aclrtGetHardwareSyncAddr(reinterpret_cast<void**>(&syncAddress));
//     matmul(stream, {cores}, syncAddress);"""

_GM_PATH = {
    "header": "basic_matmul_tla_visitor",
    "kernel": "BasicMatmulTlaVisitor",
    "copy": "PackedTileCopyTla",
    "copy_mode": "",
    "in_ub": "false",
}
_UB_PATH = {
    "header": "basic_matmul_tla_ub_visitor",
    "kernel": "BasicMatmulTlaUbVisitor",
    "copy": "PackedTileCopyTlaToUB",
    "copy_mode": ", void,\n    Catlass::Gemm::Tile::CopyL0CToUBMode::SPLIT_M",
    "in_ub": "true",
}


@attrs.frozen(kw_only=True)
class KernelSpec:
    """What an export needs of a plan."""

    graph: Graph
    arch: Arch
    operands: Operands
    c_type: DType
    acc_in_ub: bool
    ub: UbPlan
    layout_a: Layout
    layout_b: Layout
    tensor_layouts: Mapping[Source, Layout]
    batch: tuple[int, ...]
    schedule: Schedule
    scheduler_is_default: bool
    findings: tuple[Finding, ...]


def write_cpp(spec: KernelSpec) -> str:
    """The kernel as one text, or `UnsupportedError` naming what CATLASS lacks."""
    _check_kernel(spec)
    tile, band, direction = _swizzle(spec)
    evg = Evg(spec.graph, spec.arch, spec.ub, (spec.layout_a, spec.layout_b), spec.tensor_layouts)
    tag_a, tag_b = evg.parameters.a.tag, evg.parameters.b.tag
    tags = dict.fromkeys(("RowMajor", tag_a, tag_b))
    launch = _LAUNCH_ON_A2 if spec.arch.family == A2 else _LAUNCH
    path = _UB_PATH if spec.acc_in_ub else _GM_PATH
    aliases = _ALIASES.substitute(
        {**path, **attrs.asdict(tile)},
        length=spec.ub.compute_length,
        tag=spec.arch.tag,
        a=type_name(spec.operands.a.dtype),
        b=type_name(spec.operands.b.dtype),
        c=type_name(spec.c_type),
        hf32=str(spec.operands.hf32).lower(),
        band=band,
        direction=direction,
        tag_a=tag_a,
        tag_b=tag_b,
        launch=launch.format(cores=spec.schedule.cores),
    )
    remarks = (textwrap.wrap(remark, _COMMENT_WIDTH) for remark in _remarks(spec, evg))
    lines = [
        *(comment(line) for remark in remarks for line in remark),
        "",
        _INCLUDES.substitute(
            path, tags="\n".join(f"using {x} = Catlass::layout::{x};" for x in tags)
        ),
        *evg.structs.lines(),
        *evg.type_lines(),
        aliases,
        *_make_arguments(evg),
    ]
    return "\n".join(lines) + "\n"


def _check_kernel(spec: KernelSpec) -> None:
    lacks = "CATLASS's visitor kernels"
    if spec.schedule.groups is not None:
        raise cannot_export("groups", f"{lacks} are not grouped. Export one group with Gemm.")
    if spec.batch:
        raise cannot_export(
            f"the batch axes {spec.batch}",
            f"{lacks} multiply one pair of matrices. Plan one item, and launch it for each.",
        )
    if spec.operands.mx:
        raise cannot_export("MX operands", f"{lacks} take no scales.")
    if not spec.graph.meaning.is_lane_wise:
        raise cannot_export(
            "column views or reductions that feed back",
            f"in {lacks}, every value has the columns of the accumulator.",
        )
    if need := spec.operands.special_need:
        raise cannot_export(
            need, f"{lacks} multiply plain matrices of a type that a node can hold."
        )
    for name, layout in (("a", spec.layout_a), ("b", spec.layout_b)):
        if layout.order in (ZN, TRANSPOSED_ZN):
            raise cannot_export(
                f"the NZ layout of {name}",
                f"the export knows row-major and column-major operands. Plan {name}.unpack().",
            )
    if spec.graph.b_panels > 1:
        raise cannot_export(
            "gated halves (fn.split)",
            f"{lacks} hold one panel of B. Use two matmuls, the first an input of the second.",
        )


def _swizzle(spec: KernelSpec) -> tuple[CubeTile, int, int]:
    """The tile, and the band size and direction of the identity swizzle."""
    schedule = spec.schedule
    if spec.scheduler_is_default:
        problem = Problem(schedule.shape, spec.operands, spec.arch, schedule.cores, spec.acc_in_ub)
        params = fill_params(IdentitySwizzleScheduler.configure(), problem)
        m, n, _ = schedule.shape
        tile = CubeTile(params.base_m, params.base_n, params.l1_k, params.l0_k)
        tile.check(spec.operands, spec.arch, acc_in_ub=spec.acc_in_ub)
        return tile, _EXAMPLES_BAND, 0 if m > n else 1
    if schedule.scheduler.cls is not IdentitySwizzleScheduler:
        raise cannot_export(
            f"the scheduler {schedule.name}",
            "CATLASS's visitor kernels have no counterpart for it. "
            'Choose "identity_swizzle", or leave the scheduler out.',
        )
    return schedule.cube_tile, schedule.params.swizzle_offset, schedule.params.swizzle_direction


def _remarks(spec: KernelSpec, evg: Evg) -> Iterator[str]:
    m, n, _ = spec.schedule.shape
    kinds = {catlass_node(form) for _, form in spec.graph.meaning.each(Read)}
    yield f"A CATLASS matmul with a fused epilogue for {spec.arch}, written by catlass_py."
    yield f"The tile and the swizzle were chosen for (M, N, K) = {spec.schedule.shape}."
    if spec.arch.own_tag:
        yield f"It is assumed that the visitor kernels accept the tag {spec.arch.tag}."
    yield from (note.message for note in spec.arch.notes)
    if m == 1 and "VisitorRowBroadcast" in kinds:
        yield "M is 1 here, so an (M, N) input counts as one row. For other m, plan with M > 1."
    if n == 1 and kinds & {"VisitorAuxLoad", "VisitorRowBroadcast"}:
        yield "N is 1 here, so a column counts as a whole matrix. For other n, plan with N > 1."
    if evg.parameters.fixed:
        yield (
            "These numbers keep the values that they had in the plan, since other values or "
            f"types are derived from them: {', '.join(map(repr, evg.parameters.fixed))}."
        )
    if evg.parameters.to_copy:
        yield (
            "CATLASS cannot follow the layout in which these tensors were planned, so each must be "
            f"a dense, row-major copy: {', '.join(evg.parameters.to_copy)}."
        )
    for area in spec.ub.areas:
        yield f"computeLength leaves {area.nbytes} bytes of UB from {area.offset} on: {area}."
    yield from (str(x) for x in spec.findings if x.severity == "warning" or x.code == CHIP)


def _make_arguments(evg: Evg) -> Iterator[str]:
    *leading, last = evg.parameters.declared
    yield "inline MatmulKernel::Arguments MakeArguments("
    yield f"{INDENT}uint32_t m, uint32_t n, uint32_t k,"
    yield from (f"{INDENT}{each.declaration},  {comment(each.remark)}" for each in leading)
    yield f"{INDENT}{last.declaration})  {comment(last.remark)}"
    yield "{"
    yield from evg.argument_lines()
    yield f"{INDENT}return MatmulKernel::Arguments{{"
    yield f"{INDENT * 2}Catlass::GemmCoord{{m, n, k}},"
    yield f"{INDENT * 2}{evg.parameters.a.arguments('ElementA', 'm, k')},"
    yield f"{INDENT * 2}{evg.parameters.b.arguments('ElementB', 'k, n')},"
    yield f"{INDENT * 2}nullptr, {{}}, nullptr, evgArguments}};"
    yield "}"
