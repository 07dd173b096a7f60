"""Copies of the user's functions: rewritten, and cut loose from later changes to their globals."""

from __future__ import annotations
import __future__

import ast
import contextlib
import functools
import inspect
import linecache
import re
import site
import sysconfig
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from catlass_py._support.source import is_own_file
from catlass_py.tla.compiler.rewrite import HOOKS, Rewriter

_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), "<frozen")


def is_library(function: FunctionType) -> bool:
    return function.__code__.co_filename.startswith(_LIBRARIES)


def frozen(value: Any) -> Any:
    """One of the user's modules with the names that it has now, or anything else as it is."""
    path = vars(value).get("__file__") if type(value) is ModuleType else None
    if path is None or path.startswith(_LIBRARIES) or is_own_file(path):
        return value
    copy = ModuleType(value.__name__)
    vars(copy).update(vars(value))
    return copy


def _definition(code: CodeType, source: str) -> ast.FunctionDef | None:
    indented = source[:1].isspace()
    try:
        tree = ast.parse("if 1:\n" * indented + source)
    except SyntaxError:
        return None
    ast.increment_lineno(tree, code.co_firstlineno - 1 - indented)
    found = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    node = next(found, None)
    return node if node is not None and node.name == code.co_name else None


def _inner_code(code: CodeType) -> CodeType:
    return next(value for value in code.co_consts if isinstance(value, CodeType))


@functools.lru_cache(maxsize=512)
def _rewritten(code: CodeType, filename: str, source: str, owner: str, decorated: bool) -> CodeType:
    node = _definition(code, source)
    if node is None:
        return code
    node = Rewriter(node, filename, decorated=decorated).rewrite()
    node.name, node.decorator_list = "_rewritten", []
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    # Inside a function with these parameters, the same names are free variables again.
    # Inside a class of the same name, `self.__private` means the same attribute.
    module: Any = ast.parse(f"class {owner}:\n def outer({', '.join(code.co_freevars)}): pass")
    module.body[0].body[0].body = [node]
    compiled = compile(module, filename, "exec", __future__.annotations.compiler_flag, True)
    return _inner_code(_inner_code(_inner_code(compiled))).replace(co_name=code.co_name)


def _owner(function: FunctionType) -> str:
    """The innermost class round a function, or a name under which Python mangles nothing."""
    classes = re.findall(r"([^\W\d]\w*)\.(?!<locals>)", function.__qualname__)
    return classes[-1] if classes else "_"


def _source(function: FunctionType) -> str:
    code = function.__code__
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename, function.__globals__)[code.co_firstlineno - 1 :]
    return "".join(inspect.getblock(lines)) if lines and code.co_name != "<lambda>" else ""


def _copy_of(cell: CellType) -> CellType:
    with contextlib.suppress(ValueError):
        return CellType(frozen(cell.cell_contents))
    return CellType()


def _rebuilt(
    function: FunctionType, code: CodeType, names: dict[str, Any], cells: list[CellType]
) -> FunctionType:
    copy = FunctionType(code, names, function.__name__, function.__defaults__, tuple(cells))
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def converted(function: FunctionType, names: dict[str, Any], *, decorated: bool) -> FunctionType:
    """The function over the globals `names`, rewritten if its source can be read."""
    old = function.__code__
    code = _rewritten(old, old.co_filename, _source(function), _owner(function), decorated)
    cells = dict(zip(old.co_freevars, function.__closure__ or (), strict=True))
    cells.setdefault("__class__", CellType())
    return _rebuilt(function, code, names, [_copy_of(cells[name]) for name in code.co_freevars])


def detached(function: FunctionType, copies: dict[int, CellType] | None = None) -> FunctionType:
    """A closure over private copies of the variables that it sees now, and so too its helpers."""
    copies = {} if copies is None else copies
    for cell in function.__closure__ or ():
        if id(cell) not in copies:
            copy = copies[id(cell)] = _copy_of(cell)
            with contextlib.suppress(ValueError):
                inner = copy.cell_contents
                if type(inner) is FunctionType and HOOKS in inner.__globals__:
                    copy.cell_contents = detached(inner, copies)
                elif type(inner) is list:
                    copy.cell_contents = inner.copy()
    cells = [copies[id(cell)] for cell in function.__closure__ or ()]
    return _rebuilt(function, function.__code__, function.__globals__, cells)
