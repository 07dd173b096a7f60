"""The errors that programs written for the device name."""

from catlass_py.errors import ArgumentError, BudgetError, CatlassError


class TlaCoreAPIError(ArgumentError):
    """A kernel breaks a rule of the language. It is a `TypeError` and a `ValueError` too."""


class TlaExecutionError(CatlassError, RuntimeError):
    """A launch cannot start. Hosts also raise it themselves."""


class LaunchBudgetError(BudgetError, TlaExecutionError):
    """A launch asks for more UB than a kernel gets."""


class DSLOptimizationWarning(UserWarning):
    """A `range_constexpr` loop is so long that `range` would serve better."""
