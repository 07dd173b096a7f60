"""Proves a node: runs it inside graphs on ragged shapes, and holds it to the contract."""

from __future__ import annotations

import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from catlass_py._support.source import SourceLine
from catlass_py._support.text import counted, printable
from catlass_py._support.validate import whole_number
from catlass_py.device.arch import A950, Arch, Ascend950, get_arch
from catlass_py.device.commands import Command, Conversion, CopyIn, CopyOut, Step
from catlass_py.device.formats import (
    BFLOAT16,
    FLOAT8_E4M3,
    FLOAT8_E5M2,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    Array,
    as_element_type,
    is_integer,
)
from catlass_py.epilogue.compute.compute_fn import with_fields
from catlass_py.epilogue.compute.cpp_fn import on_chip
from catlass_py.epilogue.contract import VisitorImpl
from catlass_py.epilogue.nodes import VisitorCompute
from catlass_py.errors import ArgumentError, BudgetError, HazardWarning, UnsupportedError
from catlass_py.testing.closeness import describe_mismatches, differs
from catlass_py.testing.compute_fns import as_limit, check_compute_fn, with_values
from catlass_py.testing.faults import explain, failure, is_users, start_of
from catlass_py.testing.node_cases import CASES, FINE_CASE, Case
from catlass_py.testing.node_rig import (
    Data,
    MakeArguments,
    Rig,
    Run,
    count_inputs,
)
from catlass_py.testing.reference import (
    Reference,
    call_quietly,
    check_callable,
    check_takes,
    wants_shape,
    with_keywords,
)
from catlass_py.testing.values import as_domain, ulp, widened

_TOLERANCES = {FLOAT16: 2.0**-8, BFLOAT16: 2.0**-6, FLOAT8_E4M3: 2.0**-3, FLOAT8_E5M2: 2.0**-2}
_FLOAT32_TOLERANCE = 2.0**-16
_NUDGES = 8
_USUAL_DOMAIN = (-4, 4)
_MOST_INPUTS = 16
_SMALL_BUFFER = 256
_WRONG_MEANING = "Its stages follow from its meaning, so the meaning or the reference is wrong."
_DISAGREEMENT = (
    "Its stages disagree with its meaning, so checked mode would give other values than fast mode "
    "and an export."
)


@attrs.frozen
class NodeReport:
    """A passed check of a node."""

    name: str
    cases: int
    has_reference: bool
    """If not, the values were only shown not to depend on the tiling."""
    notes: tuple[str, ...]

    def __str__(self) -> str:
        values = "matches its reference" if self.has_reference else "agrees with itself"
        title = f"{self.name} keeps the contract and {values} in {counted(self.cases, 'tiling')}"
        return "\n".join([title, *(f"  note: {note}" for note in self.notes)])


