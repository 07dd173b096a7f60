"""The options that every runner takes."""

from __future__ import annotations

from catlass_py._support.limits import MAX_THREADS
from catlass_py._support.validate import one_of, whole_number
from catlass_py.errors import ArgumentError
from catlass_py.host.workers import Progress


def as_mode(mode: str) -> str:
    return one_of("mode", mode, ("fast", "checked"))


def as_backend(backend: str) -> str:
    return one_of("backend", backend, ("auto", "llvm", "numpy"))


def as_threads(threads: int | None) -> int | None:
    return None if threads is None else whole_number("threads", threads, least=1, most=MAX_THREADS)


def as_progress(progress: Progress | None) -> Progress | None:
    if progress is not None and not callable(progress):
        raise ArgumentError(f"progress must be a function (done, total), got {progress!r}.")
    return progress
