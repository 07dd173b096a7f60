"""Builds graphs and data around one node, and runs them."""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

import attrs
import numpy as np

from catlass_py.blocks.call.operands import Pair
from catlass_py.blocks.call.options import Options
from catlass_py.blocks.pipeline import Call, Planner
from catlass_py.blocks.plan.plan import Plan
from catlass_py.device import vec
from catlass_py.device.arch import Arch
from catlass_py.device.arrays import TensorSpec, as_array, is_array
from catlass_py.device.casts import cast
from catlass_py.device.commands import Command
from catlass_py.device.formats import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    INT8,
    INT32,
    Array,
    DType,
    as_element_type,
    is_integer,
)
from catlass_py.device.tensors import LocalTensor
from catlass_py.epilogue.compute.compute_fn import ComputeFn, fields_of, input_counts
from catlass_py.epilogue.contract import ProblemShape, VisitorImpl, signature_of, statement_of
from catlass_py.epilogue.graph.building import fewest_inputs
from catlass_py.epilogue.graph.visitors import TopologicalVisitor, TreeVisitor, Visitor
from catlass_py.epilogue.meaning.builder import MeaningBuilder, Value
from catlass_py.epilogue.meaning.flattening import NOMINAL_COLUMNS
from catlass_py.epilogue.nodes import VisitorAuxLoad, VisitorAuxStore, VisitorCompute, VisitorReduce
from catlass_py.epilogue.nodes.base import TensorArguments, TensorNode
from catlass_py.epilogue.tracing.chip.generated_ops import Copy
from catlass_py.epilogue.visiting import Resource
from catlass_py.errors import GraphError
from catlass_py.testing.node_cases import Case
from catlass_py.testing.node_meaning import Stated
from catlass_py.testing.reference import Reference, arity, wants_shape
from catlass_py.testing.values import Domain
from catlass_py.testing.watching import WatchedCall

MakeArguments: TypeAlias = Callable[[int, int], Any]

_K = 3
_VISIT_PARAMETERS = 4


class Data(NamedTuple):
    """What a node is given on one shape. `arguments` leaves out the node's own output."""

    a: Array
    b: Array
    inputs: list[Array]
    arguments: tuple[Any, ...] | dict[str, Any]

    @property
    def argument_values(self) -> list[Any]:
        given = self.arguments
        return list(given.values() if isinstance(given, dict) else given)


class Run(NamedTuple):
    plan: Plan
    member: int
    results: Sequence[Array]
    """The node's output tensors if it has any, or else what it returned."""
    returned: list[Array]
    """What it returned, as each of the nodes that use it saw it."""
    commands: list[Command]


def count_inputs(rig: Rig, reference: Reference | None, given: int) -> int:
    """How many inputs the node takes, by its own word or else by its reference's."""
    node = rig.node
    needed = None if reference is None else arity(reference)
    if reference is not None and needed and wants_shape(reference):
        needed -= 1
    if isinstance(node, VisitorCompute):
        least = max(input_counts(node.op)[0], 1)
        return least if needed is None else needed - given
    if len(node.get_input_types(1)) == len(node.get_input_types(2)):
        return len(node.get_input_types(1))
    callbacks = rig.has_own_stages and node.get_callbacks(Resource(rig.arch, False, 0), 32, None)
    visit = getattr(callbacks, "visit", callbacks)
    if callable(visit) and (declared := arity(visit)) is not None:
        return max(declared - _VISIT_PARAMETERS, 0)
    if needed is not None:
        return max(needed - given, 0)
    return 0 if given and not rig.output_fields else 1


