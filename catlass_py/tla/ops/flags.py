"""Flags within a core and between cores, and barriers."""

from __future__ import annotations

from typing import Any

import attrs

from catlass_py._support.source import user_line
from catlass_py._support.validate import one_of
from catlass_py.device.ordering import Flag, Pipe
from catlass_py.tla.errors import TlaCoreAPIError
from catlass_py.tla.machine.core import Core
from catlass_py.tla.machine.pipes import PipeId
from catlass_py.tla.machine.signals import Barrier, Seat
from catlass_py.tla.params import MemType
from catlass_py.tla.scope import Scope, doubt, in_kernel, in_region
from catlass_py.tla.values.numeric import constant

_FLAGS_FOR_A_PAIR = 8
_CROSS_FLAG_NAMES = 16
_UNCONSUMED_SETS = 15
_BARRIERS = {
    "cube": (PipeId.CUBE, PipeId.MTE1, PipeId.MTE2, PipeId.FIX, PipeId.ALL),
    "vector": (PipeId.MTE2, PipeId.MTE3, PipeId.ALL),
}
_STORES = {MemType.VEC_STORE, MemType.SCALAR_STORE}
_ALL_KINDS = {MemType.VEC_ALL, MemType.SCALAR_ALL}
_VECTOR_KINDS = {MemType.VEC_STORE, MemType.VEC_LOAD, MemType.VEC_ALL}


@attrs.frozen
class PipeFlag:
    """A signal from one pipe of a core to another."""

    name: str
    src_pipe: PipeId
    dst_pipe: PipeId


@attrs.frozen
class CrossFlag:
    """A counter of signals between cores."""

    name: str
    mode: int


def as_pipe(pipe: Any, *, or_all: bool = False) -> PipeId:
    if not isinstance(pipe, PipeId):
        pipe = PipeId[one_of("pipe", pipe, PipeId.__members__)]
    if pipe is PipeId.ALL and not or_all:
        raise TlaCoreAPIError("ALL is for pipe_barrier only; name one pipe, such as tla.arch.MTE2.")
    return pipe  # type: ignore[no-any-return]


def refuse_auto_sync(scope: Scope, what: str) -> None:
    if scope.program.auto_sync:
        doubt(f"{what} cannot be mixed with auto_sync; remove one of the two.")


def flag(name: str, src_pipe: Any, dst_pipe: Any) -> PipeFlag:
    """A flag that `src_pipe` sets and `dst_pipe` waits for. Its name is unique in the kernel."""
    scope = in_kernel("flag")
    lines = scope.program.flag_lines
    if name not in lines:
        lines[name] = user_line()
    elif scope.core is None:
        doubt(f"The flag name {name!r} is taken at {lines[name]}; choose another.")
    return PipeFlag(name, as_pipe(src_pipe), as_pipe(dst_pipe))


def _use(op: str, handle: Any) -> tuple[Scope, Flag | None]:
    scope = in_region(op)
    if not isinstance(handle, PipeFlag):
        raise TlaCoreAPIError(f"{op} takes a flag from tla.flag, got {handle!r}.")
    pair = (handle.src_pipe, handle.dst_pipe)
    if scope.core is not None:
        return scope, scope.core.flags[handle.name, pair]
    refuse_auto_sync(scope, op)
    in_use = scope.program.flags_in_use[scope.region, pair]
    in_use.add(handle.name)
    if len(in_use) > _FLAGS_FOR_A_PAIR:
        doubt(f"At most {_FLAGS_FOR_A_PAIR} flags can go from {pair[0].name} to {pair[1].name}.")
    return scope, None


def set_flag(flag_value: PipeFlag) -> None:
    """Fire the flag once the earlier operations of its source pipe are done."""
    scope, state = _use("set_flag", flag_value)
    if scope.core is None or state is None:
        scope.program.flags_set.add(flag_value.name)
        return
    scope.core.flag_balance[flag_value] += 1
    if scope.core.flag_balance[flag_value] > 1:
        message = f"The flag `{flag_value.name}` is set twice with no wait between, but is one bit."
        scope.findings.note("flag-set-twice", message)
    scope.core.issue(flag_value.src_pipe, state.set)


def wait_flag(flag_value: PipeFlag) -> None:
    """Hold the later operations of the flag's destination pipe until it fires."""
    scope, state = _use("wait_flag", flag_value)
    if scope.core is None or state is None:
        scope.program.flags_awaited.setdefault(flag_value.name, (flag_value.dst_pipe, user_line()))
        return
    scope.core.flag_balance[flag_value] -= 1
    scope.core.wait(flag_value.dst_pipe, [state], f"the flag `{flag_value.name}`")


