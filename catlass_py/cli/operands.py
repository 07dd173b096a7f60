"""Reads `--a`, `--b` and the flags that say how each is stored and scaled."""

from __future__ import annotations

import argparse
import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from catlass_py._support.integers import ceil_div
from catlass_py._support.validate import one_of
from catlass_py.blocks.call.operands import K_AXES
from catlass_py.cli import options
from catlass_py.cli.inputs import Description, Tensor, extents_of, parse_operand, resolve
from catlass_py.cli.reports import tell
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.formats import FLOAT16, FLOAT32, Format, as_tensor_format
from catlass_py.device.layouts import COLUMN, ROW
from catlass_py.device.mx import MxTensor, as_mx_format
from catlass_py.device.scaled import ScaledTensor
from catlass_py.device.stored import ORDERS, Stored, as_operand, mx_scales_of
from catlass_py.device.views import swapped
from catlass_py.errors import ArgumentError
from catlass_py.host.tensor_files import is_raw, open_tensor

_DEFAULT_SHAPE = (1024, 512, 256)
_AXES = {"a": "MK", "b": "KN"}
_A_HELP = "A, (M, K), as .npy, .bin or .safetensors:NAME, or a shape and type (4,M,K:bf16)"
_FLAGS = {
    "layout": ("LAYOUT", "as the kernel reads it: row, column, nz or column-nz"),
    "scales": ("FILE", "its scales, as a file or a shape and type; with --mx, a file of e8m0"),
    "block": ("ROWS,COLUMNS", "the elements that share a scale"),
    "offset": ("FILE", "added before the scales, as a file or a shape and type"),
    "widen": ("TYPE", "dequantise it to float16 or bfloat16 before the cube"),
}


