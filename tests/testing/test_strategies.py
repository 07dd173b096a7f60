import subprocess
import sys

import numpy as np
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st

from catlass_py import Gemm, TensorSpec
from catlass_py.epilogue import TopologicalVisitor, TreeVisitor
from catlass_py.scheduler import make_schedule
from catlass_py.testing import strategies


@pytest.mark.parametrize("arch", ["AtlasA2", "Ascend950"])
@settings(max_examples=25)
@given(data=st.data())
def test_graphs_plan_without_a_warning(arch, data):
    visitor = data.draw(strategies.graphs(arch=arch))
    m, n, k = shape = data.draw(strategies.shapes())
    inputs = data.draw(strategies.inputs(visitor, shape))
    a, b = TensorSpec((m, k), "half"), TensorSpec((k, n), "half")
    assert Gemm(visitor, arch=arch).plan(a, b, **inputs).outputs[0].shape == (m, n)


@pytest.mark.parametrize("kind", [TreeVisitor, TopologicalVisitor])
def test_both_kinds_of_graph_are_drawn(kind):
    assert find(strategies.graphs(max_ops=1), lambda visitor: isinstance(visitor, kind)).size >= 3


@settings(max_examples=60)
@given(strategies.schedulers(), strategies.shapes(max_m=300, max_k=5), st.integers(1, 9))
def test_schedulers_serve_any_shape(scheduler, shape, cores):
    assert shape[2] <= 5
    assert make_schedule(scheduler, shape, cores=cores).tile_count


@settings(max_examples=5)
@given(
    strategies.tensors((50, 50), "bf16", values="special"),
    strategies.tensors([9], "int8", values="whole"),
)
def test_tensors(special, whole):
    assert (special.shape, special.dtype.name, whole.dtype) == ((50, 50), "bfloat16", np.int8)
    assert 0 < np.isnan(special).mean() < 0.1
    assert abs(whole).max() <= 4


def test_only_strategies_needs_an_extra():
    program = """
import sys
sys.modules.update(dict.fromkeys(["pytest", "hypothesis", "matplotlib", "llvmlite"]))
import catlass_py.testing
try:
    from catlass_py.testing import strategies
except ImportError as error:
    print(error)
"""
    run = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    assert "'testing' extra" in run.stdout
