"""Builds graphs and data around one node, and runs them."""

from __future__ import annotations

import dataclasses
import enum
import inspect
import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import attrs
import numpy as np

from catlass_py.blocks.call.options import Options
from catlass_py.blocks.pipeline import Call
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
from catlass_py.epilogue.contract import ProblemShape, VisitorImpl
from catlass_py.epilogue.graph.visitors import TopologicalVisitor, TreeVisitor, Visitor
from catlass_py.epilogue.nodes import VisitorAuxLoad, VisitorAuxStore, VisitorCompute
from catlass_py.epilogue.nodes.base import TensorNode
from catlass_py.epilogue.tracing.chip.generated_ops import Copy
from catlass_py.epilogue.visiting import Resource
from catlass_py.errors import GraphError
from catlass_py.testing.node_cases import Case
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
    result: Array
    """The node's output tensor if it has one, or else what it returned."""
    returned: list[Array]
    """What it returned, as each of the nodes that use it saw it."""
    commands: list[Command]


def has_output(node: VisitorImpl) -> bool:
    return type(node).get_output_spec is not VisitorImpl.get_output_spec


def usual_arguments(node: VisitorImpl) -> MakeArguments:
    """An M×N tensor of the node's type for each field of `Arguments` that needs a value."""
    count = max((arity(node.Arguments) or 0) - has_output(node), 0)

    def make(m: int, n: int) -> tuple[TensorSpec, ...]:
        shape = m, n
        if isinstance(node, TensorNode):
            shape = node.get_matrix_shape(ProblemShape(m, n, _K, 2))
        return (TensorSpec(shape, node.element_output),) * count

    return make


def count_inputs(node: VisitorImpl, reference: Reference | None, given: int, arch: Arch) -> int:
    """How many inputs the node takes, by its own word or else by its reference's."""
    needed = None if reference is None else arity(reference)
    if reference is not None and needed and wants_shape(reference):
        needed -= 1
    if isinstance(node, VisitorCompute):
        least = max(input_counts(node.op)[0], 1)
        return least if needed is None else needed - given
    if len(node.get_input_types(1)) == len(node.get_input_types(2)):
        return len(node.get_input_types(1))
    callbacks = node.get_callbacks(Resource(arch, False, 0), 32, None)
    visit = getattr(callbacks, "visit", callbacks)
    if callable(visit) and (declared := arity(visit)) is not None:
        return max(declared - _VISIT_PARAMETERS, 0)
    if needed is not None:
        return max(needed - given, 0)
    return 0 if given and not has_output(node) else 1


@attrs.frozen
class Rig:
    node: VisitorImpl
    input_types: tuple[DType, ...]
    domain: Domain | None
    arch: Arch

    @property
    def dtype(self) -> DType:
        return as_element_type(self.node.element_output)

    def data(self, shape: tuple[int, int], arguments: Any, *, fine: bool = False) -> Data:
        """Seeded values for the inputs, and for each `TensorSpec` among the arguments.

        They have few digits, so that rounding cannot hide a misplaced one, unless `fine`.
        """
        rng = np.random.default_rng(shape)
        # Operands whose accumulator has the node's type, in case it loads that.
        operand = {INT32: INT8, FLOAT16: FLOAT16, BFLOAT16: BFLOAT16}.get(self.dtype, FLOAT32)
        a, b = (cast(rng.integers(-7, 8, s), operand) for s in ((shape[0], _K), (_K, shape[1])))

        def filled(value: Any) -> Any:
            if isinstance(value, TensorSpec):
                return self._random(value.shape, value.dtype, rng, fine)
            return as_array(value, "An argument") if is_array(value) else value

        if isinstance(arguments, self.node.Arguments) and not isinstance(arguments, tuple):
            arguments = tuple(fields_of(arguments).values())[has_output(self.node) :]
        if isinstance(arguments, Mapping):
            arguments = {name: filled(value) for name, value in arguments.items()}
        else:
            arguments = tuple(
                map(filled, arguments if isinstance(arguments, tuple) else [arguments])
            )
        inputs = [self._random(shape, each, rng, fine) for each in self.input_types]
        return Data(a, b, inputs, arguments)

    def run(self, case: Case, data: Data) -> Run:
        _check_simple(self.node, data)
        own: Any = data.arguments
        if has_output(self.node):
            first = next(iter(inspect.signature(self.node.Arguments).parameters), "")
            own = {first: None, **own} if isinstance(own, dict) else (None, *own)
        visitor, evg_args, member = (self._list if case.topological else self._tree)(data, own)
        options = Options(
            visitor,
            arch=self.arch,
            cores=min(case.cores, self.arch.cores),
            scheduler=case.scheduler,
            compute_length=case.compute_length,
            acc_in_ub=case.acc_in_ub,
        )
        call = WatchedCall(options, Call(data.a, data.b, {}, evg_args, None))
        commands: list[Command] = []
        outputs = call.run(
            lambda _, seen: commands.extend(each for by, each in seen.issued if by == member)
        )
        return Run(call.plan, member, outputs[0], list(outputs[has_output(self.node) :]), commands)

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
            source = ends[-1] if ends and has_output(self.node) else 0
            for consumer in self._consumers():
                members.append((consumer, [source], ()))
                source = len(members) - 1
            ends.append(source)
        if not has_output(self.node):
            members.append((VisitorCompute(_First(), self.dtype), ends, ()))
        nodes, edges, evg_args = zip(*members, strict=True)
        return TopologicalVisitor(edges, *nodes), evg_args, 0

    def _consumers(self) -> list[VisitorImpl]:
        copies: list[VisitorImpl] = [VisitorCompute(Copy(), self.dtype)]
        return ([] if has_output(self.node) else copies) + [VisitorAuxStore(self.dtype)]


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
