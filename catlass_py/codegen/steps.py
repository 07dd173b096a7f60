"""Divides a round of a meaning into loops, and the steps between them that move whole columns.

The first loop runs inside the matmul, on panels of the accumulator. Whatever needs whole rows, or
other columns than its own, runs after it on strips of rows.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from catlass_py.codegen.lowering import Lowered, lower
from catlass_py.device.formats import DType
from catlass_py.device.reductions import REDUCTIONS
from catlass_py.epilogue.meaning.forms import Apply, Convert, Form, Read, Reduce, View, Write
from catlass_py.epilogue.meaning.frames import Frames
from catlass_py.epilogue.meaning.maps import ACCUMULATOR
from catlass_py.epilogue.meaning.meaning import Meaning

SHORTEST_RUN = 16
"""Below it, a loop over runs would leave most of each vector empty."""


class RunLoop(NamedTuple):
    """A loop that sees each `run` columns of a strip as a row."""

    lowered: Lowered
    run: int
    per_row: frozenset[int]


class Steps(NamedTuple):
    fused: Lowered | None
    keeps_accumulator: bool
    """Whether `fused` stores the accumulator, since something later reads it."""
    later: tuple[RunLoop | int, ...]
    """Loops, and the numbers of the forms between them: reads, views, rankings and scatters."""


def steps_of(
    meaning: Meaning, sinks: Sequence[int], accumulator: DType | None, *, keeps: bool = False
) -> Steps:
    """Given the type of the `accumulator`, a matmul is making it; if it `keeps`, for others too."""
    numbers, forms = meaning.needed_by(sinks), meaning.forms
    frame_of = Frames(meaning).of
    levels, runs = _levels(meaning, numbers, frame_of, first=int(accumulator is None))
    readers = defaultdict(list)
    for number in numbers:
        for operand in forms[number].operands:
            readers[operand].append(number)
    loops: dict[tuple[int, int], list[int]] = defaultdict(list)
    for number in reversed(numbers):
        if isinstance(forms[number], (Apply, Convert)):
            # As late as can be, so that fewer values wait in memory between loops.
            levels[number] = min(levels[x] - (not _in_loop(forms[x])) for x in readers[number])
    for number in numbers:
        if _in_loop(forms[number]):
            loops[levels[number], frame_of[forms[number].operands[0]]].append(number)

    def lowered(own: list[int], run: int, **options: Any) -> RunLoop:
        inside = set(own)
        kept = {number for number in own if not inside.issuperset(readers[number])}
        operands = {each for number in own for each in forms[number].operands}
        per_row = frozenset(each for each in operands if _repeats(forms[each], run))
        return RunLoop(lower(meaning, own, kept=kept, per_row=per_row, **options), run, per_row)

    first = sorted(number for (level, _), own in loops.items() if not level for number in own)
    fused_forms = set(first)
    later: list[tuple[float, RunLoop | int]] = []
    for number in numbers:
        is_late = not readers[number] or not fused_forms.issuperset(readers[number])
        if not _in_loop(forms[number]) and is_late:
            later.append((max(levels[number], 1) - 0.5, number))
    for (level, frame), own in loops.items():
        if level:
            later.append((level, lowered(own, runs.get((level, frame)) or _best_run(forms, own))))
    steps = tuple(step for _, step in sorted(later, key=lambda each: each[0]))
    keeps |= any(reads_accumulator(forms[step]) for step in steps if isinstance(step, int))
    if accumulator is None or not (first or keeps):
        return Steps(None, False, steps)
    fused = lowered(first, max(meaning.n, 1), accumulator=accumulator, keeps_accumulator=keeps)
    return Steps(fused.lowered, keeps, steps)


def reads_accumulator(form: Form) -> bool:
    return isinstance(form, Read) and form.source == ACCUMULATOR


def _in_loop(form: Form) -> bool:
    if isinstance(form, Reduce):
        return form.op in REDUCTIONS
    return isinstance(form, (Apply, Convert)) or (isinstance(form, Write) and form.base is None)


def _levels(
    meaning: Meaning, numbers: Sequence[int], frame_of: Sequence[int], first: int
) -> tuple[dict[int, int], dict[tuple[int, int], int]]:
    """The earliest loop of each form, or that before which it runs; and each loop's run."""
    levels: dict[int, int] = {}
    runs: dict[tuple[int, int], int] = {}
    forms = meaning.forms
    for number in numbers:
        form = forms[number]
        # A loop's own values are at hand within it, but its reductions only after it.
        is_inner = _in_loop(form)
        level = max(
            (
                levels[x] + (_in_loop(forms[x]) and (not is_inner or isinstance(forms[x], Reduce)))
                for x in form.operands
            ),
            default=first,
        )
        is_panel = isinstance(form, Read) and form.width == meaning.n and not form.map.index
        if not (is_panel or is_inner):
            level = max(level, 1)
        if is_inner and (isinstance(form, Reduce) or (isinstance(form, Write) and form.reduces)):
            run = form.run if isinstance(form, Reduce) else form.width
            level = max(level, int(run != meaning.n))
            while runs.setdefault((level, frame_of[form.operands[0]]), run) != run:
                level += 1
        levels[number] = level
    return levels, runs


def _repeats(form: Form, run: int) -> bool:
    """Whether it has one value for each `run` of its columns."""
    length = _repeats_over(form)
    return length is not None and not length % run


def _repeats_over(form: Form) -> int | None:
    """The length of the runs within which its columns are all the same."""
    if isinstance(form, Read) and not form.map.stride:
        return form.width
    if isinstance(form, View) and len(form.pieces) == 1 and not form.pieces[0].strides[-1]:
        return form.shape[-1]
    return None


def _best_run(forms: Sequence[Form], numbers: Sequence[int]) -> int:
    """The runs of an operand that repeats, or that is a view, spare a copy of that operand."""
    width = forms[forms[numbers[0]].operands[0]].width
    operands = (forms[x] for number in numbers for x in forms[number].operands)
    lengths = (x.shape[-1] for x in operands if isinstance(x, View) and len(x.pieces) == 1)
    return min((each for each in lengths if each >= SHORTEST_RUN), default=max(width, 1))
