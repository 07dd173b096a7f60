"""Compares an output with its golden by the vendor's criteria, and says where they differ."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from catlass_py._support.source import warn_user
from catlass_py._support.validate import whole_number
from catlass_py.blocks.gemm import Gemm, GroupedGemm
from catlass_py.blocks.plan.files import output_arrays
from catlass_py.blocks.plan.plan import Plan
from catlass_py.blocks.plan.walk import sub_block_rows
from catlass_py.device.arrays import as_array
from catlass_py.device.casts import cast
from catlass_py.device.formats import BFLOAT16, FLOAT8_E4M3, FLOAT8_E5M2, Array, DType
from catlass_py.errors import ArgumentError
from catlass_py.testing.bound_call import BoundCall
from catlass_py.testing.diagnosis import Diagnosis, diagnose
from catlass_py.testing.values import spell, widened

_LONG_SUM = 2048
_FLOAT8_BITS = {FLOAT8_E4M3: 3, FLOAT8_E5M2: 2}
_CLUSTER_SHARE = 0.9


def assert_close(
    actual: object,
    golden: object,
    *,
    k: int,
    plan: Plan | None = None,
    gemm: Gemm | GroupedGemm | None = None,
    operands: Sequence[object] | None = None,
    inputs: Mapping[str, object] | None = None,
) -> None:
    """Raise an `AssertionError` unless every element meets the vendor's criterion for its type.

    `actual` decides the type, and `k` is the number of products in each sum. Unlike in CATLASS, a
    NaN or an infinity fails unless the golden has it too. The message says where the mismatches
    lie; with the call's `plan`, also in which tile, core or sub-block. The error's `mismatches` is
    a boolean array of the output's shape.

    Given `gemm`, its `operands` as (a, b), and any other arguments of the call as `inputs`, the
    message ends with what `diagnose` finds, which is also the error's `diagnosis`.
    """
    got, wanted = as_array(actual, "actual"), as_array(golden, "golden")
    k = whole_number("k", k)
    if plan is not None and not isinstance(plan, Plan):
        raise ArgumentError(f"plan must come from Gemm.plan, got {type(plan).__name__}.")
    is_paired = isinstance(operands, tuple | list) and len(operands) == 2
    if any(x is not None for x in (gemm, operands, inputs)) and not (gemm and is_paired):
        raise ArgumentError("For a diagnosis, pass both gemm= and operands=(a, b).")
    if got.shape != wanted.shape:
        raise AssertionError(f"actual has shape {got.shape}, but golden has {wanted.shape}.")
    if got.dtype.kind in "iub":
        wrong, criterion = np.asarray(got != wanted), "equality"
    else:
        allowed, criterion = _tolerance(widened(wanted), got.dtype, k)
        wrong = differs(got, widened(wanted), allowed)
        if not wrong.any():
            _warn_if_drowned(got, widened(wanted), allowed, k)
    if wrong.any():
        if plan is not None and wrong.shape[-2:] != (plan.m, plan.n):
            criterion += f" (plan is not used: its output is {plan.m}x{plan.n})"
        message = f"{wrong.sum()} of {wrong.size} {got.dtype} elements miss {criterion}.\n"
        message += describe_mismatches(got, wanted, wrong, plan)
        diagnosis = None
        if gemm and operands:
            diagnosis, words = _diagnosed(got, wanted, gemm, operands, inputs or {})
            message += f"\n{words}"
        error = AssertionError(message)
        vars(error).update(mismatches=wrong, diagnosis=diagnosis)
        raise error


def _diagnosed(
    actual: Array,
    golden: Array,
    gemm: Gemm | GroupedGemm,
    operands: Sequence[object],
    inputs: Mapping[str, Any],
) -> tuple[Diagnosis | None, str]:
    """Of the output that the golden is nearest to. A fault in the call hides no mismatch."""
    a, b = operands
    try:
        call = BoundCall(gemm, a, b, inputs)
        results = output_arrays(call.plan, call.run())
        misses = [
            (
                differs(
                    x, widened(golden), _tolerance(widened(golden), x.dtype, _LONG_SUM)[0]
                ).sum()
                if x.shape == golden.shape
                else golden.size + 1
            )
            for x in results
        ]
        dumps = tuple(actual if at == np.argmin(misses) else None for at in range(len(results)))
        found = diagnose(dumps, gemm, a, b, **inputs)
    except ArgumentError as error:
        return None, f"There is no diagnosis. {error}"
    return found, f"{found}" + " So the golden is not that of this call." * (found.cause is None)


def _warn_if_drowned(actual: Array, golden: Array, allowed: Array, k: int) -> None:
    """The criterion's floor suits results near 1. Far smaller ones pass whatever they are."""
    sizes = np.abs(golden)
    if not (sizes.size and (sizes <= allowed).all() and sizes.min() < sizes.max()):
        return
    peak = sizes.max()
    if differs(actual, golden, peak * _tolerance(golden / peak, actual.dtype, k)[0]).any():
        message = (
            f"actual passes only because the golden is at most {peak:.2g}, so that zeros would "
            "pass too. For that size it is wrong. Scale the inputs to get results near 1."
        )
        warn_user(UserWarning(message))


