"""Which scheduler and tile suit a shape, and why: estimates, comparison, search and pictures."""

from catlass_py.cost.estimate import Estimate
from catlass_py.tuning.estimates import estimate
from catlass_py.tuning.pictures import plot_comparison, plot_tile_map, plot_timeline
from catlass_py.tuning.ranking import compare
from catlass_py.tuning.search import tune
from catlass_py.tuning.trace import write_trace

__all__ = [
    "Estimate",
    "compare",
    "estimate",
    "plot_comparison",
    "plot_tile_map",
    "plot_timeline",
    "tune",
    "write_trace",
]
