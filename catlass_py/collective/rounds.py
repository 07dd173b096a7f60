"""How a rank's rows are cut into rounds: equal head tiles, then at most one shorter tail."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import attrs

from catlass_py._support.integers import ceil_div, round_up
from catlass_py._support.limits import MAX_EXTENT, MAX_ROUNDS
from catlass_py._support.text import counted
from catlass_py._support.validate import warn_unused, whole_number
from catlass_py.device.cube import FRACTAL
from catlass_py.errors import ArgumentError, ScheduleError


def _number(least: int, **default: Any) -> Any:
    def convert(value: object) -> int:
        return whole_number("A count or a height of Rounds", value, least=least, most=MAX_EXTENT)

    return attrs.field(converter=convert, **default)


@attrs.frozen
class Rounds:
    """`head_count` rounds of `head_rows` rows each, then `tail_count` rounds of `tail_rows`.

    The four are upstream's splitAxisTileCnt, splitAxisTileSize, splitAxisTailCnt and
    splitAxisTailSize. They cut the M / ranks rows that one rank exchanges with each peer. Any
    numbers can be written down here: an operator or `check_design` refuses the illegal forms.
    """

    head_count: int = _number(0)
    head_rows: int = _number(1)
    tail_count: int = _number(0, default=0)
    tail_rows: int = _number(0, default=0)
    padded: bool | None = attrs.field(default=None, kw_only=True)
    """Whether the multiply sees the tail rounded up; by default only if 16 does not divide it."""

    @padded.validator
    def _check_padded(self, _: object, padded: object) -> None:
        if padded is not None and not isinstance(padded, bool):
            raise ArgumentError(f"padded must be True, False or None, got {padded!r}.")

    @classmethod
    def of_height(cls, rows: int, height: int) -> Rounds:
        """As many rounds of `height` as fit into `rows`, and the rest as one tail."""
        rows, height = whole_number("rows", rows, least=1), whole_number("height", height, least=1)
        count, rest = divmod(rows, height)
        return cls(count, height, int(rest > 0), rest)

    @classmethod
    def without_tail(cls, rows: int, height: int) -> Rounds:
        """The fewest equal rounds of about 16 to `height` rows, or else a single round."""
        rows, height = whole_number("rows", rows, least=1), whole_number("height", height, least=1)
        counts = range(ceil_div(rows, height), min(ceil_div(rows, FRACTAL), MAX_ROUNDS) + 1)
        count = next((count for count in counts if rows % count == 0), 1)
        return cls(count, rows // count)

    @property
    def count(self) -> int:
        """The number of rounds."""
        return self.head_count + self.tail_count

    @property
    def rows(self) -> int:
        """The rows of all rounds."""
        return self.head_count * self.head_rows + self.tail_count * self.tail_rows

    def __str__(self) -> str:
        heads = f"{self.head_count} x {counted(self.head_rows, 'row')}"
        form = {None: "", False: "direct ", True: "padded "}[self.padded]
        tails = f"{counted(self.tail_count, f'{form}tail')} of {self.tail_rows}"
        return f"{heads} + {tails}" if self.tail_count else heads


def rows_of(rounds: Rounds, index: int) -> range:
    """The rows of a round where the receiver puts them: after those of the earlier rounds."""
    heads = min(index, rounds.head_count)
    start = heads * rounds.head_rows + (index - heads) * rounds.tail_rows
    return range(
        start, start + (rounds.tail_rows if heads == rounds.head_count else rounds.head_rows)
    )


def first_row_sent(rounds: Rounds, index: int) -> int:
    """Where the sender reads a round. Only the legal forms make it agree with `rows_of`."""
    return index * max(rounds.head_rows, rounds.tail_rows)


def count_of(rounds: int | Rounds) -> int:
    """How many rounds a caller asks for."""
    if isinstance(rounds, Rounds):
        return whole_number("The number of rounds", rounds.count, most=MAX_ROUNDS)
    if isinstance(rounds, (tuple, list)):
        raise ArgumentError(
            f"rounds must be a number or a Rounds(head_count, head_rows, tail_count, tail_rows), "
            f"got {rounds!r}."
        )
    return whole_number("rounds", rounds, least=1, most=MAX_ROUNDS)


def as_rounds(rounds: int | Rounds, rows: int) -> Rounds:
    """A legal cut of `rows`, with `padded` decided."""
    count = count_of(rounds)
    if not isinstance(rounds, Rounds):
        rounds = _cut(rows, count)
    if rounds.tail_count and rounds.tail_rows == rounds.head_rows and not rounds.padded:
        rounds = Rounds(rounds.count, rounds.head_rows)
    _check_form(rounds, rows)
    if not rounds.tail_count:
        if rounds.tail_rows or rounds.padded:
            warn_unused("The tail's height or padding", "the rounds have a tail_count of 0.")
        return Rounds(rounds.head_count, rounds.head_rows)
    return attrs.evolve(rounds, padded=rounds.padded or rounds.tail_rows % FRACTAL > 0)


def legal_cuts(rows: int, most: int) -> Iterator[Rounds]:
    """One cut for each number of rounds up to `most` that has any."""
    for count in range(1, most + 1):
        with contextlib.suppress(ScheduleError):
            yield as_rounds(count, rows)


def _cut(rows: int, count: int) -> Rounds:
    if rows % count == 0:
        return Rounds(count, rows // count)
    least = ceil_div(rows, count)
    for height in (round_up(least, FRACTAL), least):
        if (tail := rows - (count - 1) * height) > 0:
            return Rounds(count - 1, height, 1, tail)
    raise ScheduleError(
        f"{counted(rows, 'row')} a rank cannot be cut into {count} rounds with at most one short "
        f"tail. Use rounds={ceil_div(rows, least)}.",
        rule="round_cover",
    )


def _check_form(rounds: Rounds, rows: int) -> None:
    head, tail = rounds.head_rows, rounds.tail_rows if rounds.tail_count else 0
    if rounds.rows != rows or (rounds.tail_count and not tail):
        rule = "round_cover"
        fault = f"must cover the {rows} rows of a rank once, with no empty round, not {rounds.rows}"
    elif tail > head:
        rule = "long_tail"
        fault = f"have a tail longer than the head, so the sender would step by {tail}, not {head}"
    elif rounds.tail_count > 1:
        rule = "several_tails"
        second = rounds.head_count + 1
        fault = (
            f"have several short tails, so round {second} would be read from row "
            f"{first_row_sent(rounds, second)} and land on row {rows_of(rounds, second).start}"
        )
    elif rounds.padded is False and tail % FRACTAL:
        rule = "tail_alignment"
        fault = f"have a direct tail that is no multiple of {FRACTAL}, so it must be padded"
    else:
        return
    raise ScheduleError(
        f"The rounds ({rounds}) {fault}. Rounds.of_height({rows}, {head}) is a legal cut.",
        rule=rule,
        rounds=rounds,
        rows=rows,
    )
