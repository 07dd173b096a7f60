"""Holds a device's outputs to the goldens of a folder, each by the criterion for its kind."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from catlass_py.blocks.gemm import Gemm, GroupedGemm
from catlass_py.device import casts
from catlass_py.device.cube import MX_BLOCK
from catlass_py.device.exact_casts import E8M0
from catlass_py.device.formats import Array, Format
from catlass_py.device.mx import MxTensor
from catlass_py.testing.closeness import assert_close, describe_mismatches
from catlass_py.testing.goldens.manifest import Manifest
from catlass_py.testing.ratios import assert_error_ratios
from catlass_py.testing.truth import float64_truth, same_precision_reference


class Verdict(NamedTuple):
    matches: bool
    detail: str | None


class Recalled(NamedTuple):
    """The call that made a folder."""

    gemm: Gemm | GroupedGemm
    a: Any
    b: Any
    keywords: dict[str, Any]


def verdict_on(manifest: Manifest, dumps: Mapping[int, Array], index: int) -> Verdict:
    """On one output. `dumps` go by the number of the output."""
    fault = _mismatch(manifest, dumps, index)
    return Verdict(fault is None, fault)


def ratio_verdicts(
    manifest: Manifest, call: Recalled, dumps: Mapping[int, Array], level: int
) -> dict[int, Verdict]:
    """On those outputs that are floats, and no part of an MX tensor."""
    gemm, a, b, keywords = call
    both = (each(gemm, a, b, **keywords) for each in (float64_truth, same_precision_reference))
    truths, references = (_as_outputs(each) for each in both)
    verdicts = {}
    of_mx = {at + part for at, each in enumerate(manifest.goldens) if each.mx for part in (0, 1)}
    for at in (at for at in dumps.keys() - of_mx if dumps[at].dtype.kind not in "iub"):
        try:
            ratios = assert_error_ratios(dumps[at], truths[at], references[at], level=level)
            verdicts[at] = Verdict(True, str(ratios))
        except AssertionError as failure:
            verdicts[at] = Verdict(False, str(failure))
    return verdicts


def _as_outputs(results: Any) -> list[Any]:
    """An MX tensor is two outputs."""
    each_one = results if isinstance(results, tuple) else (results,)
    return [x for each in each_one for x in [each] * (1 + isinstance(each, MxTensor))]


def _mismatch(manifest: Manifest, dumps: Mapping[int, Array], index: int) -> str | None:
    entries, actual = manifest.goldens, dumps[index]
    entry, golden = entries[index], manifest.read(entries[index])
    if entry.mx:
        scales = manifest.read(entries[index + 1])
        return _mx_mismatch(entry.mx, (actual, dumps.get(index + 1, scales)), (golden, scales))
    if is_scales := index > 0 and entries[index - 1].mx is not None:
        actual, golden = actual.view(np.uint8), golden.view(np.uint8)
    # The vendor lets an integer that was rounded from a float be off by 1.
    if entry.is_quantised or is_scales:
        actual = np.where(abs(actual.astype(np.int64) - golden) <= 1, golden, actual)
    try:
        assert_close(actual, golden, k=manifest.shape[2])
    except AssertionError as failure:
        return str(failure)
    return None


def _mx_mismatch(format: Format, *pairs: tuple[Array, Array]) -> str | None:
    """By value, since a block whose peak is near a power of two may take either scale."""
    (got, own_step), (wanted, step) = (_values_and_steps(format, *pair) for pair in pairs)
    with np.errstate(invalid="ignore"):
        is_near = abs(got - wanted) <= np.maximum(step, np.minimum(own_step, 2 * step))
    wrong = ~(is_near | (got == wanted) | (np.isnan(got) & np.isnan(wanted)))
    if not wrong.any():
        return None
    return (
        f"{wrong.sum()} of {wrong.size} MX values are more than one step of {format} away.\n"
        + describe_mismatches(got, wanted, wrong, None)
    )


def _values_and_steps(format: Format, codes: Array, scales: Array) -> tuple[Array, Array]:
    table = casts.values_by_code(format).astype(np.float64)
    grid = np.unique(abs(table[np.isfinite(table)]))
    above = np.searchsorted(grid, abs(table), side="right").clip(max=grid.size - 1)
    steps, codes = grid[above] - grid[above - 1], codes.view(np.uint8)
    factors = casts.decode(scales.view(np.uint8), E8M0).repeat(MX_BLOCK, -1)[..., : codes.shape[-1]]
    values = np.where(codes < table.size, table.take(codes, mode="clip"), np.nan)
    return values * factors, steps.take(codes, mode="clip") * factors
