"""What each process runs under mpiexec. Rank 0 prints the name of each case that it passed."""

import runpy
from unittest import TestCase, mock

import numpy as np
from mpi4py import MPI

from catlass_py.collective import Rounds, exchange
from catlass_py.collective.products import Products
from catlass_py.errors import ArgumentError, CatlassError, HazardError, ScheduleError
from tests.collective.goldens import BF16, KINDS, assert_same, golden, integers, mx_operands, run

COMM = MPI.COMM_WORLD
RANK, RANKS = COMM.Get_rank(), COMM.Get_size()
IS_LAST = RANK == RANKS - 1
QUICK = {"backend": "numpy", "cores": RANKS + 1}
raises = TestCase().assertRaisesRegex  # Importing pytest would slow every rank down.


def own(kind, a, b, comm=COMM, **options):
    rank = comm.Get_rank()
    b = b[rank] if isinstance(b, list) else b
    return run(kind, a[rank], b, comm=comm, **{**QUICK, **options})


def check(kind, a, b, **options):
    assert_same([own(kind, a, b, **options)], [golden(kind, a, b)[RANK]])


def tail_forms():
    for kind in KINDS:
        for rounds in (2, Rounds(1, 24, 1, 16), Rounds(2, 17, 1, 6)):
            check(kind, *integers(kind, RANKS, 40, dtype=BF16), rounds=rounds)


def operand_types():
    for kind in ("all_gather", "atomic_add", "reduce_scatter"):
        check(kind, *mx_operands(kind, RANKS, 3, ("e4m3", "e5m2")), rounds=2)
        check(kind, *mx_operands(kind, RANKS, 3, ("e2m1", "e2m1")), mode="checked")
        check(kind, *integers(kind, RANKS, 3, dtype=np.int8, batch=(2,)), rounds=2)


def same_bits_as_one_process():
    options = {"rounds": 2, "out_dtype": "float32", "epilogue": lambda acc, gain: acc * gain}
    for kind in KINDS:
        a, b = integers(kind, RANKS, 5)
        a = [np.sin(each) for each in a]
        expected = run(kind, a, b, gain=[rank + 0.5 for rank in range(RANKS)], **options, **QUICK)
        assert_same([own(kind, a, b, gain=RANK + 0.5, **options)], [expected[RANK]])


def long_messages_travel_in_chunks():
    with mock.patch.object(exchange, "CHUNK_BYTES", 50):
        for kind in ("all_gather", "reduce_scatter"):
            check(kind, *integers(kind, RANKS, 12), rounds=2)


def bad_argument_on_one_rank():
    a, b = integers("remote_only", RANKS, 4)
    for change, error in [
        ({"rounds": Rounds(3, 3)}, ScheduleError),
        ({"rounds": 2}, ArgumentError),
        ({"out_dtype": "float16"}, ArgumentError),
        ({"bias": 1.0}, ArgumentError),
        ({"mode": "checked", "omit": lambda step: step.kind == "wait"}, HazardError),
    ]:
        with raises(error, "."):
            own("remote_only", a, b, **(change if IS_LAST else {}))
    with raises(ArgumentError, f"unequal shapes.* on rank {RANKS - 1}"):
        own("remote_only", [*a[:-1], np.vstack([a[0], a[0]])], b)
    with raises(ArgumentError, "checksum of b"):
        own("remote_only", a, b + IS_LAST)
    with raises(ArgumentError, "real numbers"):
        own("remote_only", [*a[:-1], None], b)
    with raises(ArgumentError, "accumulate"):
        own("atomic_add" if IS_LAST else "remote_only", a, b)
    with raises(ArgumentError, "intracommunicator"):
        run("remote_only", a[0], b, comm="world")


def failure_in_the_middle():
    multiply = Products.multiply
    for kind in ("all_gather", "deferred_sync", "reduce_scatter"):
        calls = iter(range(100))

        def failing(*arguments, calls=calls):
            if IS_LAST and next(calls) == 1:
                raise MemoryError("none left")
            return multiply(*arguments)

        # Long enough that a send cannot end before its receive is posted.
        a, b = integers(kind, RANKS, 600, n=128, depth=64)
        expected = raises(MemoryError if IS_LAST else CatlassError, "none left")
        with mock.patch.object(Products, "multiply", failing), expected:
            own(kind, a, b, rounds=3)
        check(kind, *integers(kind, RANKS, 2))


def other_traffic_is_left_alone():
    inbox = np.zeros(1)
    pending = COMM.Irecv(inbox, MPI.ANY_SOURCE, MPI.ANY_TAG)
    check("all_gather", *integers("all_gather", RANKS, 2))
    assert not pending.Test()
    COMM.Barrier()
    COMM.Send(np.full(1, float(RANK)), (RANK + 1) % RANKS, 0)
    pending.Wait()
    assert inbox[0] == (RANK - 1) % RANKS


def part_of_the_world():
    half = COMM.Split(RANK % 2)
    a, b = integers("reduce_scatter", half.Get_size(), 2)
    expected = golden("reduce_scatter", a, b)[half.Get_rank()]
    assert_same([own("reduce_scatter", a, b, comm=half)], [expected])
    half.Free()


if __name__ == "__main__":
    for case in (
        tail_forms,
        operand_types,
        same_bits_as_one_process,
        long_messages_travel_in_chunks,
        bad_argument_on_one_rank,
        failure_in_the_middle,
        other_traffic_is_left_alone,
        part_of_the_world,
    ):
        case()
        if RANK == 0:
            print(case.__name__, flush=True)
    if RANKS == 2:
        runpy.run_path("examples/collective_mpi.py")
