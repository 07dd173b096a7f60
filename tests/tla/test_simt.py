"""SIMT threads that run together give the bytes and the reports of threads that run one by one."""

import itertools
import linecache
import random
import warnings

import ml_dtypes
import numpy as np
import pytest

from catlass_py import tla
from catlass_py.errors import HazardError
from catlass_py.tla.machine.hazards import Watch
from catlass_py.tla.ops import regions
from tests.tla.kit import arch, flat, run, ub

THREADS = 8


@pytest.fixture
def compare(monkeypatch):
    """Runs a body with the shortcuts and without, and gives its error and whether they held."""
    run_together, postpone = regions._run_together, Watch.postpone

    def compare(body, *arrays, threads=THREADS, blocks=1):
        def kernel(*tensors):
            shared = ub(THREADS, tla.Int32)
            with tla.vector(), tla.vec.func(mode="simt", thread_block_dim=threads):
                body(arch.thread_idx()[0], shared, *tensors)

        def outcome(attempt, postpone=postpone):
            monkeypatch.setattr(regions, "_run_together", attempt)
            monkeypatch.setattr(Watch, "postpone", postpone)
            copies, findings, error = [array.copy() for array in arrays], [], ""
            with tla.settings(strict=False, on_findings=findings.extend), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                try:
                    run(kernel, *copies, block_num=blocks)
                except Exception as caught:
                    error = f"{type(caught).__name__}: {caught}"
            return error, findings, [list(map(str, array.tolist())) for array in copies]

        stayed = []
        together = outcome(lambda *args: stayed.append(run_together(*args)) or stayed[-1])
        assert together == outcome(lambda *args: False, lambda *args: False)
        assert stayed, together[0]
        return together[0], all(stayed)

    return compare


INTEGERS = [np.int8, np.uint16, np.int32, np.uint32, np.int64]
FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32]
EVEN = tla.params.ScalarRoundMode.NEAREST_EVEN


