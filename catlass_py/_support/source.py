"""Where in a program something was asked for."""

from __future__ import annotations

import linecache
import os
import sys
import traceback
import warnings
from types import FrameType
from typing import NamedTuple

from catlass_py.errors import CatlassError

_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep


class SourceLine(NamedTuple):
    filename: str
    lineno: int

    @classmethod
    def of(cls, frame: FrameType) -> SourceLine:
        return cls(frame.f_code.co_filename, frame.f_lineno)

    @property
    def text(self) -> str:
        return linecache.getline(self.filename, self.lineno).strip()

    def __str__(self) -> str:
        place = f"{self.filename}:{self.lineno}"
        return f"{place} (`{self.text}`)" if self.text else place


def _first_user_frame(frame: FrameType) -> FrameType:
    """The innermost frame outside this library and torch, from `frame` outward."""
    while (
        frame.f_code.co_filename.startswith(_PACKAGE_FOLDER)
        or frame.f_globals.get("__name__", "").startswith("torch.")
    ) and (caller := frame.f_back):
        frame = caller
    return frame


def is_own_file(filename: str) -> bool:
    """Whether a source file belongs to this library."""
    return filename.startswith(_PACKAGE_FOLDER)


def user_line() -> SourceLine:
    """The line outside this library that led to the current call."""
    frame = _first_user_frame(sys._getframe(1))
    # Every operation of a fused function asks, and the named tuple's own `__new__` is slow.
    return tuple.__new__(SourceLine, (frame.f_code.co_filename, frame.f_lineno))


def user_globals() -> dict[str, object]:
    """The globals of the module that holds that line."""
    return _first_user_frame(sys._getframe(1)).f_globals


def refusal(kind: type[CatlassError], problem: str, mend: str = "") -> CatlassError:
    """An error that points at the user's line."""
    line = user_line()
    return kind(f"{problem}, at {line}. {mend}".rstrip(), line=line)


def warn_user(warning: Warning) -> None:
    """Issue a warning that points at the user's line."""
    here = sys._getframe()
    frames = [frame for frame, _ in traceback.walk_stack(here)]
    warnings.warn(warning, stacklevel=frames.index(_first_user_frame(here)) + 1)
