"""Liveness: how many buffers an order of steps takes, which chains fit, and who gets which."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from catlass_py.broadcast.dataflow import Dataflow, Value
from catlass_py.broadcast.fusion import can_chain
from catlass_py.broadcast.ordering import Block, Draft
from catlass_py.broadcast.profiles import Profile
from catlass_py.broadcast.steps import Step


class Buffers:
    """Counts and assigns the buffers of a dataflow's steps."""

    def __init__(self, flow: Dataflow, profile: Profile) -> None:
        self._flow = flow
        self._profile = profile
        stages = profile.assumed("convert_breaks_chain") and not profile.assumed("convert_inplace")
        values = flow.values.values()
        kinds = (
            [value.operands[0] for value in values if value.is_expansion],
            [value.name for value in values if stages and self._is_staged(value)],
        )
        # Values that only pass between GM and one operation share a buffer that is set aside.
        self._set_aside = {name: at for at, kind in enumerate(filter(None, kinds)) for name in kind}
        self._extra = sum(map(bool, kinds))

    def _is_staged(self, value: Value) -> bool:
        """Whether it is narrow, and goes from a load to a cast or from a cast to a store."""
        values, readers = self._flow.values, self._flow.readers[value.name]
        if value.is_cast:
            return not readers and value.dtype.itemsize < values[value.operands[0]].dtype.itemsize
        if (value.is_input or value.is_expansion) and self._flow.is_private(value.name):
            reader = values[readers[0]]
            return reader.is_cast and value.dtype.itemsize < reader.dtype.itemsize
        return False

    def peak(self, blocks: Iterable[Block]) -> int:
        return max(self.occupancies(_drafts(blocks)))

    def occupancies(
        self,
        drafts: Sequence[Draft],
        live: set[str] | None = None,
        is_read_later: Callable[[str], bool] = lambda _: False,
    ) -> list[int]:
        """The buffers in use during each step. `live` is what is held before, and then after."""
        live = set() if live is None else live
        counts = []
        for draft, dying in _with_deaths(drafts):
            ending = {name for name in dying if not is_read_later(name)}
            live.update(name for name in draft.writes if name not in self._set_aside)
            reuses = draft.overwrites in ending and draft.overwrites in live
            counts.append(len(live) - (reuses and draft.writes[0] in live) + self._extra)
            live -= ending
        return counts

    def chain(self, blocks: Sequence[Block], most: int) -> list[Block]:
        """Join plain operations into the longest register chains that `most` buffers allow."""
        last_read = {
            name: at for at, block in enumerate(blocks) for x in block.drafts for name in x.reads
        }

        def is_read_later(name: str) -> bool:
            return last_read[name] >= stop

        live: set[str] = set()
        chained: list[Block] = []
        start = 0
        while start < len(blocks):
            for stop in range(self._reach(blocks, start), start, -1):
                block, after = self._joined(blocks[start:stop]), set(live)
                if max(self.occupancies(block.drafts, after, is_read_later)) <= most:
                    break
            chained.append(block)
            start, live = stop, after
        return chained

    def _reach(self, blocks: Sequence[Block], start: int) -> int:
        """Where the longest chain from `start` would end. A fused instruction stays a step."""
        members: list[Value] = []
        for stop in range(start, len(blocks)):
            members += [self._flow.values[name] for name in blocks[stop].members]
            if len(blocks[stop].members) != 1 or not can_chain(members, self._profile):
                return max(stop, start + 1)
        return len(blocks)

    def _joined(self, blocks: Sequence[Block]) -> Block:
        if len(blocks) == 1:
            return blocks[0]
        flow = self._flow
        members = tuple(name for block in blocks for name in block.members)
        reads = (name for block in blocks for name in block.compute[0].reads if name not in members)
        writes = tuple(
            name
            for name in members
            if name in flow.outputs or any(each not in members for each in flow.readers[name])
        )
        return Block(
            [draft for block in blocks for draft in block.before],
            members,
            [Draft("compute", tuple(dict.fromkeys(reads)), writes)],
            [draft for block in blocks for draft in block.after],
        )

    def assign(self, blocks: Sequence[Block]) -> list[Step]:
        """The steps, with each value in the lowest free buffer. Those set aside come last."""
        ordinary = self.peak(blocks) - self._extra
        place = {name: ordinary + at for name, at in self._set_aside.items()}
        free = list(range(ordinary))
        steps = []
        for draft, dying in _with_deaths(_drafts(blocks)):
            freed = dying - self._set_aside.keys()
            for name in itertools.filterfalse(place.__contains__, draft.writes):
                if draft.overwrites in freed:
                    freed.remove(draft.overwrites)
                    place[name] = place[draft.overwrites]
                else:
                    place[name] = heapq.heappop(free)
            for name in freed:
                heapq.heappush(free, place[name])
            reads, writes = ({x: place[x] for x in names} for names in (draft.reads, draft.writes))
            steps.append(Step(draft.kind, reads, writes))
        return steps


def _drafts(blocks: Iterable[Block]) -> list[Draft]:
    return [draft for block in blocks for draft in block.drafts]


def _with_deaths(drafts: Sequence[Draft]) -> Iterator[tuple[Draft, set[str]]]:
    """Each draft, with the values that it is the last to read."""
    last = {name: at for at, draft in enumerate(drafts) for name in draft.reads}
    for at, draft in enumerate(drafts):
        yield draft, {name for name in draft.reads if last[name] == at}
