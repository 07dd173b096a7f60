"""Moves rows to the places that an index names. Those that meet are folded in their order."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from catlass_py.codegen.backends import compile_loop
from catlass_py.codegen.chain import Chain, Link, Memory, Place
from catlass_py.codegen.loop import Apply, Load, Loop, Store
from catlass_py.device import reductions
from catlass_py.device.formats import Array
from catlass_py.device.instructions import INSTRUCTIONS
from catlass_py.epilogue.meaning.forms import Write

_WIDE_ROW = 512  # From here on, a call of NumPy for each row is quicker than indexing.


def scatter_for(form: Write, backend: str) -> Callable[[Array, Array, Array], None]:
    """A function of the target, the rows named in it, and the rows to move. -1 skips a row."""
    if backend != "llvm":
        return functools.partial(_by_numpy, form.combine)
    from catlass_py.codegen.llvm.loop.chain import LlvmChain

    dtype, width, loop = form.dtype, form.width, None
    if form.combine:
        fold = Apply(dtype, INSTRUCTIONS["add" if form.combine == "sum" else form.combine], (1, 0))
        loop = Loop((Load(dtype, 0), Load(dtype, 1), fold), (Store(1, 2),))
    memories = Memory(0, dtype, width), Memory(1, dtype, width)
    link = Link(1, width, tuple(Place(memory, 0, 0, 1) for memory in memories), loop)
    chain = LlvmChain(Chain((link,), memories, ()), lambda loop: compile_loop(loop, backend))

    def scatter(target: Array, named: Array, moved: Array) -> None:
        taken = np.flatnonzero(named >= 0).astype(np.int64)
        if len(taken) and width:
            chain.run(
                len(taken), {0: moved, 1: target}, {0: taken, 1: named[taken].astype(np.int64)}
            )

    return scatter


def _by_numpy(op: str | None, target: Array, named: Array, moved: Array) -> None:
    waiting = np.flatnonzero(named >= 0)
    if op is None:
        target[named[waiting]] = moved[waiting]
    elif target.shape[-1] >= _WIDE_ROW:
        for at, row in zip(waiting.tolist(), named[waiting].tolist(), strict=True):
            reductions.accumulate(op, target[row], moved[at])
    else:
        while len(waiting):
            places, firsts = np.unique(named[waiting], return_index=True)
            sums = target[places]
            reductions.accumulate(op, sums, moved[waiting[firsts]])
            target[places], waiting = sums, np.delete(waiting, firsts)
