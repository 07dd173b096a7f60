"""A call that can pause at any depth. It has its own thread, but only one side runs at a time."""

from __future__ import annotations

import contextlib
import contextvars
import threading
from collections.abc import Callable

import numpy as np

_PATIENCE_SECONDS = 2.0


class _Cancelled(BaseException):
    """Unwinds a strand whose launch has failed or been interrupted."""


class Strand:
    def __init__(self, target: Callable[[], None], name: str) -> None:
        self.finished = False
        self._cancelled = False
        self._error: BaseException | None = None
        self._go, self._back = threading.Semaphore(0), threading.Semaphore(0)
        self._thread = threading.Thread(
            target=contextvars.copy_context().run, args=(self._run, target), name=name, daemon=True
        )

    def resume(self) -> None:
        """Run until the next pause or the end, and raise here whatever was raised there."""
        if self._thread.ident is None:
            self._thread.start()
        else:
            self._go.release()
        self._back.acquire()
        if self._error is not None:
            raise self._error

    def pause(self) -> None:
        """From inside: hand control back to whoever resumed this strand."""
        if not self._cancelled:
            self._back.release()
            self._go.acquire()
        self.stop_if_cancelled()

    def stop_if_cancelled(self) -> None:
        if self._cancelled:
            raise _Cancelled

    def cancel(self) -> None:
        self._cancelled = True
        if self._thread.ident is not None:
            self._go.release()
            self._thread.join(_PATIENCE_SECONDS)

    def _run(self, target: Callable[[], None]) -> None:
        try:
            with contextlib.suppress(_Cancelled), np.errstate(all="ignore"):
                target()
        except BaseException as error:
            self._error = error
        self.finished = True
        self._back.release()
