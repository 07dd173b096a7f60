"""`catlass-py tune`: search for the best settings, and print them as Python."""

from __future__ import annotations

import argparse
import keyword
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from catlass_py._support.references import is_cpp, split_reference
from catlass_py._support.text import counted, printable
from catlass_py.cli.options import warn_if_given
from catlass_py.cli.reports import STDOUT
from catlass_py.cli.sweep_jobs import OwnSchedulers
from catlass_py.cli.sweep_kernel import GEMM_KEYWORDS
from catlass_py.cli.sweeps import Result, add_options, load_own_schedulers, run_sweep
from catlass_py.errors import ArgumentError
from catlass_py.scheduler.base import ConfiguredScheduler
from catlass_py.scheduler.registry import as_scheduler
from catlass_py.tuning import Estimate, mstuner, tune

_INDENT = " " * 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_options(parser)
    parser.add_argument("--top", type=int, default=5, help="how many to list (default: 5)")
    summary = "search only what mstuner_catlass can build, and write the best as its search space"
    parser.add_argument("--mstuner", metavar="FILE.py", help=summary)


def run(args: argparse.Namespace) -> int:
    own = load_own_schedulers(args)
    if args.mstuner is not None:
        return _run_for_tuner(args, own)
    if args.shapes and args.json is None and args.csv is None:
        warn_if_given(args, "top", "the table lists a row's winner and ties. Add --json or --csv.")
    return run_sweep(args, own, tune, partial(_as_python, args, own))


def _run_for_tuner(args: argparse.Namespace, own: OwnSchedulers) -> int:
    if args.mstuner == STDOUT:
        raise ArgumentError("--mstuner needs the name of a file.")
    # The flag is easily taken for one that reads the tuner's results.
    if (path := Path(args.mstuner)).suffix.lower() != ".py" and path.is_file():
        raise ArgumentError(
            f"--mstuner writes a search space in Python, and would replace {path}. Name a .py "
            "file. The tuner's results go to `catlass-py calibrate`, or to --shapes."
        )
    for text in args.scheduler:
        if text in own or as_scheduler(text).name not in mstuner.SCHEDULERS:
            raise ArgumentError(f"No kernel of mstuner_catlass has the scheduler {text}.")
    listed: list[tuple[Sequence[int], list[mstuner.Candidate]]] = []

    def sweep(shape: Sequence[int], **options: Any) -> list[Estimate]:
        estimates = mstuner.shortlist(shape, **options)
        listed.append((shape, list(map(mstuner.candidate_of, estimates))))
        return estimates

    def conclude(_: object) -> str:
        candidates = counted(len({each for _, some in listed for each in some}), "candidate")
        return printable(
            f"Wrote {candidates} to {args.mstuner}. Its first lines say how to run them."
        )

    return run_sweep(
        args, own, sweep, conclude, mstuner=partial(mstuner.format_search_space, listed)
    )


def _as_python(args: argparse.Namespace, own: OwnSchedulers, results: Sequence[Result]) -> str:
    """The winners, as a program that builds a `Gemm` for each."""
    imports: dict[str, None] = {}
    gemms, calls, epilogue = set(), {}, ""
    if args.epilogue:
        name, lines = _import_from(args.epilogue)
        imports, epilogue = dict.fromkeys(lines), f"{name}, "
    for (layer, _, options, _), ranking in results:
        gemm = "Gemm" if options["groups"] is None else "GroupedGemm"
        cores = "" if options["cores"] is None else f", cores={options['cores']}"
        name, lines = _import_of(ranking.winner, own, args)
        settings = ", ".join(f"{key}={value!r}" for key, value in ranking.winner.settings)
        gemms.add(gemm)
        imports |= dict.fromkeys(lines)
        built = "".join(f", {key}={options[key]!r}" for key in GEMM_KEYWORDS if key in options)
        arch = options["arch"]
        chip = repr(arch.calibration_file) if arch.calibration_file else f'"{arch}"'
        opening = f"{gemm}({epilogue}arch={chip}{cores}{built}"
        calls[(*layer.shape, options["dtype"], layer.row)] = (
            opening,
            f"{name}.configure({settings})",
        )
    if args.shapes:
        body = _as_dictionary(
            {key: "{}, scheduler={})".format(*call) for key, call in calls.items()}
        )
    else:
        [(opening, scheduler)] = calls.values()
        body = [f"scheduler = {scheduler}", f"gemm = {opening}, scheduler=scheduler)"]
    first = f"from catlass_py import {', '.join(sorted(gemms))}"
    return "\n".join(["# The winner, as Python", first, *imports, "", *body])


def _as_dictionary(by_row: dict[tuple[object, ...], str]) -> list[str]:
    """A key ends with its row only if some rows of one shape and type have different winners."""
    by_shape = {key[:-1]: call for key, call in by_row.items()}
    is_enough = all(by_shape[key[:-1]] == call for key, call in by_row.items())
    calls, parts = (by_shape, "K and type") if is_enough else (by_row, "K, type and row")
    entries = (f"{_INDENT}{key!r}: {call}," for key, call in calls.items())
    return [f"gemms = {{  # By M, N, {parts}.", *entries, "}"]


def _import_of(
    scheduler: ConfiguredScheduler, own: OwnSchedulers, args: argparse.Namespace
) -> tuple[str, list[str]]:
    """The name that the scheduler's class goes by, and the lines that bring it in."""
    reference = next((text for text, each in own.items() if each.cls is scheduler.cls), None)
    if reference is None:
        name = scheduler.cls.__name__
        return name, [f"from catlass_py.scheduler import {name}"]
    if is_cpp(reference):
        arguments = "{!r}, {!r}".format(*split_reference(reference))
        arguments += f", include_dirs={args.include_dir!r}" if args.include_dir else ""
        call = f"load_scheduler({arguments}, arch={args.arch!r})"
        return call, ["from catlass_py.cpp import load_scheduler"]
    return _import_from(reference)


def _import_from(reference: str) -> tuple[str, list[str]]:
    filename, _, name = reference.rpartition(":")
    path = Path(filename)
    lines = []
    if path.parent != Path():
        lines = ["import sys", f"sys.path.insert(0, {str(path.parent)!r})"]
    if path.stem.isidentifier() and not keyword.iskeyword(path.stem) and path.suffix == ".py":
        return name, [*lines, f"from {path.stem} import {name}"]
    return name, [*lines, "import runpy", f"{name} = runpy.run_path({filename!r})[{name!r}]"]
