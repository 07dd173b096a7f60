"""Writing LLVM IR on SIMD vectors with Python's operators.

No instruction carries a fast-math flag, so LLVM neither contracts nor reorders the arithmetic.
Every operation here is native on all hosts: none turns into a call of a runtime helper.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias, TypeVar

import attrs

FLOAT, DOUBLE, HALF = "float", "double", "half"
I1, I8, I16, I32, I64 = "i1", "i8", "i16", "i32", "i64"
SIGN_BIT = 1 << 31
MAGNITUDE_BITS = SIGN_BIT - 1
MANTISSA_WIDTH = 23
EXPONENT_BIAS = 127
INFINITY_BITS = 0xFF << MANTISSA_WIDTH

_FLOAT_TESTS = {"lt": "olt", "le": "ole", "gt": "ogt", "ge": "oge", "eq": "oeq", "ne": "une"}
_INTEGER_TESTS = {"lt": "slt", "le": "sle", "gt": "sgt", "ge": "sge", "eq": "eq", "ne": "ne"}
RARELY = '!prof !{!"branch_weights", i32 1, i32 100}'

Operand: TypeAlias = "Vec | float"
Arm = TypeVar("Arm", "Vec", None)


@attrs.define(eq=False)
class Code:
    """The body of a function, as it is written."""

    lanes: int
    has_half: bool
    """Whether the CPU converts between float32 and float16 by itself."""
    declarations: dict[str, str] = attrs.field(factory=dict)
    """By name, the intrinsics and the other functions of the module."""
    lines: list[str] = attrs.field(factory=list)
    _numbers: Iterator[int] = attrs.field(factory=itertools.count)

    def new_function(self) -> Code:
        """An empty body in the same module."""
        return Code(self.lanes, self.has_half, self.declarations)

    def with_lanes(self, lanes: int) -> Code:
        """The same body, for vectors of another length."""
        return attrs.evolve(self, lanes=lanes)

    def define(
        self, name: str, arguments: str, result: Vec | None, *, public: bool = False
    ) -> None:
        """End this body, and add it to the module as a function."""
        returned = "void" if result is None else self.type_of(result.kind)
        linkage = "" if public else "internal "
        # A large frame would otherwise call the runtime's stack probe on some systems.
        attributes = 'nounwind "probe-stack"="inline-asm"'
        head = f"define {linkage}{returned} @{name}({arguments}) {attributes} {{"
        self.declarations[name] = "\n".join(
            [head, "entry:", *self.lines, f"ret {result or 'void'}", "}"]
        )

    def fresh(self) -> str:
        return f"%v{next(self._numbers)}"

    def emit(self, instruction: str) -> str:
        """Append an instruction, and give the name of its result."""
        name = self.fresh()
        self.lines.append(f"{name} = {instruction}")
        return name

    def type_of(self, kind: str) -> str:
        return f"<{self.lanes} x {kind}>"

    def vector(self, kind: str, instruction: str) -> Vec:
        return Vec(self, kind, self.emit(instruction))

    def constant(self, kind: str, number: float) -> Vec:
        if kind == FLOAT:
            (number,) = struct.unpack("f", struct.pack("f", number))
        text = f"0x{struct.pack('>d', number).hex()}" if kind in (FLOAT, DOUBLE) else number
        return Vec(self, kind, f"splat ({kind} {text})")

    def integers(self, numbers: Sequence[int]) -> Vec:
        return Vec(self, I32, "<" + ", ".join(f"i32 {number}" for number in numbers) + ">")

    def splat(self, kind: str, scalar: str) -> Vec:
        first = self.vector(
            kind, f"insertelement {self.type_of(kind)} poison, {kind} {scalar}, i32 0"
        )
        return first.shuffle([0] * self.lanes)

    def call(self, kind: str, name: str, operands: Sequence[Vec]) -> Vec:
        return self.vector(
            kind, f"call {self.type_of(kind)} @{name}({', '.join(map(str, operands))})"
        )


@attrs.frozen(eq=False)
class Vec:
    """A vector in a function. Integers wrap, compare as signed, and shift right as unsigned."""

    code: Code
    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.code.type_of(self.kind)} {self.name}"

    @property
    def is_float(self) -> bool:
        return self.kind in (FLOAT, DOUBLE)

    @property
    def width(self) -> int:
        """The bits of an integer."""
        return int(self.kind[1:])

    def like(self, other: Operand) -> Vec:
        """`other`, made a vector of this kind if it is a number."""
        return other if isinstance(other, Vec) else self.code.constant(self.kind, other)

    def _binary(self, operation: str, other: Operand) -> Vec:
        prefix = "f" if self.is_float else ""
        return self.code.vector(self.kind, f"{prefix}{operation} {self}, {self.like(other).name}")

    def __add__(self, other: Operand) -> Vec:
        return self._binary("add", other)

    def __sub__(self, other: Operand) -> Vec:
        return self._binary("sub", other)

    def __rsub__(self, other: float) -> Vec:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Vec:
        return self._binary("mul", other)

    def __truediv__(self, other: Operand) -> Vec:
        return self._binary("div", other)

    def __rtruediv__(self, other: float) -> Vec:
        return self.like(other) / self

    def __and__(self, other: Operand) -> Vec:
        return self._binary("and", other)

    def __or__(self, other: Operand) -> Vec:
        return self._binary("or", other)

    def __xor__(self, other: Operand) -> Vec:
        return self._binary("xor", other)

    def __lshift__(self, other: Operand) -> Vec:
        return self._binary("shl", other)

    def __rshift__(self, other: Operand) -> Vec:
        return self._binary("lshr", other)

    def __neg__(self) -> Vec:
        return self.code.vector(self.kind, f"fneg {self}") if self.is_float else 0 - self

    def __invert__(self) -> Vec:
        return self ^ -1

    def __abs__(self) -> Vec:
        return self.intrinsic("fabs") if self.is_float else where(self < 0, -self, self)

    def compare(self, test: str, other: Operand) -> Vec:
        """One of `lt`, `le`, `gt`, `ge`, `eq` and `ne`. Only `ne` holds for NaN."""
        how = f"fcmp {_FLOAT_TESTS[test]}" if self.is_float else f"icmp {_INTEGER_TESTS[test]}"
        return self.code.vector(I1, f"{how} {self}, {self.like(other).name}")

    def __lt__(self, other: Operand) -> Vec:
        return self.compare("lt", other)

    def __le__(self, other: Operand) -> Vec:
        return self.compare("le", other)

    def __gt__(self, other: Operand) -> Vec:
        return self.compare("gt", other)

    def __ge__(self, other: Operand) -> Vec:
        return self.compare("ge", other)

    def is_nan(self) -> Vec:
        return self.compare("ne", self)

    def at_least(self, bound: Operand) -> Vec:
        """NaN stays NaN."""
        return where(self < bound, bound, self)

    def at_most(self, bound: Operand) -> Vec:
        """NaN stays NaN."""
        return where(self > bound, bound, self)

    def to(self, conversion: str, kind: str) -> Vec:
        """An LLVM conversion such as `sext`. To the vector's own kind, it is the identity."""
        if kind == self.kind:
            return self
        return self.code.vector(kind, f"{conversion} {self} to {self.code.type_of(kind)}")

    def regrouped(self, kind: str, lanes: int) -> Vec:
        """The same bits, in so many lanes of another width."""
        code = self.code.with_lanes(lanes)
        return code.vector(kind, f"bitcast {self} to {code.type_of(kind)}")

    def bits(self) -> Vec:
        return self.to("bitcast", I32)

    def as_float(self) -> Vec:
        return self.to("bitcast", FLOAT)

    def with_sign_of(self, other: Vec) -> Vec:
        return self.intrinsic("copysign", other)

    def multiply_add(self, factor: Operand, addend: Operand) -> Vec:
        """Fused if the CPU has FMA. Only for instructions that need not be exact."""
        return self.intrinsic("fmuladd", factor, addend)

    def intrinsic(self, name: str, *others: Operand) -> Vec:
        operands = [self, *map(self.like, others)]
        full_name, own = f"llvm.{name}.v{self.code.lanes}f32", self.code.type_of(FLOAT)
        signature = ", ".join([own] * len(operands))
        self.code.declarations[full_name] = f"declare {own} @{full_name}({signature})"
        return self.code.call(FLOAT, full_name, operands)

    def shuffle(self, order: Sequence[int], other: Vec | None = None) -> Vec:
        """The lanes named by `order`, in which those of `other` follow this vector's."""
        code = self.code if len(order) == self.code.lanes else self.code.with_lanes(len(order))
        return code.vector(
            self.kind, f"shufflevector {self}, {other or self}, {code.integers(order)}"
        )

    def across(self, combine: Callable[[Vec, Vec], Vec]) -> Vec:
        """All lanes combined, in every lane."""
        total, distance = self, self.code.lanes
        while distance := distance // 2:
            partners = [lane ^ distance for lane in range(self.code.lanes)]
            total = combine(total, total.shuffle(partners))
        return total


