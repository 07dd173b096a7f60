"""CATLASS's identity swizzle, plain and grouped, and the two baseline orders."""

from __future__ import annotations

import attrs

from catlass_py.scheduler.base import BlockScheduler
from catlass_py.scheduler.dealt import DealtScheduler
from catlass_py.scheduler.params import whole_field


class RowMajorScheduler(DealtScheduler):
    """`row_major`: the grid row by row. A baseline."""

    name = "row_major"

    def _cell_at(self, number: int) -> tuple[int, int]:
        return divmod(number, self.n_cnt)


class ColumnMajorScheduler(DealtScheduler):
    """`column_major`: the grid column by column. A baseline."""

    name = "column_major"

    def _cell_at(self, number: int) -> tuple[int, int]:
        column, row = divmod(number, self.m_cnt)
        return row, column


class IdentitySwizzleScheduler(DealtScheduler):
    """`identity_swizzle`: CATLASS's `GemmIdentityBlockSwizzle`, to and fro along bands."""

    name = "identity_swizzle"

    @attrs.frozen(kw_only=True)
    class Params(BlockScheduler.Params):
        """A band holds `swizzle_offset` grid rows (direction 0) or columns (direction 1)."""

        swizzle_offset: int = whole_field(1)
        swizzle_direction: int = whole_field(0, least=0, most=1)

    def _cell_at(self, number: int) -> tuple[int, int]:
        if self.params.swizzle_direction == 0:
            return _banded_cell(number, self.m_cnt, self.n_cnt, self.params.swizzle_offset)
        column, row = _banded_cell(number, self.n_cnt, self.m_cnt, self.params.swizzle_offset)
        return row, column


class GroupedSliceMScheduler(IdentitySwizzleScheduler):
    """`grouped_slice_m`: each group in the identity swizzle, dealt on from where the last ended."""

    name = "grouped_slice_m"


def _banded_cell(number: int, rows: int, columns: int, band_rows: int) -> tuple[int, int]:
    band, inside = divmod(number, band_rows * columns)
    top = band * band_rows
    column, row = divmod(inside, min(band_rows, rows - top))
    return top + row, columns - 1 - column if band % 2 else column
