"""`catlass-py broadcast`: the plan of an element-wise operator, from its shapes or its formula."""

from __future__ import annotations

import argparse
import json
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import attrs

from catlass_py._support.validate import warn_unused
from catlass_py.broadcast import Elementwise, ElementwisePlan, Profile, Tiling, plan_tiling
from catlass_py.broadcast.arguments import Callee
from catlass_py.cli import options
from catlass_py.cli.inputs import Description, parse_inputs, resolve
from catlass_py.cli.reports import STDOUT, add_report, put
from catlass_py.cli.user_code import files_of, load_object
from catlass_py.device.arch import Arch, get_arch
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.formats import Number, as_format
from catlass_py.epilogue.tracing.language.capture import named_parameters
from catlass_py.errors import ArgumentError

_INPUT_HELP = (
    "an input by name, as a shape and type (x=4,8:float16, bias=8:float32, scale=1,), "
    "a file (x=x.npy, w=model.safetensors:norm.weight) or a number (lr=0.5)"
)
_SHAPE_HELP = (
    "the shape of each input in order, as in --shape 4,8 --shape 8 or --shape 4,8 8. With a "
    "function, a single one serves every input that --input leaves out"
)
_BETWEEN_SHAPES = re.compile(r"(?<=[\d)\]])\s+(?=[\d(\[])")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "function", nargs="?", metavar="FILE.py:NAME", help="the formula; without one, shapes alone"
    )
    parser.add_argument(
        "--shape", action="append", nargs="+", default=[], metavar="D0,D1", help=_SHAPE_HELP
    )
    options.add_list(parser, "--input", "NAME=WHAT", _INPUT_HELP)
    parser.add_argument("--dtype", default="float32", help="type of the inputs (default: float32)")
    parser.add_argument(
        "--live-buffers",
        type=int,
        metavar="P",
        help="UB buffers to plan for (default: inputs + 1); with a function, the most to use",
    )
    options.add_chip(parser, "vector")
    parser.add_argument("--ub-size", type=int, metavar="BYTES", help="default: the chip's")
    parser.add_argument(
        "--profile", default="AscendC", help="AscendC (default), DSL, or FILE.py:NAME of a Profile"
    )
    parser.add_argument("--merge-axes", action="store_true", help="join axes that broadcast alike")
    add_report(parser, "--json", "the plan as JSON")


def run(args: argparse.Namespace) -> int:
    as_format(args.dtype)  # Even where it is not used, a slip should not pass.
    arch = get_arch(args.arch)
    if args.ub_size is not None:
        arch = attrs.evolve(arch, ub_size=args.ub_size)
    profile = load_object(args.profile) if ":" in args.profile else args.profile
    plan = (_from_function if args.function else _from_shapes)(args, arch, profile)
    if args.json is not None:
        tensors = [each.path for each in _descriptions(args).values() if each.path]
        sources = [*files_of(args.function, args.profile), *map(Path, [*tensors, args.arch])]
        put(json.dumps(plan.to_dict()) + "\n", args.json, sources)
    if args.json != STDOUT:
        print(plan)
    return 0


def _shapes(args: argparse.Namespace) -> Iterator[tuple[int, ...]]:
    """Spaces part extents, as in `4 8`, unless something else does: `4,8 8` is two shapes."""
    for words in args.shape:
        text = " ".join(words)
        only_spaces = re.fullmatch(r"[(\[]?[\d\s]*[)\]]?", text)
        yield from map(
            options.parse_extents, [text] if only_spaces else _BETWEEN_SHAPES.split(text)
        )


def _from_shapes(args: argparse.Namespace, arch: Arch, profile: Profile | str) -> Tiling:
    shapes = {f"input{at}": shape for at, shape in enumerate(_shapes(args))}
    for name, each in _named_inputs(args).items():
        if isinstance(each, float):
            raise ArgumentError(f"--input {name!r} is a number, which only a function can take.")
        if name in shapes:
            warn_unused(f"The --shape of {name}", f"--input {name} takes its place.")
        # With no function to take a number, `bias=8` can only be a shape.
        shapes[name] = (each,) if isinstance(each, int) else each.shape
    if not shapes:
        raise ArgumentError("Give the shape of each input, as in --shape 4,8 --shape 8.")
    for note in arch.notes:
        print(note, file=sys.stderr)
    why = "without a function, the profile's compute_precision sizes the buffers."
    options.warn_if_given(args, "dtype", why)
    if typed := [
        name for name, each in _descriptions(args).items() if each.dtype and not each.path
    ]:
        warn_unused(f"The type of {', '.join(typed)}", why)
    if None not in (args.ub_size, args.cores):
        options.warn_if_given(args, "arch", "--ub-size and --cores replace all that it gives.")
    return plan_tiling(
        shapes,
        live_buffers=len(shapes) + 1 if args.live_buffers is None else args.live_buffers,
        ub_size=arch.ub_size,
        cores=arch.vector_cores if args.cores is None else args.cores,
        merge_axes=args.merge_axes,
        profile=profile,
    )


def _from_function(args: argparse.Namespace, arch: Arch, profile: Profile | str) -> ElementwisePlan:
    function = load_object(args.function)
    if isinstance(function, Elementwise):
        raise ArgumentError(f"{args.function} is an Elementwise; name its function.")
    operator = Elementwise(
        function,
        arch=arch,
        cores=args.cores,
        profile=profile,
        merge_axes=args.merge_axes,
        max_live_buffers=args.live_buffers,
    )
    specs = [TensorSpec(shape, args.dtype) for shape in _shapes(args)]
    inputs = _named_inputs(args)
    parameters = named_parameters(Callee(function, len(specs)).__signature__)
    needed = [each.name for each in parameters if each.default is each.empty]
    is_shared, described = len(specs) == 1 and bool(needed), _descriptions(args).values()
    takes_shape = any(name not in inputs for name in needed) if is_shared else bool(specs)
    if not takes_shape and all(each.has_type for each in described):
        options.warn_if_given(args, "dtype", "every input has a type of its own.")
    if is_shared:
        if not takes_shape and all(each.has_shape for each in described):
            warn_unused("--shape", "every input has a shape of its own.")
        return operator.plan(inputs={**dict.fromkeys(needed, specs[0]), **inputs})
    if missing := [name for name in needed[len(specs) :] if name not in inputs]:
        raise ArgumentError(
            f"{args.function} also takes {', '.join(missing)}. Describe each, as in --input "
            f"{missing[0]}=4,8:float16, or give one --shape for all of them."
        )
    return operator.plan(*specs, inputs=inputs)


def _descriptions(args: argparse.Namespace) -> dict[str, Description]:
    inputs = parse_inputs(args.input)
    return {name: each for name, each in inputs.items() if isinstance(each, Description)}


def _named_inputs(args: argparse.Namespace) -> Mapping[str, TensorSpec | Number]:
    shapes = list(_shapes(args))
    shape = shapes[0] if len(shapes) == 1 else None
    return {
        name: _spec(name, each, shape, args.dtype) if isinstance(each, Description) else each
        for name, each in parse_inputs(args.input).items()
    }


def _spec(name: str, given: Description, shape: tuple[int, ...] | None, dtype: str) -> TensorSpec:
    if shape is None and given.shape is None and given.path is None:
        raise ArgumentError(f"--input {name!r} needs a shape, as in 4,8:{given.dtype or dtype}.")
    return resolve(given, {}, TensorSpec(shape or (), dtype)).spec
