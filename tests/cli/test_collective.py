import json

import numpy as np
import pytest

from catlass_py.cli import main
from catlass_py.device import MxTensor
from catlass_py.host.tensor_files import open_tensor
from tests.collective.goldens import exact, sums

SMALL = "--shape 64x8x256 --ranks 2 --cores 4"


def command(text, *more):
    return main(["collective", *text.split(), *map(str, more)])


def test_the_table(capsys):
    text = "all-gather --shape 8192 256 3584 --ranks 4 --cores 4 --rounds 3 --link 26.6,33.2,20.6"
    assert command(text) == 0
    out = capsys.readouterr().out
    for words in ("30277632", "1 direct tail of 672", "fastest", "not validated on a device"):
        assert words in out


def test_json_and_markdown(capsys):
    text = f"reduce_scatter {SMALL} --rounds 1,16,1,16 --tail padded --declare total_jobs=1"
    assert command(f"{text} --set base_m=16 base_n=16 --json") == 0
    design = json.loads(capsys.readouterr().out)
    assert (design["tail_rows_multiplied"], design["l0c_bytes"]) == (32, 1024)
    assert {check["rule"]: check["status"] for check in design["checks"]}["total_jobs"] == "ok"
    assert command(f"{text} --markdown") == 0
    assert "| partial products | 0 | 16 | 1024 |" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("kind", "text", "suffix"),
    [
        ("all_gather", "all_gather --dtype e2m1", "bin"),
        ("atomic_add", "all_to_all --accumulate atomic_add --dtype-b e5m2", "npy"),
        ("reduce_scatter", "reduce_scatter --dtype bf16", "bin"),
    ],
)
def test_goldens_follow_from_the_bytes_written(kind, text, suffix, tmp_path, capsys):
    text = f"{text} {SMALL} --rounds 2 --out-dtype f32 --json --format {suffix}"
    assert command(text, "--out", tmp_path) == 0
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert manifest["design"] == json.loads(capsys.readouterr().out)
    files = {
        each["file"][:-4]: open_tensor(
            tmp_path / each["file"], tuple(each["shape"]), each["dtype"]
        ).read()
        for each in manifest["tensors"]
    }
    stored = {each["name"][0]: each for each in manifest["design"]["tensors"][::-1]}

    def operand(name):
        if f"{name}_scales" not in files:
            return files[name]
        tensor = stored[name[-1]]
        matrix = MxTensor.from_packed(
            files[name], files[f"{name}_scales"], tensor["dtype"], tensor["shape"]
        )
        return matrix.T if name[-1] == "b" else matrix

    a = [operand("rank0_a"), operand("rank1_a")]
    b = [operand("rank0_b"), operand("rank1_b")] if kind == "all_gather" else operand("b")
    assert not np.array_equal(exact(a[0]), exact(a[1]))
    for rank, expected in enumerate(sums(kind, a, b, np.float32)):
        np.testing.assert_allclose(files[f"rank{rank}_golden"], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("all_gather --rounds 16", "one flag id each"),
        ("all_gather --rounds 1,16,2,8", "several short tails"),
        ("all_gather --rounds 1,2,3", "HEAD_COUNT"),
        ("all_gather --window-size 100", "window is too small"),
        ("all_gather --ranks 3", "do not divide"),
        ("all_gather --omit wait", "before they are published"),
        ("all_gather --link fast", "Cannot read --link"),
        ("all_gather --link nan", "finite"),
        ("all_gather --declare input_axis", "NAME=VALUE"),
        ("all_gather --set basem=16", "base_m"),
        ("all_gather --shape 65536,256,1048576", "past the limit"),
        ("all_gathr", "Did you mean"),
    ],
)
def test_a_mistake_is_one_message_and_no_files(text, words, tmp_path, capsys):
    operator, *options = text.split()
    assert command(f"{operator} {SMALL}", *options, "--out", tmp_path / "golden") == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert words in err
    assert not list(tmp_path.iterdir())


def test_json_is_spelt_as_in_the_other_subcommands(capsys):
    assert command(f"all_gather {SMALL} --json") == 0
    assert json.loads(capsys.readouterr().out)["ranks"] == 2
