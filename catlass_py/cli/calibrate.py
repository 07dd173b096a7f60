"""`catlass-py calibrate`: fit the cost model to profiles of the user's chip."""

from __future__ import annotations

import argparse
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence

import attrs
import numpy as np

from catlass_py._support.files import replacing
from catlass_py._support.text import counted, format_table, printable, shortened
from catlass_py._support.validate import one_of, warn_unused
from catlass_py.cli.options import (
    add_dtype,
    add_groups,
    add_layouts,
    add_list,
    add_settings,
    add_shape,
    warn_if_given,
)
from catlass_py.cli.profile_rows import NO_SHAPE, Unusable
from catlass_py.cli.profiles import (
    Launch,
    describe_skipped,
    find_files,
    guesses,
    pipes_of,
    read_profiles,
)
from catlass_py.cli.reports import spare, tell
from catlass_py.cli.sweep_jobs import Job, read_jobs
from catlass_py.cli.tables import naming
from catlass_py.cost.calibration import named_constants
from catlass_py.device.arch import CHIPS, Arch, core_count, get_arch
from catlass_py.device.calibration_file import CalibrationFile, is_calibration, read_calibration
from catlass_py.device.cube import Operands
from catlass_py.errors import ArgumentError
from catlass_py.scheduler.problem import group_counts
from catlass_py.tuning.kernels import Kernel, from_record
from catlass_py.tuning.learning import Lesson, learn, observe
from catlass_py.tuning.workload import LAYOUTS

