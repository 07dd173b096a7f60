"""Notices when a variable that an epilogue reads has changed, so that no stale graph runs."""

from __future__ import annotations

import contextlib
import dis
import functools
import itertools
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from catlass_py.device.arrays import view_array
from catlass_py.epilogue.building import in_member_order
from catlass_py.epilogue.compute_fn import ComputeFn, fields_of
from catlass_py.epilogue.nodes import VisitorCompute
from catlass_py.epilogue.tracing import FusedFunction
from catlass_py.epilogue.visitors import Visitor
from catlass_py.errors import CatlassError

_MOST_OBJECTS = 1000
_MOST_ELEMENTS = 2**16
_LIBRARIES = frozenset({"catlass_py", "numpy", "ml_dtypes", "torch", *sys.stdlib_module_names})
_ATOMS = frozenset({int, float, bool, str, type(None)})


class Surroundings:
    """What a fused function, or the user's ops in a graph, can read beside their arguments."""

    def __init__(self, epilogue: Visitor | Callable[..., Any] | None) -> None:
        self._epilogue = epilogue
        self._roots = _roots_of(epilogue)
        self._ignored: dict[int, object] = {}
        # One attribute, so that no thread pairs a new snapshot with an old version.
        self._last = _Snapshot((), ()), object()

    def version(self) -> object:
        """A key that stays the same until something has changed."""
        last, version = self._last
        if self._roots and (now := self._look()).states != last.states:
            version = object()
            self._last = now, version
        return version

    def settle(self) -> None:
        """Call after running the user's code. What that changes itself, as a log, is ignored."""
        if not self._roots:
            return
        (last, version), now = self._last, self._look()
        both = last.states.keys() & now.states.keys()
        self._ignored = self._ignored | {
            id(item): item
            for item in now.objects
            if id(item) in both and last.states[id(item)] != now.states[id(item)]
        }
        self._last = self._look(), version

    def _look(self) -> _Snapshot:
        return _Snapshot(self._roots, self._ignored)

    def __reduce__(self) -> tuple[Any, ...]:
        return Surroundings, (self._epilogue,)


def _roots_of(epilogue: Visitor | Callable[..., Any] | None) -> list[object]:
    if epilogue is not None and not isinstance(epilogue, Visitor):
        return [epilogue.function if isinstance(epilogue, FusedFunction) else epilogue]
    nodes = () if epilogue is None else in_member_order(epilogue)
    ops = (node.op for node in nodes if isinstance(node, VisitorCompute))
    return [op for op in ops if _is_users(type(op).__module__)]


class _Snapshot:
    """The nearest objects that the roots reach. Only attributes that their code names count."""

    def __init__(self, roots: Iterable[object], ignored: Container[int]) -> None:
        self.objects = list(roots)
        """Keeps them alive, and so their ids apart."""
        self.states: dict[int, object] = {}
        """By id: the content of a tensor, and of anything else the ids of what it holds."""
        self._attributes = dict.fromkeys(("__call__", "__wrapped__"))
        self._namespaces: list[Mapping[str, object]] = []
        # The list grows while it is read.
        for item in itertools.islice(self.objects, _MOST_OBJECTS):
            if type(item) not in _ATOMS and id(item) not in self.states and id(item) not in ignored:
                self.states[id(item)] = self._state(item)

    def _state(self, item: object) -> object:
        if _is_tensor(item):
            return _content_of(item)
        parts = list(itertools.islice(self._parts(item), _MOST_OBJECTS))
        self.objects += parts
        return list(map(id, parts))

    def _parts(self, item: Any) -> Iterable[object]:
        match item:
            case FunctionType():
                return self._read_by(item) if _is_users(item.__globals__.get("__name__")) else ()
            case ModuleType():
                return self._named_in(vars(item)) if _is_users(item.__name__) else ()
            case list() | tuple() | set():
                return item
            case dict():
                return itertools.chain(item, item.values())
            case type():
                own = (vars(each) for each in item.__mro__ if _is_users(each.__module__))
                return [part for namespace in own for part in self._named_in(namespace)]
            case FusedFunction():
                return (item.function,)
            case MethodType():
                return item.__func__, item.__self__
            case functools.partial():
                return item.func, item.args, item.keywords
            case staticmethod() | classmethod():
                return (item.__func__,)
            case property():
                return (item.fget,)
            case ComputeFn():
                return type(item), *fields_of(item).values()
        # An empty cell and an unset slot hold nothing.
        with contextlib.suppress(ValueError, AttributeError):
            if isinstance(item, CellType):
                return (item.cell_contents,)
            return type(item), *self._named_in(fields_of(item))
        return ()

    def _read_by(self, function: FunctionType) -> Iterator[object]:
        names = _names_in(function.__code__)
        yield from _look_up(names.globals, function.__globals__)
        yield from function.__defaults__ or ()
        yield from (function.__kwdefaults__ or {}).values()
        yield from function.__closure__ or ()
        new = [name for name in names.attributes if name not in self._attributes]
        self._attributes |= dict.fromkeys(new)
        for namespace in self._namespaces:
            yield from _look_up(new, namespace)

    def _named_in(self, namespace: Mapping[str, object]) -> list[object]:
        self._namespaces.append(namespace)
        return _look_up(self._attributes, namespace)


def _look_up(names: Iterable[str], namespace: Mapping[str, object]) -> list[object]:
    return [namespace[name] for name in names if name in namespace]


def _is_users(module: object) -> bool:
    return str(module).partition(".")[0] not in _LIBRARIES


def _is_tensor(item: object) -> bool:
    return isinstance(item, (np.ndarray, getattr(sys.modules.get("torch"), "Tensor", ())))


def _content_of(tensor: object) -> object:
    """Reading all of a large array would cost as much as the call, so that is sampled."""
    try:
        array = view_array(tensor, "A tensor")
    except CatlassError:
        return None
    step = array.size // _MOST_ELEMENTS | 1
    return array.shape, (array if step == 1 else array.flat[::step]).tobytes()


class _Names(NamedTuple):
    globals: tuple[str, ...]
    attributes: tuple[str, ...]


@functools.lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> _Names:
    """What the code and the functions within it read, and never assign."""
    instructions, pending = [], [code]
    while pending:
        inner = pending.pop()
        instructions += list(dis.get_instructions(inner))
        pending += [each for each in inner.co_consts if isinstance(each, CodeType)]

    def named_by(*opnames: str) -> set[str]:
        return {each.argval for each in instructions if each.opname in opnames}

    return _Names(
        tuple(named_by("LOAD_GLOBAL") - named_by("STORE_GLOBAL")),
        tuple(named_by("LOAD_ATTR", "LOAD_METHOD") - named_by("STORE_ATTR")),
    )
