"""Options that several subcommands share, so that each is spelt and read one way."""

from __future__ import annotations

import argparse
import ast
import re
from collections.abc import Collection, Sequence
from typing import Any

from catlass_py import cpp
from catlass_py._support.references import is_cpp
from catlass_py._support.validate import warn_unused
from catlass_py.cli.user_code import load_cpp, load_object
from catlass_py.device.arch import Arch
from catlass_py.errors import ArgumentError
from catlass_py.host.tensor_files import FILE_FORMATS
from catlass_py.scheduler.registry import as_scheduler


def warn_if_given(args: argparse.Namespace, name: str, why: str) -> None:
    """Say that a flag that takes a value has no effect, unless it was left at its default."""
    if name in args.given:
        warn_unused(f"--{name.replace('_', '-')}", why)


def parse_extents(text: str | Sequence[str], what: str = "shape") -> tuple[int, ...]:
    """Whole numbers parted by commas, `x` or spaces, with or without brackets round them."""
    joined = text if isinstance(text, str) else " ".join(text)
    bare = joined.strip().strip("()[]").strip().removesuffix(",")
    words = re.split(r"\s*[,，xX×*]\s*|\s+", bare) if bare else []  # noqa: RUF001
    if not all(re.fullmatch(r"[0-9]{1,18}", word) for word in words):
        raise ArgumentError(
            f"Cannot read the {what} {joined!r}: write whole numbers as in 4096,4096,1024."
        )
    return tuple(map(int, words))


def parse_shape(text: str | Sequence[str]) -> tuple[int, int, int]:
    """A problem shape, always (M, N, K)."""
    extents = parse_extents(text)
    if len(extents) != 3:
        raise ArgumentError(
            f"A shape is M,N,K, as in 4096,4096,1024; got {len(extents)} numbers: {extents}."
        )
    m, n, k = extents
    return m, n, k


def is_own_scheduler(text: str | None) -> bool:
    """Whether `--scheduler` names a file of the user's, and not a built-in."""
    return text is not None and (":" in text or text.endswith(".py") or is_cpp(text))


def add_include_dirs(parser: argparse.ArgumentParser) -> None:
    """`-I`, for `load_scheduler`."""
    summary = "look there for the headers that your C++ includes; can be repeated"
    parser.add_argument(
        "-I", "--include-dir", action="append", default=[], metavar="FOLDER", help=summary
    )


def warn_of_idle_includes(args: argparse.Namespace, *references: str | None) -> None:
    if args.include_dir and not any(map(is_cpp, filter(None, references))):
        warn_unused("--include-dir", "no C++ file is named.")


def load_scheduler(
    text: str | None, args: argparse.Namespace, arch: Arch | str | None = None
) -> Any:
    """`--scheduler NAME|FILE:CLASS`, in a form that every `scheduler=` takes."""
    if text and is_cpp(text):
        return load_cpp(cpp.load_scheduler, text, args.include_dir, arch=arch or args.arch)
    return load_object(text) if text and is_own_scheduler(text) else text


def configured_scheduler(args: argparse.Namespace, arch: Arch | str | None = None) -> Any:
    """`--scheduler`, with the parameters of `--set`."""
    scheduler = load_scheduler(args.scheduler, args, arch)
    settings = parse_settings(args.set, ("self",))
    if settings and scheduler is None:
        raise ArgumentError("--set gives the parameters of a scheduler. Name it with --scheduler.")
    return as_scheduler(scheduler).configure(**settings) if settings else scheduler


def add_shape(parser: argparse.ArgumentParser, *, required: bool = True) -> None:
    """`--shape`, to be read with `parse_shape`."""
    parser.add_argument(
        "--shape", nargs="+", required=required, metavar="M,N,K", help="also MxNxK or M N K"
    )


def add_dtype(parser: argparse.ArgumentParser, default: str = "float16") -> None:
    parser.add_argument("--dtype", default=default, help=f"type of A and B (default: {default})")


def add_chip(parser: argparse.ArgumentParser, unit: str = "cube") -> None:
    summary = "chip, such as 910B3, or a file from calibrate (default: Ascend950)"
    parser.add_argument("--arch", default="Ascend950", help=summary)
    parser.add_argument("--cores", type=int, help=f"{unit} cores to use (default: all)")


def add_groups(parser: argparse.ArgumentParser) -> None:
    """`--groups`, to be read with `parse_extents`, and its type."""
    add = parser.add_argument
    add("--groups", nargs="+", metavar="ROWS", help="the rows of each expert, as in 300,0,212")
    summary = "count or 1 (default); cumsum or 0"
    add("--group-list-type", default="count", metavar="TYPE", help=summary)


def add_layouts(parser: argparse.ArgumentParser) -> None:
    """How A and B are stored, and the type of C."""
    add = parser.add_argument
    for operand in "ab":
        add(
            f"--layout-{operand}", default="row", metavar="LAYOUT", help="row (default), column, nz"
        )
    add(
        "--out-dtype",
        metavar="DTYPE",
        help="type of C (default: float32, or float16 from 8 bits or fewer)",
    )


def add_list(parser: argparse.ArgumentParser, flag: str, metavar: str, summary: str) -> None:
    """A flag that takes one or more values, and can be repeated."""
    parser.add_argument(flag, action="extend", nargs="+", default=[], metavar=metavar, help=summary)


def add_settings(parser: argparse.ArgumentParser) -> None:
    """`--set`, to be read with `parse_settings`."""
    add_list(parser, "--set", "NAME=VALUE", "fix a scheduler's parameters, as in base_m=128")


def parse_settings(entries: Sequence[str], reserved: Collection[str] = ()) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for entry in entries:
        name, equals, text = (part.strip() for part in entry.partition("="))
        if not equals or name in reserved:
            raise ArgumentError(
                f"--set takes a scheduler's parameter, as in base_m=128; got {entry!r}."
            )
        value = parse_value(text)
        if settings.get(name, value) != value:
            warn_unused(f"{name}={settings[name]}", f"{entry} comes after it.")
        settings[name] = value
    return settings


def parse_value(text: str) -> Any:
    """A Python literal, or else the text itself."""
    try:
        return ast.literal_eval(text.title() if text.lower() in ("true", "false") else text)
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return text


def add_golden_folder(parser: argparse.ArgumentParser, default: str | None) -> None:
    """Where inputs and golden outputs go, in which format, and the seed of random inputs."""
    add = parser.add_argument
    summary = f"write inputs and golden outputs there (default: {default or 'write none'})"
    add("-o", "--out", default=default, metavar="FOLDER", help=summary)
    summary = "of the tensor files (default: npy)"
    add("--format", type=str.lower, choices=FILE_FORMATS, default="npy", help=summary)
    add_seed(parser)


def add_seed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0, help="for random inputs (default: 0)")
