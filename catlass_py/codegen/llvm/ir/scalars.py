"""Writing the 64-bit integers, addresses, loops and branches around vector code."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import attrs

from catlass_py.codegen.llvm.ir.vectors import RARELY, Code, Vec

WORD_BYTES = 8
Whole: TypeAlias = "Int | int"


@attrs.frozen(eq=False)
class Int:
    """A count or an address in a function. A comparison gives 1 or 0."""

    code: Code
    name: str

    def __str__(self) -> str:
        return self.name

    def _new(self, instruction: str) -> Int:
        return Int(self.code, self.code.emit(instruction))

    def __add__(self, other: Whole) -> Int:
        return self._new(f"add i64 {self}, {other}")

    def __sub__(self, other: Whole) -> Int:
        return self._new(f"sub i64 {self}, {other}")

    def __mul__(self, other: Whole) -> Int:
        return self._new(f"mul i64 {self}, {other}")

    def __floordiv__(self, other: Whole) -> Int:
        """For numbers that are not negative."""
        return self._new(f"udiv i64 {self}, {other}")

    def __and__(self, other: Whole) -> Int:
        return self._new(f"and i64 {self}, {other}")

    def __or__(self, other: Whole) -> Int:
        return self._new(f"or i64 {self}, {other}")

    def __lt__(self, other: Whole) -> Int:
        return self._test("slt", other)

    def __gt__(self, other: Whole) -> Int:
        return self._test("sgt", other)

    def equals(self, other: Whole) -> Int:
        return self._test("eq", other)

    def _test(self, test: str, other: Whole) -> Int:
        return self._new(f"zext i1 {self.code.emit(f'icmp {test} i64 {self}, {other}')} to i64")

    @property
    def truth(self) -> str:
        return "i1 " + self.code.emit(f"icmp ne i64 {self}, 0")

    def choose(self, chosen: Whole, otherwise: Whole) -> Int:
        return self._new(f"select {self.truth}, i64 {chosen}, i64 {otherwise}")

    def at_most(self, bound: Whole) -> Int:
        return (self < bound).choose(self, bound)

    def ceil_div(self, divisor: Whole) -> Int:
        return (self + divisor - 1) // divisor

    @property
    def pointer(self) -> str:
        return self.code.emit(f"inttoptr i64 {self} to ptr")

    def word(self, index: Whole = 0) -> Int:
        """Word number `index` from this address."""
        address = self.code.emit(f"getelementptr i64, ptr {self.pointer}, i64 {index}")
        return self._new(f"load i64, ptr {address}, align 1")

    def set_word(self, value: Whole) -> None:
        self.code.lines.append(f"store i64 {value}, ptr {self.pointer}, align 1")

    def load(self, kind: str) -> Vec:
        code = self.code
        return code.vector(kind, f"load {code.type_of(kind)}, ptr {self.pointer}, align 1")

    def broadcast(self, kind: str) -> Vec:
        """The one element at this address, in every lane."""
        return self.code.splat(kind, self.code.emit(f"load {kind}, ptr {self.pointer}, align 1"))

    def store(self, x: Vec) -> None:
        self.code.lines.append(f"store {x}, ptr {self.pointer}, align 1")

    def prefetch(self) -> None:
        """Start fetching the cache line at this address, which need not be valid."""
        name = "llvm.prefetch.p0"
        self.code.declarations[name] = f"declare void @{name}(ptr, i32, i32, i32)"
        self.code.lines.append(f"call void @{name}(ptr {self.pointer}, i32 0, i32 3, i32 1)")


def any_lane(condition: Vec) -> Int:
    code = condition.code
    mask = code.emit(f"bitcast {condition} to i{code.lanes}")
    is_set = code.emit(f"icmp ne i{code.lanes} {mask}, 0")
    return Int(code, code.emit(f"zext i1 {is_set} to i64"))


@contextlib.contextmanager
def counting(
    code: Code, stop: Whole, step: Whole = 1, carried: list[Vec] | None = None
) -> Iterator[Int]:
    """A loop over `range(0, stop, step)`, for a positive `stop`.

    The body reads its running vectors from `carried`, and leaves the next ones there.
    """
    carried = [] if carried is None else carried
    index, lines = Int(code, code.fresh()), code.lines
    before, body, latch, after = (f"{index.name[1:]}.{part}" for part in ("in", "do", "on", "out"))
    lines += [f"br label %{before}", f"{before}:", f"br label %{body}", f"{body}:"]
    head, first = len(lines), list(carried)
    carried[:] = running = [Vec(x.code, x.kind, code.fresh()) for x in first]
    yield index
    lines += [f"br label %{latch}", f"{latch}:"]
    following = index + step
    lines += [f"br {(following < stop).truth}, label %{body}, label %{after}", f"{after}:"]
    lines[head:head] = [
        f"{index} = phi i64 [0, %{before}], [{following}, %{latch}]",
        *(
            f"{x.name} = phi {x.code.type_of(x.kind)} "
            f"[{start.name}, %{before}], [{end.name}, %{latch}]"
            for x, start, end in zip(running, first, carried, strict=True)
        ),
    ]


@contextlib.contextmanager
def when(condition: Int, *, is_rare: bool = False) -> Iterator[None]:
    code = condition.code
    stem = code.fresh()[1:]
    jump = f"br {condition.truth}, label %{stem}.then, label %{stem}.end"
    code.lines += [f"{jump}, {RARELY}" if is_rare else jump, f"{stem}.then:"]
    yield
    code.lines += [f"br label %{stem}.end", f"{stem}.end:"]


def define(
    code: Code, name: str, count: int, write: Callable[..., None], *, public: bool = False
) -> Int:
    """Add a function to the module of `code`, unless it is there, and give its address.

    `write` takes the function's `count` arguments, and writes its body.
    """
    if name not in code.declarations:
        body = code.new_function()
        arguments = [Int(body, body.fresh()) for _ in range(count)]
        write(*arguments)
        body.define(name, _listed(arguments), None, public=public)
    return Int(code, f"ptrtoint (ptr @{name} to i64)")


def call(address: Int, *arguments: Whole) -> None:
    address.code.lines.append(f"call void {address.pointer}({_listed(arguments)})")


def _listed(arguments: Sequence[Whole]) -> str:
    return ", ".join(f"i64 {each}" for each in arguments)
