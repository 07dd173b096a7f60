"""Finds a tensor in a `.safetensors` file. It needs the `safetensors` extra."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from catlass_py._support.extras import require
from catlass_py._support.text import counted
from catlass_py._support.validate import did_you_mean
from catlass_py.device.arrays import TensorSpec
from catlass_py.errors import ArgumentError

_TYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_MOST_LISTED = 40


def locate(path: Path, name: str | None) -> tuple[TensorSpec, int]:
    """A tensor's shape and type, and the offset of its bytes in the file.

    The library checks the file. It gives fp8 data only to torch, or by loading every tensor, so
    the caller takes the bytes from their place.
    """
    library = require("safetensors", extra="safetensors", feature=f"Reading {path}")
    try:
        with library.safe_open(path, framework="numpy") as file:
            views = {key: file.get_slice(key) for key in file.offset_keys()}
    except library.SafetensorError as error:
        raise ArgumentError(
            f"{path} is truncated, damaged or no .safetensors file: {error}."
        ) from None
    names = list(views)
    name = _chosen(path, name, sorted(names))
    code = views[name].get_dtype()
    if code not in _TYPES:
        raise ArgumentError(
            f"{path}:{name} holds {code}, which is not read. Choose from: {', '.join(_TYPES)}."
        )
    # The format allows no gap between tensors, and nothing after the last.
    from_end = sum(_nbytes(views[each]) for each in names[names.index(name) :])
    return TensorSpec(views[name].get_shape(), _TYPES[code]), path.stat().st_size - from_end


def _nbytes(view: Any) -> int:
    bits = re.search(r"\d+", view.get_dtype())  # Only BOOL does not state its width.
    return int(math.prod(view.get_shape())) * (int(bits[0]) if bits else 8) // 8


def _chosen(path: Path, name: str | None, names: Sequence[str]) -> str:
    if not names:
        raise ArgumentError(f"{path} holds no tensor.")
    if name is not None and name in names:
        return name
    if name is None and len(names) == 1:
        return names[0]
    rest = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    held = f"{counted(len(names), 'tensor')}: {', '.join(names[:_MOST_LISTED])}{rest}"
    if name is None:
        raise ArgumentError(f"{path} holds {held}. Pick one, as in {path}:{names[0]}.")
    raise ArgumentError(
        f"{path} has no tensor {name!r}.{did_you_mean(name, names)} It holds {held}."
    )
