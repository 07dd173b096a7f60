"""How kernels are run and how hard they are judged."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import attrs

from catlass_py._support.limits import MAX_CORES
from catlass_py._support.validate import whole_number
from catlass_py.errors import Finding

DEFAULT_CORES = 4


def _ignore(findings: Sequence[Finding]) -> None:
    pass


@attrs.frozen(kw_only=True)
class Settings:
    check: bool = True
    seed: int | None = None
    strict: bool = True
    cores: int = DEFAULT_CORES
    on_findings: Callable[[Sequence[Finding]], object] = _ignore

    def __attrs_post_init__(self) -> None:
        whole_number("cores", self.cores, least=1, most=MAX_CORES)
        if self.seed is not None:
            whole_number("seed", self.seed)

    def changed(self, **changes: Any) -> Settings:
        """A copy with those of `changes` that are not None."""
        return attrs.evolve(self, **{k: v for k, v in changes.items() if v is not None})


VARIABLE = "CATLASS_PY_TLA_RUN"
"""Holds the options of `catlass-py tla run` as JSON, so threads and child processes share them."""
_SETTINGS: ContextVar[Settings | None] = ContextVar("tla_settings", default=None)


@functools.lru_cache(maxsize=1)
def _of_the_run(text: str) -> Settings:
    options = json.loads(text)
    listed: set[Finding] = set()

    def list_notes(findings: Sequence[Finding]) -> None:
        for finding in findings:
            if finding.severity == "note" and finding not in listed:
                listed.add(finding)
                print(finding, file=sys.stderr)

    return Settings(on_findings=list_notes if options.pop("notes", False) else _ignore, **options)


def current_settings() -> Settings:
    return _SETTINGS.get() or _of_the_run(os.environ.get(VARIABLE) or "{}")


def share(options: Mapping[str, Any]) -> None:
    """Make `options` the defaults of this process and of its children."""
    text = json.dumps(options)
    _of_the_run(text)  # Refuses bad values.
    os.environ[VARIABLE] = text


@contextlib.contextmanager
def settings(
    *,
    check: bool | None = None,
    seed: int | None = None,
    strict: bool | None = None,
    cores: int | None = None,
    on_findings: Callable[[Sequence[Finding]], object] | None = None,
) -> Iterator[None]:
    """Change how kernels compile and run inside a `with` block.

    `check=False` skips the search for races and for never-written data. A `seed` shuffles the
    order of cores and pipes. `strict=False` turns into warnings the broken rules whose meaning is
    clear all the same. `cores` is what `get_aicore_num` reports. `on_findings` is called with the
    findings of each launch.
    """
    changed = current_settings().changed(
        check=check, seed=seed, strict=strict, cores=cores, on_findings=on_findings
    )
    token = _SETTINGS.set(changed)
    try:
        yield
    finally:
        _SETTINGS.reset(token)
