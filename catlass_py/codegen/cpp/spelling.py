"""Types, constants, names and comments as C++ spells them."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Sequence
from types import MappingProxyType

import numpy as np

from catlass_py._support.text import printable
from catlass_py.device.casts import scalar_as
from catlass_py.device.formats import (
    INT32,
    DType,
    Format,
    Number,
    is_integer,
)
from catlass_py.errors import UnsupportedError

INDENT = "    "
_WIDTH = 100
_LONGEST_NAME = 48
_TYPES = MappingProxyType(
    {
        "float32": "float",
        "float16": "half",
        "bfloat16": "bfloat16_t",
        "float8_e4m3fn": "float8_e4m3_t",
        "float8_e5m2": "float8_e5m2_t",
        "float4_e2m1fn": "float4_e2m1x2_t",
        "float4_e1m2": "float4_e1m2x2_t",
        **{f"int{bits}": f"int{bits}_t" for bits in (8, 16, 32, 64)},
        **{f"uint{bits}": f"uint{bits}_t" for bits in (8, 16, 32, 64)},
    }
)


def cannot_export(thing: str, reason: str) -> UnsupportedError:
    return UnsupportedError(f"Cannot export {printable(thing)}: {reason}", thing=thing)


def type_name(dtype: DType | Format) -> str:
    if dtype.name not in _TYPES:
        raise cannot_export(dtype.name, "CATLASS's name for it is not known.")
    return _TYPES[dtype.name]


def constant(number: Number, dtype: DType, spelt: str | None = None) -> str:
    """An expression with exactly the value that `number` takes in `dtype`, of the type `spelt`."""
    value, spelt = scalar_as(number, dtype), spelt or type_name(dtype)
    text = _int_literal(int(value)) if is_integer(dtype) else _float_literal(float(value))
    return text if spelt in ("float", "int32_t") else f"static_cast<{spelt}>({text})"


def double_literal(value: float) -> str:
    return repr(value) if math.isfinite(value) else _float_literal(value)


def _int_literal(value: int) -> str:
    # -2147483648 would negate a literal that is too large for an int.
    return f"({value + 1} - 1)" if value == np.iinfo(INT32).min else str(value)


def _float_literal(value: float) -> str:
    """The fewest digits that give this float32 back. It holds every narrower float exactly."""
    sign = "-" if math.copysign(1, value) < 0 else ""
    if not math.isfinite(value):
        # Unlike numeric_limits, the builtins need no host library in device code.
        return sign + ('__builtin_nanf("")' if math.isnan(value) else "__builtin_inff()")
    if value == 0 or 1e-4 <= abs(value) < 1e9:
        return np.format_float_positional(np.float32(value), trim="0") + "f"
    return np.format_float_scientific(np.float32(value), trim="0") + "f"


def camel_case(text: str) -> str:
    """The ASCII words of `text`, joined with capitals."""
    words = re.findall(r"[A-Za-z0-9]+", text)
    return "".join(word[0].upper() + word[1:] for word in words)[:_LONGEST_NAME]


def unused(name: str, taken: Collection[str]) -> str:
    """`name`, numbered if it is taken."""
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


def comment(text: object) -> str:
    """A line comment that ends where its line does, whatever `text` holds."""
    line = printable(text).rstrip()
    # A backslash, or its trigraph, would pull the next line into the comment.
    return f"// {line}." if line.endswith(("\\", "??/")) else f"// {line}".rstrip()


def listed(start: str, items: Sequence[str], end: str, indent: str = "") -> list[str]:
    """`start`, the items and `end` on one line, or with the items flowing over indented lines."""
    whole = f"{indent}{start}{', '.join(items)}{end}"
    if len(whole) <= _WIDTH or not items:
        return [whole]
    lines = [indent + start, indent + INDENT + items[0]]
    for item in items[1:]:
        if len(lines[-1]) + len(f", {item}{end}") > _WIDTH:
            lines[-1] += ","
            lines.append(indent + INDENT + item)
        else:
            lines[-1] += f", {item}"
    lines[-1] += end
    return lines
