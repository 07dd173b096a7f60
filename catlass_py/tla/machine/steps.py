"""The operations of a kernel, as its reports name them."""

from __future__ import annotations

from typing import cast

import attrs

from catlass_py._support.source import SourceLine
from catlass_py.device.ordering import Access, Operation


@attrs.define(eq=False)
class Step:
    """An operation of a kernel. `serial` is its place in the program order of its core."""

    name: str
    line: SourceLine
    serial: int = 0

    def __str__(self) -> str:
        return f"{self.name} at {self.line}"


def step_of(operation: Operation) -> Step:
    return cast(Step, operation.label)


def is_issued_after(access: Access, operation: Operation) -> bool:
    """Whether `access` is a scalar read that its core had made before it issued `operation`."""
    earlier = access.operation
    return (
        not access.writes
        and (earlier.pipe.name, earlier.pipe.core) == ("SCALAR", operation.pipe.core)
        and step_of(earlier).serial < step_of(operation).serial
    )
