"""Reports that are printed or saved, as with `--json [FILE]`, and never over an input."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path

from catlass_py._support.files import write_text
from catlass_py._support.text import printable
from catlass_py.errors import ArgumentError
from catlass_py.host.tensor_files import is_same_file

STDOUT = "-"


def add_report(parser: argparse._ActionsContainer, flag: str, what: str) -> None:
    """A flag that prints `what` in place of the table, or with a file, saves it."""
    parser.add_argument(flag, nargs="?", const=STDOUT, metavar="FILE", help=f"print or save {what}")


def tell(message: object) -> None:
    """Print a remark where it cannot get into redirected output."""
    print(f"catlass-py: {printable(message)}", file=sys.stderr)


def spare(path: str, sources: Iterable[str | Path]) -> None:
    """Refuse an output that is one of the files that the command reads."""
    if any(is_same_file(path, source) for source in sources):
        raise ArgumentError(f"Writing {path} would overwrite an input. Choose another name.")


def put(text: str, path: str, sources: Iterable[str | Path]) -> None:
    """Write `text` to a file, or print it."""
    if path == STDOUT:
        sys.stdout.write(text)
    else:
        spare(path, sources)
        write_text(path, text)
