import attrs
import pytest

from catlass_py import Ascend950, AtlasA2
from catlass_py.epilogue import ops, plan_ub
from catlass_py.errors import ArgumentError, BudgetError, UnsupportedError
from tests.graphs import REFERENCE, acc, aux, compute, from_reference, store

CASES = {case["name"]: case for case in REFERENCE if case["kind"] == "ub"}
ADD = store(compute(ops.Add(), acc(), aux()))


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_buffers_lie_where_catlass_puts_them(case):
    options = {key: case[key] for key in ("arch", "compute_length", "acc_in_ub")}
    plan = plan_ub(from_reference(case["graph"]), **options)
    placed = [[[each.offset, each.nbytes] for each in buffers] for buffers in plan.buffers]
    assert (placed, plan.end) == (case["buffers"], case["end"])


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("example_")])
def test_the_default_length_is_that_of_the_example(name):
    case = CASES[name]
    plan = plan_ub(from_reference(case["graph"]), acc_in_ub=case["acc_in_ub"])
    assert plan.compute_length == case["compute_length"]


@pytest.mark.parametrize(("acc_in_ub", "length"), [(False, 9216), (True, 5632)])
def test_the_cautious_budget_of_the_api_guide(acc_in_ub, length):
    assert plan_ub(ADD, acc_in_ub=acc_in_ub, budget=216 * 1024).compute_length == length


def test_an_overflow_lists_each_node_and_the_largest_length():
    with pytest.raises(BudgetError, match="largest compute_length that fits is 10560") as caught:
        plan_ub(ADD, compute_length=10592)
    error = caught.value
    assert (error.needed, error.available) == (10592 * 24, 248 * 1024)
    assert error.largest_compute_length == 10560
    lines = [line.split() for line in str(error).splitlines()[-3:]]
    assert [(line[1], line[-1]) for line in lines] == [
        ("AccLoad", "42368"),
        ("AuxLoad", "42368"),
        ("Add", "42368"),
    ]


def test_a_ub_too_small_for_any_length():
    with pytest.raises(BudgetError, match="No compute_length fits"):
        plan_ub(ADD, arch=attrs.evolve(Ascend950, ub_size=700))


@pytest.mark.parametrize("length", [0, -32, 100, 64.0])
def test_h10_a_length_is_a_positive_multiple_of_32(length):
    with pytest.raises(ArgumentError, match="compute_length"):
        plan_ub(ADD, compute_length=length)


def test_a2_has_no_ub_path():
    with pytest.raises(UnsupportedError, match="acc_in_ub needs Ascend950"):
        plan_ub(ADD, arch=AtlasA2, acc_in_ub=True)


def test_a_buffer_names_its_node():
    assert [each.node for each in plan_ub(ADD).buffers[1]][:2] == [acc(), aux()]