def _tolerance(golden: Array, dtype: DType, k: int) -> tuple[Array, str]:
    if dtype in _FLOAT8_BITS:
        bits = _FLOAT8_BITS[dtype]
        return 2.0**-bits * (1 + np.abs(golden)), f"|a - g| <= 2^-{bits} * (1 + |g|)"
    bits, floor, words = (7, 2.0**-8, "2^-8") if dtype == BFLOAT16 else (8, 1.0, "1")
    bits -= k >= _LONG_SUM
    allowed = 2.0**-bits * np.maximum(floor, np.abs(golden))
    return allowed, f"|a - g| <= 2^-{bits} * max({words}, |g|)"


def differs(actual: Array, golden: Array, allowed: Array | float) -> Array:
    """Where `actual` is too far from a float64 golden, or is not finite when the golden is."""
    got = widened(actual)
    with np.errstate(all="ignore"):
        wrong = np.array(~(np.isfinite(golden) & (np.abs(got - golden) <= allowed)))
    if wrong.any():
        # A golden past the type's range rounds to the infinity that a device gives.
        rounded, rest = widened(cast(golden[wrong], actual.dtype)), got[wrong]
        same = (np.isinf(rest) & (rest == rounded)) | (np.isnan(rest) & np.isnan(rounded))
        wrong[wrong.copy()] = ~same
    return wrong


def describe_mismatches(actual: Array, golden: Array, wrong: Array, plan: Plan | None) -> str:
    """Indented lines: the first and the worst mismatch, and where they cluster."""
    got, wanted, places = widened(actual[wrong]), widened(golden[wrong]), np.argwhere(wrong)
    with np.errstate(all="ignore"):
        worst = int(np.argmax(np.nan_to_num(np.abs(got - wanted), nan=np.inf, posinf=np.inf)))
    digits = 19 if actual.dtype.kind in "iu" else 7
    lines = [
        f"{title} at {tuple(places[at].tolist())}: {got[at]:.{digits}g}, "
        f"expected {spell(wanted[at])}"
        for at, title in {worst: "worst", 0: "first"}.items()
    ][::-1]
    if stray := int((~np.isfinite(got)).sum()):
        lines.append(f"not finite: {stray}")
    lines += _extents(places, wrong.shape)
    if plan is not None and wrong.shape[-2:] == (plan.m, plan.n):
        lines += _clusters(wrong.reshape(-1, plan.m, plan.n).sum(0), plan)
    return "\n".join(f"  {line}" for line in lines)


def _extents(places: Array, shape: tuple[int, ...]) -> Iterator[str]:
    names = (
        ["elements"]
        if len(shape) == 1
        else ["batch items"] * (len(shape) - 2) + ["rows", "columns"]
    )
    for name, extent, indices in zip(names, shape, places.T, strict=False):
        start, stop = int(indices.min()), int(indices.max()) + 1
        if stop - start < extent:
            tail = f", the last {stop - start}" if stop == extent and start >= extent / 2 else ""
            yield f"all in {name} {start}:{stop} of {extent}{tail}"


def _clusters(counts: Array, plan: Plan) -> Iterator[str]:
    """The parts of the schedule that hold nearly all mismatches, but far from all elements."""
    mismatches: Counter[str] = Counter()
    elements: Counter[str] = Counter()
    for name, rows, cols in _parts(plan):
        area = counts[rows.start : rows.stop, cols.start : cols.stop]
        mismatches[name] += int(area.sum())
        elements[name] += area.size
    total = int(counts.sum())
    for name, count in mismatches.items():
        if count >= _CLUSTER_SHARE * total and elements[name] <= 0.7 * counts.size:
            yield f"{'all' if count == total else f'{count} of {total}'} in {name}"


def _parts(plan: Plan) -> Iterator[tuple[str, range, range]]:
    schedule = plan.schedule
    if schedule.shapes is not None:
        return  # Each problem lays other tiles over the same rows.
    first_rows = list(itertools.accumulate(schedule.groups or (plan.m,), initial=0))
    base_m, base_n = schedule.params.base_m, schedule.params.base_n
    for group, (start, stop) in enumerate(itertools.pairwise(first_rows)):
        yield f"group {group}", range(start, stop), range(plan.n)
        tail = range(stop - (stop - start) % base_m, stop)
        yield f"tail rows, past the last full tile of {base_m}", tail, range(plan.n)
    tail = range(plan.n - plan.n % base_n, plan.n)
    yield f"tail columns, past the last full tile of {base_n}", range(plan.m), tail
    for core in range(schedule.cores):
        # Under split K, the core that began a block runs its epilogue.
        for tile in (each for each in schedule.tiles(core) if each.k_offset == 0):
            top = first_rows[tile.group] + tile.m_offset
            rows = range(top, top + tile.m_size)
            cols = range(tile.n_offset, tile.n_offset + tile.n_size)
            yield f"one tile: rows {top}:{rows.stop}, columns {cols.start}:{cols.stop}", rows, cols
            yield f"the tiles of core {core}", rows, cols
            for index, own in enumerate(sub_block_rows(tile.m_size)):
                yield f"sub-block {index}", rows[own.start : own.stop], cols