_SPLITTING = ("split_k", "stream_k")
_MOST_APART = 1.5
"""Two times further apart are not of the same work."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    summary = (
        "results of mstuner_catlass, folders of msprof, op_summary or kernel_details files, "
        "or an earlier calibration"
    )
    add("files", nargs="+", metavar="FILE", help=summary)
    add("--arch", help="the chip that ran them, such as 910B3")
    add("--cores", type=int, help="its cube cores, where a file does not say (default: all)")
    summary = "where to write the result (default: calibration.json)"
    add("-o", "--out", default="calibration.json", metavar="FILE.json", help=summary)
    add("--encoding", help="of the files, such as gbk (default: detected)")
    parser = parser.add_argument_group("what `msprof op` does not record")  # type: ignore[assignment]
    add_shape(parser, required=False)
    summary = "a table as for compare, in which name is a kernel's name or folder"
    parser.add_argument("--shapes", metavar="FILE.csv", help=summary)
    add_dtype(parser)
    add_groups(parser)
    add_layouts(parser)
    add_list(parser, "--scheduler", "NAME", "a built-in (default with --set: identity_swizzle)")
    add_settings(parser)


def run(args: argparse.Namespace) -> int:
    if not is_calibration(args.out):
        raise ArgumentError(f"--arch knows a calibration by its ending: name it {args.out}.json.")
    earlier = {path: read_calibration(path) for path in args.files if is_calibration(path)}
    arch, profiles = _chip(args, earlier), [path for path in args.files if path not in earlier]
    read = [each for path in args.files for each in find_files(path)]
    spare(args.out, [*read, *filter(None, [args.shapes, args.arch])])
    # Opened first, so that a bad path is refused before the work and not after it.
    with replacing(args.out) as stream:
        times, skipped = _read_timings(args, profiles, arch)
        for path, stored in earlier.items():
            with naming(path):
                for kernel, time_us in map(from_record, stored.timings):
                    times[kernel].append(time_us)
        medians = {kernel: statistics.median(each) for kernel, each in times.items()}
        observed, refused = observe(medians, arch)
        for kernel, why in refused.items():
            skipped[why] += len(times[kernel])
        if not observed:
            cause = describe_skipped(skipped) or "The files hold no rows."
            raise ArgumentError(f"There is nothing to fit, so nothing was written. {cause}")
        lesson = learn(observed, arch)
        chip = lesson.arch
        if not lesson.is_gain:
            chip = attrs.evolve(chip, clock_mhz=arch.clock_mhz, constants=chip.baseline)
        records = [kernel.as_record(time_us) for kernel, time_us in lesson.timings.items()]
        saved = CalibrationFile(chip.name, chip.clock_mhz, chip.constants, chip.baseline, records)
        stream.write(str(saved).encode())
    used = sum(len(times[kernel]) for kernel in observed)
    ending = printable(f"Wrote {args.out}. Use it as --arch {args.out}.")
    parts = _rows_text(lesson, used, skipped), _errors_text(lesson), _changes_text(chip, arch)
    print("\n\n".join(filter(None, [*parts, ending])))
    return 0


def _chip(args: argparse.Namespace, earlier: dict[str, CalibrationFile]) -> Arch:
    """Without any earlier fit, so that every calibration starts from the same constants."""
    named = [*filter(None, [args.arch]), *earlier]
    names = list(dict.fromkeys(get_arch(each).name for each in named))
    if not names:
        raise ArgumentError("Profiles do not record the chip. Name it, as in --arch 910B3.")
    if len(names) > 1:
        raise ArgumentError(
            f"A calibration is of one chip, but these are of {' and '.join(names)}."
        )
    return CHIPS[names[0]]


def _read_timings(
    args: argparse.Namespace, paths: Sequence[str], arch: Arch
) -> tuple[defaultdict[Kernel, list[float]], Counter[str]]:
    cores = core_count(args.cores, arch)
    layouts = {name: one_of(name, vars(args)[name], LAYOUTS) for name in ("layout_a", "layout_b")}
    profile = read_profiles(paths, args.encoding)
    jobs = _jobs(args, arch, [each for each in profile.launches if not (each.kernel or each.flaw)])
    times: defaultdict[Kernel, list[float]] = defaultdict(list)
    skipped = profile.skipped
    for launch in profile.launches:
        measured = [time for time in launch.times if time]
        try:
            if launch.flaw:
                raise Unusable(launch.flaw)
            kernel = launch.kernel or _described(launch, jobs, arch, args.encoding)
            if launch.kernel is None and (launch.blocks or 0) > cores:
                raise Unusable(f"Block Dim is above the chip's {cores} cores")
        except Unusable as reason:
            skipped[str(reason)] += len(launch.times)
            continue
        skipped["the time is zero or no number"] += len(launch.times) - len(measured)
        # The vendor's kernels may leave cores idle by their own choice of tile, which is not ours.
        blocks = None if launch.kernel else launch.blocks
        unknown = {name: value for name, value in layouts.items() if not getattr(kernel, name)}
        kernel = attrs.evolve(kernel, cores=blocks or kernel.cores or args.cores, **unknown)  # type: ignore[arg-type]
        if measured:
            times[kernel] += measured
    for guess in guesses([launch for launch in profile.launches if not launch.flaw]):
        tell(guess)
    return times, +skipped


def _jobs(args: argparse.Namespace, arch: Arch, launches: Sequence[Launch]) -> list[Job]:
    """What the user says of the kernels whose profile has no shape."""
    if not launches or (args.shape is None and args.shapes is None):
        why = "it describes a kernel of `msprof op`, together with --shape or --shapes."
        for name in ("shape", "shapes", "dtype", "out_dtype", "groups"):
            warn_if_given(args, name, why)
        for name in filter(vars(args).get, ("scheduler", "set")):
            warn_unused(f"--{name}", why)
        return []
    medians = [statistics.median(each) for x in launches if (each := list(filter(None, x.times)))]
    is_one = max(medians, default=0) <= _MOST_APART * min(medians, default=0)
    if args.shape and not (is_one and len({launch.name for launch in launches}) == 1):
        raise ArgumentError(
            "--shape describes one kernel, but the profiles differ in name or far in time. Give "
            "--shapes a table with the columns name (of the kernel or its folder), M, N and K."
        )
    given = vars(args) | {
        "arch": arch.name,
        "group_axis": "m",
        "encoding": args.shapes and args.encoding,
    }
    return read_jobs(argparse.Namespace(**given | {"given": args.given - {"encoding"}}), {})


def _described(launch: Launch, jobs: Sequence[Job], arch: Arch, encoding: str | None) -> Kernel:
    folders = {each.name for each in launch.path.resolve().parents} - {""}
    kernel_names = {launch.name, launch.name.removesuffix("_mix_aic")}
    fitting = next(
        filter(
            None,
            (
                [job for job in jobs if job.layer.name in names]
                for names in (folders, kernel_names, {""})
            ),
        ),
        None,
    )
    if fitting is None:
        raise Unusable(f"{NO_SHAPE}: give it with --shape, or by name with --shapes")
    if len({job.key for job in fitting}) > 1:
        first, second, *_ = (job.layer.row for job in fitting)
        raise ArgumentError(f"Rows {first} and {second} of --shapes both describe {launch.path}.")
    job, pipes = fitting[0], pipes_of(launch, encoding)
    options, scheduler = job.options, "identity_swizzle" if job.settings else None
    if len(job.schedulers) == 1:
        scheduler = job.schedulers[0].name
    is_explained = scheduler in _SPLITTING or Operands.of_one_type(options["dtype"]).a.is_integer
    has_epilogue = launch.has_vector_cores and not is_explained
    if has_epilogue and pipes.is_vector_bound:
        raise Unusable("an epilogue that is not recorded takes much of the time")
    groups = options["groups"]
    kernel = Kernel(
        shape=job.layer.shape,
        groups=groups and group_counts(groups, options["group_list_type"], job.layer.shape[0]),
        epilogue="copy" if has_epilogue else None,
        scheduler=scheduler,
        params=job.settings,
        **{name: options[name] for name in ("dtype", "out_dtype", "layout_a", "layout_b", "cores")},
    )
    if pipes.cube_us:
        _check_shape(launch, kernel, pipes.cube_us, arch)
    return kernel


def _check_shape(launch: Launch, kernel: Kernel, cube_us: float, arch: Arch) -> None:
    """The cube's rate is known, so its counter tells of a shape or type that was mistyped."""
    operands, cores = Operands.of_one_type(kernel.dtype), launch.blocks or arch.cores
    operands.check(arch)
    least_us = math.prod(kernel.shape) / (operands.macs_per_cycle(arch) * arch.clock_mhz * cores)
    if least_us > _MOST_APART * cube_us:
        tell(
            f"{launch.path}: the cube worked for {cube_us:.1f} us, but that shape and type need "
            f"{least_us:.1f}. Check them."
        )


