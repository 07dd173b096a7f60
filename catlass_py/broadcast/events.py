"""The events between the load, vector and store units: placing them, and checking them."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Sequence
from types import MappingProxyType

import attrs

from catlass_py.broadcast.profiles import UNITS, Profile
from catlass_py.broadcast.steps import Step
from catlass_py.device.ordering import AccessLog, Pipe, Race
from catlass_py.device.regions import Region
from catlass_py.errors import ScheduleError

MUTEX = "mutex"
_UNIT_OF = MappingProxyType(dict(zip(("load", "compute", "store"), UNITS, strict=True)))


class Units:
    """The pipes of one core, each of which keeps its own steps in order."""

    def __init__(self, profile: Profile, core: str = "") -> None:
        own = {unit: Pipe(unit, core, in_order=True) for unit in profile.assumed("exec_units")}
        self.pipes = {unit: own.get(unit, own["V"]) for unit in UNITS}
        self._has_mutex = profile.assumed("sync_primitive") == MUTEX
        self.events = {self.event(*pair): pair for pair in itertools.permutations(own.values(), 2)}

    def pipe(self, step: Step) -> Pipe:
        return self.pipes[_UNIT_OF[step.kind]]

    def event(self, source: Pipe, target: Pipe) -> str:
        return MUTEX if self._has_mutex else f"{source.name}_{target.name}"

    def wait(self, events: Iterable[str], pipe: Pipe) -> None:
        """Before a step of `pipe`. A set is waited for at once, so one event id serves them all."""
        for event in events:
            pairs = (
                [(x, pipe) for x in self.pipes.values()] if event == MUTEX else [self.events[event]]
            )
            for source, target in pairs:
                if source is not target:
                    target.acquire(source.release())


def _access(log: AccessLog, pipe: Pipe, step: Step, label: object, buffer_bytes: int) -> None:
    operation = pipe.begin(label)
    for buffer in step.reads.values():
        log.read(operation, Region(buffer * buffer_bytes, buffer_bytes))
    for buffer in step.writes.values():
        log.write(operation, Region(buffer * buffer_bytes, buffer_bytes))


def with_events(steps: Sequence[Step], profile: Profile) -> tuple[Step, ...]:
    """The steps with an event wherever the ordering checker would otherwise find a race."""
    races: list[Race] = []
    units, log = Units(profile), AccessLog("UB", races.append)
    # A tile ends with a store that follows all its other work, so the next need only wait for that.
    first, last = units.pipe(steps[0]), units.pipe(steps[-1])
    waits = [[] if first is last else [units.event(last, first)]] + [[] for _ in steps[1:]]
    for number, step in enumerate(steps):
        pipe = units.pipe(step)
        _access(log, pipe, step, number, 1)
        # The event from the latest of the steps may well cover the earlier ones.
        racing = sorted((race.first.operation for race in races), key=operator.attrgetter("label"))
        for earlier in reversed(racing):
            if not pipe.follows(earlier):
                waits[number].append(units.event(earlier.pipe, pipe))
                units.wait(waits[number][-1:], pipe)
        races.clear()
    return tuple(attrs.evolve(step, waits=own) for step, own in zip(steps, waits, strict=True))


def check_events(
    steps: Sequence[Step], labels: Sequence[str], profile: Profile, buffer_bytes: int
) -> None:
    """Raise a `HazardError` for a race within a tile, or with the tile before."""
    units, log = Units(profile), AccessLog("UB")
    for number, step in enumerate(steps):
        if unknown := [event for event in step.waits if event not in units.events]:
            raise ScheduleError(
                f"Step {number} waits for {unknown[0]!r}, which the profile {profile} lacks. "
                f"Its events are: {', '.join(units.events) or 'none'}.",
                step=number,
            )
    # What one tile leaves open may be closed only in the next, and be met in the one after.
    for tile in range(3):
        for step, label in zip(steps, labels, strict=True):
            units.wait(step.waits, units.pipe(step))
            _access(log, units.pipe(step), step, f"{label} of tile {tile}", buffer_bytes)
