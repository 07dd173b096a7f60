"""The flags of `compare` and `tune` that describe the rest of the kernel, alike for every shape."""

from __future__ import annotations

import argparse
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from catlass_py._support.validate import one_of, warn_unused
from catlass_py.cli.epilogue_call import add_epilogue, inputs_of, load_epilogue
from catlass_py.cli.inputs import Description, Tensor, parse_inputs
from catlass_py.cli.reports import tell
from catlass_py.cli.sweep_jobs import Job
from catlass_py.cli.user_code import files_of
from catlass_py.errors import ArgumentError

GEMM_KEYWORDS = ("group_axis", "acc_in_ub", "compute_length", "fold", "hf32")
"""Those of a job's options that the `Gemm` of its winner takes too."""


def add_kernel(parser: argparse.ArgumentParser) -> None:
    add_epilogue(parser, required=False)
    add = parser.add_argument
    add("--batch", type=int, metavar="COUNT", help="how many such matmuls, each a launch")
    add("--widen", metavar="DTYPE", help="a prologue widens the operands to float16 or bfloat16")
    summary = "scales apply after the cube, one for this much of K"
    add("--scale-block", type=int, metavar="DEPTH", help=summary)


def kernel_files(args: argparse.Namespace) -> list[Path]:
    inputs = parse_inputs(args.input).values()
    paths = [Path(x.path) for x in inputs if isinstance(x, Description) and x.path]
    return [*files_of(args.epilogue), *paths]


def with_kernel(args: argparse.Namespace, jobs: Sequence[Job]) -> list[Job]:
    """The letters in the shape of an input stand for each job's own extents."""
    given, announce = parse_inputs(args.input), functools.cache(tell)
    if not args.epilogue and (
        given or args.acc_in_ub or args.compute_length is not None or args.fold is not None
    ):
        raise ArgumentError(
            "--input, --acc-in-ub, --compute-length and --fold belong to an epilogue. "
            "Name one first, as FILE.py:NAME."
        )
    epilogue = load_epilogue(args.epilogue) if args.epilogue else None
    names = "batch", "widen", "scale_block", "compute_length", "fold"
    shared: dict[str, Any] = {x: getattr(args, x) for x in names if getattr(args, x) is not None}
    shared |= {name: True for name in ("acc_in_ub", "hf32") if getattr(args, name)}
    divides_k = one_of("group_axis", args.group_axis, ("m", "k")) == "k"
    if divides_k and all(job.options["groups"] is None for job in jobs):
        warn_unused("--group-axis", "there are no groups.")

    def completed(job: Job) -> Job:
        options, letters = {**job.options, **shared}, dict(zip("MNK", job.layer.shape, strict=True))
        if options["groups"] is not None:
            letters["G"] = len(options["groups"])
            options |= {"group_axis": "k"} if divides_k else {}
        if epilogue is not None:
            inputs = inputs_of(epilogue, given, letters, announce)
            specs = {
                name: x.taken(read=False) if isinstance(x, Tensor) else x
                for name, x in inputs.items()
            }
            options |= {"epilogue": epilogue, "inputs": specs}
        return job._replace(options=options)

    return list(map(completed, jobs))
