"""`catlass-py run`: inputs and golden outputs, for a test on a device to compare with."""

from __future__ import annotations

import argparse
import json
import math
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from catlass_py._support.files import as_folder
from catlass_py._support.text import counted, format_table, printable
from catlass_py.blocks import Plan
from catlass_py.blocks.plan.files import (
    GOLDEN,
    INPUT,
    OPERAND,
    Key,
    file_names,
    input_arrays,
    output_arrays,
    output_suffixes,
)
from catlass_py.cli.epilogue_call import (
    EpilogueCall,
    add_call_arguments,
    read_call,
    tell_warnings,
)
from catlass_py.cli.inputs import Tensor
from catlass_py.cli.options import add_golden_folder
from catlass_py.cli.reports import tell
from catlass_py.device.formats import Array, Number
from catlass_py.device.layouts import COLUMN
from catlass_py.errors import HazardWarning
from catlass_py.host.tensor_files import is_same_file, write_folder

_MANIFEST = "manifest.json"


class _Entry(NamedTuple):
    """A tensor of the folder. `source` is the file that it was read from."""

    name: str
    role: str
    data: Array
    source: Path | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_call_arguments(parser)
    add_golden_folder(parser, "golden")
    parser.add_argument("--mode", default="fast", help="fast or checked (default: fast)")


def run(args: argparse.Namespace) -> int:
    call = read_call(args, mode=args.mode)
    seed, plan = call.seed_of(args), call.plan()
    folder, names = as_folder(args.out), file_names(plan, args.format)
    found = _compute(call, plan, seed)
    entries = {name: found[key] for key, name in names.items() if key in found}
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


def _compute(call: EpilogueCall, plan: Plan, seed: int) -> dict[Key, _Entry]:
    operands, inputs = call.load(plan, seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", HazardWarning)
        results = call.gemm(*operands, inputs=inputs, **call.grouping)
    given = {Key(INPUT, name): each for name, each in call.inputs.items()}
    given |= {Key(OPERAND, "a"): call.a, Key(OPERAND, "b"): call.b}
    sources = {key: x.file.path for key, x in given.items() if isinstance(x, Tensor) and x.file}
    entries = {
        key: _Entry(str(key.name), key.role, data, sources.get(key))
        for key, data in input_arrays(plan, operands, inputs).items()
    }
    goldens = zip(
        plan.graph.outputs, output_suffixes(plan), output_arrays(plan, results), strict=True
    )
    for index, (output, suffix, data) in enumerate(goldens):
        entries[Key(GOLDEN, index)] = _Entry(output.name or f"output{suffix}", GOLDEN, data)
    return entries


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
            unusual = np.count_nonzero(~np.isfinite(entry.data)) if entry.role == GOLDEN else 0
        if unusual:
            tell(f"{unusual} of the {entry.data.size} values in {file} are NaN or infinite")
