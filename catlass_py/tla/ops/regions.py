"""The `with` blocks that say where code runs: cube, vector, and vector functions."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Generator, Iterator
from types import FunctionType
from typing import Any

from catlass_py._support.validate import one_of
from catlass_py.device.ordering import Pipe
from catlass_py.tla.compiler.functions import detached
from catlass_py.tla.errors import TlaCoreAPIError
from catlass_py.tla.machine.core import Core
from catlass_py.tla.machine.lockstep import FEWEST_THREADS, Apart, Lockstep
from catlass_py.tla.machine.pipes import Kind, PipeId
from catlass_py.tla.machine.spaces import AddressSpace
from catlass_py.tla.machine.strand import Strand
from catlass_py.tla.machine.vector_function import ThreadFunction, Triple, VectorFunction
from catlass_py.tla.ops.mutexes import auto_locked, claim_guards
from catlass_py.tla.scope import Scope, active_lockstep, doubt, in_function, in_kernel, in_region
from catlass_py.tla.values.numeric import Int32, Numeric, constant, make

_MOST_THREADS = 2048
_NEEDS_SOURCE = (
    "needs a `with` statement whose source can be read. Put the kernel in a file or a notebook "
    "cell, and write the call out in full."
)


class CoreRegion:
    """Code for one kind of core. The rewritten kernel skips it on the other kind."""

    def __init__(self, kind: Kind) -> None:
        self.kind = kind

    def __enter__(self) -> None:
        scope = in_kernel(f"tla.{self.kind}()")
        if scope.region is not None:
            raise TlaCoreAPIError(f"tla.{self.kind}() cannot stand inside tla.{scope.region}().")
        if scope.core is None:
            scope.program.kinds.add(self.kind)
        elif scope.core.kind != self.kind:
            raise TlaCoreAPIError(f"Skipping tla.{self.kind}() on the other cores {_NEEDS_SOURCE}")
        scope.region = self.kind

    def __exit__(self, *_: object) -> None:
        in_kernel(f"tla.{self.kind}()").region = None


def cube() -> CoreRegion:
    """A `with` block for the cube core: matrix multiplies and the copies round them."""
    return CoreRegion("cube")


def vector() -> CoreRegion:
    """A `with` block for the vector cores: copies to and from UB, and `vec.func` blocks."""
    return CoreRegion("vector")


@contextlib.contextmanager
def _inside(scope: Scope, mode: str, function: VectorFunction | None) -> Iterator[None]:
    # A queued body runs while its core's scalar stream is elsewhere, perhaps outside any region.
    outer = scope.region
    scope.region, scope.mode, scope.function = "vector", mode, function
    try:
        with scope.active():
            yield
    finally:
        scope.region, scope.mode, scope.function = outer, None, None


class FunctionRegion:
    """A `vec.func`: one operation of the VECTOR pipe. The rewrite hands its body to `run`."""

    def __init__(self, mode: str, dims: Triple) -> None:
        self._mode = mode
        self._dims = dims
        self._stack = contextlib.ExitStack()

    def run(self, body: FunctionType) -> None:
        scope = self._open()
        core = scope.core
        if core is None:
            with _inside(scope, self._mode, None):
                for _ in body() or ():
                    in_function("sync_threads", "simt")
            return
        function = self._function(core)
        held_back = core.lanes[PipeId.VECTOR].slow and not scope.program.auto_sync
        if not held_back and _reach(scope, core, patient=True):
            self._execute(scope, function, body)
            _finish(scope, function)
            return
        # The pipe is slow, or waits for something that this core has yet to issue: the body queues.
        body = detached(body)

        def later(pipe: Pipe) -> None:
            self._execute(scope, function, body)
            function.finish()(pipe)

        in_ub = [buffer for buffer in scope.program.allocations if buffer.space is AddressSpace.ub]
        with auto_locked(scope, PipeId.VECTOR, in_ub):
            core.issue(PipeId.VECTOR, later)

    def __enter__(self) -> None:
        if self._mode == "simt":
            raise TlaCoreAPIError(f"A SIMT vec.func cannot be left early, and {_NEEDS_SOURCE}")
        scope, function = self._open(), None
        if scope.core is not None:
            function = self._function(scope.core)
            _reach(scope, scope.core, patient=False)
            self._stack.push(lambda error, *_: None if error else _finish(scope, function))
        self._stack.enter_context(_inside(scope, self._mode, function))

    def __exit__(self, *details: Any) -> None:
        self._stack.__exit__(*details)

    def _open(self) -> Scope:
        scope = in_region("tla.vec.func", "vector")
        claim_guards(scope, PipeId.VECTOR)
        return scope

    def _function(self, core: Core) -> VectorFunction:
        core.serial += 1
        if self._mode == "simt":
            return ThreadFunction(core, core.serial, self._dims)
        return VectorFunction(core, core.serial)

    def _execute(self, scope: Scope, function: VectorFunction, body: FunctionType) -> None:
        with _inside(scope, self._mode, function):
            if not isinstance(function, ThreadFunction):
                body()
            elif math.prod(self._dims) < FEWEST_THREADS or not _run_together(scope, function, body):
                _run_apart(scope, function, body)


def _reach(scope: Scope, core: Core, *, patient: bool) -> bool:
    """Let the VECTOR pipe catch up with the scalar stream, so that a body can run in place."""
    # auto_sync learns which buffers to lock only from the body, so every pipe must catch up.
    lanes = None if scope.program.auto_sync else [core.lanes[PipeId.VECTOR]]
    return core.drain(lanes, patient=patient)


def _finish(scope: Scope, function: VectorFunction) -> None:
    core = function.core
    if not scope.program.auto_sync:
        core.run_now(PipeId.VECTOR, function.finish())
        return
    with auto_locked(scope, PipeId.VECTOR, function.allocations()):
        core.issue(PipeId.VECTOR, function.finish())


def _as_steps(body: FunctionType) -> Generator[None]:
    yield from body() or ()


def _on_strand(function: ThreadFunction, body: FunctionType) -> Generator[None]:
    """The steps of a thread whose barriers stand in helper functions, where nothing can yield."""

    def run() -> None:
        for _ in _as_steps(body):
            strand.pause()

    strand = Strand(run, f"thread {function.thread}")
    try:
        while not strand.finished:
            function.pause = strand.pause
            strand.resume()
            if not strand.finished:
                yield
    finally:
        strand.cancel()


def _run_together(scope: Scope, function: ThreadFunction, body: FunctionType) -> bool:
    """Try all the threads in one pass, and say whether that worked. If not, it leaves no trace."""
    found = len(list(scope.findings))
    scope.lockstep = lockstep = Lockstep(function)
    try:
        for _ in _as_steps(detached(body)):
            lockstep.barrier()
        lockstep.finish()
    except (Apart, Exception):  # A real error comes again, from the thread that makes it.
        lockstep.take_back()
        scope.findings.truncate(found)
        return False
    finally:
        scope.lockstep = None
    return True


def _run_apart(scope: Scope, function: ThreadFunction, body: FunctionType) -> None:
    core = function.core
    program, random = scope.program, core.launch.random
    stepped = functools.partial(_on_strand, function) if program.barrier_in_helper else _as_steps
    indices = [(x, y, z) for z, y, x in itertools.product(*map(range, function.dims[::-1]))]
    threads = [(index, stepped(detached(body))) for index in indices]
    running = list(threads)
    try:
        while running:
            if random is not None:
                random.shuffle(running)
            waiting = []
            for function.thread, steps in running:
                core.strand.stop_if_cancelled()
                if next(steps, False) is None:
                    waiting.append((function.thread, steps))
            if 0 < len(waiting) < len(running):
                message = "Some threads end while the others wait in sync_threads."
                core.launch.findings.note("divergent-barrier", message)
            function.next_phase()
            running = waiting
    finally:
        for _, steps in threads:
            steps.close()


def func(*, mode: str = "simd", thread_block_dim: Any = None) -> FunctionRegion:
    """A `with` block of register operations, or with `mode="simt"` one that each thread runs."""
    if mode != "simd":
        mode = one_of("mode", mode, ("simd", "simt"))
    if mode == "simd":
        if thread_block_dim is not None:
            doubt('thread_block_dim is for mode="simt" only.')
        return FunctionRegion(mode, (1, 1, 1))
    given = thread_block_dim if isinstance(thread_block_dim, tuple | list) else (thread_block_dim,)
    sizes = [constant(size, "thread_block_dim") for size in given]
    valid = len(sizes) <= 3 and all(isinstance(size, int) and size > 0 for size in sizes)
    if not valid or math.prod(sizes) > _MOST_THREADS:
        raise TlaCoreAPIError(
            f"A SIMT vec.func needs thread_block_dim=n or (x, y, z), with 1 to {_MOST_THREADS} "
            f"threads in all; got {thread_block_dim!r}."
        )
    x, y, z = (*sizes, 1, 1)[:3]
    return FunctionRegion(mode, (x, y, z))


def _threads(op: str) -> ThreadFunction | None:
    function = in_function(op, "simt").function
    return function if isinstance(function, ThreadFunction) else None


def thread_idx() -> tuple[Numeric, ...]:
    """The position (x, y, z) of this SIMT thread."""
    function = _threads("thread_idx")
    if function is not None and (lockstep := active_lockstep()) is not None:
        places = zip(function.dims, lockstep.positions, strict=True)
        return tuple([make(Int32, place if size > 1 else 0) for size, place in places])
    return tuple([make(Int32, index) for index in (function.thread if function else (0, 0, 0))])


def thread_block_dim() -> tuple[Numeric, ...]:
    """The size (x, y, z) of the SIMT thread block."""
    function = _threads("thread_block_dim")
    return tuple([make(Int32, size) for size in (function.dims if function else (1, 1, 1))])


def sync_threads() -> None:
    """A barrier of the threads of a SIMT `vec.func`."""
    function = _threads("sync_threads")
    if function is None:
        in_kernel("sync_threads").program.barrier_in_helper = True
    elif (lockstep := active_lockstep()) is not None:
        lockstep.barrier()
    else:
        function.pause()
