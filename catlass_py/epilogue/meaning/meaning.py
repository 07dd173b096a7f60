"""The meaning of a whole graph: its forms in order, and who runs them on a device."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeVar

import attrs

from catlass_py._support.cache import BoundedCache
from catlass_py.device.formats import Number
from catlass_py.epilogue.compute.compute_fn import (
    ComputeFn,
    behaviour_of,
    bind,
    is_settled,
    rehearse,
    scalar_names,
)
from catlass_py.epilogue.meaning.forms import Access, Apply, Form, Opaque, Reduce, View, Write
from catlass_py.epilogue.meaning.maps import Source
from catlass_py.errors import ArgumentError

Kind = TypeVar("Kind", bound=Form)
_BINDINGS_KEPT = 2


class Unit(NamedTuple):
    """What has three stages of its own on a device: a form, or a node that writes its stages."""

    member: int
    forms: tuple[int, ...]
    inputs: tuple[int, ...]
    result: int
    is_node: bool


def unit_of(number: int, form: Form) -> Unit:
    result = form.operands[0] if isinstance(form, Write) else number
    return Unit(form.member, (number,), form.operands, result, False)


@attrs.frozen(eq=False, slots=False)
class Meaning:
    """Forms, each after its operands."""

    forms: tuple[Form, ...]
    n: int
    """The columns of the result: half those of the accumulator if the epilogue is gated."""
    b_panels: int = 1
    units: tuple[Unit, ...] = ()
    """In visit order. A read that only names a tensor for another form has none."""
    idle: tuple[Unit, ...] = ()
    """Those of nodes that the root cannot reach, which still take UB and arguments."""
    numbers: Mapping[str, Source] = attrs.field(factory=dict)
    """The `Scalar`s that stand for fields of a node's `Arguments`, by name."""

    def each(self, kind: type[Kind], *, idle: bool = False) -> Iterator[tuple[int, Kind]]:
        """The forms of that kind which run, with their numbers. With `idle`, the others too."""
        for unit in (self.units + self.idle) if idle else self.units:
            for number in unit.forms:
                if isinstance(form := self.forms[number], kind):
                    yield number, form

    @functools.cached_property
    def accesses(self) -> list[Access]:
        """Every read and write, and those that describe the arguments of an opaque node."""
        lost = (access for _, form in self.each(Opaque, idle=True) for access in form.accesses)
        return [*(form for _, form in self.each(Access, idle=True)), *lost]

    @functools.cached_property
    def writes(self) -> dict[Source, Write]:
        """The first write to each tensor."""
        return {x.source: x for x in reversed(self.accesses) if isinstance(x, Write)}

    @functools.cached_property
    def is_opaque(self) -> bool:
        """Whether some node states no meaning, so that only a walk tile by tile can follow it."""
        return any(self.each(Opaque, idle=True))

    @functools.cached_property
    def is_lane_wise(self) -> bool:
        """Whether every value has the columns of the result, and never mixes them."""
        return not any(
            isinstance(form, (View, Reduce)) or form.width != self.n for _, form in self.each(Form)
        )

    @functools.cached_property
    def has_indices(self) -> bool:
        """Whether it gathers or scatters rows."""
        return any(form.map.index for form in self.accesses)

    @functools.cached_property
    def is_one_loop(self) -> bool:
        """Whether each element of the result needs only the same element of every tensor."""
        writes = self.writes.values()
        waits = any(write.source.is_total or write.is_single_row for write in writes)
        return self.is_lane_wise and not self.has_indices and not waits

    @property
    def scalar_names(self) -> list[str]:
        return [name for _, form in self.each(Apply, idle=True) for name in scalar_names(form.op)]

    def needed_by(self, sinks: Iterable[int], known: Iterable[int] = ()) -> list[int]:
        """The forms that it takes to get from the `known` values to the sinks, in order."""
        needed, given = set(sinks), set(known)
        for number in reversed(range(len(self.forms))):
            if number in needed:
                needed.update(each for each in self.forms[number].operands if each not in given)
        return sorted(needed)

    def form_by_form(self) -> Meaning:
        """With a unit for each form that runs, as if no node had written its own stages."""
        read = {each for form in self.forms for each in form.operands}
        named = {x for form in self.accesses for x in (form.map.index, getattr(form, "base", None))}
        units = (
            unit_of(number, form)
            for number, form in self.each(Form)
            if number in read or not isinstance(form, Access) or form.source not in named
        )
        return attrs.evolve(self, units=tuple(units), idle=())

    def with_ops(self, change: Callable[[int, ComputeFn], ComputeFn]) -> Meaning:
        """With `change(member, op)` in place of each op. One that stays keeps its record."""
        forms = tuple(
            attrs.evolve(form, op=op)
            if isinstance(form, Apply) and (op := change(form.member, form.op)) is not form.op
            else form
            for form in self.forms
        )
        return attrs.evolve(self, forms=forms)

    def bind(self, values: Mapping[str, Number]) -> Meaning:
        """With a number in place of each `Scalar`. Only an op with new numbers records again."""
        forms = list(self.forms)
        for number, (form, names, recent) in self._varying.items():
            key = repr([values[name] for name in names])  # `repr` keeps 0.0 apart from -0.0.
            forms[number] = recent.get(key, functools.partial(_bound, form, values))
        return attrs.evolve(self, forms=tuple(forms))

    @functools.cached_property
    def _varying(self) -> dict[int, tuple[Apply, tuple[str, ...], BoundedCache[Apply]]]:
        """Each op that holds a `Scalar`, with their names and its latest bindings."""
        return {
            number: (form, names, BoundedCache(_BINDINGS_KEPT))
            for number, form in enumerate(self.forms)
            if isinstance(form, Apply) and (names := scalar_names(form.op))
        }

    def record(self) -> Hashable:
        """Equal for two meanings that say the same, and whose ops now do the same."""
        return self.units, *[
            (form.dtype, form.operands, _behaviour(form)) if isinstance(form, Apply) else form
            for form in self.forms
        ]


class FrozenOps:
    """The ops of a frozen call. One that gets new numbers runs again, so it may not change."""

    def __init__(self, meaning: Meaning) -> None:
        forms = (x for x in meaning.forms if isinstance(x, Apply) and not is_settled(x.op))
        self._behaviours = [(form, _behaviour(form)) for form in forms]

    def check(self, overridden: Collection[int] = ()) -> None:
        """Before new numbers are bound. `overridden` holds the members whose fields are given."""
        for form, behaviour in self._behaviours:
            runs_again = scalar_names(form.op) or form.member in overridden
            if runs_again and _behaviour(form) != behaviour:
                raise ArgumentError(
                    f"{form.op} has changed since this call was frozen, and would have to run "
                    "again for these arguments. Freeze it again, or make an ordinary call."
                )


def _bound(form: Apply, values: Mapping[str, Number]) -> Apply:
    return attrs.evolve(form, op=bind(form.op, values))


def _behaviour(form: Apply) -> Hashable:
    return behaviour_of(form.op, rehearse(form.op, form.dtype, len(form.operands)))
