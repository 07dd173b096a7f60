"""catlass_py beside NumPy, torch and JAX: `python benchmarks/peers.py [PART ...]`.

Every contestant goes from the stored types to a fresh output, and every result is checked against
float64. A peer takes the fastest of its routes: see `peer_routes.py`.
"""

import argparse
import functools
import os
import statistics
import subprocess
import sys
import tempfile
import tracemalloc

import numpy as np
import timing
from peer_cases import CASES, F32, NumpyOps, as_tuple, bias_only, check, in_numpy, reference
from peer_routes import Jax, Torch
from timing import at_least, at_most, figure, print_table, race, seconds_of

from catlass_py.host.workers import usable_cores

OURS, BARE = "catlass_py", "bare f32 `a @ b`"
PEERS = ("NumPy", "torch eager", "torch.compile", "jax.jit")
HOPELESS = 10  # A route so many times slower than its library's best, on a sample, is dropped.
BEHIND = 2  # One so far behind on the whole case does not race.
MARKS = {"f32": "", "native": "†", "oneDNN": "‡"}
MIB = 2**20


def least_seconds(call):
    """The first run may compile."""
    return min(seconds_of(call) for _ in range(4))


def hopeful_routes(library, case):
    """Some routes take minutes, so all are first tried on a corner of the problem."""
    routes, (m, n, k) = library.matmuls(case.dtype), case.shape
    corner = min(m, 128), min(n, 1024), min(k, 1024)
    sample = case._replace(shape=corner, epilogue=bias_only, group_count=0, scaled=None)
    operands = [library.take(array) for array in sample.arrays()[:2]]
    seconds = {
        name: least_seconds(functools.partial(library.product(matmul), *operands))
        for name, matmul in routes.items()
    }
    limit = HOPELESS * min(seconds.values())
    return {name: matmul for name, matmul in routes.items() if seconds[name] < limit}


def contestants(case, torch, jax):
    """The checked calls, by name and route. Close routes all race: one trial could pick wrong."""
    arrays = case.arrays()
    expected = reference(case, arrays)
    calls = {(OURS, "f32"): functools.partial(case.fused(), *arrays)}
    calls["NumPy", "f32"] = functools.partial(in_numpy(case), *arrays)
    for (name, _), call in calls.items():
        check(name, case, call(), expected)
    for library, makers in (
        (torch, {"torch eager": torch.function, "torch.compile": torch.compiled}),
        (jax, {"jax.jit": jax.function}),
    ):
        own, routes = [library.take(array) for array in arrays], hopeful_routes(library, case)
        for name, make in makers.items():
            ways = {way: functools.partial(make(case, routes[way]), *own) for way in routes}
            seconds = {way: least_seconds(call) for way, call in ways.items()}
            limit = BEHIND * min(seconds.values())
            for way in (way for way in ways if seconds[way] < limit):
                calls[name, way] = ways[way]
                check(name, case, tuple(map(library.give, as_tuple(ways[way]()))), expected)
    calls[BARE, "f32"] = bare_matmul(case, *arrays[:2])
    return calls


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


def speed(cases, rounds, onednn):
    torch, jax = Torch(onednn=onednn), Jax()
    rows, leads, verdicts = [], {}, []
    for case in cases:
        print(f"Timing {case.name}", file=sys.stderr)
        times, taken = fastest_routes(race(contestants(case, torch, jax), rounds))
        ours = times[OURS].median
        leads[case] = min(times[peer].median for peer in PEERS) / ours
        cells = [f"{times[name]}{MARKS[taken[name]]}" for name in times]
        rows.append((case.title, *cells, f"{leads[case]:.2f}×"))
        m, _, k = case.shape
        if k <= 128:
            verdicts.append(at_least(f"Lead at {case.title}", leads[case], 1.6))
        if k >= 2048 and m >= 512:
            ratio = ours / times[BARE].median
            verdicts.append(at_most(f"Time against the bare matmul at {case.title}", ratio, 1.1))
    print(f"Milliseconds: the median of {rounds} turns ± half the range between the quartiles.")
    print("A peer multiplies in float32, in the stored type (†), or in float32 by oneDNN (‡).")
    print("The lead is the time of the fastest peer over that of catlass_py.\n")
    print_table(("Case (M×N×K)", OURS, *PEERS, BARE, "Lead"), rows)
    return [
        at_least("Smallest lead", min(leads.values()), 1),
        at_least("Geometric mean of the leads", statistics.geometric_mean(leads.values()), 1.3),
        *verdicts,
    ]


