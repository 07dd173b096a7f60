"""A sweep as a struct whose `Visit` calls a node of our headers for each form."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from catlass_py.codegen.cpp.ops import Ops, round_mode
from catlass_py.codegen.cpp.own.memory import ARGUMENTS, Memory
from catlass_py.codegen.cpp.own.tables import Tables
from catlass_py.codegen.cpp.parameters import Parameters
from catlass_py.codegen.cpp.spec import KernelSpec
from catlass_py.codegen.cpp.spelling import INDENT, cannot_export, comment, listed, type_name
from catlass_py.device.cube import BLOCK_BYTES
from catlass_py.device.formats import INT32, DType
from catlass_py.device.reductions import RANKINGS
from catlass_py.device.tensors import LocalTensor
from catlass_py.epilogue.meaning.forms import Apply, Convert, Form, Read, Reduce, View, Write
from catlass_py.epilogue.meaning.passes import Sweep
from catlass_py.epilogue.meaning.stages import Room, reduction_lanes

FOLDS = MappingProxyType({"sum": "Sum", "max": "Largest", "min": "Smallest", None: "Replace"})
_HEAD = """\
struct {name} {{
    static constexpr uint32_t span = {span}, mostRows = {rows};
    static constexpr uint32_t entriesAt = {first}, entries = {entries}, entryWords = {words};
    static constexpr bool storesALoad = {stores_a_load};