@attrs.frozen(slots=False)
class Rig:
    node: VisitorImpl
    input_types: tuple[DType, ...]
    domain: Domain | None
    arch: Arch

    @property
    def dtype(self) -> DType:
        return as_element_type(self.node.element_output)

    @property
    def has_own_stages(self) -> bool:
        return statement_of(self.node, 0).has_own_stages

    @functools.cached_property
    def stated(self) -> Stated | None:
        """Its meaning, if it has one."""
        return self._stated_at(NOMINAL_COLUMNS) if statement_of(self.node, 0).holds else None

    @functools.cached_property
    def output_fields(self) -> list[str]:
        if self.stated and self.stated.output_fields:
            return self.stated.output_fields
        has_output = type(self.node).get_output_spec is not VisitorImpl.get_output_spec
        return [next(iter(signature_of(self.node.Arguments).parameters), "")] * has_output

    @property
    def b_panels(self) -> int:
        """2 if its meaning asks for a half, which makes the epilogue gated."""
        accesses = self.stated.meaning.accesses if self.stated else ()
        return 1 + any(form.map.half is not None for form in accesses)

    @property
    def input_fields(self) -> list[str]:
        fields = signature_of(self.node.Arguments).parameters
        return [field for field in fields if field not in self.output_fields]

    def suited(self, case: Case) -> Case:
        """The case at a width that the meaning takes, and with room for what mixes lanes."""
        if self.stated is None:
            return case
        meaning = self._stated_at(case.shape[1]).meaning
        case = attrs.evolve(case, shape=(case.shape[0], meaning.n))
        if not self.has_own_stages and not meaning.is_one_loop:
            case = attrs.evolve(case, acc_in_ub=False)  # It may take a second pass over C.
        return case if meaning.is_lane_wise else attrs.evolve(case, compute_length=None)

    def usual_arguments(self, m: int, n: int) -> tuple[Any, ...]:
        """What its meaning takes, or else an M×N tensor for each field that needs a value."""
        node, shape = self.node, (m, n)
        if self.stated:
            return self._stated_at(n).usual_arguments(m)
        if isinstance(node, TensorNode):
            shape = node.get_matrix_shape(ProblemShape(m, n, _K, 2))
        count = max((arity(node.Arguments) or 0) - len(self.output_fields), 0)
        return (TensorSpec(shape, node.element_output),) * count

    def _stated_at(self, n: int) -> Stated:
        return Stated.of(self.node, self.input_types or fewest_inputs(self.node), n)

    def data(self, shape: tuple[int, int], arguments: Any, *, fine: bool = False) -> Data:
        """Seeded values for the inputs, and for each `TensorSpec` among the arguments.

        They have few digits, so that rounding cannot hide a misplaced one, unless `fine`.
        """
        rng = np.random.default_rng(shape)
        # Operands whose accumulator has the node's type, in case it loads that.
        operand = {INT32: INT8, FLOAT16: FLOAT16, BFLOAT16: BFLOAT16}.get(self.dtype, FLOAT32)
        shapes = (shape[0], _K), (_K, shape[1] * self.b_panels)
        a, b = (cast(rng.integers(-7, 8, each), operand) for each in shapes)

        def filled(value: Any) -> Any:
            if isinstance(value, TensorSpec):
                return self._random(value.shape, value.dtype, rng, fine)
            return as_array(value, "An argument") if is_array(value) else value

        if isinstance(arguments, self.node.Arguments) and not isinstance(arguments, tuple):
            arguments = tuple(
                x for k, x in fields_of(arguments).items() if k not in self.output_fields
            )
        if isinstance(arguments, Mapping):
            arguments = {name: filled(value) for name, value in arguments.items()}
        else:
            arguments = tuple(
                map(filled, arguments if isinstance(arguments, tuple) else [arguments])
            )
        inputs = [self._random(shape, each, rng, fine) for each in self.input_types]
        return Data(a, b, inputs, arguments)

    def run(self, case: Case, data: Data) -> Run:
        """Stage by stage, on the checked engine."""
        options, call, member = self._call(case, data)
        watched = WatchedCall(options, call)
        commands: list[Command] = []
        outputs = watched.run(
            lambda _, seen: commands.extend(each for by, each in seen.issued if by == member)
        )
        count = len(self.output_fields)
        return Run(watched.plan, member, outputs[: count or 1], list(outputs[count:]), commands)

    def run_meaning(self, case: Case, data: Data) -> tuple[Array, ...]:
        """Its outputs and then what it returns, from the fast engine, which runs no stage."""
        options, call, _ = self._call(case, data)
        runner, arguments = Planner(attrs.evolve(options, backend="numpy")).prepare(call)
        outputs = runner(Pair(data.a, data.b), arguments)
        return outputs if isinstance(outputs, tuple) else (outputs,)

    def _call(self, case: Case, data: Data) -> tuple[Options, Call, int]:
        """The last is the number of the node."""
        _check_simple(self.node, data)
        own: Any
        if isinstance(data.arguments, dict):
            own = {**dict.fromkeys(self.output_fields), **data.arguments}
        else:
            own = data.arguments
            for at, field in enumerate(signature_of(self.node.Arguments).parameters or [""]):
                if field in self.output_fields and at <= len(own):
                    own = (*own[:at], None, *own[at:])
        visitor, evg_args, member = (self._list if case.topological else self._tree)(data, own)
        options = Options(
            visitor,
            arch=self.arch,
            cores=min(case.cores, self.arch.cores),
            scheduler=case.scheduler,
            compute_length=case.compute_length,
            acc_in_ub=case.acc_in_ub,
        )
        return options, Call(data.a, data.b, {}, evg_args, None), member

    def _random(
        self, shape: tuple[int, ...], dtype: DType, rng: np.random.Generator, fine: bool
    ) -> Array:
        if self.domain is not None:
            return cast(rng.uniform(*self.domain, shape), dtype)
        if is_integer(dtype):
            return cast(rng.integers(1, 12, shape) * rng.choice((-1, 1), shape), dtype)
        if fine:
            return cast(rng.uniform(1 / 64, 1, shape) * rng.choice((-1, 1), shape), dtype)
        # Sums of these are exact in float32, in any order.
        return cast(rng.integers(1, 257, shape) * rng.choice((-1, 1), shape) / 64, dtype)

    def _tree(self, data: Data, own: Any) -> tuple[Visitor, Any, int]:
        """A copy on either side of the node, so that no store takes a loaded buffer."""
        feeds = [
            TreeVisitor(VisitorCompute(Copy(), each), VisitorAuxLoad(each))
            for each in self.input_types
        ]
        visitor: Visitor = TreeVisitor(self.node, *feeds)
        evg_args: Any = (*(((each,), ()) for each in data.inputs), own)
        for consumer in self._consumers():
            visitor, evg_args = TreeVisitor(consumer, visitor), (evg_args, ())
        return visitor, evg_args, 2 * len(feeds)

    def _list(self, data: Data, own: Any) -> tuple[Visitor, Any, int]:
        """The node comes first in UB, and its output is stored twice."""
        members: list[tuple[VisitorImpl, list[int], Any]] = [(self.node, [], own)]
        for dtype, array in zip(self.input_types, data.inputs, strict=True):
            members.append((VisitorAuxLoad(dtype), [], (array,)))
            members.append((VisitorCompute(Copy(), dtype), [len(members) - 1], ()))
            members[0][1].append(len(members) - 1)
        ends: list[int] = []
        for _ in range(2):
            source = ends[-1] if ends and self.output_fields else 0
            for consumer in self._consumers():
                members.append((consumer, [source], ()))
                source = len(members) - 1
            ends.append(source)
        if not self.output_fields:
            members.append((VisitorCompute(_First(), self.dtype), ends, ()))
        nodes, edges, evg_args = zip(*members, strict=True)
        return TopologicalVisitor(edges, *nodes), evg_args, 0

    def _consumers(self) -> list[VisitorImpl]:
        copies: list[VisitorImpl] = [VisitorCompute(Copy(), self.dtype)]
        if not self.has_own_stages and not isinstance(self.node, VisitorReduce):
            return [*copies, _Store(self.dtype)]
        return ([] if self.output_fields else copies) + [VisitorAuxStore(self.dtype)]