def first_call_here(name):
    """Seconds from defining the first case to its result, with the library already imported."""
    case = CASES[0]
    arrays = case.arrays()
    if name == OURS:
        return seconds_of(lambda: case.fused()(*arrays))
    torch = Torch()
    own, matmul = [torch.take(array) for array in arrays], torch.matmuls(F32)["f32"]
    return seconds_of(lambda: torch.compiled(case, matmul)(*own))


def first_call():
    seconds = {}
    for name in (OURS, "torch.compile"):
        with tempfile.TemporaryDirectory() as empty:
            # torch keeps its compiled headers under the temporary folder, apart from its cache.
            cold = os.environ | {"TORCHINDUCTOR_CACHE_DIR": empty, "TMPDIR": empty}
            command = [sys.executable, __file__, "--first-call-of", name]
            seconds[name] = float(subprocess.check_output(command, env=cold, text=True))
    title = "First call in a fresh process, cold cache (s)"
    print_table((title, *seconds), [(CASES[0].title, *map(figure, seconds.values()))])
    ratio = seconds[OURS] / seconds["torch.compile"]
    return [at_most("First call against torch.compile's", ratio, 0.1)]


def small_call(rounds):
    case = CASES[0].with_shape(64, 64, 64)
    arrays = case.arrays()
    functions = {OURS: case.fused(), "NumPy": in_numpy(case)}
    calls = {name: functools.partial(function, *arrays) for name, function in functions.items()}
    for name, call in calls.items():
        check(name, case, call(), reference(case, arrays))
    times = race(calls, rounds, repeats=200)
    print_table(("Repeated call (ms)", *times), [(case.title, *times.values())])
    ratio = times[OURS].median / times["NumPy"].median
    return [at_most("Repeated 64×64×64 call against NumPy's", ratio, 10)]


def extra_memory(function, arrays):
    """Peak bytes beyond the output. All of the library's buffers are NumPy's, which are traced."""
    function(*arrays)
    tracemalloc.start()
    try:
        outputs = as_tuple(function(*arrays))
        return tracemalloc.get_traced_memory()[1] - sum(each.nbytes for each in outputs)
    finally:
        tracemalloc.stop()


def memory(cases):
    rows, worst = [], 0
    for case in cases:
        arrays = case.arrays()
        allowed = min(x.size for x in case.plain(NumpyOps, *arrays[:2])) * F32.itemsize
        peaks = [extra_memory(case.fused(backend=name), arrays) for name in ("llvm", "numpy")]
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
    parts = [*names, "first-call", "small-call", "memory", "scaling"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}")
    parser.add_argument("--rounds", type=timing.rounds, default=5, help="turns of each contestant")
    parser.add_argument("--no-onednn", action="store_true", help="deny torch its private operator")
    parser.add_argument("--first-call-of", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.first_call_of:
        print(first_call_here(args.first_call_of))
        return
    chosen = timing.chosen(parser, args.parts, parts)
    cases = [case for case in CASES if case.name in chosen]
    timing.print_machine("numpy", "llvmlite", "torch", "jax")
    verdicts = speed(cases, args.rounds, not args.no_onednn) if cases else []
    verdicts += first_call() if "first-call" in chosen else []
    verdicts += small_call(args.rounds) if "small-call" in chosen else []
    verdicts += memory(cases or CASES) if "memory" in chosen else []
    verdicts += scaling(args.rounds) if "scaling" in chosen else []
    timing.print_verdicts(verdicts)


if __name__ == "__main__":
    main()
