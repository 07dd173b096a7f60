# Written from the instruction table by `python -m tests.test_public_api`.
from catlass_py.device.tensors import LocalTensor

__all__ = [
    "abs",
    "add",
    "add_relu",
    "adds",
    "axpy",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "ceil",
    "clamp",
    "clamp_max",
    "copy",
    "cos",
    "div",
    "divs",
    "duplicate",
    "erf",
    "exp",
    "floor",
    "fused_mul_add",
    "gelu",
    "leaky_relu",
    "ln",
    "log2",
    "max",
    "maxs",
    "min",
    "mins",
    "mul",
    "mul_add_dst",
    "muls",
    "neg",
    "power",
    "prelu",
    "reciprocal",
    "relu",
    "round",
    "rsqrt",
    "shift_left",
    "shift_right",
    "sigmoid",
    "silu",
    "sin",
    "sqrt",
    "sub",
    "subs",
    "tanh",
]

def abs(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    """dst = |src|."""

def add(dst: LocalTensor, src0: LocalTensor, src1: LocalTensor, count: int) -> None:
    """dst = src0 + src1. Integers wrap."""

def add_relu(dst: LocalTensor, src0: LocalTensor, src1: LocalTensor, count: int) -> None:
    """dst = max(src0 + src1, 0)."""

def adds(dst: LocalTensor, src: LocalTensor, scalar: float, count: int) -> None:
    """dst = src + scalar."""

def axpy(dst: LocalTensor, src: LocalTensor, scalar: float, count: int) -> None:
    """dst = dst + src * scalar. In a node, a float32 `dst` may take float16 sources."""

def bitwise_and(dst: LocalTensor, src0: LocalTensor, src1: LocalTensor, count: int) -> None:
    """dst = src0 & src1, on integers. AscendC's `And`."""

def bitwise_not(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    """dst = src with every bit inverted. AscendC's `Not`."""

def bitwise_or(dst: LocalTensor, src0: LocalTensor, src1: LocalTensor, count: int) -> None:
    """dst = src0 | src1, on integers. AscendC's `Or`."""

def ceil(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    """dst = src, rounded up. Not in place. The UB plan supplies its scratch."""

def clamp(dst: LocalTensor, src: LocalTensor, low: float, high: float, count: int) -> None:
    """dst = src, kept between low and high. NaN propagates. Ascend950 only. Not in place."""

def clamp_max(dst: LocalTensor, src: LocalTensor, scalar: float, count: int) -> None:
    """dst = the smaller of src and scalar. Prefer `mins`. Not in place. The UB plan supplies its
    scratch."""

def copy(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    """dst = src, within UB. AscendC's `DataCopy`. Not in place. The lanes must fill a multiple of
    32 bytes."""

def cos(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    """dst = the cosine of src, in radians. Not in place. A device takes inputs within ±65504. The
    UB plan supplies its scratch."""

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

def floor(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    """dst = src, rounded down. Not in place. The UB plan supplies its scratch."""

def fused_mul_add(dst: LocalTensor, src0: LocalTensor, src1: LocalTensor, count: int) -> None:
    """dst = src0 * dst + src1."""

def gelu(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    """dst = the tanh form of GELU of src. The UB plan supplies its scratch."""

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

def mul_add_dst(dst: LocalTensor, src0: LocalTensor, src1: LocalTensor, count: int) -> None:
    """dst = dst + src0 * src1. In a node, a float32 `dst` may take float16 sources."""

def muls(dst: LocalTensor, src: LocalTensor, scalar: float, count: int) -> None:
    """dst = src * scalar."""

def neg(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    """dst = -src. Ascend950 only."""

def power(dst: LocalTensor, src0: LocalTensor | float, src1: LocalTensor | float, count: int) -> None:
    """dst = src0 to the power of src1. Integers wrap. Not in place. The UB plan supplies its
    scratch."""

def prelu(dst: LocalTensor, src0: LocalTensor, src1: LocalTensor, count: int) -> None:
    """dst = src0 where it is not negative, else src0 * src1. Ascend950 only."""

def reciprocal(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    """dst = 1 / src. On AtlasA2 only an estimate: `sqrt` and `div` are exact."""

def relu(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    """dst = max(src, 0). NaN propagates."""

def round(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    """dst = the nearest whole number to src, with ties to even. Not in place. The UB plan supplies
    its scratch."""

def rsqrt(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    """dst = 1 / sqrt(src). On AtlasA2 only an estimate: `sqrt` and `div` are exact."""

def shift_left(dst: LocalTensor, src: LocalTensor, scalar: float, count: int) -> None:
    """dst = src << scalar, except that the sign bit stays."""

def shift_right(dst: LocalTensor, src: LocalTensor, scalar: float, count: int) -> None:
    """dst = src >> scalar, which keeps the sign."""

def sigmoid(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    """dst = 1 / (1 + exp(-src)). Not in place. The UB plan supplies its scratch."""

def silu(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    """dst = src / (1 + exp(-src)). Not in place."""

def sin(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    """dst = the sine of src, in radians. Not in place. A device takes inputs within ±65504. The UB
    plan supplies its scratch."""

def sqrt(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    """dst = the square root of src."""

def sub(dst: LocalTensor, src0: LocalTensor, src1: LocalTensor, count: int) -> None:
    """dst = src0 - src1. Integers wrap."""

def subs(dst: LocalTensor, src0: LocalTensor | float, src1: LocalTensor | float, count: int) -> None:
    """dst = src0 - src1, one of which is a scalar. Ascend950 only."""

def tanh(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    """dst = the hyperbolic tangent of src. Not in place. The UB plan supplies its scratch."""
