"""What the texts of both kernels share: the opening comment, the includes and the cube's types."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator
from string import Template

import attrs

from catlass_py.codegen.cpp.parameters import Parameters
from catlass_py.codegen.cpp.spec import KernelSpec
from catlass_py.codegen.cpp.spelling import comment, type_name
from catlass_py.device.arch import A2
from catlass_py.device.cube import MX_BLOCK, CubeTile
from catlass_py.device.rules import CHIP

_COMMENT_WIDTH = 97
_MOST_SCALE_STEPS = 16
_INCLUDES = (
    "catlass/catlass.hpp",
    "catlass/arch/arch.hpp",
    "catlass/arch/resource.hpp",
    "catlass/epilogue/block/block_epilogue.hpp",
    "catlass/epilogue/block/block_epilogue_visitor.hpp",
    "catlass/epilogue/fusion/fusion.hpp",
    "catlass/gemm/block/block_mmad.hpp",
    "catlass/gemm/block/block_swizzle.hpp",
    "catlass/gemm/device/device_gemm.hpp",
    "catlass/gemm/dispatch_policy.hpp",
    "catlass/gemm/tile/tile_copy.hpp",
    "catlass/layout/layout.hpp",
    "tla/layout.hpp",
)
_CUBE = Template("""\
using ArchTag = Catlass::Arch::$tag;
using ElementA = $a;
using ElementB = $b;
using ElementC = $c;
using L1TileShape = tla::Shape<tla::Int<$m>, tla::Int<$n>, tla::Int<$l1_k>>;
using L0TileShape = tla::Shape<tla::Int<$m>, tla::Int<$n>, tla::Int<$l0_k>>;
$policy
using TileCopy = Catlass::Gemm::Tile::$copy<
    ArchTag, ElementA, $tag_a, ElementB, $tag_b,$scales ElementC, RowMajor$copy_end>;
using BlockMmad = Catlass::Gemm::Block::BlockMmadTla<
    DispatchPolicy, L1TileShape, L0TileShape, ElementA, ElementB, ElementC, void, TileCopy>;""")
_PLAIN = (
    "using DispatchPolicy = Catlass::Gemm::MmadPingpong<ArchTag, true, {}>;  // unit flag, HF32"
)
_MX = """\
using Scale = float8_e8m0_t;
using LayoutScalesOfA = decltype(tla::MakeMxScaleLayout<Scale, {}, false>(1u, 1u));
using LayoutScalesOfB = decltype(tla::MakeMxScaleLayout<Scale, {}, true>(1u, 1u));
using DispatchPolicy = Catlass::Gemm::MmadMx<ArchTag, true, {}>;  // unit flag, steps of scales"""
_HOW_TO_LAUNCH = """\
// A tensor is dense and row-major unless its parameter says otherwise. To launch:
//     auto arguments = MakeArguments(m, n, k, ...);
//     MatmulAdapter matmul;
//     matmul.Initialize(arguments, workspace);  // of matmul.GetWorkspaceSize(arguments) bytes
"""
_LAUNCH = "//     matmul(stream, {cores});"
_LAUNCH_ON_A2 = """\
//     uint64_t syncAddress = 0;  // for the flags between the cube and vector cores
//     aclrtGetHardwareSyncAddr(reinterpret_cast<void**>(&syncAddress));
//     matmul(stream, {cores}, syncAddress);"""


def opening(
    spec: KernelSpec, parameters: Parameters, remarks: Iterable[str], includes: Iterable[str]
) -> Iterator[str]:
    """`remarks` and `includes` are the kernel's own."""
    ours = [each for each in includes if each.startswith("catlass_py/")]
    if ours:
        remarks = (*remarks, "plan.export(folder) writes the catlass_py/ headers that it includes.")
    for remark in _remarks(spec, parameters, remarks):
        yield from map(comment, textwrap.wrap(remark, _COMMENT_WIDTH))
    yield from ("", "#include <cstdint>", "")
    first, *rest = (*_INCLUDES, *(each for each in includes if each not in ours))
    yield from (f'#include "{each}"' for each in (first, *sorted(rest), *ours))
    yield from ("", "namespace Fusion = Catlass::Epilogue::Fusion;")
    tags = dict.fromkeys(("RowMajor", parameters.a.tag, parameters.b.tag))
    yield from (f"using {tag} = Catlass::layout::{tag};" for tag in tags)
    yield ""


def _remarks(spec: KernelSpec, parameters: Parameters, own: Iterable[str]) -> Iterator[str]:
    yield f"A CATLASS matmul with a fused epilogue for {spec.arch}, written by catlass_py."
    yield from own
    if spec.arch.own_tag:
        yield f"It is assumed that the visitor kernels accept the tag {spec.arch.tag}."
    yield from (note.message for note in spec.arch.notes)
    if parameters.fixed:
        yield (
            "These numbers keep the values that they had in the plan, since other values or "
            f"types are derived from them: {', '.join(map(repr, parameters.fixed))}."
        )
    if parameters.to_copy:
        yield (
            "CATLASS cannot follow the layout in which these tensors were planned, so each must be "
            f"a dense, row-major copy: {', '.join(parameters.to_copy)}."
        )
    for area in spec.ub.areas:
        yield f"computeLength leaves {area.nbytes} bytes of UB from {area.offset} on: {area}."
    yield from (str(x) for x in spec.findings if x.severity == "warning" or x.code == CHIP)


def cube_types(spec: KernelSpec, parameters: Parameters, tile: CubeTile) -> str:
    """The aliases from `ArchTag` to `BlockMmad`."""
    operands, tags = spec.operands, (parameters.a.tag, parameters.b.tag)
    policy, copy_end = _PLAIN.format(str(operands.hf32).lower()), ", void" * operands.mx
    if operands.mx:
        # The scales get what two stages of the elements leave of L1.
        elements = operands.a.nbytes(tile.m * tile.l1_k) + operands.b.nbytes(tile.n * tile.l1_k)
        steps = (spec.arch.l1_size // 2 - elements) * MX_BLOCK // ((tile.m + tile.n) * tile.l1_k)
        policy = _MX.format(*tags, min(max(steps, 1), _MOST_SCALE_STEPS))
    if spec.acc_in_ub:
        copy_end = ", void,\n    Catlass::Gemm::Tile::CopyL0CToUBMode::SPLIT_M"
    return _CUBE.substitute(
        attrs.asdict(tile),
        tag=spec.arch.tag,
        a=type_name(operands.a),
        b=type_name(operands.b),
        c=type_name(operands.product_type if operands.scale_depth else spec.c_type),
        policy=policy,
        copy=f"Packed{'Mx' * operands.mx}TileCopyTla{'ToUB' * spec.acc_in_ub}",
        tag_a=tags[0],
        tag_b=tags[1],
        scales="\n    Scale, LayoutScalesOfA, Scale, LayoutScalesOfB," * operands.mx,
        copy_end=copy_end,
    )


def how_to_launch(spec: KernelSpec) -> str:
    launch = _LAUNCH_ON_A2 if spec.arch.family == A2 else _LAUNCH
    return _HOW_TO_LAUNCH + launch.format(cores=spec.schedule.cores)
