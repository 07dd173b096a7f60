"""A user's C++ scheduler as a scheduler class. `walks.hpp` is the other end."""

from __future__ import annotations

import abc
import copyreg
import functools
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, cast

import attrs
import numpy as np

from catlass_py._support.limits import MAX_TILES
from catlass_py._support.text import counted
from catlass_py.cpp.compiler import CompileError, StrPath
from catlass_py.cpp.loading import child
from catlass_py.cpp.loading.source import Source, read_source
from catlass_py.device.arch import Arch, Ascend950, get_arch
from catlass_py.errors import ArgumentError, ScheduleError
from catlass_py.scheduler.base import BlockScheduler
from catlass_py.scheduler.k_split import SplitKScheduler, StreamKScheduler
from catlass_py.scheduler.listed import Launch, ListedScheduler
from catlass_py.scheduler.params import TILE_SIZES, whole_field
from catlass_py.scheduler.problem import Problem
from catlass_py.scheduler.schedule import CORE, GROUP, Table
from catlass_py.scheduler.swizzle import IdentitySwizzleScheduler

_DRIVER = Path(__file__).absolute().with_name("walks.hpp")
_END, _STOPPED, _TOO_LONG, _UNSTEADY = -1, -2, -3, -4
_ROW_BYTES = 64
_SECONDS, _TILES_A_SECOND = 2, 100_000
_LARGEST = 2**32 - 1
# The built-in whose rules for parameters and workspace a protocol shares.
_KIN: Mapping[str, type[BlockScheduler]] = {
    "SplitkGemmIdentityBlockSwizzle": SplitKScheduler,
    "StreamkGemmIdentityBlockSwizzle": StreamKScheduler,
}
_LOOKED_IN = ("::tla", "::Catlass", "::Catlass::Gemm", "::Catlass::Gemm::Block")


def load_scheduler(
    path: StrPath, name: str, *, include_dirs: Iterable[StrPath] = (), arch: Arch | str = Ascend950
) -> type[BlockScheduler]:
    """The class `name` of the C++ header `path`, as a scheduler class.

    `name` holds the template arguments, as in `"MySwizzle<3, 0>"`, and needs no namespace. The
    class must follow the protocol of one of CATLASS's schedulers. `arch` sets `CATLASS_ARCH`.

    Raises `ArgumentError` for a class that is missing or follows no protocol, `CompileError` for
    a header that does not compile, and `UnsupportedError` if there is no compiler.
    """
    return _class_of(
        read_source(path, name, _DRIVER, arch=get_arch(arch), include_dirs=include_dirs)
    )


@attrs.frozen(kw_only=True)
class _SliceParams(BlockScheduler.Params):
    split_k_factor: int = whole_field(1)


class _Loaded(abc.ABCMeta):
    """Such a class is pickled as its source, since another process cannot import it."""


def _pickled(cls: _Loaded) -> Any:
    """A subclass in Python goes by its name, as usual."""
    return (_class_of, (vars(cls)["_source"],)) if "_source" in vars(cls) else cls.__qualname__


copyreg.pickle(_Loaded, _pickled)


