"""A chain: loops and moves that finish one row after another, and how NumPy runs one.

Each value lies in a *memory*, which is a matrix with dense rows. The caller brings those that
outlast the chain. The rest are the chain's own, so machine code needs only one row of each.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from catlass_py.codegen.loop import Loop
from catlass_py.codegen.numpy_kernel import NumpyKernel
from catlass_py.device.formats import Array, DType


class Memory(NamedTuple):
    number: int
    dtype: DType
    width: int


class Place(NamedTuple):
    """Element `i` of run `r` is column `offset + r * pitch + i * step` of the memory."""

    memory: Memory
    offset: int
    pitch: int
    step: int


class Link(NamedTuple):
    """A loop that sees each run of a row as a row, with a place for each slot.

    A loop's places have a step of 1, or of 0 for one element to a run. Without a loop, the link
    moves the bits at its first place to its second, whatever their steps.
    """

    runs: int
    run: int
    places: tuple[Place, ...]
    loop: Loop | None = None
    parameters: tuple[np.generic, ...] = ()


class Chain(NamedTuple):
    links: tuple[Link, ...]
    given: tuple[Memory, ...]
    own: tuple[Memory, ...]


class NumpyChain:
    """Runs each link on all rows at once. It holds no state of a call, so threads may share it."""

    def __init__(self, chain: Chain) -> None:
        self._chain = chain
        self._kernels = [NumpyKernel(link.loop) if link.loop else None for link in chain.links]

    def run(self, rows: int, given: Mapping[int, Array]) -> None:
        """`given` has memories by number. One with a single row repeats it."""
        own = {each.number: np.empty((rows, each.width), each.dtype) for each in self._chain.own}
        memories = {**given, **own}
        for link, kernel in zip(self._chain.links, self._kernels, strict=True):
            views = [_runs(memories[place.memory.number], place, link) for place in link.places]
            if kernel is None:
                views[1][...] = views[0]
                continue
            arrays = list(views)
            for slot in kernel.slots:
                runs = views[slot.position]
                if link.runs > 1 and len(runs) < rows:
                    is_one_run = not link.places[slot.position].pitch
                    whole = rows, *runs.shape[1:]
                    runs = runs[:, :1] if is_one_run else np.broadcast_to(runs, whole)
                arrays[slot.position] = runs.reshape(-1, runs.shape[-1]).view(slot.dtype)
            kernel.run(rows * link.runs, link.run, arrays, link.parameters)
            for slot in kernel.slots:
                view, array = views[slot.position], arrays[slot.position]
                if slot.written and not np.may_share_memory(view, array):
                    view[...] = array.view(view.dtype).reshape(view.shape)


def _runs(matrix: Array, place: Place, link: Link) -> Array:
    # NumPy moves the types of ml_dtypes an element a call, but their bits at full speed.
    size = matrix.itemsize
    bits = matrix.view(f"u{size}")[:, place.offset :]
    shape = len(bits), link.runs, link.run if place.step else 1
    return as_strided(bits, shape, (bits.strides[0], place.pitch * size, place.step * size))
