import json
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from catlass_py.errors import ArgumentError
from catlass_py.tuning.mstuner import MOST_CANDIDATES, Candidate, format_search_space


@pytest.fixture
def generate(monkeypatch):
    """Runs a search space as CATLASS's generator would, and gives each kernel's operations."""

    def enum(names):
        return SimpleNamespace(**{name: name for name in names.split()})

    registered = {}

    def register(kernel, tags):
        return lambda function: registered.update({(kernel, *tags): function})

    modules = {
        "library": SimpleNamespace(
            ArchTag=enum("A2 ASCEND_950"),
            DataType=enum("int8 int32 fp16 bf16 fp32"),
            LayoutType=enum("RowMajor ColumnMajor zN nZ"),
            GemmTypeDescription=lambda dtype, layout: f"{dtype}x{layout}",
        ),
        "gemm_operation": SimpleNamespace(GemmOperation=lambda *arguments: arguments),
        "manifest": SimpleNamespace(
            OperationRegistry=SimpleNamespace(register_high_priority=register)
        ),
    }
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)

    def operations(path):
        runpy.run_path(path)
        found = {key: [] for key in registered}
        for key, function in registered.items():
            function(found[key])
        return found

    return operations


def test_the_search_space_holds_what_tune_lists(cli, generate):
    line = "tune --shape 512,512,1024 --arch 910B3 --layout-b column --top 6 --mstuner s.py --json"
    listed = [SimpleNamespace(**each["params"]) for each in json.loads(cli(line).out)]
    operations = [
        (
            "00_basic_matmul",
            (x.base_m, x.base_n, x.l1_k),
            (x.base_m, x.base_n, x.l0_k),
            *("fp16xRowMajor", "fp16xColumnMajor", "fp16xRowMajor"),
            f"Gemm::Block::GemmIdentityBlockSwizzle<{x.swizzle_offset}, {x.swizzle_direction}>",
        )
        for x in listed
    ]
    assert generate("s.py") == {("00_basic_matmul", "A2"): operations}
    assert len({each[1:3] for each in operations}) == 6
    assert "--m=512 --n=512 --k=1024" in Path("s.py").read_text()


def test_each_row_of_a_table_gets_its_own_kernel(cli, generate):
    rows = "256,256,512,int8,,\n256,256,512,bf16,100 156,\n256,256,512,fp32,,950\n64,64,64,int8,,\n"
    Path("t.csv").write_text("M,N,K,dtype,groups,arch\n" + rows)
    cli("tune --shapes t.csv --arch 910B3 --top 1 --mstuner s.py")
    assert {key: [each[5] for each in found] for key, found in generate("s.py").items()} == {
        ("12_quant_matmul", "A2"): ["fp16xRowMajor"] * 2,
        ("02_grouped_matmul_slice_m", "A2"): ["bf16xRowMajor"],
        ("43_ascend950_basic_matmul", "ASCEND_950"): ["fp32xRowMajor"],
    }


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--scheduler swat", "has the scheduler swat"),
        ("--set split_k_factor=2", "split_k_factor"),
        ("--dtype mxfp8", "no kernel for mxfp8"),
        ("--groups 32,32", "with groups on Ascend 950"),
        ("--arch Ascend960PR", "no kernel for Ascend960PR"),
        ("--json s.py", "Two outputs"),
    ],
)
def test_what_the_tuner_cannot_build_is_refused(cli, options, words):
    assert words in cli(f"tune --shape 64,64,64 --mstuner s.py {options}", 2).err
    assert not list(Path().iterdir())


def test_the_tuners_results_are_not_replaced_by_a_search_space(cli):
    Path("results.csv").write_text("case_id\n")
    assert "would replace" in cli("tune --shape 64,64,64 --mstuner results.csv", 2).err
    assert Path("results.csv").read_text() == "case_id\n"


def test_the_tuners_limit_is_kept():
    many = [Candidate("k", "A2", ("a", "b", "c"), (x,)) for x in range(MOST_CANDIDATES + 1)]
    with pytest.raises(ArgumentError, match="at most 10000"):
        format_search_space([((1, 1, 1), many)])
