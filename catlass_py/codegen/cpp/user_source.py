"""The headers of users' C++ ops, as text within an export, which then needs no other file."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from catlass_py.codegen.cpp.spelling import cannot_export, comment
from catlass_py.epilogue.compute.cpp_fn import Files


class UserSource:
    """Each header stands once, where it is first included."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._parts: dict[Path, tuple[str | Path, ...]] = {}
        self._written: set[Path] = set()

    def add(self, files: Files) -> None:
        for path, parts in files:
            if self._parts.setdefault(path, parts) != parts:
                raise cannot_export(path.name, "its ops come from two versions. Load them again.")
        self.lines += self._text(files[0][0])

    def _text(self, path: Path) -> Iterator[str]:
        if path in self._written:
            return
        self._written.add(path)
        yield comment(f"Start of {path.name}")
        for part in self._parts[path]:
            yield from self._text(part) if isinstance(part, Path) else [part.strip("\n")]
        yield from (comment(f"End of {path.name}"), "")
