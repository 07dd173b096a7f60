"""Faults of the epilogue's loads: an input read at the wrong offset, or in the other layout."""

from __future__ import annotations

from collections.abc import Iterator

import attrs
import numpy as np

from catlass_py._support.text import printable
from catlass_py.device.formats import Array
from catlass_py.epilogue.meaning.forms import Read
from catlass_py.epilogue.meaning.maps import ACCUMULATOR, Source
from catlass_py.testing.diagnosis.cube import MISREADINGS, Places
from catlass_py.testing.diagnosis.replay import Fault, Replay
from catlass_py.testing.diagnosis.stores import distance
from catlass_py.testing.diagnosis.suspicion import Suspicion
from catlass_py.testing.intervals import Interval

_SMALL_STEPS = 32
_MOST_LANES = 2**19


def name_of(replay: Replay, source: Source) -> str:
    if source == ACCUMULATOR:
        return "the accumulator"
    return f"the input {printable(replay.interface.name_of(source))}"


def _shifted(replay: Replay, form: Read, places: Places, shift: Array) -> Interval:
    steps = zip(replay.address(form, places), shift, replay.extents(form.source), strict=True)
    return replay.fetch(form, *((at + step) % extent for at, step, extent in steps))


@attrs.frozen
class InputOffset(Fault):
    """The tensor is read so many matrices, rows and columns further on."""

    cause = "input_offset"
    form: Read
    name: str
    shift: tuple[int, ...]
    wraps: bool
    """If not, what lies past the tensor's end may be anything."""
    rank: int = attrs.field(eq=False)

    def read(self, replay: Replay, form: Read, places: Places) -> Interval | None:
        is_struck = form.source == self.form.source
        return _shifted(replay, form, places, np.array(self.shift)) if is_struck else None

    def hides(self, replay: Replay, places: Places) -> Array | bool:
        if self.wraps:
            return False
        extents = replay.extents(self.form.source)
        steps = zip(replay.address(self.form, places), self.shift, extents, strict=True)
        return np.asarray(sum((at + by) // end != 0 for at, by, end in steps), bool)

    def __str__(self) -> str:
        where = distance(self.shift, "group or batch item")
        also = ", as when A or B is read at a wrong offset" * (self.form.source == ACCUMULATOR)
        return f"The kernel read {self.name} {where} from where it should{also}."


def input_offsets(suspicion: Suspicion) -> Iterator[Fault]:
    replay, mixes = suspicion.replay, suspicion.sheet.mixes_columns
    for source, form in replay.reads(suspicion.sheet).items():
        shifts, aligned = _shifts(suspicion, source)

        def guesses(form: Read, places: Places, numbers: Array, table: Array = shifts) -> Interval:
            return _shifted(replay, form, places, table[numbers].T[..., None])

        for number in suspicion.screen(source, len(shifts), guesses, share=0.5):
            rank = 2 if source == ACCUMULATOR else int(number >= aligned)
            shift, name = tuple(shifts[number].tolist()), name_of(replay, source)
            yield InputOffset(form, name, shift, True, rank)
            if not mixes:
                yield InputOffset(form, name, shift, False, rank + 3)


def _shifts(suspicion: Suspicion, source: Source) -> tuple[Array, int]:
    """The shifts to try, and how many of the first lead to another tile's part."""
    patch, extents = suspicion.patch, suspicion.replay.extents(source)
    corners, moves = suspicion.grid.corners(patch.item), np.array(extents) > 1
    homes = {(half.tile_rows.start, half.cols.start) for half in patch.halves}
    tiles = [np.insert(corners - home, 0, 0, axis=1) * moves for home in homes]
    lanes = suspicion.replay.plan.n * (len(homes) + 1) if suspicion.sheet.mixes_columns else 8
    others = [np.zeros((0, 3), int)]
    for axis, extent in enumerate(extents):
        steps = np.arange(1 - extent, extent)
        stride = 2 ** (len(steps) * lanes // _MOST_LANES).bit_length()
        steps = steps[(abs(steps) <= _SMALL_STEPS) | (steps % stride == 0)]
        if axis or source != ACCUMULATOR:
            (others if axis else tiles).append(np.outer(steps, np.arange(3) == axis))
    first, rest = (np.unique(np.concatenate([others[0], *x]), axis=0) for x in (tiles, others))
    first, rest = (x[np.argsort(abs(x).sum(1), kind="stable")] for x in (first, rest))
    first, rest = first[first.any(1)], rest[rest.any(1)]
    return np.concatenate([first, rest]), len(first)


@attrs.frozen
class InputLayout(Fault):
    cause = "layout"
    source: Source
    name: str
    misreading: str
    tensor: Array = attrs.field(eq=False)

    def read(self, replay: Replay, form: Read, places: Places) -> Interval | None:
        is_struck = form.source == self.source
        return Interval.of(self.tensor[replay.address(form, places)]) if is_struck else None

    def __str__(self) -> str:
        return f"T{self.name[1:]} {self.misreading}."


def input_layouts(suspicion: Suspicion) -> Iterator[Fault]:
    replay = suspicion.replay
    for source in replay.reads(suspicion.sheet):
        if source != ACCUMULATOR and min(replay.extents(source)[1:]) > 1:
            for words, change in MISREADINGS.items():
                tensor = change(replay.tensors[source])
                yield InputLayout(source, name_of(replay, source), words, tensor)
