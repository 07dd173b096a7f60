"""A shortlist of tiles, as the search space that CATLASS's `mstuner_catlass` is built from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from catlass_py._support.validate import whole_number
from catlass_py.cost.estimate import Estimate
from catlass_py.cost.workload import Workload
from catlass_py.device.arch import A2, A950
from catlass_py.device.cube import Operands
from catlass_py.errors import ArgumentError, UnsupportedError
from catlass_py.scheduler.base import ConfiguredScheduler
from catlass_py.tuning.ranking import Progress, prepare, ranked
from catlass_py.tuning.search import tune

SCHEDULERS = ("identity_swizzle", "grouped_slice_m")
"""The orders of the tuner's kernels, without groups and with them."""
MOST_CANDIDATES = 10_000

_TYPES = {
    "float16": "fp16",
    "bfloat16": "bf16",
    "float32": "fp32",
    "int8": "int8",
    "int32": "int32",
}
_LAYOUTS = {"row": "RowMajor", "column": "ColumnMajor", "nz": "zN"}
_TAGS = {A2: "A2", A950: "ASCEND_950"}
_ORDERS_OF_A_TILE = 12
_OPENING = """\
# The search space of mstuner_catlass, written by catlass-py tune.
# Put it in the place of CATLASS's tools/library/scripts/search_space_config.py, and run:
{commands}
import library as lib
from gemm_operation import GemmOperation
from manifest import OperationRegistry


def tensor(dtype, layout):
    return lib.GemmTypeDescription(dtype, layout)
"""
_REGISTRATION = """

@OperationRegistry.register_high_priority("{kernel}", [lib.ArchTag.{tag}])
def register_{kernel}(manifest):{blocks}
"""
_BLOCK = """
    a = tensor({0})
    b = tensor({1})
    c = tensor({2})
    for m, n, k, k0, offset, direction in [{tiles}
    ]:
        swizzle = f"Gemm::Block::GemmIdentityBlockSwizzle<{{offset}}, {{direction}}>"
        manifest.append(GemmOperation("{kernel}", (m, n, k), (m, n, k0), a, b, c, swizzle))"""


class Candidate(NamedTuple):
    """One kernel for the tuner to compile. `tensors` has the type and layout of A, B and C."""

    kernel: str
    tag: str
    tensors: tuple[str, ...]
    tile: tuple[int, ...]


def shortlist(
    shape: Iterable[int],
    *,
    top: int,
    schedulers: Iterable[ConfiguredScheduler],
    progress: Progress | None = None,
    **options: Any,
) -> list[Estimate]:
    """As `tune`, among the tuner's kernels, and with each tile once before any comes again.

    Orders differ less than the model errs on tiles. C has a float operand's type by default.
    """
    operand = Operands.of_one_type(options["dtype"]).a
    if options.get("epilogue") is not None:
        raise UnsupportedError("mstuner_catlass has no kernel with an epilogue of your own.")
    if options.get("out_dtype") is None and operand.bits > 8:
        options["out_dtype"] = operand.name
    if not (entrants := [each for each in schedulers if each.name in SCHEDULERS]):
        raise ArgumentError(f"mstuner_catlass has only the schedulers {' and '.join(SCHEDULERS)}.")
    kernel_for(prepare(entrants, shape, options)[0])
    wanted = whole_number("top", top, least=1, most=MOST_CANDIDATES) * _ORDERS_OF_A_TILE
    turns, seen = [], Counter[object]()
    for each in tune(shape, schedulers=entrants, top=wanted, progress=progress, **options):
        turns.append((seen[each.schedule.cube_tile], each))
        seen[each.schedule.cube_tile] += 1
    turns.sort(key=lambda turn: turn[0])
    return ranked(each for _, each in turns[:top])


def candidate_of(estimate: Estimate) -> Candidate:
    workload, tile = estimate._workload, estimate.schedule.cube_tile
    settings = dict(estimate.scheduler.settings)
    swizzle = settings["swizzle_offset"], settings["swizzle_direction"]
    return Candidate(*kernel_for(workload), (tile.m, tile.n, tile.l1_k, tile.l0_k, *swizzle))


