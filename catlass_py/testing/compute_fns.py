"""Proves a ComputeFn: its rules first, then its values."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import attrs
import numpy as np

from catlass_py._support.text import counted, printable
from catlass_py._support.validate import whole_number
from catlass_py.device.arch import Arch, Ascend950, AtlasA2, get_arch
from catlass_py.device.arrays import as_number
from catlass_py.device.formats import DType, DTypeLike, as_element_type
from catlass_py.device.tensors import LocalTensor
from catlass_py.epilogue.compute.compute_fn import (
    ComputeFn,
    as_compute_fn,
    bind,
    check_input_count,
    input_counts,
    scalar_names,
)
from catlass_py.epilogue.compute.cpp_fn import on_chip
from catlass_py.epilogue.compute.program import Program, record
from catlass_py.errors import ArgumentError
from catlass_py.testing import values
from catlass_py.testing.faults import explain, failure
from catlass_py.testing.op_report import CYCLE_LANES, OpReport, OpResult
from catlass_py.testing.op_rounding import is_proportional
from catlass_py.testing.op_rules import check_aggregate, record_soundly
from catlass_py.testing.op_values import Judge
from catlass_py.testing.reference import Reference, arity, check_callable, evaluate, with_keywords

_MOST_INPUTS = 64


def check_compute_fn(
    op: ComputeFn | type[ComputeFn],
    reference: Reference,
    *,
    dtypes: Iterable[DTypeLike] | DTypeLike,
    domain: tuple[float, float] | None = None,
    max_ulp: float | None = None,
    arch: Arch | str = Ascend950,
    atol: float | None = None,
    input_count: int | None = None,
    scalars: Mapping[str, float] | None = None,
) -> OpReport:
    """Hold an op to the rules of a ComputeFn and to a reference, and report its error and cost.

    A unary op on a 16-bit type is tried on every value, any other on a seeded mix of magnitudes
    and special values. A fault raises an `AssertionError` with the attributes `rule` and `line`,
    and for a wrong value the simplest failing `inputs`, `actual` and `expected`.

    Args:
        op: The op, with its scalars.
        reference: The same function of float64 arrays, or of plain numbers.
        dtypes: The types to check.
        domain: (low, high), the limits of every input.
        max_ulp: The largest error allowed. By default the steps must be within 2 ulp of the
            reference before rounding, and rounding may cost only what no better steps avoid.
        arch: The chip that must have the instructions.
        atol: An error up to this counts as none. By default, the vendor's floor for small values.
        input_count: How many inputs a variadic op gets; by default as many as the reference takes.
        scalars: Values for `Scalar` fields. The reference gets those that it has a parameter for.
    """
    op, chip, limits = as_compute_fn(op), get_arch(arch), values.as_domain(domain)
    check_callable(reference, "reference")
    types, tolerance = _as_types(dtypes), (as_limit(max_ulp, "max_ulp"), as_limit(atol, "atol"))
    op, reference = with_values(op, scalars or {}), with_keywords(reference, scalars or {})
    op, name = on_chip(op, chip), printable(op)
    with _as_failure(name):
        check_aggregate(op)
        least, most = input_counts(op)
    results = []
    for dtype in types:
        for count in _counts(op, reference, input_count):
            subject = f"{name} on {dtype}" + (
                "" if least == most else f" with {counted(count, 'input')}"
            )
            with _as_failure(subject):
                program = record_soundly(op, dtype, count, chip)
            judge = Judge(program, reference, *tolerance, _partial_steps(op, dtype, count))
            results.append(_check_values(subject, judge, limits, chip))
    return OpReport(str(op), tuple(results))


def check_rules(
    op: ComputeFn, *, dtypes: Iterable[DTypeLike], arch: Arch | str, input_count: int | None
) -> str:
    """The part of `check_compute_fn` that needs no reference. Returns a sentence on what held."""
    chip, types, name = get_arch(arch), _as_types(dtypes), printable(op)
    op = on_chip(op, chip)
    with _as_failure(name):
        check_aggregate(op)
        input_counts(op)
    for dtype in types:
        for count in _counts(op, lambda *inputs: None, input_count):
            with _as_failure(f"{name} on {dtype}"):
                record_soundly(op, dtype, count, chip)
    return f"{name} keeps the rules of a ComputeFn on {', '.join(map(str, types))}."


@contextmanager
def _as_failure(subject: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise failure(subject, *explain(error)) from error


def _as_types(dtypes: Iterable[DTypeLike] | DTypeLike) -> list[DType]:
    several = isinstance(dtypes, Iterable) and not isinstance(dtypes, str)
    types = list(dict.fromkeys(map(as_element_type, dtypes if several else [dtypes])))
    if not types:
        raise ArgumentError('dtypes is empty; name a type, as in dtypes=["float32"].')
    return types


def as_limit(limit: float | None, name: str) -> float | None:
    if limit is not None and not (isinstance(limit, numbers.Real) and 0 <= limit < np.inf):
        raise ArgumentError(f"{name} must be a finite number of at least 0, got {limit!r}.")
    return limit


def with_values(op: ComputeFn, scalars: Mapping[str, float]) -> ComputeFn:
    names = scalar_names(op)
    if set(names) != set(scalars):
        raise ArgumentError(
            f"`scalars` must give a value for each Scalar of {op}, as in "
            f"scalars={dict.fromkeys(names, 0.5)}; got {list(scalars)}."
        )
    return bind(op, {name: as_number(value, name) for name, value in scalars.items()})


def _counts(op: ComputeFn, reference: Reference, given: int | None) -> Sequence[int]:
    """The numbers of inputs to try. If both sides take any number, a few."""
    least, most = input_counts(op)
    count = arity(reference) if given is None else given
    if count is None:
        return range(max(least, 2), max(least, 2) + 3) if most is None else range(least, most + 1)
    try:
        check_input_count(op, whole_number("input_count", count, least=1, most=_MOST_INPUTS))
    except ValueError as error:
        source = f"The reference takes {counted(count, 'input')}. " if given is None else ""
        raise ArgumentError(f"{source}{error}") from None
    return [count]


def _partial_steps(op: ComputeFn, dtype: DType, count: int) -> set[int]:
    """The last step of the op on each smaller number of inputs that it takes."""
    steps = set()
    for fewer in range(2, count):
        with suppress(Exception):  # A signature with *inputs need not mean any number.
            steps.add(len(record(op, dtype, fewer).steps) - 1)
    return steps


def _scalars_of(program: Program) -> list[float]:
    operands = (each for step in program.steps for each in step.operands)
    return list(dict.fromkeys(each for each in operands if not isinstance(each, LocalTensor)))


def _check_values(subject: str, judge: Judge, domain: values.Domain | None, arch: Arch) -> OpResult:
    program, dtype, count = judge.program, judge.dtype, len(judge.program.inputs)
    arrays = values.inputs_to_try(dtype, count, domain, _scalars_of(program))
    if not len(arrays[0]):
        raise ArgumentError(f"The domain {domain} holds no value of {dtype}.")
    inputs = [values.widened(array) for array in arrays]
    expected = evaluate(judge.reference, inputs)
    peak = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    judge = attrs.evolve(judge, peak=peak, is_proportional=is_proportional(inputs, expected))
    trial = judge.run(arrays, expected)
    if trial.wrong.any():
        simplest = judge.simplest(trial, values.simple_values(dtype, domain))
        rule, problem, line = judge.explain(simplest)
        raise failure(
            subject,
            rule,
            f"{trial.wrong.sum()} of {len(expected)} inputs give a wrong result.\n{problem}",
            line,
            inputs=tuple(float(each[0]) for each in simplest.inputs),
            actual=float(simplest.steps[-1][0]),
            expected=float(simplest.expected[0]),
        )
    if not (trial.judged & np.isfinite(expected)).any():
        problem = f"The reference has no finite {dtype} result on any input, so nothing is proved."
        raise failure(subject, "reference", problem)
    actual = trial.steps[-1]
    agree = np.isnan(actual) & np.isnan(expected) | (actual == expected)
    worst = np.where(trial.judged, trial.errors, -1).argmax()
    return OpResult(
        dtype=dtype,
        tried=len(expected),
        left_out=int((~trial.judged & ~agree).sum()),
        exhaustive=values.is_exhaustive(dtype, count),
        inputs=tuple(each[trial.judged] for each in trial.inputs),
        errors=trial.errors[trial.judged],
        worst_abs_error=float(trial.errors[worst] * values.ulp(expected[worst], dtype)),
        instructions=tuple(step.name for step in program.steps),
        cycles=program.cycles(CYCLE_LANES, arch),
        findings=tuple(program.differences(arch, program.name)),
        chips=tuple(
            chip.family
            for chip in (AtlasA2, Ascend950)
            if all(step.instruction.supports(dtype, chip) for step in program.steps)
        ),
    )
