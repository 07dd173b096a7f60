"""`catlass-py run`: inputs and golden outputs, for a test on a device to compare with."""

from __future__ import annotations

import argparse

from catlass_py._support.files import as_folder
from catlass_py._support.text import counted, format_table, printable
from catlass_py._support.validate import whole_number
from catlass_py.cli.epilogue_call import add_call_arguments, read_call, tell_warnings
from catlass_py.cli.options import add_golden_folder, is_own_scheduler
from catlass_py.cli.reports import tell
from catlass_py.device.layouts import COLUMN, ROW
from catlass_py.testing.goldens.draws import count_non_finite
from catlass_py.testing.goldens.folder import Written, write_call
from catlass_py.testing.goldens.manifest import MANIFEST


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_call_arguments(parser)
    add_golden_folder(parser, "golden")
    parser.add_argument("--mode", default="fast", help="fast or checked (default: fast)")


def run(args: argparse.Namespace) -> int:
    whole_number("--seed", args.seed)
    call = read_call(args, mode=args.mode)
    plan = call.plan(default_layout=ROW)
    scheduler = args.scheduler if is_own_scheduler(args.scheduler) else None
    code = {"epilogue": args.epilogue, "scheduler": scheduler}
    folder = as_folder(args.out)
    drawing = call.drawing(plan, args)
    written = write_call(folder, drawing, args.format, code, call.files, call.sources)
    tell_warnings(plan)
    for each in (call.a, call.b):
        if each.layout is None and each.values.layout == COLUMN:
            tell(
                f"{each.name}.{args.format} is row-major, unlike the file of --{each.name}. "
                f"To keep its order, as emit does, give --layout-{each.name} column"
            )
    _show(written)
    for doubt in filter(None, (call.a.doubt, call.b.doubt)):
        print(printable(doubt))
    return 0


def _show(written: Written) -> None:
    manifest, contents = written
    rows = []
    for file, _, role, stored, *_ in manifest.entries:
        kind = f"{stored.format}, {stored.layout}" if stored.layout != ROW else stored.format
        rows.append((file, role, stored.shape, kind, contents[file].nbytes))
    print(f"Wrote {counted(len(rows), 'tensor')} and {MANIFEST} to {printable(manifest.folder)}")
    print(format_table(("file", "role", "shape", "type", "bytes"), rows, right=("bytes",)))
    for entry in manifest.goldens:
        if unusual := count_non_finite(data := contents[entry.file]):
            tell(f"{unusual} of the {data.size} values in {entry.file} are NaN or infinite")
