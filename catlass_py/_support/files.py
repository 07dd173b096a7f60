"""Output files that appear whole or not at all."""

from __future__ import annotations

import contextlib
import os
import re
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from catlass_py.errors import ArgumentError

_LONGEST_STEM = 100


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


def file_name(name: str, file_format: str, taken: Collection[str]) -> str:
    """A file name after `name` that stays in its folder and differs from `taken` in any case."""
    stem = re.sub(r"[^\w-]", "_", name).encode()[:_LONGEST_STEM].decode(errors="ignore")
    used = {each.casefold() for each in taken}
    while f"{stem}.{file_format}".casefold() in used:
        stem += "_"
    return f"{stem}.{file_format}"


def as_folder(path: str | os.PathLike[str]) -> Path:
    """A folder that can be written or made. Ask before the work, so that none is wasted."""
    folder = Path(path)
    nearest = next((each for each in (folder, *folder.parents) if each.exists()), folder)
    if not nearest.is_dir():
        which = "it" if nearest == folder else nearest
        raise ArgumentError(f"Cannot write into {folder}: {which} is a file. Name a folder.")
    if not os.access(nearest, os.W_OK):
        raise ArgumentError(f"Cannot write into {folder}: {nearest} is read-only.")
    return folder


def write_files(folder: Path, files: Mapping[str, bytes | Callable[[BinaryIO], object]]) -> None:
    """Write all of them or none, making folders as needed. The first is the last to appear."""
    parents = [as_folder(each) for each in {(folder / name).parent for name in files}]
    missing = {each for path in parents for each in (path, *path.parents) if not each.exists()}
    try:
        for parent in parents:
            parent.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            for name, content in files.items():
                stream = stack.enter_context(replacing(folder / name))
                if isinstance(content, bytes):
                    stream.write(content)
                else:
                    content(stream)
                # A full disk must show before the first file takes its place.
                stream.flush()
    except BaseException:
        for each in sorted(missing, reverse=True):
            with contextlib.suppress(OSError):
                each.rmdir()
        raise
