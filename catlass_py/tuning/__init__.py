"""Which scheduler and tile suit a shape, and why: a cost model, comparison, search and pictures."""

from catlass_py.tuning.estimates import Estimate, estimate

__all__ = ["Estimate", "estimate"]
