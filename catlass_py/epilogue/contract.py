"""What a node must provide, and what it is given: CATLASS's extension contract."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import attrs

from catlass_py._support.validate import one_of, whole_number
from catlass_py.device.allocator import Allocator
from catlass_py.device.arch import Arch
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.formats import DTypeLike, as_element_type
from catlass_py.device.headroom import Use
from catlass_py.device.instructions import INSTRUCTIONS
from catlass_py.device.tensors import GlobalTensor, LocalTensor


class VisitStage(enum.IntEnum):
    """The three passes over a graph for each tile."""

    LOAD = 0
    """Read GM into UB."""
    COMPUTE = 1
    """Work within UB."""
    STORE = 2
    """Write to GM."""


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


class TileView(NamedTuple):
    """The piece of the result that one visit works on."""

    rows: int
    cols: int
    group: int
    """0 unless the matmul is grouped."""
    vector_core: int
    """Twice the number of the cube core, plus the sub-block."""
    accumulators: Sequence[GlobalTensor | LocalTensor]
    """This tile of C, in GM or resident in UB; for a gated epilogue, of each half of C."""

    @property
    def shape(self) -> tuple[int, int]:
        """The true (rows, cols), without padding."""
        return self.rows, self.cols


class Resource:
    """The UB of one vector core, from which nodes take their buffers."""

    def __init__(self, arch: Arch, acc_in_ub: bool, ub_offset: int) -> None:
        self.arch = arch
        self.acc_in_ub = acc_in_ub
        self.taken: list[LocalTensor] = []
        self.declared: set[Use] = set()
        self._allocator = Allocator(ub_offset)

    @property
    def ub_offset(self) -> int:
        """The first free byte."""
        return self._allocator.offset

    def allocate(self, dtype: DTypeLike, count: int) -> LocalTensor:
        """Take a buffer of `count` elements, and advance `ub_offset` past it."""
        element, count = as_element_type(dtype), whole_number("The size of a buffer", count)
        self.taken.append(
            LocalTensor(element, self._allocator.take(count * element.itemsize), count)
        )
        return self.taken[-1]

    def reserve(self, function: str, dtype: DTypeLike) -> None:
        """Say that the node calls `vec.<function>` on `dtype`, so that the plan makes room for it.

        `sigmoid`, `tanh` and `erf` take scratch, `select` the end of UB, and `compare` a
        `compute_length` of whole vectors. No other function needs it.
        """
        rows = {row.function: row for row in INSTRUCTIONS.values()}
        self.declared.add(Use(rows[one_of("vec function", function, rows)], as_element_type(dtype)))


class Callbacks(Protocol):
    """A node's work on one buffer set."""

    def visit(
        self,
        stage: VisitStage,
        tile: TileView,
        aligned_shape: tuple[int, int],
        global_offset: tuple[int, int],
        /,
        *inputs: LocalTensor,
    ) -> LocalTensor:
        """Do the work of `stage`, and return the node's output buffer, in every stage.

        Element (r, c) of the tile is lane `r * aligned_shape[1] + c` of a buffer, and element
        `global_offset + (r, c)` of the M×N result.
        """


@attrs.frozen
class NoArguments:
    """The `Arguments` of a node that takes none."""


class VisitorImpl:
    """Base of every node. Write one for work that touches GM, a layout, a workspace or more UB.

    A subclass has `element_output`, defines `get_callbacks`, and overrides what else it needs.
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

    def get_input_types(self, count: int) -> Sequence[DTypeLike]:
        """The types it takes when given `count` inputs: by default, any number of its own type."""
        return (self.element_output,) * count

    def get_output_spec(self, problem_shape: ProblemShape) -> TensorSpec | None:
        """The tensor that it adds to the call's results, which is its first argument."""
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
        """
        raise NotImplementedError(f"{type(self).__name__} must define get_callbacks.")

    def __str__(self) -> str:
        kind = type(self).__name__.removeprefix("Visitor")
        return kind if self.name is None else f"{kind} {self.name!r}"
