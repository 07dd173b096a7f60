"""Output files that appear whole or not at all."""

from __future__ import annotations

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from catlass_py.errors import ArgumentError


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` once the block ends without an error.

    Enter several in one `ExitStack` to hold a set of files back until all are written.
    """
    target = Path(path)
    if target.is_dir() or os.fspath(path).endswith(("/", os.sep)):
        raise ArgumentError(f"Cannot write {os.fspath(path) or '.'}: it is a folder. Name a file.")
    if target.exists() and not target.is_file():
        # A pipe or a terminal must be written to, never replaced.
        with target.open("wb") as stream:
            yield stream
        return
    target = target.resolve()
    if not target.parent.is_dir():
        raise ArgumentError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    for needed in filter(Path.exists, (target, target.parent)):
        if not os.access(needed, os.W_OK):
            raise ArgumentError(f"Cannot write {path}: {needed} is read-only.")
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as stream:
            yield stream
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with replacing(path) as stream:
        stream.write(text.encode())
