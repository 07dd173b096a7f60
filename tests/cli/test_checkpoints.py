"""Tensors from `.safetensors` files, which these tests write byte by byte."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

from catlass_py.host.tensor_files import open_tensor

pytest.importorskip("safetensors")

CODES = {
    "BOOL": "bool",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E8M0": "float8_e8m0fnu",
    "BF16": "bfloat16",
    "F16": "float16",
    "F32": "float32",
    "I8": "int8",
    "I32": "int32",
    "U64": "uint64",
}
RUN = "run e.py:layer --shape 2,4,3 --input"


def save(path, tensors):
    """`tensors` gives each name its code, shape and bytes. The header is in another order."""
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, (code, shape, raw) in tensors.items():
        ends = [len(data), len(data + raw)]
        header[name], data = {"dtype": code, "shape": shape, "data_offsets": ends}, data + raw
    text = json.dumps(header, sort_keys=True).encode()
    Path(path).write_bytes(len(text).to_bytes(8, "little") + text + data)


def entry(code, values):
    array = np.asarray(values, "float32").astype(CODES[code])
    return code, array.shape, array.tobytes()


@pytest.fixture
def cli(cli):
    Path("e.py").write_text("def layer(acc, bias):\n    return acc + bias\n")
    save("one.safetensors", {"bias": entry("F32", [1, 2, 3, 4])})
    tensors = {
        "x": entry("F8_E4M3", [[1, 2, 3], [-4, 0.5, 6]]),
        "fc/kernel:0": entry("F8_E4M3", np.arange(12).reshape(3, 4)),
        "fc.bias": entry("BF16", [1, 2, 3, 4]),
        "packed": ("F4", [6], bytes(3)),
    }
    save("model.safetensors", tensors)
    return cli


def test_every_type_is_read_from_among_the_others(tmp_path):
    values = 2.0 ** np.arange(6).reshape(2, 3)
    odd = {"empty": ("F32", [0, 2], b""), "fp6": ("F6_E2M3", [4], bytes(3))}
    save(tmp_path / "a.safetensors", {code: entry(code, values) for code in CODES} | odd)
    for code, dtype in CODES.items():
        array = open_tensor(tmp_path / "a.safetensors", key=code).read()
        assert array.dtype == dtype
        np.testing.assert_array_equal(array.astype(float), values > 0 if code == "BOOL" else values)


@pytest.mark.parametrize("bias", ["one.safetensors", "model.safetensors:fc.bias"])
def test_run_takes_operands_and_inputs_by_name(cli, bias):
    operands = "--a model.safetensors:x --b model.safetensors:fc/kernel:0"
    cli(f"run e.py:layer {operands} --input bias={bias}")
    expected = np.array([[1, 2, 3], [-4, 0.5, 6]]) @ np.arange(12).reshape(3, 4) + [1, 2, 3, 4]
    np.testing.assert_array_equal(np.load("golden/golden.npy"), expected)


def test_broadcast_takes_its_shape(cli):
    from_file = cli("broadcast --input x=model.safetensors:x --json")
    assert from_file == cli("broadcast --input x=2,3 --json")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"{RUN} bias=model.safetensors", "4 tensors: fc.bias, fc/kernel:0, packed, x. Pick one"),
        (f"{RUN} bias=model.safetensors:fc.bais", "Did you mean 'fc.bias'"),
        (f"{RUN} bias=model.safetensors:packed", "holds F4"),
        (f"{RUN} bias=cut.safetensors", "truncated"),
        (f"{RUN} bias=missing.safetensors", "There is no file"),
        (f"{RUN} bias=1.0 --a model.safetensors:x --dtype f16", "holds float8_e4m3fn"),
        (
            "emit e.py:layer --input bias=one.safetensors -o one.safetensors --shape 2,4,3",
            "overwrite",
        ),
    ],
)
def test_a_mistake_names_its_cause(cli, line, words):
    Path("cut.safetensors").write_bytes(Path("one.safetensors").read_bytes()[:-1])
    assert words in cli(line, 2).err


def test_the_missing_extra_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "safetensors", None)
    assert "the 'safetensors' extra" in cli(f"{RUN} bias=one.safetensors", 2).err
