"""catlass_py beside NumPy, torch and JAX: `python benchmarks/peers.py [PART ...]`.

Every contestant goes from the stored types to a fresh output, and every result is checked against
float64. A peer takes the fastest of its routes: see `peer_routes.py`. A peer that is missing, and a
route that fails or is wrong, are named and left out.
"""

import argparse
import contextlib
import functools
import os
import statistics
import subprocess
import sys
import tempfile

import numpy as np
import timing
from peer_cases import CASES, F32, Case, NumpyOps, as_tuple, bias_only, check, in_numpy, reference
from peer_limits import limits_of
from peer_routes import Jax, Torch
from timing import at_least, at_most, extra_memory, figure, print_table, race, seconds_of

from catlass_py.host.workers import usable_cores

OURS, FROZEN, BARE = "catlass_py", "frozen", "bare f32 `a @ b`"
PEERS = ("NumPy", "torch eager", "torch.compile", "jax.jit")
HOPELESS = 10  # A route so many times slower than its library's best, on a sample, is dropped.
BEHIND = 2  # One so far behind on the whole case does not race.
OUT_OF_REACH = 1.5  # One so far behind the fastest peer cannot decide the lead.
FEW_ROUNDS = 3
CORNER = 128, 1024, 1024
MARKS = {"f32": "", "native": "†", "oneDNN": "‡"}
MIB = 2**20
PLAIN_CASES = CASES[:8]  # Those with plain operands, whose epilogues run within the matmul.


@contextlib.contextmanager
def or_skipped(what):
    """For peers, whose builds differ from CPU to CPU. A wrong result comes as `SystemExit`."""
    try:
        yield
    except (Exception, SystemExit) as error:
        reason = str(error).strip().partition("\n")[0]
        print(f"Skipped {what}. {type(error).__name__}: {reason}\n", flush=True)


def installed_peers(onednn):
    """For each library, what makes a function of a case, by the contestant's name."""
    peers = {}
    with or_skipped("torch"):
        torch = Torch(onednn=onednn)
        peers[torch] = {"torch eager": torch.function, "torch.compile": torch.compiled}
    with or_skipped("JAX"):
        jax = Jax()
        peers[jax] = {"jax.jit": jax.function}
    return peers


def trial_seconds(call):
    """The first run may compile."""
    call()
    return min(seconds_of(call) for _ in range(2))


@functools.cache
def hopeful_routes(library, dtype, corner):
    """Some routes take minutes, so all are first tried on a corner of the problem."""
    routes, sample = library.matmuls(dtype), Case("sample", corner, dtype, "", bias_only, F32)
    operands, seconds = [library.take(array) for array in sample.arrays()[:2]], {}
    for way, matmul in routes.items():
        with or_skipped(f"{type(library).__name__}'s {way} route for {dtype}"):
            seconds[way] = trial_seconds(functools.partial(library.product(matmul), *operands))
    limit = HOPELESS * min(seconds.values(), default=0)
    return {way: routes[way] for way in seconds if seconds[way] < limit}


def contestants(case, arrays, peers):
    """The checked calls, by name and route: those that may be the fastest peer, and the others.

    Close routes all race, since one trial could pick wrong.
    """
    expected, corner = reference(case, arrays), tuple(map(min, case.shape, CORNER))
    calls = {(OURS, "f32"): functools.partial(case.fused(), *arrays)}
    calls["NumPy", "f32"] = functools.partial(in_numpy(case), *arrays)
    for (name, _), call in calls.items():
        check(name, case, call(), expected)
    trials = {("NumPy", "f32"): seconds_of(calls["NumPy", "f32"])}
    for library, makers in peers.items():
        routes = {}
        with or_skipped(f"{type(library).__name__} at {case.name}"):
            own = [library.take(array) for array in arrays]
            routes = hopeful_routes(library, case.dtype, corner)
        for name, make in makers.items():
            ways, seconds = {}, {}
            for way, matmul in routes.items():
                with or_skipped(f"the {way} route of {name} at {case.name}"):
                    ways[way] = call = functools.partial(make(case, matmul), *own)
                    check(name, case, tuple(map(library.give, as_tuple(call()))), expected)
                    seconds[way] = trial_seconds(call)
            limit = BEHIND * min(seconds.values(), default=0)
            routes = {way: routes[way] for way in seconds if seconds[way] < limit}
            for way in routes:
                calls[name, way], trials[name, way] = ways[way], seconds[way]
    calls[BARE, "f32"] = bare_matmul(case, *arrays[:2])
    limit = OUT_OF_REACH * min(trials.values())
    others = [key for key in trials if trials[key] > limit]
    others = {key: calls.pop(key) for key in (*others, (BARE, "f32"))}
    return calls, others