def kernel_for(workload: Workload) -> tuple[str, str, tuple[str, ...]]:
    """The first fields of a `Candidate`. Refuses a problem for which the tuner has no kernel."""
    problem, operands = workload.problem, workload.problem.operands
    is_quantised = operands.a.is_integer and not workload.out.is_integer
    is_grouped, is_a2 = problem.groups is not None, problem.arch.tag == A2
    lacks = {
        f"for {problem.arch}": problem.arch.tag not in _TAGS,
        f"for {operands.type_name}": operands.a.name not in _TYPES or operands.has_prologue,
        f"that writes {workload.out}": workload.out.name not in _TYPES,
        "in HF32 mode": operands.hf32,
        "with scales after the cube": operands.scale_depth,
        "for groups along K": problem.shapes,
        "for a batch": workload.launches != 1,
        "with groups on Ascend 950": is_grouped and not is_a2,
        "that dequantises on Ascend 950": is_quantised and not is_a2,
        "that dequantises groups": is_quantised and is_grouped,
    }
    for what in filter(lacks.get, lacks):
        raise UnsupportedError(f"mstuner_catlass has no kernel {what}.")
    kernel = "00_basic_matmul" if is_a2 else "43_ascend950_basic_matmul"
    if is_grouped or is_quantised:
        kernel = "02_grouped_matmul_slice_m" if is_grouped else "12_quant_matmul"
    types, layouts = (
        (operands.a, operands.b, workload.out),
        (workload.layout_a, workload.layout_b, "row"),
    )
    tensors = tuple(
        f"lib.DataType.{_TYPES[each.name]}, lib.LayoutType.{_LAYOUTS[layout]}"
        for each, layout in zip(types, layouts, strict=True)
    )
    return kernel, _TAGS[problem.arch.tag], tensors


def format_search_space(by_shape: Sequence[tuple[Sequence[int], Sequence[Candidate]]]) -> str:
    """The text of `search_space_config.py`, with the commands that build and run it."""
    candidates = dict.fromkeys(each for _, some in by_shape for each in some)
    if len(candidates) > MOST_CANDIDATES:
        raise ArgumentError(
            f"These are {len(candidates)} candidates, and mstuner_catlass takes at most "
            f"{MOST_CANDIDATES}. Lower --top, or split the table.",
            limit=MOST_CANDIDATES,
        )
    kernels: dict[tuple[str, str], dict[tuple[str, ...], str]] = {}
    for kernel, tag, tensors, tile in candidates:
        tiles = kernels.setdefault((kernel, tag), {})
        tiles[tensors] = f"{tiles.get(tensors, '')}\n        {tile},"
    commands, registrations = [], []
    for (kernel, tag), tiles in kernels.items():
        chip = "" if tag == _TAGS[A2] else "-DCATLASS_ARCH=3510 "
        shapes = dict.fromkeys(tuple(shape) for shape, some in by_shape if some[0].kernel == kernel)
        commands += [
            f"bash scripts/build.sh {chip}-DCATLASS_LIBRARY_KERNELS={kernel} mstuner_catlass",
            "export LD_LIBRARY_PATH=$PWD/output/lib64:$LD_LIBRARY_PATH",
            *(
                f"output/bin/mstuner_catlass --m={m} --n={n} --k={k} --device=0 "
                f"--output={kernel}_{m}x{n}x{k}.csv"
                for m, n, k in shapes
            ),
        ]
        blocks = (_BLOCK.format(*key, tiles=text, kernel=kernel) for key, text in tiles.items())
        registrations.append(_REGISTRATION.format(kernel=kernel, tag=tag, blocks="".join(blocks)))
    opening = _OPENING.format(commands="".join(f"#   {line}\n" for line in commands))
    return opening + "".join(registrations)
