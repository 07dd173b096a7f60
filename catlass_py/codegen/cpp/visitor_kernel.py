"""The text for one of CATLASS's two visitor kernels: ops, the graph, aliases and arguments."""

from __future__ import annotations

from collections.abc import Iterator
from string import Template

from catlass_py.codegen.cpp.boundaries import problem_of, whole_tiles
from catlass_py.codegen.cpp.evg import Evg, forms_of, visitor_of
from catlass_py.codegen.cpp.nesting import has_one_root
from catlass_py.codegen.cpp.opening import cube_types, how_to_launch, opening
from catlass_py.codegen.cpp.spec import Buffer, KernelSpec
from catlass_py.codegen.cpp.spelling import INDENT
from catlass_py.device.cube import CubeTile
from catlass_py.epilogue.meaning.catlass import catlass_node
from catlass_py.epilogue.meaning.forms import Read
from catlass_py.scheduler.planning import fill_params, plan_schedule
from catlass_py.scheduler.schedule import Schedule
from catlass_py.scheduler.swizzle import IdentitySwizzleScheduler

_EXAMPLES_BAND = 3
_KERNEL = Template("""\
using BlockEpilogue = Catlass::Epilogue::Block::BlockEpilogue<
    Catlass::Epilogue::EpilogueVisitor<$in_ub>, ArchTag, tla::Int<computeLength>, EVG, ElementC>;
using BlockScheduler = Catlass::Gemm::Block::GemmIdentityBlockSwizzle<$band, $direction>;
using MatmulKernel = Catlass::Gemm::Kernel::$kernel<
    BlockMmad, BlockEpilogue, BlockScheduler>;
using MatmulAdapter = Catlass::Gemm::Device::DeviceGemm<MatmulKernel>;
""")


def suffices(spec: KernelSpec) -> bool:
    """They multiply one plain pair in whole blocks, and visit every node once for each tile."""
    meaning, forms = spec.graph.meaning, forms_of(spec.graph)
    return (
        not (spec.groups or spec.batch or spec.operands.mx or meaning.b_panels > 1)
        and not spec.operands.scale_depth
        and (spec.scheduler_is_default or spec.schedule.scheduler.cls is IdentitySwizzleScheduler)
        and meaning.is_one_loop
        and all(map(visitor_of, forms.values()))
        and has_one_root(spec.graph, forms)
    )


def write(spec: KernelSpec) -> tuple[str, list[Buffer]]:
    tile, band, direction = _swizzle(spec)
    evg = Evg(spec)
    parameters, in_ub = evg.parameters, spec.acc_in_ub
    includes = [f"catlass/gemm/kernel/basic_matmul_tla{'_ub' * in_ub}_visitor.hpp", *evg.includes]
    kernel = f"BasicMatmulTla{'Ub' * in_ub}Visitor"
    lines = [
        *opening(spec, parameters, _remarks(spec), includes),
        *evg.ops.structs.lines(),
        *evg.type_lines(),
        f"\nconstexpr uint32_t computeLength = {spec.ub.compute_length};\n",
        cube_types(spec, parameters, tile),
        _KERNEL.substitute(in_ub=str(in_ub).lower(), band=band, direction=direction, kernel=kernel),
        how_to_launch(spec),
        *parameters.signature(),
        "{",
        *evg.argument_lines(),
        f"{INDENT}return MatmulKernel::Arguments{{",
        f"{INDENT * 2}Catlass::GemmCoord{{m, n, k}},",
        f"{INDENT * 2}{parameters.a.arguments('ElementA', 'm, k')},",
        f"{INDENT * 2}{parameters.b.arguments('ElementB', 'k, n')},",
        f"{INDENT * 2}nullptr, {{}}, nullptr, evgArguments}};",
        "}",
    ]
    return "\n".join(lines) + "\n", parameters.buffers


def _swizzle(spec: KernelSpec) -> tuple[CubeTile, int, int]:
    """The tile, and the band size and direction of the identity swizzle."""
    schedule = spec.schedule
    if not spec.scheduler_is_default:
        return schedule.cube_tile, schedule.params.swizzle_offset, schedule.params.swizzle_direction
    problem = problem_of(spec)
    usual = fill_params(IdentitySwizzleScheduler.configure(), problem)
    params = fill_params(whole_tiles(spec, usual.base_m, usual.base_n), problem)
    tile = CubeTile(params.base_m, params.base_n, params.l1_k, params.l0_k)
    tile.check(spec.operands, spec.arch, acc_in_ub=spec.acc_in_ub)
    return tile, _EXAMPLES_BAND, 0 if spec.m > spec.n else 1


def default_schedule(spec: KernelSpec) -> Schedule:
    """The tiles that this kernel runs in place of those of the default scheduler."""
    tile, band, direction = _swizzle(spec)
    swizzle = IdentitySwizzleScheduler.configure(
        base_m=tile.m,
        base_n=tile.n,
        l1_k=tile.l1_k,
        l0_k=tile.l0_k,
        swizzle_offset=band,
        swizzle_direction=direction,
    )
    return plan_schedule(swizzle, problem_of(spec))


def _remarks(spec: KernelSpec) -> Iterator[str]:
    kinds = {catlass_node(form) for _, form in spec.graph.meaning.each(Read)}
    yield f"The tile and the swizzle were chosen for (M, N, K) = {spec.schedule.shape}."
    if spec.m == 1 and kinds - {"VisitorAccLoad", "VisitorAuxLoad"}:
        yield "M is 1 here, so an (M, N) input counts as one row. For other m, plan with M > 1."
    if spec.n == 1 and kinds & {"VisitorAuxLoad", "VisitorRowBroadcast"}:
        yield "N is 1 here, so a column counts as a whole matrix. For other n, plan with N > 1."
