"""Round modes, and which of them each chip offers for a pair of types."""

from __future__ import annotations

import enum

from catlass_py._support.validate import one_of


class RoundMode(enum.Enum):
    """How a cast rounds: AscendC's `CAST_NONE`, `CAST_RINT` and so on."""

    NONE = "none"
    """Ties to even where precision is lost; the identity on equal types."""
    RINT = "rint"
    """Nearest, ties to even."""
    FLOOR = "floor"
    CEIL = "ceil"
    ROUND = "round"
    """Nearest, ties away from zero."""
    TRUNC = "trunc"
    ODD = "odd"
    """Truncate, then set the last kept bit if anything was lost."""


def as_round_mode(mode: RoundMode | str) -> RoundMode:
    if isinstance(mode, RoundMode):
        return mode
    name = mode.lower().removeprefix("cast_") if isinstance(mode, str) else mode
    return RoundMode(one_of("round mode", name, [known.value for known in RoundMode]))
