"""What all subcommands share: reading options, loading a user's file, and failing well."""

import re
import subprocess
import sys

import pytest

import catlass_py
from catlass_py.cli import demo, main
from catlass_py.cli.entry import SUBCOMMANDS
from catlass_py.cli.options import parse_shape
from catlass_py.errors import ArgumentError

EXTRAS = ("llvmlite", "matplotlib", "torch", "mpi4py", "pytest", "hypothesis", "jax")


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)


def test_importing_and_help_load_no_extra():
    script = f"""
import contextlib, sys
import catlass_py, catlass_py.testing, catlass_py.tuning, catlass_py.broadcast
import catlass_py.collective, catlass_py.tla
from catlass_py.cli import main
for words in [[], *([name] for name in {list(SUBCOMMANDS)})]:
    with contextlib.suppress(SystemExit):
        assert main([*words, "--help"]) is None
print("loaded:", [name for name in {EXTRAS} if name in sys.modules])
"""
    assert python("-c", script).stdout.endswith("loaded: []\n")


def test_the_module_runs_and_gives_its_version():
    expected = f"catlass-py {catlass_py.__version__}\n"
    assert python("-m", "catlass_py", "--version").stdout == expected


@pytest.mark.parametrize("text", ["8,4,2", "8x4X2", "8 4 2", ["8", "4", "2"], "(8, 4, 2)", "8×4×2"])
def test_a_shape_in_any_spelling(text):
    assert parse_shape(text) == (8, 4, 2)


@pytest.mark.parametrize("text", ["8,4", "8,,4,2", "8,-4,2", "4,096,4,096,1,024", "8,4,2.5", ""])
def test_a_bad_shape_is_refused(text):
    with pytest.raises(ArgumentError, match="4096,4096,1024"):
        parse_shape(text)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["dmeo"], "Did you mean 'demo'"),
        (["demo", "--fast"], "Unknown argument '--fast'. See 'catlass-py demo --help'"),
        (["compare", "--shape", "8,8,8", "--dtpye=f16"], "Did you mean '--dtype'"),
        (["compare", "--shape", "8,8,8", "--out", "f16"], "Unknown argument '--out'"),
        (["demo", "--mode", "slow"], "Unknown mode 'slow'"),
        (["explain", "absent.py:f", "--shape", "8,8,8"], "no file absent.py"),
    ],
)
def test_a_mistake_is_one_message_and_status_2(words, message, capsys):
    assert main(words) == 2
    output, error = capsys.readouterr()
    assert (output, error.count("\n")) == ("", 1)
    assert message in error


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\ny = x / 0\n", r"mine.py:2 \(`y = x / 0`\): ZeroDivisionError"),
        ("x = 1\ndef f(:\n", r"mine.py:2 .*SyntaxError"),
        ("def f(acc):\n    return acc + scale\n", r"mine.py:2 .*NameError"),
        ("def ff(acc):\n    return acc\n", "defines no 'f'. Did you mean 'ff'"),
    ],
)
def test_an_error_in_the_users_file_shows_their_line(source, message, tmp_path, capsys):
    (tmp_path / "mine.py").write_text(source)
    assert main(["explain", f"{tmp_path / 'mine.py'}:f", "--shape", "8,8,8"]) == 2
    error = capsys.readouterr().err
    assert re.search(message, error)
    assert "Traceback" not in error


def test_ctrl_c_is_one_line(monkeypatch, capsys):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(demo, "run", interrupt)
    assert main(["demo"]) == 130
    assert capsys.readouterr().err == "catlass-py: interrupted\n"


def test_the_demo_shows_nine_rows_and_fails_if_one_is_wrong(monkeypatch, capsys):
    assert main(["demo"]) == 0
    assert len(re.findall(r"float(16|32) +\d\.\de-0\d", capsys.readouterr().out)) == 9
    monkeypatch.setattr(demo, "mlp_layer", lambda *_: None)
    monkeypatch.setattr(demo, "_product", lambda a, b: a @ b + 1)
    assert main(["demo"]) == 1
