"""The call of a `Gemm` that `explain`, `emit` and `run` read from their options."""

from __future__ import annotations

import argparse
import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from catlass_py._support.text import printable
from catlass_py._support.validate import did_you_mean, whole_number
from catlass_py.blocks import Gemm, GroupedGemm, Plan
from catlass_py.blocks.plan.files import INPUT, OPERAND, Key, laid_out
from catlass_py.cli import options
from catlass_py.cli.inputs import (
    Description,
    Tensor,
    parse_inputs,
    resolve,
)
from catlass_py.cli.operands import Operand, add_operands, read_operands
from catlass_py.cli.reports import tell
from catlass_py.cli.user_code import files_of, load_object
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.formats import FLOAT32, Number
from catlass_py.epilogue.compute.compute_fn import with_fields
from catlass_py.epilogue.contract import ProblemShape, VisitorImpl
from catlass_py.epilogue.graph.building import build_graph
from catlass_py.epilogue.graph.nesting import inside_out
from catlass_py.epilogue.graph.visitors import Composite, TopologicalVisitor, TreeVisitor, Visitor
from catlass_py.epilogue.nodes.loads import TensorLoad
from catlass_py.epilogue.tracing import FusedFunction
from catlass_py.epilogue.tracing.language.capture import named_parameters
from catlass_py.errors import ArgumentError, HazardWarning
from catlass_py.host.tensor_files import TensorFile
from catlass_py.testing.goldens.draws import Drawing, check_sizes

_INPUT_HELP = (
    "an input of the epilogue, as a shape and type (bias=N:float16, residual=M,N, scale=M,1), "
    "a file (bias=bias.npy, bias=bias.bin:N:float16, bias=model.safetensors:fc.bias) "
    "or a number (alpha=0.5)"
)


def add_call_arguments(parser: argparse.ArgumentParser) -> None:
    add_epilogue(parser)
    add_operands(parser)
    options.add_shape(parser, required=False)
    options.add_dtype(parser)
    # A .npy file knows its own type, so the default applies only where there is none.
    parser.set_defaults(dtype=None)
    options.add_groups(parser)
    options.add_chip(parser)
    parser.add_argument("--scheduler", help="a name, FILE.py:CLASS or FILE.hpp:CLASS")
    options.add_settings(parser)
    options.add_include_dirs(parser)


def add_epilogue(parser: argparse.ArgumentParser, *, required: bool = True) -> None:
    """The epilogue, its inputs, and how the kernel is built round it."""
    parser.add_argument(
        "epilogue",
        nargs=None if required else "?",
        metavar="FILE.py:NAME",
        help="a fused function, a plain function or a visitor",
    )
    options.add_list(parser, "--input", "NAME=WHAT", _INPUT_HELP)
    parser.add_argument(
        "--group-axis", default="m", help="what the groups divide: m (default) or k"
    )
    parser.add_argument(
        "--compute-length", type=int, metavar="L", help="default: the most that fits"
    )
    parser.add_argument("--acc-in-ub", action="store_true", help="hand C over in UB, not GM")
    parser.add_argument("--hf32", action="store_true", help="round float32 operands to HF32")
    parser.add_argument(
        "--fold",
        action=argparse.BooleanOptionalAction,
        help="merge chains of ops to save UB (default: for functions only)",
    )


def tell_warnings(plan: Plan) -> None:
    for finding in plan.findings:
        if finding.severity == "warning":
            tell(finding)


@attrs.frozen
class EpilogueCall:
    gemm: Gemm | GroupedGemm
    a: Operand
    b: Operand
    inputs: Mapping[str, Tensor | Number]
    scripts: tuple[Path, ...]
    grouping: Mapping[str, Any]
    """The keywords that only a `GroupedGemm` takes."""

    @property
    def tensors(self) -> dict[Key, Tensor]:
        parts = {Key(OPERAND, name): x for name, x in (self.a.parts | self.b.parts).items()}
        return parts | {
            Key(INPUT, key): x for key, x in self.inputs.items() if isinstance(x, Tensor)
        }

    @property
    def files(self) -> dict[Key, TensorFile]:
        return {key: each.file for key, each in self.tensors.items() if each.file}

    @property
    def sources(self) -> list[Path]:
        """Every file that the command reads."""
        return [*self.scripts, *(each.path for each in self.files.values())]

    def plan(self, default_layout: str | None = None) -> Plan:
        """The plan, whose warnings the caller shows in its own way."""
        a, b, inputs = self._taken(read=False)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", HazardWarning)
            plan = self.gemm.plan(a, b, inputs=inputs, **self.grouping)
        return laid_out(plan, self.a.layout or default_layout, self.b.layout or default_layout)

    def drawing(self, plan: Plan, args: argparse.Namespace) -> Drawing:
        """The call with its files read."""
        if len(self.files) == len(self.tensors):
            options.warn_if_given(args, "seed", "every tensor comes from a file.")
        seed = whole_number("--seed", args.seed)
        check_sizes([*(each.spec for each in self.tensors.values()), *plan.outputs])
        return Drawing(self.gemm, plan, *self._taken(read=True), self.grouping, seed)

    def _taken(self, *, read: bool) -> tuple[Any, Any, dict[str, Any]]:
        inputs = {
            name: x.taken(read=read) if isinstance(x, Tensor) else x
            for name, x in self.inputs.items()
        }
        return self.a.taken(read=read), self.b.taken(read=read), inputs


def load_epilogue(reference: str) -> FusedFunction | Visitor:
    found = load_object(reference)
    if found is None or isinstance(found, (Gemm, GroupedGemm)):
        kind = type(found).__name__
        raise ArgumentError(f"{reference} is a {kind}; name a function or a visitor.")
    epilogue = Gemm(_with_names(found) if isinstance(found, Composite) else found).epilogue
    assert epilogue is not None
    return epilogue


