import subprocess

import attrs
import pytest

from catlass_py import Ascend950, AtlasA2
from catlass_py.cpp.compiler import CompileError, build, find_compiler, standin_folder
from catlass_py.errors import UnsupportedError
from tests.cpp.programs import needs_a_compiler

COUNTS_CORES = """
#include <tiling/platform/platform_ascendc.h>
int main() { return platform_ascendc::PlatformAscendCManager::GetInstance()->GetCoreNumAic(); }
"""


def built(folder, text, arch=Ascend950):
    source = folder / "a main.cpp"
    source.write_text(text)
    return build([source], folder / "main", arch=arch)


@needs_a_compiler
def test_the_stand_in_has_the_figures_of_the_chip(tmp_path):
    assert built(tmp_path, COUNTS_CORES, attrs.evolve(AtlasA2, cores=7)) == ""
    assert subprocess.run(tmp_path / "main").returncode == 7


@needs_a_compiler
def test_warnings_are_returned(tmp_path):
    assert "unused" in built(tmp_path, "int main() { int spare; }")


@needs_a_compiler
def test_an_error_is_trimmed_to_its_start(tmp_path):
    lines = "".join(f'static_assert(false, "number {i} {"x" * 999}");\n' for i in range(15))
    with pytest.raises(CompileError, match="number 0") as caught:
        built(tmp_path, lines)
    assert len(str(caught.value)) < 7000
    assert "number 14" in caught.value.output
    assert not (tmp_path / "main").exists()


@needs_a_compiler
def test_a_name_comes_only_with_its_header(tmp_path):
    text = '#include "catlass/epilogue/fusion/fusion.hpp"\nCatlass::Arch::CrossCoreFlag flag;'
    with pytest.raises(CompileError, match="CrossCoreFlag"):
        built(tmp_path, text)


@needs_a_compiler
def test_the_folder_refuses_another_chip():
    header = standin_folder(AtlasA2) / "kernel_operator.h"
    command = [*find_compiler(), "-E", "-xc++", "-DCATLASS_ARCH=3510", f"-I{header.parent}", header]
    assert b"is for CATLASS_ARCH=2201" in subprocess.run(command, capture_output=True).stderr


def test_a_folder_is_made_once_for_each_chip(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    folders = [standin_folder(arch) for arch in (AtlasA2, Ascend950, AtlasA2)]
    assert folders[0] == folders[2] != folders[1]
    assert set((tmp_path / "catlass_py").iterdir()) == set(folders)
    assert (folders[0] / "runtime.cpp").is_file()


def test_a_cache_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    with pytest.raises(UnsupportedError, match="XDG_CACHE_HOME"):
        standin_folder(AtlasA2)


def test_cxx_comes_first_and_a_missing_compiler_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CXX", raising=False)
    with pytest.raises(UnsupportedError, match=r"apt install g\+\+"):
        find_compiler()
    monkeypatch.setenv("CXX", "mine -m64")
    (tmp_path / "clang++").touch(0o755)
    with pytest.raises(UnsupportedError, match="CXX names mine"):
        find_compiler()
    (tmp_path / "mine").touch(0o755)
    assert find_compiler() == ["mine", "-m64"]
    monkeypatch.delenv("CXX")
    assert find_compiler() == [str(tmp_path / "clang++")]
