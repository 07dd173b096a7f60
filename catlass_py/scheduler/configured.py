"""The module under which earlier pickles name `ConfiguredScheduler`."""

from catlass_py.scheduler.base import ConfiguredScheduler

__all__ = ["ConfiguredScheduler"]
