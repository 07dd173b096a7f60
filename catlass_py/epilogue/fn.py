"""The functions of a fused epilogue.

Each takes the values of a fused function, plain arrays and numbers, and broadcasts as NumPy does.
On plain arrays it computes in float64 (integers in int64), and only `cast` rounds.
"""

from catlass_py.epilogue.tracing.language.functions import (
    abs,
    call,
    cast,
    clip,
    erf,
    exp,
    gelu,
    leaky_relu,
    log,
    max,
    maximum,
    min,
    minimum,
    relu,
    rsqrt,
    sigmoid,
    silu,
    split,
    sqrt,
    sum,
    tanh,
    where,
)

__all__ = [
    "abs",
    "call",
    "cast",
    "clip",
    "erf",
    "exp",
    "gelu",
    "leaky_relu",
    "log",
    "max",
    "maximum",
    "min",
    "minimum",
    "relu",
    "rsqrt",
    "sigmoid",
    "silu",
    "split",
    "sqrt",
    "sum",
    "tanh",
    "where",
]
