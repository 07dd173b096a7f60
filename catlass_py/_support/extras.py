"""Optional dependencies, loaded only when a feature needs them."""

from __future__ import annotations

import importlib
import importlib.util
from types import ModuleType

from catlass_py.errors import UnsupportedError


class MissingExtraError(UnsupportedError, ImportError):
    """A feature needs an extra that is not installed."""


def is_installed(package: str) -> bool:
    """Whether a top-level package can be imported, without importing it."""
    return importlib.util.find_spec(package) is not None


def require(module: str, *, extra: str, feature: str) -> ModuleType:
    """Import `module`, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{feature} needs {module.partition('.')[0]}, from the {extra!r} extra. "
            f'In a clone of catlass_py, run: pip install ".[{extra}]"',
            extra=extra,
        ) from error
