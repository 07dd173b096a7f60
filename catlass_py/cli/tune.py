"""`catlass-py tune`: search for the best settings, and print them as Python."""

from __future__ import annotations

import argparse
import keyword
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from catlass_py.cli.sweeps import Result, add_options, load_own_schedulers, run_sweep
from catlass_py.device.arch import get_arch
from catlass_py.scheduler.configured import ConfiguredScheduler
from catlass_py.tuning import tune

_INDENT = " " * 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_options(parser)
    parser.add_argument("--top", type=int, default=5, help="how many to list (default: 5)")


def run(args: argparse.Namespace) -> int:
    own = load_own_schedulers(args)
    return run_sweep(args, own, partial(tune, top=args.top), partial(_as_python, args, own))


def _as_python(
    args: argparse.Namespace, own: Mapping[str, ConfiguredScheduler], results: Sequence[Result]
) -> str:
    """The winners, as a program that builds a `Gemm` for each."""
    gemm = "GroupedGemm" if args.groups else "Gemm"
    cores = "" if args.cores is None else f", cores={args.cores}"
    opening = f'{gemm}(arch="{get_arch(args.arch)}"{cores}, scheduler=scheduler)'
    imports: dict[str, None] = {f"from catlass_py import {gemm}": None}
    calls = {}
    for layer, ranking in results:
        name, lines = _import_of(ranking.winner, own)
        settings = ", ".join(f"{key}={value!r}" for key, value in ranking.winner.settings)
        imports |= dict.fromkeys(lines)
        calls[(*layer.shape, layer.dtype)] = f"{name}.configure({settings})"
    if args.shapes:
        entries = [f"{_INDENT}{key!r}: {call}," for key, call in calls.items()]
        gemms = f"gemms = {{key: {opening} for key, scheduler in schedulers.items()}}"
        body = ["schedulers = {  # By M, N, K and type.", *entries, "}", gemms]
    else:
        body = [f"scheduler = {calls.popitem()[1]}", f"gemm = {opening}"]
    return "\n".join(["# The winner, as Python", *imports, "", *body])


def _import_of(
    scheduler: ConfiguredScheduler, own: Mapping[str, ConfiguredScheduler]
) -> tuple[str, list[str]]:
    """The name that the scheduler's class goes by, and the lines that bring it in."""
    reference = next((text for text, each in own.items() if each.cls is scheduler.cls), None)
    if reference is None:
        name = scheduler.cls.__name__
        return name, [f"from catlass_py.scheduler import {name}"]
    filename, _, name = reference.rpartition(":")
    path = Path(filename)
    lines = []
    if path.parent != Path():
        lines = ["import sys", f"sys.path.insert(0, {str(path.parent)!r})"]
    if path.stem.isidentifier() and not keyword.iskeyword(path.stem) and path.suffix == ".py":
        return name, [*lines, f"from {path.stem} import {name}"]
    return name, [*lines, "import runpy", f"{name} = runpy.run_path({filename!r})[{name!r}]"]
