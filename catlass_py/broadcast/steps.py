"""The steps of one tile, and the proof that they compute the function."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import attrs

from catlass_py._support.limits import MAX_NODES
from catlass_py._support.validate import did_you_mean, one_of, whole_number
from catlass_py.broadcast.dataflow import Dataflow, Value
from catlass_py.broadcast.fusion import can_chain, fusions
from catlass_py.broadcast.profiles import Profile
from catlass_py.errors import ArgumentError, ScheduleError

CHAIN = "chain"


def _as_kind(kind: str) -> str:
    return one_of("kind of step", kind, ("load", "compute", "store"))


def _as_buffers(buffers: Mapping[str, int]) -> Mapping[str, int]:
    if not isinstance(buffers, Mapping):
        raise ArgumentError(f"A step maps values to buffers, as in {{'x': 0}}; got {buffers!r}.")
    return {
        name: whole_number(f"The buffer of {name}", number, most=MAX_NODES)
        for name, number in buffers.items()
    }


def _as_waits(waits: Iterable[str]) -> tuple[str, ...]:
    return (waits,) if isinstance(waits, str) else tuple(waits)


@attrs.frozen
class Step:
    """A `load`, a `compute` or a `store` of one tile. Values go by the names that a plan prints."""

    kind: str = attrs.field(converter=_as_kind)
    reads: Mapping[str, int] = attrs.field(factory=dict, converter=_as_buffers, hash=False)
    """The buffer of each value that it reads."""
    writes: Mapping[str, int] = attrs.field(factory=dict, converter=_as_buffers, hash=False)
    """The buffer of each value that it writes. A compute does all that lies between the two."""
    waits: tuple[str, ...] = attrs.field(default=(), converter=_as_waits)
    """The events, such as `MTE2_V`, that are set and then waited for just before it."""


class Work(NamedTuple):
    """What a step does."""

    operations: tuple[Value, ...]
    form: str | None
    """`CHAIN`, or the name of a fused instruction; None for anything plain."""
    text: str


def buffer_count(steps: Iterable[Step]) -> int:
    return 1 + max(max((*step.reads.values(), *step.writes.values())) for step in steps)


def check_steps(steps: Sequence[Step], flow: Dataflow, profile: Profile) -> tuple[Work, ...]:
    """The work of each step. The profile must allow it, and each read must find its value."""
    held: dict[int, str] = {}
    work = []
    for number, step in enumerate(steps):
        try:
            _check_buffers(step, flow, held)
            work.append(_work(step, flow, profile))
        except ScheduleError as error:
            raise ScheduleError(f"Step {number}, a {step.kind}, {error}", step=number) from None
        held |= {buffer: name for name, buffer in step.writes.items()}
    stored = {name for step in steps if step.kind == "store" for name in step.reads}
    for output, name in zip(flow.output_names, flow.outputs, strict=True):
        if name not in stored:
            raise ScheduleError(f"No step stores {name}, so {output} is never written.", name=name)
    return tuple(work)


def _check_buffers(step: Step, flow: Dataflow, held: Mapping[int, str]) -> None:
    for name in (*step.reads, *step.writes):
        if name not in flow.values:
            hint = did_you_mean(name, flow.values) or " A printed plan shows the names."
            raise ScheduleError(f"names {name!r}, which is no value of the function.{hint}")
    for name, buffer in step.reads.items():
        if held.get(buffer) != name:
            found = held.get(buffer, "nothing yet")
            raise ScheduleError(f"reads {name} from buffer {buffer}, which holds {found}.")
    if len(set(step.writes.values())) < len(step.writes):
        raise ScheduleError("writes two values to one buffer.")


def _work(step: Step, flow: Dataflow, profile: Profile) -> Work:
    if step.kind == "compute":
        return _computation(step, flow, profile)
    if step.kind == "load":
        name = _only(step.writes)
        if name is None or step.reads or not flow.values[name].is_input:
            raise ScheduleError("must write one input, and read no buffer.")
        return Work((), None, f"load {name}")
    name = _only(step.reads)
    if name not in flow.outputs or step.writes:
        raise ScheduleError("must read one value that the function returns, and write no buffer.")
    pairs = zip(flow.output_names, flow.outputs, strict=True)
    return Work((), None, f"store {name} to {', '.join(out for out, x in pairs if x == name)}")


def _only(buffers: Mapping[str, int]) -> str | None:
    return next(iter(buffers)) if len(buffers) == 1 else None


def _computation(step: Step, flow: Dataflow, profile: Profile) -> Work:
    if not step.writes or step.writes.keys() & step.reads.keys():
        raise ScheduleError("must write a value, and none that it reads.")
    members = tuple(flow.between(step.reads, list(step.writes)))
    if missing := [value.name for value in members if value.is_input]:
        raise ScheduleError(f"needs the input {missing[0]}, but does not read it.")
    form = _form(step, members, flow, profile)
    text = "; ".join(map(str, members))
    return Work(members, form, f"{form}: {text}" if form else text)


def _form(step: Step, members: Sequence[Value], flow: Dataflow, profile: Profile) -> str | None:
    names = tuple(value.name for value in members)
    targets = set(step.writes.values())
    overwritten = next((name for name, at in step.reads.items() if at in targets), None)
    for fusion in fusions(flow, members[-1], profile) if len(step.writes) == 1 else ():
        if (fusion.members, fusion.overwrites) == (names, overwritten):
            return fusion.instruction
    is_single = len(members) == 1
    in_place = is_single and flow.casts_in_place(members[0], profile)
    if overwritten is not None and not in_place:
        raise ScheduleError(
            f"writes over its source {overwritten}, which takes a fused instruction or a cast in "
            f"place that does not widen. The profile {profile} has none for {', '.join(names)}: "
            "use another buffer."
        )
    if not is_single and not can_chain(members, profile):
        raise ScheduleError(
            f"makes {', '.join(names)} at once, which the profile {profile} allows in no "
            "register chain. Cut it into shorter steps, with each cast on its own."
        )
    return None if is_single else CHAIN