def fastest_routes(raced):
    """For each name, the time of its fastest route, and which that is."""
    times, taken = {}, {}
    for (name, way), time in raced.items():
        if name not in times or time.median < times[name].median:
            times[name], taken[name] = time, way
    return times, taken


def bare_matmul(case, a, b):
    a, b = (x.astype(F32) for x in case.plain(NumpyOps, a, b))
    if not case.groups:
        return lambda: a @ b
    parts = np.split(a, np.cumsum(case.groups)[:-1])
    return lambda: list(map(np.matmul, parts, b))


def speed(cases, rounds, runs, onednn):
    peers, by_run = installed_peers(onednn), [{} for _ in range(runs)]
    for case in cases:
        print(f"Timing {case.name}", file=sys.stderr)
        arrays = case.arrays()
        close, others = contestants(case, arrays, peers)
        limits, once = limits_of(case, arrays, close[OURS, "f32"]()), race(others, FEW_ROUNDS)
        for results in by_run:
            results[case] = *fastest_routes(race(close, rounds) | once), limits
    print(f"Milliseconds: the median of {rounds} turns ± half the range between the quartiles.")
    print(f"The bare matmul and peers far behind the fastest get {FEW_ROUNDS} turns for all runs.")
    print("A peer multiplies in float32, in the stored type (†), or in float32 by oneDNN (‡).")
    print("The lead is the time of the fastest peer over that of catlass_py.")
    print("Bytes and multiplies are timed at this machine's peak rates, and")
    print("'Of peak' is the longer of the two over the time of catlass_py.\n")
    verdicts = []
    for number, results in enumerate(by_run, 1):
        run = f", run {number}" if runs > 1 else ""
        verdicts += [(target + run, *rest) for target, *rest in report(results, run)]
    return verdicts


def report(results, run):
    """Print the table of one run, and give its verdicts."""
    names, rows, leads, verdicts = (OURS, *PEERS, BARE), [], {}, []
    for case, (times, taken, limits) in results.items():
        ours = times[OURS].median
        leads[case] = min(times[peer].median for peer in PEERS if peer in times) / ours
        cells = [f"{times[x]}{MARKS[taken[x]]}" if x in times else "skipped" for x in names]
        at_peak = *(figure(each * 1e3) for each in limits), f"{max(limits) / ours:.0%}"
        rows.append((case.title, *cells, f"{leads[case]:.2f}×", *at_peak))
        m, _, k = case.shape
        if k <= 128:
            verdicts.append(at_least(f"Lead at {case.title}", leads[case], 1.6))
        if k >= 2048 and m >= 512:
            ratio = ours / times[BARE].median
            verdicts.append(at_most(f"Time against the bare matmul at {case.title}", ratio, 1.1))
    print_table((f"Case (M×N×K){run}", *names, "Lead", "Bytes", "Multiplies", "Of peak"), rows)
    targets = [at_least("Smallest lead", min(leads.values()), 1)]
    for kind, chosen in ("first", PLAIN_CASES), ("all", CASES):
        if set(chosen) <= set(leads):
            mean = statistics.geometric_mean(leads[case] for case in chosen)
            title = f"Geometric mean of the leads, {kind} {len(chosen)} rows"
            targets.append(at_least(title, mean, 1.6 if kind == "first" else 1.3))
    return targets + verdicts


def first_call_here(name):
    """Seconds from defining the first case to its result, with the library already imported."""
    case = CASES[0]
    arrays = case.arrays()
    if name == OURS:
        return seconds_of(lambda: case.fused()(*arrays))
    torch = Torch()
    own, matmul = [torch.take(array) for array in arrays], torch.matmuls(F32)["f32"]
    return seconds_of(lambda: torch.compiled(case, matmul)(*own))


def first_call_afresh(name):
    with tempfile.TemporaryDirectory() as empty:
        # torch keeps its compiled headers under the temporary folder, apart from its cache.
        cold = os.environ | {"TORCHINDUCTOR_CACHE_DIR": empty, "TMPDIR": empty}
        command = [sys.executable, __file__, "--first-call-of", name]
        return float(subprocess.check_output(command, env=cold, text=True))


