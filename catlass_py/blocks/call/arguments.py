"""Matches a call's arguments, by name or nested, to the nodes of a graph."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import attrs
import numpy as np

from catlass_py._support.validate import did_you_mean
from catlass_py.blocks.call.nested import split_nested
from catlass_py.device.arrays import TensorSpec, as_array, as_number, is_array
from catlass_py.device.casts import scalar_as
from catlass_py.device.formats import INT8, Array, Number, is_integer
from catlass_py.device.layouts import stand_in
from catlass_py.device.tensors import GlobalTensor
from catlass_py.epilogue.compute.compute_fn import fields_of, scalar_names
from catlass_py.epilogue.contract import VisitorImpl
from catlass_py.epilogue.graph.graph import Graph
from catlass_py.epilogue.nodes import VisitorCompute, VisitorScalarBroadcast
from catlass_py.epilogue.nodes.base import TensorArguments
from catlass_py.errors import ArgumentError
from catlass_py.host.destinations import entries_of


def merge_inputs(
    inputs: Mapping[str, object] | None, named: Mapping[str, object]
) -> Mapping[str, object]:
    """A call's `inputs` mapping and its keywords, as one."""
    if inputs is None:
        return named
    if not isinstance(inputs, Mapping):
        raise ArgumentError(f"inputs must map names to values, got {type(inputs).__name__}.")
    if twice := sorted(inputs.keys() & named.keys()):
        raise ArgumentError(f"{twice[0]!r} is given both as a keyword and in inputs.")
    return {**inputs, **named}


def by_name(inputs: Mapping[str, object] | None, named: dict[str, object]) -> Mapping[str, object]:
    for reserved in ("groups", "group_list_type"):
        if reserved in named:
            raise ArgumentError(
                f"{reserved} is a keyword of GroupedGemm. An input of that name goes in `inputs`."
            )
    return merge_inputs(inputs, named)


def as_input(value: object, name: str, planning: bool) -> Array | Number:
    """An array, or a number if it has no axes. In a plan, a `TensorSpec` stands for either."""
    if type(value) is float or type(value) is int:
        return value
    if planning and isinstance(value, TensorSpec):
        value = stand_in(value)
        if not value.ndim:
            return 1 if is_integer(value.dtype) or value.dtype == bool else 1.0
    if isinstance(value, numbers.Real):
        return as_number(value, name)
    array = as_array(value, name)
    return array if array.ndim else as_number(array, name)


def mask_as_int8(array: Array) -> Array:
    """An input as the device holds it."""
    return array.view(INT8) if array.dtype.kind == "b" else array


def kinds_of(inputs: Mapping[str, object]) -> dict[str, object]:
    """What must stay the same between the calls of a frozen function."""
    return {
        name: (value.shape, value.dtype) if isinstance(value, np.ndarray) else type(value).__name__
        for name, value in inputs.items()
    }


def unlike_frozen(what: str, frozen: object, given: object) -> ArgumentError:
    return ArgumentError(
        f"This call was frozen with {what} as {frozen}, but got {given}. "
        "Freeze it again, or make an ordinary call."
    )


@attrs.define
class Arguments:
    """A call's arguments, by member."""

    tensors: dict[int, Array] = attrs.field(factory=dict)
    """The input of each built-in load."""
    fields: dict[int, dict[str, Any]] = attrs.field(factory=dict)
    """The `Arguments` of each user's node, field by field."""
    overrides: dict[int, tuple[Number, ...]] = attrs.field(factory=dict)
    """Scalars that replace an op's fields."""
    scalars: dict[str, Number] = attrs.field(factory=dict)
    destinations: dict[int, object] = attrs.field(factory=dict)
    """Arrays to write into, by the number of the output."""

    @property
    def signature(self) -> Hashable:
        """What a plan depends on. `repr` keeps 0.0 apart from -0.0."""
        specs = tuple([(array.shape, array.dtype) for array in self.tensors.values()])
        return specs, repr((self.scalars, self.overrides))

    def for_node(
        self, graph: Graph, member: int, tensor: GlobalTensor | None, wrap: Callable[..., Any]
    ) -> Any:
        """The node's `Arguments`. `tensor` is its built-in input or its output, if it has one."""
        node = graph.nodes[member]
        if member not in self.fields:
            return node.Arguments(*([] if tensor is None else [tensor]))
        values = {
            field: wrap(f"{field} of {node}", value) if isinstance(value, np.ndarray) else value
            for field, value in self.fields[member].items()
        }
        if tensor is not None:
            values[next(iter(values))] = tensor
        return node.Arguments(**values)


