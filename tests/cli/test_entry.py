"""What all subcommands share: reading options, loading a user's file, and failing well."""

import re
import subprocess
import sys
from pathlib import Path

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


@pytest.mark.parametrize(
    "launch",
    ["runpy.run_module('catlass_py', run_name='__main__')", "sys.exit(resolve_name(script)())"],
    ids=["python -m", "script"],
)
def test_ctrl_c_during_the_first_imports_is_one_line(launch):
    project = (Path(__file__).parents[2] / "pyproject.toml").read_text()
    script = re.search(r'^catlass-py = (".*")$', project, re.MULTILINE)[1]
    code = f"""
import runpy, signal, sys
from pkgutil import resolve_name

def press(event, arguments):
    if event == "import" and arguments[0] == "numpy":
        signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(press)
script = {script}
{launch}
"""
    done = subprocess.run([sys.executable, "-c", code, "demo"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "catlass-py: interrupted\n")


def test_a_bare_import_reaches_every_name_and_the_core_packages():
    code = """
import catlass_py as c
print(c.epilogue.ops.Add.__name__, c.scheduler.Tile.__name__, hasattr(c, "Gem"))
print(all(getattr(c, name) and name in dir(c) for name in c.__all__))
"""
    assert python("-c", code).stdout == "Add Tile False\nTrue\n"


def test_the_demo_shows_nine_rows_and_fails_if_one_is_wrong(monkeypatch, capsys):
    assert main(["demo"]) == 0
    assert len(re.findall(r"float(16|32) +\d\.\de-0\d", capsys.readouterr().out)) == 9
    monkeypatch.setattr(demo, "mlp_layer", lambda *_: None)
    monkeypatch.setattr(demo, "_product", lambda a, b: a @ b + 1)
    assert main(["demo"]) == 1
