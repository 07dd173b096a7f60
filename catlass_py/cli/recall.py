"""Makes the call of a golden folder again, from its manifest and the flags of `diff`."""

from __future__ import annotations

import argparse
import warnings

from catlass_py.blocks import Gemm, GroupedGemm
from catlass_py.blocks.plan.files import output_arrays
from catlass_py.cli import options
from catlass_py.cli.epilogue_call import load_epilogue
from catlass_py.device.arch import Arch
from catlass_py.device.arrays import TensorSpec
from catlass_py.errors import ArgumentError, HazardWarning
from catlass_py.scheduler.registry import as_scheduler
from catlass_py.testing.goldens.folder import OPTIONS
from catlass_py.testing.goldens.manifest import Manifest
from catlass_py.testing.goldens.references import trusted
from catlass_py.testing.goldens.verdicts import Recalled, verdict_on


def add_recall_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the call, in place of what the manifest says").add_argument
    add("--epilogue", metavar="FILE.py:NAME", help="run this file to look for a cause")
    add("--scheduler", help="a name, FILE.py:CLASS or FILE.hpp:CLASS")
    options.add_include_dirs(parser)
    options.add_settings(parser)
    add("--arch", help="chip, such as 910B3")
    add("--cores", type=int, help="cube cores that the kernel used")
    add("--compute-length", type=int, metavar="L", help="lanes in each UB buffer")
    add("--acc-in-ub", action="store_true", default=None, help="C was handed over in UB")
    add("--hf32", action="store_true", default=None, help="operands were rounded to HF32")
    add("--fold", action=argparse.BooleanOptionalAction, help="chains of ops were merged")


def recall(manifest: Manifest, args: argparse.Namespace) -> Recalled:
    """Refuses a call that does not give the goldens, since it would blame the wrong thing."""
    gemm, a, b, keywords = call = _described(manifest, args)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", HazardWarning)
        outputs = output_arrays(gemm.plan(a, b, **keywords), gemm(a, b, **keywords))
    specs = [TensorSpec(each.shape, each.dtype) for each in outputs]
    if specs != [each.stored.spec for each in manifest.goldens] or not all(
        verdict_on(manifest, dict(enumerate(outputs)), index).matches
        for index in range(len(outputs))
    ):
        raise ArgumentError(
            "This epilogue does not give the folder's goldens. Name the one that made them, or "
            "write the folder again."
        )
    return call


def _described(manifest: Manifest, args: argparse.Namespace) -> Recalled:
    call = manifest.call
    settings = {name: call[name] for name in (*OPTIONS, "group_axis") if name in call}
    settings["arch"] = manifest.arch
    if chip := call.get("chip"):
        settings["arch"] = Arch(**chip)
    settings |= {x: getattr(args, x) for x in (*OPTIONS, "arch") if getattr(args, x) is not None}
    epilogue = None
    if args.epilogue or call.get("has_epilogue", True):
        epilogue = load_epilogue(args.epilogue or _reference(manifest, "epilogue"))
    if args.scheduler or args.set:
        settings["scheduler"] = options.configured_scheduler(args, settings["arch"])
    elif "settings" in call:
        # A name from the manifest goes to the registry alone, never to a loader of files.
        named = call.get("scheduler_name") or options.load_scheduler(
            _reference(manifest, "scheduler"), args, settings["arch"]
        )
        settings["scheduler"] = as_scheduler(named).configure(**call["settings"])
    keywords = {"inputs": manifest.inputs()} | {x: call[x] for x in ("groups",) if x in call}
    gemm = (GroupedGemm if "groups" in call else Gemm)(epilogue, **settings)
    return Recalled(gemm, manifest.operand("a"), manifest.operand("b"), keywords)


def _reference(manifest: Manifest, role: str) -> str:
    try:
        if role not in manifest.call:
            raise ArgumentError(f"The folder does not say where its {role} is")
        return trusted(manifest.call[role], manifest.folder)
    except ArgumentError as error:
        raise ArgumentError(f"{error}. Name it with --{role} FILE.py:NAME.") from None
