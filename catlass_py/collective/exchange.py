"""Non-blocking transfers between MPI ranks that come to an end whatever fails on one of them."""

from __future__ import annotations

import contextlib
import json
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from catlass_py import errors
from catlass_py._support.extras import require
from catlass_py.device.formats import Array

CHUNK_BYTES = 2**30
"""The longest message. Its length fits the C int that counts it."""
_POLL_SECONDS = 0.0002
_EMPTY = np.empty(0, np.uint8)


def _wait(requests: Sequence[Any]) -> None:
    """MPI's own wait spins, which starves ranks that share a core, and ignores Ctrl-C."""
    for request in requests:
        while not request.Test():
            time.sleep(_POLL_SECONDS)


class Group:
    """The ranks of one call, on a communicator of their own."""

    def __init__(self, comm: Any) -> None:
        self._mpi = require("mpi4py.MPI", extra="mpi", feature="comm=")
        if not isinstance(comm, self._mpi.Intracomm) or comm == self._mpi.COMM_NULL:
            raise errors.ArgumentError(
                f"comm must be an mpi4py intracommunicator, such as MPI.COMM_WORLD, got {comm!r}."
            )
        self.rank: int = comm.Get_rank()
        self.ranks: int = comm.Get_size()
        self.comm, request = comm.Idup()
        _wait([request])

    def close(self) -> None:
        self.comm.Free()

    def gather(self, value: object) -> list[Any]:
        """Every rank's value, which must be plain enough for JSON."""
        text = np.frombuffer(json.dumps(value).encode(), np.uint8)
        own, lengths = np.array([len(text)]), np.empty(self.ranks, int)
        _wait([self.comm.Iallgather(own, lengths)])
        own, texts = np.resize(text, max(lengths)), np.empty((self.ranks, max(lengths)), np.uint8)
        _wait([self.comm.Iallgather(own, texts)])
        return [json.loads(bytes(row[:end])) for row, end in zip(texts, lengths, strict=True)]

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """A block that raises on every rank if it raises on any."""
        try:
            yield
        except BaseException as error:
            self.gather(_summary(error))
            raise
        for rank, failure in enumerate(self.gather(None)):
            if failure is not None:
                kind, message, figures = failure
                raise getattr(errors, kind)(
                    f"On rank {rank}: {message}", **{**figures, "rank": rank}
                )

    @contextlib.contextmanager
    def progressing(self) -> Iterator[None]:
        """MPI moves data only inside its calls, so a thread calls it while this one computes."""
        if self._mpi.Query_thread() < self._mpi.THREAD_MULTIPLE:
            yield
            return
        done = threading.Event()

        def poll() -> None:
            while not done.wait(_POLL_SECONDS * 5):
                self.comm.Iprobe(tag=1)  # No message has this tag.

        thread = threading.Thread(target=poll, name="catlass-py transfers", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()


def _summary(error: BaseException) -> tuple[str, str, dict[str, object]]:
    """An error in plain values, which other ranks can raise again."""
    ours = [kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__]
    if not ours or not isinstance(error, errors.CatlassError):
        return "CatlassError", f"{type(error).__name__}: {error}", {}
    figures = {name: value for name, value in vars(error).items() if type(value) in (int, str)}
    return ours[0].__name__, str(error), figures


class Exchange:
    """Each rank sends each peer one message of each of `sizes` bytes, in that order.

    Making one only allocates. Inside `running`, every receive is posted.
    """

    def __init__(self, group: Group, sizes: Sequence[int]) -> None:
        self._group = group
        peers = [peer for peer in range(group.ranks) if peer != group.rank]
        self._inbox = {peer: [np.zeros(size, np.uint8) for size in sizes] for peer in peers}
        self._receives: dict[tuple[int, int], list[Any]] = {}
        self._sends: list[tuple[Any, Array]] = []
        self._unsent = dict.fromkeys(peers, sum(len(_chunk_starts(size)) for size in sizes))

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        comm = self._group.comm
        for peer, buffers in self._inbox.items():
            for number, buffer in enumerate(buffers):
                chunks = _chunks(buffer)
                self._receives[peer, number] = [comm.Irecv(chunk, peer, 0) for chunk in chunks]
        try:
            with self._group.progressing():
                yield
        finally:
            # After a failure the peers still wait, and an empty message completes any receive.
            for peer, count in self._unsent.items():
                self._sends += [(comm.Isend(_EMPTY, peer, 0), _EMPTY) for _ in range(count)]
            _wait([request for request, _ in self._sends])
            _wait([request for requests in self._receives.values() for request in requests])

    def send(self, peer: int, data: Array) -> None:
        """Start the next message to `peer`. `data` must stay unchanged."""
        for chunk in _chunks(data):
            self._sends.append((self._group.comm.Isend(chunk, peer, 0), chunk))
            self._unsent[peer] -= 1

    def receive(self, peer: int, number: int) -> Array:
        _wait(self._receives[peer, number])
        return self._inbox[peer][number]


def _chunk_starts(size: int) -> range:
    return range(0, size, CHUNK_BYTES)


def _chunks(data: Array) -> list[Array]:
    return [data[start : start + CHUNK_BYTES] for start in _chunk_starts(len(data))]
