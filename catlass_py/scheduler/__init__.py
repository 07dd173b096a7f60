"""Block schedulers: which core computes which piece of the output, and in what order."""

from catlass_py.scheduler.base import BlockCoord, BlockScheduler, ConfiguredScheduler
from catlass_py.scheduler.k_split import SplitKScheduler, StreamKScheduler
from catlass_py.scheduler.planning import make_schedule
from catlass_py.scheduler.problem import Problem
from catlass_py.scheduler.schedule import Schedule, Tile
from catlass_py.scheduler.snake import GroupSplitMScheduler, SwatScheduler
from catlass_py.scheduler.swizzle import (
    ColumnMajorScheduler,
    GroupedSliceMScheduler,
    IdentitySwizzleScheduler,
    RowMajorScheduler,
)

__all__ = [
    "BlockCoord",
    "BlockScheduler",
    "ColumnMajorScheduler",
    "ConfiguredScheduler",
    "GroupSplitMScheduler",
    "GroupedSliceMScheduler",
    "IdentitySwizzleScheduler",
    "Problem",
    "RowMajorScheduler",
    "Schedule",
    "SplitKScheduler",
    "StreamKScheduler",
    "SwatScheduler",
    "Tile",
    "make_schedule",
]
