"""Calling the machine code of a `Loop`."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Sequence

import numpy as np

from catlass_py.codegen.kernel import Kernel
from catlass_py.codegen.llvm.jit import MachineCode, Target, host
from catlass_py.codegen.llvm.loop.sweep import ENTRY_POINT, write_module
from catlass_py.codegen.llvm.loop.table import parameters_of
from catlass_py.codegen.loop import Apply, Loop
from catlass_py.device.formats import Array

# ctypes lets go of the GIL for the call.
_SWEEP = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p)
_LONGEST_DOUBLED = 32  # Values. Longer loops would spill registers, and take long to compile.


def _lanes_for(loop: Loop, target: Target) -> int:
    """A series such as exp's waits on its own steps, so AVX2 and up take two registers at once."""
    has_series = any(isinstance(x, Apply) and not x.instruction.exact for x in loop.values)
    has_room = "+avx2" in target.features and len(loop.values) <= _LONGEST_DOUBLED
    return target.lanes * (2 if has_series and has_room and not loop.reductions else 1)


class LlvmKernel(Kernel):
    """One SIMD loop for `target`, which is this CPU or one with a subset of its features."""

    def __init__(self, loop: Loop, target: Target | None = None) -> None:
        super().__init__(loop)
        target = target or host()
        self._parameters = parameters_of(loop)
        self._table = struct.Struct("Qq" * len(self.slots) + "8s" * len(self._parameters))
        self.table_bytes = self._table.size
        text = write_module(loop, _lanes_for(loop, target), target.has_half)
        self._code = MachineCode(text, ENTRY_POINT, target)
        self.address = self._code.address
        self._function = _SWEEP(self.address)

    def table(self, places: Sequence[int], parameters: Sequence[np.generic]) -> bytes:
        """The loop's table. `places` holds an address and a row stride for each of `slots`."""
        return self._table.pack(*places, *self._scalars(parameters))

    def for_layout(
        self, rows: int, cols: int, arrays: Sequence[Array], parameters: Sequence[np.generic]
    ) -> Callable[[Sequence[int]], None] | None:
        if not self._are_plain(rows, cols, arrays):
            return None
        known = [*self._places(arrays), *self._scalars(parameters)]
        positions = [slot.position for slot in self.slots]

        def run(addresses: Sequence[int]) -> None:
            fields = known.copy()
            fields[: 2 * len(positions) : 2] = [addresses[at] for at in positions]
            self._function(rows, cols, self._table.pack(*fields))

        return run

    def _sweep(
        self, rows: int, cols: int, arrays: Sequence[Array], parameters: Sequence[np.generic]
    ) -> None:
        self._function(rows, cols, self.table(self._places(arrays), parameters))

    def _scalars(self, parameters: Sequence[np.generic]) -> list[bytes]:
        return [np.array(parameters[each.index], each.dtype).tobytes() for each in self._parameters]

    def _places(self, arrays: Sequence[Array]) -> list[int]:
        places: list[int] = []
        for slot in self.slots:
            array = arrays[slot.position]
            places += array.ctypes.data, array.strides[0] if len(array) > 1 else 0
        return places
