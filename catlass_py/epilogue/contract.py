"""What a node must provide, and what it is given: CATLASS's extension contract."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import attrs

from catlass_py.device.arrays import TensorSpec
from catlass_py.device.formats import DTypeLike, as_element_type
from catlass_py.device.tensors import GlobalTensor, LocalTensor
from catlass_py.epilogue.compute.compute_fn import fields_of
from catlass_py.epilogue.meaning.builder import MeaningBuilder, Value
from catlass_py.epilogue.meaning.flattening import NOMINAL_COLUMNS, Flattener, Statement
from catlass_py.epilogue.meaning.forms import Form, Write
from catlass_py.epilogue.meaning.maps import Source
from catlass_py.epilogue.meaning.stages import Room, Stages, in_turn, stages_of
from catlass_py.epilogue.visiting import Callbacks, Resource
from catlass_py.errors import GraphError


@attrs.frozen
class ProblemShape:
    """One launch of a kernel. It unpacks as (m, n, k), where `n` is the width of the result."""

    m: int
    n: int
    k: int
    vector_cores: int
    """How many run the epilogue, for a node that keeps a workspace slot for each."""
    group_count: int | None = None
    """None unless the matmul is grouped."""

    def __iter__(self) -> Iterator[int]:
        return iter((self.m, self.n, self.k))


@attrs.frozen
class NoArguments:
    """No fields: the `Arguments` and the `Params` of a node that declares none of its own."""


class VisitorImpl:
    """Base of every node. Write one for work that touches GM, a layout, a workspace or more UB.

    A subclass has `element_output`, and defines `meaning`. Or it writes its own stages in
    `get_callbacks`, and overrides what else it needs; then it runs tile by tile, unless it states
    its meaning too. A subclass that overrides how a node behaves loses that node's meaning.
    """

    __slots__ = ()

    name: str | None = None
    """The keyword under which a call passes the node's `Arguments`."""
    element_output: DTypeLike
    """The type of the buffer that `visit` returns."""

    Arguments: ClassVar[Any] = NoArguments
    """The class of what the caller supplies. Each array in it arrives as a `GlobalTensor`."""
    Params: ClassVar[Any] = NoArguments
    """What execution needs, as `to_underlying_arguments` makes it."""

    def meaning(self, m: MeaningBuilder, /, *inputs: Any) -> Value:
        """Say with the methods of `m` what the node computes from its inputs, and return that.

        Its stages, its fast form, its cost and its C++ all follow from this.
        """
        raise NotImplementedError

    def get_input_types(self, count: int) -> Sequence[DTypeLike]:
        """The types it takes when given `count` inputs.

        By default all are its own type, and it takes as many as its meaning does, or any number.
        """
        stated = _facts(type(self)).input_count
        return (self.element_output,) * (count if stated is None else stated)

    def get_output_spec(self, problem_shape: ProblemShape) -> TensorSpec | None:
        """The tensor that it adds to the call's results, which is its first argument.

        By default, that which its meaning writes.
        """
        return None

    def can_implement(self, problem_shape: ProblemShape, args: Any) -> bool:
        """Whether the arguments suit the problem. It sees shapes and types, never data."""
        return True

    def get_workspace_size(self, problem_shape: ProblemShape, args: Any) -> int:
        """Bytes of GM scratch for this node alone."""
        return 0

    def to_underlying_arguments(
        self, problem_shape: ProblemShape, args: Any, workspace: GlobalTensor
    ) -> Any:
        """The node's `Params`, bound to its slice of the workspace. By default, `args` itself."""
        return args

    def initialize_workspace(self, params: Any) -> None:
        """Host work before the launch. A workspace that it does not fill starts as NaN."""

    def finalize(self, params: Any) -> None:
        """Host work after the launch, such as adding up partial results."""

    def get_callbacks(
        self, resource: Resource, compute_length: int, params: Any
    ) -> Callbacks | Callable[..., LocalTensor]:
        """Take UB from `resource` for one buffer set, and return `Callbacks`, or just its `visit`.

        Planning calls it with `params=None` to count the bytes, so keep `params` for `visit`.
        By default they are the stages of its meaning.
        """
        if not _facts(type(self)).has_meaning:
            raise NotImplementedError(
                f"{type(self).__name__} must define meaning or get_callbacks."
            )
        # A half is settled by the tile that it is given, so the width does not matter.
        flat = Flattener(NOMINAL_COLUMNS, is_gated=True)
        types = map(as_element_type, self.get_input_types(resource.input_count))
        inputs = [flat.placeholder(dtype) for dtype in types]
        result = flat.add(statement_of(self, 0)._replace(holds=True, has_own_stages=False), inputs)
        meaning = flat.finish()
        if not meaning.is_lane_wise or any(form.reduces for _, form in meaning.each(Write)):
            raise GraphError(
                f"The meaning of {self} mixes lanes, so its stages cannot be part of other "
                "callbacks. Put the node into the graph as it is."
            )
        given = {} if params is None else fields_of(params)
        if params is not None:  # Planning comes before the numbers, and records no op.
            numbers = {name: given.get(str(at.field), 0) for name, at in meaning.numbers.items()}
            if unknown := [name for name in meaning.scalar_names if name not in numbers]:
                raise GraphError(
                    f"The stages of {self} cannot reach Scalar({unknown[0]!r}). Make it a field "
                    "of Arguments, and take it with m.scalar."
                )
            meaning = meaning.bind(numbers)
        tensors = {Source(0, field): value for field, value in given.items()}
        rooms = [Room.of(compute_length)]
        visits = [
            stages_of(form, resource, rooms, tensors, meaning.n) for _, form in meaning.each(Form)
        ]
        return Stages(in_turn(meaning, visits, len(inputs), result.number))

    def __str__(self) -> str:
        kind = type(self).__name__.removeprefix("Visitor")
        return kind if self.name is None else f"{kind} {self.name!r}"


