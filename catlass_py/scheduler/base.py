"""The interface that every block scheduler implements, and a scheduler with chosen parameters."""

from __future__ import annotations

import abc
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import attrs

from catlass_py._support.integers import ceil_div
from catlass_py._support.limits import MAX_EXTENT
from catlass_py._support.validate import unknown_name, whole_number
from catlass_py.errors import ArgumentError
from catlass_py.scheduler.params import TILE_SIZES, clean_setting, settable_fields, whole_field
from catlass_py.scheduler.problem import Problem, Shape
from catlass_py.scheduler.tile_choice import choose_tile


class BlockCoord(NamedTuple):
    """A cell of the tile grid, or a piece of the output that is placed exactly.

    An offset left out is the cell's own. A size left out is the tile's, cut off at the edge of the
    output; along K it is all that remains. A piece with a size of 0 is an empty round.
    """

    m_idx: int
    n_idx: int
    m_offset: int | None = None
    n_offset: int | None = None
    m_size: int | None = None
    n_size: int | None = None
    k_offset: int | None = None
    k_size: int | None = None


class BlockScheduler(abc.ABC):
    """A one-way cursor over one core's tiles. There is one instance a core, as on the device.

    A subclass defines `get_tile_num` and `get_tile_idx`, from these attributes:

    - `shape`: (M, N, K), where M is the rows of the current group;
    - `params`: an instance of `Params`, every field filled;
    - `block_idx`, `block_num`: this core's number, and the number of cores;
    - `m_cnt`, `n_cnt`: the rows and columns of the tile grid;
    - `base_m`: the grid's row height, which is `params.base_m` until `update_base_m` changes it;
    - `start_core`: the core after the one that a round-robin gave the previous group's last tile;
    - `is_last_group`: whether the current group is the last entry of the list.
    """

    @attrs.frozen(kw_only=True)
    class Params:
        """The tile sizes. For more parameters, derive an `attrs.frozen` class of this name."""

        base_m: int = whole_field()
        base_n: int = whole_field()
        l1_k: int = whole_field()
        l0_k: int = whole_field()

    name: ClassVar[str] = "BlockScheduler"
    start_core = 0
    is_last_group = True

    _always_grouped: ClassVar[bool] = False
    _next_base_m: int | None = None
    _issued_coord: BlockCoord | None = None
    _problem_in_use = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "name" not in vars(cls):
            cls.name = cls.__name__
        if not hasattr(cls.get_tile_idx, "_remembers"):
            cls.get_tile_idx = _remembering(cls.get_tile_idx)  # type: ignore[assignment]

    def __init__(self, shape: Shape, params: Any, block_idx: int, block_num: int) -> None:
        self.params = params
        self.block_idx = block_idx
        self.block_num = block_num
        self._begin_problem(shape)

    @classmethod
    def configure(cls, **params: Any) -> ConfiguredScheduler:
        """This scheduler with some parameters fixed. `default_params` fills the others."""
        return ConfiguredScheduler(cls).configure(**params)

    @classmethod
    def default_params(cls, problem: Problem, given: Mapping[str, Any]) -> dict[str, Any]:
        """Values for the parameters that are not in `given`; here, tile sizes that fit the chip.

        What the user gave always wins, and a field named by neither keeps its declared default.
        No extent of `problem.shape` is 0.
        """
        return choose_tile(problem, cls._with_declared_sizes(given))

    @classmethod  # noqa: B027
    def check_params(cls, problem: Problem, params: Any) -> None:
        """Raise a `ScheduleError` if these parameters cannot serve this problem."""

    @abc.abstractmethod
    def get_tile_num(self) -> int:
        """How many rounds this core runs in the current problem, empty ones included."""

    @abc.abstractmethod
    def get_tile_idx(self) -> BlockCoord | None:
        """Move to this core's next round and return its coordinate, or None when none is left."""

    def get_block_coord(self) -> BlockCoord | None:
        """The coordinate issued last, or None before the first."""
        return self._issued_coord

    def get_block_shape(self, coord: BlockCoord) -> tuple[int, int]:
        """The true (m, n) of a piece; (0, 0) if it is empty."""
        m_offset, n_offset = self._origin_of(coord)
        m_size, n_size = coord.m_size, coord.n_size
        if m_size is None:
            m_size = min(self.base_m, self.shape[0] - m_offset)
        if n_size is None:
            n_size = min(self.params.base_n, self.shape[1] - n_offset)
        return (m_size, n_size) if m_size and n_size else (0, 0)

    def get_tile_l1_shape(self) -> tuple[int, int, int]:
        """The configured L1 tile, as (m, n, k)."""
        return self.params.base_m, self.params.base_n, self.params.l1_k

    def get_tile_l0_shape(self) -> tuple[int, int]:
        """The configured L0 tile, as (m, n)."""
        return self.params.base_m, self.params.base_n

    def update_base_m(self, base_m: int) -> None:
        """Set the grid's row height, from the next `update_next_problem` on."""
        self._next_base_m = whole_number("base_m", base_m, least=1, most=MAX_EXTENT)

    def update_next_problem(self, shape: Shape) -> None:
        """Start on a group: move `start_core` on, renew the grid and rewind.

        To rewind, the instance forgets its attributes and runs `__init__` again. A subclass that
        overrides this method keeps its attributes instead, and must reset its own cursor.
        """
        if self._problem_in_use:
            self.start_core = (self.start_core + self._dealt_count) % self.block_num
        if type(self).update_next_problem is BlockScheduler.update_next_problem:
            self._start_afresh(shape)
        else:
            self._begin_problem(shape)
        self._problem_in_use = True

    def _start_afresh(self, shape: Shape) -> None:
        arguments = shape, self.params, self.block_idx, self.block_num
        kept = self.start_core, self.is_last_group, self._next_base_m
        vars(self).clear()
        self.start_core, self.is_last_group, self._next_base_m = kept
        type(self).__init__(self, *arguments)

    def _begin_problem(self, shape: Shape) -> None:
        self.shape = shape
        self.base_m: int = self._next_base_m or self.params.base_m
        self.m_cnt = ceil_div(shape[0], self.base_m)
        self.n_cnt = ceil_div(shape[1], self.params.base_n)
        self._dealt_count: int = self.m_cnt * self.n_cnt
        self._issued_coord = None
        self._part: Any = None

    def _origin_of(self, coord: BlockCoord) -> tuple[int, int]:
        return (
            coord.m_idx * self.base_m if coord.m_offset is None else coord.m_offset,
            coord.n_idx * self.params.base_n if coord.n_offset is None else coord.n_offset,
        )

    @classmethod
    def _with_declared_sizes(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """`given`, and the tile sizes for which a subclass's `Params` declares a default."""
        declared = {
            field.name: field.default
            for field in attrs.fields(cls.Params)
            if field.name in TILE_SIZES and isinstance(field.default, int)
        }
        return declared | dict(given)

    @classmethod
    def _group_base_m(cls, params: Any, rows: int) -> int | None:
        """The height that the kernel passes to `update_base_m` before a group, if it does."""
        return None

    @classmethod
    def _parts_of_launch(cls, problem: Problem, params: Any) -> Sequence[object]:
        """If a group's tiles depend on the other groups, the `_part` that the walk gives each."""
        return ()

    @classmethod
    def _count_tiles(cls, problem: Problem, params: Any) -> int:
        """The tiles that the problem takes at least, found without listing them."""
        return problem.count_cells(params.base_m, params.base_n)

    @classmethod
    def _partial_elements(cls, problem: Problem, params: Any, partial_area: int) -> int:
        """Workspace elements for the partial sums, whose pieces have that area in all."""
        return partial_area


def _remembering(
    get_tile_idx: Callable[[Any], BlockCoord | None],
) -> Callable[[Any], BlockCoord | None]:
    """Lets `get_block_coord` work without any help from the subclass."""

    @functools.wraps(get_tile_idx)
    def issue(self: BlockScheduler) -> BlockCoord | None:
        coord = get_tile_idx(self)
        self._problem_in_use = True
        if coord is not None:
            self._issued_coord = coord
        return coord

    vars(issue)["_remembers"] = True
    return issue


@attrs.frozen(repr=False)
class ConfiguredScheduler:
    """What `BlockScheduler.configure` returns: a frozen value whose repr is Python to paste.

    `cls` is the scheduler class and `settings` the chosen (name, value) pairs.
    """

    cls: type[BlockScheduler]
    settings: tuple[tuple[str, Any], ...] = ()

    @property
    def name(self) -> str:
        """The variant's name, or the name of the user's class."""
        return self.cls.name

    def configure(self, **params: Any) -> ConfiguredScheduler:
        """A copy with these parameters set too. None leaves one to `default_params` again."""
        fields = _fields_of(self.cls)
        for name in params:
            if name not in fields:
                raise unknown_name(f"{self.name} parameter", name, fields)
        chosen = dict(self.settings) | params
        settings = tuple(
            (name, clean_setting(field, chosen[name]))
            for name, field in fields.items()
            if chosen.get(name) is not None
        )
        return ConfiguredScheduler(self.cls, settings)

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.settings)
        return f"{self.cls.__name__}.configure({settings})"


def _fields_of(cls: type[BlockScheduler]) -> dict[str, attrs.Attribute[Any]]:
    if inspect.isabstract(cls):
        missing = " and ".join(sorted(cls.__abstractmethods__))
        raise ArgumentError(f"{cls.__name__} cannot schedule until it defines {missing}.")
    # An undecorated subclass inherits the mark of an attrs class, but gains no fields.
    fields = settable_fields(cls.Params) if "__attrs_attrs__" in vars(cls.Params) else {}
    if not all(name in fields for name in TILE_SIZES):
        raise ArgumentError(
            f"{cls.__name__}.Params must derive from BlockScheduler.Params and be decorated "
            "with @attrs.frozen."
        )
    return fields