    template <Stage stage>
    CATLASS_DEVICE static void Visit([[maybe_unused]] Arguments const& p, Tile const& tile)
    {{"""
_GATHER_REACH = 2**16
"""Elements of 8 or 16 bits, beyond which a Gather cannot look."""


class Context(NamedTuple):
    spec: KernelSpec
    buffers: Mapping[int, Sequence[LocalTensor]]
    """What each form took of buffer set 0."""
    ops: Ops
    parameters: Parameters
    memory: Memory
    tables: Tables


class SweepText:
    """`tiles` has the first column and the width of each tile that it can meet, in order."""

    def __init__(self, context: Context, sweep: Sweep, tiles: Sequence[tuple[int, int]]) -> None:
        self._context, self._sweep, self._tiles = context, sweep, tiles
        self._meaning, self._frames = context.spec.graph.meaning, context.spec.ub.arrangement.frames
        self._entries = [list(each) for each in tiles]
        self._declared: dict[str, str] = {}
        self._calls: list[str] = []
        self._stores_a_load = False
        for unit in sweep.units:
            form = self._meaning.forms[unit.forms[0]]
            self._calls.append(comment(f"{form.member}: {context.spec.graph.nodes[form.member]}"))
            self._add_node(unit.forms[0])

    def lines(self, name: str, most_rows: int) -> Iterator[str]:
        words = len(self._entries[0]) if self._entries and not self._meaning.is_lane_wise else 0
        flat = (word for entry in self._entries for word in entry[:words])
        first = self._context.tables.add(f"The tiles of {name}", flat, words or 1)
        yield from _HEAD.format(
            name=name,
            span=self._sweep.columns.span,
            rows=most_rows,
            first=first,
            entries=len(self._entries) if words else 0,
            words=words,
            stores_a_load=str(self._stores_a_load).lower(),
        ).splitlines()
        declared = sorted(self._declared.items(), key=lambda each: not each[0].startswith("w"))
        yield from (f"{INDENT * 2}auto {name} = {value};" for name, value in declared)
        yield from (INDENT * 2 + line for line in self._calls)
        yield INDENT + "}"
        yield "};"

    def _call(self, node: str, options: Sequence[str], *arguments: object) -> None:
        start = f"{node}<{', '.join(['stage', *options])}>("
        lines = listed(start, [str(each) for each in arguments], ");", INDENT * 3)
        self._calls += [line.removeprefix(INDENT * 3) for line in lines]

    def _add_node(self, number: int) -> None:
        form, context = self._meaning.forms[number], self._context
        match form:
            case Read() if context.buffers[number]:
                self._add_read(number, form)
            case Write():
                self._add_write(number, form)
            case Apply():
                passed = {at: ARGUMENTS + x for at, x in context.parameters.numbers.items()}
                op = f"{context.ops.names[number]}<{type_name(form.dtype)}>"
                op += context.ops.fields(number, form, passed)
                values = map(self._value, (number, *form.operands))
                self._call("Compute", (), self._window(number), self._lanes(number), op, *values)
            case Convert(keeps_bits=False):
                mode, values = (
                    round_mode(form, context.spec.arch),
                    map(self._value, (number, *form.operands)),
                )
                self._call("Convert", [mode], self._window(number), self._lanes(number), *values)
            case View():
                self._add_view(number, form)
            case Reduce():
                self._add_reduction(number, form)

    def _add_read(self, number: int, form: Read) -> None:
        memory, map = self._context.memory, form.map
        is_spread = not map.stride and form.width != 1
        arguments = self._window(number), self._value(number), memory.of(form)
        if map.index:
            node = "GatherColumn" if is_spread else "GatherRows"
            self._call(node, (), *arguments, memory.in_tile(map.index))
        else:
            self._call(
                "LoadColumn" if is_spread else "Load" if map.has_rows else "LoadRow", (), *arguments
            )

    def _add_write(self, number: int, form: Write) -> None:
        memory, (operand,) = self._context.memory, form.operands
        window, value, fold = self._window(operand), self._value(operand), [FOLDS[form.combine]]
        self._stores_a_load |= not form.reduces and isinstance(self._origin(operand), Read)
        if self._sweep.columns.is_shared(self._frames.of[operand]):
            window = f"tile.Once({window})"
        if form.map.index:
            self._call(
                "ScatterRows", fold, window, memory.of(form), value, memory.in_tile(form.map.index)
            )
        elif form.reduces:
            (whole,), room = self._context.buffers[number], self._room(operand)
            parts = reduction_lanes(form.map, room, form.dtype)
            starts = itertools.accumulate(parts, initial=0)
            own = [
                self._buffer(LocalTensor(whole.dtype, whole[start].offset, lanes))
                for start, lanes in zip(starts, parts, strict=False)
            ]
            if form.dtype != whole.dtype:
                wide, lanes = own.pop(), room.lanes
                self._call("Convert", ["AscendC::RoundMode::CAST_NONE"], window, lanes, wide, value)
                value = wide
            way = "Down" if form.map.stride else "Across" if form.map.has_rows else "All"
            self._call(f"Reduce{way}", fold, window, memory.of(form), value, *own)
        else:
            self._call("Store", (), window, memory.of(form), value)

    def _add_reduction(self, number: int, form: Reduce) -> None:
        (operand,), (own, spare) = form.operands, self._context.buffers[number]
        window, source = self._window(number), (self._window(operand), self._value(operand))
        dtype = self._meaning.forms[operand].dtype
        if form.op in RANKINGS:
            values, places = (own, spare) if form.op == "top" else (spare, own)
            kept = self._buffer(values, dtype), self._buffer(places, INT32)
            order = FOLDS["min" if form.op == "argmin" else "max"]
            self._call("Rank", [order], window, *kept, *source, form.run, form.keep)
        else:
            is_aligned = form.width == 1 or not form.run * dtype.itemsize % BLOCK_BYTES
            options = FOLDS[form.op], str(is_aligned).lower()
            self._call(
                "Reduce",
                options,
                window,
                self._value(number),
                *source,
                form.run,
                self._buffer(spare, dtype),
            )

    def _add_view(self, number: int, form: View) -> None:
        offsets, first = self._context.buffers[number][1], form.operands[0]
        start = self._window(number), self._value(number)
        if form.repeats_one_column:
            source = self._window(first), self._value(first), form.pieces[0].offset
            self._call("Repeat", (), *start, *source, self._buffer(offsets), offsets.size)
        elif len(form.pieces) == 1:
            source_of = self._window(first), self._value(first)
            self._call(
                "View",
                (),
                *start,
                *source_of,
                self._pattern(number, form, [0]),
                self._buffer(offsets),
            )
        else:
            sources = [self._home(each) for each in form.operands]
            if len(homes := [each for each in sources if each is not None]) < len(sources):
                problem = "it joins the accumulator where that lies in UB. Drop acc_in_ub."
                raise cannot_export(self._context.spec.graph.label(form.member), problem)
            low, high = min(x.offset for x in homes), max(x.offset + x.nbytes for x in homes)
            span = LocalTensor(form.dtype, low, (high - low) // form.dtype.itemsize)
            pattern = self._pattern(number, form, [each.offset - low for each in homes])
            self._call("Join", (), *start, self._buffer(span), pattern, self._buffer(offsets))

    def _pattern(self, number: int, form: View, addresses: Sequence[int]) -> str:
        """Adds to each tile's entry the place of the bytes that it gathers, and of their steps."""
        moves, size, frame_of = list(form.moves()), form.dtype.itemsize, self._frames.of
        most_rows = self._room(number).rows
        for entry, (col, cols) in zip(self._entries, self._tiles, strict=True):
            own, *sources = (
                self._sweep.columns.window(frame_of[each], col, col + cols)
                for each in (number, *form.operands)
            )
            words = np.zeros((2, own.cols), np.int64)
            for address, source, (filled, taken) in zip(addresses, sources, moves, strict=True):
                part = slice(*np.searchsorted(filled, (own.first, own.first + own.cols)))
                words[0, filled[part] - own.first] = address + (taken[part] - source.first) * size
                words[1, filled[part] - own.first] = source.pitch * size
            words = words[: min(len(moves), 2)]
            reach = words[0] + words[1:].sum(0) * (most_rows - 1)
            if size < INT32.itemsize and reach.max(initial=0) >= _GATHER_REACH * size:
                problem = "its sources lie beyond a Gather's reach. Take the view in float32."
                raise cannot_export(self._context.spec.graph.label(form.member), problem)
            entry.append(self._context.tables.share("The bytes of a view", words.ravel().tolist()))
        return f"Table{{{ARGUMENTS}ptrTables, tile.entry[{len(self._entries[0]) - 1}]}}"

    def _window(self, number: int) -> str:
        frame = self._frames.of[number]
        if (name := f"w{frame}") in self._declared:
            return name
        self._declared[name] = "tile.Whole()"
        if not self._meaning.is_lane_wise:
            self._declared[name] = (
                f"tile.Part({len(self._entries[0])}, {self._frames.alignments[frame]})"
            )
            for entry, (col, cols) in zip(self._entries, self._tiles, strict=True):
                entry += self._sweep.columns.window(frame, col, col + cols)[:2]
        return name

    def _origin(self, number: int) -> Form:
        """The form that fills a value's buffer."""
        form = self._meaning.forms[number]
        is_alias = isinstance(form, Convert) and form.keeps_bits
        return self._origin(form.operands[0]) if is_alias else form

    def _home(self, number: int) -> LocalTensor | None:
        """The buffer that holds a value, or None for an accumulator that stays in UB."""
        form = self._meaning.forms[number]
        if isinstance(form, Convert) and form.keeps_bits:
            return self._home(form.operands[0])
        return next(iter(self._context.buffers[number]), None)

    def _room(self, number: int) -> Room:
        return self._context.spec.ub.rooms[self._frames.of[number]]

    def _lanes(self, number: int) -> int:
        return self._context.buffers[number][0].size

    def _value(self, number: int) -> str:
        form, name = self._meaning.forms[number], f"v{number}"
        if isinstance(form, Convert) and form.keeps_bits:
            source = self._value(form.operands[0])
            self._declared[name] = f"{source}.template ReinterpretCast<{type_name(form.dtype)}>()"
        elif (home := self._home(number)) is not None:
            self._declared[name] = self._buffer(home)
        else:
            assert isinstance(form, Read)
            place = form.map.half or 0, self._room(number).lanes
            self._declared[name] = f"tile.Resident<{type_name(form.dtype)}>{place}"
        return name

    @staticmethod
    def _buffer(buffer: LocalTensor, dtype: DType | None = None) -> str:
        element = type_name(buffer.dtype if dtype is None else dtype)
        return f"tile.Buffer<{element}>({buffer.offset}, {buffer.size})"
