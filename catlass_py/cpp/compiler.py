"""Builds C++ against the stand-in with the host's compiler."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from catlass_py._support.files import write_files
from catlass_py.cpp.rules import rules_header
from catlass_py.device.arch import Arch
from catlass_py.errors import CatlassError, UnsupportedError

StrPath = str | os.PathLike[str]

_STANDIN = Path(__file__).with_name("standin")
# Without contraction, a formula rounds alike on every processor.
FLAGS = ("-std=c++17", "-Wall", "-Wextra", "-pthread", "-ffp-contract=off")
_RUNTIME_FLAGS = ("-O2", "-c")
_MOST_LINES, _LONGEST_LINE = 20, 300


class CompileError(CatlassError, RuntimeError):
    """The host's compiler refused a source. `output` is all that it said."""


def build(
    sources: Iterable[StrPath], output: StrPath, *, arch: Arch, include_dirs: Iterable[StrPath] = ()
) -> str:
    """Compile `sources` against the stand-in for `arch`, and link them into the program `output`.

    Returns the compiler's warnings. Raises `CompileError` if it fails, and `UnsupportedError` if
    there is none. The first call also compiles the stand-in's runtime, which is then cached.
    """
    compiler = find_compiler()
    folders = [*include_dirs, standin_folder(arch)]
    return run_compiler(
        compiler,
        f"-DCATLASS_ARCH={arch.catlass_arch}",
        *(f"-I{Path(folder).absolute()}" for folder in folders),
        *(Path(source).absolute() for source in sources),
        _runtime(compiler),
        "-o",
        Path(output).absolute(),
    )


def standin_folder(arch: Arch) -> Path:
    """A folder with the whole stand-in for `arch`, for a build system.

    Put it on the include path, define `CATLASS_ARCH`, compile its `runtime.cpp` with the other
    sources, and link with threads.
    """
    return cached("standin", rules_header(arch), lambda x: write_files(x, standin_files(arch)))


def standin_files(arch: Arch) -> dict[str, bytes]:
    """What that folder holds, by path."""
    return {**dict(_fixed_files()), "standin/rules.hpp": rules_header(arch).encode()}


def toolchain() -> str:
    """Changes whenever the compiler or its flags do."""
    compiler = find_compiler()
    return repr((compiler, FLAGS, _RUNTIME_FLAGS, run_compiler(compiler, "--version")))


def find_compiler() -> list[str]:
    """The command in `CXX`, or else g++ or clang++."""
    if command := shlex.split(os.environ.get("CXX", "")):
        if not shutil.which(command[0]):
            raise UnsupportedError(
                f"CXX names {command[0]}, which is no program. Mend or unset it."
            )
        return command
    if found := shutil.which("g++") or shutil.which("clang++"):
        return [found]
    raise UnsupportedError(
        "Running C++ on the host needs a C++17 compiler, and neither g++ nor clang++ is on the "
        "PATH. Install one (`apt install g++`, `dnf install gcc-c++` or `xcode-select --install`), "
        "or name yours in CXX."
    )


def numbers_object() -> Path:
    """Only the part of the runtime that reads and writes the element types."""
    return _runtime(find_compiler(), "runtime/numbers.cpp")


def _runtime(compiler: Sequence[str], part: str = "runtime.cpp") -> Path:
    def fill(folder: Path) -> None:
        source, target = _STANDIN / part, folder / "runtime.o"
        run_compiler(compiler, *_RUNTIME_FLAGS, f"-I{_STANDIN}", source, "-o", target)

    return cached("runtime", toolchain() + part, fill) / "runtime.o"


@functools.cache
def _fixed_files() -> tuple[tuple[str, bytes], ...]:
    paths = sorted(path for path in _STANDIN.rglob("*") if path.suffix in (".h", ".hpp", ".cpp"))
    return tuple((path.relative_to(_STANDIN).as_posix(), path.read_bytes()) for path in paths)


def cached(kind: str, recipe: str, fill: Callable[[Path], None]) -> Path:
    """The folder that `fill` makes from the stand-in and `recipe`. It appears whole."""
    digest = hashlib.sha256(recipe.encode())
    for name, content in _fixed_files():
        digest.update(name.encode() + content)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "catlass_py"
    folder = cache.absolute() / f"{kind}-{digest.hexdigest()[:16]}"
    if folder.is_dir():
        return folder
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            draft = Path(scratch, kind)
            draft.mkdir()
            fill(draft)
            draft.rename(folder)
    except OSError as error:
        # Another process may have been quicker.
        if not folder.is_dir():
            raise UnsupportedError(
                f"Cannot keep the stand-in in {cache}: {error.strerror}. "
                "Set XDG_CACHE_HOME to a folder that can be written."
            ) from error
    return folder


def keep_latest(folder: Path, count: int) -> None:
    """Mark a cached folder as used, and remove all but the latest `count` of its kind."""
    kind = folder.name.partition("-")[0]
    with contextlib.suppress(OSError):  # Another process may be clearing up too.
        folder.touch()
        by_age = sorted(folder.parent.glob(f"{kind}-*"), key=lambda each: each.stat().st_mtime)
        for old in by_age[:-count]:
            shutil.rmtree(old)


def run_compiler(compiler: Sequence[str], *arguments: StrPath) -> str:
    """What it said. Raises `CompileError` if it fails."""
    done = subprocess.run(
        [*compiler, *FLAGS, *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if done.returncode:
        raise CompileError(
            f"{Path(compiler[0]).name} failed:\n{_trimmed(done.stdout)}", output=done.stdout
        )
    return done.stdout


def _trimmed(output: str) -> str:
    """From just before the first error on, since templates make the rest very long."""
    lines = output.splitlines()
    first = next((i for i, line in enumerate(lines) if "error:" in line), 0)
    start = 0 if "ld returned" in output or "linker command" in output else max(first - 2, 0)
    kept = lines[start : start + _MOST_LINES]
    half = _LONGEST_LINE // 2
    return "\n".join(x if len(x) <= _LONGEST_LINE else f"{x[:half]} ... {x[-half:]}" for x in kept)
