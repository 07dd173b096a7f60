"""Finds the rows of a strip in each tensor of a call."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from catlass_py.device.formats import Array
from catlass_py.epilogue.meaning.maps import Source
from catlass_py.host.inputs import batch_item


class Rows:
    """`strip` counts through all batch items of `m` rows, or all groups, which end at `ends`."""

    def __init__(
        self,
        strip: range,
        tensors: Mapping[Source, Array],
        batch: tuple[int, ...] = (),
        m: int = 1,
        ends: Array | None = None,
    ) -> None:
        self.count, self._strip, self._tensors = len(strip), strip, tensors
        self._rows: slice | Array = slice(strip.start, strip.stop)
        self._items: tuple[Array | np.intp, ...] = ()
        if ends is None and not batch:
            return
        numbers = np.arange(strip.start, strip.stop)
        if ends is not None:
            batch, items = (len(ends),), np.searchsorted(ends, numbers, "right")
        else:
            items, within = np.divmod(numbers, m)
            self._rows = slice(within[0], within[-1] + 1) if items[0] == items[-1] else within
        self._items = np.unravel_index(items[0] if items[0] == items[-1] else items, batch)

    def of(self, source: Source, named: Array | None = None) -> Array:
        """The strip's rows of an input, or the `named` ones. A single row stays one."""
        tensor = self._tensors[source]
        own = self._items[len(self._items) - tensor.ndim + 2 :]
        items = [item if extent > 1 else 0 for item, extent in zip(own, tensor.shape, strict=False)]
        rows = named if named is not None else self._rows if tensor.shape[-2] > 1 else 0
        found: Array = tensor[(*items, rows)]
        return found if found.ndim == 2 else found[None]

    def named_by(self, index: Source) -> Array:
        """For each of the strip's rows, the row that an index tensor names."""
        return np.broadcast_to(self.of(index)[:, 0], self.count)

    def item_of(self, source: Source) -> Array:
        """The matrix of an output for the strip's one batch item."""
        tensor = self._tensors[source]
        return tensor if tensor.ndim == 2 else batch_item(tensor, tuple(map(int, self._items)))

    def to_write(self, source: Source) -> Array:
        """The strip's rows of an output, which is dense."""
        tensor = self._tensors[source]
        flat = tensor.reshape(math.prod(tensor.shape[:-1]), tensor.shape[-1])
        return flat[self._strip.start : self._strip.stop]
