"""`catlass-py collective`: the design check of a matmul fused with a collective."""

from __future__ import annotations

import argparse
import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from catlass_py._support.files import as_folder
from catlass_py._support.text import counted, printable
from catlass_py._support.validate import one_of, warn_unused, whole_number
from catlass_py.cli.collective_files import golden_files
from catlass_py.cli.options import (
    add_chip,
    add_dtype,
    add_golden_folder,
    add_include_dirs,
    add_list,
    add_settings,
    add_shape,
    load_scheduler,
    parse_extents,
    parse_settings,
    parse_shape,
    warn_if_given,
    warn_of_idle_includes,
)
from catlass_py.cli.reports import STDOUT, add_report, put
from catlass_py.cli.user_code import files_of
from catlass_py.collective import Link, Rounds, check_design
from catlass_py.collective.acting import Omit
from catlass_py.collective.declared import DECLARABLE
from catlass_py.collective.protocol import SYNCHRONISING
from catlass_py.device.formats import as_format
from catlass_py.device.mx import MX_FORMATS
from catlass_py.errors import ArgumentError
from catlass_py.host.tensor_files import write_folder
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
    add("--scheduler", help="a name, FILE.py:CLASS or FILE.hpp:CLASS (default: swat)")
    add_include_dirs(parser)
    add_settings(parser)
    add("--l0c-double-buffer", action="store_true", help="L0C holds two blocks")
    add("--window-size", type=int, metavar="BYTES", help="what each rank has registered")
    add("--window-offset", type=int, default=0, metavar="BYTES", help="default: 0")
    add(
        "--link",
        nargs="+",
        metavar="US",
        help="US_PER_MIB[,ROUND_US[,SETUP_US]], to estimate overlap",
    )
    summary = f"what your kernel uses, to be checked: {', '.join(DECLARABLE)}"
    add_list(parser, "--declare", "NAME=VALUE", summary)
    add(
        "--omit", metavar="KIND", help=f"leave out every step of a kind: {', '.join(SYNCHRONISING)}"
    )
    forms = parser.add_mutually_exclusive_group()
    add_report(forms, "--json", "the design as JSON")
    add_report(forms, "--markdown", "a design sheet")
    add_golden_folder(parser, None)


def run(args: argparse.Namespace) -> int:
    seed = whole_number("--seed", args.seed)
    shape = parse_shape(args.shape)
    scheduler = as_scheduler(load_scheduler(args.scheduler or "swat", args))
    warn_of_idle_includes(args, args.scheduler)
    options: dict[str, Any] = {
        "out_dtype": args.out_dtype,
        "arch": args.arch,
        "cores": args.cores,
        "scheduler": scheduler.configure(**parse_settings(args.set, reserved=["self"])),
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
    if args.no_mx and as_format(args.dtype) not in MX_FORMATS:
        warn_unused("--no-mx", f"{args.dtype} never has MX scales.")
    sources = [*files_of(args.scheduler), Path(args.arch)]
    if args.out is None:
        for name in ("format", "seed"):
            warn_if_given(args, name, "no tensor is written without --out.")
    else:
        folder = as_folder(args.out)
        files = golden_files(design, options, seed, args.format)
        write_folder(folder, files, sources=sources)
        print(f"Wrote {counted(len(files), 'file')} to {printable(folder)}", file=sys.stderr)
    if args.json is not None:
        put(json.dumps(design.to_dict(), indent=2) + "\n", args.json, sources)
    if args.markdown is not None:
        put(design.to_markdown().rstrip() + "\n", args.markdown, sources)
    if STDOUT not in (args.json, args.markdown):
        print(design)
    return 0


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
