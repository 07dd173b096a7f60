"""Turns a Python function into an epilogue graph.

`language` runs the function and keeps its expressions, `chip` turns them into one chip's ops and
casts, and `matmul` fits them to a matmul and makes nodes of them. The first two know nothing of
matmul.
"""

from catlass_py.epilogue.tracing.fused import FusedFunction, fuse

__all__ = ["FusedFunction", "fuse"]