def add_operands(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--a", metavar="FILE", help=_A_HELP)
    parser.add_argument("--b", metavar="FILE", help="B, (K, N) or with groups (G, K, N), likewise")
    parser.add_argument("--mx", action="store_true", help="A and B are MX tensors")
    for flag, (metavar, summary) in _FLAGS.items():
        parser.add_argument(f"--{flag}-a", metavar=metavar, help=f"A: {summary}")
        parser.add_argument(f"--{flag}-b", metavar=metavar, help="B, likewise")


@attrs.frozen
class Operand:
    name: str
    values: Tensor
    layout: str | None
    """As the flag gave it."""
    scales: Tensor | None = None
    offset: Tensor | None = None
    block: tuple[int, ...] | None = None
    widen: str | None = None

    @property
    def parts(self) -> dict[str, Tensor]:
        """By the names that their files have in a folder."""
        parts = {"": self.values, "_scales": self.scales, "_offset": self.offset}
        return {self.name + suffix: each for suffix, each in parts.items() if each}

    @property
    def doubt(self) -> str | None:
        """How its file was read, if a user may well have meant the transpose."""
        file, stored, axes = self.values.file, self.values.stored, _AXES[self.name]
        if not (file and stored) or min(stored.shape[-2:]) < 2:
            return None
        is_square = stored.shape[-1] == stored.shape[-2] and file.order == "C"
        if self.layout is None and self.name == "b" and (is_raw(file.path) or is_square):
            return f"{file.path} was read as (K, N). For an (N, K) weight, give --layout-b column."
        if stored.is_turned and is_square and not is_raw(file.path):
            return f"{file.path} is square, and was read as ({', '.join(axes[::-1])})."
        return None

    def taken(self, *, read: bool) -> Any:
        """What a call takes, with a `TensorSpec` for each part that is not read from a file."""
        spec = self.values.spec
        values: Any = self.values.taken(read=read)
        if not isinstance(values, TensorSpec):
            if spec.mx and self.scales:
                scales = self.scales.taken(read=True)
                return MxTensor(values, scales, spec.format, K_AXES[self.name])
            values = as_operand(values, spec.format)
        if spec.mx or self.scales is None:
            return values
        offset = self.offset.taken(read=read) if self.offset else None
        scales = self.scales.taken(read=read)
        return ScaledTensor(values, scales, block=self.block, offset=offset, widen=self.widen)


def read_operands(
    args: argparse.Namespace, groups: tuple[int, ...] | None
) -> tuple[Operand, Operand, dict[str, int]]:
    """A and B, and the values of M, N, K and, with groups, G."""
    given = {name: parse_operand(getattr(args, name)) for name in _AXES}
    layouts = {name: _layout(args, name) for name in _AXES}
    letters = dict(zip("MNK", options.parse_shape(args.shape), strict=True)) if args.shape else {}
    counts = {} if groups is None else {"G": len(groups)}
    dtype, stated = args.dtype, [each.dtype for each in given.values()]
    if dtype and as_tensor_format(dtype) not in stated and all(stated):
        options.warn_if_given(args, "dtype", "--a and --b state their own types.")

    def shape_of(name: str, known: Mapping[str, int]) -> tuple[int, ...] | None:
        if (text := given[name].shape) is not None:
            return extents_of(text, {**known, **counts})
        is_stack = counts and name == "b" and args.group_axis.lower() == "m"
        axes, known = "G" * bool(is_stack) + _AXES[name], {**known, **counts}
        return tuple(known[axis] for axis in axes) if known.keys() >= set(axes) else None

    # The cube sees a widened operand in its wide type, so the other one is drawn in that.
    dtype = dtype or args.widen_a or args.widen_b
    readings = {}
    for name, each in given.items():
        each = given[name] = each._replace(dtype=each.dtype or args.dtype)
        if each.path and each.has_shape:
            found = _readings(each, shape_of(name, letters), dtype or FLOAT16, layouts[name] or ROW)
            readings[name] = found
            dtype = dtype or found[0].spec.format
        dtype = dtype or each.dtype
    tensors = _agreeing(readings, letters)
    for name in sorted(given.keys() - tensors.keys()):
        if (text := given[name].shape) and not set(text.upper()) & set("GMNK"):
            _take_extents(letters, name, Tensor(TensorSpec(extents_of(text, {}), FLOAT16)))
    if missing := [letter for letter in "MNK" if letter not in letters]:
        if letters or args.a or args.b:
            raise ArgumentError(f"No file tells {' or '.join(missing)}: add --shape M,N,K.")
        letters = dict(zip("MNK", _DEFAULT_SHAPE, strict=True))
        tell(f"taking --shape {','.join(map(str, _DEFAULT_SHAPE))}")
    for name in given.keys() - tensors.keys():
        each, shape = given[name], shape_of(name, letters)
        tensors[name] = _readings(each, shape, dtype or FLOAT16, layouts[name] or ROW)[0]
        _take_extents(letters, name, tensors[name])
    letters |= counts
    a, b = (_operand(args, name, tensors[name], layouts[name], letters) for name in _AXES)
    return a, b, letters


def _layout(args: argparse.Namespace, name: str) -> str | None:
    text = getattr(args, f"layout_{name}")
    return None if text is None else one_of(f"--layout-{name}", text, ORDERS)


def _readings(
    given: Description, shape: tuple[int, ...] | None, dtype: Any, layout: str
) -> list[Tensor]:
    """The tensors that a description can mean, the likeliest first."""
    format = as_tensor_format(given.dtype or dtype)
    if given.path and not is_raw(given.path):
        return list(_readings_of_file(given, shape, format, layout))
    assert shape is not None
    if not given.path or len(shape) < 2:
        return [Tensor(TensorSpec(shape, format))]
    stored = Stored(shape, format, layout)
    found = [_from_file(given, stored)]
    if stored.is_turned:  # The stated shape may be that of the file, as in w.bin:N,K.
        with contextlib.suppress(ArgumentError):
            found.append(_from_file(given, stored._replace(shape=swapped(shape))))
    return found


def _from_file(given: Description, stored: Stored) -> Tensor:
    assert given.path
    file = open_tensor(given.path, stored.spec.shape, stored.spec.format, given.key)
    return Tensor(TensorSpec(stored.shape, stored.format), file, stored)


def _readings_of_file(
    given: Description, shape: tuple[int, ...] | None, format: Format, layout: str
) -> Iterator[Tensor]:
    """A file that knows its shape holds what the kernel reads, or else the plain matrix."""
    assert given.path
    is_coded = given.dtype is not None and Stored((1, 1), format).spec.format is not format
    file = open_tensor(given.path, None, "uint8" if is_coded else given.dtype, given.key)
    own, format = file.spec.shape, format if is_coded else file.spec.format
    whole = Stored(shape or (), format, layout)
    is_as_stored = len(whole.shape) > 1 and whole.spec.shape == own
    if is_as_stored and not (whole.is_turned and file.order == "F"):
        yield Tensor(TensorSpec(whole.shape, format), file, whole)
        return
    if len(own) < 2:
        raise ArgumentError(f"{given.path} must be a matrix, but has shape {own}.")
    lines = (*own[:-1], own[-1] * (2 if format.bits == 4 else 1))
    plain, turned = Stored(lines, format), Stored(swapped(lines), format, COLUMN)
    forms = [turned, plain] if Stored(lines, format, layout).is_turned else [plain]
    if given.shape is not None and not any(each.shape == shape for each in forms):
        raise ArgumentError(f"{given.path} has shape {own}, but {shape} is expected.")
    # A .npy in Fortran order, as from `weight.T`, lies by columns as it is.
    for each in forms[:: -1 if file.order == "F" else 1]:
        yield Tensor(TensorSpec(each.shape, format), file, each)


def _agreeing(readings: Mapping[str, list[Tensor]], letters: dict[str, int]) -> dict[str, Tensor]:
    """The first readings that agree on M, N and K, which are added to `letters`."""
    errors = []
    for tensors in itertools.product(*readings.values()):
        chosen, known = dict(zip(readings, tensors, strict=True)), dict(letters)
        try:
            for name, tensor in chosen.items():
                _take_extents(known, name, tensor)
        except ArgumentError as error:
            errors.append(error)
        else:
            letters |= known
            return chosen
    raise errors[0]


def _take_extents(letters: dict[str, int], name: str, tensor: Tensor) -> None:
    source, shape = tensor.file.path if tensor.file else f"--{name}", tensor.spec.shape
    expected = f"({', '.join(_AXES[name])})"
    if len(shape) < 2:
        raise ArgumentError(f"{source} must be a matrix, {expected}, but has shape {shape}.")
    pairs = list(zip(_AXES[name], shape[-2:], strict=True))
    turned = zip(_AXES[name], swapped(shape)[-2:], strict=True)
    fits_turned = tensor.file and all(letters.get(axis, x) == x for axis, x in turned)
    hint = f" If it holds the transpose, give --layout-{name} column." if fits_turned else ""
    for letter, extent in pairs:
        if letters.get(letter, extent) != extent:
            raise ArgumentError(
                f"{source} has shape {shape} for {expected}, "
                f"but {letter} is {letters[letter]}.{hint}"
            )
    letters |= pairs


def _operand(
    args: argparse.Namespace, name: str, values: Tensor, layout: str | None, letters: dict[str, int]
) -> Operand:
    scales, offset, block, widen = (
        getattr(args, f"{flag}_{name}") for flag in ("scales", "offset", "block", "widen")
    )
    if args.mx or values.spec.mx:
        if offset or block or widen:
            raise ArgumentError(f"An MX operand takes no --offset-{name}, --block- or --widen-.")
        return _mx_operand(name, values, layout, parse_operand(scales))
    if not (scales or offset or block or widen):
        return Operand(name, values, layout)
    sizes = None if block is None else options.parse_extents(block, "block")
    *leading, rows, cols = values.spec.shape
    shape = (*leading, rows, 1) if name == "a" else (*leading, 1, cols)
    if sizes and len(sizes) == 2 and all(sizes):
        shape = (*leading, ceil_div(rows, sizes[0]), ceil_div(cols, sizes[1]))
    is_turned = values.stored is not None and values.stored.is_turned

    def part(text: str | None, default: TensorSpec) -> Tensor:
        given = parse_operand(text)
        tensor = resolve(given, letters, default)
        if not (tensor.file and given.path and is_turned and tensor.spec.ndim > 1):
            return tensor
        # Scales lie as their operand's file does.
        own = tensor.spec.shape if is_raw(given.path) else swapped(tensor.spec.shape)
        return _from_file(given, Stored(own, tensor.spec.format, COLUMN))

    scale = part(scales, TensorSpec(shape, FLOAT32))
    return Operand(name, values, layout, scale, offset and part(offset, scale.spec), sizes, widen)


def _mx_operand(name: str, values: Tensor, layout: str | None, scales: Description) -> Operand:
    spec = TensorSpec(values.spec.shape, as_mx_format(values.spec.format), mx=True)
    if bool(values.file) != bool(scales.path):
        raise ArgumentError(
            f"An MX operand is drawn whole or read whole: give files for both --{name} and "
            f"--scales-{name}, or for neither."
        )
    if not (values.stored and scales.path):
        return Operand(name, Tensor(spec), layout)
    stored = mx_scales_of(values.stored, K_AXES[name])
    if not is_raw(scales.path):  # A checkpoint has them as a plain matrix, which needs no pairs.
        file = open_tensor(scales.path, key=scales.key)
        plain = stored._replace(format=file.spec.format, k_axis=None)
        stored = plain if file.spec.shape == plain.spec.shape else stored
    return Operand(name, values._replace(spec=spec), layout, _from_file(scales, stored))
