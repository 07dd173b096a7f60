"""One fused kernel: what the user chose, and the sizes and addresses that follow from it."""

from __future__ import annotations

import functools
from typing import NamedTuple

import attrs

from catlass_py._support.integers import ceil_div, round_up
from catlass_py._support.limits import MAX_WINDOW_OFFSET
from catlass_py._support.validate import whole_number
from catlass_py.blocks.gemm import Gemm
from catlass_py.blocks.plan.plan import Plan
from catlass_py.collective.kinds import (
    ALL_GATHER,
    ALL_TO_ALL,
    ATOMIC_ADD,
    Operator,
    as_accumulation,
)
from catlass_py.collective.rounds import Rounds, as_rounds, count_of, rows_of
from catlass_py.device.allocator import Allocator
from catlass_py.device.arch import Arch, core_count
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.cube import FRACTAL, SCALE_GROUP, Operands
from catlass_py.device.formats import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    INT32,
    DType,
    DTypeLike,
    as_format,
)
from catlass_py.device.regions import Region
from catlass_py.errors import ArgumentError, UnsupportedError
from catlass_py.scheduler.problem import Shape


class Area(NamedTuple):
    """A part of a rank's memory with a slot of `slot_rows` rows for each rank."""

    name: str
    offset: int
    slots: int
    slot_rows: int
    row_bytes: int

    @property
    def nbytes(self) -> int:
        """Its size."""
        return self.slots * self.slot_rows * self.row_bytes

    def region(self, slot: int, rows: range, columns: range | None = None) -> Region:
        """The bytes of some rows of a slot, or only the bytes `columns` of each."""
        columns = range(self.row_bytes) if columns is None else columns
        start = self.offset + (slot * self.slot_rows + rows.start) * self.row_bytes + columns.start
        return Region.strided(start, len(columns), len(rows), self.row_bytes)


@attrs.frozen(kw_only=True, slots=False, eq=False)
class Kernel:
    """`shape` is that of the whole problem, so M counts the rows of all ranks."""

    operator: Operator
    shape: Shape
    ranks: int
    operands: Operands
    out_dtype: DType
    accumulate: str
    rounds: Rounds
    gemm: Gemm
    """The plain multiply, with the user's chip, cores, scheduler and engine."""
    window_offset: int
    window_size: int | None

    @property
    def arch(self) -> Arch:
        return self.gemm.arch

    @property
    def cores(self) -> int:
        return core_count(self.gemm.cores, self.arch)

    @property
    def rows(self) -> int:
        """The rows that a rank exchanges with each peer."""
        return self.shape[0] // self.ranks

    @property
    def n(self) -> int:
        return self.shape[1]

    @property
    def depth(self) -> int:
        """K of one multiply."""
        return self.shape[2] // (self.ranks if self.operator is ALL_TO_ALL else 1)

    @property
    def a_shape(self) -> tuple[int, int]:
        return self.rows if self.operator is ALL_GATHER else self.shape[0], self.depth

    @property
    def output_shape(self) -> tuple[int, int]:
        return self.shape[0] if self.operator is ALL_GATHER else self.rows, self.n

    @property
    def split_k_num(self) -> int:
        """The contributions that gather in L0C before a block is written out."""
        if self.operator is not ALL_TO_ALL:
            return 1
        return self.ranks - 1 if self.accumulate == ATOMIC_ADD else self.ranks

    @property
    def total_jobs(self) -> int:
        """The vector cores of a rank that take part in a cross-device barrier."""
        return 1 if self.operator.computes_first else self.ranks

    @functools.cached_property
    def window(self) -> tuple[Area, ...]:
        if self.operator.computes_first:
            row_bytes = {"partial products": self.n * self.out_dtype.itemsize}
        else:
            row_bytes = {"data": self.operands.a.nbytes(self.depth)}
            if self.operands.mx:
                row_bytes["scales"] = 2 * ceil_div(self.depth, SCALE_GROUP)
        allocator = Allocator(self.window_offset)
        return tuple(
            Area(name, allocator.take(self.shape[0] * size, 1), self.ranks, self.rows, size)
            for name, size in row_bytes.items()
        )

    @property
    def window_end(self) -> int:
        return self.window[-1].offset + self.window[-1].nbytes

    @functools.cached_property
    def staging(self) -> Area:
        """Where a kernel that computes first keeps its whole product."""
        return Area("staging", 0, self.ranks, self.rows, self.n * self.out_dtype.itemsize)

    def peers(self, rank: int) -> list[int]:
        return [peer for peer in range(self.ranks) if peer != rank]

    def rows_seen(self, index: int) -> int:
        """The height of a round as the multiply sees it."""
        rows = len(rows_of(self.rounds, index))
        if not (self.rounds.padded and index >= self.rounds.head_count):
            return rows
        return round_up(rows, 2 * FRACTAL if self.operator.computes_first else FRACTAL)

    def rows_of_a(self, target: int, rows: range) -> slice:
        """The rows of a rank's A that serve these rows of `target`."""
        first = 0 if self.operator is ALL_GATHER else target * self.rows
        return slice(first + rows.start, first + rows.stop)

    def rows_of_b(self, source: int) -> slice:
        """The part of K that the A of `source` covers."""
        first = source * self.depth if self.operator is ALL_TO_ALL else 0
        return slice(first, first + self.depth)

    def rows_of_output(self, source: int, rows: range) -> slice:
        """The rows of an output to which these rows of `source` contribute."""
        first = source * self.rows if self.operator is ALL_GATHER else 0
        return slice(first + rows.start, first + rows.stop)

    def operand_specs(self, *leading: int) -> tuple[TensorSpec, TensorSpec]:
        """A and B of one multiply. `leading` ends with A's rows."""
        a, b, mx = self.operands.a, self.operands.b, self.operands.mx
        return (
            TensorSpec((*leading, self.depth), a, mx=mx),
            TensorSpec((self.depth, self.n), b, mx=mx),
        )

    def plan(self, rows: int) -> Plan:
        """The proved schedule and the BlockMmad of a multiply of that height."""
        return self.gemm.plan(*self.operand_specs(rows))


