"""The built-in schedulers by name, and the one way to take a scheduler from a caller."""

from __future__ import annotations

import re
from types import MappingProxyType
from typing import TypeAlias

from catlass_py._support.validate import unknown_name
from catlass_py.errors import ArgumentError
from catlass_py.scheduler.base import BlockScheduler, ConfiguredScheduler
from catlass_py.scheduler.k_split import SplitKScheduler, StreamKScheduler
from catlass_py.scheduler.snake import GroupSplitMScheduler, SwatScheduler
from catlass_py.scheduler.swizzle import (
    ColumnMajorScheduler,
    GroupedSliceMScheduler,
    IdentitySwizzleScheduler,
    RowMajorScheduler,
)

SchedulerLike: TypeAlias = str | type[BlockScheduler] | ConfiguredScheduler

_VARIANTS: tuple[type[BlockScheduler], ...] = (
    SwatScheduler,
    GroupSplitMScheduler,
    IdentitySwizzleScheduler,
    GroupedSliceMScheduler,
    SplitKScheduler,
    StreamKScheduler,
    RowMajorScheduler,
    ColumnMajorScheduler,
)
SCHEDULERS = MappingProxyType({variant.name: variant for variant in _VARIANTS})


def _spelling(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower()).removesuffix("scheduler")


_BY_SPELLING = MappingProxyType({_spelling(name): cls for name, cls in SCHEDULERS.items()})


def is_built_in(cls: type[BlockScheduler]) -> bool:
    """False for a subclass too, which may walk differently."""
    return SCHEDULERS.get(cls.name) is cls


def as_scheduler(scheduler: SchedulerLike) -> ConfiguredScheduler:
    """A configured scheduler from a name in any case, a class, or one already configured."""
    if isinstance(scheduler, ConfiguredScheduler):
        return scheduler
    if isinstance(scheduler, str):
        if _spelling(scheduler) not in _BY_SPELLING:
            raise unknown_name("scheduler", scheduler, SCHEDULERS)
        return ConfiguredScheduler(_BY_SPELLING[_spelling(scheduler)])
    if isinstance(scheduler, type) and issubclass(scheduler, BlockScheduler):
        return scheduler.configure()
    raise ArgumentError(
        'scheduler must be a name such as "swat", a subclass of BlockScheduler, or what its '
        f"configure() returns; got {scheduler!r}.",
        given=scheduler,
    )
