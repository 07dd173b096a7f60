"""What rewritten code calls for its branches, loops, regions and calls.

On a core these act as Python would. In the trace, a run-time branch takes both arms and a run-time
loop takes one turn, which is how upstream's compiler sees a kernel.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial, reduce
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any, NamedTuple

from catlass_py._support.limits import MAX_IDLE_ITERATIONS
from catlass_py._support.source import user_line
from catlass_py.device.formats import Array
from catlass_py.errors import DeadlockError
from catlass_py.tla.compiler.rewrite import HOOKS
from catlass_py.tla.errors import TlaCoreAPIError
from catlass_py.tla.machine.lockstep import Apart
from catlass_py.tla.ops.arithmetic import maximum, minimum
from catlass_py.tla.ops.divergence import UNKNOWN, Split, carry
from catlass_py.tla.ops.ranges import Range
from catlass_py.tla.ops.regions import CoreRegion, FunctionRegion
from catlass_py.tla.scope import active_lockstep, active_scope, alone, in_kernel, is_tracing
from catlass_py.tla.values.masks import MaskSSA
from catlass_py.tla.values.numeric import Bool, Int32, Numeric, PerThread, make
from catlass_py.tla.values.pointers import Pointer
from catlass_py.tla.values.registers import VectorSSA
from catlass_py.tla.values.views import View

_TURNS_BEFORE_GIVING_WAY = 1024
_IDLE_TURNS_TOGETHER = 16384
_PURE = (abs, all, any, divmod, getattr, hasattr, isinstance, issubclass, len, max, min, pow, sum)
_OWN_PACKAGE = __name__.partition(".")[0] + "."


class Branch(NamedTuple):
    first: bool
    second: bool
    runtime: bool
    both: bool = False
    split: Split | None = None
    """Set if SIMT threads that run together take different arms."""


_STATIC = (Branch(False, True, False), Branch(True, False, False))
_TAKEN = (Branch(False, True, True), Branch(True, False, True))
_BOTH = Branch(True, True, True, True)


def branch(test: Any) -> Branch:
    if not isinstance(test, Numeric):
        return _STATIC[bool(test)]
    if type(test.value) is PerThread:
        return _branch_of_threads(test.value != 0)
    return _BOTH if is_tracing() else _TAKEN[bool(test.value)]


def _branch_of_threads(taken: Array) -> Branch:
    lockstep = active_lockstep()
    assert lockstep is not None
    arms = lockstep.active & taken, lockstep.active & ~taken
    first, second = (bool(arm.any()) for arm in arms)
    return (
        Branch(True, True, True, split=Split(lockstep, arms)) if first and second else _TAKEN[first]
    )


def settle(split: Split, carried: Sequence[str], others: Sequence[str]) -> list[Any]:
    """The caller's variables of these names, merged over the threads."""
    values = sys._getframe(1).f_locals
    return [split.settle_carried(name, values.get(name, UNKNOWN)) for name in carried] + [
        split.settle(name, values.get(name, UNKNOWN)) for name in others
    ]


def target(container: Any) -> Any:
    """Something whose item or attribute is assigned. Only a tensor can take one for each thread."""
    return container if isinstance(container, View) else alone(container)


def select(test: Any, first: Callable[[], Any], second: Callable[[], Any]) -> Any:
    arms = branch(test)
    if arms.split:
        return arms.split.select(first, second)
    if arms.both:
        # A Numeric arm has the type that a literal in the other must take.
        values = first(), second()
        return carry(values[isinstance(values[1], Numeric) and not isinstance(values[0], Numeric)])
    value = first() if arms.first else second()
    return carry(value) if arms.runtime else value


def chain(ends_on: bool, value: Any, *rest: Callable[[], Any]) -> Any:
    """`or` if `ends_on` is true, and otherwise `and`."""
    runtime = False
    for place, operand in enumerate(rest):
        arms = branch(value)
        if arms.split:
            ways = [partial(carry, value), partial(chain, ends_on, not ends_on, *rest[place:])]
            return arms.split.select(*(ways if ends_on else ways[::-1]))
        runtime |= arms.runtime
        if not arms.both and arms.first == ends_on:
            break
        value = operand()
    return carry(value) if runtime else value


def negate(value: Any) -> Any:
    return make(Bool, value.value == 0, value.level) if isinstance(value, Numeric) else not value


def holds(test: Any) -> bool:
    """The test of an `assert`, which the trace cannot judge if it is a run-time value."""
    return _undivided(test).first


def _undivided(test: Any) -> Branch:
    arms = branch(test)
    if arms.split:
        raise Apart
    return arms


class Loop:
    def __init__(self, values: Iterable[Any], builtin: bool) -> None:
        self._scope = scope = in_kernel("A kernel's loop")
        if builtin and type(values) is range:
            scope.program.has_builtin_range = True
            if not scope.program.unrolls_range:
                values = Range(values.start, values.stop, values.step)
        self._values = values
        self.runtime = type(values) is Range
        self.split = None
        if scope.lockstep is not None and isinstance(values, Range) and values._is_per_thread():
            self.split = Split(scope.lockstep)

    def __iter__(self) -> Iterator[Any]:
        if self.split and isinstance(self._values, Range):
            return (make(Int32, index) for index in self.split.counting(*self._values._bounds))
        return iter(self._values) if self.runtime else self._unroll()

    def _unroll(self) -> Iterator[Any]:
        steps = self._scope.unrolled
        try:
            for step, value in enumerate(self._values):
                steps[self] = step
                yield value
        finally:
            steps.pop(self, None)


