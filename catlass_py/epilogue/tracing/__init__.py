"""Turns a Python function into an epilogue graph.

`capture` runs the function and keeps its expressions, `layout` fits them to a matmul, `legalise`
turns them into a chip's ops and casts, and `placement` makes nodes of those. `capture` and
`legalise` know nothing of matmul.
"""

from catlass_py.epilogue.tracing.fused import FusedFunction, fuse

__all__ = ["FusedFunction", "fuse"]