def where(condition: Vec, chosen: Operand, otherwise: Operand) -> Vec:
    """A choice in each lane. Two plain numbers are taken as 32-bit integers."""
    vectors = [choice for choice in (chosen, otherwise) if isinstance(choice, Vec)]
    model = vectors[0] if vectors else condition.code.constant(I32, 0)
    choices = f"{model.like(chosen)}, {model.like(otherwise)}"
    return condition.code.vector(model.kind, f"select {condition}, {choices}")


def rarely(name: str, condition: Vec, rare: Callable[[Vec], Vec], x: Vec, usual: Vec) -> Vec:
    """`where(condition, rare(x), usual)`, which computes `rare` only if a lane needs it."""
    code, body, name = x.code, x.code.new_function(), f"{name}.{x.code.lanes}"
    if name not in code.declarations:
        own = Vec(body, x.kind, body.fresh())
        body.define(name, str(own), rare(own))
    packed = code.emit(f"bitcast {condition} to i{code.lanes}")
    return branch(
        code,
        code.emit(f"icmp ne i{code.lanes} {packed}, 0"),
        lambda: where(condition, code.call(usual.kind, name, [x]), usual),
        lambda: usual,
    )


def branch(code: Code, is_rare: str, rare: Callable[[], Arm], usual: Callable[[], Arm]) -> Arm:
    """Write two ways, neither of which branches again, and give the vector of the one taken."""
    stem, arms = is_rare.removeprefix("%"), []
    code.lines.append(f"br i1 {is_rare}, label %{stem}.rare, label %{stem}.usual, {RARELY}")
    for label, write in ((f"{stem}.rare", rare), (f"{stem}.usual", usual)):
        code.lines.append(f"{label}:")
        if (x := write()) is not None:
            arms.append(f"[{x.name}, %{label}]")
        code.lines.append(f"br label %{stem}.joined")
    code.lines.append(f"{stem}.joined:")
    return x if x is None else code.vector(x.kind, f"phi {code.type_of(x.kind)} {', '.join(arms)}")