def _rows_text(lesson: Lesson, used: int, skipped: Counter[str]) -> str:
    shapes = len({kernel.shape for kernel in lesson.timings})
    opening = (
        f"Used {used} of {counted(used + skipped.total(), 'row')}: "
        f"{counted(len(lesson.timings), 'kernel')} of {counted(shapes, 'shape')} on {lesson.arch}."
    )
    rows = [(count, shortened(why, 200)) for why, count in skipped.most_common()]
    table = format_table(("rows", "not used because"), rows, right=("rows",))
    return f"{opening}\n\n{table}" if rows else opening


def _errors_text(lesson: Lesson) -> str:
    if lesson.after is None:
        return (
            f"The error was {lesson.before[0]:.1%}. One kernel leaves none to check the fit on, "
            "so the constants move only a little."
        )
    rows = [
        (name, *(f"{x:.1%}" for x in (np.median(errors), np.percentile(errors, 90), errors.mean())))
        for name, errors in (("before", lesson.before), ("after", lesson.after))
    ]
    figures = ("median", "90th percentile", "mean")
    text = format_table((f"error on {lesson.left_out}s left out", *figures), rows, right=figures)
    if not lesson.is_gain:
        return f"{text}\n\nThe fit does no better there, so the file keeps the built-in constants."
    if lesson.left_out == "kernel":
        return f"{text}\n\nThere are too few shapes to leave any out: others will gain less."
    return text


def _changes_text(chip: Arch, stock: Arch) -> str:
    before = {"clock_mhz": stock.clock_mhz, **named_constants(stock)}
    rows = [
        (name, f"{before[name]:.4g}", f"{value:.4g}")
        for name, value in (("clock_mhz", chip.clock_mhz), *chip.constants)
        if abs(value / before[name] - 1) >= 0.01
    ]
    header = ("constant", "built in", "fitted")
    return format_table(header, rows, right=header[1:]) if rows else ""
