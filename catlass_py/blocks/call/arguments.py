"""Matches a call's arguments, by name or nested, to the nodes of a graph."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import attrs
import numpy as np

from catlass_py._support.validate import did_you_mean
from catlass_py.blocks.call.nested import split_nested
from catlass_py.device.arrays import TensorSpec, as_array, as_number, is_array
from catlass_py.device.casts import scalar_as
from catlass_py.device.formats import ELEMENT_TYPES, INT8, INT32, Array, Number
from catlass_py.device.mx import MxTensor
from catlass_py.epilogue.compute.compute_fn import fields_of
from catlass_py.epilogue.contract import VisitorImpl, signature_of
from catlass_py.epilogue.graph.graph import Graph
from catlass_py.epilogue.meaning.forms import Read
from catlass_py.epilogue.meaning.maps import Source
from catlass_py.epilogue.nodes import VisitorCompute
from catlass_py.epilogue.nodes.base import TensorArguments
from catlass_py.errors import ArgumentError
from catlass_py.host.destinations import entries_of
from catlass_py.host.inputs import as_input, as_int32, mask_as_int8, merge_inputs


def by_name(inputs: Mapping[str, object] | None, named: dict[str, object]) -> Mapping[str, object]:
    for reserved in ("groups", "group_list_type"):
        if reserved in named:
            raise ArgumentError(
                f"{reserved} is a keyword of GroupedGemm. An input of that name goes in `inputs`."
            )
    return merge_inputs(inputs, named)


def input_name(graph: Graph, source: Source) -> str:
    """What the command line and its files call a node's tensor."""
    node = graph.nodes[source.member]
    name = node.name or f"input{source.member}"
    is_first = source.field == next(iter(signature_of(node.Arguments).parameters))
    return name if is_first else f"{name}.{source.field}"


@attrs.define
class Arguments:
    """A call's arguments, by the node and the field that take them."""

    tensors: dict[Source, Array] = attrs.field(factory=dict)
    others: dict[Source, Any] = attrs.field(factory=dict)
    """The fields that hold no array."""
    overrides: dict[int, tuple[Number, ...]] = attrs.field(factory=dict)
    """Scalars that replace an op's fields, by member."""
    scalars: dict[str, Number] = attrs.field(factory=dict)
    destinations: dict[int, object] = attrs.field(factory=dict)
    """Arrays to write into, by the number of the output."""

    @property
    def signature(self) -> Hashable:
        """What a plan depends on. `repr` keeps 0.0 apart from -0.0."""
        specs = tuple([(array.shape, array.dtype) for array in self.tensors.values()])
        return specs, repr((self.scalars, self.overrides))

    def for_node(self, node: VisitorImpl, member: int, tensors: Mapping[Source, object]) -> Any:
        """The node's `Arguments`, with its inputs and outputs taken from `tensors`."""
        sources = (Source(member, field) for field in signature_of(node.Arguments).parameters)
        given = {**self.others, **tensors} if self.others else tensors
        return node.Arguments(**{str(at.field): given[at] for at in sources if at in given})