def first_call():
    seconds = {OURS: first_call_afresh(OURS)}
    with or_skipped("the first call of torch.compile"):
        seconds["torch.compile"] = first_call_afresh("torch.compile")
    title = "First call in a fresh process, cold cache (s)"
    print_table((title, *seconds), [(CASES[0].title, *map(figure, seconds.values()))])
    if "torch.compile" not in seconds:
        return []
    ratio = seconds[OURS] / seconds["torch.compile"]
    return [at_most("First call against torch.compile's", ratio, 0.1)]


def small_call(rounds):
    case = CASES[0].with_shape(64, 64, 64)
    arrays = case.arrays()
    functions = {OURS: case.fused(), "NumPy": in_numpy(case)}
    a, b, *inputs = arrays
    named = dict(zip(case.input_names, inputs, strict=True))
    calls = {name: functools.partial(function, *arrays) for name, function in functions.items()}
    calls[FROZEN] = functools.partial(case.gemm().freeze(a, b, **named), a, b, **named)
    for name, call in calls.items():
        check(name, case, call(), reference(case, arrays))
    times = race(calls, rounds, repeats=200)
    print_table(("Repeated call (ms)", *times), [(case.title, *times.values())])
    ratios = {name: time.median / times["NumPy"].median for name, time in times.items()}
    return [
        at_most("Repeated 64×64×64 call against NumPy's", ratios[OURS], 5),
        at_most("The same, frozen", ratios[FROZEN], 2.5),
    ]


def memory(cases):
    rows, worst = [], 0
    for case in cases:
        arrays = case.arrays()
        allowed = min(x.size for x in case.plain(NumpyOps, *arrays[:2])) * F32.itemsize
        peaks = [
            extra_memory(functools.partial(case.fused(backend=name), *arrays))
            for name in ("llvm", "numpy")
        ]
        worst = max(worst, (max(peaks) - allowed) / usable_cores())
        rows.append((case.title, *(figure(each / MIB) for each in (*peaks, allowed))))
    title = "Peak memory beyond the output, all threads (MiB)"
    print_table((title, "llvm backend", "numpy backend", "Smaller operand in f32"), rows)
    target = "Memory a thread beyond the output and that f32 copy"
    return [at_most(target, worst / MIB, 64, " MiB")]


def scaling(rounds):
    rows, ratios = [], []
    for case in (CASES[0], CASES[4]):
        (m, n, _), function = case.shape, case.fused()
        arrays = case.arrays()
        tall = [np.tile(x, (10, 1)) if x.ndim == 2 and len(x) == m else x for x in arrays]
        check(OURS, case, function(*tall)[-m:], reference(case, arrays))
        calls = {1: functools.partial(function, *arrays), 10: functools.partial(function, *tall)}
        times = race(calls, rounds)
        each = [times[factor].median / (factor * m * n) * 1e9 for factor in times]
        rows.append((case.title, *map(figure, each)))
        ratios.append(each[1] / each[0])
    print_table(("Time per element (ns)", "As listed", "Ten times the rows"), rows)
    return [at_most("Time per element at ten times the rows", max(ratios), 1.25)]


def main():
    names = [case.name for case in CASES]
    parts = ["speed", *names, "first-call", "small-call", "memory", "scaling"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}")
    parser.add_argument("--rounds", type=timing.rounds, default=5, help="turns of each contestant")
    parser.add_argument("--runs", type=int, default=1, help="races of each case, set up once")
    parser.add_argument("--no-onednn", action="store_true", help="deny torch its private operator")
    parser.add_argument("--first-call-of", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.first_call_of:
        print(first_call_here(args.first_call_of))
        return
    if args.runs < 1:
        parser.error("--runs must be at least 1")
    chosen = timing.chosen(parser, args.parts, parts)
    cases = [case for case in CASES if case.name in chosen or "speed" in args.parts]
    timing.print_machine("numpy", "llvmlite", "torch", "jax")
    verdicts = speed(cases, args.rounds, args.runs, not args.no_onednn) if cases else []
    verdicts += first_call() if "first-call" in chosen else []
    verdicts += small_call(args.rounds) if "small-call" in chosen else []
    verdicts += memory(cases or CASES) if "memory" in chosen else []
    verdicts += scaling(args.rounds) if "scaling" in chosen else []
    timing.print_verdicts(verdicts)


if __name__ == "__main__":
    main()
