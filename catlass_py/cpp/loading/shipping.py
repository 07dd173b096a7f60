"""A user's headers as an export holds them: their own text, cut at each `#include` of another."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from catlass_py.cpp.compiler import StrPath, standin_folder
from catlass_py.cpp.loading.source import Source, search_path
from catlass_py.device.arch import Arch
from catlass_py.epilogue.compute.cpp_fn import Files

_DIRECTIVE = re.compile(
    r"""//.*|/\*(?s:.*?)\*/|"(?:\\.|[^"\\\n])*"|"""
    r"""^[ \t]*\#[ \t]*(?:(?P<once>pragma[ \t]+once)|include[ \t]*["<](?P<name>[^">\n]+)[">])""",
    re.MULTILINE,
)


def shipped_files(source: Source, arch: Arch, include_dirs: Iterable[StrPath]) -> Files:
    folders, standin = search_path(source.path, include_dirs), standin_folder(arch)
    own = dict.fromkeys([source.path, *(Path(each).resolve() for each in source.files)])
    # CATLASS's own headers stay includes, unless the op may be in one that the stand-in lacks.
    served = {
        path: name
        for folder in folders
        for path in own
        if path.is_relative_to(folder)
        and (standin / (name := path.relative_to(folder).as_posix())).is_file()
        and not name.endswith("/operations.hpp")
    }
    kept = [path for path in own if path.is_file() and (path not in served or path == source.path)]
    return tuple((path, tuple(_parts(path, folders, kept, served))) for path in kept)


def _parts(
    path: Path, folders: Sequence[Path], kept: Sequence[Path], served: dict[Path, str]
) -> Iterator[str | Path]:
    # Other encodings differ from UTF-8 only in comments.
    text, start = path.read_text("utf-8-sig", errors="replace"), 0
    for match in (each for each in _DIRECTIVE.finditer(text) if each.lastgroup):
        places = (folder / (match["name"] or "") for folder in (path.parent, *folders))
        target = next((place.resolve() for place in places if place.is_file()), None)
        if match["once"] or target in kept or target in served:
            yield text[start : match.start()]
            start = match.end()
            if target:
                yield target if target in kept else f'#include "{served[target]}"'
    yield text[start:]