def check_node(
    node: VisitorImpl,
    reference: Reference | None = None,
    *,
    arguments: MakeArguments | None = None,
    input_count: int | None = None,
    domain: tuple[float, float] | None = None,
    tolerance: float | None = None,
    arch: Arch | str = Ascend950,
    scalars: Mapping[str, float] | None = None,
) -> NodeReport:
    """Run a node in trees and topological graphs on ragged shapes, and hold it to rules N1 to N6.

    A node that has both a meaning and its own stages must give the same values from each.
    A fault raises an `AssertionError` with the attributes `rule`, `line` and `shape`.

    Args:
        node: The node.
        reference: Takes the node's M×N inputs and then its arguments, in float64, or the
            accumulator if it has neither; a last parameter named `shape` gets (M, N). Gives the
            node's output tensor if it has one, a tuple if it has several, or else its values.
            Without it, the results must only be the same under every tiling.
        arguments: Takes (m, n) and gives the node's `Arguments`, less its output, as one value, a
            tuple or a dict. A `TensorSpec` becomes random data. By default each field that needs
            a value gets what the node's meaning takes, or else an M×N tensor of its type.
        input_count: How many inputs to give it; by default what it or its reference declares.
        domain: (low, high), the limits of the random data.
        tolerance: t in |a - g| <= t * max(1, |g|); by default to suit the node's coarsest type,
            with the usual size of g in place of 1 if that is less.
        arch: The chip.
        scalars: Values for the `Scalar` fields of a `VisitorCompute`'s op. The reference gets those
            that it has a parameter for.
    """
    if not isinstance(node, VisitorImpl):
        raise ArgumentError(f"node must be an instance of a VisitorImpl, got {node!r}.")
    for name, function in (("reference", reference), ("arguments", arguments)):
        if function is not None:
            check_callable(function, name)
    if input_count is not None:
        whole_number("input_count", input_count, most=_MOST_INPUTS)
    if isinstance(node, VisitorCompute):
        node = with_fields(node, {"op": with_values(node.op, scalars or {})})
        node = with_fields(node, {"op": on_chip(node.op, get_arch(arch))})
        reference = reference and with_keywords(reference, scalars or {})
    elif scalars:
        raise ArgumentError("scalars are for a VisitorCompute; give a node's own in `arguments`.")
    rig = Rig(node, (), as_domain(domain), get_arch(arch))
    if rig.domain is not None and not np.isfinite(rig.domain[1] - rig.domain[0]):
        raise ArgumentError(f"domain must be finite, as data is drawn from it; got {domain!r}.")
    if arguments is not None:
        check_takes(arguments, "arguments", "m and n", 0, 0)
    check = _Check(rig, reference, arguments, as_limit(tolerance, "tolerance"))
    check.connect(input_count)
    cases = [case for case in CASES if rig.arch.family == A950 or not case.acc_in_ub]
    runs = [check.run(case) for case in cases]
    check.check_precision()
    notes: tuple[str, ...] = ()
    if rig.has_own_stages:
        check.check_ub(runs)
        notes = tuple(check.check_duties([command for run in runs for command in run.commands]))
        check.check_meaning(cases)
    return NodeReport(check.name, len(cases), reference is not None, notes)


