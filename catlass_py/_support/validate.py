"""Checks of plain arguments, with errors that name the mend."""

from __future__ import annotations

import difflib
import numbers
from collections.abc import Collection, Iterable
from typing import TypeVar

import numpy as np

from catlass_py._support.source import warn_user
from catlass_py.errors import ArgumentError, UnusedInputWarning

Choice = TypeVar("Choice", bound=str)


def did_you_mean(given: object, known: Iterable[str]) -> str:
    """A sentence with a leading space that names the nearest known name, or nothing."""
    by_lower = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(str(given)[:100].lower(), by_lower, n=1)
    return f" Did you mean {by_lower[nearest[0]]!r}?" if nearest else ""


def unknown_name(what: str, given: object, known: Collection[str]) -> ArgumentError:
    """The error for a name that is not among `known`."""
    return ArgumentError(
        f"Unknown {what} {given!r}.{did_you_mean(given, known)} Choose from: {', '.join(known)}.",
        given=given,
        known=tuple(known),
    )


def warn_unused(what: str, why: str) -> None:
    """Say that something that the user gave changes nothing."""
    warn_user(UnusedInputWarning(f"{what} is not used: {why}"))


def one_of(what: str, given: object, known: Collection[Choice]) -> Choice:
    """The entry of `known` that `given` spells, in any case."""
    for name in known:
        if isinstance(given, str) and name.lower() == given.lower():
            return name
    raise unknown_name(what, given, known)


def whole_number(what: str, given: object, *, least: int = 0, most: int | None = None) -> int:
    """`given` as an int within the bounds. Booleans and floats are refused."""
    if isinstance(given, bool) or not isinstance(given, numbers.Integral):
        raise ArgumentError(f"{what} must be a whole number, got {given!r}.", given=given)
    number = int(given)
    if number < least:
        raise ArgumentError(f"{what} must be at least {least}, got {number}.", given=number)
    if most is not None and number > most:
        raise ArgumentError(f"{what} is {number}, past the limit of {most}.", given=number)
    return number


def flag(what: str, given: object) -> bool:
    """`given` as a bool. Nothing else passes for one, since the string "no" would be true."""
    if not isinstance(given, bool | np.bool_):
        raise ArgumentError(f"{what} must be True or False, got {given!r}.", given=given)
    return bool(given)


def optional_flag(what: str, given: object) -> bool | None:
    """`given` as a bool, or None."""
    if not (given is None or isinstance(given, bool | np.bool_)):
        raise ArgumentError(f"{what} must be True, False or None, got {given!r}.", given=given)
    return None if given is None else bool(given)
