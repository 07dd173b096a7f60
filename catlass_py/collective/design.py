"""The design check: everything about a fused kernel that can be known without its data."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from catlass_py._support.integers import ceil_div
from catlass_py._support.text import counted
from catlass_py._support.validate import flag, optional_flag
from catlass_py.blocks.gemm import Gemm
from catlass_py.collective import sheet
from catlass_py.collective.acting import Omit, act_out, as_omit
from catlass_py.collective.declared import as_declared, check_declared
from catlass_py.collective.kernel import Area, Kernel, check_ranks, make_kernel
from catlass_py.collective.kinds import SYNC_ALL_FLAG, as_operator
from catlass_py.collective.overlap import Link, Overlap, sweep
from catlass_py.collective.protocol import CUBE, OWN_DONE, VECTOR, Protocol, count_blocks
from catlass_py.collective.rounds import Rounds
from catlass_py.collective.rules import (
    Check,
    apply_rules,
    findings_of,
    fit,
    largest_tile,
    ub_bytes,
)
from catlass_py.device.arch import Arch, Ascend950, get_arch
from catlass_py.device.cube import FRACTAL, SCALE_GROUP, Operands
from catlass_py.device.formats import FLOAT32, DTypeLike, Format, as_format
from catlass_py.device.mx import MX_FORMATS
from catlass_py.errors import ArgumentError, Finding
from catlass_py.scheduler.problem import as_problem_shape
from catlass_py.scheduler.registry import SchedulerLike, as_scheduler
from catlass_py.scheduler.tile_choice import LARGEST_SIDE

# The protocol repeats itself, so a design with more than this is acted out on a smaller copy.
_MOST_BLOCKS_ACTED = 4096
_MOST_CORES_ACTED = 80
_MOST_ROUNDS_ACTED = 16
_MOST_PUSHES_ACTED = 2048


class FlagUse(NamedTuple):
    """One flag id of a pair of cores. Every pair of every rank does the same."""

    id: int
    setter: str
    waiter: str
    sets: int
    waits: int
    publishes: str


@attrs.frozen(kw_only=True, repr=False, eq=False)
class Design:
    """A fused kernel that has passed `check_design`. Print it to read it. Sizes are bytes."""

    _kernel: Kernel
    l0c_bytes: int
    """What the largest block takes of L0C, with both copies if it is double-buffered."""
    flags: tuple[FlagUse, ...]
    """For each id: `id`, `setter`, `waiter`, `sets`, `waits` and what it `publishes`."""
    checks: tuple[Check, ...]
    """For each rule: `rule`, `status` and `detail`. An `open` one awaits a declaration."""
    findings: tuple[Finding, ...]
    """Warnings and notes. Anything worse was raised."""
    overlaps: tuple[Overlap, ...]
    """For each legal number of rounds: `rounds`, `time_us`, `serial_us` and their parts. Empty
    without a `link`."""

    @property
    def rounds(self) -> Rounds:
        """The cut of a rank's rows, with its tail."""
        return self._kernel.rounds

    @property
    def window(self) -> tuple[Area, ...]:
        """The window's regions, each with `name`, `offset`, `row_bytes` and `nbytes`."""
        return self._kernel.window

    @property
    def window_bytes(self) -> int:
        """What each rank must register, counting `window_offset`."""
        return self._kernel.window_end

    @property
    def staging_bytes(self) -> int:
        """The local area for the product, if the operator computes first."""
        return self._kernel.staging.nbytes if self._kernel.operator.computes_first else 0

    @property
    def ub_bytes(self) -> int:
        """What communication takes of each vector core's UB."""
        return ub_bytes(self._kernel)

    @property
    def split_k_num(self) -> int:
        """The contributions that gather in L0C before a block is written out."""
        return self._kernel.split_k_num

    @property
    def fastest(self) -> Overlap | None:
        """The entry of `overlaps` with the least time."""
        return min(self.overlaps, key=lambda overlap: overlap.time_us, default=None)

    def to_dict(self) -> dict[str, Any]:
        """The design in plain values, ready for JSON."""
        return _plain_values(self, self._kernel)

    def to_markdown(self) -> str:
        """A design sheet, with the cases to test on a device."""
        return sheet.to_markdown(self.to_dict())

    def __str__(self) -> str:
        return sheet.to_text(self.to_dict())

    def __repr__(self) -> str:
        kernel = self._kernel
        return f"<Design of {kernel.operator.name} for {kernel.shape} on {kernel.ranks} ranks>"