class _Check:
    def __init__(
        self,
        rig: Rig,
        reference: Reference | None,
        arguments: MakeArguments | None,
        tolerance: float | None,
    ) -> None:
        self.name = printable(rig.node)
        self._rig, self._reference, self._tolerance = rig, reference, tolerance
        self._arguments = arguments
        self._data: dict[tuple[int, int], Data] = {}
        self._first_runs: dict[tuple[int, int], Run] = {}
        self._usual_size = 0.0

    def connect(self, inputs: int | None) -> None:
        """Work out the node's inputs."""
        rig = self._rig
        if not hasattr(rig.node, "element_output"):
            problem = "It must have element_output, the type of the buffer that it returns."
            raise failure(self.name, "output", problem)
        with self._blaming(CASES[0]):
            shape = rig.suited(CASES[0]).shape
        given = len(self._make_data(shape).argument_values)
        with self._blaming(CASES[0]):
            if inputs is None:
                inputs = count_inputs(rig, self._reference, given)
            types = tuple(map(as_element_type, rig.node.get_input_types(inputs)))
        self._rig = attrs.evolve(rig, input_types=types)

    def run(self, case: Case) -> Run:
        is_first, case = case is CASES[0], self._suited(case)
        if case.shape not in self._data:
            self._data[case.shape] = self._make_data(case.shape)
        data = self._data[case.shape]
        run = self._run(case, data)
        node, stores = self._rig.node, any(isinstance(each, CopyOut) for each in run.commands)
        if self._rig.output_fields and not stores:
            problem = "It declares an output, but never calls vec.copy_ub_to_gm in STORE."
            raise self._failure(case, "N1", problem, start_of(node.get_callbacks))
        first = self._first_runs.setdefault(case.shape, run)
        if self._reference is not None:
            expected = self._expected(self._reference, data, run)
            for got, wanted in zip(run.results, expected, strict=True):
                self._compare(case, run, got, wanted, "the reference")
        elif is_first and any(np.isnan(widened(each)).all() for each in run.results):
            raise self._failure(case, "values", "It gives only NaN, as memory never written does.")
        simpler = *first.results, *first.returned[:1] * len(run.returned)
        for got, same in zip((*run.results, *run.returned), simpler, strict=True):
            self._compare(case, run, got, widened(same), "those of a simpler tiling")
        return run

    def check_precision(self) -> None:
        """Allow for what an ulp of the data does to the reference, as at a step or in a sum."""
        rig = self._rig
        if self._reference is None:
            return
        is_op = isinstance(rig.node, VisitorCompute) and not wants_shape(self._reference)
        if is_op and self._tolerance is None:
            _check_op_precision(rig, self._reference)
            return
        case = self._suited(FINE_CASE)
        data, rng = self._make_data(case.shape, fine=True), np.random.default_rng(0)
        run = self._run(case, data)
        expected = self._expected(self._reference, data, run)

        def nudged(array: Array, signs: Sequence[int]) -> Array:
            if array.dtype.kind in "iub":
                return widened(array)
            step = rng.choice(signs, array.shape) * ulp(widened(array), array.dtype)
            return np.asarray(widened(array) + step)

        # All up, all down, and each element its own way.
        nudges = [functools.partial(nudged, signs=s) for s in [[1], [-1], *[[1, -1]] * _NUDGES]]
        moved = [self._expected(self._reference, data, run, each) for each in nudges]
        for got, wanted, *others in zip(run.results, expected, *moved, strict=True):
            with np.errstate(all="ignore"):
                shift = np.fmax.reduce(np.abs(np.subtract(others, wanted)), initial=0)
            self._usual_size = 0.0
            self._compare(case, run, got, wanted, "the reference", shift)

    def check_meaning(self, cases: Sequence[Case]) -> None:
        """Its own stages give what its meaning says. Every tiling of a shape agrees by now."""
        if not self._rig.stated:
            return
        simplest = {case.shape: case for case in reversed(cases)}
        for plain in (*reversed(simplest.values()), FINE_CASE):
            case = attrs.evolve(self._suited(plain), rule="meaning", advice=_DISAGREEMENT)
            data = self._make_data(case.shape, fine=plain is FINE_CASE)
            run = self._run(case, data)
            with self._blaming(case):
                meant = self._rig.run_meaning(case, data)
            outputs = run.results if self._rig.output_fields else ()
            for got, wanted in zip((*outputs, *run.returned), meant, strict=True):
                self._compare(case, run, got, widened(wanted), "its meaning")

    def _suited(self, case: Case) -> Case:
        if not self._rig.has_own_stages and case is not FINE_CASE:
            case = attrs.evolve(case, rule="values", advice=_WRONG_MEANING)
        with self._blaming(case):
            return self._rig.suited(case)

    def _run(self, case: Case, data: Data) -> Run:
        with self._blaming(case), warnings.catch_warnings():
            warnings.simplefilter("error", HazardWarning)
            return self._rig.run(case, data)

    @contextlib.contextmanager
    def _blaming(self, case: Case) -> Iterator[None]:
        """Whatever is raised within is the node's fault."""
        try:
            yield
        except Exception as error:
            raise self._raised(error, case) from error

    def check_ub(self, runs: Sequence[Run]) -> None:
        """Rule N4: it takes only what it needs, and sizes that from `compute_length`."""
        claims = [list(_claims(run)) for run in runs]
        for number, uses in enumerate(zip(*claims, strict=False), 1):
            sizes, reaches = zip(*uses, strict=True)
            is_fixed = len(set(sizes)) == 1 and sizes[0] > _SMALL_BUFFER
            needs = (
                max(used, FLOAT32.itemsize * run.plan.ub.compute_length)
                for used, run in zip(reaches, runs, strict=True)
            )
            if not any(reaches) and any(sizes):
                problem = f"It never touches buffer {number} of those that it claims."
            elif is_fixed and (sizes[0] > 2 * max(reaches) or len(set(reaches)) > 1):
                problem = (
                    f"Its buffer {number} takes {sizes[0]} bytes at every compute_length, and it "
                    f"touches from {min(reaches)} to {max(reaches)}."
                )
            elif all(size >= 2 * need for size, need in zip(sizes, needs, strict=True)):
                problem = f"It never touches the second half of its buffer {number}."
            else:
                continue
            advice = "A node takes only the UB that it needs, sized from compute_length."
            line = start_of(self._rig.node.get_callbacks)
            raise failure(self.name, "N4", f"{problem} {advice} See {line}.", line, shape=None)

    def check_duties(self, commands: Sequence[Command]) -> Iterator[str]:
        """Rule N2. It yields notes."""
        loads = [each for each in commands if isinstance(each, CopyIn) and each.src.log is None]
        stores = [each for each in commands if isinstance(each, CopyOut)]
        if loads and stores:
            problem = (
                f"It loads at {loads[0].line} and stores at {stores[0].line}, but a node has one "
                "duty. Split it in two."
            )
            raise failure(self.name, "N2", problem, stores[0].line, shape=None)
        if (loads or stores) and any(isinstance(each, (Step, Conversion)) for each in commands):
            yield "it both moves data and computes; rule N2 prefers a VisitorCompute beside it"

    def _make_data(self, shape: tuple[int, int], *, fine: bool = False) -> Data:
        make = self._arguments or self._rig.usual_arguments
        return self._rig.data(shape, make(*shape), fine=fine)

    def _expected(
        self, reference: Reference, data: Data, run: Run, widen: Callable[[Array], Array] = widened
    ) -> list[Array]:
        """For each of the run's results."""
        rig = self._rig

        def wide(value: Any, field: str = "") -> Any:
            is_index = rig.stated and field in rig.stated.index_fields
            return widen(value) if isinstance(value, np.ndarray) and not is_index else value

        given, named = list(map(wide, data.inputs)), {}
        if isinstance(data.arguments, dict):
            named = {field: wide(value, field) for field, value in data.arguments.items()}
        else:
            given += map(
                wide, data.arguments, itertools.chain(rig.input_fields, itertools.repeat(""))
            )
        if wants_shape(reference):
            named["shape"] = len(data.a), data.b.shape[1] // rig.b_panels
        if not given and not named:
            given = [wide(widened(data.a) @ widened(data.b))]
        what = "the node's inputs and then its arguments, or else the accumulator"
        check_takes(reference, "reference", what, *given, **named)
        result, count = call_quietly(reference, *given, **named), len(run.results)
        if count > 1 and not (isinstance(result, tuple) and len(result) == count):
            listed = ", ".join(rig.output_fields)
            raise ArgumentError(f"The reference must give a tuple, as {self.name} writes {listed}.")
        pairs = zip(result if count > 1 else [result], run.results, strict=True)
        return [self._shaped(np.asarray(each, FLOAT64), got.shape) for each, got in pairs]

    def _shaped(self, expected: Array, shape: tuple[int, ...]) -> Array:
        try:
            if self._rig.output_fields and np.squeeze(expected).shape == _squeezed(shape):
                return expected.reshape(shape)
            return np.broadcast_to(expected, shape)
        except ValueError:
            raise ArgumentError(
                f"The reference gives shape {expected.shape}, but {self.name} gives {shape}."
            ) from None

    def _compare(
        self,
        case: Case,
        run: Run,
        got: Array,
        expected: Array,
        source: str,
        slack: Array | float = 0.0,
    ) -> None:
        allowed = self._allowed(got, expected) + slack
        wrong = differs(got, expected, allowed)
        if wrong.any():
            problem = (
                f"{case.advice}\n{wrong.sum()} of {wrong.size} values differ from {source}:\n"
                + describe_mismatches(got, expected, wrong, None)
            )
            moves = [each for each in run.commands if isinstance(each, (CopyIn, CopyOut))]
            line = next((each.line for each in (*moves, *run.commands)), None)
            raise self._failure(case, case.rule, problem + (f"\nSee {line}." if line else ""), line)

    def _allowed(self, got: Array, expected: Array) -> Array | float:
        tolerance, floor = self._tolerance, 1.0
        if tolerance is None:
            if is_integer(got.dtype):
                return float(np.nextafter(1.0, 0.0))  # A fraction may round either way.
            types = (got.dtype, self._rig.dtype, *self._rig.input_types)
            tolerance = max(_TOLERANCES.get(each, _FLOAT32_TOLERANCE) for each in types)
            # A floor of 1 would let anything pass for a node whose results are all small.
            if (sizes := np.abs(expected[np.isfinite(expected) & (expected != 0)])).size:
                self._usual_size = max(self._usual_size, float(np.quantile(sizes, 0.75)))
            floor = min(floor, self._usual_size)
        return np.asarray(tolerance * np.maximum(floor, np.abs(expected)))

    def _raised(self, error: Exception, case: Case) -> AssertionError:
        rule, problem, line = explain(error)
        if race := getattr(error, "race", None):
            labels = race.second.operation.label, race.first.operation.label
            lines = [each.command.line for each in labels if hasattr(each, "command")]
            line = next(filter(is_users, lines), None)
            if "workspace" in race.memory:
                rule = "workspace"
            elif "UB" not in race.memory.split():
                rule, problem = case.rule, f"{case.advice}\nTwo tiles write one place. {problem}"
            elif rule == "contract":
                rule = "barrier"
                problem += " A node also ends its COMPUTE stage with vec.pipe_barrier()."
        elif rule == "N3" and "outside the workspace" in problem:
            rule, problem = "workspace", f"Workspace overrun. {problem}"
        elif isinstance(error, HazardWarning):
            rule, _, problem = str(error).partition(": ")
        elif isinstance(error, BudgetError):
            rule = "N4"
        elif isinstance(error, UnsupportedError):
            rule = "chip"
        if (
            self._arguments is None
            and self._data
            and not self._rig.stated
            and rule in ("contract", "N3", "type", "exception")
        ):
            guessed = self._data[case.shape].argument_values
            if guessed and case is CASES[0]:
                problem += "\nIts arguments were taken to be M×N tensors; if not, pass `arguments`."
        return self._failure(case, rule, problem, line)

    def _failure(
        self, case: Case, rule: str, problem: str, line: SourceLine | None = None
    ) -> AssertionError:
        return failure(self.name, rule, f"{problem}\nThe case: {case}.", line, shape=case.shape)


def _check_op_precision(rig: Rig, reference: Reference) -> None:
    """An op's steps are known, so its own check can tell needless loss from the rest."""
    assert isinstance(rig.node, VisitorCompute)
    try:
        check_compute_fn(
            rig.node.op,
            reference,
            dtypes=rig.dtype,
            domain=rig.domain or _USUAL_DOMAIN,
            arch=rig.arch,
            input_count=len(rig.input_types),
        )
    except AssertionError as error:
        # Any other fault that matters within the node's tolerance has shown already.
        if vars(error).get("rule") == "precision":
            vars(error).update(shape=None)
            raise


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(extent for extent in shape if extent != 1)


def _claims(run: Run) -> Iterator[tuple[int, int]]:
    """For each buffer that the node claims, its bytes and how far into it the node reaches."""
    spans = {span for command in run.commands for span in (*command.reads(), *command.writes())}
    for buffer in (each for each in run.plan.ub.buffers[0] if each.member == run.member):
        ends = [
            tensor.offset - buffer.offset + lanes * tensor.dtype.itemsize
            for tensor, lanes in spans
            if 0 <= tensor.offset - buffer.offset < buffer.nbytes
        ]
        yield buffer.nbytes, max(ends, default=0)
