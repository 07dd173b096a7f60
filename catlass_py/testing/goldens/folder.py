"""Writes a call's inputs as its kernel reads them, with its goldens and a manifest."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from catlass_py._support.files import as_folder
from catlass_py._support.validate import one_of, whole_number
from catlass_py.blocks.call.arguments import by_name
from catlass_py.blocks.call.operands import Pair, as_matrix
from catlass_py.blocks.gemm import Gemm, GroupedGemm
from catlass_py.blocks.plan.files import (
    GOLDEN,
    INPUT,
    RESULT,
    Key,
    file_names,
    groups_of,
    input_files,
    is_quantised,
    laid_out,
    output_suffixes,
)
from catlass_py.blocks.plan.plan import Plan
from catlass_py.device.arch import CHIPS
from catlass_py.device.arrays import TensorSpec, as_array
from catlass_py.device.formats import Array
from catlass_py.device.stored import Stored
from catlass_py.device.views import ScaledView
from catlass_py.errors import ArgumentError, UnsupportedError
from catlass_py.host.tensor_files import FILE_FORMATS, TensorFile, is_same_file, write_folder
from catlass_py.scheduler.registry import is_built_in
from catlass_py.testing.goldens.draws import Drawing
from catlass_py.testing.goldens.manifest import MANIFEST, Entry, Manifest
from catlass_py.testing.goldens.references import record, reference_to

OPTIONS = ("cores", "compute_length", "acc_in_ub", "fold", "hf32")
"""Those of `Gemm` that a manifest holds as they are."""


def write_golden(
    folder: str | os.PathLike[str],
    gemm: Gemm | GroupedGemm,
    a: object,
    b: object,
    /,
    *,
    format: str = "npy",
    layout_a: str | None = None,
    layout_b: str | None = None,
    seed: int = 0,
    groups: object = None,
    group_list_type: str | int = "count",
    inputs: Mapping[str, object] | None = None,
    **named: object,
) -> Path:
    """Write the inputs and the outputs of `gemm(a, b, ...)` as `catlass-py run` does.

    Any tensor may be a `TensorSpec`, and is then drawn from `seed`. `format` is `npy` or `bin`.
    A layout is `row`, `column`, `nz` or `column-nz`; by default it is the operand's own, which is
    the one that an export of the same call reads. All files are written or none. Gives the path.
    """
    if not isinstance(gemm, (Gemm, GroupedGemm)):
        raise ArgumentError(f"gemm must be a Gemm or a GroupedGemm, got {gemm!r}; wrap it in one.")
    if isinstance(gemm, GroupedGemm) == (groups is None):
        raise ArgumentError("A GroupedGemm needs groups here, and a Gemm takes none.")
    keywords: dict[str, Any] = {"groups": groups, "group_list_type": group_list_type}
    keywords = {} if groups is None else keywords
    given = {name: x for name, x in by_name(inputs, named).items() if x is not None}
    plan = laid_out(gemm.plan(a, b, inputs=given, **keywords), layout_a, layout_b)
    drawing = Drawing(gemm, plan, a, b, given, keywords, whole_number("seed", seed))
    scheduler = gemm.scheduler and not is_built_in(gemm.scheduler.cls) and gemm.scheduler.cls
    code = {"epilogue": reference_to(gemm.epilogue), "scheduler": reference_to(scheduler)}
    return write_call(folder, drawing, one_of("format", format, FILE_FORMATS), code).manifest.folder


class Written(NamedTuple):
    manifest: Manifest
    contents: Mapping[str, Array]
    """By the name of the file."""


def write_call(
    path: str | os.PathLike[str],
    drawing: Drawing,
    file_format: str,
    code: Mapping[str, str | None],
    read_from: Mapping[Key, TensorFile] | None = None,
    sources: Collection[Path] = (),
) -> Written:
    """`code` has the `FILE:NAME` of the epilogue and the scheduler. No source is written over."""
    folder, plan, read_from = as_folder(path), drawing.plan, read_from or {}
    drawn = drawing.run()
    operands = Pair(as_matrix(drawn.a, "a"), as_matrix(drawn.b, "b"))
    tensors = [name for name, each in plan.named.items() if isinstance(each, TensorSpec)]
    inputs = {name: as_array(x, name) for name, x in drawn.inputs.items() if name in tensors}
    found = input_files(plan, operands, inputs)
    if missing := [name for name in tensors if Key(INPUT, name) not in found]:
        raise UnsupportedError(f"{missing[0]} cannot be written. Pass it by name, as an array.")
    for index, (spec, golden) in enumerate(zip(plan.outputs, drawn.goldens, strict=True)):
        found[Key(GOLDEN, index)] = Stored(spec.shape, spec.format), golden
    entries = dict(_entries(plan, {key: x[0] for key, x in found.items()}, file_format))
    contents = {x.file: x.stored.lay_out(found[key][1]) for key, x in entries.items()}
    manifest = Manifest(
        folder,
        (plan.m, plan.n * plan.operands.b_panels, plan.k),
        tuple(entries.values()),
        plan.arch.name,
        drawing.seed,
        {name: x for name, x in plan.named.items() if not isinstance(x, TensorSpec)},
        describe_call(drawing, operands)
        | {role: record(each, folder) for role, each in code.items() if each},
    )
    # An input that was read from its own place in the folder stays as it is.
    kept = [
        x.file
        for key, x in entries.items()
        if (file := read_from.get(key))
        and is_same_file(file.path, folder / x.file)
        and file.spec == x.stored.spec
        and not (x.stored.is_turned and file.order == "F")
    ]
    files = {name: content for name, content in contents.items() if name not in kept}
    write_folder(folder, {MANIFEST: manifest.to_json(), **files}, sources=sources)
    return Written(manifest, contents)


def _entries(
    plan: Plan, stored: Mapping[Key, Stored], file_format: str
) -> Iterator[tuple[Key, Entry]]:
    results, suffixes = file_names(plan, "bin"), output_suffixes(plan)
    for key, file in file_names(plan, file_format).items():
        if key.role == GOLDEN:
            output = plan.graph.outputs[at := int(key.name)]
            name = output.name or f"output{suffixes[at]}"
            facts = results[Key(RESULT, at)], is_quantised(plan, at), output.mx
            yield key, Entry(file, name, GOLDEN, stored[key], *facts)
        elif key in stored:
            yield key, Entry(file, str(key.name), key.role, stored[key])


def describe_call(drawing: Drawing, operands: Pair) -> dict[str, Any]:
    """What it takes to make the call again, besides its files and the user's code."""
    gemm, plan = drawing.gemm, drawing.plan
    call: dict[str, Any] = {name: getattr(gemm, name) for name in OPTIONS}
    call |= {"has_epilogue": gemm.epilogue is not None, "captured": list(plan.graph.captured)}
    if plan.arch not in CHIPS.values():
        call["chip"] = attrs.asdict(
            plan.arch, filter=lambda field, x: field.eq and not isinstance(x, tuple)
        )
    if scheduler := gemm.scheduler:
        call["scheduler_name"] = scheduler.name if is_built_in(scheduler.cls) else None
        settings = scheduler.settings
        call["settings"] = {key: x for key, x in settings if isinstance(x, int | float | str)}
    if isinstance(gemm, GroupedGemm):
        call |= {"groups": groups_of(plan), "group_axis": gemm.group_axis}
    scaled = {
        name: {"block": given.block, "widen": given.widen and given.widen.name}
        for name, given, view in zip("ab", (drawing.a, drawing.b), operands, strict=True)
        if isinstance(view, ScaledView)
    }
    return call | ({"scaled": scaled} if scaled else {})
