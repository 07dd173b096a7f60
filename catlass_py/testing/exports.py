"""Compiles an export against the stand-in, runs it, and compares it with checked mode."""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from catlass_py._support.files import write_files
from catlass_py._support.text import counted, printable
from catlass_py.blocks.call.arguments import input_name
from catlass_py.blocks.call.operands import Pair, as_matrix
from catlass_py.blocks.gemm import Gemm, GroupedGemm
from catlass_py.blocks.plan.files import RESULT, Key, file_names, input_files, output_arrays
from catlass_py.blocks.plan.plan import Plan
from catlass_py.blocks.plan.project import project_of
from catlass_py.cpp.compiler import CompileError
from catlass_py.cpp.project.contents import Project
from catlass_py.cpp.project.programs import program_of
from catlass_py.device.formats import Array
from catlass_py.device.stored import Stored
from catlass_py.errors import ArgumentError
from catlass_py.testing.bounds import bounds_of
from catlass_py.testing.closeness import describe_mismatches
from catlass_py.testing.intervals import Interval
from catlass_py.testing.values import spell, widened


@attrs.frozen
class ExportReport:
    """What `check_export` found. Print it to read it."""

    plan: Plan = attrs.field(repr=False)
    outputs: tuple[Array, ...] = attrs.field(repr=False)
    """What the C++ gave for each of `plan.outputs`."""
    unequal: int
    """How many elements differ from checked mode's, all by no more than rounding explains."""

    def __str__(self) -> str:
        total = counted(sum(each.size for each in self.outputs), "element")
        verdict = f"{self.unequal} of {total} differ, all within rounding"
        return (
            f"The C++ for {self.plan.arch} ran on the stand-in and agrees with checked mode: "
            f"{verdict if self.unequal else f'{total}, all equal'}."
        )


def check_export(
    gemm: Gemm | GroupedGemm, a: object, b: object, /, **arguments: Any
) -> ExportReport:
    """Compile the export of `gemm(a, b, **arguments)` for this computer, and run it on that data.

    It raises an `AssertionError` if the C++ breaks a rule of the stand-in, or differs from checked
    mode by more than the order of sums and approximated functions explain. Where those play no
    part, the results must be equal. Nothing is written to `out`. It needs g++ or clang.
    """
    if not isinstance(gemm, (Gemm, GroupedGemm)):
        raise ArgumentError(f"gemm must be a Gemm or a GroupedGemm, got {gemm!r}; wrap it in one.")
    plan = gemm.plan(a, b, **arguments)
    plan.to_cpp()  # What cannot be exported is refused by name, before its operands are taken.
    return check_plan(plan, gemm, Pair(as_matrix(a, "a"), as_matrix(b, "b")), arguments)


def check_plan(
    plan: Plan, gemm: Gemm | GroupedGemm, operands: Pair, arguments: Mapping[str, Any]
) -> ExportReport:
    """The same, for a plan of that call whose layouts and groups may be other ones."""
    project = project_of(plan)
    checked = attrs.evolve(gemm, mode="checked")
    runner, bound = checked._planner.prepare(checked._call(*operands, **arguments))
    bound.destinations.clear()
    goldens = output_arrays(plan, runner(operands, bound))
    inputs = {input_name(plan.graph, source): x for source, x in bound.tensors.items()}
    plan = attrs.evolve(plan, schedule=runner.plan.schedule, depths=runner.plan.depths)
    outputs = _run(plan, project, input_files(plan, operands, inputs))
    unequal = [_unequal(*pair) for pair in zip(outputs, goldens, strict=True)]
    if any(each.any() for each in unequal):
        parts = zip(outputs, goldens, unequal, bounds_of(plan, operands, bound), strict=True)
        faults = [x for index, each in enumerate(parts) for x in _faults(plan, index, *each)]
        if faults:
            raise AssertionError("\n".join(["The C++ differs from checked mode.", *faults]))
    return ExportReport(plan, tuple(outputs), sum(int(each.sum()) for each in unequal))


def _run(plan: Plan, project: Project, files: Mapping[Key, tuple[Stored, Array]]) -> list[Array]:
    names = file_names(plan, "bin")
    try:
        program = program_of(project)
    except CompileError as error:
        raise AssertionError(f"The C++ does not compile against the stand-in. {error}") from None
    with tempfile.TemporaryDirectory(prefix="catlass-py-") as scratch:
        folder = Path(scratch)
        write_files(folder, {names[key]: x.lay_out(y).tobytes() for key, (x, y) in files.items()})
        command = [program, folder, folder]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            cause = done.stderr.strip() or f"It ended with status {done.returncode}."
            raise AssertionError(f"The C++ stopped on the stand-in.\n{cause}")
        return [
            np.fromfile(folder / names[Key(RESULT, at)], spec.dtype).reshape(spec.shape)
            for at, spec in enumerate(plan.outputs)
        ]


def _unequal(actual: Array, golden: Array) -> Array:
    got, wanted = widened(actual), widened(golden)
    return np.asarray((got != wanted) & ~(np.isnan(got) & np.isnan(wanted)))


def _faults(
    plan: Plan, index: int, actual: Array, golden: Array, unequal: Array, bounds: Interval
) -> Iterator[str]:
    wrong = np.asarray(unequal & ~(bounds.holds(actual) & bounds.holds(golden)))
    if wrong.any():
        name = printable(plan.graph.outputs[index].name or index)
        low, high = (spell(np.asarray(each)[wrong][0], actual.dtype) for each in bounds)
        yield f"Output {name}: {wrong.sum()} of {wrong.size} {actual.dtype} elements are wrong."
        yield describe_mismatches(actual, golden, wrong, plan)
        yield f"  rounding lets the first lie between {low} and {high}"
