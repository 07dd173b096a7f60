# Written from the instruction table by `python -m tests.test_public_api`.
from typing import Any

__all__ = [
    "abs",
    "cos",
    "erf",
    "exp",
    "log",
    "log2",
    "relu",
    "rsqrt",
    "sigmoid",
    "silu",
    "sin",
    "sqrt",
    "tanh",
]

def abs(x: Any) -> Any:
    """Gives |x|."""

def cos(x: Any) -> Any:
    """Gives the cosine of x, in radians."""

def erf(x: Any) -> Any:
    """Gives the error function of x."""

def exp(x: Any) -> Any:
    """Gives e to the power of x."""

def log(x: Any) -> Any:
    """Gives the natural logarithm of x."""

def log2(x: Any) -> Any:
    """Gives the base-2 logarithm of x."""

def relu(x: Any) -> Any:
    """Gives max(x, 0). NaN propagates."""

def rsqrt(x: Any) -> Any:
    """Gives 1 / sqrt(x)."""

def sigmoid(x: Any) -> Any:
    """Gives 1 / (1 + exp(-x))."""

def silu(x: Any) -> Any:
    """Gives x / (1 + exp(-x))."""

def sin(x: Any) -> Any:
    """Gives the sine of x, in radians."""

def sqrt(x: Any) -> Any:
    """Gives the square root of x."""

def tanh(x: Any) -> Any:
    """Gives the hyperbolic tangent of x."""
