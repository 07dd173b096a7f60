"""What `compare` and `tune` are asked to rank: each shape, with its own cells over the flags."""

from __future__ import annotations

import argparse
import contextlib
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from catlass_py._support.references import split_reference
from catlass_py._support.validate import did_you_mean, one_of, warn_unused
from catlass_py.cli.options import (
    is_own_scheduler,
    parse_extents,
    parse_settings,
    parse_shape,
    parse_value,
    warn_if_given,
)
from catlass_py.cli.shapes_table import Layer, Readers, read_shapes
from catlass_py.cli.tables import read_number
from catlass_py.device.arch import CHIPS, Arch, get_arch
from catlass_py.device.cube import Operands
from catlass_py.device.formats import as_format
from catlass_py.errors import ArgumentError
from catlass_py.scheduler.base import ConfiguredScheduler
from catlass_py.scheduler.problem import as_list_type
from catlass_py.scheduler.registry import SCHEDULERS, as_scheduler
from catlass_py.tuning.ranking import WORKLOAD_OPTIONS, built_in_schedulers, parameters_of
from catlass_py.tuning.workload import LAYOUTS

OwnSchedulers: TypeAlias = Mapping[str, ConfiguredScheduler]
"""The user's schedulers, by their `FILE:NAME`."""

_RESERVED = frozenset({*WORKLOAD_OPTIONS, "schedulers", "progress", "executor", "top"})
# `--csv` writes the settings under the second title.
_SETTINGS_COLUMNS = ("set", "params")
_LIKE_A_CHIP = re.compile(r"ascend|atlas|昇腾|(?<!\d)(?:9\d\d|310)|\.json$", re.IGNORECASE)
# The keywords that have both a flag and a column.
_OPTIONS: Readers = {
    "dtype": lambda text: Operands.of_one_type(text).type_name,
    "arch": get_arch,
    "cores": read_number,
    "groups": lambda text: parse_extents(re.sub("[;|]", ",", text), "groups"),
    "group_list_type": as_list_type,
    "layout_a": partial(one_of, "layout_a", known=LAYOUTS),
    "layout_b": partial(one_of, "layout_b", known=LAYOUTS),
    "out_dtype": lambda text: as_format(text).name,
    "top": read_number,
}


class Job(NamedTuple):
    """One call of `compare` or `tune`. `options` and `settings` are its other keywords."""

    layer: Layer
    schedulers: Sequence[ConfiguredScheduler]
    options: Mapping[str, Any]
    settings: Mapping[str, Any]

    @property
    def key(self) -> object:
        """The same for rows that ask the same."""
        return self.layer.shape, tuple(self.schedulers), repr((self.options, self.settings))


def read_jobs(args: argparse.Namespace, own: OwnSchedulers) -> list[Job]:
    flags = {name: _read_flag(name, vars(args)[name]) for name in _OPTIONS if name in args}
    settings = parse_settings(args.set, _RESERVED)
    named = {text: as_scheduler(text) for text in args.scheduler if text not in own}
    jobs = []
    for layer in _layers(args, own):
        options = {name: layer.options.get(name, value) for name, value in flags.items()}
        if options["arch"] is CHIPS[flags["arch"].name]:
            options["arch"] = flags["arch"]  # A row that names the calibrated chip means it.
        if "hf32" in layer.options:  # Only a profile says so.
            options["hf32"] = True
        usual = named.values() or built_in_schedulers(grouped=options["groups"] is not None)
        schedulers = layer.options.get("scheduler") or [*map(as_scheduler, usual), *own.values()]
        jobs.append(Job(layer, schedulers, options, settings | _settings_in(layer)))
    if args.shapes:
        _warn_of_overridden(args, jobs, flags, settings, {**named, **own})
    if args.group_axis.lower() == "m":
        _warn_of_lone_group(jobs)
    return _without_idle_keywords(jobs)


def _read_flag(name: str, value: object) -> Any:
    if isinstance(value, list):
        value = " ".join(value)
    return _OPTIONS[name](value) if isinstance(value, str) else value


def _layers(args: argparse.Namespace, own: OwnSchedulers) -> list[Layer]:
    if (args.shape is None) == (args.shapes is None):
        raise ArgumentError("Give either --shape M,N,K or --shapes FILE.csv.")
    if args.shape is not None:
        warn_if_given(args, "encoding", "it is that of the file of --shapes.")
        return [Layer("", parse_shape(args.shape))]
    parameters = parameters_of([*map(as_scheduler, SCHEDULERS), *own.values()])
    readers: Readers = {
        **{name: _read_setting for name in parameters if name not in _RESERVED},
        **{name: read for name, read in _OPTIONS.items() if name in args},
        "arch": _read_arch,
        **dict.fromkeys(_SETTINGS_COLUMNS, _read_settings),
        "scheduler": partial(_read_schedulers, own),
    }
    return read_shapes(args.shapes, readers, args.encoding)


