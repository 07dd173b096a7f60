"""A user's header as the preprocessor leaves it, and the programs that are built from that.

The preprocessed text holds every included header. So it is the key of the cache, and what was
loaded stays the same when a file is edited later.
"""

from __future__ import annotations

import codecs
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import attrs

from catlass_py._support.files import write_files
from catlass_py.cpp.compiler import (
    CompileError,
    StrPath,
    cached,
    find_compiler,
    keep_latest,
    run_compiler,
    standin_folder,
    toolchain,
)
from catlass_py.cpp.loading.diagnosis import explained
from catlass_py.cpp.loading.names import declared_in, resolve, split_name
from catlass_py.device.arch import Arch
from catlass_py.errors import ArgumentError

_HERE = Path(__file__).absolute().parent
_DRIVER = "<driver>"
_MARKER = re.compile(r'^# \d+ "(.*)"([ \d]*)$', re.MULTILINE)
_GUARD = re.compile(r"^\s*#\s*ifndef\s+(\w+)\s*#\s*define\s+\1\b", re.MULTILINE)
_OPERATIONS = "catlass/epilogue/fusion/operations.hpp"
# The stand-in's headers hide those of a checkout, except for the code that users come to test.
_UNDER_TEST = {
    "catlass/gemm/block/block_swizzle.hpp": "catlass/gemm/block/block_swizzle.hpp",
    "standin/fusion/compute_fns.hpp": _OPERATIONS,
    _OPERATIONS: _OPERATIONS,
}


@attrs.frozen
class Source:
    """One class of a user's, for one chip."""

    path: Path
    name: str
    """In full, as in `::Catlass::Gemm::Block::MySwizzle`."""
    arguments: str
    """Its template arguments as the user gave them, as in `<3, 0>`, or nothing."""
    files: tuple[str, ...]
    """The user's own files that went into it."""
    text: str = attrs.field(repr=False)

    def __str__(self) -> str:
        return self.name.rpartition("::")[2] + self.arguments

    def build(self, main: str, *flags: str, objects: Sequence[Path] = ()) -> Path:
        """The program that ends in `main`, which can use no macro or include.

        Raises `CompileError`.
        """
        text = f'{self.text}\n# 1 "{_DRIVER}"\n{main}\n'

        def fill(folder: Path) -> None:
            compiler, source, code = find_compiler(), folder / "main.ii", folder / "main.o"
            source.write_bytes(os.fsencode(text))
            checks = "-fsanitize=integer-divide-by-zero"
            try:
                run_compiler(compiler, "-w", checks, *flags, "-c", source, "-o", code)
                run_compiler(compiler, code, *objects, "-o", folder / "main")
                code.unlink()
            except CompileError as error:
                # A fault of the source is kept too, but not one of the machine.
                if not re.search(r":\d+: error: ", error.output):
                    raise
                (folder / "errors").write_text(error.output, "utf-8")
            source.unlink()

        try:
            folder = cached("loaded", ascii((toolchain(), flags, text)), fill)
            keep_latest(folder, 500)
            if (errors := folder / "errors").exists():
                raise CompileError("", output=errors.read_text("utf-8"))
        except CompileError as error:
            raise explained(error, f"{self} of {self.path}", self.files.__contains__) from None
        return folder / "main"


def read_source(
    path: StrPath, name: str, driver: Path, *, arch: Arch, include_dirs: Iterable[StrPath] = ()
) -> Source:
    """Preprocess `child.hpp`, the header `driver` and the user's header, and find `name` there.

    No runtime is linked, so the driver defines what it needs of `standin/machine.hpp`.
    """
    wanted, arguments = split_name(name)
    header = _header(path)
    folders = search_path(header, include_dirs)
    standin = standin_folder(arch)
    forwards = cached("forwards", ascii(x := _forwards(folders)), lambda to: write_files(to, x))

    def is_users(file: str) -> bool:
        is_ours = any(Path(file).is_relative_to(x) for x in (standin, forwards, _HERE))
        return not (is_ours or file.startswith("<") or file == os.devnull)

    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "main.ii")
        try:
            run_compiler(
                find_compiler(),
                *("-E", "-w", f"-DCATLASS_ARCH={arch.catlass_arch}"),
                *(f"-D{guard}" for guard in _hidden_guards(standin, folders)),
                *(f"-I{folder}" for folder in (forwards, standin, *folders)),
                *(x for each in (_HERE / "child.hpp", driver, header) for x in ("-include", each)),
                *("-x", "c++", os.devnull, "-o", output),
            )
        except CompileError as error:
            raise explained(error, str(header), is_users) from None
        text = os.fsdecode(output.read_bytes())
    pieces = [(file, piece) for file, piece in _pieces(text) if is_users(file)]
    found = resolve(wanted, declared_in(pieces), str(header))
    return Source(header, found.name, arguments, tuple(dict(pieces)), text)


def _header(path: StrPath) -> Path:
    if not isinstance(path, (str, os.PathLike)) or not os.path.isfile(path):
        raise ArgumentError(f"Expected the path of a C++ header, but {path!r} is no file.")
    header = Path(path).resolve()
    with header.open("rb") as file:
        if file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            raise ArgumentError(f"{header} is UTF-16, which compilers refuse. Save it as UTF-8.")
    return header


def search_path(header: Path, include_dirs: Iterable[StrPath]) -> list[Path]:
    """The given folders, and the `include` folder of the checkout that `header` lies in."""
    given = [include_dirs] if isinstance(include_dirs, (str, os.PathLike)) else [*include_dirs]
    for folder in given:
        if not isinstance(folder, (str, os.PathLike)) or not os.path.isdir(folder):
            raise ArgumentError(f"include_dirs has {folder!r}, which is no folder.")
    checkouts = [x for x in header.parents if (x / "catlass/catlass.hpp").is_file()]
    return [*(Path(folder).resolve() for folder in given), *checkouts[:1]]


def _forwards(folders: Sequence[Path]) -> dict[str, bytes]:
    """Headers that come before the stand-in's, and lead to a checkout's."""
    targets = {}
    for ours, theirs in _UNDER_TEST.items():
        if found := [folder / theirs for folder in folders if (folder / theirs).is_file()]:
            targets[ours] = found[0]
    return {name: b'#include "%s"\n' % bytes(target) for name, target in targets.items()}


def _hidden_guards(standin: Path, folders: Sequence[Path]) -> Iterator[str]:
    """The include guards of the hidden headers, which a relative `#include` would still reach."""
    for ours in sorted(standin.rglob("*.h*")):
        name = ours.relative_to(standin).as_posix()
        for theirs in (folder / name for folder in folders if name not in _UNDER_TEST):
            if theirs.is_file() and (guard := _GUARD.search(theirs.read_text("latin-1"))):
                yield guard[1]


def _pieces(text: str) -> Iterator[tuple[str, str]]:
    """Each run of lines with its file, leaving out the system's headers."""
    _, *parts = _MARKER.split(text)
    system = {file for file, flags in _MARKER.findall(text) if flags.startswith(" 1 3")}
    for file, piece in zip(parts[::3], parts[2::3], strict=True):
        if file not in system:
            name = codecs.escape_decode(os.fsencode(file))[0]
            yield os.fsdecode(name), re.sub(r"(?m)^\s*#.*", "", piece)
