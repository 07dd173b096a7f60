"""The example kernels give the right numbers, and every wait that they need is missed loudly."""

import ast
import linecache
import sys
import types
from pathlib import Path

import numpy as np
import pytest

from catlass_py import tla
from catlass_py.errors import HazardError

FOLDER = Path(__file__).parents[2] / "examples" / "tla"
NAMES = sorted(path.stem for path in FOLDER.glob("*.py") if path.stem != "tiles")
WAITS = ("wait_flag", "cross_core_wait_flag", "pipe_barrier", "sync_threads", "mutex_guard")
SEEDS = range(18)


@pytest.fixture
def load(monkeypatch):
    def module_of(name, source=None):
        path = FOLDER / f"{name}.py"
        filename = str(path) if source is None else f"<{name} {hash(source)}>"
        source = source or path.read_text(encoding="utf-8")
        monkeypatch.setitem(linecache.cache, filename, (0, None, source.splitlines(True), filename))
        module = types.ModuleType(name)
        monkeypatch.setitem(sys.modules, name, module)
        exec(compile(source, filename, "exec"), vars(module))
        return module

    module_of("tiles")
    module_of("matmul")
    return module_of


def is_right(example):
    actual, expected = example.run()
    return np.allclose(actual, expected, rtol=example.TOLERANCE, atol=example.TOLERANCE)


@pytest.mark.parametrize("name", NAMES)
def test_an_example_is_right_and_silent_in_any_order(load, name):
    example, findings = load(name), []
    for seed in (None, 1, 2):
        with tla.settings(seed=seed, on_findings=findings.extend):
            assert is_right(example)
    assert {finding.code for finding in findings} <= {"empty-copy"}


def removals():
    for name in NAMES:
        source = (FOLDER / f"{name}.py").read_text(encoding="utf-8")
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in WAITS:
                lines = source.splitlines(True)
                line = lines[node.lineno - 1]
                nothing = "__import__('contextlib').nullcontext()"
                lines[node.lineno - 1] = (
                    line[: node.col_offset] + nothing + line[node.end_col_offset :]
                )
                yield pytest.param(
                    name, "".join(lines), "# drain" in line, id=f"{name}:{node.lineno}"
                )


@pytest.mark.parametrize(("name", "source", "drains"), list(removals()))
def test_each_wait_removed(load, name, source, drains):
    """What counts as a race is settled without the checker.

    A wait that drains a flag comes after its pipe's last access, so it orders nothing. For each
    of the others, a run with checks off must find an order that gives wrong numbers.
    """
    example = load(name, source)
    if drains:
        assert is_right(example)
        return
    with pytest.raises(HazardError, match="Race on") as caught:
        example.run()
    assert len(caught.value.lines) == 2

    def goes_wrong(seed):
        with tla.settings(check=False, seed=seed):
            return not is_right(example)

    assert any(map(goes_wrong, SEEDS))
