"""`catlass-py explain`: the plan of an epilogue, or its graph for Graphviz."""

from __future__ import annotations

import argparse

from catlass_py._support.validate import warn_unused
from catlass_py.blocks.plan.report import as_text
from catlass_py.cli.epilogue_call import add_call_arguments, read_call, tell_warnings
from catlass_py.cli.reports import STDOUT, add_report, put


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_call_arguments(parser)
    add_report(parser, "--dot", "the graph for Graphviz")
    parser.add_argument("--all", action="store_true", help="leave no row of a long table out")


def run(args: argparse.Namespace) -> int:
    call = read_call(args)
    plan = call.plan()
    if args.dot is not None:
        put(plan.to_dot(), args.dot, call.sources)
    if args.dot == STDOUT:
        tell_warnings(plan)
        if args.all:
            warn_unused("--all", "--dot is printed in place of the tables. Give --dot a file.")
    else:
        print(as_text(plan, whole=args.all))
    return 0
