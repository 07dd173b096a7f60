"""Tensors on disk: NumPy's `.npy`, raw little-endian row-major `.bin`, and `.safetensors`."""

from __future__ import annotations

import ast
import functools
import math
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import attrs
import numpy as np

from catlass_py._support.files import as_folder, write_files
from catlass_py.device.arrays import TensorSpec, as_array
from catlass_py.device.formats import (
    BFLOAT16,
    FLOAT8_E5M2,
    Array,
    DType,
    DTypeLike,
    as_tensor_format,
)
from catlass_py.errors import ArgumentError
from catlass_py.host.checkpoints import locate

FILE_FORMATS = ("npy", "bin")
"""Those that are written."""
CHECKPOINT = ".safetensors"
READABLE = "a .safetensors, a .npy or a .bin file"
_LONGEST_HEADER = 10_000
# What `np.save` leaves of ml_dtypes' types. A one-byte void could be any of several.
_SAVED_BY_NUMPY = {"V2": BFLOAT16, "f1": FLOAT8_E5M2}


@attrs.frozen
class TensorFile:
    """A file whose size has been checked against its shape and type. `open_tensor` makes one."""

    path: Path
    spec: TensorSpec
    offset: int = 0
    byte_order: Any = "<"
    order: Any = "C"

    def read(self) -> Array:
        dtype, shape = self.spec.dtype, self.spec.shape
        words = np.dtype(f"{self.byte_order}u{dtype.itemsize}")
        flat = np.fromfile(self.path, words, math.prod(shape), offset=self.offset)
        return as_array(flat, str(self.path)).view(dtype).reshape(shape, order=self.order)


def is_raw(path: str | Path) -> bool:
    """Whether the file holds bare elements, so that its shape and type must be given."""
    suffix = Path(path).suffix.lower()
    if suffix[1:] not in FILE_FORMATS and suffix != CHECKPOINT:
        raise ArgumentError(f"{path} must be {READABLE}.")
    return suffix == ".bin"


def open_tensor(
    path: str | Path,
    shape: tuple[int, ...] | None = None,
    dtype: DTypeLike = None,
    key: str | None = None,
) -> TensorFile:
    """Check a file without reading its data.

    A `.bin` needs `shape` and `dtype`. The others must agree with whichever of them is given.
    `key` names a tensor of a `.safetensors` file.
    """
    path = Path(path)
    raw = is_raw(path)
    if not path.is_file():
        raise ArgumentError(f"There is no file {path}.")
    is_checkpoint = path.suffix.lower() == CHECKPOINT
    if is_checkpoint:
        file = _open_checkpoint(path, key, dtype)
    elif not raw:
        file = _open_npy(path, dtype)
    elif shape is None or dtype is None:
        raise ArgumentError(f"{path} holds bare elements, so its shape and type must be given.")
    else:
        file = TensorFile(path, TensorSpec(shape, dtype))
    spec = file.spec
    if spec.mx:
        raise ArgumentError(f"{path} cannot be read as {spec.format}, which needs MX scales.")
    if spec.format.needs_packing:
        raise ArgumentError(f"{path} cannot be read as {spec.format}, which needs a PackedTensor.")
    if shape is not None and spec.shape != shape:
        raise ArgumentError(f"{path} has shape {spec.shape}, but {shape} is expected.")
    needed, found = spec.format.nbytes(math.prod(spec.shape)), path.stat().st_size - file.offset
    if found != needed and not is_checkpoint:
        mend = "Check its shape and type." if raw else "The file is truncated or damaged."
        raise ArgumentError(
            f"{path} has {found} bytes of data, but {spec.format} of shape {spec.shape} "
            f"takes {needed}. {mend}",
            expected=needed,
            got=found,
        )
    return file


def _open_checkpoint(path: Path, key: str | None, stated: DTypeLike) -> TensorFile:
    file = TensorFile(path, *locate(path, key))
    if stated is not None:
        _check_type(
            f"{path}:{key}" if key else path, file.spec.dtype, as_tensor_format(stated).dtype
        )
    return file


