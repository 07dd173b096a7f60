import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from catlass_py.device.ordering import AccessLog, Flag, Pipe, join
from catlass_py.device.regions import Region, RegionIndex
from catlass_py.errors import DeadlockError, HazardError

shapes = st.tuples(
    st.integers(0, 60), st.integers(0, 9), st.integers(0, 5), st.sampled_from([0, 3, 8, 12, 17])
)


def bytes_of(start, length, rows, pitch):
    return {start + row * pitch + offset for row in range(rows) for offset in range(length)}


@settings(max_examples=60)
@given(st.lists(shapes, min_size=8, max_size=16))
def test_regions_against_sets_of_bytes(drawn):
    regions = {Region.strided(*shape): bytes_of(*shape) for shape in drawn}
    index = RegionIndex()
    for region in regions:
        index.add(region)
    for region, own in regions.items():
        assert set(index.overlapping(region)) == {r for r, other in regions.items() if own & other}
        for other, others in regions.items():
            shared, run = own & others, region.first_overlap(other)
            if shared:
                assert run.start == min(shared)
                assert set(run) <= shared
                assert run.stop not in shared
            else:
                assert run is None


class Model:
    """Ordering by whole sets of operations, every access kept for ever."""

    def __init__(self):
        self.issued = [set(), set(), set()]
        self.awaited = [set(), set(), set()]
        self.signals = [[], []]
        self.accesses = []

    def known(self, pipe):
        return self.issued[pipe] | self.awaited[pipe]

    def races(self, pipe, touched, writes):
        found = any(
            touched & other and (writes or wrote) and number not in self.awaited[pipe]
            for number, (other, wrote) in enumerate(self.accesses)
        )
        self.issued[pipe].add(len(self.accesses))
        self.accesses.append((touched, writes))
        return found


SHAPES = [(0, 8, 1, 0), (4, 8, 1, 0), (0, 2, 4, 8), (2, 2, 4, 8), (20, 30, 1, 0)]
KINDS = ["read", "read", "write", "barrier", "set", "wait", "signal", "signal", "join"]
steps = st.tuples(st.sampled_from(KINDS), st.integers(0, 2), st.integers(0, 29))


@settings(max_examples=150)
@given(st.lists(steps, min_size=15, max_size=40))
def test_races_against_a_model_that_forgets_nothing(program):
    pipes = [Pipe("MTE2"), Pipe("V"), Pipe("S", in_order=True)]
    flags = [Flag("0"), Flag("1")]
    races, model = [], Model()
    log = AccessLog("UB", races.append)

    def meet(members):
        join(pipes[member] for member in members)
        known = set().union(*map(model.known, members))
        for member in members:
            model.awaited[member] |= known

    for kind, pipe, choice in program:
        flag = choice % 2
        if kind == "barrier" or (pipes[pipe].in_order and kind in ("read", "write")):
            model.awaited[pipe] |= model.issued[pipe]
        if kind == "barrier":
            pipes[pipe].barrier()
        if kind in ("set", "signal"):
            flags[flag].set(pipes[pipe])
            model.signals[flag].append(model.known(pipe))
        if kind in ("wait", "signal") and model.signals[flag]:
            flags[flag].wait(pipes[choice % 3])
            model.awaited[choice % 3] |= model.signals[flag].pop(0)
        if kind == "join":
            meet([pipe, choice % 3])
        if kind in ("read", "write"):
            shape = SHAPES[choice % 5]
            getattr(log, kind)(pipes[pipe].begin(kind), Region.strided(*shape))
            assert model.races(pipe, bytes_of(*shape), kind == "write") == bool(races)
            if races:
                # Settle everything, so that the rest of the program is a test too.
                races.clear()
                meet([0, 1, 2])


@pytest.mark.parametrize(
    ("second", "mend"),
    [(None, "a barrier on MTE2"), (Pipe("V", "core 0"), "MTE2_V flag"), (Pipe("V"), "cross-core")],
)
def test_a_race_names_both_accesses_and_the_mend(second, mend):
    log, first = AccessLog("UB"), Pipe("MTE2", "core 0")
    log.write(first.begin("load"), Region(0, 64))
    with pytest.raises(HazardError, match=f"bytes 32 to 64: load writes.*add reads.*{mend}"):
        log.read((second or first).begin("add"), Region(32, 64))


def test_an_operation_does_not_race_with_itself():
    races = []
    log, operation = AccessLog("UB", races.append), Pipe("V").begin("in place")
    log.read(operation, Region(0, 64))
    log.write(operation, Region(0, 64))
    assert not races


def test_a_wait_consumes_one_set():
    flag, pipe = Flag("ready"), Pipe("V")
    flag.set(Pipe("MTE2"))
    assert flag.pending == 1
    flag.wait(pipe)
    with pytest.raises(DeadlockError, match="V waits for the flag ready"):
        flag.wait(pipe)


def test_the_index_and_the_first_overlap_agree_with_sets_of_bytes():
    rng, index, known = np.random.default_rng(0), RegionIndex(), {}
    for _ in range(300):
        start, length, rows = rng.integers((0, 1, 1), (1500, 70, 6)).tolist()
        region = Region.strided(start, length, rows, int(rng.choice([64, 100, 100, 256])))
        starts = [region.start + row * region.pitch for row in range(region.rows)]
        own = {byte for first in starts for byte in range(first, first + region.length)}
        meeting = {other: own & theirs for other, theirs in known.items() if own & theirs}
        assert sorted(index.overlapping(region)) == sorted(meeting)
        assert all(x.first_overlap(region).start == min(both) for x, both in meeting.items())
        if region not in known:
            index.add(region)
            known[region] = own
