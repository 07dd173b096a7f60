"""Writes an exported folder: whole or not at all, and over none but our own unchanged files."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

from catlass_py._support.files import as_folder, write_files
from catlass_py.errors import ArgumentError

RECORD = ".catlass-py-export.json"
"""Lists the files of the last export, each with its SHA-256."""
_VERSION = 1
_NAMES_SHOWN = 5


def write_project(path: str | os.PathLike[str], files: Mapping[str, bytes]) -> Path:
    """`files` are keyed by their paths within the folder."""
    folder = as_folder(path)
    earlier = {name for name, digest in _read_record(folder).items() if _is(folder, name, digest)}
    digests = {name: _digest(content) for name, content in files.items()}
    changed = [name for name in files if not _is(folder, name, digests[name])]
    if foreign := [x for x in changed if x not in earlier and os.path.lexists(folder / x)]:
        more = f" and {len(foreign) - _NAMES_SHOWN} more" * (len(foreign) > _NAMES_SHOWN)
        raise ArgumentError(
            f"Exporting to {folder} would overwrite {', '.join(foreign[:_NAMES_SHOWN])}{more}, "
            "which you wrote or changed. Move them away, or choose another folder.",
            files=tuple(foreign),
        )
    record = json.dumps({"version": _VERSION, "files": digests}, indent=2) + "\n"
    write_files(folder, {RECORD: record.encode(), **{name: files[name] for name in changed}})
    for name in earlier - files.keys():
        (folder / name).unlink()
        with contextlib.suppress(OSError):
            os.removedirs((folder / name).parent)
    return folder


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _is(folder: Path, name: str, digest: str) -> bool:
    """Whether a plain file with that content lies there, and within the folder."""
    path = folder.resolve() / name
    is_inside = path.resolve() == path and folder.resolve() in path.parents
    return is_inside and path.is_file() and _digest(path.read_bytes()) == digest


def _read_record(folder: Path) -> dict[str, str]:
    path = folder / RECORD
    if not os.path.lexists(path):
        return {}
    try:
        record = json.loads(path.read_bytes())
        if record["version"] <= _VERSION:
            return {**record["files"]}
    except (ValueError, KeyError, TypeError, RecursionError):
        raise ArgumentError(
            f"{path} is damaged, so an earlier export cannot be told from your own files. "
            "Choose another folder."
        ) from None
    raise ArgumentError(
        f"{path} has version {record['version']}, and this catlass_py reads up to {_VERSION}. "
        "Upgrade it, or choose another folder."
    )