def results(a, b):
    shared = [a + b, a - b, a * b, a < b, a == b, a != b, tla.max(a, b), min(a, b), -a, abs(a)]
    shared += (not a, a and b, a or b, bool(a), tla.where(a > b, a, b), -(a < b) + ~(a > b))
    shared += (a.to(tla.Int16).to(tla.Float16), a.to(tla.UInt32), a.to(tla.Int64))
    if a.is_integer:
        return [*shared, a ^ b, a << b, a >> b, ~a, a // b if b else a, a % b if b else a]
    wide = a.to(tla.Float32)
    shared += (wide.bitcast(tla.Int32) & 0xFFFF, wide.to(tla.Int32, round_mode=EVEN))
    return [*shared, a / b, a**b, tla.exp(a), tla.log(a), tla.sqrt(a)]


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
def test_arithmetic_at_the_edges_of_each_type(compare, dtype):
    if dtype in FLOATS:
        edges = [0.0, -0.0, 2.5, -3.0, 1e-7, 6e4, np.inf, np.nan]
    else:
        edges = [0, 1, 7, 64, -1, -7, np.iinfo(dtype).min, np.iinfo(dtype).max]
    pairs = np.array(list(itertools.product(edges, repeat=2))).astype(dtype)

    def body(me, shared, pairs, floats, integers):
        for row, result in enumerate(results(pairs[me, 0], pairs[me, 1])):
            out = floats if result.is_float else integers
            out[row, me] = result.to(out.ptr.dtype)

    outs = [np.zeros((32, 64), kind) for kind in (np.float32, np.int64)]
    assert compare(body, pairs, *outs, threads=64) == ("", True)


def draw_source(rng):
    """A body with nested branches and loops. Now and then it races or runs out of range."""

    def value(depth=2):
        if depth == 0 or rng.random() < 0.3:
            return rng.choice(["a", "b", "me", "x[me]", "x[3]", "out[mine]", "tla.Int32(2)"])
        form = rng.choice(["({} + {})", "({} * {})", "({} ^ {})", "min({}, {})", "({} - {})"])
        if rng.random() < 0.2:
            form = f"({{}} if {test(depth - 1)} else {{}})"
        return form.format(value(depth - 1), value(depth - 1))

    def test(depth=1):
        simple = f"{value(depth)} % 3 {rng.choice(['<', '==', '!='])} 1"
        return simple if rng.random() < 0.7 else f"({simple} {rng.choice(['and', 'or'])} {test(0)})"

    def block(depth):
        lines = [line for _ in range(rng.randrange(1, 4)) for line in statement(depth)]
        return ["    " + line for line in lines]

    def statement(depth):
        kind = rng.randrange(8 if depth else 4)
        if rng.random() < 0.03:
            risky = ["a = shared[7 - me]", "out[me % 2] = b", "arch.sync_threads()", "b = x[a]"]
            return [rng.choice([*risky, "a = 5 // b", "out[0] = 1", "b = out[me]"])]
        if kind < 3:
            return [f"{rng.choice(['a', 'b', 'out[mine]', 'shared[me]'])} = {value()}"]
        if kind == 3:
            return [f"b = {rng.randrange(5)}"]
        if kind < 6:
            otherwise = ["else:", *block(depth - 1)] if kind == 5 else []
            return [f"if {test()}:", *block(depth - 1), *otherwise]
        if kind == 6:
            bounds = rng.choice([f"{value(1)} % 4", "me, 9, 4", "me, 2, -2", "2"])
            return [f"for a in tla.range({bounds}):", *block(depth - 1)]
        count = f"count{depth}"
        loop = [f"while {count} < me % 3:", *block(depth - 1), f"    {count} += 1"]
        return [f"{count} = 0", *loop]

    head = ["a, b, mine = me, me + 1, me + 8 * arch.block_idx()", "shared[me] = me"]
    tail = ["arch.sync_threads()", "out[mine] = out[mine] + a * 3 + b + shared[7 - me]"]
    middle = [line for _ in range(3) for line in statement(2)]
    lines = [*head, "arch.sync_threads()", *middle, *tail]
    return "def body(me, shared, x, out):\n" + "".join(f"    {line}\n" for line in lines)


def test_random_control_flow(compare, monkeypatch):
    outcomes = []
    for seed in range(60):
        source, name = draw_source(random.Random(seed)), f"<body {seed}>"
        monkeypatch.setitem(linecache.cache, name, (0, None, source.splitlines(True), name))
        names = {"tla": tla, "arch": arch}
        exec(compile(source, name, "exec"), names)
        x = np.random.default_rng(seed).integers(-9, 9, THREADS, np.int32)
        outcomes.append(compare(names["body"], x, np.zeros(16, np.int32), blocks=2))
    assert outcomes.count(("", True)) > 35
    assert any("Race" in error for error, _ in outcomes)


def assigned_in_both_arms(me, shared, out):
    if me < 3:
        value = me * 2
        shared[me] = value
    else:
        value = me + 9
    out[me] = value


def assigned_in_one_arm(me, shared, out):
    if me < 3:
        value = me
    out[me] = value


def picks_a_tensor(me, shared, out):
    part = flat(out.ptr, 8)
    if me < 3:
        part = flat(out.ptr + 8, 8)
    part[me] = 1


def changes_a_list(me, shared, out):
    values = [me]
    if me < 3:
        values[0] = me + 1
    out[me] = values[0]


def appends(me, shared, out):
    values = [me]
    if me < 3:
        values.append(me + 1)
    out[me] = values[-1]


def assigns_a_nonlocal(me, shared, out):
    def bump():
        nonlocal total
        total = total + 1

    total = me
    if me < 3:
        bump()
    out[me] = total


def loops_in_a_generator(me, shared, out):
    def values():
        for i in tla.range(me):
            yield i + 1

    total = me
    for value in values():
        total = total + value
    out[me] = total


def stores_one_value(me, shared, out):
    out[0] = 7


def stores_then_adds(me, shared, out):
    out[me] = 1
    out[me] = out[me] + 1


def loads_then_stores(me, shared, out):
    out[me] = out[me] * 1


def leaks(me, shared, out):
    out[me] = shared[me]


def waits_for_thread_0(me, shared, out):
    if me > 0:
        while out[0] == 0:
            pass
    else:
        out[0] = 1


@pytest.mark.parametrize(
    ("body", "blocks", "error", "together"),
    [
        (assigned_in_both_arms, 2, "", True),
        (assigned_in_one_arm, 1, "UnboundLocalError", False),
        (picks_a_tensor, 1, "", False),
        (changes_a_list, 1, "", False),
        (appends, 1, "", False),
        (assigns_a_nonlocal, 1, "", False),
        (loops_in_a_generator, 1, "", False),
        (stores_one_value, 2, "", True),
        (stores_then_adds, 2, "HazardError", True),
        (loads_then_stores, 2, "HazardError", True),
        (leaks, 1, "", False),
        (waits_for_thread_0, 1, "HazardError", False),
    ],
)
def test_what_stays_together_and_what_does_not(compare, body, blocks, error, together):
    raised, stayed = compare(body, np.zeros(16, np.int32), blocks=blocks)
    assert (raised.partition(":")[0], stayed) == (error, together)


def test_each_thread_prints_once(capfd):
    def kernel():
        with tla.vector(), tla.vec.func(mode="simt", thread_block_dim=THREADS):
            tla.print(1)

    run(kernel)
    assert capfd.readouterr().out == "TLA printf: core=0 block=0 x=1\n" * THREADS


@pytest.mark.parametrize("seed", [None, 0, 1, 2])
@pytest.mark.parametrize("stores", [False, True])
def test_scattered_accesses_race_with_a_store_of_a_later_block(seed, stores):
    def kernel(x):
        with tla.vector():
            with tla.vec.func(mode="simt", thread_block_dim=THREADS):
                me = arch.thread_idx()[0]
                if arch.block_idx() == 0 and stores:
                    x[me * me] = 2
                elif arch.block_idx() == 0:
                    x[me * me]
            if arch.block_idx() == 1:
                x[25] = 1

    with pytest.raises(HazardError, match="bytes 100 to 104"):
        run(kernel, np.zeros(64, np.int32), block_num=2, seed=seed)
