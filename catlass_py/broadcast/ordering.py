"""Puts the operations of a dataflow in an order that keeps few values live."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from catlass_py._support.order import in_order
from catlass_py.broadcast.dataflow import Dataflow
from catlass_py.broadcast.fusion import fusions
from catlass_py.broadcast.profiles import Profile

_MOST_ORDERS = 6


class Draft(NamedTuple):
    """A step that has no buffers yet."""

    kind: str
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    overwrites: str | None = None
    """The source whose buffer takes the result, if no later step reads it."""


class Block(NamedTuple):
    """An operation, with the loads that it is the first to need and the stores that it allows."""

    before: list[Draft]
    members: tuple[str, ...]
    compute: list[Draft]
    after: list[Draft]

    @property
    def drafts(self) -> list[Draft]:
        return [*self.before, *self.compute, *self.after]


class Orderer:
    """Lists the blocks of a dataflow. Casts at its edges go with the loads and the stores."""

    def __init__(self, flow: Dataflow, profile: Profile) -> None:
        self._flow = flow
        self._profile = profile
        casts_apart = profile.assumed("convert_breaks_chain")
        self._fetched: set[str] = set()
        for name, value in flow.values.items():
            follows_load = value.is_cast and casts_apart and value.operands[0] in self._fetched
            if value.is_input or value.is_expansion or follows_load:
                self._fetched.add(name)
        self._delivered: set[str] = set()
        for name, value in reversed(list(flow.values.items())) if casts_apart else ():
            is_last = self._delivered.issuperset(flow.readers[name])
            if value.is_cast and is_last and not fusions(flow, value, profile):
                self._delivered.add(name)
        self._fetched -= self._delivered

    def orders(self, *, fuse: bool) -> Iterator[list[Block]]:
        """Good orders, with or without fused instructions, which take the outputs in turn."""
        sources = self._sources(fuse=fuse)
        edges = self._fetched | self._delivered
        for outputs in itertools.islice(_rotations(self._flow.outputs), _MOST_ORDERS):
            lazy = in_order(outputs, sources.__getitem__)
            for order in dict.fromkeys((tuple(lazy), _eagerly(lazy, sources))):
                yield self.blocks([name for name in order if name not in edges])

    def _sources(self, *, fuse: bool) -> dict[str, list[str]]:
        """What each value is made of, with the hungriest first, while nothing else is held."""
        flow = self._flow
        sources: dict[str, list[str]] = {}
        need: dict[str, int] = {}
        for name, value in flow.values.items():
            options = fusions(flow, value, self._profile) if fuse else []
            reads = self._reads(options[0].members if options else (name,))
            sources[name] = sorted(reads, key=lambda each: -need[each])
            held = [need[each] + earlier for earlier, each in enumerate(sources[name])]
            need[name] = 1 if name in self._fetched else max(*held, len(reads) + 1)
        return sources

    def blocks(self, order: Sequence[str]) -> list[Block]:
        """The blocks that make the values of `order`. What it skips is fused, if legal."""
        done: set[str] = set()
        blocks = [block for name in order for block in self._make(name, done)]
        passed_on = [draft for name in self._flow.outputs for draft in self._fetch(name, done)]
        return [*blocks, Block(passed_on, (), [], [])] if passed_on else blocks

    def _make(self, name: str, done: set[str]) -> Iterator[Block]:
        value = self._flow.values[name]
        for _, members, overwrites in fusions(self._flow, value, self._profile):
            if done.isdisjoint(members) and self._is_spent(overwrites, members, done):
                yield from self._make_sources(members, done)
                yield self._block(members, overwrites, done)
                return
        yield from self._make_sources((name,), done)
        yield self._block((name,), self._cast_source(name), done)

    def _make_sources(self, members: Sequence[str], done: set[str]) -> Iterator[Block]:
        """The parts of a fused instruction that turned out not to be legal."""
        for source in self._reads(members):
            if source not in done and source not in self._fetched:
                yield from self._make(source, done)

    def _is_spent(self, name: str | None, members: Sequence[str], done: set[str]) -> bool:
        readers = () if name is None else self._flow.readers[name]
        return all(each in members or each in done or each in self._delivered for each in readers)

    def _block(self, members: tuple[str, ...], overwrites: str | None, done: set[str]) -> Block:
        reads = self._reads(members)
        before = [draft for source in reads for draft in self._fetch(source, done)]
        done.update(members)
        compute = Draft("compute", reads, members[-1:], overwrites)
        return Block(before, members, [compute], self._deliver(members[-1], done))

    def _fetch(self, name: str, done: set[str]) -> list[Draft]:
        drafts = []
        for value in self._flow.between(done, [name]):
            if value.name not in done:
                done.add(value.name)
                drafts += [self._plain(value.name), *self._deliver(value.name, done)]
        return drafts

    def _deliver(self, name: str, done: set[str]) -> list[Draft]:
        drafts, ready = [], [name]
        while ready:
            current = ready.pop()
            if current != name:
                done.add(current)
                drafts.append(self._plain(current))
            if current in self._flow.outputs:
                drafts.append(Draft("store", (current,)))
            ready += [each for each in self._flow.readers[current] if each in self._delivered]
        return drafts

    def _plain(self, name: str) -> Draft:
        value = self._flow.values[name]
        kind = "load" if value.is_input else "compute"
        return Draft(kind, value.operands, (name,), self._cast_source(name))

    def _cast_source(self, name: str) -> str | None:
        value = self._flow.values[name]
        return value.operands[0] if self._flow.casts_in_place(value, self._profile) else None

    def _reads(self, members: Sequence[str]) -> tuple[str, ...]:
        operands = (each for name in members for each in self._flow.values[name].operands)
        return tuple(dict.fromkeys(each for each in operands if each not in members))


def _eagerly(order: Sequence[str], sources: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
    """`order`, but a value comes as soon as it can be made and that frees one of its sources."""
    waiting: dict[str, dict[str, None]] = {name: {} for name in order}
    for name in order:
        for source in sources[name]:
            waiting[source][name] = None
    done: dict[str, None] = {}
    stack = list(reversed(order))
    while stack:
        if (name := stack.pop()) in done:
            continue
        done[name] = None
        for source in sources[name]:
            del waiting[source][name]
        last_readers = [
            x for each in sources[name] if len(waiting[each]) == 1 for x in waiting[each]
        ]
        for reader in (*last_readers, *waiting[name]):
            is_ready = all(each in done for each in sources[reader])
            if is_ready and any(len(waiting[each]) == 1 for each in sources[reader]):
                stack.append(reader)
    return tuple(done)


def _rotations(outputs: Sequence[str]) -> Iterator[list[str]]:
    distinct = list(dict.fromkeys(outputs))
    for start in range(len(distinct)):
        yield distinct[start:] + distinct[:start]
        if len(distinct) > 2:
            yield distinct[start::-1] + distinct[:start:-1]