def shared(gemm: Gemm) -> Gemm:
    """An equal plain Gemm that keeps its plans from call to call, as planning outlasts a small one.

    A scheduler may be the user's own code, whose behaviour can change, so that is not kept.
    """
    if gemm.scheduler is not None:
        return gemm
    return _kept_gemm(gemm.arch, gemm.cores, gemm.mode, gemm.backend, gemm.threads)


@functools.lru_cache(maxsize=8)
def _kept_gemm(arch: Arch, cores: int | None, mode: str, backend: str, threads: int | None) -> Gemm:
    return Gemm(arch=arch, cores=cores, mode=mode, backend=backend, threads=threads)


def make_kernel(
    operator: Operator,
    shape: Shape,
    ranks: int,
    operands: Operands,
    gemm: Gemm,
    *,
    rounds: int | Rounds,
    accumulate: str | None,
    out_dtype: DTypeLike,
    window_size: int | None,
    window_offset: int,
) -> Kernel:
    """A kernel whose sizes make sense. Whether a device can run it is for `rules` to say."""
    operands.check(gemm.arch)
    if operands.special_need:
        raise UnsupportedError(f"No collective kernel has {operands.special_need}.")
    _check_split(operator, shape, ranks)
    operator.check_rounds(count_of(rounds))
    return Kernel(
        operator=operator,
        shape=shape,
        ranks=ranks,
        operands=operands,
        out_dtype=_as_out_dtype(out_dtype, operands),
        accumulate=as_accumulation(accumulate, operator),
        rounds=as_rounds(rounds, shape[0] // ranks),
        gemm=shared(gemm),
        window_offset=whole_number("window_offset", window_offset, most=MAX_WINDOW_OFFSET),
        window_size=None if window_size is None else whole_number("window_size", window_size),
    )


def check_ranks(operator: Operator, ranks: object) -> int:
    count = whole_number("The number of ranks", ranks, least=1)
    if count > operator.most_ranks:
        raise ArgumentError(
            f"{operator.name} takes at most {operator.most_ranks} ranks, got {count}.",
            rule="ranks",
            ranks=count,
            limit=operator.most_ranks,
        )
    return count


def _check_split(operator: Operator, shape: Shape, ranks: int) -> None:
    if 0 in shape:
        raise ArgumentError(
            f"{operator.name} needs M, N and K of at least 1, got {shape}.", rule="shapes"
        )
    split = {"M": shape[0], "K": shape[2]} if operator is ALL_TO_ALL else {"M": shape[0]}
    for axis, extent in split.items():
        if extent % ranks:
            raise ArgumentError(
                f"{operator.name} splits {axis} among the ranks, but {ranks} ranks do not divide "
                f"{axis} = {extent}. Pad it to {round_up(extent, ranks)}.",
                rule="split_axis",
                axis=axis,
                extent=extent,
                ranks=ranks,
            )


def _as_out_dtype(dtype: DTypeLike, operands: Operands) -> DType:
    entry = as_format(dtype)
    allowed = [BFLOAT16, FLOAT16, FLOAT32] + ([INT32] if operands.a.is_integer else [])
    if entry.name not in [each.name for each in allowed]:
        raise ArgumentError(
            f"out_dtype for {operands.a} operands must be one of {', '.join(map(str, allowed))}, "
            f"got {entry}. For another type, cast in an epilogue.",
            given=dtype,
        )
    return entry.dtype
