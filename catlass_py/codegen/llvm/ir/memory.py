"""Loads and stores of a vector that touch nothing past the end of a row.

`left` is the number of elements from the address to the row's end. Dead lanes load as zero.
"""

from __future__ import annotations

from collections.abc import Callable

from catlass_py.codegen.llvm.ir.vectors import FLOAT, I1, I32, Code, Vec

_RARELY = '!prof !{!"branch_weights", i32 1, i32 100}'


def live_lanes(code: Code, left: str) -> Vec:
    is_short = code.emit(f"icmp slt i64 {left}, {code.lanes}")
    count = code.emit(f"select i1 {is_short}, i64 {left}, i64 {code.lanes}")
    return code.integers(range(code.lanes)) < code.splat(
        I32, code.emit(f"trunc i64 {count} to i32")
    )


def load(code: Code, kind: str, address: str, left: str) -> Vec:
    own = code.type_of(kind)
    name = _declare(code, "load", kind, own, f"ptr, i32, {code.type_of(I1)}, {own}")

    def partial() -> str:
        lanes = live_lanes(code, left)
        return code.emit(
            f"call {own} @{name}(ptr {address}, i32 1, {lanes}, {own} zeroinitializer)"
        )

    arms = _branch(code, left, partial, lambda: code.emit(f"load {own}, ptr {address}, align 1"))
    return code.vector(kind, f"phi {own} {arms}")


def store(x: Vec, address: str, left: str) -> None:
    code = x.code
    name = _declare(
        code, "store", x.kind, "void", f"{code.type_of(x.kind)}, ptr, i32, {code.type_of(I1)}"
    )

    def partial() -> None:
        lanes = live_lanes(code, left)
        code.lines.append(f"call void @{name}({x}, ptr {address}, i32 1, {lanes})")

    _branch(code, left, partial, lambda: code.lines.append(f"store {x}, ptr {address}, align 1"))


def _declare(code: Code, access: str, kind: str, result: str, arguments: str) -> str:
    name = f"llvm.masked.{access}.v{code.lanes}{'f32' if kind == FLOAT else kind}.p0"
    code.declarations[name] = f"declare {result} @{name}({arguments})"
    return name


def _branch(
    code: Code, left: str, partial: Callable[[], str | None], whole: Callable[[], str | None]
) -> str:
    """Masked access is slow on many CPUs, so only a row's end takes it. Gives a phi's operands."""
    is_short = code.emit(f"icmp slt i64 {left}, {code.lanes}")
    stem = is_short.removeprefix("%")
    code.lines.append(f"br i1 {is_short}, label %{stem}.partial, label %{stem}.whole, {_RARELY}")
    arms = []
    for label, write in ((f"{stem}.partial", partial), (f"{stem}.whole", whole)):
        code.lines.append(f"{label}:")
        arms.append(f"[{write()}, %{label}]")
        code.lines.append(f"br label %{stem}.joined")
    code.lines.append(f"{stem}.joined:")
    return ", ".join(arms)
