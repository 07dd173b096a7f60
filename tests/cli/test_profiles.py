import csv
import io
import json
from pathlib import Path

import pytest

from catlass_py.cli.profiles import read_profiles
from catlass_py.errors import ArgumentError
from catlass_py.tuning import estimate
from catlass_py.tuning.kernels import Kernel
from tests.cli.profile_samples import SUMMARY, TUNER, as_kernel_details, summary_line, tuner_line

LINEAR = summary_line("512,1024;2048,1024", "512,2048")
MODEL = SUMMARY + LINEAR * 3 + summary_line("64,256;256,128", "64,128", time=1234.5)
MODEL += summary_line("8,8;8,8", "8,8", op="Add", core="AI_VECTOR_CORE")


@pytest.fixture
def read(tmp_path):
    def read_content(content):
        path = tmp_path / "profile.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_profiles([str(path)], None)

    return read_content


def resaved(text, delimiter, time=lambda cell: cell):
    rows, saved = list(csv.reader(io.StringIO(text))), io.StringIO()
    for row in rows[1:]:
        row[9] = time(row[9])
    csv.writer(saved, delimiter=delimiter).writerows(rows)
    return saved.getvalue()


def test_a_tuners_row_is_a_whole_kernel(read):
    tensors = "int8xColumnMajor_int8xzN_bf16xRowMajor"
    [launch] = read(TUNER + tuner_line("21.340", kernel="quant_matmul", tensors=tensors)).launches
    params = {"base_m": 128, "base_n": 256, "l1_k": 256, "l0_k": 64}
    assert (launch.times, launch.flaw) == ((21.34,), "")
    assert launch.kernel == Kernel(
        shape=(512, 512, 1024),
        dtype="int8",
        out_dtype="bfloat16",
        layout_a="column",
        layout_b="nz",
        scheduler="identity_swizzle",
        params=params | {"swizzle_offset": 3, "swizzle_direction": 1},
    )


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (LINEAR, {"shape": (512, 2048, 1024), "layout_a": "row", "layout_b": "column"}),
        (
            summary_line("96,32;96,64;64", "32,64"),
            {"shape": (32, 64, 96), "layout_a": "column", "layout_b": "row"},
        ),
        (summary_line("16,64;64,64", "16,64"), {"layout_a": "row", "layout_b": None}),
        (
            summary_line("4,16,64;32,64", "4,16,32", op="BatchMatMulV2"),
            {"shape": (64, 32, 64), "groups": None},
        ),
        (
            summary_line("2,2,16,64;2,2,64,32", "2,2,16,32", op="BatchMatMul"),
            {"shape": (64, 32, 64), "groups": (16,) * 4},
        ),
        (
            summary_line("10,64;4,64,32", "10,32", op="GroupedMatmul"),
            {"shape": (10, 32, 64), "groups": (3, 3, 2, 2)},
        ),
        (
            summary_line("8,100;3,7,16,16", "8,40", formats="ND;FRACTAL_NZ"),
            {"shape": (8, 40, 100), "layout_b": "nz"},
        ),
        (
            summary_line("8,64;64,32;32", "8,32", op="QuantBatchMatmulV3", types="INT8;INT8;FLOAT"),
            {"dtype": "int8", "out_dtype": "bfloat16"},
        ),
        (
            summary_line("8,64;64,32", "8,32", types="FLOAT;FLOAT", out="FLOAT", hf32="YES"),
            {"dtype": "float32", "hf32": True},
        ),
    ],
)
def test_the_shapes_of_a_launch_give_its_problem(read, line, expected):
    [launch] = read(SUMMARY + line).launches
    assert {name: getattr(launch.kernel, name) for name in expected} == expected


