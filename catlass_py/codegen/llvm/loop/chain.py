"""A chain as machine code: each row passes through every link before the next row starts."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Generic, TypeVar

import numpy as np
from typing_extensions import NamedTuple

from catlass_py._support.integers import round_up
from catlass_py.codegen.chain import Chain, Link, Memory
from catlass_py.codegen.kernel import Kernel
from catlass_py.codegen.llvm.ir import memory
from catlass_py.codegen.llvm.ir.scalars import WORD_BYTES, Int, call, counting, define, when
from catlass_py.codegen.llvm.ir.vectors import Code, Vec, where
from catlass_py.codegen.llvm.jit import MachineCode, host
from catlass_py.codegen.llvm.loop.kernel import LlvmKernel
from catlass_py.codegen.loop import Loop
from catlass_py.device.formats import Array

Word = TypeVar("Word")
# ctypes lets go of the GIL for the call.
_FINISH = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)
_CACHE_LINE = 64
_LONGEST_SHUFFLED_STEP = 4
_PAIR_BYTES = 2 * WORD_BYTES


class _Head(NamedTuple, Generic[Word]):
    """The first words of a link. A memory's index and an offset follow for each of its slots, and
    then the table that its function takes."""

    function: Word
    runs: Word
    run: Word
    slots: Word


class LlvmChain:
    """It holds no state of a call, so threads may share it.

    A call's words are where each link begins, the links, and three for each memory: its address,
    its row stride, and the address of the numbers of its rows or 0. The chain's own memories have
    a stride of 0, so they never leave the cache.
    """

    def __init__(self, chain: Chain, kernel_of: Callable[[Loop], Kernel]) -> None:
        self._given = chain.given
        self._indices = {each: at for at, each in enumerate((*chain.given, *chain.own))}
        self._code: list[object] = [finish := compile_function(_write_finish, 4)]
        self._function = _FINISH(finish.address)
        links = [
            self._words_of(link, kernel_of(link.loop) if link.loop else None)
            for link in chain.links
        ]
        *starts, self._end = itertools.accumulate(map(len, links), initial=len(links))
        self._count = len(links)
        # A line apart, since addresses that differ by whole pages delay each other.
        sizes = (round_up(x.width * x.dtype.itemsize, _CACHE_LINE) + _CACHE_LINE for x in chain.own)
        *self._offsets, self._own_bytes = itertools.accumulate(sizes, initial=0)
        memories = np.zeros(3 * len(self._indices), np.int64)
        self._words = np.concatenate([np.array(starts) * WORD_BYTES, *links, memories])

    def run(
        self,
        rows: int,
        given: Mapping[int, Array],
        named: Mapping[int, Array] = MappingProxyType({}),
    ) -> None:
        """`given` has memories by number. One with a single row repeats it.

        For some of them, `named` has the rows to take in turn, as dense int64 that are in range.
        """
        own, words = np.empty(self._own_bytes + _CACHE_LINE, np.uint8), self._words.copy()
        start = round_up(own.ctypes.data, _CACHE_LINE)
        places: list[int] = []
        for each in self._given:
            array, order = given[each.number], named.get(each.number)
            _check(each, array, rows if order is None else len(array))
            places += array.ctypes.data, array.strides[0] if len(array) > 1 else 0
            places.append(0 if order is None else order.ctypes.data)
        for offset in self._offsets:
            places += start + offset, 0, 0
        words[self._end :] = places
        address = words.ctypes.data
        self._function(rows, self._count, address, address + self._end * WORD_BYTES)

    def _words_of(self, link: Link, kernel: Kernel | None) -> Array:
        assert kernel is None or isinstance(kernel, LlvmKernel)
        places = [link.places[slot.position] for slot in kernel.slots] if kernel else link.places
        sizes = [place.memory.dtype.itemsize for place in places]
        corners: list[int] = []
        table: list[int] = []
        for place, size in zip(places, sizes, strict=True):
            corners += self._indices[place.memory], place.offset * size
            table += 0, place.pitch * size
        if kernel:
            table = np.frombuffer(kernel.table(table, link.parameters), np.int64).tolist()
        code = kernel or compile_function(
            _write_move, 3, sizes[0], *(place.step for place in places)
        )
        self._code.append(code)
        head = _Head(code.address, link.runs, link.run, len(places))
        return np.array([*head, *corners, *table], np.int64)


def _check(memory: Memory, array: Array, rows: int) -> None:
    """Machine code checks nothing, so this does."""
    (height, width), size = array.shape, memory.dtype.itemsize
    is_dense = array.itemsize == size and (width == 1 or array.strides[1] == size)
    if height not in (1, rows) or width != memory.width or not is_dense:
        raise ValueError(
            f"{rows} dense rows of {memory} were due, got {array.shape} {array.dtype}."
        )


@functools.lru_cache(maxsize=64)
def compile_function(write: Callable[..., None], count: int, *settings: int) -> MachineCode:
    """For this CPU. `write` takes the `settings`, and then the function's `count` arguments."""
    module = Code(host().lanes, host().has_half)
    define(module, "entry", count, functools.partial(write, *settings), public=True)
    return MachineCode("\n".join(module.declarations.values()), "entry", host())


def _write_finish(rows: Int, count: Int, words: Int, memories: Int) -> None:
    code = rows.code
    with counting(code, rows) as row, counting(code, count) as number:
        link = words + words.word(number)
        head = _Head(*map(link.word, range(len(_Head._fields))))
        corners = link + len(head) * WORD_BYTES
        table = corners + head.slots * _PAIR_BYTES
        with counting(code, head.slots * _PAIR_BYTES, _PAIR_BYTES) as at:
            index, offset = (corners + at).word(0), (corners + at).word(1)
            start, stride, named = map((memories + index * (3 * WORD_BYTES)).word, range(3))
            (table + at).set_word(start + row * stride + offset)
            with when(named):
                (table + at).set_word(start + named.word(row) * stride + offset)
        call(head.function, head.runs, head.run, table)


def _write_move(size: int, from_step: int, to_step: int, runs: Int, run: Int, table: Int) -> None:
    """Touches nothing past the last element of a run. What lies between two is written back."""
    kind, is_shuffled = f"i{8 * size}", max(from_step, to_step) <= _LONGEST_SHUFFLED_STEP
    code = runs.code
    lanes = code.lanes if is_shuffled else 1
    source, from_pitch, target, to_pitch = map(table.word, range(4))
    with counting(code, runs) as number, counting(code, run, lanes) as col:
        here = source + number * from_pitch + col * (from_step * size)
        there = target + number * to_pitch + col * (to_step * size)
        last = run - col - 1
        if not is_shuffled:
            there.store(Int(code.with_lanes(1), here.name).load(kind))
            return
        if from_step:
            wide = code.with_lanes(lanes * from_step)
            x = memory.load(wide, kind, here.pointer, (last * from_step + 1).name)
        else:
            x = here.broadcast(kind)
        wide, left = code.with_lanes(lanes * to_step), (last * to_step + 1).name
        x = _shuffled(x, [at // to_step * from_step for at in range(wide.lanes)])
        if to_step > 1:
            is_own = wide.integers([at % to_step for at in range(wide.lanes)]).compare("eq", 0)
            x = where(is_own, x, memory.load(wide, kind, there.pointer, left))
        memory.store(x, there.pointer, left)


def _shuffled(x: Vec, order: list[int]) -> Vec:
    """As `Vec.shuffle`, to a vector of another length."""
    code = x.code.with_lanes(len(order))
    return code.vector(x.kind, f"shufflevector {x}, {x}, {code.integers(order)}")
