"""The caller's arrays and scalars, as the generated code reaches them through `%table`.

The table is 64-bit words: an address and a row stride in bytes for each of `slots_of(loop)`, then
a word for each of `parameters_of(loop)` with its bytes at the start. Accesses are at `%row` and
`%col`, with `%left` elements to go in the row.
"""

from __future__ import annotations

from collections.abc import Callable

from catlass_py.codegen.kernel import slots_of
from catlass_py.codegen.llvm.ir import memory
from catlass_py.codegen.llvm.ir.vectors import Code, Vec
from catlass_py.codegen.llvm.lanes.conversions import kind_of
from catlass_py.codegen.loop import Loop, Parameter


def parameters_of(loop: Loop) -> tuple[Parameter, ...]:
    return tuple(dict.fromkeys(value for value in loop.values if isinstance(value, Parameter)))


class Table:
    """Writes accesses into `code`, either in place or, if `by_calls`, as calls."""

    def __init__(self, loop: Loop, code: Code, *, by_calls: bool) -> None:
        self._code = code
        self._by_calls = by_calls
        slots = slots_of(loop)
        self._slots = {slot.position: str(2 * place) for place, slot in enumerate(slots)}
        self._parameters = {
            parameter: str(word)
            for word, parameter in enumerate(parameters_of(loop), 2 * len(slots))
        }
        self._rows: dict[str, str] = {}

    def begin_row(self) -> None:
        if not self._by_calls:
            self._rows = {word: self._row(self._code, word) for word in self._slots.values()}

    def parameter(self, parameter: Parameter) -> Vec:
        kind = kind_of(parameter.dtype)

        def write(code: Code, word: str) -> Vec:
            return _broadcast(code, kind, _entry(code, word))

        return self._read("parameter", kind, self._parameters[parameter], write)

    def load_for_row(self, slot: int, kind: str) -> Vec:
        def write(code: Code, word: str) -> Vec:
            return _broadcast(code, kind, self._row(code, word))

        return self._read("load_for_row", kind, self._slots[slot], write)

    def load(self, slot: int, kind: str) -> Vec:
        def write(code: Code, word: str) -> Vec:
            return memory.load(code, kind, self._element(code, word, kind), "%left")

        return self._read("load", kind, self._slots[slot], write)

    def store(self, slot: int, x: Vec) -> None:
        code, word, name = self._code, self._slots[slot], f"store.{x.kind}"
        if not self._by_calls:
            memory.store(x, self._element(code, word, x.kind), "%left")
            return
        if name not in code.declarations:
            body = code.new_function()
            argument = Vec(body, x.kind, "%x")
            memory.store(argument, self._element(body, "%word", x.kind), "%left")
            body.define(name, f"{_place('%word')}, {argument}", None)
        code.lines.append(f"call void @{name}({_place(word)}, {x})")

    def store_for_row(self, slot: int, x: Vec) -> None:
        """Store the first lane."""
        code = self._code
        scalar, address = (
            code.emit(f"extractelement {x}, i32 0"),
            self._row(code, self._slots[slot]),
        )
        code.lines.append(f"store {x.kind} {scalar}, ptr {address}, align 1")

    def _read(self, access: str, kind: str, word: str, write: Callable[[Code, str], Vec]) -> Vec:
        code, name = self._code, f"{access}.{kind}"
        if not self._by_calls:
            return write(code, word)
        if name not in code.declarations:
            body = code.new_function()
            body.define(name, _place("%word"), write(body, "%word"))
        return code.vector(kind, f"call {code.type_of(kind)} @{name}({_place(word)})")

    def _row(self, code: Code, word: str) -> str:
        if word in self._rows:
            return self._rows[word]
        entry = _entry(code, word)
        start = code.emit(f"load ptr, ptr {entry}, align 1")
        after = code.emit(f"getelementptr i64, ptr {entry}, i64 1")
        offset = code.emit(f"mul i64 %row, {code.emit(f'load i64, ptr {after}, align 1')}")
        return code.emit(f"getelementptr i8, ptr {start}, i64 {offset}")

    def _element(self, code: Code, word: str, kind: str) -> str:
        return code.emit(f"getelementptr {kind}, ptr {self._row(code, word)}, i64 %col")


def _place(word: str) -> str:
    return f"ptr %table, i64 {word}, i64 %row, i64 %col, i64 %left"


def _entry(code: Code, word: str) -> str:
    return code.emit(f"getelementptr i64, ptr %table, i64 {word}")


def _broadcast(code: Code, kind: str, address: str) -> Vec:
    return code.splat(kind, code.emit(f"load {kind}, ptr {address}, align 1"))
