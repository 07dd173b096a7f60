"""Breaks into a user's Python code that has stopped making progress."""

from __future__ import annotations

import ctypes
import numbers
import threading

from catlass_py.errors import ArgumentError


class Stalled(BaseException):
    """Raised inside the stalled code. Like Ctrl-C, it passes through `except Exception`."""


class Watchdog:
    """Raises `Stalled` in the thread that made it, if `feed` is not called for `timeout` seconds.

    Unlike an alarm signal, it works in any thread and on any system.
    """

    def __init__(self, timeout: float | None) -> None:
        if timeout is not None and not (isinstance(timeout, numbers.Real) and timeout > 0):
            raise ArgumentError(f"timeout must be seconds above 0, or None; got {timeout!r}.")
        self._timeout = timeout
        self._watched = threading.get_ident()
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self.feed()

    def feed(self) -> None:
        self._waited = 0.0

    def __enter__(self) -> Watchdog:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._finished.set()
        self._thread.join()

    def _watch(self) -> None:
        if self._timeout is None:
            return
        tick = min(self._timeout / 4, 1)
        # Not by the clock: a pause of the whole process, as for garbage collection, is no stall.
        while not self._finished.wait(tick):
            self._waited += tick
            if self._waited > self._timeout:
                self.feed()
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(self._watched), ctypes.py_object(Stalled)
                )