@attrs.frozen
class _Store(VisitorImpl):
    """Stores a value of any width."""

    element_output: DType
    Arguments: ClassVar[Any] = TensorArguments

    def meaning(self, m: MeaningBuilder, x: Value) -> Value:
        return m.write("ptr", x)


@attrs.frozen
class _First(ComputeFn):
    """A root for two branches, on any type."""

    def __call__(
        self, dst: LocalTensor, compute_length: int, a: LocalTensor, b: LocalTensor
    ) -> None:
        vec.copy(dst, a, compute_length)


def _check_simple(node: VisitorImpl, data: Data) -> None:
    def is_simple(value: object) -> bool:
        if isinstance(value, (tuple, list)):
            return all(map(is_simple, value))
        simple = (numbers.Real, np.generic, np.ndarray, str, enum.Enum, type(None))
        return isinstance(value, simple) or (
            (attrs.has(type(value)) or dataclasses.is_dataclass(value))
            and all(map(is_simple, fields_of(value).values()))
        )

    parameters = inspect.signature(node.Arguments).parameters.values()
    defaults = [p.default for p in parameters if p.default is not p.empty]
    for value in (*data.argument_values, *defaults):
        if not is_simple(value):
            raise GraphError(
                f"Its Arguments hold a {type(value).__name__}, which no brace list can spell. "
                "Keep to tensors, numbers and plain records of them.",
                rule="N6",
            )
