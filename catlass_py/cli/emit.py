"""`catlass-py emit`: an epilogue and its kernel as CATLASS C++."""

from __future__ import annotations

import argparse

from catlass_py.cli.epilogue_call import add_call_arguments, add_layouts, read_call, tell_warnings
from catlass_py.cli.reports import STDOUT, put


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_call_arguments(parser)
    add_layouts(parser)
    parser.add_argument(
        "-o", "--out", default=STDOUT, metavar="FILE", help="default: standard output"
    )


def run(args: argparse.Namespace) -> int:
    call = read_call(args)
    plan = call.plan(args.layout_a, args.layout_b)
    put(plan.to_cpp(), args.out, call.sources)
    tell_warnings(plan)
    return 0