def inputs_of(
    epilogue: FusedFunction | Visitor,
    given: Mapping[str, Description | Number],
    letters: Mapping[str, int],
    announce: Callable[[str], None] = tell,
) -> dict[str, Tensor | Number]:
    """`announce` is told of each input that had to be guessed."""
    if isinstance(epilogue, FusedFunction):
        return dict(_function_inputs(epilogue, given, letters, announce))
    return dict(_visitor_inputs(epilogue, given, letters))


def read_call(args: argparse.Namespace, **more_options: Any) -> EpilogueCall:
    given = parse_inputs(args.input)
    epilogue = load_epilogue(args.epilogue)
    options.warn_of_idle_includes(args, args.scheduler)
    groups = None if args.groups is None else options.parse_extents(args.groups, "groups")
    if groups is None:
        for name in ("group_list_type", "group_axis"):
            options.warn_if_given(args, name, "there are no groups.")
    else:
        more_options["group_axis"] = args.group_axis
    gemm = (Gemm if groups is None else GroupedGemm)(
        epilogue,
        arch=args.arch,
        cores=args.cores,
        scheduler=options.configured_scheduler(args),
        compute_length=args.compute_length,
        acc_in_ub=args.acc_in_ub,
        fold=args.fold,
        hf32=args.hf32,
        **more_options,
    )
    a, b, letters = read_operands(args, groups)
    inputs = inputs_of(epilogue, given, letters)
    scripts = (*files_of(args.epilogue, args.scheduler), Path(args.arch))
    grouping = {} if groups is None else {"groups": groups, "group_list_type": args.group_list_type}
    return EpilogueCall(gemm, a, b, inputs, scripts, grouping)


def _function_inputs(
    function: FusedFunction,
    given: Mapping[str, Description | Number],
    letters: Mapping[str, int],
    announce: Callable[[str], None],
) -> Iterator[tuple[str, Tensor | Number]]:
    signature = inspect.signature(function)
    parameters = named_parameters(signature)
    if not any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values()):
        _refuse_unknown(given, [each.name for each in parameters[1:]])
    default = TensorSpec((letters["M"], letters["N"]), FLOAT32)
    for name, each in given.items():
        shape = each.shape if isinstance(each, Description) else None
        # With other extents the tracer refuses this, but here it would pass for a row.
        if shape and shape.strip("()[], ").upper() == "M" and letters["M"] == letters["N"]:
            raise ArgumentError(
                f"--input {printable(name)}: a 1-D tensor is always a row. For a column, write M,1."
            )
        yield name, _resolved(name, each, letters, default)
    for parameter in parameters[1:]:
        if parameter.default is parameter.empty and (name := parameter.name) not in given:
            announce(
                f"taking --input {name}=M,N:float32 (a row is {name}=N, a column {name}=M,1, "
                f"a number {name}=0.5)"
            )
            yield name, Tensor(default)


def _refuse_unknown(given: Mapping[str, object], known: list[str]) -> None:
    for name in given:
        if name not in known:
            raise ArgumentError(
                f"The epilogue has no input {name!r}.{did_you_mean(name, known)} "
                f"It takes {', '.join(map(repr, known)) or 'none'}."
            )


def _resolved(
    name: str, given: Description | Number, letters: Mapping[str, int], default: TensorSpec
) -> Tensor | Number:
    if not isinstance(given, Description):
        return given
    try:
        tensor = resolve(given, letters, default)
    except ArgumentError as error:
        raise ArgumentError(f"--input {printable(name)}: {error}", **vars(error)) from None
    if tensor.spec.ndim:
        return tensor
    if not tensor.file:
        raise ArgumentError(f"Give a number by its value, as in --input {printable(name)}=0.5.")
    number: Number = tensor.file.read().item()
    return number


def _visitor_inputs(
    visitor: Visitor, given: Mapping[str, Description | Number], letters: Mapping[str, int]
) -> Iterator[tuple[str, Tensor | Number]]:
    """A load knows its own shape and type, so it needs no description."""
    graph = build_graph(visitor)
    shape = ProblemShape(letters["M"], letters["N"] // graph.b_panels, letters["K"], 0)
    loads = {str(node.name): node for node in graph.nodes if isinstance(node, TensorLoad)}
    outputs = {output.name for output in graph.outputs}
    named = [node.name for node in graph.nodes if node.name and node.name not in outputs]
    _refuse_unknown(given, list(dict.fromkeys((*loads, *named, *graph.scalar_names))))
    for name in graph.scalar_names:
        if name not in given:
            raise ArgumentError(f"The number {name!r} needs a value, as in --input {name}=0.5.")
    for name, each in {**dict.fromkeys(loads, Description()), **given}.items():
        default = TensorSpec((shape.m, shape.n), FLOAT32)
        if load := loads.get(name):
            default = TensorSpec(load.get_matrix_shape(shape), load.dtype)
            if isinstance(each, Description):
                each = each._replace(dtype=each.dtype or load.dtype)
        yield name, _resolved(name, each, letters, default)


def _with_names(visitor: Visitor) -> Visitor:
    """The visitor with each nameless load called `inputN`, after its member."""

    def of_node(member: int, node: VisitorImpl) -> Visitor:
        if isinstance(node, TensorLoad) and node.name is None:
            node = with_fields(node, {"name": f"input{member}"})
        return node

    def of_graph(graph: Composite, members: list[Visitor]) -> Visitor:
        if isinstance(graph, TopologicalVisitor):
            return TopologicalVisitor(graph.edges, *members)
        return TreeVisitor(members[-1], *members[:-1])

    return inside_out(visitor, of_node, of_graph)
