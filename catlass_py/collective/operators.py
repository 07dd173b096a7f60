"""The three operators. Each takes a list with one array a rank, and gives one output a rank."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from catlass_py.blocks.call.options import Epilogue
from catlass_py.collective.acting import Omit
from catlass_py.collective.call import Request, take_all_ranks
from catlass_py.collective.distributed import run_own_rank
from catlass_py.collective.kinds import ALL_GATHER, ALL_TO_ALL, REDUCE_SCATTER, Operator
from catlass_py.collective.local import run_all_ranks
from catlass_py.collective.rounds import Rounds
from catlass_py.device.arch import Arch, Ascend950
from catlass_py.device.formats import DTypeLike
from catlass_py.scheduler.registry import SchedulerLike


def all_gather_matmul(
    a: object,
    b: object,
    *,
    rounds: int | Rounds = 1,
    out_dtype: DTypeLike = "bfloat16",
    epilogue: Epilogue | None = None,
    inputs: Mapping[str, object] | None = None,
    comm: Any = None,
    arch: Arch | str = Ascend950,
    cores: int | None = None,
    scheduler: SchedulerLike | None = None,
    mode: str = "fast",
    backend: str = "auto",
    threads: int | None = None,
    window_size: int | None = None,
    window_offset: int = 0,
    omit: Omit | None = None,
    **named: object,
) -> Any:
    """Gather the rows of A on every rank, and multiply. Each output is (M, N).

    Args:
        a: For each rank its (M / ranks, K) rows, as any operand of `Gemm`.
        b: One (K, N) array for all ranks, or a list with one a rank.
        rounds: How many rounds move a rank's rows, or the exact cut as a `Rounds`.
        out_dtype: The type of the outputs, and of partial sums that leave the cube.
        epilogue: A fused function or a visitor, run on a rank's finished sum. What it stores in
            float32 is then rounded to `out_dtype`; its own casts and reductions keep their types.
        inputs: The epilogue's arguments by name, shaped as one rank's output needs them. A list
            has one entry a rank, and anything else serves all ranks.
        comm: An mpi4py communicator. Each process then passes its own arrays in place of lists,
            and gets its own output.
        arch, cores, scheduler, backend, threads: As for `Gemm`.
        mode: `fast` runs at BLAS speed. `checked` acts the protocol out, and checks its ordering.
        window_size: The bytes registered for each rank's window; by default enough.
        window_offset: Where the window's first region starts.
        omit: In checked mode, the flags and barriers to leave out: a function of a step, which has
            `kind`, `rank`, `core`, `unit`, `round` and `flag`.
        **named: The same as `inputs`, as keywords.
    """
    return _run(ALL_GATHER, locals())


def all_to_all_matmul(
    a: object,
    b: object,
    accumulate: str = "remote_only",
    *,
    rounds: int | Rounds = 1,
    out_dtype: DTypeLike = "bfloat16",
    epilogue: Epilogue | None = None,
    inputs: Mapping[str, object] | None = None,
    comm: Any = None,
    arch: Arch | str = Ascend950,
    cores: int | None = None,
    scheduler: SchedulerLike | None = None,
    mode: str = "fast",
    backend: str = "auto",
    threads: int | None = None,
    window_size: int | None = None,
    window_offset: int = 0,
    omit: Omit | None = None,
    **named: object,
) -> Any:
    """Trade slices of K for slices of M, and multiply. Rank r gets the r-th (M / ranks, N) rows.

    The keywords are those of `all_gather_matmul`.

    Args:
        a: For each rank its (M, K / ranks) columns.
        b: One (K, N) array for all ranks.
        accumulate: `remote_only` adds in rank order and `deferred_sync` starts with the rank's own
            part; both round once. `atomic_add` rounds the own part, the sum of the others, and
            their total, so an epilogue sees a rounded sum.
    """
    return _run(ALL_TO_ALL, locals())


def matmul_reduce_scatter(
    a: object,
    b: object,
    *,
    rounds: int | Rounds = 1,
    out_dtype: DTypeLike = "bfloat16",
    epilogue: Epilogue | None = None,
    inputs: Mapping[str, object] | None = None,
    comm: Any = None,
    arch: Arch | str = Ascend950,
    cores: int | None = None,
    scheduler: SchedulerLike | None = None,
    mode: str = "fast",
    backend: str = "auto",
    threads: int | None = None,
    window_size: int | None = None,
    window_offset: int = 0,
    omit: Omit | None = None,
    **named: object,
) -> Any:
    """Multiply on every rank, and sum. Rank r gets the r-th (M / ranks, N) rows of the sum.

    Each product is rounded to `out_dtype` before it travels, and the products are added in float32
    in rank order. The keywords are those of `all_gather_matmul`.

    Args:
        a: For each rank its own (M, K) array.
        b: One (K, N) array for all ranks.
    """
    return _run(REDUCE_SCATTER, locals())


def _run(operator: Operator, arguments: Mapping[str, Any]) -> Any:
    options = dict(arguments)
    request = Request(operator, options.pop("a"), options.pop("b"), options, options.pop("named"))
    if options["comm"] is None:
        return run_all_ranks(take_all_ranks(request))
    return run_own_rank(request, options["comm"])
