"""`catlass-py collective`: the design check of a matmul fused with a collective."""

from __future__ import annotations

import argparse
import json
import re
import sys
from collections.abc import Sequence
from typing import Any

from catlass_py._support.text import counted, printable
from catlass_py._support.validate import one_of, whole_number
from catlass_py.cli.collective_files import golden_files
from catlass_py.cli.options import (
    add_chip,
    add_dtype,
    add_shape,
    load_scheduler,
    parse_extents,
    parse_shape,
)
from catlass_py.cli.tensor_files import FILE_FORMATS, write_folder
from catlass_py.collective import Design, Link, Rounds, check_design
from catlass_py.collective.acting import Omit
from catlass_py.collective.declared import DECLARABLE
from catlass_py.collective.protocol import SYNCHRONISING
from catlass_py.errors import ArgumentError
from catlass_py.scheduler.registry import as_scheduler


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("operator", help="all_gather, all_to_all or reduce_scatter")
    add_shape(parser)
    add("--ranks", type=int, required=True, help="devices; --shape is that of the whole problem")
    add_dtype(parser, "float8_e4m3fn")
    add("--dtype-b", metavar="DTYPE", help="type of B, if it differs")
    add("--no-mx", action="store_true", help="fp8 operands have no MX scales")
    add("--out-dtype", default="bfloat16", metavar="DTYPE", help="default: bfloat16")
    add(
        "--rounds",
        nargs="+",
        default="1",
        metavar="N",
        help="a number (default: 1), or HEAD_COUNT,HEAD_ROWS[,TAIL_COUNT,TAIL_ROWS]",
    )
    add("--tail", type=str.lower, choices=("direct", "padded"), help="default: whichever is legal")
    add("--accumulate", help="for all_to_all: remote_only (default), atomic_add or deferred_sync")
    add_chip(parser)
    add("--scheduler", help="a name or FILE.py:NAME (default: swat)")
    add("--tile", nargs="+", metavar="BASE_M,BASE_N", help="default: the scheduler's")
    add("--l0c-double-buffer", action="store_true", help="L0C holds two blocks")
    add("--window-size", type=int, metavar="BYTES", help="what each rank has registered")
    add("--window-offset", type=int, default=0, metavar="BYTES", help="default: 0")
    add(
        "--link",
        nargs="+",
        metavar="US",
        help="US_PER_MIB[,ROUND_US[,SETUP_US]], to estimate overlap",
    )
    add(
        "--declare",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help=f"what your kernel uses, to be checked: {', '.join(DECLARABLE)}",
    )
    add(
        "--omit", metavar="KIND", help=f"leave out every step of a kind: {', '.join(SYNCHRONISING)}"
    )
    add("--format", type=str.lower, choices=("table", "json", "markdown"), default="table")
    add("--json", action="store_const", const="json", dest="format", help="short for --format json")
    add("--golden", metavar="FOLDER", help="write each rank's inputs and golden output there")
    add("--file-format", type=str.lower, choices=FILE_FORMATS, default="npy", help="default: npy")
    add("--seed", type=int, default=0, help="for the inputs (default: 0)")


def run(args: argparse.Namespace) -> int:
    seed = whole_number("--seed", args.seed)
    shape = parse_shape(args.shape)
    options: dict[str, Any] = {
        "out_dtype": args.out_dtype,
        "arch": args.arch,
        "cores": args.cores,
        "scheduler": _scheduler(args.scheduler, args.tile),
    }
    design = check_design(
        args.operator,
        shape,
        ranks=args.ranks,
        dtype=args.dtype,
        dtype_b=args.dtype_b,
        mx=False if args.no_mx else None,
        rounds=_rounds(args.rounds, args.tail),
        accumulate=args.accumulate,
        l0c_double_buffer=args.l0c_double_buffer,
        window_size=args.window_size,
        window_offset=args.window_offset,
        link=args.link and _link(args.link),
        declared=_declared(args.declare),
        omit=args.omit and _omit(args.omit),
        **options,
    )
    if args.golden is not None:
        files = golden_files(design, options, seed, args.file_format)
        write_folder(args.golden, files)
        print(f"Wrote {counted(len(files), 'file')} to {printable(args.golden)}", file=sys.stderr)
    print(_render(design, args.format))
    return 0


def _render(design: Design, form: str) -> str:
    if form == "json":
        return json.dumps(design.to_dict(), indent=2)
    return design.to_markdown().rstrip() if form == "markdown" else str(design)


def _rounds(text: Sequence[str], tail: str | None) -> int | Rounds:
    numbers = parse_extents(text, "rounds")
    if len(numbers) == 4:
        return Rounds(*numbers, padded=None if tail is None else tail == "padded")
    if len(numbers) not in (1, 2) or tail:
        raise ArgumentError(
            "--rounds is a number, HEAD_COUNT,HEAD_ROWS or HEAD_COUNT,HEAD_ROWS,TAIL_COUNT,"
            f"TAIL_ROWS, and --tail needs the last form; got {counted(len(numbers), 'number')}."
        )
    return numbers[0] if len(numbers) == 1 else Rounds(*numbers)


def _scheduler(name: str | None, tile: Sequence[str] | None) -> object:
    scheduler = as_scheduler(load_scheduler(name or "swat"))
    if tile is None:
        return scheduler
    sides = parse_extents(tile, "tile")
    if len(sides) != 2:
        raise ArgumentError(f"--tile is BASE_M,BASE_N, as in 128,256; got {sides}.")
    return scheduler.configure(base_m=sides[0], base_n=sides[1])


def _link(words: Sequence[str]) -> Link:
    text = " ".join(words)
    try:
        numbers = [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        numbers = []
    if not 1 <= len(numbers) <= 3:
        raise ArgumentError(
            f"Cannot read --link {text!r}: write microseconds a MiB, a round and once, "
            "as in 26.6,33.2,20.6."
        )
    return Link(*numbers)


def _declared(entries: Sequence[str]) -> dict[str, object]:
    declared: dict[str, object] = {}
    for entry in entries:
        name, has_value, value = (part.strip() for part in entry.partition("="))
        if not has_value or not value or name in declared:
            raise ArgumentError(f"--declare takes NAME=VALUE, once for each name; got {entry!r}.")
        declared[name] = int(value) if re.fullmatch("[0-9]{1,18}", value) else value
    return declared


def _omit(name: str) -> Omit:
    kind = one_of("kind of step", name, SYNCHRONISING)
    return lambda step: step.kind == kind
