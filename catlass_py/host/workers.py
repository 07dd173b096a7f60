"""The threads that fast mode runs on. They last for the process, and start afresh after a fork."""

from __future__ import annotations

import contextlib
import contextvars
import itertools
import os
import queue
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Generic, TypeAlias, TypeVar

Item = TypeVar("Item")
Progress: TypeAlias = Callable[[int, int], None]
"""Called with the items done and their total."""

_WAKE_SECONDS = 0.05  # How often a waiting caller reports progress and looks for Ctrl-C.


def usable_cores() -> int:
    """The CPU cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def report_after(progress: Progress, before: int, total: int, done: int, _: int) -> None:
    """With its first three arguments bound, the `Progress` of one stage among several."""
    progress(before + done, total)


def run_batches(
    batches: Sequence[Sequence[Item]],
    new_worker: Callable[[], AbstractContextManager[Callable[[Item], None]]],
    threads: int | None = None,
    progress: Progress | None = None,
) -> None:
    """Work through every item on up to `threads` threads, of which the caller is one.

    Each thread enters `new_worker()` once, and gives the items of one batch after another, in
    order, to the function that it yields. The first exception, Ctrl-C included, stops all threads
    after their current item and is raised here. No thread is at work once this returns or raises.
    """
    helpers, team = min(threads or usable_cores(), len(batches)) - 1, _TEAM.get()
    if helpers < 1 and progress is None:
        with new_worker() as work:
            for item in itertools.chain.from_iterable(batches):
                if team:
                    team.check()
                work(item)
        return
    job = _Job(batches, new_worker, team)
    try:
        (team or _POOL).offer(job, helpers)
        job.lead(progress)
    finally:
        job.close()


def run_as_team(
    items: Sequence[Item], work: Callable[[Item], None], threads: int, progress: Progress | None
) -> None:
    """As `run_batches`, for large items that each call it in turn.

    Those inner calls get no further threads. One that finds no item left helps with them instead.
    """
    team = _Team(items, work, threads)
    try:
        _POOL.offer(team, threads - 1)
        team.lead(progress)
    finally:
        team.close()


class _StoppedError(Exception):
    """Abandons an item of a team that has failed elsewhere."""


class _Job(Generic[Item]):
    def __init__(
        self,
        batches: Sequence[Sequence[Item]],
        new_worker: Callable[[], AbstractContextManager[Callable[[Item], None]]],
        team: _Team[Any] | None = None,
    ) -> None:
        self._waiting = list(reversed(batches))
        self._new_worker, self._team = new_worker, team
        self._total = sum(map(len, batches))
        self._lock = threading.Lock()
        self._departures: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._done = self._helpers = 0
        self._stopped = False
        self._error: BaseException | None = None

    def _work(self, after_item: Callable[[], None]) -> None:
        with self._new_worker() as work:
            while batch := self._take():
                for item in batch:
                    if self._stopped:
                        return
                    if self._team:
                        self._team.check()
                    work(item)
                    with self._lock:
                        self._done += 1
                    after_item()

    def _take(self) -> Sequence[Item]:
        with self._lock:
            return self._waiting.pop() if self._waiting else ()

    def _needs_help(self) -> bool:
        return not self._stopped and bool(self._waiting)

    def _help(self) -> None:
        self._work(lambda: None)

    def help(self) -> None:
        """Join in from a thread of the pool, unless it is too late."""
        with self._lock:
            if not self._needs_help():
                return
            self._helpers += 1
        try:
            self._help()
        except BaseException as error:
            self._error = self._error or error
            self._stopped = True
        finally:
            with self._lock:
                self._helpers -= 1
            self._departures.put(None)

    def lead(self, progress: Progress | None) -> None:
        """The caller's part: work, report, and wait for the helpers."""
        reported = 0

        def report() -> None:
            nonlocal reported
            if progress is not None and self._done > reported:
                reported = self._done
                progress(reported, self._total)

        self._lead(report)
        while self._wait():
            report()
        if self._error is not None:
            raise self._error
        report()

    def _lead(self, report: Callable[[], None]) -> None:
        self._work(report)

    def _wait(self) -> bool:
        """Wait a little for a helper to leave. False if none was at work."""
        if not self._helpers:
            return False
        with contextlib.suppress(queue.Empty):
            self._departures.get(timeout=_WAKE_SECONDS)
        return True

    def close(self) -> None:
        """Stop the helpers and wait for them, even through another Ctrl-C."""
        interrupt = None
        while True:
            try:
                with self._lock:
                    self._stopped = True
                if not self._wait():
                    break
            except KeyboardInterrupt as again:
                interrupt = again
        # The pool's queue may hold on to this job, which must not keep the caller's arrays alive.
        del self._waiting, self._new_worker, self._error
        if interrupt is not None:
            raise interrupt


class _Team(_Job[Item]):
    """A job whose items are jobs."""

    def __init__(self, items: Sequence[Item], work: Callable[[Item], None], threads: int) -> None:
        def within(item: Item) -> None:
            context = contextvars.copy_context()
            context.run(_TEAM.set, self)
            context.run(work, item)

        super().__init__([[item] for item in items], lambda: contextlib.nullcontext(within))
        self._threads = threads
        self._inner: queue.SimpleQueue[_Job[Any] | None] = queue.SimpleQueue()

    def offer(self, job: _Job[Any], helpers: int) -> None:
        for _ in range(helpers):
            self._inner.put(job)

    def check(self) -> None:
        if self._stopped:
            raise _StoppedError

    def _needs_help(self) -> bool:
        return not self._stopped and self._done < self._total

    def _work(self, after_item: Callable[[], None]) -> None:
        with contextlib.suppress(_StoppedError):
            super()._work(after_item)
        if not self._needs_help():
            for _ in range(self._threads):
                self._inner.put(None)

    def _help(self) -> None:
        super()._help()
        while self._needs_help():
            with contextlib.suppress(queue.Empty):
                if job := self._inner.get(timeout=_WAKE_SECONDS):
                    job.help()

    def _lead(self, report: Callable[[], None]) -> None:
        """A thread of the pool then takes the caller's place, since Ctrl-C cannot strike it."""
        self._work(report)
        if self._needs_help():
            _POOL.offer(self, 1, size=self._threads)


class _Pool:
    """As many threads as the largest request so far, shared by all callers."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._jobs: queue.SimpleQueue[_Job[Any]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._size = 0

    def offer(self, job: _Job[Any], helpers: int, size: int = 0) -> None:
        if self._size < max(helpers, size):
            self._grow(max(helpers, size))
        for _ in range(min(helpers, self._size)):
            self._jobs.put(job)

    def _grow(self, size: int) -> None:
        # Where the system refuses a thread, the caller does the work with those it has.
        with self._lock, contextlib.suppress(RuntimeError):
            while self._size < size:
                name = f"catlass_py-{self._size}"
                threading.Thread(target=self._serve, name=name, daemon=True).start()
                self._size += 1

    def _serve(self) -> None:
        while True:
            self._jobs.get().help()


_POOL = _Pool()
_TEAM: contextvars.ContextVar[_Team[Any] | None] = contextvars.ContextVar("team", default=None)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_POOL.reset)
