"""What `compare` and `tune` share: their options, the run over shapes, and the outputs."""

from __future__ import annotations

import argparse
import contextlib
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from catlass_py._support.extras import require
from catlass_py._support.figures import picture_format, write_picture
from catlass_py._support.files import replacing
from catlass_py._support.text import counted, format_table, printable
from catlass_py.cli.options import (
    add_chip,
    add_dtype,
    add_groups,
    add_include_dirs,
    add_layouts,
    add_list,
    add_settings,
    add_shape,
    is_own_scheduler,
    load_scheduler,
    warn_of_idle_includes,
)
from catlass_py.cli.profiles import find_files
from catlass_py.cli.reports import STDOUT, add_report, spare
from catlass_py.cli.shapes_table import Layer
from catlass_py.cli.sweep_jobs import Job, OwnSchedulers, read_jobs
from catlass_py.cli.sweep_kernel import add_kernel, kernel_files, with_kernel
from catlass_py.cli.user_code import files_of
from catlass_py.cost.evidence import warning_of
from catlass_py.device.arch import core_count
from catlass_py.errors import ArgumentError, CatlassError
from catlass_py.scheduler.base import ConfiguredScheduler
from catlass_py.scheduler.registry import as_scheduler
from catlass_py.tuning import Estimate, pictures
from catlass_py.tuning.ranking import Progress
from catlass_py.tuning.report import (
    as_record,
    certainty_record,
    format_csv,
    format_ranking,
    range_text,
    shortest_form,
    tile_text,
)
from catlass_py.tuning.trace import format_trace

_PICTURES = ("tile_map", "timeline", "chart")
_OUTPUTS = ("json", "csv", "trace", *_PICTURES)
_SHOWN_IF_GIVEN = ("out_dtype", "layout_a", "layout_b", "groups", "arch", "cores")


class Ranking(NamedTuple):
    """What is kept of a shape's estimates, each of which holds a row for every tile."""

    records: list[dict[str, Any]]
    winner: ConfiguredScheduler
    tile: str
    groups: tuple[int, ...] | None
    likely: str
    untimed: tuple[str, ...]
    """With `likely`: of the winner."""
    certainty: list[dict[str, Any]]
    """For each record, the columns that come last."""


class Result(NamedTuple):
    job: Job
    ranking: Ranking


def add_options(parser: argparse.ArgumentParser) -> None:
    add_shape(parser, required=False)
    add = parser.add_argument
    summary = "a profile, or columns M, N, K and perhaps name, count, options and parameters"
    add("--shapes", metavar="FILE.csv", help=summary)
    add("--encoding", help="of that file, such as gbk or shift_jis (default: detected)")
    add_dtype(parser)
    add_chip(parser)
    add_groups(parser)
    add_layouts(parser)
    summary = (
        "use only the named built-in schedulers, or add your own as FILE:CLASS, in Python or C++"
    )
    add_list(parser, "--scheduler", "SCHEDULER", summary)
    add_include_dirs(parser)
    add_settings(parser)
    add_kernel(parser)
    add_report(parser, "--json", "the estimates as JSON")
    add_report(parser, "--csv", "the estimates as CSV")
    add("--tile-map", metavar="FILE.png", help="draw the winner's tiles (also .svg, .pdf)")
    add("--timeline", metavar="FILE.png", help="draw the winner's cores over time")
    add("--chart", metavar="FILE.png", help="draw the ranking")
    add("--trace", metavar="FILE.json", help="save the winner's timeline for Perfetto")


def load_own_schedulers(args: argparse.Namespace) -> OwnSchedulers:
    warn_of_idle_includes(args, *args.scheduler)
    references = filter(is_own_scheduler, args.scheduler)
    return {reference: as_scheduler(load_scheduler(reference, args)) for reference in references}


