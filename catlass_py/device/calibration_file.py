"""The file that `catlass-py calibrate` writes: what was fitted, and the timings behind it."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from catlass_py._support.limits import MAX_TABLE_BYTES
from catlass_py._support.validate import whole_number
from catlass_py.errors import ArgumentError

Named: TypeAlias = tuple[tuple[str, float], ...]

_FORMAT = "catlass-py calibration"
_VERSION = 1
_LEAST, _MOST = 1e-9, 1e9


class CalibrationFile(NamedTuple):
    """`chip`, `clock_mhz`, `constants` and `baseline` become those of an `Arch`."""

    chip: str
    clock_mhz: int
    constants: Named
    baseline: Named
    timings: Sequence[Mapping[str, Any]]

    def __str__(self) -> str:
        """JSON, with a line for each constant and each timing."""
        baseline = dict(self.baseline)
        head = {
            "format": _FORMAT,
            "version": _VERSION,
            "chip": self.chip,
            "clock_mhz": self.clock_mhz,
        }
        constants = ",".join(
            f"\n  {json.dumps(name)}: {json.dumps({'value': value, 'baseline': baseline[name]})}"
            for name, value in self.constants
        )
        timings = ",".join(f"\n  {json.dumps(each)}" for each in self.timings)
        return (
            f'{json.dumps(head)[:-1]},\n "constants": {{{constants}}},\n "timings": [{timings}]}}\n'
        )


def is_calibration(name: object) -> bool:
    """Whether this is meant as the path of such a file."""
    return isinstance(name, str | os.PathLike) and str(name).lower().endswith(".json")


def read_calibration(path: str | os.PathLike[str]) -> CalibrationFile:
    try:
        with Path(path).open("rb") as stream:
            data = stream.read(MAX_TABLE_BYTES + 1)
    except OSError as error:
        raise ArgumentError(f"Cannot read the calibration {path}: {error.strerror}.") from None
    try:
        if len(data) > MAX_TABLE_BYTES:
            raise ValueError(f"it is past the limit of {MAX_TABLE_BYTES} bytes")
        record = json.loads(data)
        if not isinstance(record, dict) or record.get("format") != _FORMAT:
            raise ValueError(f"its format is not {_FORMAT!r}")
        if (version := whole_number("version", record["version"], least=1)) <= _VERSION:
            return _from_record(record)
    except (
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        RecursionError,
        ArgumentError,
    ) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ArgumentError(
            f"{path} is not as `catlass-py calibrate` writes it: {cause}."
        ) from None
    raise ArgumentError(
        f"{path} has version {version}, and this catlass_py reads up to {_VERSION}. Upgrade it."
    )


def _from_record(record: Mapping[str, Any]) -> CalibrationFile:
    def named(key: str) -> Named:
        return tuple((name, _amount(name, each[key])) for name, each in record["constants"].items())

    clock_mhz = whole_number("clock_mhz", record["clock_mhz"], least=1, most=int(_MOST))
    return CalibrationFile(
        str(record["chip"]), clock_mhz, named("value"), named("baseline"), list(record["timings"])
    )


def _amount(name: str, value: Any) -> float:
    if type(value) not in (int, float) or not _LEAST <= value <= _MOST:
        raise ValueError(f"{name} must be a number from {_LEAST:g} to {_MOST:g}, got {value!r}")
    return float(value)
