"""`catlass-py check`: hold a user's op or scheduler, in Python or C++, to its rules."""

from __future__ import annotations

import argparse
import re
from pathlib import Path
from typing import Any

from catlass_py import cpp
from catlass_py._support.references import is_cpp, split_reference
from catlass_py._support.text import printable
from catlass_py.cli import options
from catlass_py.cli.user_code import load_cpp, load_object
from catlass_py.epilogue.compute.compute_fn import ComputeFn, fields_of, input_counts
from catlass_py.errors import ArgumentError, GraphError
from catlass_py.scheduler.base import BlockScheduler, ConfiguredScheduler
from catlass_py.scheduler.registry import as_scheduler
from catlass_py.testing.compute_fns import check_compute_fn, check_rules
from catlass_py.testing.reference import Reference, arity, with_keywords
from catlass_py.testing.schedulers import check_scheduler

_FAULT = 1
_FOR_VALUES = ("domain", "max_ulp", "atol")
_FOR_OPS = ("reference", "scalars", "input_count", *_FOR_VALUES)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("code", metavar="FILE:NAME", help="as in ops.py:Gelu or 'my.hpp:MySwizzle<3, 0>'")
    options.add_include_dirs(parser)
    add("--arch", default="Ascend950", help="chip, such as 910B3 (default: Ascend950)")
    summary = "the types to check (default: float16, and for an op float32 too)"
    options.add_list(parser, "--dtype", "DTYPE", summary)
    options.add_settings(parser)
    add = parser.add_argument_group("for an op").add_argument
    summary = "the same function in NumPy; without it, the op's values are not checked"
    add("--reference", metavar="FILE.py:NAME", help=summary)
    add("--scalars", nargs="+", default=[], metavar="VALUE", help="its scalars, in their order")
    add("--input-count", type=int, metavar="N", help="how many inputs a variadic op gets")
    add("--domain", nargs=2, type=float, metavar=("LOW", "HIGH"), help="the limits of its inputs")
    add("--max-ulp", type=float, metavar="ULP", help="the largest error allowed")
    add("--atol", type=float, help="an error up to this counts as none")


def run(args: argparse.Namespace) -> int:
    options.warn_of_idle_includes(args, args.code)
    code = _load_cpp(args) if is_cpp(args.code) else load_object(args.code)
    if _is_a(code, ComputeFn):
        check = _check_op
    elif isinstance(code, ConfiguredScheduler) or _is_a(code, BlockScheduler):
        check = _check_scheduler
    else:
        raise ArgumentError(f"{args.code} is neither a ComputeFn nor a BlockScheduler.")
    try:
        report, status = check(code, args), 0
    except AssertionError as error:
        report, status = str(error), _FAULT
    print("\n".join(map(printable, report.split("\n"))))
    return status


def _is_a(code: object, kind: type) -> bool:
    return issubclass(code if isinstance(code, type) else type(code), kind)


def _load_cpp(args: argparse.Namespace) -> Any:
    """Try the likelier kind first. If both fail, its error is the one that helps."""

    def as_op() -> Any:
        return load_cpp(cpp.load_compute_fn, args.code, args.include_dir)

    def as_scheduler() -> Any:
        return options.load_scheduler(args.code, args)

    is_op = args.reference or args.scalars or _has_call_operator(*split_reference(args.code))
    first, second = (as_op, as_scheduler) if is_op else (as_scheduler, as_op)
    try:
        return first()
    except (ArgumentError, cpp.CompileError, GraphError) as error:
        try:
            return second()
        except (ArgumentError, cpp.CompileError, GraphError):
            raise error from None


def _has_call_operator(filename: str, name: str) -> bool:
    word = re.escape(name.partition("<")[0].rpartition(":")[2].strip())
    text = Path(filename).read_text("latin-1") if Path(filename).is_file() else ""
    body = re.search(rf"(?:struct|class)\s+{word}\b[^;{{]*\{{(.*?)(?:\n\}};|\Z)", text, re.DOTALL)
    return re.search(r"operator\s*\(\s*\)", body[1] if body else text) is not None


def _check_scheduler(code: Any, args: argparse.Namespace) -> str:
    for name in _FOR_OPS:
        options.warn_if_given(args, name, "it is for an op.")
    settings = options.parse_settings(args.set, reserved=["self"])
    configured = as_scheduler(code).configure(**settings)
    reports = [
        check_scheduler(configured, dtype=x, arch=args.arch) for x in args.dtype or ["float16"]
    ]
    return "\n".join(dict.fromkeys(map(str, reports)))


def _check_op(code: Any, args: argparse.Namespace) -> str:
    if args.set:
        raise ArgumentError("--set is for a scheduler. Give an op's scalars with --scalars.")
    op = _with_scalars(code, args)
    common = {
        "dtypes": args.dtype or ["float16", "float32"],
        "arch": args.arch,
        "input_count": args.input_count,
    }
    if args.reference is None:
        for name in _FOR_VALUES:
            options.warn_if_given(args, name, "no value is checked without --reference.")
        return f"{check_rules(op, **common)} Give --reference to check its values too."
    # A name alone is looked up beside the op.
    beside = (
        "" if ":" in args.reference or is_cpp(args.code) else f"{split_reference(args.code)[0]}:"
    )
    reference = load_object(beside + args.reference)
    if callable(reference):
        reference = _given_scalars(reference, op)
    limits = {name: getattr(args, name) for name in _FOR_VALUES}
    return str(check_compute_fn(op, reference, **common, **limits))


def _given_scalars(reference: Reference, op: ComputeFn) -> Reference:
    """A reference may take the op's scalars too: by name, or in order after the inputs."""
    scalars, (least, most) = fields_of(op), input_counts(op)
    named = with_keywords(reference, scalars)
    if scalars and least == most and arity(named) == least + len(scalars):
        return lambda *inputs: reference(*inputs, *scalars.values())
    return named


def _with_scalars(op: Any, args: argparse.Namespace) -> ComputeFn:
    if isinstance(op, ComputeFn):
        options.warn_if_given(args, "scalars", "the op has its scalars already.")
        return op
    scalars = [_as_number(text) for text in args.scalars]
    try:
        made: ComputeFn = op(*scalars)
    except TypeError as error:
        raise ArgumentError(
            f"{str(error).rstrip('.')}. Give the op's scalars in order, as in --scalars 0.5."
        ) from None
    return made


def _as_number(text: str) -> float:
    try:
        return int(text) if text.lstrip("+-").isdecimal() else float(text)
    except ValueError:
        raise ArgumentError(f"--scalars takes numbers, got {text!r}.") from None
