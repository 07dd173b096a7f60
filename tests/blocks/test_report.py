import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from catlass_py import Gemm, TensorSpec
from catlass_py.epilogue import TopologicalVisitor, VisitorAuxStore, VisitorCompute, ops
from catlass_py.errors import HazardWarning
from tests.graphs import acc, aux, compute, store

HOSTILE = '<b>"\\N &amp; [red]\x1b\n'
SHOWN = repr(HOSTILE)


def plan_of(visitor, inputs=(), **options):
    a, b = TensorSpec((34, 64), "float16"), TensorSpec((64, 130), "float16")
    specs = dict.fromkeys(inputs, TensorSpec((34, 130), "float32"))
    return Gemm(visitor, **options).plan(a, b, inputs=specs)


def add(name="x", **options):
    return plan_of(store(compute(ops.Add(), acc(), aux(name))), [name], **options)


def lines_of(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_text_has_graph_ub_map_schedule_and_findings():
    plan = add(acc_in_ub=True)
    lines = lines_of(str(plan))
    assert repr(plan) == "<Plan of 4 nodes for (M, N, K) = (34, 130, 64), float16, on Ascend950>"
    assert {
        "2 Add float32 0, 1",
        "3 AuxStore float32 2 (34, 130)",
        "UB: compute_length 7680, 2 buffers in each of two sets, 253952 of 253952 bytes",
        "resident accumulator 0 131072",
        "2 Add 161792 223232 30720",
        f"Schedule: {plan.schedule}",
        "Findings: none",
    } <= set(lines)


def test_every_view_shows_findings():
    with pytest.warns(HazardWarning):
        plan = plan_of(store(acc()))
    assert "1 warning, 0 notes\n  warning [H1]" in str(plan)
    assert "<li>warning [H1]" in plan._repr_html_()


def test_long_tables_lose_their_middle():
    relus = [VisitorCompute(ops.Relu(), "float32")] * 298
    edges = [[], *([index] for index in range(299))]
    plan = plan_of(TopologicalVisitor(edges, acc(), *relus, VisitorAuxStore("float32")))
    lines = lines_of(str(plan))
    assert len(lines) < 110
    assert {"... 260 more", "299 AuxStore float32 298 (34, 130)"} <= set(lines)
    assert plan._repr_html_().count("<tr>") == 2 * 42


def test_names_stay_text():
    plan = add(HOSTILE)
    assert f"AuxLoad {SHOWN}" in str(plan)
    cells = [cell.text for cell in ElementTree.fromstring(plan._repr_html_()).iter("td")]
    assert f"AuxLoad {SHOWN}" in cells


def test_dot_has_types_bytes_and_edges():
    text = add().to_dot()
    assert r'n2 [label="2: Add\nfloat32, 42240 bytes"' in text
    assert 'n1 -> n2 [label=" 1"];' in text
    assert "n2 -> n3;" in text


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_draws_a_name_as_it_is():
    done = subprocess.run(
        ["dot", "-Tsvg"], input=add(HOSTILE).to_dot(), capture_output=True, text=True, check=True
    )
    assert f"1: AuxLoad {SHOWN}" in ElementTree.fromstring(done.stdout).itertext()
