"""What a designer states about their own kernel, held against what the shapes imply."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from catlass_py._support.validate import unknown_name, whole_number
from catlass_py.collective.kernel import Kernel
from catlass_py.collective.kinds import ALL_GATHER
from catlass_py.collective.rules import Check
from catlass_py.device.formats import as_format
from catlass_py.errors import ArgumentError, DeadlockError

_NUMBERS = (
    "split_k_num",
    "total_jobs",
    "vectors_per_cube",
    "data_offset",
    "scale_offset",
    "counter_bytes",
    "schedule_mode",
)
_WORDS = ("input_axis", "output_axis", "entry_points", "tolerance", "nan_policy")
DECLARABLE = (*_WORDS, *_NUMBERS)
_DEADLOCKING_SCHEDULE_MODE = 1


def as_declared(declared: Mapping[str, object] | None) -> dict[str, int | str]:
    if declared is not None and not isinstance(declared, Mapping):
        raise ArgumentError(f"declared must map names to values, got {type(declared).__name__}.")
    taken: dict[str, int | str] = {}
    for name, value in (declared or {}).items():
        if name not in DECLARABLE:
            raise unknown_name("declaration", name, DECLARABLE)
        if name in _NUMBERS:
            taken[name] = whole_number(name, value)
        else:
            taken[name] = (
                " ".join(map(str, value)) if isinstance(value, (list, tuple)) else str(value)
            )
    return taken


def check_declared(kernel: Kernel, declared: Mapping[str, int | str]) -> Iterator[Check]:
    for name, (expected, why) in _implied(kernel).items():
        yield _compare(kernel, name, declared.get(name), expected, why)
    if "scale_offset" in declared and len(kernel.window) == 1:
        raise ArgumentError(
            "scale_offset is declared, but no scales travel in this kernel.", rule="scale_offset"
        )
    yield _counters(kernel, declared)
    yield _schedule_mode(declared.get("schedule_mode"))
    yield _entry_points(kernel, declared.get("entry_points"))
    for name, need in (("tolerance", "a tolerance"), ("nan_policy", "what NaN and Inf must do")):
        if name in declared:
            yield Check(name, "ok", f"stated as {declared[name]}")
        else:
            yield Check(name, "open", f"state {need}")


def _implied(kernel: Kernel) -> dict[str, tuple[int | str, str]]:
    operator, (first, *scales) = kernel.operator, kernel.window
    jobs = "job 0 meets every rank" if operator.computes_first else "each job meets one rank"
    return {
        "input_axis": (operator.input_axis, "how A is spread over the ranks"),
        "output_axis": (operator.output_axis, "how the result is spread"),
        "split_k_num": (kernel.split_k_num, f"parts summed in L0C under {kernel.accumulate}"),
        "total_jobs": (kernel.total_jobs, jobs),
        "vectors_per_cube": (1, "a flag joins one AIC to one AIV"),
        "data_offset": (first.offset, "host, sender and reader must agree"),
        **({"scale_offset": (scales[0].offset, "the scales follow the data")} if scales else {}),
    }


def _compare(
    kernel: Kernel, name: str, given: int | str | None, expected: int | str, why: str
) -> Check:
    if given is None:
        return Check(name, "open", f"must be {expected}: {why}")
    allowed = {str(expected).lower()}
    if name == "output_axis" and kernel.operator is ALL_GATHER:
        allowed.add("n")  # Each rank's own B may be columns of one large B.
    if str(given).lower() not in allowed:
        raise ArgumentError(
            f"{name} is declared as {given!r}, but {kernel.operator.name} on {kernel.ranks} ranks "
            f"needs {expected!r}: {why}.",
            rule=name,
            expected=expected,
            got=given,
        )
    return Check(name, "ok", f"{given}: {why}")


def _counters(kernel: Kernel, declared: Mapping[str, int | str]) -> Check:
    offset = kernel.window_offset
    if "counter_bytes" not in declared:
        room = f"must fit the window's first {offset} bytes" if offset else "need their own area"
        return Check("counter_bytes", "open", f"the barrier counters {room}")
    if (size := int(declared["counter_bytes"])) > offset:
        raise ArgumentError(
            f"The barrier counters take the window's first {size} bytes, but its "
            f"{kernel.window[0].name} region starts at {offset}. The overlap breaks "
            f"synchronisation even if the numbers pass: set window_offset to {size}.",
            rule="counter_bytes",
        )
    return Check("counter_bytes", "ok", f"{size} bytes end before the first region, at {offset}")


def _schedule_mode(mode: int | str | None) -> Check:
    if mode == _DEADLOCKING_SCHEDULE_MODE:
        raise DeadlockError(
            f"schedule_mode {mode} deadlocks a fused kernel. Use mode 0.", rule="schedule_mode"
        )
    if mode is None:
        return Check("schedule_mode", "open", f"must not be {_DEADLOCKING_SCHEDULE_MODE}")
    return Check("schedule_mode", "ok", str(mode))


def _entry_points(kernel: Kernel, listed: int | str | None) -> Check:
    pairing = kernel.operands.a, kernel.operands.b
    name = "/".join(map(str, pairing))
    if listed is None:
        return Check("entry_points", "open", f"{name} needs its own entry point")
    pairs = [
        tuple(map(as_format, each.split("/"))) for each in str(listed).replace(",", " ").split()
    ]
    if pairing not in [pair * 2 if len(pair) == 1 else pair for pair in pairs]:
        raise ArgumentError(
            f"The pairing {name} has no entry point among the declared ones ({listed!r}).",
            rule="entry_points",
        )
    return Check("entry_points", "ok", f"{name} has one")
