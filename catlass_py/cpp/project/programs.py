"""Builds the program of an export for the stand-in, and keeps the latest ones by their content."""

from __future__ import annotations

from pathlib import Path

from catlass_py._support.files import write_files
from catlass_py.cpp.compiler import build, cached, keep_latest, toolchain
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
    keep_latest(folder, _PROGRAMS_KEPT)
    return folder / _PROGRAM
