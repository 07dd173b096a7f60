"""`catlass-py demo`: a first look, with errors against float64, UB use and times."""

from __future__ import annotations

import argparse
import time

import numpy as np

from catlass_py import Gemm
from catlass_py._support.text import format_table
from catlass_py.cli.demo_cases import Case, catlass_examples, mlp_layer
from catlass_py.device.formats import Array
from catlass_py.host.blas_threads import SingleThreadedBlas

_HEADER = ("epilogue", "M x N x K", "type", "error", "compute_length", "UB KiB", "ms")
_TOLERANCE = 2**-8  # What CATLASS's examples allow.
_TIMED_CALLS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--mode", default="fast", help="fast or checked (default: fast)")


def run(args: argparse.Namespace) -> int:
    rows: list[tuple[object, ...]] = []
    errors: list[float] = []
    backends = set()

    def run_case(case: Case) -> Array:
        gemm = Gemm(case.epilogue, acc_in_ub=case.acc_in_ub, mode=args.mode)
        plan = gemm.plan(case.a, case.b, inputs=case.inputs)
        result: Array = gemm(case.a, case.b, inputs=case.inputs)
        seconds = min(_time(gemm, case) for _ in range(_TIMED_CALLS))
        wide = {name: array.astype(np.float64) for name, array in case.inputs.items()}
        golden = case.meaning(_product(case.a, case.b), **wide)
        errors.append(float(np.max(abs(result - golden) / np.maximum(1, abs(golden)))))
        backends.add(plan.backend)
        rows.append(
            (
                case.name,
                f"{plan.m} x {plan.n} x {plan.k}",
                case.a.dtype,
                f"{errors[-1]:.1e}",
                plan.ub.compute_length,
                f"{plan.ub.end / 1024:.1f}",
                f"{seconds * 1e3:.1f}",
            )
        )
        return result

    rng = np.random.default_rng(0)
    for case in catlass_examples(rng):
        run_case(case)
    mlp_layer(rng, run_case)
    print(
        "CATLASS's seven epilogue examples, and a transformer MLP layer, on a modelled Ascend950."
    )
    print(f"\n{format_table(_HEADER, rows, right=_HEADER[3:])}\n")
    print("error: the largest |result - float64| / max(1, |float64|); CATLASS allows 3.9e-03.")
    print(f"UB: of 248 KiB. ms: on this CPU, in {args.mode} mode, with {backends.pop()}.")
    return 0 if all(error <= _TOLERANCE for error in errors) else 1


def _time(gemm: Gemm, case: Case) -> float:
    start = time.perf_counter()
    gemm(case.a, case.b, inputs=case.inputs)
    return time.perf_counter() - start


def _product(a: Array, b: Array) -> Array:
    # On one thread, since BLAS's others spin once woken and would slow the next case down.
    with SingleThreadedBlas():
        product: Array = a.astype(np.float64) @ b.astype(np.float64)
    return product
