"""Epilogues to try with `catlass-py explain`, `emit` and `run`."""

from catlass_py import fn, fuse


@fuse
def bias_gelu(acc, bias):
    """The first layer of an MLP."""
    return fn.gelu(acc + bias, approximate="tanh").astype("float16")


@fuse
def linear_combination(acc, c, alpha=1.0, beta=0.0):
    """BLAS's gemm."""
    return alpha * acc + beta * c


@fuse
def silu_residual(acc, bias, residual):
    """An activation with a skip connection, which also keeps what the backward pass needs."""
    before = acc + bias
    return (fn.silu(before) + residual).astype("float16"), before


@fuse
def dequantise(acc, token_scale, channel_scale):
    """W8A8, with a scale for each row and each column."""
    return (acc * token_scale * channel_scale).astype("bfloat16")
