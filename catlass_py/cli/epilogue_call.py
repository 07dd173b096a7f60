"""The call of a `Gemm` that `explain`, `emit` and `run` read from their options."""

from __future__ import annotations

import argparse
import inspect
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from catlass_py._support.integers import ceil_div
from catlass_py._support.text import printable
from catlass_py._support.validate import did_you_mean, whole_number
from catlass_py.blocks import Gemm, GroupedGemm, Plan
from catlass_py.blocks.call.operands import Pair, as_matrix
from catlass_py.blocks.plan.files import indices_of
from catlass_py.cli import options
from catlass_py.cli.inputs import (
    Description,
    Tensor,
    check_sizes,
    parse_inputs,
    parse_operand,
    resolve,
)
from catlass_py.cli.reports import tell
from catlass_py.cli.user_code import files_of, load_object
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.formats import FLOAT16, FLOAT32, Array, Number, as_tensor_format
from catlass_py.device.mx import as_mx_format
from catlass_py.device.scaled import ScaledTensor
from catlass_py.epilogue.compute.compute_fn import with_fields
from catlass_py.epilogue.contract import ProblemShape, VisitorImpl
from catlass_py.epilogue.graph.building import build_graph
from catlass_py.epilogue.graph.nesting import inside_out
from catlass_py.epilogue.graph.visitors import Composite, TopologicalVisitor, TreeVisitor, Visitor
from catlass_py.epilogue.nodes.loads import TensorLoad
from catlass_py.epilogue.tracing import FusedFunction
from catlass_py.epilogue.tracing.language.capture import named_parameters
from catlass_py.errors import ArgumentError, HazardWarning

_DEFAULT_SHAPE = (1024, 512, 256)
_A_HELP = "A, (M, K), as .npy, .bin or .safetensors:NAME, or a shape and type (4,M,K:bf16)"
_INPUT_HELP = (
    "an input of the epilogue, as a shape and type (bias=N:float16, residual=M,N, scale=M,1), "
    "a file (bias=bias.npy, bias=bias.bin:N:float16, bias=model.safetensors:fc.bias) "
    "or a number (alpha=0.5)"
)


def add_call_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "epilogue", metavar="FILE.py:NAME", help="a fused function, a plain function or a visitor"
    )
    options.add_list(parser, "--input", "NAME=WHAT", _INPUT_HELP)
    parser.add_argument("--a", metavar="FILE", help=_A_HELP)
    parser.add_argument("--b", metavar="FILE", help="B, (K, N) or with groups (G, K, N), likewise")
    options.add_shape(parser, required=False)
    options.add_dtype(parser)
    # A .npy file knows its own type, so the default applies only where there is none.
    parser.set_defaults(dtype=None)
    parser.add_argument("--mx", action="store_true", help="A and B are random MX tensors")
    for operand in "ab":
        meaning = f"{operand.upper()} has a random scale for each block, applied after the cube"
        parser.add_argument(f"--scales-{operand}", metavar="ROWS,COLUMNS", help=meaning)
    options.add_groups(parser)
    parser.add_argument(
        "--group-axis", default="m", help="what the groups divide: m (default) or k"
    )
    options.add_chip(parser)
    parser.add_argument("--scheduler", help="a name or FILE.py:CLASS")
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


def add_layouts(parser: argparse.ArgumentParser) -> None:
    for operand in "ab":
        parser.add_argument(
            f"--layout-{operand}",
            metavar="LAYOUT",
            help="on the device: row or column (default: that of its .npy file, or row)",
        )


def tell_warnings(plan: Plan) -> None:
    for finding in plan.findings:
        if finding.severity == "warning":
            tell(finding)


@attrs.frozen
class EpilogueCall:
    gemm: Gemm | GroupedGemm
    a: Tensor
    b: Tensor
    inputs: Mapping[str, Tensor | Number]
    scripts: tuple[Path, ...]
    grouping: Mapping[str, Any]
    """The keywords that only a `GroupedGemm` takes."""
    blocks: Mapping[str, tuple[int, ...]]
    """The rows and columns that share a scale, for `a` and `b` if they have scales."""

    @property
    def tensors(self) -> list[Tensor]:
        return [
            each for each in (self.a, self.b, *self.inputs.values()) if isinstance(each, Tensor)
        ]

    @property
    def sources(self) -> list[Path]:
        """Every file that the command reads."""
        return [*self.scripts, *(each.file.path for each in self.tensors if each.file)]

    def plan(self, layout_a: str | None = None, layout_b: str | None = None) -> Plan:
        """The plan, whose warnings the caller shows in its own way."""
        specs = {
            name: each.laid_out() if isinstance(each, Tensor) else each
            for name, each in self.inputs.items()
        }
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", HazardWarning)
            a, b = self.a.laid_out(layout_a), self.b.laid_out(layout_b)
            return self.gemm.plan(
                self._scaled("a", a), self._scaled("b", b), inputs=specs, **self.grouping
            )

    def load(self, plan: Plan, seed: int) -> tuple[Pair, dict[str, Array | Number]]:
        """The operands and the inputs, read or drawn."""
        check_sizes([*(tensor.spec for tensor in self.tensors), *plan.outputs])
        indices = indices_of(plan)
        inputs = {
            name: x.load(f"input {name}", seed, indices.get(name)) if isinstance(x, Tensor) else x
            for name, x in self.inputs.items()
        }
        a, b = (
            as_matrix(self._scaled(name, each.load_operand(name, seed), seed), name)
            for name, each in (("a", self.a), ("b", self.b))
        )
        return Pair(a, b), inputs

    def _scaled(self, name: str, values: Any, seed: int | None = None) -> Any:
        """The operand with its scales, which have no data without a seed."""
        if (block := self.blocks.get(name)) is None:
            return values
        spec = TensorSpec((*values.shape[:-2], *map(ceil_div, values.shape[-2:], block)), FLOAT32)
        scales = spec if seed is None else abs(Tensor(spec).load(f"scales of {name}", seed))
        return ScaledTensor(values, scales, block=block)

    def seed_of(self, args: argparse.Namespace) -> int:
        if all(each.file for each in self.tensors) and not self.blocks:
            options.warn_if_given(args, "seed", "every tensor comes from a file.")
        return whole_number("--seed", args.seed)