class Interface:
    """What a graph takes from a call, worked out once."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._output_of = {
            member: index for index, output in enumerate(graph.outputs) for member in output.members
        }
        self._scalar_users = [
            (member, node)
            for member, node in enumerate(graph.nodes)
            if isinstance(node, VisitorCompute) and scalar_names(node.op)
        ]
        self._scalar_names = graph.scalar_names
        self._always = [
            member
            for member, node in enumerate(graph.nodes)
            if node.name is not None or node.Arguments is not VisitorImpl.Arguments
        ]
        named = (node.name for node in graph.nodes if node.name is not None)
        self._names = dict.fromkeys((*named, *self._scalar_names))

    def refuse_unknown(self, named: Mapping[str, object]) -> None:
        for name in named:
            if name not in self._names:
                takes = ", ".join(map(repr, self._names)) or "no argument by name"
                raise ArgumentError(
                    f"Unexpected argument {name!r}.{did_you_mean(name, self._names)} "
                    f"The epilogue takes {takes}.",
                    name=name,
                )

    def bind(
        self, named: Mapping[str, object], evg_args: object, out: object, *, planning: bool
    ) -> Arguments:
        graph, arguments = self.graph, Arguments()
        nested = {} if evg_args is None else split_nested(graph.visitor, evg_args)
        for member in sorted({*self._always, *nested}) if nested else self._always:
            node = graph.nodes[member]
            value = None if node.name is None else named.get(node.name)
            if member in nested:
                if value is not None:
                    raise ArgumentError(f"{node} is given both by name and in evg_args.")
                value = nested[member]
            if node.Arguments is TensorArguments:
                self._take_tensor(arguments, member, value, member in nested, planning)
            elif isinstance(node, VisitorCompute):
                if value is not None:
                    arguments.overrides[member] = _as_scalars(value, node, planning)
            else:
                self._take_fields(arguments, member, value, planning)
        self._take_scalars(arguments, named, planning)
        for index, entry in entries_of(out, len(graph.outputs)).items():
            self._take_destination(arguments, index, entry)
        return arguments

    def _take_tensor(
        self, arguments: Arguments, member: int, value: object, is_nested: bool, planning: bool
    ) -> None:
        node = self.graph.nodes[member]
        if is_nested and isinstance(value, (tuple, list)):
            value = _pointer_of(value, node)
        elif isinstance(value, TensorArguments):
            value = value.ptr
        if member in self._output_of:
            self._take_destination(arguments, self._output_of[member], value)
            return
        if value is None:
            raise self._missing(member)
        taken = as_input(value, node.name or str(node), planning)
        if not isinstance(taken, np.ndarray):
            dtype = self.graph.types[member]
            is_scalar = isinstance(node, VisitorScalarBroadcast)
            taken = np.array(scalar_as(taken, dtype)) if is_scalar else np.zeros((), dtype)
        arguments.tensors[member] = mask_as_int8(taken)

    def _take_fields(self, arguments: Arguments, member: int, value: Any, planning: bool) -> None:
        node = self.graph.nodes[member]
        signature = inspect.signature(node.Arguments)
        if isinstance(value, node.Arguments) and not isinstance(value, tuple):
            value = fields_of(value)
        keywords = dict(value) if isinstance(value, Mapping) else {}
        positions = value if isinstance(value, tuple) else () if keywords else (value,)
        if value is None and member not in self._output_of:
            positions = ()
        elif keywords and member in self._output_of:
            keywords.setdefault(next(iter(signature.parameters), ""), None)
        try:
            given = signature.bind(*positions, **keywords).arguments
        except TypeError as error:
            if value is None and member not in self._output_of:
                raise self._missing(member) from None
            takes = ", ".join(signature.parameters) or "none"
            raise ArgumentError(f"The arguments of {node} are ({takes}): {error}.") from None
        fields = arguments.fields[member] = {}
        for field, each in given.items():
            if not fields and member in self._output_of:
                self._take_destination(arguments, self._output_of[member], each)
                fields[field] = None
            elif isinstance(each, TensorSpec) or is_array(each):
                taken = as_input(each, f"{field} of {node}", planning)
                fields[field] = mask_as_int8(taken) if isinstance(taken, np.ndarray) else taken
            else:
                fields[field] = each

    def _take_scalars(
        self, arguments: Arguments, named: Mapping[str, object], planning: bool
    ) -> None:
        needed = self._scalar_names
        if arguments.overrides:
            ops = (
                node.op.with_scalars(arguments.overrides.get(member, ()))
                for member, node in self._scalar_users
            )
            needed = tuple(name for op in ops for name in scalar_names(op))
        for name in needed:
            if name not in named:
                raise ArgumentError(f"Missing argument {name!r}, a number.", name=name)
            arguments.scalars[name] = as_number(as_input(named[name], name, planning), name)

    def _take_destination(self, arguments: Arguments, index: int, value: object) -> None:
        if value is not None and arguments.destinations.setdefault(index, value) is not value:
            raise ArgumentError(f"Output {index} is given two different arrays to write into.")

    def _missing(self, member: int) -> ArgumentError:
        name, label = self.graph.nodes[member].name, self.graph.label(member)
        if name is None:
            return ArgumentError(f"Missing argument for {label}: name it, or fill it in evg_args.")
        return ArgumentError(f"Missing argument {name!r}, for {label}.", name=name)


def _pointer_of(entry: tuple[Any, ...] | list[Any], node: VisitorImpl) -> object:
    """The tensor of `{ptr, layout}`. An array carries its layout, so a given one must agree."""
    if len(entry) > 2:
        raise ArgumentError(f"The arguments of {node} are (ptr, layout), got {len(entry)} entries.")
    pointer, layout = (*entry, None)[:2]
    shape = getattr(pointer, "shape", None)
    if layout is not None and shape is not None:
        extents = tuple(np.atleast_1d(as_array(layout, f"The layout of {node}")).tolist())
        if extents not in (tuple(shape), (1, *shape)):
            raise ArgumentError(
                f"The layout of {node} is {layout!r}, but its tensor has shape {tuple(shape)}."
            )
    return pointer


def _as_scalars(value: object, node: VisitorCompute, planning: bool) -> tuple[Number, ...]:
    """CATLASS writes `{{s1, s2}}`; the outer braces, or both pairs, may be left out."""
    if isinstance(value, (tuple, list)) and len(value) == 1:
        value = value[0]
    entries = value if isinstance(value, (tuple, list)) else (value,)
    name = f"A scalar of {node}"
    return tuple(as_number(as_input(entry, name, planning), name) for entry in entries)
