import attrs
import numpy as np
import pytest

from catlass_py.collective import Rounds, all_gather_matmul, check_design
from catlass_py.collective.acting import act_out
from catlass_py.collective.checked import Cluster
from catlass_py.collective.protocol import Protocol
from catlass_py.errors import ArgumentError, DeadlockError, HazardError
from catlass_py.scheduler import SwatScheduler
from tests.collective.goldens import KINDS, integers, mx_operands, operator_of, run

TILES = SwatScheduler.configure(base_m=16, base_n=16)


def kernel_of(kind, shape=(64, 16, 16), **options):
    options = {"ranks": 2, "dtype": "float32", "rounds": 2, "cores": 3, **options}
    return check_design(shape=shape, scheduler=TILES, **operator_of(kind), **options)._kernel


def fault(kind, omit):
    a, b = integers(kind, 2, 32)
    with pytest.raises((HazardError, DeadlockError)) as caught:
        run(kind, a, b, rounds=2, mode="checked", cores=3, scheduler=TILES, omit=omit)
    error = caught.value
    assert f"rank {error.rank}, {error.step.unit} core {error.core}" in str(error)
    return error


def place(error):
    return error.rule, error.rank, error.core, error.round


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dropped", ["wait", "drain", "barrier", "sync_all"])
def test_without_a_kind_of_step_rows_are_read_early(kind, dropped):
    error = fault(kind, lambda step: step.kind == dropped)
    assert error.rule == "publication"
    assert f"round {error.round}" in str(error)


@pytest.mark.parametrize("kind", KINDS)
def test_dropping_any_one_flag_or_barrier_is_caught(kind):
    protocol, steps = Protocol(kernel_of(kind)), []
    act_out(protocol, steps.append)
    kinds = ("set", "wait", "drain", "barrier", "sync_all")
    assert {step.kind for step in steps} >= set(kinds)
    for dropped in {step for step in steps if step.kind in kinds and step.rank == 1}:
        with pytest.raises((HazardError, DeadlockError)):
            act_out(protocol, dropped.__eq__)


def test_an_early_read_names_rank_core_and_round():
    error = fault("remote_only", lambda step: step[:3] == ("wait", 1, 1) and step.round == 1)
    assert place(error) == ("publication", 1, 1, 1)
    assert "rows 16 to 31" in str(error)


def test_an_idle_core_must_consume_its_flags():
    error = fault("remote_only", lambda step: step[:3] == ("wait", 0, 2) and step.round == 1)
    assert (*place(error), error.flag) == ("flag_balance", 0, 2, 1, 1)


def test_a_missing_set_or_arrival_hangs():
    error = fault("all_gather", lambda step: step[:3] == ("set", 1, 2) and step.round == 0)
    assert isinstance(error, DeadlockError)
    assert place(error) == ("deadlock", 1, 2, 0)
    error = fault("remote_only", lambda step: step[:2] == ("barrier", 0) and step.round == 1)
    assert error.rule in ("deadlock", "publication")
    assert error.round == 1


def test_the_atomic_mode_needs_its_pipeline_barrier():
    assert fault("atomic_add", lambda step: step.kind == "pipe_barrier").rule == "pipe_barrier"


def test_a_block_across_rounds_waits_for_its_last_row():
    kernel = kernel_of("remote_only", (60, 16, 16), rounds=Rounds(4, 7, 1, 2))
    steps = [step for step, _ in Protocol(kernel).program(0, 0, "AIC")]
    assert [step.flag for step in steps] == [0, 1, 2, None, None, None, 3, 4]


def test_the_window_holds_each_source_at_its_offset():
    rows, depth, offset, rank = 3, 128, 128, 1
    a, b = mx_operands("all_gather", 3, rows, ("e2m1", "e2m1"))
    shape = 3 * rows, 6, depth
    kernel = kernel_of("all_gather", shape, ranks=3, dtype="e2m1", window_offset=offset)
    cluster = Cluster(Protocol(kernel), a, [b] * 3)
    cluster.run(None)
    expected = np.full(offset + 9 * 64 + 9 * 4, 0xFF, np.uint8)
    for source in (0, 2):
        for row in range(rows):
            codes, slot = a[source].codes[row], source * rows + row
            expected[offset + slot * 64 :][:64] = codes[::2] | codes[1::2] << 4
            expected[offset + 9 * 64 + slot * 4 :][:4] = a[source].scales[row]
    np.testing.assert_array_equal(cluster.memories[rank]["window"], expected)


def test_several_short_tails_really_break_the_protocol():
    kernel = attrs.evolve(kernel_of("remote_only", (16, 16, 16)), rounds=Rounds(1, 4, 2, 2))
    with pytest.raises(HazardError, match=r"the push at .* round 2"):
        act_out(Protocol(kernel))


def test_an_omit_that_meets_no_step_is_refused():
    a, b = [np.ones((16, 8), "float32")] * 2, np.ones((8, 16), "float32")
    with pytest.raises(ArgumentError, match="omit met no step"):
        all_gather_matmul(a, b, mode="checked", cores=2, omit=lambda step: step.kind == "wiat")
