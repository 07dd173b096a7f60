"""`FILE:NAME`, which names a user's code in Python or C++."""

from __future__ import annotations

import re

_CPP_REFERENCE = re.compile(
    r"(.+?\.(?:h|hh|hpp|hxx|cuh|inc|inl|cc|cpp|cxx|asc))(?::([^/\\]*))?", re.IGNORECASE
)


def split_reference(reference: str) -> tuple[str, str]:
    """The file and the name. A C++ name may hold colons, and so may any path."""
    if found := _CPP_REFERENCE.fullmatch(reference):
        return found[1], found[2] or ""
    filename, _, name = reference.rpartition(":")
    return filename, name


def is_cpp(reference: str) -> bool:
    """Whether the file of `FILE:NAME` is C++, by its suffix."""
    return _CPP_REFERENCE.fullmatch(reference) is not None
