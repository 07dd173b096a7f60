"""The home of `tla.vec.func`."""

from catlass_py.tla.ops.regions import func

__all__ = ["func"]
