"""`catlass-py emit`: an epilogue and its kernel as CATLASS C++, written out or checked."""

from __future__ import annotations

import argparse
import os
import sys
import warnings
from pathlib import Path

from catlass_py._support.files import as_folder
from catlass_py._support.text import printable
from catlass_py.blocks import Plan
from catlass_py.blocks.call.operands import Pair, as_matrix
from catlass_py.blocks.plan.project import project_of
from catlass_py.cli.epilogue_call import (
    EpilogueCall,
    add_call_arguments,
    read_call,
    tell_warnings,
)
from catlass_py.cli.options import add_seed, warn_if_given
from catlass_py.cli.reports import STDOUT, put
from catlass_py.cpp.project.folder import write_project
from catlass_py.errors import HazardWarning
from catlass_py.testing.exports import check_plan

_FAILED = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_call_arguments(parser)
    add = parser.add_mutually_exclusive_group().add_argument
    add("-o", "--out", metavar="FILE", help="default: standard output")
    add("--project", metavar="FOLDER", help="write a folder that builds, with a main and CMake")
    summary = "run the C++ on this computer, and compare it with checked mode"
    parser.add_argument("--check", action="store_true", help=summary)
    add_seed(parser)


def run(args: argparse.Namespace) -> int:
    call = read_call(args)
    plan = call.plan()
    folder = None if args.project is None else as_folder(args.project)
    if not args.check:
        warn_if_given(args, "seed", "only --check draws data.")
    elif not _passes(call, plan, args):
        return _FAILED
    if folder:
        project = project_of(plan, _seen_from(folder, args.epilogue))
        write_project(folder, project.files())
        print(f"Wrote {printable(folder)}. Its README.md says how to build and run it.")
    elif args.out is not None or not args.check:
        put(plan.to_cpp(), STDOUT if args.out is None else args.out, call.sources)
    tell_warnings(plan)
    return 0


def _passes(call: EpilogueCall, plan: Plan, args: argparse.Namespace) -> bool:
    a, b, inputs, _ = call.drawing(plan, args).run()
    operands = Pair(as_matrix(a, "a"), as_matrix(b, "b"))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", HazardWarning)
            report = check_plan(plan, call.gemm, operands, {"inputs": inputs, **call.grouping})
    except AssertionError as failure:
        print(failure, file=sys.stderr)
        return False
    print(report, file=sys.stderr if args.out == STDOUT else sys.stdout)
    return True


def _seen_from(folder: Path, reference: str) -> str:
    file, _, name = reference.rpartition(":")
    return f"{os.path.relpath(Path(file).resolve(), folder.resolve())}:{name}"
