"""How a manifest names the user's code, and when it is right to run what it names.

A manifest is data, and may come from anyone. So it names a file together with a stamp of that very
file on this machine, which no sender can know. Only code that made the goldens here runs unasked.
"""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from catlass_py._support.references import split_reference
from catlass_py.errors import ArgumentError


def reference_to(thing: object) -> str | None:
    """`FILE.py:NAME`, if a module other than the running script holds it under its own name."""
    module = sys.modules.get(getattr(thing, "__module__", ""))
    name, file = getattr(thing, "__name__", ""), getattr(module, "__file__", None)
    if not file or file == getattr(sys.modules.get("__main__"), "__file__", None):
        return None
    found = getattr(module, name, None)
    is_held = getattr(found, "function", found) is getattr(thing, "function", thing)
    return f"{file}:{name}" if is_held and Path(file).is_file() else None


def record(reference: str, folder: Path) -> dict[str, str]:
    file, name = split_reference(reference)
    path = Path(file).resolve()
    return {
        "file": os.path.relpath(path, folder.resolve()),
        "name": name,
        "sha256": _digest(path),
        "stamp": _stamp(path, name),
    }


def trusted(recorded: Mapping[str, str], folder: Path) -> str:
    """The reference to load. Raises `ArgumentError`, saying why there is none."""
    file, name = Path(recorded["file"]), recorded["name"]
    # The second place serves a folder that was moved away from its script.
    places = [x for x in (folder.resolve() / file, Path(file.name)) if os.path.isfile(x)]
    if not places:
        raise ArgumentError(f"{file.name} is not where it was when the folder was written")
    for path in places:
        if _stamp(path, name) == recorded["stamp"]:
            return f"{os.path.relpath(path)}:{name}"
    shown = os.path.relpath(places[0])
    if _digest(places[0]) != recorded["sha256"]:
        raise ArgumentError(f"{shown} has changed since the folder was written")
    raise ArgumentError(f"{shown}:{name} was copied or saved anew, so it is not run unasked")


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _stamp(path: Path, name: str) -> str:
    """No archive or copy can set a file's inode, or the time at which that last changed."""
    status = path.stat()
    facts = status.st_ino, status.st_ctime_ns, _digest(path), name
    return hashlib.sha256(repr(facts).encode()).hexdigest()