def pipe_barrier(pipe: Any) -> None:
    """Let the earlier operations of a pipe, or of `tla.pipes.ALL`, finish before the later ones."""
    scope, pipe = in_region("pipe_barrier"), as_pipe(pipe, or_all=True)
    if scope.region is not None and pipe not in _BARRIERS[scope.region]:
        allowed = ", ".join(known.name for known in _BARRIERS[scope.region])
        doubt(f"In tla.{scope.region}(), pipe_barrier takes {allowed}; got {pipe.name}.")
    if scope.core is not None and pipe is PipeId.ALL:
        scope.core.barrier()
    elif scope.core is not None:
        scope.core.issue(pipe, Pipe.barrier)


def local_mem_bar(src: MemType, dst: MemType) -> None:
    """Inside a `vec.func`, order the earlier UB accesses of one kind before those of another."""
    scope, kinds = in_kernel("local_mem_bar"), {src, dst}
    if scope.mode is None:
        raise TlaCoreAPIError("local_mem_bar belongs inside `with tla.vec.func():`.")
    if not (
        kinds & _VECTOR_KINDS
        and (kinds <= _ALL_KINDS or (kinds & _STORES and not kinds & _ALL_KINDS))
    ):
        doubt(f"local_mem_bar needs a store and a vector side, got {src!r} and {dst!r}.")
    if scope.function is not None and src in (MemType.VEC_STORE, MemType.VEC_ALL):
        scope.function.unfenced.clear()


def cross_flag(name: str, *, mode: int = 2) -> CrossFlag:
    """A flag between cores.

    Mode 0 is a barrier of all cores of one kind, and mode 1 of a block's two vector cores. Mode 2
    joins the cube core with both vector cores, and mode 4 with the one that `aiv_id` names.
    """
    names = in_kernel("cross_flag").program.cross_flag_lines
    if mode not in (0, 1, 2, 4):
        raise TlaCoreAPIError(f"The mode of a cross_flag is 0, 1, 2 or 4, got {mode!r}.")
    if name not in names:
        names[name] = user_line()
    if len(names) > _CROSS_FLAG_NAMES:
        doubt(f"A kernel has at most {_CROSS_FLAG_NAMES} cross-core flags.")
    return CrossFlag(name, int(mode))


def _seat(core: Core, handle: CrossFlag) -> Seat:
    key = (handle.name, handle.mode)
    if key not in core.seats:
        peers = sum(other.kind == core.kind for other in core.block.cores)
        if handle.mode == 0:
            barriers, peers = core.launch.barriers, peers * core.launch.block_count
        else:
            barriers = core.block.barriers
        core.seats[key] = Seat(barriers.setdefault((handle.name, core.kind), Barrier(peers)))
    return core.seats[key]


def _channels(
    op: str, handle: Any, aiv_id: Any, *, outgoing: bool
) -> tuple[Core | None, list[Flag | Seat]]:
    core = in_region(op).core
    if not isinstance(handle, CrossFlag):
        raise TlaCoreAPIError(f"{op} takes a flag from tla.cross_flag, got {handle!r}.")
    chosen = constant(aiv_id, "aiv_id")
    if handle.mode == 4 and chosen not in (0, 1):
        raise TlaCoreAPIError(f"A flag of mode 4 needs aiv_id=0 or aiv_id=1, got {aiv_id!r}.")
    if handle.mode != 4 and chosen is not None:
        doubt(f"aiv_id is for flags of mode 4, but `{handle.name}` has mode {handle.mode}.")
    if core is None:
        return None, []
    if handle.mode < 2:
        return core, [_seat(core, handle)]
    from_cube = (core.kind == "cube") == outgoing
    return core, [
        core.block.flags[handle.name, (from_cube, sub_block)]
        for sub_block in ((0, 1) if core.kind == "cube" else (core.sub_block,))
        if handle.mode == 2 or sub_block == chosen
    ]


def cross_core_set_flag(cross_flag_value: CrossFlag, pipe: Any, aiv_id: int | None = None) -> None:
    """Signal the other side once the earlier operations of `pipe` are done."""
    core, channels = _channels("cross_core_set_flag", cross_flag_value, aiv_id, outgoing=True)
    pipe, line = as_pipe(pipe), user_line()
    if core is None or not channels:
        return

    def check_backlog(_: Pipe) -> None:
        if any(channel.pending > _UNCONSUMED_SETS for channel in channels):
            message = f"More than {_UNCONSUMED_SETS} sets can pile up, and freeze a device."
            core.launch.findings.note("cross-flag-backlog", message, line)

    for channel in channels:
        core.issue(pipe, channel.set)
    core.issue(pipe, check_backlog)


def cross_core_wait_flag(cross_flag_value: CrossFlag, pipe: Any, aiv_id: int | None = None) -> None:
    """Hold `pipe` until the other side has signalled, and take one count."""
    core, channels = _channels("cross_core_wait_flag", cross_flag_value, aiv_id, outgoing=False)
    pipe = as_pipe(pipe)
    if core is not None and channels:
        core.wait(pipe, channels, f"the cross-core flag `{cross_flag_value.name}`")