def check_design(
    operator: str,
    shape: Iterable[int],
    *,
    ranks: int,
    dtype: DTypeLike,
    dtype_b: DTypeLike = None,
    mx: bool | None = None,
    out_dtype: DTypeLike = "bfloat16",
    rounds: int | Rounds = 1,
    accumulate: str | None = None,
    arch: Arch | str = Ascend950,
    cores: int | None = None,
    scheduler: SchedulerLike | None = None,
    l0c_double_buffer: bool = False,
    window_size: int | None = None,
    window_offset: int = 0,
    link: Link | None = None,
    declared: Mapping[str, object] | None = None,
    omit: Omit | None = None,
) -> Design:
    """Derive a fused kernel's tails, budgets and flags, and hold it to the device's limits.

    Args:
        operator: `all_gather`, `all_to_all` or `reduce_scatter`, or the function's full name.
        shape: (M, N, K) of the whole problem. Each rank exchanges M / ranks rows with each peer.
        dtype: The type of A, and of B unless `dtype_b` is given.
        mx: Whether the operands carry MX scales; by default fp8 and fp4 do.
        l0c_double_buffer: Whether L0C holds two blocks.
        link: The costs of communication. With them, overlap is estimated.
        declared: What your own kernel uses, to be checked: `input_axis`, `output_axis`,
            `split_k_num`, `total_jobs`, `vectors_per_cube`, `data_offset`, `scale_offset`,
            `counter_bytes`, `schedule_mode`, `entry_points`, `tolerance` and `nan_policy`.

    The other keywords are the operators'. A broken rule raises a `CatlassError`, whose `rule`
    names it.
    """
    kind, claims, omit = as_operator(operator), as_declared(declared), as_omit(omit)
    if link is not None and not isinstance(link, Link):
        raise ArgumentError(f"link must be a Link(us_per_mib, round_us, setup_us), got {link!r}.")
    if flag("l0c_double_buffer", l0c_double_buffer):
        scheduler = _for_half_of_l0c(scheduler, get_arch(arch))
    kernel = make_kernel(
        kind,
        as_problem_shape(shape),
        check_ranks(kind, ranks),
        _operands(dtype, dtype_b, mx),
        Gemm(arch=arch, cores=cores, scheduler=scheduler, backend="numpy"),
        rounds=rounds,
        accumulate=accumulate,
        out_dtype=out_dtype,
        window_size=window_size,
        window_offset=window_offset,
    )
    checks = [*_settled(kernel), *apply_rules(kernel)]
    tile, copies = largest_tile(kernel), 2 if l0c_double_buffer else 1
    l0c = copies * tile.m * tile.n * FLOAT32.itemsize
    mend = f"It holds {counted(copies, 'block')} of {tile.m}x{tile.n}: lower base_m or base_n."
    checks.append(fit("L0C", l0c, kernel.arch.l0c_size, mend))
    stated = list(check_declared(kernel, claims))
    checks.append(_act_out(kernel, omit))
    return Design(
        kernel=kernel,
        l0c_bytes=l0c,
        flags=_flag_table(kernel),
        checks=(*checks, *stated),
        findings=(*findings_of(kernel), *kernel.arch.notes),
        overlaps=sweep(kernel, link) if link else (),
    )


def _operands(dtype: DTypeLike, dtype_b: DTypeLike, mx: bool | None) -> Operands:
    a, b = as_format(dtype), as_format(dtype if dtype_b is None else dtype_b)
    mx = optional_flag("mx", mx)
    if mx is False and a.is_fp4:
        raise ArgumentError(f"{a} always has MX scales, so mx cannot be False.")
    return Operands(a, b, mx=a in MX_FORMATS if mx is None else mx)