def _open_npy(path: Path, stated: DTypeLike) -> TensorFile:
    # NumPy's own reader rejects the header that NumPy writes for float8_e5m2.
    with path.open("rb") as stream:
        try:
            major, _ = np.lib.format.read_magic(stream)
            length = int.from_bytes(stream.read(2 if major == 1 else 4), "little")
            header = ast.literal_eval(stream.read(min(length, _LONGEST_HEADER)).decode("latin1"))
            descr, order = header["descr"], "F" if header["fortran_order"] else "C"
            shape = TensorSpec(header["shape"], "int8").shape
        except (ValueError, SyntaxError, KeyError, TypeError, RecursionError):
            raise ArgumentError(
                f"{path} has no whole .npy header: it is truncated, or another kind of file. "
                "Pickles and .npz archives are not read; raw data goes in a .bin file."
            ) from None
        offset = stream.tell()
    spec = TensorSpec(shape, _element_type(path, str(descr), stated))
    return TensorFile(path, spec, offset, ">" if str(descr).startswith(">") else "<", order)


def _element_type(path: Path, descr: str, stated: DTypeLike) -> DType:
    code = descr.lstrip("<>|=")
    if code == "O" or "'|O'" in descr:
        raise ArgumentError(
            f"{path} holds pickled objects, which are never loaded. Save an array of numbers."
        )
    wanted = None if stated is None else as_tensor_format(stated).dtype
    if wanted is not None and _is_foreign(wanted) and re.fullmatch(f"[Vu]{wanted.itemsize}", code):
        return wanted
    if code == "V1":
        raise ArgumentError(f"{path} does not say which 8-bit type it holds: give its type too.")
    try:
        found = _SAVED_BY_NUMPY.get(code)
        found = as_tensor_format(np.dtype(code)).dtype if found is None else found
    except (TypeError, ValueError, SyntaxError):
        raise ArgumentError(f"{path} must hold real numbers, but its type is {descr}.") from None
    if wanted is not None:
        _check_type(path, found, wanted)
    return found


def _check_type(source: str | Path, found: DType, wanted: DType) -> None:
    if found != wanted:
        is_bits = (
            found.kind in "iu" and wanted.kind not in "iub" and found.itemsize == wanted.itemsize
        )
        view = f', or with .view("{wanted}") if these are its bits' if is_bits else ""
        raise ArgumentError(
            f"{source} holds {found}, but {wanted} is expected. "
            f'Save it with .astype("{wanted}"){view}.',
            expected=wanted,
            got=found,
        )


def _is_foreign(dtype: DType) -> bool:
    """Whether the type comes from ml_dtypes, so that NumPy knows it by name only."""
    return dtype.type.__module__ != "numpy"


def write_tensor(stream: BinaryIO, array: Array, file_format: str) -> None:
    """Write in one of `FILE_FORMATS`."""
    dtype = array.dtype
    if file_format == "npy":
        descr = dtype.name if _is_foreign(dtype) else dtype.newbyteorder("<").str
        header = {"descr": descr, "fortran_order": False, "shape": array.shape}
        np.lib.format.write_array_header_1_0(stream, header)
    words = np.ascontiguousarray(array).view(f"u{dtype.itemsize}")
    stream.write(words.astype(f"<u{dtype.itemsize}", copy=False).ravel().data)


def write_folder(
    folder: str | Path, files: Mapping[str, Array | str], *, sources: Collection[Path] = ()
) -> None:
    """Write tensors and texts under their file names: all or none, and over none of `sources`."""
    folder = as_folder(folder)
    for name in files:
        if any(is_same_file(folder / name, source) for source in sources):
            raise ArgumentError(
                f"Writing {folder / name} would overwrite an input. Choose another folder."
            )
    write_files(
        folder,
        {
            name: content.encode()
            if isinstance(content, str)
            else functools.partial(write_tensor, array=content, file_format=name.rpartition(".")[2])
            for name, content in files.items()
        },
    )


def is_same_file(first: str | Path, second: str | Path) -> bool:
    return os.path.exists(first) and os.path.exists(second) and os.path.samefile(first, second)
