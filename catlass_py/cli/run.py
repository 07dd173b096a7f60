"""`catlass-py run`: inputs and golden outputs, for a test on a device to compare with."""

from __future__ import annotations

import argparse
import json
import math
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from catlass_py._support.text import counted, format_table, printable
from catlass_py._support.validate import whole_number
from catlass_py.blocks import Plan
from catlass_py.cli.epilogue_call import (
    EpilogueCall,
    add_call_arguments,
    read_call,
    tell_warnings,
)
from catlass_py.cli.inputs import Tensor, check_sizes
from catlass_py.cli.options import add_golden_folder, warn_if_given
from catlass_py.cli.reports import tell
from catlass_py.cli.tensor_files import as_folder, file_name, is_same_file, write_folder
from catlass_py.device.formats import Array, Number
from catlass_py.device.layouts import COLUMN
from catlass_py.epilogue.tracing import FusedFunction
from catlass_py.errors import HazardWarning

_MANIFEST = "manifest.json"


class _Entry(NamedTuple):
    """A tensor of the folder. `source` is the file that it was read from."""

    name: str
    role: str
    stem: str
    data: Array
    source: Path | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_call_arguments(parser)
    add_golden_folder(parser, "golden")
    parser.add_argument("--mode", default="fast", help="fast or checked (default: fast)")


def run(args: argparse.Namespace) -> int:
    seed = whole_number("--seed", args.seed)
    call = read_call(args, mode=args.mode)
    plan = call.plan()
    folder = as_folder(args.out)
    if all(each.file for each in call.tensors):
        warn_if_given(args, "seed", "every tensor comes from a file.")
    entries: dict[str, _Entry] = {}
    for entry in _compute(call, plan, seed):
        entries[file_name(entry.stem, args.format, entries)] = entry
    files: dict[str, Array | str] = {
        name: entry.data
        for name, entry in entries.items()
        # An input that was read from its own place in the folder stays as it is.
        if not (entry.source and is_same_file(entry.source, folder / name))
    }
    files[_MANIFEST] = _manifest(call, plan, seed, entries)
    write_folder(folder, files, sources=call.sources)
    tell_warnings(plan)
    for operand, (name, entry) in zip((call.a, call.b), entries.items(), strict=False):
        if operand.layout == COLUMN and name in files:
            tell(
                f"{name} is row-major, unlike {entry.source}. For a kernel that reads it, "
                f"give emit --layout-{entry.name} row"
            )
    _show(folder, entries)
    return 0


def _compute(call: EpilogueCall, plan: Plan, seed: int) -> list[_Entry]:
    def load(name: str, role: str, tensor: Tensor) -> _Entry:
        data = tensor.load(f"{role} {name}", seed)
        return _Entry(name, role, name, data, tensor.file.path if tensor.file else None)

    tensors = [("a", "operand", call.a), ("b", "operand", call.b)]
    tensors += [(name, "input", x) for name, x in call.inputs.items() if isinstance(x, Tensor)]
    check_sizes([*(tensor.spec for _, _, tensor in tensors), *plan.outputs])
    a, b, *inputs = (load(*each) for each in tensors)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", HazardWarning)
        named = {**call.inputs, **{entry.name: entry.data for entry in inputs}}
        results = call.gemm(a.data, b.data, inputs=named)
    inputs += [
        _Entry(name, "input", name, data)
        for name, data in plan.graph.captured.items()
        if isinstance(data, np.ndarray)
    ]
    return [a, b, *inputs, *_goldens(call, plan, results)]


def _goldens(call: EpilogueCall, plan: Plan, results: Any) -> list[_Entry]:
    graph, goldens = plan.graph, []
    arrays = results if graph.returns_tuple else [results]
    for index, (output, data) in enumerate(zip(graph.outputs, arrays, strict=True)):
        suffix = str(index) if len(arrays) > 1 else ""
        if output.name and not isinstance(call.gemm.epilogue, FusedFunction):
            suffix = f"_{output.name}"
        name = output.name or f"output{suffix}"
        goldens.append(_Entry(name, "golden", f"golden{suffix}", np.asarray(data)))
    return goldens


def _manifest(call: EpilogueCall, plan: Plan, seed: int, entries: dict[str, _Entry]) -> str:
    """What a `.bin` file cannot say of itself."""
    manifest = {
        "shape": [plan.m, plan.n * plan.operands.b_panels, plan.k],
        "arch": plan.arch.name,
        "seed": seed,
        "numbers": {
            name: _as_json(each)
            for name, each in call.inputs.items()
            if not isinstance(each, Tensor)
        },
        "tensors": [
            {
                "file": file,
                "name": entry.name,
                "role": entry.role,
                "shape": entry.data.shape,
                "dtype": entry.data.dtype.name,
            }
            for file, entry in entries.items()
        ],
    }
    return json.dumps(manifest, indent=2) + "\n"


def _as_json(number: Number) -> Number | str:
    return number if isinstance(number, int) or math.isfinite(number) else str(number)


def _show(folder: Path, entries: dict[str, _Entry]) -> None:
    rows = [
        (file, entry.role, entry.data.shape, entry.data.dtype, entry.data.nbytes)
        for file, entry in entries.items()
    ]
    print(f"Wrote {counted(len(rows), 'tensor')} and {_MANIFEST} to {printable(folder)}")
    print(format_table(("file", "role", "shape", "type", "bytes"), rows, right=("bytes",)))
    for file, entry in entries.items():
        with np.errstate(invalid="ignore"):
            unusual = np.count_nonzero(~np.isfinite(entry.data)) if entry.role == "golden" else 0
        if unusual:
            tell(f"{unusual} of the {entry.data.size} values in {file} are NaN or infinite")
