"""The rules of `out=`: which arrays a call may write into, and which inputs those endanger."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from catlass_py.device.arrays import TensorSpec, as_output, is_stand_in
from catlass_py.device.formats import Array
from catlass_py.device.layouts import stand_in
from catlass_py.errors import ArgumentError

_OVERLAP_EFFORT = 100_000


def entries_of(out: object, count: int) -> dict[int, object]:
    """What `out` gives for each of `count` outputs, by the output's number."""
    if out is None:
        return {}
    entries = out if isinstance(out, (tuple, list)) else (out,)
    if len(entries) != count:
        raise ArgumentError(
            f"out needs an entry (or None) for each output: {count}, not {len(entries)}."
        )
    return {index: entry for index, entry in enumerate(entries) if entry is not None}


def output_name(index: int, count: int) -> str:
    return "out" if count == 1 else f"out[{index}]"


def check_destinations(
    outputs: Sequence[TensorSpec], given: Mapping[int, object], *, planning: bool
) -> dict[int, Array]:
    """The caller's arrays by output. In a plan, a stand-in is checked and left out."""
    arrays = {}
    for index, value in given.items():
        name, spec = output_name(index, len(outputs)), outputs[index]
        is_blank = planning and is_stand_in(value)
        found = stand_in(value) if is_blank else as_output(value, name)
        if found.shape != spec.shape or found.dtype.newbyteorder("=") != spec.dtype:
            raise ArgumentError(
                f"{name} must be {spec.format} of shape {spec.shape}, "
                f"got {found.dtype} of shape {found.shape}.",
                name=name,
                expected=spec,
            )
        if not is_blank:
            arrays[index] = found
    for first, second in itertools.combinations(arrays, 2):
        if _overlap(arrays[first], arrays[second]):
            raise ArgumentError(
                f"out[{first}] and out[{second}] overlap, and nothing orders two "
                "stores. Give each output its own memory.",
                rule="H11",
            )
    return arrays


class SharedLaunch:
    """The arrays that each problem of one launch writes. Making one refuses any that overlap."""

    def __init__(self, problems: Iterable[Iterable[Array]]) -> None:
        self._arrays = [(at, x) for at, arrays in enumerate(problems) for x in arrays if x.size]
        self._bounds = np.array([_bounds(x) for _, x in self._arrays], np.int64).reshape(-1, 2)
        for problem, array in self._arrays:
            for earlier, other in self._earlier_near(problem, array):
                if _overlap(array, other):
                    raise ArgumentError(
                        f"The outputs of problems {earlier} and {problem} overlap, and nothing "
                        "orders two stores. Give each output its own memory.",
                        rule="H11",
                    )

    def endangers(self, problem: int, inputs: Iterable[object]) -> bool:
        """Whether an earlier problem may overwrite one of them, as it may any that is no array."""
        return any(not isinstance(x, np.ndarray) or self._earlier_near(problem, x) for x in inputs)

    def _earlier_near(self, problem: int, array: Array) -> list[tuple[int, Array]]:
        low, high = _bounds(array)
        near = np.flatnonzero((self._bounds[:, 0] < high) & (self._bounds[:, 1] > low))
        return [self._arrays[at] for at in near if self._arrays[at][0] < problem]


def _bounds(array: Array) -> tuple[int, int]:
    """The address of its first byte, and the one past its last."""
    reaches = [step * (size - 1) for step, size in zip(array.strides, array.shape, strict=True)]
    low = array.ctypes.data + sum(reach for reach in reaches if reach < 0)
    return low, low + sum(map(abs, reaches)) + array.itemsize


def _overlap(first: Array, second: Array) -> bool:
    try:
        return bool(np.shares_memory(first, second, _OVERLAP_EFFORT))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def threats_to(array: Array, destinations: Iterable[Array]) -> list[Array]:
    return [each for each in destinations if np.may_share_memory(each, array)]


def detach_input(array: Array, destinations: Iterable[Array]) -> Array:
    """An input, copied if an output would overwrite it other than element for element."""
    is_safe = all(_placement(each) == _placement(array) for each in threats_to(array, destinations))
    return array if is_safe else array.copy()


def _placement(array: Array) -> tuple[object, ...]:
    return array.__array_interface__["data"][0], array.shape, array.strides, array.itemsize