class Interface:
    """What a graph takes from a call, worked out once."""

    def __init__(self, graph: Graph) -> None:
        self.graph, meaning = graph, graph.meaning
        self.reads = {
            form.source: form
            for form in (*meaning.forms, *meaning.accesses)
            if isinstance(form, Read)
        }
        """How each tensor is read, where a meaning says so."""
        self._indices = {form.map.index for form in meaning.accesses}
        self._output_of = {
            target: index for index, output in enumerate(graph.outputs) for target in output.targets
        }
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
            if isinstance(node, VisitorCompute):
                if value is not None:
                    arguments.overrides[member] = _as_scalars(value, node, planning)
                continue
            for field, each in self._fields(member, value, member in nested).items():
                self._take(arguments, Source(member, field), each, planning)
        if self._scalar_names or graph.meaning.numbers:
            self._take_scalars(arguments, named, planning)
        for index, entry in entries_of(self._with_mx_apart(out), len(graph.outputs)).items():
            self._take_destination(arguments, index, entry)
        return arguments

    def matrices(self, arguments: Arguments) -> dict[Source, Array]:
        """The tensors as the forms see them. One that no meaning reads stays as it came."""
        return {
            source: read.map.as_matrix(array) if (read := self.reads.get(source)) else array
            for source, array in arguments.tensors.items()
        }

    def name_of(self, source: Source) -> str:
        """An argument as messages name it."""
        node = self.graph.nodes[source.member]
        if node.Arguments is TensorArguments:
            return node.name or self.graph.label(source.member)
        return f"{source.field} of {node}"

    def _fields(self, member: int, value: Any, is_nested: bool) -> Mapping[str, object]:
        """What the call gives for each field. An output that it leaves out is None."""
        node = self.graph.nodes[member]
        if node.Arguments is TensorArguments:
            if is_nested and isinstance(value, (tuple, list)):
                return {"ptr": _pointer_of(value, node)}
            return {"ptr": value.ptr if isinstance(value, TensorArguments) else value}
        signature = signature_of(node.Arguments)
        if isinstance(value, node.Arguments) and not isinstance(value, tuple):
            value = fields_of(value)
        keywords = dict(value) if isinstance(value, Mapping) else {}
        positions = value if isinstance(value, tuple) else (value,)
        if keywords or value is None:
            positions = ()
        for field in list(signature.parameters)[len(positions) :]:
            if Source(member, field) in self._output_of:
                keywords.setdefault(field, None)
        try:
            given = signature.bind(*positions, **keywords).arguments
        except TypeError as error:
            if value is None:
                raise self._missing(member) from None
            takes = ", ".join(signature.parameters) or "none"
            raise ArgumentError(f"The arguments of {node} are ({takes}): {error}.") from None
        numbers = (
            str(at.field) for at in self.graph.meaning.numbers.values() if at.member == member
        )
        return {**{field: signature.parameters[field].default for field in numbers}, **given}

    def _take(self, arguments: Arguments, source: Source, value: object, planning: bool) -> None:
        read = self.reads.get(source)
        if source in self._output_of:
            self._take_destination(arguments, self._output_of[source], value)
        elif read and value is None:
            raise self._missing(source.member)
        elif read or isinstance(value, TensorSpec) or is_array(value):
            is_plain = type(value) is np.ndarray and value.ndim and value.dtype in ELEMENT_TYPES
            taken: Any = value if is_plain else as_input(value, self.name_of(source), planning)
            if isinstance(taken, np.ndarray):
                is_wide = read and read.dtype == INT32 and source not in self._indices
                narrow = as_int32(taken, self.name_of(source)) if is_wide else taken
                arguments.tensors[source] = mask_as_int8(narrow)
            elif read:
                # Where a number will not do, the check of its shape says so.
                is_scalar = not read.map.has_rows and not read.map.stride
                arguments.tensors[source] = np.array(
                    scalar_as(taken if is_scalar else 0, read.dtype)
                )
            else:
                arguments.others[source] = taken
        else:
            arguments.others[source] = value

    def _take_scalars(
        self, arguments: Arguments, named: Mapping[str, object], planning: bool
    ) -> None:
        needed = self._scalar_names
        if arguments.overrides:
            needed = self.graph.overridden(arguments.overrides).scalar_names
        for name in needed:
            if name not in named:
                raise ArgumentError(f"Missing argument {name!r}, a number.", name=name)
            arguments.scalars[name] = as_number(as_input(named[name], name, planning), name)
        for name, source in self.graph.meaning.numbers.items():
            given = arguments.others.get(source, arguments.tensors.get(source))
            arguments.scalars[name] = as_number(given, self.name_of(source))

    def _with_mx_apart(self, out: object) -> object:
        """`out` with two entries for each MX output: its codes and its scales."""
        outputs = self.graph.outputs
        if out is None or not any(each.mx for each in outputs):
            return out
        count, entries = sum(not each.mx for each in outputs), list[object]()
        given = entries_of(out, count)
        for entry in map(given.get, range(count)):
            format = outputs[len(entries)].mx
            if format is None or entry is None:
                entries += [entry] * (2 if format else 1)
            elif isinstance(entry, MxTensor) and (entry.format, entry.axis) == (format, -1):
                codes = entry.codes.view(format.dtype if format.bits == 8 else INT8)
                entries += codes, entry.scales.view(INT8)
            else:
                raise ArgumentError(f"out must be an MxTensor of {format} with axis -1.")
        return entries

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
