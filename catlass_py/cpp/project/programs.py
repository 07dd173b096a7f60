"""Builds the program of an export for the stand-in, and keeps the latest ones by their content."""

from __future__ import annotations

import contextlib
import shutil
from pathlib import Path

from catlass_py._support.files import write_files
from catlass_py.cpp.compiler import build, cached, toolchain
from catlass_py.cpp.project.contents import INCLUDE, MAIN, Project
from catlass_py.cpp.rules import rules_header

_KIND, _PROGRAM = "export", "matmul"
_PROGRAMS_KEPT = 100


def program_of(project: Project) -> Path:
    """It takes a folder of inputs and one for outputs."""
    sources, arch = project.sources(), project.arch

    def fill(folder: Path) -> None:
        write_files(folder, sources)
        build([folder / MAIN], folder / _PROGRAM, arch=arch, include_dirs=[folder / INCLUDE])

    folder = cached(
        _KIND, repr((toolchain(), arch.catlass_arch, rules_header(arch), sources)), fill
    )
    with contextlib.suppress(OSError):  # Another process may be clearing up too.
        folder.touch()
        by_age = sorted(folder.parent.glob(f"{_KIND}-*"), key=lambda each: each.stat().st_mtime)
        for old in by_age[:-_PROGRAMS_KEPT]:
            shutil.rmtree(old)
    return folder / _PROGRAM
