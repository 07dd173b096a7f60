"""Picks the subcommand, and turns a user's mistake into one message and exit status 2."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import io
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from catlass_py._support.text import printable
from catlass_py._support.validate import did_you_mean, unknown_name, warn_unused
from catlass_py._version import __version__
from catlass_py.cli.user_code import describe_user_error
from catlass_py.errors import ArgumentError, CatlassError, HazardWarning, UnusedInputWarning

# Each is a module of this package, with `add_arguments(parser)` and `run(args) -> int`.
SUBCOMMANDS = {
    "demo": "run CATLASS's seven epilogue examples and an MLP layer",
    "explain": "show the graph, UB map, schedule and findings of an epilogue",
    "emit": "write an epilogue as CATLASS C++ or as a folder that builds, and check it",
    "run": "run an epilogue and write inputs and golden outputs",
    "diff": "compare a device's dump with those goldens, and say why it differs",
    "check": "check an op or a scheduler, in Python or C++",
    "compare": "rank schedulers for a shape by estimated time",
    "tune": "search for the best scheduler and tile for a shape",
    "calibrate": "fit the cost model to profiles of your own chip",
    "broadcast": "plan the tiling of an element-wise operator",
    "collective": "check the design of a matmul fused with a collective",
    "tla": "run and race-check a TLA DSL script",
}
_TAKE_A_FUNCTION = ("explain", "emit", "run", "broadcast", "check")
_REFERENCE = re.compile(r"[^-=][^=]*\.(?:py:\w+|h(?:pp)?:.+)")
_OPTIONS_WITH_REFERENCES = ("--scheduler", "--profile", "--reference")
_MISTAKE = 2
_INTERRUPTED = 130
_BROKEN_PIPE = 141


class _Store(argparse.Action):
    """Also lists the flag in `args.given`, since a default does not tell whether it was typed."""

    def __call__(self, parser: Any, args: Any, values: Any, flag: str | None = None) -> None:
        if self.dest in args.given and getattr(args, self.dest) != values:
            warn_unused(f"An earlier {flag}", "only the last one counts.")
        args.given |= {self.dest}
        setattr(args, self.dest, values)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # `--out` would pass for `--out-dtype`, and a new flag would break scripts that abbreviate.
        super().__init__(allow_abbrev=False, **options)
        self.register("action", None, _Store)
        self.set_defaults(given=frozenset())

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Refuse what is left over here, where the subcommand's own flags are known."""
        parsed, unknown = super().parse_known_args(args, namespace)
        if unknown:
            flag = unknown[0].partition("=")[0]
            known = self._option_string_actions if flag.startswith("-") else ()
            hint = did_you_mean(flag, known)
            raise ArgumentError(f"Unknown argument {unknown[0]!r}.{hint} {self._see_help}")
        return parsed, unknown

    @property
    def _see_help(self) -> str:
        return f"See '{self.prog} --help'."

    def error(self, message: str) -> NoReturn:
        raise ArgumentError(f"{message}. {self._see_help}")


def _with_reference_first(argv: Sequence[str]) -> list[str]:
    """Move `FILE.py:NAME` ahead of options such as `--shape`, which would take it as a value."""
    words = list(argv)
    if not words or words[0] not in _TAKE_A_FUNCTION:
        return words
    for index in range(2, len(words)):
        if _REFERENCE.fullmatch(words[index]) and words[index - 1] not in _OPTIONS_WITH_REFERENCES:
            words.insert(1, words.pop(index))
    return words


def _dispatch(argv: Sequence[str]) -> int:
    parser = _Parser(
        prog="catlass-py", description="Compose, check and run CATLASS kernels on a CPU."
    )
    parser.add_argument("--version", action="version", version=f"catlass-py {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    if argv and not argv[0].startswith("-") and argv[0] not in SUBCOMMANDS:
        raise unknown_name("command", argv[0], SUBCOMMANDS)
    for name, summary in SUBCOMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary)
        # Only the chosen subcommand is imported, so that the others cost nothing.
        if name in argv[:1]:
            module = importlib.import_module(f"catlass_py.cli.{name}")
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run)
    args = parser.parse_args(_with_reference_first(argv) or ["--help"])
    status: int = args.run(args)
    sys.stdout.flush()
    return status


@contextlib.contextmanager
def _plain_warnings() -> Iterator[None]:
    """Show this library's warnings as one line each.

    Unused inputs are named once and at the end, so that a mistake stays one message.
    """
    show_usually = warnings.showwarning
    unused: dict[str, None] = {}

    def show(message: Warning | str, category: type[Warning], *rest: Any) -> None:
        if category is UnusedInputWarning:
            unused[str(message)] = None
        elif category is HazardWarning:
            _print_remark("warning", str(message))
        else:
            show_usually(message, category, *rest)

    with warnings.catch_warnings():
        warnings.simplefilter("always", UnusedInputWarning)
        warnings.showwarning = show  # type: ignore[assignment]
        yield
    for message in unused:
        _print_remark("warning", message)


def _print_remark(kind: str, message: str) -> None:
    print(f"catlass-py: {kind}:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def _describe(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return f"Out of memory. {error}".strip()
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    return str(error)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line and give its exit status."""
    if sys.stdout is None:  # The caller closed it.
        sys.stdout = io.StringIO()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _plain_warnings():
            return _dispatch(sys.argv[1:] if argv is None else argv)
    except KeyboardInterrupt:
        print("catlass-py: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes once more at exit, and would complain about the closed pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except Exception as error:
        message = describe_user_error(error)
        if message is None and not isinstance(error, (CatlassError, OSError, MemoryError)):
            raise
        _print_remark("error", message or _describe(error))
        return _MISTAKE
