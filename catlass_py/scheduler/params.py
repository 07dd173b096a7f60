"""Fields of a scheduler's `Params` that can be checked one at a time, before a shape is known."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import attrs
import numpy as np

from catlass_py._support.limits import MAX_EXTENT
from catlass_py._support.validate import flag, whole_number
from catlass_py.errors import ArgumentError

TILE_SIZES = ("base_m", "base_n", "l1_k", "l0_k")
_CLEAN = "catlass_py.clean"


def whole_field(default: Any = attrs.NOTHING, *, least: int = 1, most: int = MAX_EXTENT) -> Any:
    return _checked_field(default, partial(whole_number, least=least, most=most))


def flag_field(default: bool) -> Any:
    return _checked_field(default, flag)


def settable_fields(params_class: type[Any]) -> dict[str, attrs.Attribute[Any]]:
    return {field.name: field for field in attrs.fields(params_class) if field.init}


def clean_setting(field: attrs.Attribute[Any], value: object) -> object:
    """`value` as a plain, hashable Python value that the field accepts."""
    if _CLEAN in field.metadata:
        return field.metadata[_CLEAN](field.name, value)
    if field.name in TILE_SIZES:  # A subclass declared it again, to give it a default.
        return whole_number(field.name, value, least=1, most=MAX_EXTENT)
    try:
        hash(value)
    except TypeError:
        raise ArgumentError(
            f"{field.name} must be hashable, such as a number or a tuple; "
            f"got {type(value).__name__}."
        ) from None
    return value.item() if isinstance(value, np.generic) else value


def _checked_field(default: object, clean: Callable[[str, object], object]) -> Any:
    return attrs.field(
        default=default,
        validator=lambda _, field, value: clean(field.name, value),
        metadata={_CLEAN: clean},
    )
