"""Holding BLAS to one thread while our own threads call it, and giving its count back."""

from __future__ import annotations

import os
import threading
from typing import Any

import threadpoolctl


class _SharedLimit:
    """The limit on libraries with one count for the process, held while anyone needs it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders: set[object] = set()
        self._original: list[tuple[Any, int]] = []
        self._libraries: tuple[list[Any], list[Any]] | None = None

    def acquire(self, holder: object) -> list[Any]:
        """Start holding. Gives the other libraries, which keep a count for each thread."""
        with self._lock:
            if self._libraries is None:
                self._libraries = _find_libraries()
            shared, per_thread = self._libraries
            self._holders.add(holder)
            if not self._original:
                _limit(shared, self._original)
            return per_thread

    def release(self, holder: object) -> None:
        with self._lock:
            self._holders.discard(holder)
            if not self._holders:
                _restore(self._original)

    def forget_holders(self) -> None:
        """In a forked child, where the threads that held the limit do not exist."""
        self._lock = threading.Lock()
        self._holders.clear()
        _restore(self._original)


def _limit(libraries: list[Any], original: list[tuple[Any, int]]) -> None:
    for library in libraries:
        if (count := library.get_num_threads()) != 1:
            original.append((library, count))
            library.set_num_threads(1)


def _restore(original: list[tuple[Any, int]]) -> None:
    for library, count in original:
        library.set_num_threads(count)
    original.clear()


def _find_libraries() -> tuple[list[Any], list[Any]]:
    """The loaded BLAS libraries: those with one count, and those with one for each thread."""
    shared: list[Any] = []
    per_thread: list[Any] = []
    for library in threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers:
        if library.internal_api == "openblas" and library.threading_layer != "openmp":
            shared.append(_OpenBlas(library))
        elif library.get_num_threads():
            (per_thread if _counts_per_thread(library) else shared).append(library)
    return shared, per_thread


class _OpenBlas:
    """OpenBLAS's own functions for its count.

    From version 3.8, threadpoolctl lets the first thread that sets the count own it, and silently
    ignores the others. Here the thread that gives the count back need not be the one that took it.
    """

    def __init__(self, library: Any) -> None:
        name = next(name for name in library.check_symbols if hasattr(library.dynlib, name))
        self.get_num_threads = getattr(library.dynlib, name)
        self.set_num_threads = getattr(library.dynlib, name.replace("_get_", "_set_"))


def _counts_per_thread(library: Any) -> bool:
    # For MKL and OpenMP builds it depends on their version and threadpoolctl's, so try it.
    before = library.get_num_threads()
    probe = threading.Thread(target=library.set_num_threads, args=(1 if before > 1 else 2,))
    probe.start()
    probe.join()
    unchanged: bool = library.get_num_threads() == before
    library.set_num_threads(before)
    return unchanged


_SHARED = _SharedLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_SHARED.forget_holders)


class SingleThreadedBlas:
    """Within this context, BLAS calls from the current thread run on that thread alone."""

    def __enter__(self) -> None:
        self._original: list[tuple[Any, int]] = []
        try:
            _limit(_SHARED.acquire(self), self._original)
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        try:
            self._release()
        except KeyboardInterrupt:
            self._release()
            raise

    def _release(self) -> None:
        _restore(self._original)
        _SHARED.release(self)
