"""Fills the templates of an exported folder."""

from __future__ import annotations

import math
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from catlass_py._support.text import printable
from catlass_py._version import __version__
from catlass_py.codegen.cpp.export import Buffer, Export
from catlass_py.codegen.cpp.spelling import INDENT, listed
from catlass_py.cpp.compiler import FLAGS, standin_files
from catlass_py.device.arch import A2, Arch
from catlass_py.device.exact_casts import E8M0
from catlass_py.device.formats import INT32
from catlass_py.device.stored import Stored, stored_layout

MAIN, INCLUDE = "main.cpp", "include"
_TEMPLATES = Path(__file__).parent / "templates"
_PLACEHOLDER = re.compile(r"@(\w+)@")
_ASK_FOR_EPILOGUE = "\nFirst set `EPILOGUE` to the `FILE.py:NAME` of the function or visitor.\n"


class Binding(NamedTuple):
    """A pointer of the kernel, the file that fills it, and the file that it ends in."""

    buffer: Buffer
    read: str | None = None
    written: str | None = None
    limits: tuple[int, int] | None = None
    """The least and the greatest value of an index."""
    axis: str | None = None
    """What a group list divides: `m` or `k`."""


class Project(NamedTuple):
    """What a folder is made from. File names hold only letters, digits, `_`, `-` and a suffix."""

    export: Export
    arch: Arch
    bindings: Sequence[Binding]
    epilogue: str | None
    run_options: Sequence[Sequence[str]]

    def sources(self) -> dict[str, bytes]:
        """All that the compiler reads of it, by the path within the folder."""
        headers = {**self.export.headers, "catlass_py/host.hpp": _TEMPLATES / "host.hpp"}
        pointers = [each.buffer.parameter for each in self.bindings]
        call = listed("auto arguments = MakeArguments(", ["m", "n", "k", *pointers], ");", INDENT)
        return {
            "kernel.hpp": self.export.text.encode(),
            MAIN: self._filled(MAIN, tensors=self._tensor_lines(), arguments=call),
            **{f"{INCLUDE}/{name}": path.read_bytes() for name, path in headers.items()},
        }

    def files(self) -> dict[str, bytes]:
        """The whole folder."""
        return {
            **self.sources(),
            "CMakeLists.txt": self._filled("CMakeLists.txt", standin_flags=[" ".join(FLAGS)]),
            "README.md": self._readme(),
            **{f"standin/{name}": text for name, text in standin_files(self.arch).items()},
        }

    def _filled(self, name: str, **lines: Sequence[str]) -> bytes:
        """What is put in is never searched for placeholders."""
        values = {
            **dict(zip("mnk", self.export.shape, strict=True)),
            "cores": self.export.cores,
            "arch": printable(self.arch),
            "catlass_arch": self.arch.catlass_arch,
            "cann": "8.5" if self.arch.family == A2 else "9.0",
            "version": __version__,
            **{key: "\n".join(each) for key, each in lines.items()},
        }
        template = (_TEMPLATES / f"{name}.in").read_text("utf-8")
        return _PLACEHOLDER.sub(lambda found: str(values[found[1]]), template).encode()

    def _tensor_lines(self) -> list[str]:
        lines = []
        for binding in self.bindings:
            method, *arguments = self._transfer(binding)
            start = f"uint8_t* {binding.buffer.parameter} = run.{method}("
            lines += listed(start, arguments, ");", INDENT)
        return lines

    def _transfer(self, binding: Binding) -> list[str]:
        """The method of `Host::Run` that makes a pointer, and its arguments."""
        buffer, read, written, limits, axis = binding
        if buffer.role == "tables":
            return ["Upload", "kernelTables", "sizeof(kernelTables)"]
        if axis:
            return ["RowGroups" if axis == "m" else "Groups", f'"{read}"', str(*buffer.shape), axis]
        layout = _lines(buffer)
        if written and read:
            return ["InPlace", f'"{read}"', f'"{written}"', layout]
        if written:
            return ["Output", f'"{written}"', layout]
        if limits or buffer.format.dtype == INT32:
            return ["Integers", f'"{read}"', layout, *map(str, limits or ())]
        return ["Input", f'"{read}"', layout]

    def _readme(self) -> bytes:
        return self._filled(
            "README.md",
            epilogue=[_quoted(self.epilogue) if self.epilogue else '"$EPILOGUE"'],
            epilogue_remark=["" if self.epilogue else _ASK_FOR_EPILOGUE],
            run_options=[f"{INDENT}{' '.join(map(_quoted, x))} \\" for x in self.run_options],
            files=list(self._table_rows()),
        )

    def _table_rows(self) -> Iterator[str]:
        for buffer, read, written, _, _ in self.bindings:
            kind = f"{buffer.format}" + ", two to a byte" * (buffer.format.bits == 4)
            kind += ", in pairs along K" * bool(_stored(buffer).k_axis)
            kind += ", where each group ends" * (buffer.role == "groups")
            layout = _stored(buffer).layout
            for file in filter(None, (read, written)):
                yield f"| `{file}` | `{buffer.parameter}` | {buffer.shape} | {kind} | {layout} |"


def _quoted(word: str) -> str:
    return shlex.quote(printable(word))


def _stored(buffer: Buffer) -> Stored:
    k_axis = {"a_scales": -1, "b_scales": -2}.get(buffer.role) if buffer.format is E8M0 else None
    return Stored(buffer.shape, buffer.format, stored_layout(buffer.layout), k_axis)


def _lines(buffer: Buffer) -> str:
    """A `Host::Lines` for what the buffer's file holds."""
    spec, leading = _stored(buffer).spec, buffer.layout.leading
    *others, length = (1, *spec.shape)
    figures = math.prod(others), length, spec.dtype.itemsize, *filter(None, [leading])
    return f"{{{', '.join(map(str, figures))}}}"
