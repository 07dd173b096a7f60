"""What the compiler said of a user's header, cut down to their own lines."""

from __future__ import annotations

import re
from collections.abc import Callable

from catlass_py._support.source import SourceLine
from catlass_py.cpp.compiler import CompileError

_MESSAGE = re.compile(r"^(.+?):(\d+):(?:\d+:)? +(.*)$", re.MULTILINE)
_ERROR = re.compile(r"(?:fatal )?error: (.*)")
_LACKING = (
    re.compile(r"'(\w+)' (?:is not a member of|in namespace) '((?:AscendC|Catlass|tla)[\w:]*)'"),
    re.compile(r"named '(\w+)' in (?:namespace )?'((?:AscendC|Catlass|tla)[\w:]*)"),
)
_LACKING_MEMBER = re.compile(
    r"((?:AscendC|Catlass|tla)::[\w:]+)[^']*'\}? has no member named '(\w+)"
)
_UNLINKED = re.compile(r"undefined (?:reference to|symbol:) [`']?([^('\n]+)")
_FLOAT = re.compile(r"(?:Standin::)?Float<(?:Standin::)?Type::(B)?F16, [a-z ]+> ?")
_MOST_ERRORS, _LONGEST = 5, 300


def explained(error: CompileError, subject: str, is_users: Callable[[str], bool]) -> CompileError:
    """The same error, with each message at the user's line that led to it."""
    output = re.sub("[\u2018\u2019]", "'", error.output)
    output = _FLOAT.sub(lambda found: "bfloat16_t" if found[1] else "half", output)
    messages = [(SourceLine(x, int(n)), text) for x, n, text in _MESSAGE.findall(output)]
    errors: dict[SourceLine | None, str] = {}
    for index, (line, text) in enumerate(messages):
        if found := _ERROR.match(text):
            # g++ tells the way to an error before it, and clang after it.
            way = [x for x, said in messages[:index] if said.startswith("required from")][-3:]
            way += [x for x, said in messages[index:][:6] if "requested here" in said]
            place = next((x for x in (line, *way) if is_users(x.filename)), None)
            errors.setdefault(place, found[1][:_LONGEST])
    lines = [f"{place}: {text}" if place else text for place, text in errors.items()]
    lines = lines[:_MOST_ERRORS] or [
        f"{name} is called, but has no definition here." for name in set(_UNLINKED.findall(output))
    ]
    lacking = {f"{scope}::{name}" for each in _LACKING for name, scope in each.findall(output)}
    lacking |= {f"{scope}::{name}" for scope, name in _LACKING_MEMBER.findall(output)}
    if lacking:
        lines.append(f"The stand-in lacks {', '.join(sorted(lacking))}.")
    return CompileError(
        "\n  ".join([f"{subject} does not compile:", *(lines or [str(error)])]),
        output=error.output,
        line=next(filter(None, errors), None),
    )
