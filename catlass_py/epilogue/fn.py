"""The functions of a fused epilogue.

Each takes the values of a fused function, plain arrays and numbers, and broadcasts as NumPy does.
On plain arrays it computes in float64 (integers in int64), and only `cast` rounds.
"""

from typing import TYPE_CHECKING

from catlass_py.epilogue.tracing.language import derived_fn, functions
from catlass_py.epilogue.tracing.language.derived_fn import *  # noqa: F403
from catlass_py.epilogue.tracing.language.functions import *  # noqa: F403

if not TYPE_CHECKING:  # A checker would hide each name that it cannot read here.
    __all__ = sorted([*derived_fn.__all__, *functions.__all__])
