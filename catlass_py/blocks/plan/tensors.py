"""Holds a call's tensors to the forms that read and write them, and asks each node about them."""

from __future__ import annotations

import numpy as np

from catlass_py._support.integers import round_up
from catlass_py._support.validate import whole_number
from catlass_py.blocks.call.arguments import Arguments, Interface
from catlass_py.blocks.call.operands import joint_batch
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.cube import BLOCK_BYTES
from catlass_py.device.formats import Array, is_integer, wide_type
from catlass_py.device.layouts import stand_in
from catlass_py.device.tensors import GlobalTensor
from catlass_py.epilogue.contract import ProblemShape
from catlass_py.epilogue.graph.graph import Graph, Output
from catlass_py.epilogue.meaning.forms import Access, Read, Write
from catlass_py.epilogue.meaning.maps import Source
from catlass_py.epilogue.meaning.stages import slots_shape
from catlass_py.errors import ArgumentError, GraphError


def check_tensors(
    interface: Interface, arguments: Arguments, shape: ProblemShape, batch: tuple[int, ...]
) -> tuple[int, ...]:
    """Check each input against the forms that use it, and give the batch axes of the result."""
    matrices = interface.matrices(arguments)
    shapes = {"a @ b": (*batch, shape.m, shape.n)}
    unknown = dict(matrices)

    def check(source: Source, form: Access, rows: int | None, cols: int, *, is_index: bool) -> None:
        if source not in matrices:
            raise ArgumentError(f"{interface.name_of(source)} must be an array.")
        tensor = _Tensor(interface, source, arguments.tensors[source], matrices[source])
        tensor.check_shape(rows, cols, shape, per_group=rows == 1 and not form.map.has_rows)
        tensor.check_type(form, is_index=is_index)
        shapes[tensor.name] = matrices[source].shape
        unknown.pop(source, None)

    for form in interface.graph.meaning.accesses:
        if index := form.map.index:
            check(index, form, shape.m, 1, is_index=True)
        if isinstance(form, Write) and form.base:
            check(form.base, form, None, form.extent, is_index=False)
        elif isinstance(form, Read) and form.source.member >= 0 and not form.source.is_total:
            rows = None if index else shape.m if form.map.has_rows else 1
            check(form.source, form, rows, form.extent, is_index=False)
    if shape.group_count is not None:
        return ()
    batch = joint_batch(shapes)
    for source, array in unknown.items() if batch else ():
        _check_own_batch(interface.name_of(source), array.shape, batch)
    return batch


class _Tensor:
    def __init__(self, interface: Interface, source: Source, given: Array, matrix: Array) -> None:
        self.name, self._node = interface.name_of(source), interface.graph.nodes[source.member]
        self._given, self._matrix = given, matrix

    def check_shape(
        self, rows: int | None, cols: int, shape: ProblemShape, *, per_group: bool
    ) -> None:
        """With `rows` None, any number of them will do."""
        got, groups = self._matrix.shape, shape.group_count
        expected = (rows if rows is not None else got[-2] if len(got) > 1 else 1), cols
        allowed: list[tuple[int, ...]] = [expected]
        if groups is not None and per_group:
            allowed += [(count, *expected) for count in (groups, 1)]
        if (got[-2:] if groups is None else got) in allowed:
            return
        is_row, given = per_group and cols > 1, self._given.shape
        forms = ([expected[1:]] if is_row else []) + allowed[:2]
        column = f" A column is ({shape.m}, 1), for a VisitorColBroadcast."
        raise ArgumentError(
            f"{self.name} must have shape {' or '.join(map(str, forms))} for {self._node}, "
            f"got {given}.{column if is_row and given == (shape.m,) else ''}",
            name=self.name,
            expected=expected,
            got=given,
        )

    def check_type(self, form: Access, *, is_index: bool) -> None:
        dtype = self._given.dtype
        if is_index and not is_integer(dtype):
            raise ArgumentError(
                f"{self.name} names rows, so it must be int32 or int64; got {dtype}.",
                name=self.name,
                got=dtype,
            )
        if not is_index and dtype != form.dtype:
            raise ArgumentError(
                f"{self.name} is {dtype}, but {self._node} loads {form.dtype}. "
                f'Cast it first, as in .astype("{form.dtype}"), or change the node\'s type.',
                name=self.name,
                expected=form.dtype,
                got=dtype,
            )


def _check_own_batch(name: str, shape: tuple[int, ...], batch: tuple[int, ...]) -> None:
    """Each launch hands a user's node one item of its arrays, which must have that item."""
    pairs = zip(reversed(shape[:-2]), reversed(batch), strict=False)
    if len(shape) - 2 > len(batch) or any(extent not in (1, full) for extent, full in pairs):
        raise ArgumentError(
            f"{name} has shape {shape}, but the result has the batch axes {batch}.",
            name=name,
            got=shape,
        )


