"""What an operand of the cube can be."""

from __future__ import annotations

from typing import TypeAlias

from catlass_py.device.formats import Array
from catlass_py.device.mx import MxTensor

Matrix: TypeAlias = Array | MxTensor
