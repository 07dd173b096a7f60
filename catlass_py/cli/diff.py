"""`catlass-py diff`: a device's dumps against the goldens that `run` wrote."""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from pathlib import Path

from catlass_py._support.text import printable
from catlass_py._support.validate import warn_unused
from catlass_py.cli import options
from catlass_py.cli.dumps import read_dumps
from catlass_py.cli.recall import add_recall_arguments, recall
from catlass_py.cli.reports import spare, tell
from catlass_py.cli.user_code import describe_user_error
from catlass_py.device.formats import Array
from catlass_py.errors import ArgumentError, CatlassError
from catlass_py.testing.diagnosis import diagnose
from catlass_py.testing.diagnosis.report import Diagnosis
from catlass_py.testing.goldens.manifest import MANIFEST, Manifest, bare_manifest, read_manifest
from catlass_py.testing.goldens.verdicts import Recalled, ratio_verdicts, verdict_on

_MISMATCH = 1
_ONLY_ROUNDING = "No fault shows: the order of sums and rounding can explain every difference."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="FOLDER", help="what catlass-py run wrote")
    add("dumps", nargs="+", metavar="DUMP", help="a file for each output, or a folder of results")
    add("--output", metavar="NAME", help="the one output that the dump holds, by name or number")
    add(
        "--ratio",
        nargs="?",
        const=1,
        type=int,
        choices=range(3),
        metavar="LEVEL",
        help="judge floats by the vendor's ratio test, at level 0, 1 (default) or 2",
    )
    add("--plot", metavar="FILE", help="draw the error map with the tile grid: .png, .svg or .pdf")
    options.add_shape(parser, required=False)
    add("--dtype", help=f"with --shape, for a folder that has no {MANIFEST}: the golden's type")
    add_recall_arguments(parser)


def run(args: argparse.Namespace) -> int:
    manifest = _manifest(args)
    dumps = read_dumps(manifest, args.dumps, args.output)
    if args.plot is not None:
        spare(args.plot, args.dumps)
    verdicts = {index: verdict_on(manifest, dumps, index) for index in sorted(dumps)}
    call = diagnosis = None
    if args.ratio is not None:
        call = recall(manifest, args)
        verdicts |= (judged := ratio_verdicts(manifest, call, dumps, args.ratio))
        if not judged:
            warn_unused("--ratio", "it is for floats, and no dump holds any.")
    is_wrong = not all(each.matches for each in verdicts.values())
    if is_wrong or args.plot is not None:
        diagnosis = _diagnosis(manifest, dumps, call, args)
    if diagnosis and args.plot is not None:
        diagnosis.plot(args.plot)
    for index, (matches, detail) in verdicts.items():
        file = printable(manifest.goldens[index].file)
        verb = "matches" if matches else "differs from"
        print(f"The dump {verb} {file}{f': {detail}' if detail else '.'}")
    if diagnosis and is_wrong:
        print(diagnosis if diagnosis.cause else _ONLY_ROUNDING)
    if left := [x.file for index, x in enumerate(manifest.goldens) if index not in dumps]:
        tell(f"not compared: {', '.join(left)}")
    return _MISMATCH if is_wrong else 0


def _diagnosis(
    manifest: Manifest, dumps: Mapping[int, Array], call: Recalled | None, args: argparse.Namespace
) -> Diagnosis | None:
    """The verdict needs no code, so it stands when code that nobody asked for cannot be had."""
    try:
        gemm, a, b, keywords = call or recall(manifest, args)
        actual = tuple(dumps.get(index) for index in range(len(manifest.goldens)))
        return diagnose(actual if len(actual) > 1 else actual[0], gemm, a, b, **keywords)
    except Exception as error:
        message = describe_user_error(error)
        is_ours = message is None and not isinstance(error, (CatlassError, OSError))
        if is_ours or args.epilogue or args.plot is not None:
            raise
        tell(f"no cause is looked for. {message or error}")
        return None


def _manifest(args: argparse.Namespace) -> Manifest:
    folder, shape = Path(args.folder), args.shape and options.parse_shape(args.shape)
    if not folder.is_dir():
        raise ArgumentError(f"There is no folder {folder}. Name the one that catlass-py run wrote.")
    if not (folder / MANIFEST).exists():
        if not shape:
            raise ArgumentError(
                f"{folder} has no {MANIFEST}. Give --shape M,N,K, and for a raw golden its --dtype."
            )
        return bare_manifest(folder, shape, args.dtype)
    manifest = read_manifest(folder)
    if shape and shape != manifest.shape:
        raise ArgumentError(f"--shape is {shape}, but {MANIFEST} says {manifest.shape}.")
    options.warn_if_given(args, "dtype", f"{MANIFEST} has the types.")
    return manifest
