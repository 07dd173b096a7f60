"""`catlass-py explain`: the plan of an epilogue, or its graph for Graphviz."""

from __future__ import annotations

import argparse

from catlass_py.blocks.report import as_text
from catlass_py.cli.epilogue_call import add_call_arguments, read_call, tell_warnings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_call_arguments(parser)
    parser.add_argument(
        "--dot", nargs="?", const="-", metavar="FILE", help="write the graph for Graphviz"
    )
    parser.add_argument("--all", action="store_true", help="leave no row of a long table out")


def run(args: argparse.Namespace) -> int:
    call = read_call(args)
    plan = call.plan()
    if args.dot:
        call.put(plan.to_dot(), args.dot)
    if args.dot == "-":
        tell_warnings(plan)
    else:
        print(as_text(plan, whole=args.all))
    return 0