_BEHAVIOUR = (
    "Arguments",
    "Params",
    "finalize",
    "get_callbacks",
    "get_matrix_shape",
    "get_output_spec",
    "get_workspace_size",
    "initialize_workspace",
    "to_underlying_arguments",
)
"""A subclass that overrides one of these may no longer do what its base means."""


class _Facts(NamedTuple):
    has_meaning: bool
    holds: bool
    has_own_stages: bool
    keeps_arguments: bool
    input_count: int | None


def _facts(kind: Any) -> _Facts:
    # A notebook's autoreload patches a class in place, so its members are part of the key.
    return _facts_of(kind, kind.meaning, *[getattr(kind, name, None) for name in _BEHAVIOUR])


@functools.lru_cache(maxsize=256)
def _facts_of(kind: type[VisitorImpl], *_: object) -> _Facts:
    def place(name: str) -> int:
        return next((at for at, each in enumerate(kind.__mro__) if name in vars(each)), stated)

    stated = len(kind.__mro__)
    stated = place("meaning")
    if kind.meaning is VisitorImpl.meaning:
        return _Facts(False, False, True, False, None)
    holds = all(place(name) >= stated for name in _BEHAVIOUR)
    writer: Any = kind.__mro__[place("get_callbacks")]
    # Stages that were written for another meaning are not those of this one.
    is_theirs = getattr(writer, "meaning", None) not in (kind.meaning, VisitorImpl.meaning, None)
    parameters = list(inspect.signature(kind.meaning).parameters.values())[2:]
    is_fixed = holds and all(x.default is x.empty and x.kind < x.VAR_POSITIONAL for x in parameters)
    return _Facts(
        has_meaning=True,
        holds=holds,
        has_own_stages=not holds or not (writer is VisitorImpl or is_theirs),
        keeps_arguments=place("Arguments") >= stated,
        input_count=len(parameters) if is_fixed else None,
    )


@functools.lru_cache(maxsize=256)
def signature_of(arguments: Any) -> inspect.Signature:
    """That of a class of `Arguments`."""
    return inspect.signature(arguments)


def statement_of(node: VisitorImpl, member: int) -> Statement:
    facts = _facts(type(node))
    return Statement(
        member=member,
        name=node.name or f"node{member}",
        dtype=as_element_type(node.element_output),
        fields=tuple(signature_of(node.Arguments).parameters),
        meaning=node.meaning if facts.holds or facts.keeps_arguments else None,
        holds=facts.holds,
        has_own_stages=facts.has_own_stages,
    )


def is_ours(function: Callable[..., Any]) -> bool:
    """Whether a class or a method is the library's own, and not a user's."""
    return (function.__module__ or "").startswith("catlass_py.")
