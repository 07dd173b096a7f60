"""The allocator that programs for earlier releases use."""

from catlass_py.tla.ops.buffers import LocalmemAllocator

__all__ = ["LocalmemAllocator"]
