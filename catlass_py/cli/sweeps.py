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
from catlass_py._support.files import replacing
from catlass_py._support.text import counted, format_table
from catlass_py.cli.options import (
    add_chip,
    add_dtype,
    add_list,
    add_settings,
    add_shape,
    is_own_scheduler,
    load_scheduler,
    parse_extents,
    parse_settings,
    parse_shape,
)
from catlass_py.cli.reports import STDOUT, add_report, spare
from catlass_py.cli.shapes_table import Layer, read_shapes
from catlass_py.cli.user_code import files_of
from catlass_py.device.arch import core_count, get_arch
from catlass_py.device.cube import Operands
from catlass_py.errors import ArgumentError, CatlassError
from catlass_py.scheduler.configured import ConfiguredScheduler
from catlass_py.scheduler.registry import as_scheduler
from catlass_py.tuning import Estimate, pictures
from catlass_py.tuning.ranking import WORKLOAD_OPTIONS, Progress, built_in_schedulers
from catlass_py.tuning.report import as_record, format_csv, format_ranking, shortest_form, tile_text
from catlass_py.tuning.trace import format_trace

_PICTURES = ("tile_map", "timeline", "chart")
_OUTPUTS = ("json", "csv", "trace", *_PICTURES)


class Ranking(NamedTuple):
    """What is kept of a shape's estimates, each of which holds a row for every tile."""

    records: list[dict[str, Any]]
    winner: ConfiguredScheduler
    tile: str


class Result(NamedTuple):
    layer: Layer
    ranking: Ranking


def add_options(parser: argparse.ArgumentParser) -> None:
    add_shape(parser, required=False)
    add = parser.add_argument
    add("--shapes", metavar="FILE.csv", help="columns M, N, K, and perhaps name, dtype, count")
    add_dtype(parser)
    add_chip(parser)
    add("--groups", nargs="+", metavar="ROWS", help="the rows of each expert, as in 300,0,212")
    add("--group-list-type", default="count", metavar="TYPE", help="count (default) or cumsum")
    for operand in "ab":
        add(
            f"--layout-{operand}", default="row", metavar="LAYOUT", help="row (default), column, nz"
        )
    add(
        "--out-dtype",
        metavar="DTYPE",
        help="type of C (default: float32, or float16 from 8 bits or fewer)",
    )
    summary = "use only the named built-in schedulers, or add your own as FILE.py:CLASS"
    add_list(parser, "--scheduler", "SCHEDULER", summary)
    add_settings(parser)
    add_report(parser, "--json", "the estimates as JSON")
    add_report(parser, "--csv", "the estimates as CSV")
    add("--tile-map", metavar="FILE.png", help="draw the winner's tiles (also .svg, .pdf)")
    add("--timeline", metavar="FILE.png", help="draw the winner's cores over time")
    add("--chart", metavar="FILE.png", help="draw the ranking")
    add("--trace", metavar="FILE.json", help="save the winner's timeline for Perfetto")


def load_own_schedulers(args: argparse.Namespace) -> dict[str, ConfiguredScheduler]:
    """The user's schedulers, by their `FILE.py:NAME`."""
    references = filter(is_own_scheduler, args.scheduler)
    return {reference: as_scheduler(load_scheduler(reference)) for reference in references}


def run_sweep(
    args: argparse.Namespace,
    own: dict[str, ConfiguredScheduler],
    sweep: Callable[..., list[Estimate]],
    conclude: Callable[[Sequence[Result]], str],
) -> int:
    """Rank every shape with `sweep`, and write what was asked for. `conclude` ends the table."""
    layers, options = _layers(args), _options(args)
    _check_outputs(args)
    named = [text for text in args.scheduler if text not in own]
    schedulers = [*(named or built_in_schedulers(grouped=bool(args.groups))), *own.values()]
    known: dict[object, Ranking] = {}
    results = []
    with contextlib.ExitStack() as held_back:
        # Opened first, so that a bad path is refused before the work and not after it.
        streams = {
            name: held_back.enter_context(replacing(path))
            for name in _OUTPUTS
            if (path := getattr(args, name)) not in (None, STDOUT)
        }
        with _progress_bar(len(layers)) as progress_of:
            for place, layer in enumerate(layers):
                key = shape, dtype = layer.shape, layer.dtype
                if key not in known:
                    with _naming_row(args.shapes, layer):
                        estimates = sweep(
                            shape=shape,
                            dtype=dtype,
                            schedulers=schedulers,
                            progress=progress_of(place),
                            **options,
                        )
                    winner = shortest_form(estimates[0]), tile_text(estimates[0])
                    known[key] = Ranking(list(map(as_record, estimates)), *winner)
                results.append(Result(layer, known[key]))
        # `estimates` is the last shape's, and is shown only where that is the only shape.
        for name, stream in streams.items():
            if name in _PICTURES:
                kind = pictures.picture_format(getattr(args, name))
                pictures.write_picture(_draw(name, estimates), stream, kind)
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


