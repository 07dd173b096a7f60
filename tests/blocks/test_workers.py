import contextlib
import functools
import os
import signal
import threading
import time
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

from catlass_py.host import blas_threads
from catlass_py.host.blas_threads import SingleThreadedBlas
from catlass_py.host.workers import run_as_team, run_batches

PATIENCE = 20


def run(count, work, threads, progress=None):
    batches = [[item] for item in range(count)]
    run_batches(batches, lambda: contextlib.nullcontext(work), threads, progress)


def meet_in_threads(count):
    barrier = threading.Barrier(count)
    run(count, lambda _: barrier.wait(PATIENCE), count)


def test_threads_work_at_once_and_are_kept():
    meet_in_threads(4)
    before = threading.active_count()
    meet_in_threads(4)
    assert threading.active_count() == before


def test_a_batch_stays_on_one_thread_in_order():
    seen = []
    batches = [[(batch, item) for item in range(5)] for batch in range(8)]

    def work(item):
        time.sleep(1e-4)
        seen.append((*item, threading.get_ident()))

    run_batches(batches, lambda: contextlib.nullcontext(work), 3)
    for batch in range(8):
        items, threads = zip(*(entry[1:] for entry in seen if entry[0] == batch), strict=True)
        assert (items, len(set(threads))) == ((0, 1, 2, 3, 4), 1)


@pytest.mark.parametrize("threads", [1, 3])
def test_progress_rises_to_the_total_in_the_calling_thread(threads):
    calls = []
    run(
        20,
        lambda _: time.sleep(1e-3),
        threads,
        lambda *at: calls.append((*at, threading.get_ident())),
    )
    assert calls == sorted(set(calls))
    assert calls[-1][0] == 20
    assert {call[1:] for call in calls} == {(20, threading.get_ident())}


@pytest.mark.parametrize("source", ["helper", "caller", "ctrl-c"])
def test_a_failure_stops_every_thread_before_it_is_raised(source):
    caller, busy, started = threading.get_ident(), set(), []

    def work(item):
        started.append(item)
        if item > 5 and (threading.get_ident() == caller) != (source == "helper"):
            if source == "ctrl-c":
                signal.raise_signal(signal.SIGINT)
            raise ZeroDivisionError
        busy.add(item)
        time.sleep(0.005)
        busy.remove(item)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt if source == "ctrl-c" else ZeroDivisionError):
            run(1000, work, 3)
    finally:
        signal.signal(signal.SIGINT, previous)
    count = len(started)
    assert not busy
    time.sleep(0.02)
    assert len(started) == count < 1000


def test_callers_on_several_threads_and_inside_a_worker():
    def total(_):
        done = []
        run(10, lambda _: run(10, done.append, 2), 2)
        return sum(done)

    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(total, range(8))) == [450] * 8


@pytest.mark.parametrize("last", ["caller", "helper"])
def test_a_team_helps_whoever_has_the_last_item_and_takes_no_more_threads(last):
    meet_in_threads(6)
    caller, started, met = threading.get_ident(), threading.Barrier(2), threading.Barrier(2)
    busy, counts = set(), []

    def inner(item):
        busy.add(item)
        met.wait(PATIENCE)
        time.sleep(0.002)
        counts.append(len(busy))
        met.wait(PATIENCE)
        busy.remove(item)

    def work(_):
        started.wait(PATIENCE)
        if (threading.get_ident() == caller) == (last == "caller"):
            run(12, inner, 6)

    run_as_team(range(2), work, 2, None)
    assert (len(counts), max(counts)) == (12, 2)


@pytest.mark.parametrize("inner_threads", [1, 3])
@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_a_failure_stops_the_other_items_of_a_team_midway(error, inner_threads):
    caller, started, done = threading.get_ident(), threading.Barrier(3), []

    def work(_):
        started.wait(PATIENCE)
        if threading.get_ident() == caller:
            raise error
        run(5000, lambda item: done.append(time.sleep(1e-3)), inner_threads)

    with pytest.raises(error):
        run_as_team(range(3), work, 3, None)
    count = len(done)
    time.sleep(0.02)
    assert len(done) == count < 5000


def test_the_pool_keeps_no_array_alive():
    array = np.zeros(3)
    reference = weakref.ref(array)
    run(4, array.fill, 4)
    run_as_team([4, 4], functools.partial(run, work=array.fill, threads=4), 4, None)
    del array
    assert reference() is None


def blas_counts():
    return {info["num_threads"] for info in threadpoolctl.threadpool_info() if is_numpys(info)}


def is_numpys(info):
    return info["user_api"] == "blas" and "numpy" in info["filepath"]


@pytest.fixture
def three_blas_threads():
    with threadpoolctl.threadpool_limits(3, "blas"):
        if blas_counts() != {3}:
            pytest.skip("This BLAS has no thread count to set.")
        yield


@pytest.mark.usefixtures("three_blas_threads")
def test_the_blas_limit_lasts_until_its_last_holder_leaves():
    first, second = SingleThreadedBlas(), SingleThreadedBlas()
    with ThreadPoolExecutor(1) as other_thread:
        other_thread.submit(first.__enter__).result()
        assert blas_counts() == {1}
        second.__enter__()
        first.__exit__()
        assert blas_counts() == {1}
        other_thread.submit(second.__exit__).result()
    assert blas_counts() == {3}
    with pytest.raises(KeyboardInterrupt), SingleThreadedBlas():
        raise KeyboardInterrupt
    assert blas_counts() == {3}


@pytest.mark.parametrize("scope", [object, threading.local])
def test_a_library_is_restored_whether_its_count_is_shared_or_not(scope, monkeypatch):
    class Library(scope):
        count, internal_api = 8, "mkl"

        def get_num_threads(self):
            return self.count

        def set_num_threads(self, count):
            self.count = count

    class Controller:
        lib_controllers = (library := Library(),)

        def select(self, user_api):
            return self

    monkeypatch.setattr(threadpoolctl, "ThreadpoolController", Controller)
    monkeypatch.setattr(blas_threads, "_SHARED", blas_threads._SharedLimit())
    barrier, inside = threading.Barrier(3), []

    def work(_):
        with SingleThreadedBlas():
            barrier.wait(PATIENCE)
            inside.append(Controller.library.count)

    run(3, work, 3)
    assert (inside, Controller.library.count) == ([1, 1, 1], 8)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Needs fork.")
@pytest.mark.usefixtures("three_blas_threads")
def test_a_forked_child_has_its_own_threads_and_no_blas_limit():
    meet_in_threads(2)
    with SingleThreadedBlas(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python warns of any fork in a process with threads.
        if not (child := os.fork()):
            try:
                meet_in_threads(2)
                os._exit(blas_counts() != {3})
            finally:
                os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