def run_sweep(
    args: argparse.Namespace,
    own: OwnSchedulers,
    sweep: Callable[..., list[Estimate]],
    conclude: Callable[[Sequence[Result]], str],
    **more_outputs: Callable[[], str],
) -> int:
    """Rank every shape with `sweep`, and write what was asked for. `conclude` ends the table.

    `more_outputs` gives, by its flag, the text of any file that only this command writes.
    """
    jobs, outputs = with_kernel(args, read_jobs(args, own)), (*_OUTPUTS, *more_outputs)
    _check_outputs(args, outputs)
    known: dict[object, Ranking] = {}
    results = []
    with contextlib.ExitStack() as held_back:
        # Opened first, so that a bad path is refused before the work and not after it.
        streams = {
            name: held_back.enter_context(replacing(path))
            for name in outputs
            if (path := getattr(args, name)) not in (None, STDOUT)
        }
        with _progress_bar(len(jobs)) as progress_of:
            for place, job in enumerate(jobs):
                if job.key not in known:
                    with _naming_row(args.shapes, job.layer):
                        estimates = sweep(
                            shape=job.layer.shape,
                            schedulers=job.schedulers,
                            progress=progress_of(place),
                            **job.options,
                            **job.settings,
                        )
                    best = estimates[0]
                    winner = shortest_form(best), tile_text(best), _groups_of(best)
                    sure = range_text(best), best.outside_evidence
                    known[job.key] = Ranking(
                        list(map(as_record, estimates)),
                        *winner,
                        *sure,
                        list(map(certainty_record, estimates)),
                    )
                results.append(Result(job, known[job.key]))
        # `estimates` is the last shape's, and is shown only where that is the only shape.
        for name, stream in streams.items():
            if name in _PICTURES:
                kind = picture_format(getattr(args, name))
                write_picture(_draw(name, estimates), stream, kind)
            elif name in more_outputs:
                stream.write(more_outputs[name]().encode())
            elif name == "trace":
                stream.write(format_trace(estimates[0]).encode())
            else:
                # Excel reads a CSV file as UTF-8 only if it starts with the mark.
                text = _format(name, args, results)
                stream.write(text.encode("utf-8-sig" if name == "csv" else "utf-8"))
    if STDOUT in (args.json, args.csv):
        sys.stdout.write(_format("json" if args.json == STDOUT else "csv", args, results))
    else:
        print("\n\n".join(filter(None, [_describe(args, results, estimates), conclude(results)])))
    return 0


def _groups_of(best: Estimate) -> tuple[int, ...] | None:
    """As counts, whichever axis they divide."""
    shapes = best.schedule.shapes
    return best.schedule.groups if shapes is None else tuple(k for _, _, k in shapes)


def _check_outputs(args: argparse.Namespace, outputs: Sequence[str]) -> None:
    if args.json == args.csv == STDOUT:
        raise ArgumentError("Only one of --json and --csv can be printed: give the other a file.")
    paths = [getattr(args, name) for name in outputs]
    files = [Path(path).resolve() for path in paths if path not in (None, STDOUT)]
    if len(set(files)) < len(files):
        raise ArgumentError(f"Two outputs go to {max(files, key=files.count)}. Give each its own.")
    tables = find_files(args.shapes) if args.shapes else []
    sources = [args.arch, *tables, *files_of(*args.scheduler), *kernel_files(args)]
    for path in paths:
        if path not in (None, STDOUT):
            spare(path, sources)
    for name in ("trace", *_PICTURES):
        if (path := getattr(args, name)) is None:
            continue
        option = f"--{name.replace('_', '-')}"
        if args.shapes:
            raise ArgumentError(f"{option} shows one shape: use it with --shape.")
        if path == STDOUT:
            raise ArgumentError(f"{option} needs the name of a file.")
        if name in _PICTURES:
            picture_format(path)
            require("matplotlib", extra="plot", feature=option)


@contextlib.contextmanager
def _naming_row(filename: str | None, layer: Layer) -> Iterator[None]:
    try:
        yield
    except CatlassError as error:
        if filename:
            error.args = (f"{filename}, row {layer.row}: {error}",)
        raise


