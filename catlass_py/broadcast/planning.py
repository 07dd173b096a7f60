"""Derives an operator's design from its dataflow, and makes every check of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import attrs

from catlass_py._support.source import warn_user
from catlass_py.broadcast.buffers import Buffers
from catlass_py.broadcast.dataflow import Dataflow
from catlass_py.broadcast.events import check_events, with_events
from catlass_py.broadcast.options import Options
from catlass_py.broadcast.ordering import Orderer
from catlass_py.broadcast.plan import ElementwisePlan
from catlass_py.broadcast.profiles import Profile, unknown_among
from catlass_py.broadcast.review import Review
from catlass_py.broadcast.steps import CHAIN, Step, Work, buffer_count, check_steps
from catlass_py.broadcast.tiling import EFFICIENT_BUFFER_BYTES, Tiling, plan_tiling
from catlass_py.codegen.backends import resolve_backend
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.rules import CHIP
from catlass_py.epilogue.tracing.language.capture import name_of
from catlass_py.errors import Finding, HazardWarning, ScheduleError

_MOST_ADDED_BY_CHAINS = 3
_ROUND_TWICE = ("MulAddDst", "FusedMulAdd", "FusedMulAddRelu", "MulCast")


def make_plan(flow: Dataflow, options: Options) -> ElementwisePlan:
    profile = options.profile
    review = Review(flow, options.arch)
    orderer, buffers = Orderer(flow, profile), Buffers(flow, profile)
    steps = _derive_steps(orderer, buffers, options) if options.steps is None else options.steps
    work = check_steps(steps, flow, profile)
    tiling = _tiling(flow, buffer_count(steps), options, review)
    check_events(steps, step_labels(work), profile, tiling.per_buf_bytes)
    findings = tuple(dict.fromkeys(review.findings(tiling)))
    for finding in findings:
        if finding.severity == "warning" and finding.code == CHIP:
            warn_user(HazardWarning(f"{finding.code}: {finding.message}"))
    return ElementwisePlan(
        name=name_of(options.function),
        arch=options.arch,
        steps=steps,
        tiling=tiling,
        unfused_buffers=min(map(buffers.peak, orderer.orders(fuse=False))),
        outputs=tuple(TensorSpec(flow.shape, flow.values[name].dtype) for name in flow.outputs),
        backend="numpy" if options.mode == "checked" else resolve_backend(options.backend),
        findings=(*tiling.findings, *findings, *_notes(work), *options.arch.notes),
        unknown=unknown_among(profile, {*tiling.unknown, *_relied_on(steps, work)}),
        flow=flow,
        work=work,
    )


def step_labels(work: Sequence[Work]) -> list[str]:
    return [f"step {number} ({each.text})" for number, each in enumerate(work)]


def _derive_steps(orderer: Orderer, buffers: Buffers, options: Options) -> tuple[Step, ...]:
    # Of equally good orders the first wins, so fused instructions stay unless they cost a buffer.
    blocks = min((*orderer.orders(fuse=True), *orderer.orders(fuse=False)), key=buffers.peak)
    unchained, most = buffers.peak(blocks), options.max_live_buffers
    if most is None:
        most = max(unchained, options.arch.ub_size // EFFICIENT_BUFFER_BYTES)
    blocks = buffers.chain(blocks, min(most, unchained + _MOST_ADDED_BY_CHAINS))
    return with_events(buffers.assign(blocks), options.profile)


def _tiling(flow: Dataflow, live_buffers: int, options: Options, review: Review) -> Tiling:
    if options.max_live_buffers is not None and live_buffers > options.max_live_buffers:
        raise ScheduleError(
            f"{name_of(options.function)} takes {live_buffers} live buffers, but max_live_buffers "
            f"is {options.max_live_buffers}. Allow more, or split the function.",
            needed=live_buffers,
            available=options.max_live_buffers,
        )
    profile = _wide_enough(options.profile, flow)
    return plan_tiling(
        flow.input_shapes,
        outputs=dict.fromkeys(flow.output_names, flow.shape),
        live_buffers=live_buffers,
        ub_size=review.ub_for_buffers(live_buffers, profile),
        cores=options.cores or options.arch.vector_cores,
        merge_axes=options.merge_axes,
        profile=profile,
    )


def _wide_enough(profile: Profile, flow: Dataflow) -> Profile:
    """Buffers are counted in 16-bit elements only if no value is wider."""
    has_wide_value = any(value.dtype.itemsize > 2 for value in flow.values.values())
    if has_wide_value and profile.compute_precision == "float16":
        return attrs.evolve(profile, compute_precision="float32")
    return profile


def _notes(work: Sequence[Work]) -> Iterator[Finding]:
    forms = {each.form for each in work}
    for instruction in (name for name in _ROUND_TWICE if name in forms):
        message = (
            f"{instruction} rounds twice here: the product, and then its result. "
            "Whether a device rounds once is unconfirmed."
        )
        yield Finding("note", "fused-rounding", message)


def _relied_on(steps: Sequence[Step], work: Sequence[Work]) -> Iterator[str]:
    forms = {each.form for each in work}
    yield "exec_units"
    if any(step.waits for step in steps):
        yield "sync_primitive"
    if CHAIN in forms:
        yield from ("reg_chain_fusion", "fusion_chain_max_len")
    if forms - {None, CHAIN}:
        yield "fused_arith"
    if any(value.is_cast for each in work for value in each.operations):
        yield from ("convert_breaks_chain", "convert_inplace")
