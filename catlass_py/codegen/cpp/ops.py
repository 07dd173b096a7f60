"""The C++ of each op and each cast of a graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from catlass_py.codegen.cpp.fields import FieldUse, field_use
from catlass_py.codegen.cpp.spelling import cannot_export
from catlass_py.codegen.cpp.structs import Structs
from catlass_py.device.arch import Arch
from catlass_py.device.chip_casts import check_cast
from catlass_py.device.headroom import Area
from catlass_py.device.rounding import RoundMode
from catlass_py.epilogue import ops
from catlass_py.epilogue.compute.compute_fn import input_counts, rehearse
from catlass_py.epilogue.compute.program import Program
from catlass_py.epilogue.compute.scalar import Scalar
from catlass_py.epilogue.graph.graph import Graph
from catlass_py.epilogue.meaning.forms import Apply, Convert, Form
from catlass_py.errors import UnsupportedError


class Ops:
    """For each form that applies an op, its template's name and how it uses its fields."""

    def __init__(
        self, graph: Graph, forms: Mapping[int, Form], arch: Arch, areas: Sequence[Area]
    ) -> None:
        self.uses: dict[int, FieldUse] = {}
        self.names: dict[int, str] = {}
        self.structs = Structs(arch, areas)
        for number, form in forms.items():
            if isinstance(form, Apply):
                program = _program(form, graph)
                use = self.uses[number] = field_use(form.op, form.dtype, len(program.inputs))
                self.names[number] = (
                    f"Fusion::{type(form.op).__name__}"
                    if type(form.op) in ops.IN_CATLASS
                    else self.structs.name_for(form.op, program, use)
                )

    def fields(self, number: int, form: Apply, passed: Mapping[tuple[int, int], str]) -> str:
        """Its scalars in braces. `passed` has those that are parameters, by form and field."""
        values = []
        for field in self.uses[number].passed:
            value = form.op.scalars[field]
            assert not isinstance(value, Scalar)
            _, literal = self.uses[number].typed(field, value, form.dtype)
            values.append(passed.get((number, field)) or literal)
        return "{" + ", ".join(values) + "}"


def _program(form: Apply, graph: Graph) -> Program:
    if form.member in graph.order:
        return form.program
    # It never runs, so any input count that the op accepts will do.
    least, _ = input_counts(form.op)
    for count in range(least, least + 3):
        if program := rehearse(form.op, form.dtype, count):
            return program
    problem = "it never runs, and cannot be recorded. Remove it."
    raise cannot_export(graph.label(form.member), problem)


def round_mode(form: Convert, arch: Arch) -> str:
    """Its mode, or RINT where the vendor lists that and not NONE, which rounds alike."""
    mode = form.round_mode
    try:
        own, rint = (
            check_cast(arch, form.source_type, form.dtype, x) for x in (mode, RoundMode.RINT)
        )
    except UnsupportedError:
        own = rint = None
    is_swapped = mode is RoundMode.NONE and own and not rint
    return f"AscendC::RoundMode::CAST_{(RoundMode.RINT if is_swapped else mode).name}"
