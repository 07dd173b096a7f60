"""The `catlass-py` command."""

from catlass_py.cli.entry import main

__all__ = ["main"]
