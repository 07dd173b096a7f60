"""`catlass-py emit`: an epilogue and its kernel as CATLASS C++."""

from __future__ import annotations

import argparse

from catlass_py.cli.epilogue_call import add_call_arguments, read_call, tell_warnings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_call_arguments(parser)
    parser.add_argument("-o", "--out", metavar="FILE", help="default: standard output")


def run(args: argparse.Namespace) -> int:
    call = read_call(args)
    plan = call.plan()
    call.put(plan.to_cpp(), args.out)
    tell_warnings(plan)
    return 0