def read_call(args: argparse.Namespace, **more_options: Any) -> EpilogueCall:
    given = parse_inputs(args.input)
    epilogue = load_object(args.epilogue)
    if epilogue is None or isinstance(epilogue, (Gemm, GroupedGemm)):
        kind = type(epilogue).__name__
        raise ArgumentError(f"{args.epilogue} is a {kind}; name a function or a visitor.")
    groups = None if args.groups is None else options.parse_extents(args.groups, "groups")
    if groups is None:
        for name in ("group_list_type", "group_axis"):
            options.warn_if_given(args, name, "there are no groups.")
    else:
        more_options["group_axis"] = args.group_axis
    gemm = (Gemm if groups is None else GroupedGemm)(
        _with_names(epilogue) if isinstance(epilogue, Composite) else epilogue,
        arch=args.arch,
        cores=args.cores,
        scheduler=options.load_scheduler(args.scheduler),
        compute_length=args.compute_length,
        acc_in_ub=args.acc_in_ub,
        fold=args.fold,
        hf32=args.hf32,
        **more_options,
    )
    a, b, letters = _operands(args, groups)
    if isinstance(gemm.epilogue, FusedFunction):
        inputs = dict(_function_inputs(gemm.epilogue, given, letters))
    else:
        assert gemm.epilogue is not None
        inputs = dict(_visitor_inputs(gemm.epilogue, given, letters))
    if args.mx:
        a, b = _as_mx(a), _as_mx(b)
    scripts = tuple(files_of(args.epilogue, args.scheduler))
    grouping = {} if groups is None else {"groups": groups, "group_list_type": args.group_list_type}
    texts = {"a": args.scales_a, "b": args.scales_b}
    blocks = {name: _block(text, name) for name, text in texts.items() if text is not None}
    return EpilogueCall(gemm, a, b, inputs, scripts, grouping, blocks)


def _block(text: str, operand: str) -> tuple[int, ...]:
    block = options.parse_extents(text, option := f"--scales-{operand}")
    if len(block) != 2 or min(block) < 1:
        raise ArgumentError(f"{option} takes ROWS,COLUMNS from 1 on, as in 1,128; got {text!r}.")
    return block


def _as_mx(operand: Tensor) -> Tensor:
    if operand.file:
        raise ArgumentError(
            f"--mx draws A and B at random, and cannot read {operand.file.path}. "
            "MX operands of your own need Python."
        )
    return Tensor(TensorSpec(operand.spec.shape, as_mx_format(operand.spec.format), mx=True))


def _operands(
    args: argparse.Namespace, groups: tuple[int, ...] | None
) -> tuple[Tensor, Tensor, dict[str, int]]:
    """A and B, and the values of M, N, K and, with groups, G."""
    given = {"MK": parse_operand(args.a), "KN": parse_operand(args.b)}
    letters = dict(zip("MNK", options.parse_shape(args.shape), strict=True)) if args.shape else {}
    dtype, tensors = args.dtype, {}
    counts = {} if groups is None else {"G": len(groups)}
    stated = [each.dtype for each in given.values()]
    if dtype and as_tensor_format(dtype) not in stated and all(stated):
        options.warn_if_given(args, "dtype", "--a and --b state their own types.")
    for axes, each in given.items():
        each = given[axes] = each._replace(dtype=each.dtype or args.dtype)
        if each.path and each.has_shape:
            tensor = tensors[axes] = resolve(
                each, letters | counts, TensorSpec((), dtype or FLOAT16)
            )
            _take_extents(letters, axes, tensor.spec, each.path)
            dtype = dtype or tensor.spec.format
        dtype = dtype or each.dtype
    if missing := [letter for letter in "MNK" if letter not in letters]:
        if letters or args.a or args.b:
            raise ArgumentError(f"No file tells {' or '.join(missing)}: add --shape M,N,K.")
        letters = dict(zip("MNK", _DEFAULT_SHAPE, strict=True))
        tell(f"taking --shape {','.join(map(str, _DEFAULT_SHAPE))}")
    letters |= counts
    for axes in given.keys() - tensors.keys():
        own = "GKN" if counts and axes == "KN" and args.group_axis.lower() == "m" else axes
        default = TensorSpec([letters[axis] for axis in own], dtype or FLOAT16)
        tensors[axes] = resolve(given[axes], letters, default)
        _take_extents(letters, axes, tensors[axes].spec, "--a" if axes == "MK" else "--b")
    return tensors["MK"], tensors["KN"], letters


def _take_extents(letters: dict[str, int], axes: str, spec: TensorSpec, source: str) -> None:
    expected = f"({', '.join(axes)})"
    if spec.ndim < 2:
        raise ArgumentError(f"{source} must be a matrix, {expected}, but has shape {spec.shape}.")
    for letter, extent in zip(axes, spec.shape[-2:], strict=True):
        if letters.setdefault(letter, extent) != extent:
            raise ArgumentError(
                f"{source} has shape {spec.shape} for {expected}, "
                f"but {letter} is {letters[letter]}."
            )


def _function_inputs(
    function: FusedFunction, given: Mapping[str, Description | Number], letters: Mapping[str, int]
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
            tell(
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
