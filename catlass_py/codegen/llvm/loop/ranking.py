"""`device.reductions.rank` in machine code, for the largest few of each row of floats.

The best so far stay sorted in one long vector. Few of a row's elements beat the last of them, so
most are only compared, a vector at a time.
"""

from __future__ import annotations

import ctypes

import numpy as np

from catlass_py.codegen.llvm.ir import memory
from catlass_py.codegen.llvm.ir.scalars import Int, counting, when
from catlass_py.codegen.llvm.ir.vectors import FLOAT, I32, MAGNITUDE_BITS, SIGN_BIT, Vec, where
from catlass_py.codegen.llvm.jit import host
from catlass_py.codegen.llvm.loop.chain import compile_function
from catlass_py.device.formats import Array

MOST_KEPT = 128
# ctypes lets go of the GIL for the call.
_RANK = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 6)
_BYTES = 4  # Of a value, a key or a place.


def best_places(values: Array, keep: int) -> Array:
    """Of the `keep` largest along the last axis, which is at least that long."""
    rows = np.ascontiguousarray(values, np.float32).reshape(-1, values.shape[-1])
    length = max(1 << (keep - 1).bit_length(), host().lanes)
    code = compile_function(_write, 6, length)
    places, keys = np.empty((len(rows), length), np.int32), np.empty(length, np.int32)
    if len(rows):
        _RANK(code.address)(*rows.shape, keep, *(x.ctypes.data for x in (rows, keys, places)))
    return places[:, :keep].reshape(*values.shape[:-1], keep)


def _write(length: int, rows: Int, cols: Int, keep: Int, values: Int, keys: Int, out: Int) -> None:
    code, long = rows.code, rows.code.with_lanes(length)
    last, keys = keys + (keep - 1) * _BYTES, Int(long, keys.name)
    with counting(code, rows) as row:
        places = Int(long, (out + row * (length * _BYTES)).name)
        keys.store(long.constant(I32, -SIGN_BIT))
        with counting(code, cols, code.lanes) as col:
            here, left = values + (row * cols + col) * _BYTES, (cols - col).name
            x = _key(memory.load(code, FLOAT, here.pointer, left))
            hopeful = (x > last.broadcast(I32)) & memory.live_lanes(code, left)
            with when(count := _count(hopeful, "ctpop")):
                carried = [keys.load(I32), places.load(I32), hopeful]
                with counting(code, count, carried=carried):
                    best, where_from, waiting = carried
                    lane = _count(waiting, "cttz")
                    key = _key(Int(long, (here + lane * _BYTES).name).broadcast(FLOAT))
                    place = long.splat(I32, code.emit(f"trunc i64 {col + lane} to i32"))
                    own = code.splat(I32, code.emit(f"trunc i64 {lane} to i32"))
                    waiting &= code.integers(range(code.lanes)) > own
                    carried[:] = *_inserted(best, where_from, key, place), waiting
                keys.store(carried[0])
                places.store(carried[1])


def _key(x: Vec) -> Vec:
    """The bits of a magnitude rank as it does, and both zeros get the same key."""
    size = x.bits() & MAGNITUDE_BITS
    return where(x.is_nan(), MAGNITUDE_BITS, where(x < 0, -size, size))


def _inserted(keys: Vec, places: Vec, key: Vec, place: Vec) -> tuple[Vec, Vec]:
    """It goes behind its equals, and the last one drops out."""
    order = [keys.code.lanes, *range(keys.code.lanes - 1)]
    ahead, yields = keys.shuffle(order, key), keys < key
    moved = where(ahead < key, places.shuffle(order), place)
    return where(yields, ahead.at_most(key), keys), where(yields, moved, places)


def _count(mask: Vec, how: str) -> Int:
    """The lanes that are set (`ctpop`), or those before the first that is (`cttz`)."""
    code, name = mask.code, f"llvm.{how}.i64"
    kinds, flag = ("i64, i1", ", i1 true") if how == "cttz" else ("i64", "")
    code.declarations[name] = f"declare i64 @{name}({kinds})"
    bits = code.emit(f"zext i{code.lanes} {code.emit(f'bitcast {mask} to i{code.lanes}')} to i64")
    return Int(code, code.emit(f"call i64 @{name}(i64 {bits}{flag})"))