class CppScheduler(ListedScheduler, metaclass=_Loaded):
    """The base of what `load_scheduler` returns."""

    _source: ClassVar[Source]
    _program: ClassVar[Path]
    _own_tile: ClassVar[Mapping[str, int]]
    """The sizes that are part of the C++ type."""

    @classmethod
    def default_params(cls, problem: Problem, given: Mapping[str, Any]) -> dict[str, Any]:
        """The tile of the C++ type if it has one, and else one that fits the chip."""
        return super().default_params(problem, {**cls._own_tile, **given})

    @classmethod
    def check_params(cls, problem: Problem, params: Any) -> None:
        """Refuse what the C++ cannot be told."""
        super().check_params(problem, params)
        for side in ("base_m", "base_n"):
            if cls._own_tile.get(side, given := getattr(params, side)) != given:
                raise ScheduleError(
                    f"{side} is {given}, but {cls.name} has {cls._own_tile[side]} in its type. "
                    "Load it with another L1 tile."
                )
        if (largest := max(*problem.shape, *_settings(params))) > _LARGEST:
            raise ScheduleError(f"{cls.name} counts in 32 bits, which cannot hold {largest}.")

    @classmethod
    def _list_rounds(cls, launches: Sequence[Launch]) -> Iterator[Table]:
        if not launches:
            return
        question, work = array("q"), 0
        for params, problem in launches:
            shapes = problem.group_shapes
            question.extend((problem.cores, len(shapes), *_settings(params), MAX_TILES))
            question.extend(chain.from_iterable(shapes))
            work += problem.count_cells(params.base_m, params.base_n) + problem.cores * len(shapes)
        # The cache may have been cleared since the class was loaded.
        program = cls._program if cls._program.exists() else _build(cls._source)
        seconds = _SECONDS + min(work, 2 * MAX_TILES) // _TILES_A_SECOND
        answers, failure = child.run(program, question.tobytes(), seconds=seconds)
        rows = np.frombuffer(answers, np.int64, len(answers) // _ROW_BYTES * 8).reshape(-1, 8)
        start, ends = 0, np.flatnonzero(rows[:, CORE] == _END).tolist()
        for end in ends:
            yield rows[start:end]
            start = end + 1
        if len(ends) < len(launches):
            last = np.frombuffer(answers[-_ROW_BYTES:].rjust(_ROW_BYTES, b"\0"), np.int64)
            raise _fault(cls.name, launches[len(ends)][1], last.tolist(), failure)


def _settings(params: Any) -> tuple[int, ...]:
    """As in the driver's `Launch`, with 0 for a parameter that the class lacks."""
    more = (
        getattr(params, x, 0) for x in ("split_k_factor", "swizzle_offset", "swizzle_direction")
    )
    return params.base_m, params.base_n, params.l1_k, *more


def _fault(name: str, problem: Problem, last: list[int], failure: str | None) -> ScheduleError:
    """Why the driver stopped, from the last row that it wrote."""
    mark, what = last[CORE], failure or "exits before its walk is over"
    if mark == _TOO_LONG and last[1] == MAX_TILES + 1:
        what = f"goes on past the limit of {MAX_TILES} rounds, and perhaps never ends"
    elif mark == _TOO_LONG:
        what = f"counts {last[1]} rounds, past the limit of {MAX_TILES}"
    elif mark == _UNSTEADY:
        what = "gives other blocks when the cores run in another order, though they share no state"
    core = last[0] if mark in (_STOPPED, _TOO_LONG, _UNSTEADY) else None
    group = last[GROUP] if mark in (_STOPPED, _TOO_LONG) and problem.is_grouped else None
    place = "" if core is None else f" on core {core}"
    place += "" if group is None else f" in group {group}"
    return ScheduleError(
        f"{name}{place} {what}. The shape is {problem.shape}, on {counted(problem.cores, 'core')}.",
        shape=problem.shape,
        core=core,
        group=group or 0,
        stalled="not end" in what or "never ends" in what,
    )


def _build(source: Source) -> Path:
    # The template's arguments are looked up where a kernel's author would write them.
    scopes = {*_LOOKED_IN, source.name.rpartition("::")[0]} - {""}
    main = "".join(f"using namespace {scope};\n" for scope in sorted(scopes))
    named = f"decltype(Protocols::Named<{source.name}{source.arguments}>())"
    try:
        return source.build(
            f"{main}int main() {{ return Walks::Main({named}{{}}); }}", "-Wno-narrowing"
        )
    except CompileError as error:
        if not source.arguments and "Named" in str(error):
            raise ArgumentError(
                f"{source} is a template. Give its arguments, as in '{source}<3, 0>'."
            ) from None
        raise


@functools.lru_cache(maxsize=64)
def _class_of(source: Source) -> type[BlockScheduler]:
    program = _build(source)
    answers, failure = child.run(program, b"", seconds=_SECONDS)
    facts = dict(line.split("=") for line in answers.decode().splitlines())
    # Any other failure comes again in a walk, which can name a shape.
    if failure and facts.get("protocol") in (None, "BlockSchedulerAswt"):
        raise ScheduleError(f"{source} {failure}, as it is loaded.")
    if "protocol" not in facts:
        raise _no_protocol(source, facts)
    kin = _KIN.get(facts["protocol"], ListedScheduler)
    params: type
    if kin is SplitKScheduler:
        params = kin.Params if "dynamic" in facts else _SliceParams
    else:
        params = (IdentitySwizzleScheduler if "dynamic" in facts else BlockScheduler).Params
    members = {
        "__doc__": f"{source} of {source.path}, walked as {facts['protocol']} is.",
        "__module__": __name__,
        "name": str(source),
        "Params": params,
        "_source": source,
        "_program": program,
        "_own_tile": {size: int(facts[size]) for size in TILE_SIZES if size in facts},
    }
    made = _Loaded(source.name.rpartition("::")[2], (CppScheduler, kin), members)
    return cast(type[BlockScheduler], made)


def _no_protocol(source: Source, facts: Mapping[str, str]) -> ArgumentError:
    """Each fact lists a protocol's members, with `+` before those that the class has."""
    members = {protocol: text.split(";")[:-1] for protocol, text in reversed([*facts.items()])}
    lines = [
        f"{source} follows no protocol of CATLASS's schedulers. These public members were looked "
        "for, and those with a * are missing or take other arguments:"
    ]
    for protocol, each in members.items():
        listed = ", ".join(x[1:] + "*" * (x[0] == "-") for x in each)
        lines.append(f"  as {protocol}: {listed}")
    if begun := [protocol for protocol, each in members.items() if each[0][0] == each[1][0] == "+"]:
        lines.append(f"It has the first two of {begun[-1]}, and so needs the rest of those.")
    return ArgumentError("\n".join(lines))
