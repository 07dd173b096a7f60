"""Measures the checker: each flag and barrier of the example kernels is spoilt in turn.

Each change runs with 1 to 5 tiles a core. It must be reported as a race, a deadlock or a leftover
flag, or else be explained in `harmless`. `sync_threads` and mutexes are statements that the rewrite
sees, so test_examples.py takes those out of the source.
"""

import importlib
import itertools
import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from catlass_py import tla
from catlass_py._support.source import SourceLine
from catlass_py.errors import DeadlockError, HazardError
from catlass_py.tla.compiler.rewrite import HOOKS
from tests.tla import kit

FOLDER = Path(__file__).parents[2] / "examples" / "tla"
TILES = range(1, 6)
SEEDS = range(6)  # Each holds back another pipe.
SETS, WAITS = ("set_flag", "cross_core_set_flag"), ("wait_flag", "cross_core_wait_flag")
BARRIERS = ("pipe_barrier", "local_mem_bar")
# How to run each example with n tiles on each core that works. The tiles of split_k are along K.
RUNS = {
    "vector_add": lambda it, n: it.run(it.CHUNK * (2 * n - 1), it.KERNELS[:2]),
    "softmax": lambda it, n: it.run(rows=2 * n - 1, width=8),
    "matmul": lambda it, n: it.run(m=32 * (2 * n - 1), n=16, k=40),
    "matmul_bias_silu": lambda it, n: it.run(m=2, n=32 * n, k=40),
    "split_k": lambda it, n: it.run(k=it.PARTS * 32 * n),
    "flash_attention": lambda it, n: it.run(keys=it.KEYS * n),
    "mx_matmul": lambda it, n: it.run(),
}


class Call(NamedTuple):
    """A line of a kernel, with the flag that it uses on one of its unrolled turns."""

    op: str
    line: SourceLine
    flag: str
    aiv_id: object = None


class Saboteur:
    """Stands in for the synchronising operations, and makes one change to what they do."""

    def __init__(self, monkeypatch):
        self.real = {op: getattr(tla, op) for op in SETS + WAITS + BARRIERS}
        self.change, self.calls = {}, {}
        for op in self.real:
            monkeypatch.setattr(tla, op, self._stand_in(op))

    def _stand_in(self, op):
        def stand_in(*args, **named):
            flag = args[0].name if op not in BARRIERS else ""
            call = Call(op, SourceLine.of(sys._getframe(1)), flag, named.get("aiv_id"))
            self.calls.setdefault(call, (args, named))
            for made in self.change.get(call, [call]):
                args, named = (args, named) if made == call else self.calls[made]
                self.real[made.op](*args, **named)

        return stand_in


globals()[HOOKS] = None  # Kernels call the functions of this file as they are, with no rewrite.


def changes(calls):
    """Each change as its kind, the call that it is about, and what replaces each call."""
    for call in calls:
        yield f"no {call.op}", call, {call: []}
    # A flag that goes altogether leaves nothing over, so only a race can give that away.
    for flag in dict.fromkeys(call.flag for call in calls if call.flag):
        uses = [call for call in calls if call.flag == flag]
        yield "no flag", uses[0], dict.fromkeys(uses, ())
    sets = [call for call in calls if call.op in SETS]
    firsts = list({call.flag: call for call in reversed(sets)}.values())[::-1]
    initial = [call for call in firsts if "free" in call.flag]
    # Swapping two of these with each other would change nothing, as they come before all work.
    for call in initial:
        yield "doubled", call, {call: [call, call]}
        full = next(each for each in firsts if each.op == call.op and each not in initial)
        yield "swapped with a full flag", call, {call: [full]}
        for other in [each for each in initial if each.op == call.op and each != call][:1]:
            yield "swapped with a free flag", call, {call: [other]}


def harmless(kind, call, tiles):
    """Why a change causes no race and no deadlock, if that is so."""
    if call.op == "local_mem_bar":
        return "Upstream's own split-K reloads a register's store with no barrier in between."
    if call.line.text.endswith("# drain"):
        return "This wait comes after the last access of its pipe."
    if "free" in call.flag and tiles == 1 and (kind in ("no flag", "doubled") or call.op in WAITS):
        # The matmul's one tile takes two steps of K, which share L0.
        in_matmul = call.line.filename.endswith("matmul.py")
        if not (in_matmul and call.flag == "l0_free"):
            return "The flag guards the reuse of a buffer, and a single tile fills it only once."
    return None


def outcome(run):
    findings = []
    try:
        with tla.settings(on_findings=findings.extend):
            run()
    except DeadlockError:
        return "deadlock"
    except HazardError as error:
        return "race" if str(error).startswith("Race on") else str(error)
    return "leftover" if any(finding.code == "flag-left-set" for finding in findings) else None


@pytest.fixture
def example(name, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    yield importlib.import_module(name)
    for path in FOLDER.glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.mark.parametrize("name", RUNS)
def test_every_change_is_reported_or_explained(name, example, monkeypatch):
    saboteur = Saboteur(monkeypatch)
    runs = {n: partial(RUNS[name], example, n) for n in (TILES if name != "mx_matmul" else [1])}
    assert [outcome(run) for run in runs.values()] == [None] * len(runs)
    # The main loop that other examples import is measured once, in its own.
    own = [call for call in saboteur.calls if call.line.filename == example.__file__]
    assert own
    for (kind, call, change), (tiles, run) in itertools.product(changes(own), runs.items()):
        saboteur.change, case = change, f"{kind} at {call}, {tiles} tiles"
        found = outcome(run)
        if not harmless(kind, call, tiles):
            assert found in ("race", "deadlock"), case
        elif kind != "no flag" and call.flag:
            assert found == "leftover", case
        else:
            assert found is None, case
            assert all(is_right(run, seed, example.TOLERANCE) for seed in SEEDS), case


def is_right(run, seed, tolerance):
    """Judged without the checker, by the numbers."""
    with tla.settings(check=False, seed=seed):
        return np.allclose(*run(), rtol=tolerance, atol=tolerance)


def test_a_barrier_of_all_cores_that_nobody_waits_at_is_left_over():
    def body():
        with tla.vector():
            tla.cross_core_set_flag(tla.cross_flag("meet", mode=0), tla.arch.MTE2)

    assert outcome(partial(kit.run, body, block_num=2)) == "leftover"
