"""The functions of a fused epilogue.

Each takes the values of a fused function, plain arrays and numbers, and broadcasts as NumPy does.
On plain arrays it computes in float64 (integers in int64), and only `cast` rounds.
"""

from typing import TYPE_CHECKING

from catlass_py.epilogue.tracing.language import derived_fn, functions, reducing
from catlass_py.epilogue.tracing.language.derived_fn import *  # noqa: F403
from catlass_py.epilogue.tracing.language.functions import *  # noqa: F403
from catlass_py.epilogue.tracing.language.indices import index_add as index_add
from catlass_py.epilogue.tracing.language.indices import index_copy as index_copy
from catlass_py.epilogue.tracing.language.mx_output import quantize_mx as quantize_mx
from catlass_py.epilogue.tracing.language.reducing import *  # noqa: F403
from catlass_py.epilogue.tracing.language.views import split as split

if not TYPE_CHECKING:  # A checker would hide each name that it cannot read here.
    __all__ = ["index_add", "index_copy", "quantize_mx", "split"]
    __all__ = sorted([*__all__, *derived_fn.__all__, *functions.__all__, *reducing.__all__])