def _for_half_of_l0c(scheduler: SchedulerLike | None, arch: Arch) -> SchedulerLike:
    """Default tiles fill all of L0C, so where the user chose none, choose one that fills half."""
    configured = as_scheduler(scheduler or "swat")
    if {"base_m", "base_n"} & dict(configured.settings).keys():
        return configured
    row_bytes = 2 * LARGEST_SIDE * FLOAT32.itemsize
    return configured.configure(base_m=max(arch.l0c_size // row_bytes, 1))


def _settled(kernel: Kernel) -> list[Check]:
    """The rules without which there would be no kernel."""
    operator, ranks = kernel.operator, kernel.ranks
    axes = "M and K" if operator.input_axis == "K" else "M"
    highest = f"the highest id is {operator.flag(kernel.rounds.count - 1)}, of {SYNC_ALL_FLAG - 1}"
    ids = "two fixed ids serve any number of rounds" if operator.computes_first else highest
    return [
        Check("ranks", "ok", f"{ranks}, of at most {operator.most_ranks}"),
        Check("split_axis", "ok", f"{ranks} divides {axes}"),
        Check("round_cover", "ok", f"{kernel.rounds} = {counted(kernel.rows, 'row')}"),
        Check("accumulate", "ok", f"{kernel.accumulate} suits the operator"),
        Check("flag_ids", "ok", ids),
    ]


def _act_out(kernel: Kernel, omit: Omit | None) -> Check:
    most = min(max(_MOST_PUSHES_ACTED // kernel.ranks**2, 2), _MOST_ROUNDS_ACTED)
    too_long = omit is None and kernel.rounds.count > most
    heads = most - kernel.rounds.tail_count if too_long else kernel.rounds.head_count
    too_wide = kernel.cores > _MOST_CORES_ACTED
    is_large = too_long or too_wide or kernel.ranks * count_blocks(kernel) > _MOST_BLOCKS_ACTED
    omitted = act_out(Protocol(_shrunk(kernel, heads) if is_large else kernel), omit)
    detail = "flags balance, nothing hangs, no row is read early"
    if omit:
        detail += f", with {counted(omitted, 'step')} omitted" if omitted else "; omit met no step"
    copy = " (acted out on a smaller copy)" if is_large else ""
    return Check("protocol", "ok", detail + copy)


def _shrunk(kernel: Kernel, heads: int) -> Kernel:
    """The same ranks and form of tail, with `heads` small head rounds."""
    given = kernel.rounds
    height = min(given.head_rows, 2 * FRACTAL)
    rounds = attrs.evolve(
        given, head_count=heads, head_rows=height, tail_rows=min(given.tail_rows, FRACTAL)
    )
    shape = rounds.rows * kernel.ranks, min(kernel.n, FRACTAL), kernel.shape[2]
    gemm = attrs.evolve(
        kernel.gemm, scheduler="row_major", cores=min(kernel.cores, _MOST_CORES_ACTED)
    )
    return attrs.evolve(kernel, shape=shape, rounds=rounds, gemm=gemm)


def _flag_table(kernel: Kernel) -> tuple[FlagUse, ...]:
    """Counted in the programs of one pair of cores."""
    protocol = Protocol(_shrunk(kernel, kernel.rounds.head_count))
    steps = [step for unit in (CUBE, VECTOR) for step, _ in protocol.program(0, 0, unit)]
    waits = collections.Counter(step.flag for step in steps if step.kind == "wait")
    sets = collections.Counter(step.flag for step in steps if step.kind == "set")
    rounds = {step.flag: step.round for step in steps if step.kind == "set"}

    def use(flag: int) -> FlagUse:
        if kernel.operator.computes_first:
            what = "a round's own rows" if flag == OWN_DONE else "a round's rows for the peers"
            return FlagUse(flag, "AIC FIX", "AIV", sets[flag], waits[flag], what)
        what = "the rank's own rows" if rounds[flag] is None else f"round {rounds[flag]}"
        return FlagUse(flag, "AIV MTE3", "AIC MTE2", sets[flag], waits[flag], what)

    return tuple(use(flag) for flag in sets if flag is not None)


def _plain_values(design: Design, kernel: Kernel) -> dict[str, Any]:
    areas = [*kernel.window, *([kernel.staging] if design.staging_bytes else [])]
    return {
        "operator": kernel.operator.name,
        "shape": list(kernel.shape),
        "ranks": kernel.ranks,
        "arch": kernel.arch.name,
        "cores": kernel.cores,
        "input_axis": kernel.operator.input_axis,
        "output_axis": kernel.operator.output_axis,
        "accumulate": kernel.accumulate,
        "split_k_num": kernel.split_k_num,
        "total_jobs": kernel.total_jobs,
        "rounds": attrs.asdict(kernel.rounds),
        "tail_rows_multiplied": kernel.rounds.tail_count
        * kernel.rows_seen(kernel.rounds.count - 1),
        "tensors": list(_tensors(kernel)),
        "regions": [
            {name: getattr(area, name) for name in ("name", "offset", "row_bytes", "nbytes")}
            for area in areas
        ],
        "window_bytes": design.window_bytes,
        "staging_bytes": design.staging_bytes,
        "ub_bytes": design.ub_bytes,
        "l0c_bytes": design.l0c_bytes,
        "flags": [flag._asdict() for flag in design.flags],
        "checks": [check._asdict() for check in design.checks],
        "findings": [attrs.asdict(finding) for finding in design.findings],
        "overlaps": [
            {
                "rounds": attrs.asdict(each.rounds),
                **{name: getattr(each, name) for name in sheet.TIMES},
            }
            for each in design.overlaps
        ],
        "test_ranks": sorted({2, kernel.ranks, kernel.operator.upstream_ranks[-1]}),
    }


def _tensors(kernel: Kernel) -> Iterator[dict[str, Any]]:
    """What one rank holds, as the device stores it."""

    def tensor(name: str, shape: Sequence[int], dtype: object) -> dict[str, Any]:
        return {"name": name, "shape": list(shape), "dtype": str(dtype)}

    def with_scales(name: str, rows: int, depth: int, dtype: Format) -> Iterator[dict[str, Any]]:
        yield tensor(name, (rows, depth), dtype)
        groups = ceil_div(depth, SCALE_GROUP)
        yield tensor(f"{name[0]} scales", (rows, groups, 2), "float8_e8m0fnu")

    operands, (_, n, k) = kernel.operands, kernel.shape
    if operands.mx:
        yield from with_scales("a", *kernel.a_shape, operands.a)
        yield from with_scales("b, transposed", n, k, operands.b)
    else:
        yield tensor("a", kernel.a_shape, operands.a)
        yield tensor("b", (k, n), operands.b)
    yield tensor("output", kernel.output_shape, kernel.out_dtype)
