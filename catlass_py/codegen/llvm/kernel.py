"""Calling the machine code of a `Loop`."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence

import numpy as np

from catlass_py.codegen.llvm.jit import MachineCode, Target, host
from catlass_py.codegen.llvm.sweep import ENTRY_POINT, write_module
from catlass_py.codegen.llvm.table import parameters_of
from catlass_py.codegen.loop import Loop
from catlass_py.codegen.staging import Kernel
from catlass_py.device.formats import Array

# ctypes lets go of the GIL for the call.
_SWEEP = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p)


class LlvmKernel(Kernel):
    """One SIMD loop for `target`, which is this CPU or one with a subset of its features."""

    def __init__(self, loop: Loop, target: Target | None = None) -> None:
        super().__init__(loop)
        target = target or host()
        self._parameters = parameters_of(loop)
        self._table = struct.Struct("Qq" * len(self.slots) + "8s" * len(self._parameters))
        text = write_module(loop, target.lanes, target.has_half)
        self._code = MachineCode(text, ENTRY_POINT, target)
        self._function = _SWEEP(self._code.address)

    def _sweep(
        self, rows: int, cols: int, arrays: Sequence[Array], parameters: Sequence[np.generic]
    ) -> None:
        words: list[int | bytes] = []
        for slot in self.slots:
            array = arrays[slot.position]
            words += array.ctypes.data, array.strides[0] if len(array) > 1 else 0
        for parameter in self._parameters:
            words.append(np.array(parameters[parameter.index], parameter.dtype).tobytes())
        self._function(rows, cols, self._table.pack(*words))
