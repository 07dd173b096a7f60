"""Low-bit operands with scales, which apply before the cube or after it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn, TypeAlias

import attrs
import numpy as np

from catlass_py._support.integers import ceil_div
from catlass_py._support.validate import whole_number
from catlass_py.device.arrays import TensorSpec, as_array, is_stand_in
from catlass_py.device.casts import as_numbers
from catlass_py.device.formats import BFLOAT16, FLOAT16, Array, DTypeLike, Format, as_format
from catlass_py.device.packed import PackedTensor
from catlass_py.device.views import WHOLE, swapped
from catlass_py.errors import ArgumentError

Part: TypeAlias = Array | TensorSpec
_NARROW = tuple(map(as_format, ("int8", "int4", "e4m3", "e5m2", "hif8")))


def format_of(part: Part | PackedTensor) -> Format:
    return as_format(part.dtype) if isinstance(part, np.ndarray) else part.format


@attrs.frozen(init=False, repr=False, eq=False)
class ScaledTensor:
    """An operand that stands for `(values + offset) * scale`. No part is copied.

    Args:
        values: An array or a `PackedTensor` of int8, int4, fp8 or hifloat8.
        scale: A number, or an array that broadcasts against `values` with extent 1 along K. With
            `block=(r, c)` it is (..., ceil(R / r), ceil(C / c)).
        block: The rows and columns that share a scale. The last block may be short.
        offset: A number, or an array of the shape of `scale`. It needs `widen`.
        widen: `"float16"` or `"bfloat16"`, to which a prologue dequantises. Without it the cube
            multiplies the values, and the scales apply to its product of each block of K.

    In a plan, any of the arrays may be a `TensorSpec`.
    """

    values: Part | PackedTensor
    scale: Part
    block: tuple[int, ...] | None
    offset: Part | None
    widen: Format | None

    def __init__(
        self,
        values: object,
        scale: object,
        *,
        block: Sequence[int] | None = None,
        offset: object = None,
        widen: DTypeLike = None,
    ) -> None:
        narrow, scales = _as_values(values), _as_scale(scale)
        sizes = None if block is None else _as_block(block)
        _check_scale(scales.shape, narrow.shape, sizes)
        wide = None if widen is None else as_format(widen)
        if wide is not None and wide.dtype not in (FLOAT16, BFLOAT16):
            raise ArgumentError(f'widen must be "float16" or "bfloat16", got {wide}.', given=widen)
        offsets = None if offset is None else _as_part(offset, "offset")
        if offsets is not None and wide is None:
            raise ArgumentError(
                'An offset cannot apply after the cube. Pass widen="float16" or "bfloat16", or '
                "add its share in the epilogue."
            )
        if offsets is not None and offsets.shape not in ((), scales.shape):
            raise ArgumentError(
                f"offset must be a number or have the shape of scale, {scales.shape}; got "
                f"{offsets.shape}.",
                expected=scales.shape,
                given=offsets.shape,
            )
        self.__attrs_init__(narrow, scales, sizes, offsets, wide)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the values."""
        return tuple(self.values.shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def T(self) -> ScaledTensor:
        """A view with the last two axes swapped. The blocks move with them."""
        return ScaledTensor(
            _transposed(self.values),
            _transposed(self.scale),
            block=self.block and swapped(self.block),
            offset=None if self.offset is None else _transposed(self.offset),
            widen=self.widen,
        )

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise ArgumentError("A ScaledTensor is only for matmul operands.")

    def __repr__(self) -> str:
        block = f", block={self.block}" if self.block else ""
        widen = f", widen={self.widen.name!r}" if self.widen else ""
        dtype = format_of(self.values).name
        return f"ScaledTensor(shape={self.shape}, dtype={dtype!r}{block}{widen})"


def block_of(scaled: ScaledTensor) -> tuple[int, ...]:
    """The rows and columns that share a scale, with `WHOLE` where one scale spans the axis."""
    counts = (1, 1, *scaled.scale.shape)[-2:]
    sizes = zip(scaled.block or (1, 1), counts, strict=True)
    return tuple(WHOLE if count <= 1 else size for size, count in sizes)


def check_along_k(scaled: ScaledTensor, name: str, k_axis: int) -> None:
    """Which axis is K shows only when the tensor becomes `a` or `b`."""
    if scaled.block is None and block_of(scaled)[k_axis] != WHOLE:
        fitting = [*scaled.shape[-2:]]
        fitting[k_axis] = 1
        raise ArgumentError(
            f"The scale of {name} has shape {scaled.scale.shape}, which runs along K. For {name} "
            f"of shape {scaled.shape}, {tuple(fitting)} would fit: transpose the scale if it has "
            f"one for each {'row' if k_axis == -1 else 'column'}, or else pass block=.",
            expected=tuple(fitting),
            given=scaled.scale.shape,
        )


def _as_values(values: object) -> Part | PackedTensor:
    values = _without_data(values)
    narrow = values if isinstance(values, PackedTensor | TensorSpec) else as_array(values, "values")
    if narrow.ndim < 2:
        raise ArgumentError(f"values must be a matrix, got shape {narrow.shape}.")
    if isinstance(narrow, TensorSpec) and narrow.mx:
        raise ArgumentError("values is MX, which has scales of its own.")
    if (entry := format_of(narrow)) not in _NARROW:
        raise ArgumentError(
            f"values must be int8, int4, fp8 or hifloat8, got {entry}. Convert them with cast or "
            "pack, or give a device's bytes to PackedTensor."
        )
    return narrow


def _as_part(part: object, name: str) -> Part:
    part = _without_data(part)
    return part if isinstance(part, TensorSpec) else as_numbers(part, name)


def _as_scale(scale: object) -> Part:
    part = _as_part(scale, "scale")
    if part.dtype.kind == "u":
        raise ArgumentError(
            f"scale is {part.dtype}, the type in which devices keep a scale's bits. Pass its "
            "values as floats; view E8M0 bytes as ml_dtypes.float8_e8m0fnu."
        )
    return part


def _without_data(part: Any) -> object:
    """A meta tensor as a `TensorSpec`. Anything else stays as it is."""
    if isinstance(part, TensorSpec) or not is_stand_in(part):
        return part
    is_turned = part.ndim > 1 and part.stride(-2) < part.stride(-1)
    return TensorSpec(part.shape, part.dtype, layout="column" if is_turned else "row")


def _as_block(block: Sequence[int]) -> tuple[int, ...]:
    if not isinstance(block, tuple | list) or len(block) != 2:
        raise ArgumentError(f"block must be (rows, columns), as in (128, 1); got {block!r}.")
    return tuple(whole_number("An extent of block", size, least=1, most=WHOLE) for size in block)


def _check_scale(
    given: tuple[int, ...], shape: tuple[int, ...], block: tuple[int, ...] | None
) -> None:
    *leading, rows, cols = shape

    def fits(own: tuple[int, ...]) -> bool:
        if block is not None:
            return own == fitting[0]
        pairs = zip(own[::-1], shape[::-1], strict=False)
        broadcasts = len(own) <= len(shape) and all(extent in (1, full) for extent, full in pairs)
        return broadcasts and 1 in (1, 1, *own)[-2:]

    if block is None:
        fitting = [(*leading, 1, cols), (*leading, rows, 1)]
        rule = f"must be a number, {fitting[0]} for b or {fitting[1]} for a, unless block= is given"
    else:
        fitting = [(*leading, ceil_div(rows, block[0]), ceil_div(cols, block[1]))]
        rule = f"in blocks of {block} must have shape {fitting[0]}"
    if fits(given):
        return
    hint = ""
    if len(given) > 1 and fits(swapped(given)):
        hint = f" Its transpose, {swapped(given)}, would fit: transpose it."
    elif given and fits((*given[:-1], 1, given[-1])):
        hint = " Pass scale[..., None, :]."
    elif fits((*given, 1)):
        hint = " Pass scale[..., None]."
    raise ArgumentError(
        f"For values of shape {shape}, scale {rule}; got {given}.{hint}",
        expected=fitting[0],
        given=given,
    )


def _transposed(part: Part | PackedTensor) -> Any:
    if isinstance(part, PackedTensor):
        return part.T
    if not part.ndim:
        return part
    if isinstance(part, TensorSpec):
        layout = "column" if part.layout == "row" else "row"
        shape = part.shape if part.ndim > 1 else (1, *part.shape)
        return TensorSpec(swapped(shape), part.format, layout=layout)
    return np.atleast_2d(part).swapaxes(-1, -2)
