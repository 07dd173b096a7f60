"""Runs `check_export` on each call that the examples make, and on seeded random graphs.

It compiles for about a minute, so `.ci/run` names it and the plain suite does not collect it.
"""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from catlass_py import Gemm, GroupedGemm
from catlass_py.cli import main
from catlass_py.errors import UnsupportedError
from catlass_py.testing import check_export
from tests.epilogue.tracing.test_random_forms import Program, options_of

EXAMPLES = Path(__file__).parents[2] / "examples"
# These have no call to watch, or one that needs a download. Each has a test of its own below.
APART = {"epilogues.py", "gpt2_mlp.py", "new_scheduler.py"}
REFUSED = {"w4a16_decode.py": "int4"}
SCRIPTS = [x for x in sorted(EXAMPLES.rglob("*.py")) if "Gemm(" in x.read_text("utf-8")]


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float16")


@pytest.mark.parametrize(
    "script", [x for x in SCRIPTS if x.name not in APART], ids=lambda x: x.name
)
def test_the_calls_of_an_example(script, monkeypatch):
    if "import torch" in script.read_text("utf-8"):
        pytest.importorskip("torch")
    calls = []

    def watched(call):
        def watch(gemm, *operands, **arguments):
            if Path(sys._getframe(1).f_code.co_filename) == script:
                calls.append((gemm, operands, arguments))
            return call(gemm, *operands, **arguments)

        return watch

    for kind in (Gemm, GroupedGemm):
        monkeypatch.setattr(kind, "__call__", watched(kind.__call__))
    monkeypatch.syspath_prepend(script.parent)
    monkeypatch.setattr(sys, "argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    assert calls
    for gemm, operands, arguments in calls:
        if script.name in REFUSED:
            with pytest.raises(UnsupportedError, match=REFUSED[script.name]):
                check_export(gemm, *operands, **arguments)
        else:
            check_export(gemm, *operands, **arguments)


@pytest.mark.parametrize(
    "call",
    [
        "epilogues.py:bias_gelu --input bias=N:float16",
        "epilogues.py:linear_combination --input c=M,N alpha=0.5 beta=2.0 --acc-in-ub",
        "epilogues.py:silu_residual --input bias=N residual=M,N --arch 910B3",
        "epilogues.py:dequantise --dtype int8 --input token_scale=M,1 channel_scale=N "
        "--scheduler new_scheduler.py:Diagonal",
    ],
    ids=lambda call: call.split()[0],
)
def test_the_epilogues_and_the_scheduler(call, monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert main(["emit", *call.split(), "--shape", "150,300,72", "--check"]) == 0


def test_the_mlp_on_random_weights(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", hub := type(sys)("huggingface_hub"))
    hub.hf_hub_download = None
    example, x, weight = (
        runpy.run_path(str(EXAMPLES / "gpt2_mlp.py")),
        normal(40, 96),
        normal(96, 72),
    )
    check_export(Gemm(example["up"]), x, weight, bias=normal(72))
    check_export(Gemm(example["down"]), x, weight, bias=normal(72), residual=normal(40, 72))


@pytest.mark.parametrize("seed", range(6))
def test_a_random_graph(seed):
    program = Program(seed)
    gemm, arguments = program.call(**options_of(program))
    assert not check_export(gemm, program.a, program.b, **arguments).unequal, program