def _layers(args: argparse.Namespace) -> list[Layer]:
    if (args.shape is None) == (args.shapes is None):
        raise ArgumentError("Give either --shape M,N,K or --shapes FILE.csv.")
    dtype = Operands.of_one_type(args.dtype).type_name
    layers = (
        read_shapes(args.shapes) if args.shape is None else [Layer("", parse_shape(args.shape))]
    )
    return [layer._replace(dtype=layer.dtype or dtype) for layer in layers]


def _options(args: argparse.Namespace) -> dict[str, Any]:
    options = {
        "arch": get_arch(args.arch),
        "cores": args.cores,
        "groups": parse_extents(args.groups, "groups") if args.groups else None,
        "group_list_type": args.group_list_type,
        "layout_a": args.layout_a,
        "layout_b": args.layout_b,
        "out_dtype": args.out_dtype,
    }
    reserved = {*WORKLOAD_OPTIONS, "schedulers", "progress", "executor", "top"}
    return options | parse_settings(args.set, reserved)


def _check_outputs(args: argparse.Namespace) -> None:
    if args.json == args.csv == STDOUT:
        raise ArgumentError("Only one of --json and --csv can be printed: give the other a file.")
    paths = [getattr(args, name) for name in _OUTPUTS]
    files = [Path(path).resolve() for path in paths if path not in (None, STDOUT)]
    if len(set(files)) < len(files):
        raise ArgumentError(f"Two outputs go to {max(files, key=files.count)}. Give each its own.")
    sources = [*filter(None, [args.shapes]), *files_of(*args.scheduler)]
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
            pictures.picture_format(path)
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
    arch = get_arch(args.arch)
    records = [
        {
            **({"name": layer.name, "count": layer.repeats} if args.shapes else {}),
            **dict(zip("mnk", layer.shape, strict=True)),
            "dtype": layer.dtype,
            "arch": arch.name,
            "cores": core_count(args.cores, arch),
            **record,
        }
        for layer, ranking in results
        for record in ranking.records
    ]
    if kind == "csv":
        return format_csv(records)
    return json.dumps(records, indent=2, default=repr) + "\n"


def _describe(
    args: argparse.Namespace, results: Sequence[Result], estimates: list[Estimate]
) -> str:
    arch, cores = get_arch(args.arch), estimates[0].schedule.cores
    chip = f"{arch.caption}, {counted(cores, 'core')}"
    if cores > arch.cores and "cores" not in arch.assumed:
        chip += f" (the real chip has {arch.cores})"
    if args.shapes:
        return f"Estimated times on {chip}\n\n{_format_layers(results)}"
    layer, groups = results[0].layer, estimates[0].schedule.groups
    grouping = "" if groups is None else f" in {counted(len(groups), 'group')}"
    problem = f"{'x'.join(map(str, layer.shape))} {layer.dtype}{grouping}"
    return f"Estimated times for {problem} on {chip}\n\n{format_ranking(estimates)}"


def _format_layers(results: Sequence[Result]) -> str:
    rows = []
    for layer, (records, _, tile) in results:
        name, *tied = dict.fromkeys(each["scheduler"] for each in records if each["rank"] == 1)
        winner = name, tile, f"{records[0]['time_us']:.1f}", records[0]["bound"], " ".join(tied)
        rows.append((layer.name, *layer.shape, layer.dtype, layer.repeats, *winner))
    header = ("name", "M", "N", "K", "dtype", "count", "best", "tile", "us", "bound", "tied with")
    total = sum(layer.repeats * ranking.records[0]["time_us"] for layer, ranking in results)
    table = format_table(header, rows, right=("M", "N", "K", "count", "us"))
    return f"{table}\n\nIn all, with the best for each shape: {total:.1f} us"
