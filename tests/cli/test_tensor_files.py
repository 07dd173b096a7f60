import pickle

import ml_dtypes
import numpy as np
import pytest

from catlass_py._support.files import file_name
from catlass_py.errors import ArgumentError
from catlass_py.host.tensor_files import open_tensor, write_folder

TYPES = ["float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "int32", "int8"]
VALUES = np.arange(-3, 3).reshape(2, 3)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("values", [VALUES, VALUES.T, VALUES[:0], VALUES[0, 0]], ids=np.shape)
def test_both_forms_keep_type_shape_and_values(tmp_path, dtype, values):
    x = np.asarray(values).astype(dtype)
    write_folder(tmp_path, {"x.npy": x, "x.bin": x})
    assert (tmp_path / "x.bin").read_bytes() == x.tobytes()
    for back in (
        np.load(tmp_path / "x.npy"),
        open_tensor(tmp_path / "x.npy").read(),
        open_tensor(tmp_path / "x.bin", x.shape, dtype).read(),
    ):
        assert (back.dtype, back.shape, back.tobytes()) == (x.dtype, x.shape, x.tobytes())


@pytest.mark.parametrize("dtype", [*TYPES, ">f4"])
def test_reads_what_numpy_saves(tmp_path, dtype):
    np.save(tmp_path / "x.npy", np.asfortranarray(VALUES.astype(dtype)))
    stated = dtype if dtype == "float8_e4m3fn" else None
    assert open_tensor(tmp_path / "x.npy", dtype=stated).read().tolist() == VALUES.tolist()


def test_codes_saved_as_integers_take_the_stated_type(tmp_path):
    np.save(tmp_path / "x.npy", VALUES.astype(ml_dtypes.bfloat16).view("uint16"))
    assert open_tensor(tmp_path / "x.npy", dtype="bf16").read().tolist() == VALUES.tolist()


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (np.array([{}], object), {}, "pickled"),
        (np.zeros(1, [("x", object)]), {}, "pickled"),
        (np.array(["one"]), {}, "real numbers"),
        (np.zeros(1, complex), {}, "real numbers"),
        (np.zeros(1, ml_dtypes.float8_e4m3fn), {}, "which 8-bit type"),
        (np.zeros(1), {"dtype": "half"}, "holds float64, but float16"),
        (np.zeros(1), {"shape": (2,)}, r"has shape \(1,\)"),
    ],
)
def test_unsuitable_npy_is_refused(tmp_path, array, options, message):
    np.save(tmp_path / "x.npy", array)
    with pytest.raises(ArgumentError, match=message):
        open_tensor(tmp_path / "x.npy", **options)


def test_damaged_files_are_refused(tmp_path):
    path = tmp_path / "x.npy"
    np.save(path, VALUES)
    whole = path.read_bytes()
    for content in (*(whole[:length] for length in range(len(whole))), pickle.dumps(VALUES)):
        path.write_bytes(content)
        with pytest.raises(ArgumentError, match="truncated"):
            open_tensor(path)
    (tmp_path / "x.bin").write_bytes(bytes(13))
    with pytest.raises(ArgumentError, match=r"13 bytes .* takes 12"):
        open_tensor(tmp_path / "x.bin", (2, 3), "float16")


def test_file_names_stay_in_the_folder_and_apart():
    assert file_name("../../x", "bin", ()) == "______x.bin"
    assert file_name("A", "npy", ["a.npy", "a_.npy"]) == "A__.npy"
    assert len(file_name("偏" * 500, "npy", ()).encode()) < 255


def test_a_folder_is_written_whole_or_not_at_all(tmp_path):
    (tmp_path / "first.bin").write_bytes(b"old")
    (tmp_path / "second.bin").mkdir()
    with pytest.raises(ArgumentError, match="is a folder"):
        write_folder(tmp_path, {"first.bin": VALUES, "second.bin": VALUES})
    with pytest.raises(ArgumentError, match="overwrite an input"):
        write_folder(tmp_path, {"first.bin": VALUES}, sources=[tmp_path / "first.bin"])
    with pytest.raises(OSError, match="too long"):
        write_folder(tmp_path / "new/deeper", {"first.bin": VALUES, "x" * 300: VALUES})
    assert sorted(each.name for each in tmp_path.iterdir()) == ["first.bin", "second.bin"]
    assert (tmp_path / "first.bin").read_bytes() == b"old"
