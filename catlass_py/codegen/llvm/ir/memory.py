"""Loads and stores of a vector that touch nothing past the end of a row.

`left` is the number of elements from the address to the row's end. Dead lanes load as zero.
Masked access is slow on many CPUs, so only a row's end takes it.
"""

from __future__ import annotations

from catlass_py.codegen.llvm.ir.vectors import FLOAT, I1, I32, Code, Vec, branch


def live_lanes(code: Code, left: str) -> Vec:
    count = code.emit(f"select i1 {_is_short(code, left)}, i64 {left}, i64 {code.lanes}")
    return code.integers(range(code.lanes)) < code.splat(
        I32, code.emit(f"trunc i64 {count} to i32")
    )


def load(code: Code, kind: str, address: str, left: str) -> Vec:
    own = code.type_of(kind)
    name = _declare(code, "load", kind, own, f"ptr, i32, {code.type_of(I1)}, {own}")

    def partial() -> Vec:
        lanes = live_lanes(code, left)
        return code.vector(
            kind, f"call {own} @{name}(ptr {address}, i32 1, {lanes}, {own} zeroinitializer)"
        )

    whole = f"load {own}, ptr {address}, align 1"
    return branch(code, _is_short(code, left), partial, lambda: code.vector(kind, whole))


def store(x: Vec, address: str, left: str) -> None:
    code = x.code
    name = _declare(
        code, "store", x.kind, "void", f"{code.type_of(x.kind)}, ptr, i32, {code.type_of(I1)}"
    )

    def partial() -> None:
        lanes = live_lanes(code, left)
        code.lines.append(f"call void @{name}({x}, ptr {address}, i32 1, {lanes})")

    whole = f"store {x}, ptr {address}, align 1"
    branch(code, _is_short(code, left), partial, lambda: code.lines.append(whole))


def _declare(code: Code, access: str, kind: str, result: str, arguments: str) -> str:
    name = f"llvm.masked.{access}.v{code.lanes}{'f32' if kind == FLOAT else kind}.p0"
    code.declarations[name] = f"declare {result} @{name}({arguments})"
    return name


def _is_short(code: Code, left: str) -> str:
    return code.emit(f"icmp slt i64 {left}, {code.lanes}")