def _read_setting(cell: str) -> Any:
    with contextlib.suppress(ArgumentError):
        return read_number(cell)
    return parse_value(cell)


def _read_arch(cell: str) -> Arch | None:
    """None for a cell such as `llama`, since a model has an `arch` too."""
    try:
        return get_arch(cell)
    except ArgumentError:
        if _LIKE_A_CHIP.search(cell):
            raise
        return None


def _read_settings(cell: str) -> dict[str, Any] | None:
    """None for a cell such as `7B`, since a model has `params` too."""
    entries = re.split(r"[\s,;|]+(?=\w+\s*=)", cell)
    return parse_settings(entries, _RESERVED) if "=" in cell else None


def _read_schedulers(own: OwnSchedulers, cell: str) -> list[ConfiguredScheduler] | None:
    """None for a cell such as `cosine`, since training has a `scheduler` too."""
    known = {each.name: each for each in own.values() if each.name not in SCHEDULERS}
    known |= {split_reference(text)[1]: each for text, each in own.items()} | dict(own)
    # Commas and spaces part the names, except among a C++ template's arguments.
    known = {"".join(name.split()): each for name, each in known.items()}
    names = [""]
    for part in re.split(r"([\s,;|]+)", cell):
        if names[-1].count("<") > names[-1].count(">"):
            names[-1] += "".join(part.split())
        elif part.strip(" \t\n,;|").strip():
            names.append(part)
    names = names[1:] or [cell]
    for name in names:
        if name not in known and is_own_scheduler(name):
            raise ArgumentError(f"a table runs no code by itself. Add --scheduler {name}.")
    try:
        return [known.get(name) or as_scheduler(name) for name in names]
    except ArgumentError:
        if any(did_you_mean(name, [*SCHEDULERS, *known]) for name in names):
            raise
        return None


def _settings_in(layer: Layer) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for title, cell in layer.options.items():
        if title in _OPTIONS or title in ("scheduler", "hf32"):
            continue
        for name, value in cell.items() if title in _SETTINGS_COLUMNS else [(title, cell)]:
            if settings.setdefault(name, value) != value:
                raise ArgumentError(
                    f"Row {layer.row} gives {name} as both {settings[name]} and {value}.",
                    row=layer.row,
                )
    return settings


def _warn_of_overridden(
    args: argparse.Namespace,
    jobs: Sequence[Job],
    flags: Mapping[str, Any],
    settings: Mapping[str, Any],
    schedulers: Mapping[str, ConfiguredScheduler],
) -> None:
    why = "every row of the table gives another."
    for name, value in flags.items():
        if all(job.options[name] != value for job in jobs):
            warn_if_given(args, name, why)
    for name, value in settings.items():
        if all(job.settings[name] != value for job in jobs):
            warn_unused(f"--set {name}={value}", why)
    for text, scheduler in schedulers.items():
        if all(scheduler not in job.schedulers for job in jobs):
            warn_unused(f"--scheduler {text}", why)


def _warn_of_lone_group(jobs: Iterable[Job]) -> None:
    """`8` is easily written for eight experts, and then prices a far smaller problem."""
    for layer, _, options, _ in jobs:
        groups, m = options["groups"], layer.shape[0]
        if groups is not None and sum(groups) < m and len(groups) < 2:
            place = f" in row {layer.row}" if layer.row else ""
            warn_unused(
                f"M = {m}{place}",
                f"groups lists the rows of each expert, and these add up to {sum(groups)}.",
            )
            return


def _without_idle_keywords(jobs: Sequence[Job]) -> list[Job]:
    """A keyword that serves some rows is kept from the others.

    A flag that serves none is passed on, for the library to say so.
    """
    has_groups = any(job.options["groups"] is not None for job in jobs)
    served = {name for job in jobs for name in job.settings.keys() & parameters_of(job.schedulers)}
    idle_rows: dict[str, list[int]] = {}
    kept = []
    for job in jobs:
        options, settings = dict(job.options), dict(job.settings)
        if has_groups and options["groups"] is None:
            options["group_list_type"] = "count"
        for name in sorted(settings.keys() - parameters_of(job.schedulers)):
            if name in served or name in job.layer.options:
                del settings[name]
                if name in _settings_in(job.layer):
                    idle_rows.setdefault(name, []).append(job.layer.row)
        kept.append(job._replace(options=options, settings=settings))
    for name, (first, *others) in idle_rows.items():
        more = f" and {len(others)} more" if others else ""
        warn_unused(f"{name} in row {first}{more}", "no scheduler there has it.")
    return kept
