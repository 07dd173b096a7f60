"""One core: a scalar instruction stream that hands work to a queue for each pipe."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Sequence

from catlass_py._support.source import SourceLine, user_line
from catlass_py.device.arch import SUB_BLOCKS
from catlass_py.device.ordering import Clock, Flag, Pipe, join
from catlass_py.tla.machine.launch import Launch
from catlass_py.tla.machine.memory import ChipMemory, Memory
from catlass_py.tla.machine.pipes import Kind, Lane, PipeId, Wait
from catlass_py.tla.machine.signals import Barrier, Flags, Handshake, Seat, Signal
from catlass_py.tla.machine.spaces import AddressSpace
from catlass_py.tla.machine.steps import Step
from catlass_py.tla.machine.strand import Strand

_BACKLOG = 4096
"""Queued operations at which the scalar stream lets the pipes catch up, to bound memory."""
_CHANCE_OF_PROGRESS, _CHANCE_OF_SWITCH = 0.25, 0.02
_IN_ORDER = (PipeId.SCALAR, PipeId.VECTOR, PipeId.CUBE)


class Block:
    """The cores that share a block index, and what they share. Each runs `body`."""

    def __init__(self, launch: Launch, index: int, body: Callable[[Core], None]) -> None:
        self.index = index
        kinds = launch.kinds
        self.cube = Core(launch, self, body, "cube") if "cube" in kinds else None
        vector_count = SUB_BLOCKS if len(kinds) == 2 else int(self.cube is None)
        self.vectors = [Core(launch, self, body, "vector", sub) for sub in range(vector_count)]
        self.cores = [self.cube, *self.vectors] if self.cube else self.vectors
        self.lanes = [lane for core in self.cores for lane in core.lanes.values()]
        self.flags = Flags()
        self.barriers: dict[tuple[str, str], Barrier] = {}
        self.handshake = Handshake()
        self.scales: dict[AddressSpace, Memory] = {}
        """Beside each L0 operand element, the MX scale that came with it."""
        self.scaled: dict[tuple[AddressSpace, int], bool] = {}
        """For each L0 address, whether the last load there brought scales."""
        self._launch = launch
        self._memories: dict[tuple[AddressSpace, int], ChipMemory] = {}

    def memory(self, space: AddressSpace, sub_block: int = 0) -> ChipMemory:
        key = (space, sub_block if space is AddressSpace.ub else 0)
        if key not in self._memories:
            owner = _name("vector" if space is AddressSpace.ub else "cube", self.index, sub_block)
            self._memories[key] = ChipMemory(space, owner, self._launch.new_watch(space))
        return self._memories[key]


def _name(kind: Kind, block: int, sub_block: int) -> str:
    return (
        f"the cube core of block {block}"
        if kind == "cube"
        else f"vector core {sub_block} of block {block}"
    )


class Core:
    def __init__(
        self,
        launch: Launch,
        block: Block,
        body: Callable[[Core], None],
        kind: Kind,
        sub_block: int = 0,
    ) -> None:
        self.launch = launch
        self.block = block
        self.kind = kind
        self.sub_block = sub_block
        self.name = _name(kind, block.index, sub_block)
        self.lanes: dict[PipeId, Lane] = {
            pipe: Lane(
                Pipe(pipe.name, self.name, in_order=pipe in _IN_ORDER), pipe is launch.slow_pipe
            )
            for pipe in PipeId
            if pipe is not PipeId.ALL
        }
        self.strand = Strand(lambda: body(self), self.name)
        self.flags = Flags()
        self.flag_balance: Counter[Hashable] = Counter()
        """For each flag, its sets less its waits so far in program order."""
        self.seats: dict[tuple[str, int], Seat] = {}
        self.blocked: Wait | None = None
        self.patient = False
        """Whether the scalar stream may go on all the same, once nothing else can."""
        self.serial = 0
        """How many operations the scalar stream has issued."""
        self.writes = 0
        """Grows with every store and queued operation, to tell a busy loop from one that spins."""
        self._gate = Pipe("gate")  # Sees what the scalar stream waits for, but not what it does.
        self._after: Clock = {}
        self._backlog = _BACKLOG
        self._last_unlock: dict[Hashable, Flag] = {}
        self._held: defaultdict[Hashable, deque[Flag]] = defaultdict(deque)

    def step(self, name: str, line: SourceLine | None = None) -> Step:
        self.serial += 1
        return Step(name, line or user_line(), self.serial)

    def issue(self, pipe: PipeId, action: Callable[[Pipe], None], wait: Wait | None = None) -> None:
        """Queue `action` on a pipe. It runs once the pipe reaches it and `wait` is over."""
        lane, random = self.lanes[pipe], self.launch.random
        self.strand.stop_if_cancelled()
        self.writes += 1
        lane.queue.append((action, wait, self._after))
        if random is None or pipe is PipeId.SCALAR:
            lane.advance()
        elif (draw := random.random()) < _CHANCE_OF_SWITCH:
            self.strand.pause()
        elif draw < _CHANCE_OF_PROGRESS:
            self.launch.drain([random.choice(self.block.lanes)])
        if len(lane.queue) > self._backlog and not self.drain([lane], patient=True):
            self._backlog *= 2

    def run_now(self, pipe: PipeId, action: Callable[[Pipe], None]) -> None:
        """Run `action` on a pipe whose queue is empty."""
        lane = self.lanes[pipe]
        self.writes += 1
        lane.queue.append((action, None, self._after))
        lane.advance()

    def wait(self, pipe: PipeId, signals: Sequence[Signal], awaited: str) -> None:
        """Hold a pipe until all the signals fire. Holding SCALAR holds everything issued later."""

        def consume(target: Pipe) -> None:
            for signal in signals:
                signal.wait(target)

        wait = Wait(lambda: all(each.pending for each in signals), awaited, user_line(), signals)
        if pipe is not PipeId.SCALAR:
            self.issue(pipe, consume, wait)
            return
        self.block_until(wait)
        consume(self._gate)
        self._after = self._gate.release()
        self.lanes[pipe].pipe.acquire(self._after)

    def block_until(self, wait: Wait, *, patient: bool = False) -> bool:
        """Stop the scalar stream, and say whether what it waited for has happened."""
        if not wait.ready() and not self.launch.drain(self.block.lanes, wait.ready):
            self.blocked, self.patient = wait, patient
            self.strand.pause()
            self.blocked = None
        return bool(wait.ready())

    def drain(self, lanes: Sequence[Lane] | None = None, *, patient: bool = False) -> bool:
        """Let queues run empty: all of this core's by default. It orders nothing by itself."""
        queues = [lane.queue for lane in lanes or self.lanes.values()]
        if not any(queues):
            return True
        return self.block_until(Wait(lambda: not any(queues), "", user_line()), patient=patient)

    def give_way(self) -> None:
        """Let everything else run as far as it can."""
        self.block_until(Wait(lambda: False, "", user_line()), patient=True)

    def barrier(self) -> None:
        self.drain()
        join([self._gate, *(lane.pipe for lane in self.lanes.values())])

    def lock(self, mutex: Hashable, pipe: PipeId, name: str) -> None:
        """Locks are granted in program order, so each waits for the unlock of the one before."""
        previous = self._last_unlock.get(mutex)
        self._last_unlock[mutex] = Flag(name)
        self._held[mutex, pipe].append(self._last_unlock[mutex])
        if previous is not None:
            self.wait(pipe, [previous], f"the mutex {name}")

    def unlock(self, mutex: Hashable, pipe: PipeId) -> bool:
        """Release a mutex, and say whether that pipe held it."""
        held = self._held[mutex, pipe]
        if not held:
            return False
        self.issue(pipe, held.popleft().set)
        return True

    def waits(self) -> list[tuple[Pipe, Wait]]:
        """What the stuck pipes of this core are waiting for."""
        heads = [(lane.pipe, lane.queue[0][1]) for lane in self.lanes.values() if lane.queue]
        heads.append((self.lanes[PipeId.SCALAR].pipe, self.blocked))
        return [(pipe, wait) for pipe, wait in heads if wait is not None and wait.awaited]
