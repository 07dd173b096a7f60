"""Leads a diagnosis: finds what is wrong, and searches by each standard and each grid."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from catlass_py.blocks.gemm import Gemm, GroupedGemm
from catlass_py.blocks.plan.files import output_arrays
from catlass_py.blocks.plan.plan import Plan
from catlass_py.codegen.cpp import KernelSpec
from catlass_py.codegen.cpp.export import schedule_of
from catlass_py.errors import CatlassError
from catlass_py.testing.bound_call import BoundCall
from catlass_py.testing.diagnosis.dumps import dumps_of
from catlass_py.testing.diagnosis.errors import Errors, errors_of
from catlass_py.testing.diagnosis.grid import Grid
from catlass_py.testing.diagnosis.replay import Replay
from catlass_py.testing.diagnosis.report import Diagnosis, diagnosis_of
from catlass_py.testing.diagnosis.search import Search

_PATIENCE = 3


def diagnose(
    actual: object, gemm: Gemm | GroupedGemm, a: object, b: object, /, **arguments: Any
) -> Diagnosis:
    """Say why `actual`, a device's output, is not what `gemm(a, b, **arguments)` gives.

    `actual` is an array or a torch tensor, which may be flat or hold raw bits. For several outputs
    it is a tuple, with None for one that you lack. A cause is named only if the call, replayed with
    that fault, reproduces the wrong values. Nothing is written to `out`.
    """
    call = BoundCall(gemm, a, b, arguments)
    dumps = dumps_of(actual, call.plan)
    goldens = output_arrays(call.plan, call.run())
    with np.errstate(all="ignore"):
        replay = Replay(call.plan, call.operands, call.arguments)
        both = [
            errors_of(replay, sheet)
            for output, (dump, golden) in enumerate(zip(dumps, goldens, strict=True))
            if dump is not None
            for sheet in replay.sheets(output, dump, golden)
        ]
        strict, lenient = zip(*both, strict=True)
        grids = _grids(call.plan)
        searches = _searches(replay, grids, strict, patience=1)
        if not searches[0].unexplained:
            return diagnosis_of(strict, searches)
        # A device may be noisier than we model it, so what the vendor accepts raises no alarm.
        return diagnosis_of(lenient, _searches(replay, grids, lenient, _PATIENCE))


def _grids(plan: Plan) -> list[Grid]:
    """Without a scheduler, the dump may come from either of two."""
    grids = [Grid(plan, plan.schedule, plan.schedule.name)]
    if plan.scheduler_is_default:
        spec = KernelSpec(**{x: getattr(plan, x) for x in attrs.fields_dict(KernelSpec)})
        with contextlib.suppress(CatlassError):  # What cannot be exported has no second grid.
            if (schedule := schedule_of(spec)) != plan.schedule:
                grids.append(Grid(plan, schedule, f"{schedule.name}, which the export runs"))
    return grids


def _searches(
    replay: Replay, grids: Sequence[Grid], errors: Sequence[Errors], patience: int
) -> list[Search]:
    """The search on the grid that suits the errors best, and then any that suits them as well."""
    searches = [Search(replay, x, [y for each in errors for y in x.patches(each)]) for x in grids]
    searches.sort(key=lambda search: search.area)
    for search in searches:
        search.run(patience)
        if not search.unexplained:
            break
        patience = 1
    best = min(searches, key=lambda search: sum(patch.count for patch in search.unexplained))
    return [best, *(x for x in searches if x is not best and x.area <= best.area)]
