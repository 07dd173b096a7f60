import json
import shutil
from pathlib import Path

import pytest

from catlass_py._support.references import split_reference
from tests.cpp.programs import needs_a_compiler

EXAMPLE = Path(__file__).parents[2] / "examples/my_swizzle.hpp"
PYTHON = """
import attrs
from catlass_py.device import vec
from catlass_py.epilogue import ComputeFn
from catlass_py.scheduler import BlockCoord, RowMajorScheduler

class Stuck(RowMajorScheduler):
    def get_tile_idx(self):
        return super().get_tile_idx() and BlockCoord(0, 0)

@attrs.frozen
class Scale(ComputeFn):
    factor: float

    def __call__(self, dst, compute_length, src):
        vec.muls(dst, src, self.factor, compute_length)

@attrs.frozen
class Hasty(ComputeFn):
    def __call__(self, dst, compute_length, src):
        vec.exp(dst, src, compute_length)
        vec.adds(dst, dst, 1, compute_length)

def scale(x, factor):
    return x * factor

def halve(x):
    return x / 2
"""
OPS = """#include "catlass/catlass.hpp"
using namespace AscendC;
template <class T>
struct Scale {
    T factor;
    void operator()(LocalTensor<T>& dst, uint32_t n, LocalTensor<T> const& x) const {
        Muls(dst, x, factor, n);
    }
};
template <class T>
struct Hasty {
    void operator()(LocalTensor<T>& dst, uint32_t n, LocalTensor<T> const& x) const {
        Exp(dst, x, n);
        Adds(dst, dst, T(1), n);
    }
};
"""


@pytest.fixture(autouse=True)
def files(tmp_path):
    (tmp_path / "my.py").write_text(PYTHON)
    (tmp_path / "ops.hpp").write_text(OPS)
    (tmp_path / "my headers").mkdir()
    shutil.copy(EXAMPLE, tmp_path / "my headers")
    (tmp_path / "my.hpp").write_text(
        '#include "my_swizzle.hpp"\n'
        "namespace A { template <int X, int Y> using B = Catlass::Gemm::Block::MySwizzle<X + Y>; }"
    )


@pytest.mark.parametrize(
    ("file", "name"),
    [("a.hpp", "A::B<3, x::y>"), ("C:\\a.h", "::B"), ("a.hpp:b/c.py", "B"), ("a.h.d/b.HPP", "B")],
)
def test_names_and_paths_may_hold_colons(file, name):
    assert split_reference(f"{file}:{name}") == (file, name)


@pytest.mark.parametrize(
    ("line", "status", "report"),
    [
        ("my.py:Stuck", 1, "repeated: rows"),
        ("my.py:Scale --scalars -2 --reference scale --dtype fp32", 0, "Scale"),
        ("--scalars 0.5 my.py:Scale --reference my.py:halve --dtype fp32", 0, "Scale"),
        ("my.py:Scale --scalars 0.25 --reference halve", 1, "fails ["),
        ("my.py:Scale --scalars 2", 0, "Give --reference"),
        ("my.py:Hasty", 1, "my.py:22"),
    ],
)
def test_python_passes_or_fails(cli, line, status, report):
    assert report in cli(f"check {line}", status).out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("check my.py:halve", "neither a ComputeFn nor"),
        ("check my.py:Scale", "--scalars 0.5"),
        ("check my.py:Scale --scalars x", "takes numbers"),
        ("check my.py:Scale --scalars 2 --reference lost", "defines no 'lost'"),
        ("check my.hpp", "Expected FILE.hpp:NAME"),
        ("check lost.hpp:A", "no file"),
        ("compare --shape 9,9,9 --scheduler my.hpp", "Expected FILE.hpp:NAME"),
        ("explain ops.hpp:Scale", "load_compute_fn"),
    ],
)
def test_bad_input_is_neither_a_pass_nor_a_fault(cli, line, message):
    assert message in cli(line, 2).err


@needs_a_compiler
def test_a_cpp_op_passes_or_fails_at_its_line(cli):
    cli("check ops.hpp:Scale --scalars 0.5 --reference my.py:scale --dtype fp32")
    assert "ops.hpp:14" in cli("check ops.hpp:Hasty --dtype fp32", 1).out


@needs_a_compiler
def test_a_cpp_scheduler_is_checked_and_ranked_and_never_stale(cli):
    own = "'my.hpp:A::B<2, 1>' -I 'my headers'"
    assert "my_swizzle.hpp" in cli("check 'my.hpp:A::B<2, 1>'", 2).err
    assert "B<2, 1>: exact" in cli(f"check {own}").out
    Path("shapes.csv").write_text('M,N,K,scheduler\n512,512,64,"A::B<2,1>, swat"\n')
    records = json.loads(cli(f"compare --shapes shapes.csv --json --scheduler {own}").out)
    assert {each["scheduler"] for each in records} == {"B<2, 1>", "swat"}

    Path("shapes.csv").write_text('M,N,K,scheduler\n64,64,64,"A::B<2, 1>"\n')
    program = {}
    exec(cli(f"tune --shapes shapes.csv --scheduler {own}").out.partition("as Python")[2], program)
    assert [gemm.scheduler.name for gemm in program["gemms"].values()] == ["B<2, 1>"]

    Path("f.py").write_text("def double(acc):\n    return acc * 2\n")
    cli(f"run f.py:double --shape 40,40,16 --format bin -o gold --scheduler {own}")
    Path("dump.bin").write_bytes(Path("gold/golden.bin").read_bytes()[:-400] + bytes(400))
    assert "core 0" in cli("diff gold dump.bin -I 'my headers'", 1).out

    header = Path("my headers/my_swizzle.hpp")
    header.write_text(header.read_text().replace("Min(Band, grid.row() - top)", "Band"))
    assert "leaves the problem" in cli(f"check {own}", 1).out