class While:
    def __init__(self) -> None:
        self.runtime = False
        self._scope = in_kernel("A kernel's loop")
        self._idle_turns = self._writes = 0
        self.split = None if self._scope.lockstep is None else Split(self._scope.lockstep)

    def goes_on(self, test: Any) -> bool:
        if self.runtime and self._scope.core is None:
            return False
        self.runtime = self.runtime or isinstance(test, Numeric)
        self._idle_turns += 1
        if self._idle_turns % _TURNS_BEFORE_GIVING_WAY == 0:
            self._watch_for_spinning()
        if self.split:
            return self.split.next_turn(test.value if isinstance(test, Numeric) else bool(test))
        return branch(test).first

    def _watch_for_spinning(self) -> None:
        core = self._scope.core
        if core is not None and self._scope.function is None:
            core.give_way()
        if core is not None and core.writes != self._writes:
            self._idle_turns, self._writes = 0, core.writes
        if self.split and self._idle_turns >= _IDLE_TURNS_TOGETHER:
            raise Apart
        if self._idle_turns >= MAX_IDLE_ITERATIONS:
            raise DeadlockError(
                f"The loop at {user_line()} has gone round {self._idle_turns} times without "
                "writing anything, so it seems to wait for something that never happens.",
                lines=(user_line(),),
            )


def leave(statement: str, *crossed: Branch | Loop | While) -> None:
    if any(construct.split and construct.runtime for construct in crossed):
        raise Apart
    if is_tracing() and any(construct.runtime for construct in crossed):
        raise TlaCoreAPIError(
            f"{statement} cannot leave a run-time branch or loop. Put the rest under an `if`."
        )


def enters(region: Any) -> bool:
    """Whether this core runs the body of a `with` block."""
    if type(region) is not CoreRegion:
        return True
    core = in_kernel("A region").core
    return core is None or core.kind == region.kind


def run_block(region: Any, body: FunctionType) -> None:
    if isinstance(region, FunctionRegion):
        region.run(body)
    else:
        with region:
            body()


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_constant, value))
    if isinstance(value, Numeric):
        return not value.level
    if isinstance(value, Pointer):
        return value.allocation is not None
    return not isinstance(value, View | VectorSSA | MaskSSA)


def keep(site: Hashable, value: Any) -> None:
    scope = in_kernel("A region")
    if scope.core is None and _is_constant(value):
        scope.program.constants[site] = value


def recall(site: Hashable) -> list[Any]:
    constants = in_kernel("A region").program.constants
    return [constants[site]] if site in constants else []


def _extreme(builtin: Callable[..., Any], pick: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def apply(*args: Any, **options: Any) -> Any:
        values = list(args[0] if len(args) == 1 else args)
        if options or not any(isinstance(value, Numeric | VectorSSA) for value in values):
            return builtin(values, **options)
        return reduce(pick, values)

    return apply


def _truth(value: Any = False) -> Any:
    return Bool(value) if isinstance(value, Numeric) else bool(value)


def _quantifier(ends_on: bool) -> Callable[[Iterable[Any]], Any]:
    def apply(values: Iterable[Any]) -> Any:
        runtime, outcome = False, not ends_on
        for value in values:
            arms = _undivided(value)
            runtime |= arms.runtime
            if not arms.both and arms.first == ends_on:
                outcome = ends_on
                break
        return carry(outcome) if runtime else outcome

    return apply


def _range(*bounds: Any) -> Any:
    runtime = any(isinstance(bound, Numeric) and bound.level for bound in bounds)
    return Range(*bounds) if runtime else range(*bounds)


_BUILTINS: dict[Any, Callable[..., Any]] = {
    max: _extreme(max, maximum),
    min: _extreme(min, minimum),
    any: _quantifier(True),
    all: _quantifier(False),
    bool: _truth,
    range: _range,
}


def callee(function: Any) -> Any:
    """What a call in a kernel really calls."""
    kind = type(function)
    if kind is FunctionType:
        names = function.__globals__
        if names.get("__name__", "").startswith(_OWN_PACKAGE) or HOOKS in names:
            return function
        scope = active_scope()
        rewritten = function if scope is None else scope.program.function(function)
        return alone(function) if rewritten is function else rewritten
    if kind is MethodType:
        inner = callee(function.__func__)
        return function if inner is function.__func__ else MethodType(inner, function.__self__)
    if kind is BuiltinFunctionType or kind is type:
        # These two are for looking at values, and the trace has only placeholders.
        if (function is print or function is breakpoint) and is_tracing():
            return lambda *args, **options: None
        if not (kind is type or function in _PURE or function.__module__ == "math"):
            alone()
        return _BUILTINS.get(function, function)
    if kind is partial:
        return partial(callee(function.func), *function.args, **function.keywords)
    if type(method := getattr(kind, "__call__", None)) is FunctionType:  # noqa: B004
        return MethodType(callee(method), function)
    return alone(function)
