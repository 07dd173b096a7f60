"""Rewrites a function's syntax tree so that the language's control flow runs as plain Python.

Every branch, loop, `with` block and call goes through `ops/flow.py`, which the new code knows
as `__tla__`. New statements carry the line numbers of the ones they stand for.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

HOOKS = "__tla__"
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_LOOPS = (ast.For, ast.While)


def _own_nodes(nodes: Iterable[ast.AST], stop: tuple[type, ...] = ()) -> Iterator[ast.AST]:
    """The nodes that run in the same Python scope as `nodes`."""
    for node in nodes:
        yield node
        if not isinstance(node, (*_SCOPES, *_COMPREHENSIONS, *stop)):
            yield from _own_nodes(ast.iter_child_nodes(node), stop)


def _assigned(nodes: Iterable[ast.AST]) -> set[str]:
    return {
        node.id if isinstance(node, ast.Name) else node.name
        for node in _own_nodes(nodes)
        if isinstance(node, ast.FunctionDef)
        or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    }


def _can_leave(body: Sequence[ast.stmt]) -> bool:
    """Whether a block jumps out of itself, and so cannot become a function."""
    exits = (ast.Return, ast.Yield, ast.YieldFrom, ast.Global, ast.Nonlocal)
    return any(isinstance(node, exits) for node in _own_nodes(body)) or any(
        isinstance(node, ast.Break | ast.Continue) for node in _own_nodes(body, _LOOPS)
    )


def _called_name(node: ast.AST) -> str | None:
    function = node.func if isinstance(node, ast.Call) else None
    return getattr(function, "attr", None) or getattr(function, "id", None)


class _Fill(ast.NodeTransformer):
    """Puts the user's nodes in place of a template's upper-case names, and sets its lines."""

    def __init__(self, at: ast.stmt | ast.expr, parts: dict[str, Any]) -> None:
        self._at = at
        self._parts = parts

    def visit(self, node: Any) -> Any:
        name = node.value if isinstance(node, ast.Expr) else node
        if isinstance(name, ast.Name) and name.id in self._parts:
            return self._parts[name.id]
        if "lineno" in node._attributes:
            node.lineno = node.end_lineno = self._at.lineno
            node.col_offset = self._at.col_offset
            one_line = self._at.end_lineno == self._at.lineno
            node.end_col_offset = self._at.end_col_offset if one_line else self._at.col_offset
        return self.generic_visit(node)


def _statements(template: str, at: ast.stmt, **parts: Any) -> list[ast.stmt]:
    body: list[ast.stmt] = _Fill(at, parts).visit(ast.parse(template)).body
    return body


def _expression(template: str, at: ast.expr, **parts: Any) -> ast.expr:
    value: ast.expr = _Fill(at, parts).visit(ast.parse(template, mode="eval")).body
    return value


def _if_bound(condition: str, assignments: Iterable[str]) -> str:
    """Assignments that do nothing where a name has no value yet."""
    lines = "".join(f"    try: {line}\n    except NameError: pass\n" for line in assignments)
    return f"if {condition}:\n{lines}" if lines else ""


def _carry(state: str, names: Iterable[str]) -> str:
    return _if_bound(f"{state}.runtime", (f"{name} = {HOOKS}.carry({name})" for name in names))


def _settle(state: str, carried: Sequence[str], assigned: set[str]) -> str:
    """Merges the variables of SIMT threads that run together and have gone different ways."""
    others = sorted(assigned.difference(carried))
    call = f"{HOOKS}.settle({state}.split, {tuple(carried)}, {tuple(others)})"
    return f"if {state}.split: [{', '.join([*carried, *others])}] = {call}\n" * bool(assigned)


class Rewriter(ast.NodeTransformer):
    """Rewrites one function. In a `decorated` one, `for i in range(n)` may be a run-time loop."""

    def __init__(self, function: ast.FunctionDef, filename: str, *, decorated: bool) -> None:
        self._function = function
        self._filename = filename
        self._decorated = decorated
        self._bound = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
        self._locals = self._bound | _assigned(function.body)
        self._uses = sorted(
            (node.lineno, isinstance(node.ctx, ast.Store), node.id)
            for node in ast.walk(function)
            if isinstance(node, ast.Name)
        )
        self._globals = {
            name
            for node in _own_nodes(function.body)
            if isinstance(node, ast.Global)
            for name in node.names
        }
        self._numbers = itertools.count()
        self._enclosing: list[tuple[str, bool]] = []
        """The variable that holds the state of each open construct, and whether that is a loop."""
        self._outlined = False

    def rewrite(self) -> ast.FunctionDef:
        self._function.body = self._block(self._function.body)
        return self._function

    def _block(self, body: Sequence[ast.stmt], *construct: tuple[str, bool]) -> list[ast.stmt]:
        self._enclosing += construct
        visited = [self.visit(statement) for statement in body]
        del self._enclosing[len(self._enclosing) - len(construct) :]
        return [new for old in visited for new in (old if isinstance(old, list) else [old])]

    def _fresh(self) -> str:
        return f"_tla{next(self._numbers)}"

    def _carried(self, *bodies: Sequence[ast.stmt]) -> list[str]:
        return sorted(_assigned(itertools.chain(*bodies)) & self._bound)

    def visit_Name(self, node: ast.Name) -> ast.Name:
        if isinstance(node.ctx, ast.Store):
            self._bound.add(node.id)
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.FunctionDef:
        return Rewriter(node, self._filename, decorated=self._decorated).rewrite()

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.ClassDef:
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> list[ast.stmt]:
        # A name that a vector function shares with its kernel may not be annotated.
        if node.value is None:
            return _statements("pass", node)
        return _statements(
            "TO = VALUE", node, VALUE=self.visit(node.value), TO=self.visit(node.target)
        )

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        state, test, names = (
            self._fresh(),
            self.visit(node.test),
            self._carried(node.body, node.orelse),
        )
        settle = _settle(state, names, _assigned([*node.body, *node.orelse]))
        next_arm = f"{settle}if {state}.split: {state}.split.next_arm()\n"
        template = (
            f"{state} = {HOOKS}.branch(TEST)\n{_carry(state, names)}{next_arm}"
            + _if_bound(f"{state}.both", (f"{state}_{name} = {name}" for name in names))
            + f"if {state}.first: FIRST\n{next_arm}"
            + _if_bound(f"{state}.both", (f"{name} = {state}_{name}" for name in names))
            + f"if {state}.second: SECOND\n" * bool(node.orelse)
            + next_arm
            + _carry(state, names)
        )
        first, second = (self._block(arm, (state, False)) for arm in (node.body, node.orelse))
        return _statements(template, node, TEST=test, FIRST=first, SECOND=second)

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        state, names = self._fresh(), self._carried(node.body)
        builtin = self._decorated and getattr(getattr(node.iter, "func", None), "id", "") == "range"
        # A loop that builds a Python list makes sense only unrolled.
        builtin = builtin and "append" not in map(_called_name, _own_nodes(node.body))
        parts = {"VALUES": self.visit(node.iter), "TARGET": self.visit(node.target)}
        names = [name for name in names if name not in _assigned([node.target])]
        settle = _settle(state, names, _assigned([node.target, *node.body]))
        head = f"{state} = {HOOKS}.Loop(VALUES, {builtin})\n{settle}for TARGET in {state}:"
        return self._loop(node, head, settle, state, names, parts)

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        state, names = self._fresh(), self._carried(node.body)
        settle = _settle(state, names, _assigned(node.body))
        head = f"{state} = {HOOKS}.While()\n{settle}while {state}.goes_on(TEST):"
        return self._loop(node, head, settle, state, names, {"TEST": self.visit(node.test)})

    def _loop(
        self,
        node: ast.For | ast.While,
        head: str,
        settle: str,
        state: str,
        names: list[str],
        parts: Any,
    ) -> list[ast.stmt]:
        carry = _carry(state, names)
        body = _statements(carry, node) + self._block(node.body, (state, True))
        body += _statements(settle, node)
        otherwise = f"else:\n    {HOOKS}.leave('A loop with else', {state})\n    ELSE\n"
        template = f"{head} BODY\n{otherwise * bool(node.orelse)}{carry}"
        return _statements(template, node, BODY=body, ELSE=self._block(node.orelse), **parts)

    def _leave(self, node: ast.stmt) -> list[ast.stmt]:
        crossed = []
        for state, is_loop in reversed(self._enclosing):
            crossed.append(state)
            if is_loop and isinstance(node, ast.Break | ast.Continue):
                break
        check = f"{HOOKS}.leave('`{type(node).__name__.lower()}`', {', '.join(crossed)})"
        self.generic_visit(node)
        return [*_statements(check * bool(crossed), node), node]

    visit_Break = visit_Continue = visit_Return = visit_Raise = _leave

    def visit_Nonlocal(self, node: ast.Nonlocal | ast.Global) -> list[ast.stmt]:
        return [node, *_statements(f"{HOOKS}.alone()", node)]

    visit_Global = visit_Nonlocal

    def visit_NamedExpr(self, node: ast.NamedExpr | ast.Yield) -> ast.expr:
        """What these assign, or hand out, would escape the merging of SIMT threads' variables."""
        self.generic_visit(node)
        template = f"{HOOKS}.alone(VALUE)" if node.value else f"{HOOKS}.alone()"
        node.value = _expression(template, node, VALUE=node.value)
        return node

    visit_Yield = visit_NamedExpr

    def visit_Subscript(self, node: ast.Subscript | ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            node.value = _expression(f"{HOOKS}.target(VALUE)", node.value, VALUE=node.value)
        return node

    visit_Attribute = visit_Subscript

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AugAssign:
        self.generic_visit(node)
        if isinstance(node.value, ast.List | ast.ListComp):  # It changes a list in place.
            node.value = _expression(f"{HOOKS}.alone(VALUE)", node.value, VALUE=node.value)
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.Assert:
        node.test = _expression(f"{HOOKS}.holds(TEST)", node.test, TEST=self.visit(node.test))
        return node

    def visit_Expr(self, node: ast.Expr) -> Any:
        if self._outlined and _called_name(node.value) == "sync_threads":
            return _statements("yield", node)
        return self.generic_visit(node)

    def visit_With(self, node: ast.With) -> list[ast.stmt]:
        item, *others = node.items
        body = [ast.copy_location(ast.With(others, node.body), node)] if others else node.body
        state, names = self._fresh(), _assigned(body) - self._globals
        exports = "".join(self._export(node, name) for name in sorted(names))
        outline = _called_name(item.context_expr) == "func" and not self._outlined
        outline = outline and item.optional_vars is None and not _can_leave(body)
        parts: dict[str, Any] = {"REGION": self.visit(item.context_expr)}
        if outline:
            # A debugger sees only those of the kernel's variables that the body shares.
            debugged = "breakpoint" in map(_called_name, _own_nodes(body))
            template = self._outline(self._locals - self._globals if debugged else names)
        else:
            alias = "" if item.optional_vars is None else " as ALIAS"
            parts["ALIAS"] = item.optional_vars and self.visit(item.optional_vars)
            template = (
                f"{state} = REGION\nif {HOOKS}.enters({state}):\n    with {state}{alias}: BODY\n"
            )
        outer = self._enclosing, self._outlined
        if outline:
            self._enclosing, self._outlined = [], True
        parts["BODY"] = self._block(body)
        self._enclosing, self._outlined = outer
        return _statements(template + exports, node, **parts)

    def _outline(self, names: set[str]) -> str:
        """The body as a function, to run for each thread or once its pipe reaches it."""
        shared, outer = ", ".join(sorted(names)), ", ".join(sorted(self._globals))
        return (
            f"if False: {shared} = None\n" * bool(names)
            + "def _vec_func():\n"
            + f"    nonlocal {shared}\n" * bool(names)
            + f"    global {outer}\n    {HOOKS}.alone()\n" * bool(outer)
            + f"    BODY\n{HOOKS}.run_block(REGION, _vec_func)\n"
        )

    def _export(self, node: ast.With, name: str) -> str:
        """A constant made in a region can be read after it, even by a core that skips it."""
        later = (
            stored
            for line, stored, used in self._uses
            if used == name and line > (node.end_lineno or 0)
        )
        if next(later, True):
            return ""
        site = (self._filename, node.lineno, name)
        return (
            f"try: {HOOKS}.keep({site}, {name})\n"
            f"except NameError:\n    for {name} in {HOOKS}.recall({site}): pass\n"
        )

    def visit_Call(self, node: ast.Call) -> ast.Call:
        self.generic_visit(node)
        node.func = _expression(f"{HOOKS}.callee(FUNCTION)", node.func, FUNCTION=node.func)
        return node

    def _lazy(self, node: ast.expr, template: str, **parts: ast.expr) -> ast.expr:
        if any(isinstance(inner, ast.NamedExpr | ast.Yield) for inner in ast.walk(node)):
            return node
        return _expression(f"{HOOKS}.{template}", node, **parts)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        parts = {f"PART{place}": value for place, value in enumerate(node.values)}
        rest = ", ".join(f"lambda: {name}" for name in list(parts)[1:])
        return self._lazy(node, f"chain({isinstance(node.op, ast.Or)}, PART0, {rest})", **parts)

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        self.generic_visit(node)
        template = "select(TEST, lambda: FIRST, lambda: SECOND)"
        return self._lazy(node, template, TEST=node.test, FIRST=node.body, SECOND=node.orelse)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        if not isinstance(node.op, ast.Not):
            return node
        return _expression(f"{HOOKS}.negate(VALUE)", node, VALUE=node.operand)
