"""Finds the class that a user names among those that their headers declare."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from catlass_py.errors import ArgumentError

_WORD = r"[A-Za-z_]\w*"
_NAME = re.compile(rf"\s*((?:::)?{_WORD}(?:::{_WORD})*)\s*(<[\w\s:,<>+*-]*>)?\s*", re.ASCII)
_LONGEST_NAME = 1000
_TOKEN = re.compile(
    r"""R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|\d[\w']*|\w+|::|\S""", re.DOTALL
)
_ATTRIBUTE = re.compile(r"\[ \[ .*? \] \] ?|(?:alignas|__attribute__) (?:\( )+[^()]*(?:\) ?)+")
_CLASS = re.compile(rf"(?:template < .* > )?(?:struct|class) ({_WORD})(?: final)?(?: : .*)? \{{")
_ALIAS = re.compile(
    rf"(?:template < .* > )?using ({_WORD}) = .*;|(?:typedef .*|using (?!namespace).* ::) (\w+) ;"
)
_NAMESPACE = re.compile(r'(?:inline )?namespace\b(.*)\{|extern "C(?:\+\+)?" \{')


class Declared(NamedTuple):
    name: str
    """With all its namespaces, as in `::Catlass::Gemm::Block::MySwizzle`."""
    file: str


def split_name(name: object) -> tuple[str, str]:
    """A class's name and its template arguments, if the text is nothing else."""
    match = isinstance(name, str) and len(name) <= _LONGEST_NAME and _NAME.fullmatch(name)
    if not match or not _is_one_list(match[2] or ""):
        raise ArgumentError(
            f"Expected the name of a C++ class, such as 'MyOp' or 'MySwizzle<3, 0>'; got {name!r}."
        )
    return match[1], " ".join((match[2] or "").split())


def _is_one_list(arguments: str) -> bool:
    depth = 0
    for position, character in enumerate(arguments, 1):
        depth += (character == "<") - (character == ">")
        if (depth == 0) != (position == len(arguments)):
            return False
    return True


def declared_in(pieces: Iterable[tuple[str, str]]) -> Iterator[Declared]:
    """The classes and aliases at namespace scope, in pieces of preprocessed text by file."""
    scopes: list[str] = []
    words: list[str] = []
    depth = 0
    for file, text in pieces:
        for token in (match[0] for match in _TOKEN.finditer(text)):
            if depth:
                depth += (token == "{") - (token == "}")
            elif token == "}":
                del scopes[-1:], words[:]
            elif token in "{;":
                statement, words = _ATTRIBUTE.sub("", " ".join([*words, token])), []
                if opened := _NAMESPACE.fullmatch(statement):
                    scopes.append((opened[1] or "").replace(" ", ""))
                    continue
                if found := _CLASS.fullmatch(statement) or _ALIAS.fullmatch(statement):
                    name = found[found.lastindex or 0]
                    yield Declared("::".join(["", *filter(None, scopes), name]), file)
                depth = int(token == "{")
            else:
                words.append(token)


def resolve(name: str, declared: Iterable[Declared], file: str) -> Declared:
    """The one class whose full name ends in `name`. Those of `file` itself come first."""
    known = {each.name: each for each in declared}
    matches = [each for each in known.values() if f"::{each.name}".endswith(f"::{name}")]
    matches = [each for each in matches if each.file == file] or matches
    matches = [each for each in matches if each.name == f"::{name}"] or matches
    if len(matches) > 1:
        choices = " or ".join(each.name[2:] for each in matches)
        raise ArgumentError(f"In {file}, {name} may be {choices}. Give its namespace.")
    if not matches:
        own = [each.name.rpartition("::")[2] for each in known.values() if each.file == file]
        near = difflib.get_close_matches(name.rpartition("::")[2], own, n=8, cutoff=0)
        hint = f" It has {', '.join(near)}." if near else ""
        raise ArgumentError(f"{file} defines no class {name}.{hint}", missing=name)
    return matches[0]
