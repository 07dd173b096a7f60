"""Steps written by hand, and the checks that hold them."""

import attrs
import numpy as np
import pytest

from catlass_py.broadcast import ASCENDC, Elementwise, Step
from catlass_py.broadcast.checked_engine import CheckedLaunch
from catlass_py.errors import ArgumentError, HazardError, ScheduleError
from tests.broadcast.samples import adam, assert_same_bits, chip, randoms, specs


def load(name, buffer, *waits):
    return Step("load", writes={name: buffer}, waits=waits)


def compute(reads, writes, *waits):
    return Step("compute", reads, writes, waits)


def store(name, buffer, *waits):
    return Step("store", reads={name: buffer}, waits=waits)


# The design guide's order: each input just before its use, and all the stores last.
ADAM = [
    load("g", 0, "MTE3_MTE2"),
    compute({"g": 0}, {"t1": 1}, "MTE2_V"),
    load("c1", 2),
    compute({"g": 0, "c1": 2}, {"t5": 3}, "MTE2_V"),
    load("m", 0, "V_MTE2"),
    load("c0", 2),
    compute({"m": 0, "c0": 2, "t5": 3}, {"t6": 3}, "MTE2_V"),
    load("c3", 0, "V_MTE2"),
    compute({"t1": 1, "c3": 0}, {"t2": 2}, "MTE2_V"),
    load("v", 0, "V_MTE2"),
    load("c2", 1),
    compute({"v": 0, "c2": 1, "t2": 2}, {"t3": 2}, "MTE2_V"),
    compute({"t3": 2}, {"t7": 0}),
    load("eps", 1, "V_MTE2"),
    compute({"t7": 0, "eps": 1}, {"t8": 4}, "MTE2_V"),
    compute({"t6": 3, "t8": 4}, {"t9": 0}),
    load("lr", 1, "V_MTE2"),
    compute({"t9": 0, "lr": 1}, {"t10": 4}, "MTE2_V"),
    load("w", 0, "V_MTE2"),
    compute({"w": 0, "t10": 4}, {"t11": 1}, "MTE2_V"),
    store("t3", 2, "V_MTE3"),
    store("t6", 3),
    store("t11", 1),
]
SMALL = {"arch": chip(5 * 64), "cores": 2, "mode": "checked"}
INPUTS = randoms(*[(9, 7)] * 4, *[()] * 6)


def with_one_event_dropped(steps):
    for at, step in enumerate(steps):
        for event in step.waits:
            rest = [each for each in step.waits if each != event]
            yield [*steps[:at], attrs.evolve(step, waits=rest), *steps[at + 1 :]]


def test_adam_by_hand_runs_in_five_buffers():
    operator = Elementwise(adam, steps=ADAM, **SMALL)
    assert operator.plan(*INPUTS).live_buffers == 5
    assert_same_bits(operator(*INPUTS), adam(*INPUTS))


@pytest.mark.parametrize("steps", [ADAM, None])
def test_every_dropped_event_is_caught_by_planning_and_by_the_replay(steps):
    plan = Elementwise(adam, steps=steps, **SMALL).plan(*INPUTS)
    inputs = {tensor.name: x for tensor, x in zip(plan.tiling.inputs, INPUTS, strict=True)}
    meaning = plan._flow.bind({}, plan.arch)
    broken = list(with_one_event_dropped(plan.steps))
    assert len(broken) > 12
    for each in broken:
        with pytest.raises(HazardError, match="Race on UB"):
            Elementwise(adam, steps=each, **SMALL).plan(*INPUTS)
        with pytest.raises(HazardError, match="Race on the UB of vector core 0"):
            CheckedLaunch(attrs.evolve(plan, steps=each), inputs, meaning).run()


def test_a_race_names_both_steps_and_the_event_and_writes_nothing():
    steps = [load("x0", 0, "MTE3_MTE2"), compute({"x0": 0}, {"t0": 1}), store("t0", 1, "V_MTE3")]
    out = np.zeros(8, np.float32)
    with pytest.raises(HazardError, match=r"step 0 \(load x0\).*step 1 \(t0 = Exp.*MTE2_V"):
        Elementwise(np.exp, steps=steps)(*randoms(8), out=out)
    assert not out.any()


def test_a_staging_buffer_that_is_still_being_stored_holds_the_next_cast():
    plan = Elementwise(lambda x: (x + 1, x + 2)).plan(*specs(1, dtype="float16"))
    assert any("MTE3_V" in step.waits for step in plan.steps)


LOADS = [load("x", 0), load("y", 1)]


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([load("x", 0), load("y", 0), compute({"x": 0}, {"t0": 2})], "buffer 0, which holds y"),
        ([compute({"x": 0}, {"t0": 2})], "holds nothing yet"),
        ([load("xx", 0)], "Did you mean 'x'"),
        ([load("t0", 0)], "must write one input"),
        ([*LOADS, store("x", 0)], "one value that the function returns"),
        ([*LOADS, compute({"x": 0}, {})], "must write a value"),
        ([*LOADS, compute({"x": 0}, {"t0": 2})], "needs the input y"),
        ([*LOADS, compute({"x": 0, "y": 1}, {"t0": 0})], "writes over its source x"),
        ([*LOADS, compute({"x": 0, "y": 1}, {"t0": 2, "t1": 2})], "two values to one buffer"),
        ([*LOADS, compute({"x": 0, "y": 1}, {"t2": 2})], "in no register chain"),
        ([*LOADS, compute({"x": 0, "y": 1}, {"t1": 2})], "No step stores t2"),
        ([], "No step stores t2"),
    ],
)
def test_wrong_steps_are_refused(steps, words):
    operator = Elementwise(lambda x, y: np.exp(x / y).astype("float16"), steps=steps)
    with pytest.raises(ScheduleError, match=words):
        operator.plan(*specs(2))


def test_steps_are_held_to_the_profile():
    with pytest.raises(ScheduleError, match=r"Step 6.*writes over its source"):
        Elementwise(adam, steps=ADAM, profile=attrs.evolve(ASCENDC, fused_arith=())).plan(*INPUTS)
    mutex = attrs.evolve(ASCENDC, sync_primitive="mutex")
    with pytest.raises(ScheduleError, match=r"waits for 'MTE3_MTE2'.*events are: mutex"):
        Elementwise(adam, steps=ADAM, profile=mutex).plan(*INPUTS)


def test_what_is_no_step_is_refused():
    with pytest.raises(ArgumentError, match="list of Step"):
        Elementwise(adam, steps=["load g"])
    with pytest.raises(ArgumentError, match="Did you mean 'load'"):
        Step("lod")
    with pytest.raises(ArgumentError, match="maps values to buffers"):
        Step("load", writes=[0])