@pytest.mark.parametrize(
    "content",
    [
        as_kernel_details(MODEL),
        MODEL.encode("utf-16"),
        "Step 3\n\n" + MODEL.replace("\n", "\r\n") + "\r\n,,,\r\n" + SUMMARY,
        resaved(MODEL, "\t"),
        resaved(MODEL, ";", lambda cell: cell.replace(".", ",")),
        resaved(MODEL, ";", lambda cell: cell.replace(".", ",").replace("1234", "1.234")),
        resaved(MODEL, ",", lambda cell: f"{float(cell):,}"),
        resaved(MODEL, ",", lambda cell: f"{float(cell):E}"),
        resaved(MODEL, ",", lambda cell: float(cell) / 1000).replace(
            "Duration(us)", "Duration(ms)"
        ),
    ],
    ids=range(9),
)
def test_a_profile_reads_the_same_however_it_was_saved(read, content):
    launches, skipped = read(content)
    assert [each.kernel.shape for each in launches] == [(512, 2048, 1024), (64, 128, 256)]
    assert [time for each in launches for time in each.times] == pytest.approx(
        [41.2] * 3 + [1234.5]
    )
    assert skipped == {"not a matmul": 1}


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (SUMMARY + summary_line("N/A", "N/A"), "the shape is not recorded"),
        (SUMMARY + summary_line("8,64;48,32", "8,32"), "the shapes do not make a product"),
        (
            SUMMARY + summary_line("8,64;64,32", "8,32", types="DT_BF16;INT8"),
            "A and B differ in type",
        ),
        (
            SUMMARY + LINEAR.replace("MatMulV2", "MatmulAllReduce"),
            "MatmulAllReduce does more than a matmul",
        ),
        (SUMMARY + LINEAR[:-25], "the row is cut short"),
        (SUMMARY + LINEAR.replace("41.2", "41,2"), "the row has more cells than the header"),
        (TUNER + tuner_line(5)[:-33], "the row is cut short"),
    ],
    ids=range(7),
)
def test_a_row_that_describes_no_kernel_is_counted(read, content, reason):
    assert read(content) == ([], {reason: 1})


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (resaved(SUMMARY + LINEAR, "\t", lambda _: "41,200"), "could be 41200 or 41.200"),
        (MODEL.replace("Duration(us)", "Duration(cycles)"), "no unit of time"),
        (MODEL.replace("Task Wait Time(us)", "Duration(us)"), "two columns mean"),
        ("M,N,K\n1,2,3\n", "no row is the header"),
    ],
    ids=range(4),
)
def test_a_doubtful_file_is_refused(read, content, words):
    with pytest.raises(ArgumentError, match=f"profile.csv: .*{words}"):
        read(content)


def test_a_model_is_a_table_of_shapes_weighted_by_its_launches(cli):
    for path, text in [
        ("run/PROF_1/mindstudio_profiler_output/op_summary_1.csv", MODEL),
        ("run/ASCEND_PROFILER_OUTPUT/kernel_details.csv", as_kernel_details(MODEL)),
        ("run/PROF_1/mindstudio_profiler_output/task_time_1.csv", "other,columns\n"),
    ]:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text)
    printed = cli("compare --shapes run --arch 910B3 --scheduler swat --json")
    linear, small = json.loads(printed.out)
    assert (linear["count"], small["count"], small["layout_b"]) == (3, 1, "row")
    types = {"dtype": "bf16", "out_dtype": "bf16", "layout_b": "column"}
    expected = estimate("swat", (512, 2048, 1024), arch="910B3", **types)
    assert linear["time_us"] == round(expected.time_us, 3)
    assert "another file has the same launches (5); not a matmul (1)" in printed.err
    assert (
        "overwrite an input"
        in cli(f"tune --shapes run --csv {path.replace('task_time', 'op_summary')}", 2).err
    )


def test_hf32_reaches_the_estimate(cli):
    lines = (
        summary_line("512,4096;4096,256", "512,256", types="FLOAT;FLOAT", out="FLOAT", hf32=x)
        for x in ("YES", "NO")
    )
    Path("p.csv").write_text(SUMMARY + "".join(lines))
    fast, slow = json.loads(cli("compare --shapes p.csv --scheduler swat --json").out)
    assert fast["time_us"] < slow["time_us"]


def test_a_tuners_trials_are_one_shape(cli):
    Path("r.csv").write_text(TUNER + tuner_line(20) + tuner_line(0, tile=(64, 64, 256)))
    [record] = json.loads(cli("compare --shapes r.csv --scheduler swat --json").out)
    assert (record["m"], record["count"], record["layout_b"]) == (512, 1, "column")
    Path("r.csv").write_text(TUNER)
    assert "no matmul with a shape" in cli("compare --shapes r.csv", 2).err


def test_a_point_parts_thousands_where_the_times_have_decimal_commas(read):
    line = tuner_line("21~34", ("1.000", 512, "1.024")).replace(",", ";").replace("~", ",")
    [launch] = read(TUNER.replace(",", ";") + line).launches
    assert (launch.kernel.shape, launch.times) == ((1000, 512, 1024), (21.34,))
