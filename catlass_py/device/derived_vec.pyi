# Written from the instruction table by `python -m tests.test_public_api`.
from catlass_py.device.tensors import LocalTensor

__all__ = [
    "abs",
    "add",
    "adds",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "copy",
    "div",
    "divs",
    "duplicate",
    "erf",
    "exp",
    "leaky_relu",
    "ln",
    "log2",
    "max",
    "maxs",
    "min",
    "mins",
    "mul",
    "muls",
    "prelu",
    "reciprocal",
    "relu",
    "rsqrt",
    "sigmoid",
    "silu",
    "sqrt",
    "sub",
    "tanh",
]

def abs(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    """dst = |src|."""

def add(dst: LocalTensor, src0: LocalTensor, src1: LocalTensor, count: int) -> None:
    """dst = src0 + src1. Integers wrap."""

def adds(dst: LocalTensor, src: LocalTensor, scalar: float, count: int) -> None:
    """dst = src + scalar."""

def bitwise_and(dst: LocalTensor, src0: LocalTensor, src1: LocalTensor, count: int) -> None:
    """dst = src0 & src1, on integers. AscendC's `And`."""

def bitwise_not(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    """dst = ~src, on integers. AscendC's `Not`."""

def bitwise_or(dst: LocalTensor, src0: LocalTensor, src1: LocalTensor, count: int) -> None:
    """dst = src0 | src1, on integers. AscendC's `Or`."""

def copy(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    """dst = src, within UB. AscendC's `DataCopy`. Not in place. The lanes must fill a multiple of
    32 bytes."""

def div(dst: LocalTensor, src0: LocalTensor, src1: LocalTensor, count: int) -> None:
    """dst = src0 / src1. Integers truncate."""

def divs(dst: LocalTensor, src0: LocalTensor | float, src1: LocalTensor | float, count: int) -> None:
    """dst = src0 / src1, one of which is a scalar. Ascend950 only."""

def duplicate(dst: LocalTensor, scalar: float, count: int) -> None:
    """dst = scalar."""

def erf(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    """dst = the error function of src. Not in place. The UB plan supplies its scratch."""

def exp(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    """dst = e to the power of src."""

def leaky_relu(dst: LocalTensor, src: LocalTensor, scalar: float, count: int) -> None:
    """dst = src where it is not negative, else src * scalar."""

def ln(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    """dst = the natural logarithm of src."""

def log2(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    """dst = the base-2 logarithm of src. Not in place. The UB plan supplies its scratch."""

def max(dst: LocalTensor, src0: LocalTensor, src1: LocalTensor, count: int) -> None:
    """dst = the larger of src0 and src1. NaN propagates."""

def maxs(dst: LocalTensor, src: LocalTensor, scalar: float, count: int) -> None:
    """dst = the larger of src and scalar. NaN propagates."""

def min(dst: LocalTensor, src0: LocalTensor, src1: LocalTensor, count: int) -> None:
    """dst = the smaller of src0 and src1. NaN propagates."""

def mins(dst: LocalTensor, src: LocalTensor, scalar: float, count: int) -> None:
    """dst = the smaller of src and scalar. NaN propagates."""

def mul(dst: LocalTensor, src0: LocalTensor, src1: LocalTensor, count: int) -> None:
    """dst = src0 * src1. Integers wrap."""

def muls(dst: LocalTensor, src: LocalTensor, scalar: float, count: int) -> None:
    """dst = src * scalar."""

def prelu(dst: LocalTensor, src0: LocalTensor, src1: LocalTensor, count: int) -> None:
    """dst = src0 where it is not negative, else src0 * src1. Ascend950 only."""

def reciprocal(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    """dst = 1 / src. On AtlasA2 only an estimate: `sqrt` and `div` are exact."""

def relu(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    """dst = max(src, 0). NaN propagates."""

def rsqrt(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    """dst = 1 / sqrt(src). On AtlasA2 only an estimate: `sqrt` and `div` are exact."""

def sigmoid(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    """dst = 1 / (1 + exp(-src)). Not in place. The UB plan supplies its scratch."""

def silu(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    """dst = src / (1 + exp(-src)). Not in place."""

def sqrt(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    """dst = the square root of src."""

def sub(dst: LocalTensor, src0: LocalTensor, src1: LocalTensor, count: int) -> None:
    """dst = src0 - src1. Integers wrap."""

def tanh(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    """dst = the hyperbolic tangent of src. Not in place. The UB plan supplies its scratch."""
