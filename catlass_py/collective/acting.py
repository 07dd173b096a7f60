"""Runs the programs of all cores of all ranks against the ordering checker."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, NoReturn, TypeAlias, cast

from catlass_py.collective.kernel import Kernel
from catlass_py.collective.protocol import (
    CUBE,
    SYNCHRONISING,
    VECTOR,
    Program,
    Protocol,
    Step,
    Work,
)
from catlass_py.collective.traffic import accesses_of
from catlass_py.device.ordering import AccessLog, Flag, Pipe, Race, join
from catlass_py.errors import ArgumentError, DeadlockError, HazardError

Omit: TypeAlias = Callable[[Step], object]
_Unit: TypeAlias = tuple[int, int, str]
"""Rank, core, and AIC or AIV."""


class _Block(NamedTuple):
    """Why a core cannot go on: it needs `what` from all of `awaited`."""

    step: Step
    what: str
    awaited: Sequence[_Unit]


def as_omit(omit: Omit | None) -> Omit | None:
    if omit is not None and not callable(omit):
        raise ArgumentError(
            f'omit must be a function of a step, as in lambda step: step.kind == "wait"; '
            f"got {omit!r}."
        )
    return omit


def act_out(
    protocol: Protocol,
    omit: Omit | None = None,
    perform: Callable[[Step, Work], None] | None = None,
) -> int:
    """Raise on a race, a hang or an unbalanced flag, or else give the number of omitted steps.

    `perform` moves the data, if there is any.
    """
    run = _Run(protocol.kernel, omit, perform)
    run.finish(protocol)
    return run.omitted


def check_omitted(omit: Omit | None, count: int) -> None:
    """A run that left nothing out must not pass for proof that a step is needless."""
    if omit and not count:
        raise ArgumentError(
            "omit met no step of the protocol, so the run shows nothing. Check what it asks of "
            "kind, rank, core, unit, round and flag."
        )


class _Run:
    def __init__(
        self, kernel: Kernel, omit: Omit | None, perform: Callable[[Step, Work], None] | None
    ) -> None:
        self._kernel, self._omit, self._perform = kernel, omit, perform
        self._pipes: dict[tuple[object, ...], Pipe] = {}
        self._logs: dict[tuple[int, str], AccessLog] = {}
        self._flags: dict[tuple[object, ...], tuple[Flag, deque[Step]]] = {}
        self._at_sync_all: list[list[int]] = [[] for _ in range(kernel.ranks)]
        self._blocked: dict[_Unit, _Block] = {}
        self._ready: deque[_Unit] = deque()
        self.omitted = 0

    def finish(self, protocol: Protocol) -> None:
        # Vector cores go first, so that a missing wait is met as the read that it should guard.
        running = {
            (rank, core, unit): self._follow(protocol.program(rank, core, unit))
            for unit in (VECTOR, CUBE)
            for rank in range(self._kernel.ranks)
            for core in range(self._kernel.cores)
        }
        self._ready.extend(running)
        while self._ready:
            unit = self._ready.popleft()
            if block := next(running[unit], None):
                self._blocked[unit] = block
        if self._blocked:
            self._raise_hang()
        for flag, sets in self._flags.values():
            if sets:
                _raise_unbalanced(flag, sets)

    def _follow(self, program: Program) -> Iterator[_Block]:
        for step, work in program:
            if step.kind not in SYNCHRONISING:
                self._access(step, work)
            elif self._omit and self._omit(step):
                self.omitted += 1
            else:
                yield from self._synchronise(step, work)

    def _pipe(self, *key: object) -> Pipe:
        return self._pipes.get(key) or self._pipes.setdefault(key, Pipe(str(key)))

    def _own_pipe(self, step: Step) -> Pipe:
        """The pipe on which a core waits and reads: MTE2 of a cube core, or a whole vector core."""
        return self._pipe(step.rank, step.core, step.unit)

    def _outgoing_pipe(self, step: Step) -> Pipe:
        """A cube core's FIX, or a vector core's link to its peer. It lags behind the core."""
        return self._pipe(step.rank, step.core, step.unit, "out")

    def _access(self, step: Step, work: Work) -> None:
        pipe = self._own_pipe(step)
        if step.kind in ("push", "store", "atomic_add"):
            pipe, issuer = self._outgoing_pipe(step), pipe
            pipe.acquire(issuer.release())
        if step.kind == "push":
            self._pipes["link", step.rank, work.rows[0].peer] = pipe
        operation = pipe.begin((step, work))
        for rank, memory, region, writes in accesses_of(self._kernel, step, work):
            if (log := self._logs.get((rank, memory))) is None:
                name = f"the {memory} of rank {rank}"
                log = self._logs[rank, memory] = AccessLog(name, _raise_race)
            (log.write if writes else log.read)(operation, region)
        if self._perform:
            self._perform(step, work)

    def _synchronise(self, step: Step, work: Work) -> Iterator[_Block]:
        own, rank, core = self._own_pipe(step), step.rank, step.core
        partner = rank, core, VECTOR if step.unit == CUBE else CUBE
        if step.kind == "set":
            source = self._outgoing_pipe(step) if step.unit == CUBE else own
            self._set(f"flag {step.flag}", (rank, core, step.unit), partner, step, source)
        elif step.kind == "wait":
            yield from self._wait(f"flag {step.flag}", partner, step)
        elif step.kind == "barrier":
            yield from self._meet(step, work.peers)
        elif step.kind == "sync_all":
            yield from self._sync_all(step)
        else:
            join((own, self._outgoing_pipe(step)))

    def _flag(self, name: str, setter: _Unit, waiter: _Unit) -> tuple[Flag, deque[Step]]:
        """A flag, and the steps that set it and still await their wait."""
        key = name, setter, waiter
        return self._flags.get(key) or self._flags.setdefault(key, (Flag(name), deque()))

    def _set(self, name: str, setter: _Unit, waiter: _Unit, step: Step, source: Pipe) -> None:
        flag, sets = self._flag(name, setter, waiter)
        flag.set(source)
        sets.append(step)
        if waiter in self._blocked and self._blocked[waiter][1:] == (name, [setter]):
            self._wake(waiter)

    def _wait(self, name: str, setter: _Unit, step: Step) -> Iterator[_Block]:
        flag, sets = self._flag(name, setter, (step.rank, step.core, step.unit))
        if not sets:
            yield _Block(step, name, [setter])
        flag.wait(self._own_pipe(step))
        sets.popleft()

    def _wake(self, unit: _Unit) -> None:
        del self._blocked[unit]
        self._ready.append(unit)

    def _meet(self, step: Step, peers: Sequence[int]) -> Iterator[_Block]:
        name, kernel = "the cross-device barrier", self._kernel
        job = kernel.cores - 1 if kernel.operator.computes_first else step.rank
        known = self._own_pipe(step).release()
        for peer in peers:
            # Only the pushes to a peer touch its memory. Telling it of no more keeps clocks small.
            link, signal = self._pipe("link", step.rank, peer), self._pipe(step.rank, peer)
            signal.acquire({link: known.get(link, 0)})
            self._set(name, (step.rank, step.core, VECTOR), (peer, job, VECTOR), step, signal)
        for peer in peers:
            yield from self._wait(name, (peer, job, VECTOR), step)

    def _sync_all(self, step: Step) -> Iterator[_Block]:
        arrived, cores = self._at_sync_all[step.rank], range(self._kernel.cores)
        if len(arrived) + 1 < len(cores):
            arrived.append(step.core)
            yield _Block(step, "SyncAll", ())
            return
        join(self._pipe(step.rank, core, VECTOR) for core in cores)
        for core in arrived:
            self._wake((step.rank, core, VECTOR))
        arrived.clear()

    def _absent(self, block: _Block) -> Sequence[_Unit]:
        rank, cores = block.step.rank, range(self._kernel.cores)
        arrived = set(self._at_sync_all[rank])
        return block.awaited or [(rank, core, VECTOR) for core in cores if core not in arrived]

    def _raise_hang(self) -> NoReturn:
        """Name a wait whose partner has ended, which is the cause, or else one on a cycle."""
        waits = [(block, unit) for block in self._blocked.values() for unit in self._absent(block)]
        ended = [wait for wait in waits if wait[1] not in self._blocked]
        (step, what, _), (rank, core, unit) = (ended or waits)[0]
        state = "has ended" if ended else f"waits for {self._blocked[rank, core, unit].what} itself"
        raise DeadlockError(
            f"The device would hang at {step}: it waits for {what}, but {unit} core {core} of "
            f"rank {rank} {state}. Every wait needs its set, and every barrier all its arrivals.",
            rule="deadlock",
            **_place(step),
        )


def _place(step: Step) -> dict[str, object]:
    return {"rank": step.rank, "core": step.core, "round": step.round, "step": step}


def _raise_unbalanced(flag: Flag, sets: Sequence[Step]) -> NoReturn:
    raise HazardError(
        f"Unbalanced flag at {sets[0]}: nothing consumes its signal on {flag.name}, so a wait of "
        "the next launch would pass too early. Sets must equal waits, on idle cores too.",
        rule="flag_balance",
        flag=sets[0].flag,
        **_place(sets[0]),
    )


def _raise_race(race: Race) -> NoReturn:
    writer, reader = (race.first, race.second) if race.first.writes else (race.second, race.first)
    (cause, _), (step, work) = cast(
        "list[tuple[Step, Work]]", [writer.operation.label, reader.operation.label]
    )
    where = f"bytes {race.overlap.start} to {race.overlap.stop} of {race.memory}"
    if reader.writes:
        rule, mend = "pipe_barrier", "A full pipeline barrier must part the two passes."
        fault = f"Unordered writes at {step}: its {step.kind} may overtake"
    else:
        rule, mend = "publication", "A drain, a barrier, a SyncAll or a wait is missing."
        span = work.rows[0].span
        fault = (
            f"Rows read before they are published at {step}: its {step.kind} of rows "
            f"{span.start} to {span[-1]} does not follow"
        )
    raise HazardError(
        f"{fault} the {cause.kind} at {cause}, on {where}. {mend}",
        rule=rule,
        race=race,
        **_place(step),
    )
