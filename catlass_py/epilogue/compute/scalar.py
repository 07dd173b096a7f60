"""A number that an op takes from the call."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from catlass_py.device.formats import Number
from catlass_py.errors import ArgumentError


def check_name(_: object, __: object, name: Any) -> None:
    if not isinstance(name, str) or not name:
        raise ArgumentError(f"A name must be a non-empty string, got {name!r}.")


@attrs.frozen
class Scalar:
    """Stands in a field of an op for the call's argument `name`: `ops.Muls(Scalar("alpha"))`.

    A new value never compiles again.
    """

    name: str = attrs.field(validator=check_name)

    @property
    def names(self) -> tuple[str, ...]:
        """The arguments that it depends on."""
        return (self.name,)

    def evaluate(self, values: Mapping[str, Number]) -> Number:
        """Its value, given those of `names`."""
        return values[self.name]

    def __str__(self) -> str:
        return self.name
