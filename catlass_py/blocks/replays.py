"""Repeats a call that came down to one run of machine code, with only its addresses changed.

All that lies between a call's arguments and that run follows from their shapes, types and strides,
and for a small matmul it takes far longer than the run.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from catlass_py._support.cache import BoundedCache
from catlass_py.blocks.fast.stack import Launch
from catlass_py.device.formats import Array, DType

_REPLAYS_KEPT = 32


class _Replay(NamedTuple):
    outputs: list[tuple[tuple[int, ...], DType]]
    returns_tuple: bool
    places: list[tuple[int, int]]
    """For each address of the launch, one of the arguments and outputs, and a byte in it."""
    start: Callable[[Sequence[int]], None]

    def run(self, arrays: list[Array]) -> Any:
        outputs = [np.empty(shape, dtype) for shape, dtype in self.outputs]
        firsts = [each.ctypes.data for each in arrays + outputs]
        self.start([firsts[array] + offset for array, offset in self.places])
        return tuple(outputs) if self.returns_tuple else outputs[0]


class Replays:
    """Threads may share it."""

    def __init__(self) -> None:
        self._known: BoundedCache[list[_Replay]] = BoundedCache(_REPLAYS_KEPT)

    def run(
        self,
        context: Hashable,
        operands: Sequence[object],
        named: Mapping[str, object],
        in_full: Callable[[], tuple[Any, Launch | None]],
    ) -> Any:
        """The result of `in_full`. `context` stands for all that it reads beside the arguments."""
        key, arrays = [context, *named], []
        for value in (*operands, *named.values()):
            if type(value) is np.ndarray and value.ndim:
                arrays.append(value)
                key += value.shape, value.strides, value.dtype
            elif type(value) in (int, float):
                key.append(repr(value))  # It keeps 0.0 apart from -0.0, and from 0.
            else:
                return in_full()[0]
        if known := self._known.get(tuple(key), list):
            return known[0].run(arrays)
        result, launch = in_full()
        if launch and (replay := _replay_of(launch, arrays, result)):
            known.append(replay)
        return result


def _replay_of(launch: Launch, arrays: list[Array], result: Any) -> _Replay | None:
    """None if the launch used a copy of some array, or if arguments share their memory."""
    outputs = list(result) if isinstance(result, tuple) else [result]
    spans = [_span(each) for each in arrays + outputs]
    places = []
    for address in launch.addresses:
        owners = [at for at, (_, span) in enumerate(spans) if address in span]
        if len(owners) != 1:
            return None
        places.append((owners[0], address - spans[owners[0]][0]))
    specs = [(each.shape, each.dtype) for each in outputs]
    return _Replay(specs, isinstance(result, tuple), places, launch.start)


def _span(array: Array) -> tuple[int, range]:
    """The address of its first element, and those of all its bytes."""
    first = array.ctypes.data
    reaches = [(extent - 1) * step for extent, step in zip(array.shape, array.strides, strict=True)]
    low, high = sum(x for x in reaches if x < 0), sum(x for x in reaches if x > 0)
    return first, range(first + low, first + high + array.itemsize)