@contextlib.contextmanager
def _progress_bar(shapes: int) -> Iterator[Callable[[int], Progress | None]]:
    """Gives the `progress` function for each shape in turn. Only a terminal gets a bar."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich import console, progress

    columns = progress.TextColumn("{task.description}"), progress.BarColumn()
    screen = console.Console(stderr=True)
    with progress.Progress(*columns, console=screen, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("planning", total=shapes)

        def show(place: int, done: int, total: int) -> None:
            which = f"shape {place + 1} of {shapes}: " if shapes > 1 else ""
            label = f"{which}{done} of {total} candidates"
            bar.update(task, completed=place + done / total, description=label)

        yield lambda place: lambda done, total: show(place, done, total)


def _draw(name: str, estimates: list[Estimate]) -> Any:
    if name == "chart":
        return pictures.plot_comparison(estimates)
    return (pictures.plot_timeline if name == "timeline" else pictures.plot_tile_map)(estimates[0])


def _format(kind: str, args: argparse.Namespace, results: Sequence[Result]) -> str:
    records = [
        {
            **({"name": layer.name, "count": layer.repeats} if args.shapes else {}),
            **dict(zip("mnk", layer.shape, strict=True)),
            "dtype": options["dtype"],
            "arch": options["arch"].name,
            "cores": core_count(options["cores"], options["arch"]),
            **record,
            **{name: options[name] for name in ("layout_a", "layout_b", "out_dtype")},
            "groups": ranking.groups,
            "calibrated": bool(options["arch"].constants),
            **certainty,
        }
        for (layer, _, options, _), ranking in results
        for record, certainty in zip(ranking.records, ranking.certainty, strict=True)
    ]
    if kind == "csv":
        return format_csv(records)
    return json.dumps(records, indent=2, default=repr) + "\n"


def _describe(
    args: argparse.Namespace, results: Sequence[Result], estimates: list[Estimate]
) -> str:
    chips = "; ".join(dict.fromkeys(_chip_text(job) for job, _ in results))
    if args.shapes:
        return f"Estimated times on {chips}\n\n{_format_layers(results)}"
    job, groups = results[0].job, results[0].ranking.groups
    grouping = "" if groups is None else f" in {counted(len(groups), 'group')}"
    problem = f"{'x'.join(map(str, job.layer.shape))} {job.options['dtype']}{grouping}"
    problem += f" with {printable(args.epilogue)}" if args.epilogue else ""
    return f"Estimated times for {problem} on {chips}\n\n{format_ranking(estimates)}"


def _chip_text(job: Job) -> str:
    arch = job.options["arch"]
    cores = core_count(job.options["cores"], arch)
    chip = f"{arch.caption}, {counted(cores, 'core')}"
    if cores > arch.cores and "cores" not in arch.assumed:
        chip += f" (the real chip has {arch.cores})"
    return chip


def _format_layers(results: Sequence[Result]) -> str:
    given = {title for job, _ in results for title in job.layer.options}
    shown = ["dtype", *(title for title in _SHOWN_IF_GIVEN if title in given)]
    rows = []
    for (layer, _, options, _), (records, _, tile, groups, likely, *_) in results:
        name, *tied = dict.fromkeys(each["scheduler"] for each in records if each["rank"] == 1)
        winner = name, tile, f"{records[0]['time_us']:.1f}", records[0]["bound"]
        cells = {
            **options,
            "cores": core_count(options["cores"], options["arch"]),
            "groups": groups and counted(len(groups), "group"),
        }
        problem = *layer.shape, *(cells[title] or "" for title in shown)
        rows.append((layer.name, *problem, layer.repeats, *winner, likely, " ".join(tied)))
    best = ("best", "tile", "us", "bound", "likely us", "tied with")
    header = ("name", "M", "N", "K", *shown, "count", *best)
    total = sum(job.layer.repeats * ranking.records[0]["time_us"] for job, ranking in results)
    table = format_table(header, rows, right=("M", "N", "K", "cores", "count", "us"))
    if untimed := tuple(dict.fromkeys(part for _, each in results for part in each.untimed)):
        table += f"\n\n?: {warning_of(untimed)}"
    return f"{table}\n\nIn all, with the best for each shape: {total:.1f} us"
