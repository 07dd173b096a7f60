"""Reads `--input NAME=WHAT`, and makes the tensor that it describes."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from catlass_py.cli.options import parse_extents
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.formats import Array, DTypeLike, Number, as_tensor_format
from catlass_py.device.layouts import COLUMN, ROW
from catlass_py.device.stored import Stored
from catlass_py.errors import ArgumentError
from catlass_py.host.tensor_files import READABLE, TensorFile, is_raw, open_tensor

_FILE = re.compile(r"(.*\.(?:npy|bin))(?::([^/\\]*))?", re.IGNORECASE | re.DOTALL)
_CHECKPOINT = re.compile(r"(.*?\.safetensors)(?::(.*))?", re.IGNORECASE | re.DOTALL)
_SHAPE = re.compile(r"[\dGMNK,，x×*/\s()\[\]]+", re.IGNORECASE)  # noqa: RUF001
_LETTER = re.compile(r"(?<![\dGMNK])([GMNK])(/2)?(?![\dGMNK])", re.IGNORECASE)
_FORMS = (
    "NAME=SHAPE[:TYPE], NAME=FILE.npy, NAME=FILE.bin:SHAPE[:TYPE], NAME=FILE.safetensors:TENSOR "
    "or NAME=NUMBER"
)


class Description(NamedTuple):
    """What the command line says of a tensor. `shape` may hold the letters G, M, N and K."""

    path: str | None = None
    shape: str | None = None
    dtype: DTypeLike = None
    key: str | None = None
    """The tensor's name in a `.safetensors` file."""

    @property
    def has_shape(self) -> bool:
        return self.shape is not None or self._describes_itself

    @property
    def has_type(self) -> bool:
        return self.dtype is not None or self._describes_itself

    @property
    def _describes_itself(self) -> bool:
        return self.path is not None and not is_raw(self.path)


def parse_inputs(entries: Sequence[str]) -> dict[str, Description | Number]:
    inputs: dict[str, Description | Number] = {}
    for entry in entries:
        name, _, text = (part.strip() for part in entry.partition("="))
        if not name or not text:
            raise ArgumentError(f"Cannot read --input {entry!r}: write {_FORMS}.")
        if name in inputs:
            raise ArgumentError(f"--input {name!r} is given twice.")
        number = _as_number(text)
        inputs[name] = _parse_description(text) if number is None else number
    return inputs


def _as_number(text: str) -> Number | None:
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    return None


def parse_operand(text: str | None) -> Description:
    """`--a` or `--b`: a file or a shape, after which a shape and a type may follow."""
    if text is None:
        return Description()
    starts_with_shape = _SHAPE.fullmatch(text.partition(":")[0])
    if not (starts_with_shape or _FILE.fullmatch(text) or _CHECKPOINT.fullmatch(text)):
        raise _no_tensor_file(text)
    return _parse_description(text)


def _no_tensor_file(text: str) -> ArgumentError:
    return ArgumentError(f"Cannot read {text!r}: a tensor comes from {READABLE}.")


def _parse_description(text: str) -> Description:
    """A file, a shape and a type, parted by colons. Any of them may be left out."""
    if checkpoint := _CHECKPOINT.fullmatch(text):  # A tensor's name may hold any character.
        return Description(checkpoint[1], key=checkpoint[2] or None)
    file = _FILE.fullmatch(text)
    path, rest = (file[1], file[2] or "") if file else (None, text)
    parts = list(filter(None, rest.split(":")))
    if any("." in part and not part.startswith("torch.") for part in parts):
        raise _no_tensor_file(text)
    shapes = [part for part in parts if _SHAPE.fullmatch(part)]
    types = [as_tensor_format(part) for part in parts if part not in shapes]
    if len(shapes) > 1 or len(types) > 1:
        raise ArgumentError(f"Cannot read {text!r}: give one shape and one type, as in M,N:half.")
    return Description(path, shapes[0] if shapes else None, types[0] if types else None)


def extents_of(text: str, letters: Mapping[str, int]) -> tuple[int, ...]:
    """A shape such as `M,1` or `M,N/2`."""

    def value(match: re.Match[str]) -> str:
        extent = letters.get(match[1].upper())
        return match[0] if extent is None else str(extent // 2 if match[2] else extent)

    return parse_extents(_LETTER.sub(value, text))


class Tensor(NamedTuple):
    """An input whose data has been neither read nor drawn yet."""

    spec: TensorSpec
    file: TensorFile | None = None
    stored: Stored | None = None
    """How the file holds an operand."""

    @property
    def layout(self) -> str:
        """A `.npy` file keeps the order of a matrix such as `weight.T`."""
        return COLUMN if self.file and self.file.order == "F" and self.spec.ndim == 2 else ROW

    def taken(self, *, read: bool) -> Array | TensorSpec:
        """With `read`, the elements of its file if it has one. Otherwise its spec."""
        if not (read and self.file):
            return TensorSpec(
                self.spec.shape, self.spec.format, mx=self.spec.mx, layout=self.layout
            )
        return self.stored.elements_of(self.file.read()) if self.stored else self.file.read()


def resolve(given: Description, letters: Mapping[str, int], default: TensorSpec) -> Tensor:
    """The tensor, with `default` for what neither the description nor its file says."""
    shape = None if given.shape is None else extents_of(given.shape, letters)
    if given.path and not is_raw(given.path):
        file = open_tensor(given.path, shape, given.dtype, given.key)
        return Tensor(file.spec, file)
    spec = TensorSpec(default.shape if shape is None else shape, given.dtype or default.format)
    return Tensor(spec, open_tensor(given.path, spec.shape, spec.format) if given.path else None)
