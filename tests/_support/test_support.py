import contextlib
import pickle

import numpy as np
import pytest

from catlass_py._support import extras, files, integers, source, text, validate
from catlass_py.errors import ArgumentError, BudgetError


def test_multiples():
    assert [integers.ceil_div(n, 4) for n in (0, 1, 4, 5)] == [0, 1, 1, 2]
    assert (integers.round_up(33, 32), integers.round_down(63, 32)) == (64, 32)


def test_whole_numbers():
    assert type(validate.whole_number("cores", np.int8(3))) is int
    for given in (True, 3.0, "3", -1, 9):
        with pytest.raises(ArgumentError, match=r"^cores "):
            validate.whole_number("cores", given, most=8)


def test_a_near_miss_suggests_the_name():
    assert validate.one_of("mode", "FAST", ["fast", "checked"]) == "fast"
    with pytest.raises(ArgumentError, match=r"Did you mean 'checked'\? Choose from: fast, checked"):
        validate.one_of("mode", "check", ["fast", "checked"])
    assert validate.did_you_mean("zzz", ["fast"]) == ""


def test_an_error_keeps_its_figures_across_processes():
    error = pickle.loads(pickle.dumps(BudgetError("Too large.", needed=5)))
    assert (str(error), error.needed) == ("Too large.", 5)


def test_users_words_stay_text_in_a_table():
    table = text.format_table(["name", "n"], [["[red]a\x1b\n", 1], ["b", 200]], right=["n"])
    _, _, first, second = table.splitlines()
    assert first.split() == [r"[red]a\x1b\n", "1"]
    assert len(first) == len(second)
    assert (text.counted(1, "tile"), text.counted(0, "tile")) == ("1 tile", "0 tiles")


def test_a_file_appears_whole_or_not_at_all(tmp_path):
    path = tmp_path / "out.txt"
    files.write_text(path, "old")
    with contextlib.suppress(KeyboardInterrupt), files.replacing(path) as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_writing_follows_a_link(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    files.write_text(tmp_path / "link", "new")
    assert (tmp_path / "real").read_text() == "new"


def test_places_that_cannot_be_written(tmp_path):
    with pytest.raises(ArgumentError, match="is a folder"):
        files.write_text(tmp_path, "")
    with pytest.raises(ArgumentError, match="does not exist"):
        files.write_text(tmp_path / "missing" / "out.txt", "")


def test_a_missing_extra_is_named():
    assert extras.is_installed("numpy")
    assert not extras.is_installed("not_installed_here")
    with pytest.raises(ImportError, match=r"Plotting needs not_installed_here.*\[plot\]"):
        extras.require("not_installed_here.sub", extra="plot", feature="Plotting")


def test_reports_point_at_the_users_line():
    assert "source.user_line()" in str(source.user_line())
    with pytest.warns(UserWarning, match="careful") as caught:
        source.warn_user(UserWarning("careful"))
    assert caught[0].filename == __file__


def test_a_table_of_ascii_cells_is_ascii():
    assert text.format_table(("a", "b"), [(1, 22)]).splitlines() == ["a  b", "-----", "1  22"]