def output_spec(
    interface: Interface, arguments: Arguments, output: Output, shape: ProblemShape
) -> TensorSpec:
    """That of one batch item, or of the whole of what a scatter writes."""
    node, write = interface.graph.nodes[output.members[0]], interface.graph.write_of(output)
    spec = node.get_output_spec(shape)
    if spec is None and write and write.base:
        return TensorSpec(arguments.tensors[write.base].shape, write.dtype)
    if spec is None and write:
        return TensorSpec((shape.m if write.map.has_rows else 1, write.extent), write.dtype)
    if not isinstance(spec, TensorSpec):
        raise GraphError(f"get_output_spec of {node} must return a TensorSpec, got {spec!r}.")
    return spec


def ask_nodes(
    interface: Interface,
    graph: Graph,
    arguments: Arguments,
    shape: ProblemShape,
    batch: tuple[int, ...],
) -> tuple[int, ...]:
    """Each node's workspace size, once it has said that it can implement the problem."""
    specs = {
        source: TensorSpec(array.shape[-2:] if batch else array.shape, array.dtype)
        for source, array in interface.matrices(arguments).items()
    }
    for output in graph.outputs:
        specs |= dict.fromkeys(output.targets, output_spec(interface, arguments, output, shape))
    blanks = {at: GlobalTensor(interface.name_of(at), stand_in(x)) for at, x in specs.items()}
    sizes = []
    for member, node in enumerate(graph.nodes):
        args = arguments.for_node(node, member, blanks)
        if not node.can_implement(shape, args):
            raise ArgumentError(
                f"can_implement of {graph.label(member)} is false for (M, N, K) = {tuple(shape)} "
                f"and {args}."
            )
        size = node.get_workspace_size(shape, args)
        sizes.append(whole_number(f"The workspace size of {node}", size))
    for unit in graph.meaning.units:
        form = None if unit.is_node else graph.meaning.forms[unit.forms[0]]
        if isinstance(form, Write) and form.reduces:
            cores, extent = slots_shape(form.map, shape.m, form.width, shape.vector_cores)
            size = (cores + form.source.is_total) * extent * wide_type(form.dtype).itemsize
            sizes[unit.member] += round_up(size, BLOCK_BYTES)
    return tuple(sizes)


def check_indices(interface: Interface, matrices: dict[Source, Array], rows: int) -> None:
    """Refuse a row number that a gather or a scatter cannot follow. Only the first `rows` count."""
    for form in interface.graph.meaning.accesses:
        if (index := form.map.index) is None:
            continue
        base = form.base if isinstance(form, Write) else None
        table, named = matrices[base or form.source], matrices[index][..., :rows, 0]
        name, count, least = interface.name_of(index), table.shape[-2], -1 if base else 0
        if (wrong := (named < least) | (named >= count)).any():
            place = np.argwhere(wrong)[0].tolist()
            skip = ", or -1 to skip a row" if base else ""
            raise ArgumentError(
                f"{name}{place} is {named[wrong][0]}, but {interface.name_of(base or form.source)} "
                f"has {count} rows. An index runs from 0 to {count - 1}{skip}.",
                name=name,
                given=int(named[wrong][0]),
            )


def check_distinct(
    interface: Interface, matrices: dict[Source, Array], batch: tuple[int, ...], rows: int
) -> None:
    """Refuse a scatter that would replace one row twice, since nothing orders the two."""
    for write in interface.graph.meaning.writes.values():
        if write.base is None or write.combine is not None or (index := write.map.index) is None:
            continue
        *items, count, _ = matrices[write.base].shape
        named = np.broadcast_to(matrices[index][..., :rows, 0], (*batch, rows))
        first_rows = np.arange(np.prod(items, dtype=int)).reshape(*items, 1) * count
        places, times = np.unique((named + first_rows)[named >= 0], return_counts=True)
        if (times > 1).any():
            name, row = interface.name_of(index), int(places[times > 1][0] % count)
            raise ArgumentError(
                f"{name} names row {row} more than once, and nothing orders two copies to one "
                "row. Give each row its own place, -1 to skip it, or add with fn.index_add.",
                name=name,
                given=row,
            )


def check_column_numbers(interface: Interface, arguments: Arguments, rows: int) -> None:
    """Refuse an input that picks a column that is not there. Only the first `rows` count."""
    for name, numbers in interface.graph.column_numbers:
        for source, matrix in interface.matrices(arguments).items():
            if interface.graph.nodes[source.member].name == name:
                numbers.check(name, matrix[..., :rows, :])
