"""Checks for users' own ops, nodes and schedulers."""

from catlass_py.testing.schedulers import check_scheduler

__all__ = ["check_scheduler"]
