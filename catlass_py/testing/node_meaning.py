"""What a node's meaning tells a check: the widths that it takes, its arguments and its outputs."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from catlass_py.device.arrays import TensorSpec
from catlass_py.device.formats import DType
from catlass_py.epilogue.contract import VisitorImpl, signature_of, statement_of
from catlass_py.epilogue.meaning.flattening import Flattener
from catlass_py.epilogue.meaning.forms import Access, Write
from catlass_py.epilogue.meaning.meaning import Meaning
from catlass_py.errors import GraphError

_WIDEST = 8192
_USUAL_NUMBER = 3


@attrs.frozen
class Stated:
    """The meaning of one node, on its own."""

    node: VisitorImpl
    meaning: Meaning

    @classmethod
    def of(cls, node: VisitorImpl, input_types: Sequence[DType], n: int) -> Stated:
        """At the least width from `n` on that it takes, such as a whole number of heads."""

        def at(width: int) -> Stated:
            flat = Flattener(width, is_gated=True)
            flat.add(statement_of(node, 0), [flat.placeholder(each) for each in input_types])
            return cls(node, flat.finish())

        for width in range(n, _WIDEST + 1):
            with contextlib.suppress(GraphError, ValueError):
                return at(width)
        return at(n)

    @property
    def output_fields(self) -> list[str]:
        """In the order in which it writes them."""
        writes = (form.source for form in self.meaning.accesses if isinstance(form, Write))
        return [str(source.field) for source in dict.fromkeys(writes) if not source.is_total]

    @property
    def index_fields(self) -> set[str]:
        """Those that name rows."""
        return {str(index.field) for form in self.meaning.accesses if (index := form.map.index)}

    def usual_arguments(self, m: int) -> tuple[Any, ...]:
        """For each field but the outputs, what its forms take. A table has a row for each row."""
        usual: dict[str | int, Any] = {}
        for form in self.meaning.accesses:
            if source := form.base if isinstance(form, Write) else form.source:
                usual[source.field] = _spec_of(form, m)
        rows = np.random.default_rng(m).permutation(m).astype(np.int32).reshape(m, 1)
        usual |= dict.fromkeys(self.index_fields, rows)
        numbers = {source.field for source in self.meaning.numbers.values()}
        fields = signature_of(self.node.Arguments).parameters.values()
        given = [each for each in fields if each.name not in self.output_fields]
        while given and given[-1].default is not given[-1].empty and given[-1].name not in usual:
            given.pop()
        whole = TensorSpec((m, self.meaning.n), self.node.element_output)
        for each in given:
            missing = _USUAL_NUMBER if each.name in numbers else whole
            usual.setdefault(each.name, missing if each.default is each.empty else each.default)
        return tuple(usual[each.name] for each in given)


def _spec_of(form: Access, m: int) -> TensorSpec:
    return TensorSpec((m if form.map.has_rows else 1, form.extent), form.dtype)
