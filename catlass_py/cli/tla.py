"""`catlass-py tla run`: runs a script written for the device, as it is."""

from __future__ import annotations

import argparse
import io
import sys
import traceback
import types
from pathlib import Path

from catlass_py._support.source import is_own_file
from catlass_py.errors import ArgumentError, CatlassError
from catlass_py.tla.host import standins
from catlass_py.tla.options import DEFAULT_CORES, share

_FAILED = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    summary = "run a script that imports catlass and torch_npu"
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    action = actions.add_parser("run", help=summary, description=summary)
    action.add_argument(
        "--cores",
        type=int,
        default=DEFAULT_CORES,
        help=f"cube cores that the device reports (default: {DEFAULT_CORES})",
    )
    action.add_argument("--seed", type=int, help="shuffle the order of cores and pipes")
    action.add_argument("--no-check", action="store_true", help="do not look for races")
    action.add_argument("--strict", action="store_true", help="stop at what would be a warning")
    action.add_argument("--notes", action="store_true", help="list the notes of each launch")
    action.add_argument("script", metavar="SCRIPT.py")
    action.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the script")


def _execute(script: Path) -> None:
    module = types.ModuleType("__main__")
    module.__file__ = str(script.absolute())
    sys.modules["__main__"] = module
    sys.path.insert(0, str(script.resolve().parent))
    exec(compile(script.read_bytes(), module.__file__, "exec", dont_inherit=True), vars(module))


def _report(error: Exception) -> None:
    """A traceback of the user's frames alone."""
    report = traceback.TracebackException.from_exception(error)
    frames = [frame for frame in report.stack if not is_own_file(frame.filename)]
    report.stack = traceback.StackSummary.from_list(frames)
    lines = list(report.format())
    if isinstance(error, CatlassError):
        lines[-1] = f"{type(error).__name__}: {error}\n"
    sys.stdout.flush()
    sys.stderr.writelines(lines)


def _exit_status(code: object) -> int:
    if code is None or isinstance(code, int):
        return int(code or 0)
    print(code, file=sys.stderr)
    return _FAILED


def run(args: argparse.Namespace) -> int:
    script = Path(args.script)
    if not script.is_file():
        raise ArgumentError(f"There is no file {args.script}.")
    passed_on = {name: getattr(args, name) for name in ("seed", "strict", "cores", "notes")}
    share({"check": not args.no_check, **passed_on})
    standins.install()
    sys.argv = [args.script, *args.arguments]
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The device prints straight to the descriptor, and the script's lines must keep step.
        sys.stdout.reconfigure(line_buffering=True)
    try:
        _execute(script)
    except SystemExit as request:
        return _exit_status(request.code)
    except BrokenPipeError:
        raise
    except Exception as error:
        _report(error)
        return _FAILED
    return 0
