"""Which kernel a row of each of the vendor's profiles speaks of."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from catlass_py._support.integers import round_up
from catlass_py.cli.tables import read_decimal, read_number, spelling
from catlass_py.device.cube import Operands
from catlass_py.device.formats import as_format
from catlass_py.errors import ArgumentError, CatlassError
from catlass_py.tuning.kernels import Kernel

Cells: TypeAlias = Mapping[str, str]
"""By the spelling of its title, each cell that has a value."""

NO_SHAPE = "the shape is not recorded"
NO_MATMUL = "not a matmul"
UNKNOWN_GROUPS = "the sizes of the groups are not recorded"

_TENSOR = r"_([a-z0-9]+)x([a-z]+)"
_TILE = r"_(\d{1,6})x(\d{1,6})x(\d{1,6})"
_DESCRIPTION = re.compile(rf"{_TENSOR * 3}{_TILE * 2}_swizzle(\d{{1,6}})x(\d)$", re.ASCII)
_LONGEST_DESCRIPTION = 500
_LAYOUTS = {"rowmajor": "row", "columnmajor": "column", "zn": "nz", "nz": "nz"}
_KNOWN_KERNEL = re.compile(r"(basic|quant|grouped|optimized)_matmul|matmul_gelu")
_PLAIN_MATMUL = re.compile(r"((quant)?batch|grouped|quant)?matmul(v\d+)?|gemm(v\d+)?")
_LARGEST_BATCH = 4096


class Unusable(Exception):
    """Gives the reason, in words that are the same for all such rows."""


class Described(NamedTuple):
    """`flaw` says why its time teaches nothing, although its shape is good."""

    name: str
    kernel: Kernel | None
    flaw: str = ""
    blocks: int | None = None
    has_vector_cores: bool = False


def tuner_row(cells: Cells) -> Described:
    """Of `mstuner_catlass`. Column C misstates a quantised output, so all types come from here."""
    description = cells.get("description", "").lower()[-_LONGEST_DESCRIPTION:]
    if not (parts := _DESCRIPTION.search(description)):
        raise Unusable("the description does not end in types, tiles and a swizzle")
    name = description[: parts.start()].removeprefix("catlass_gemm_")
    a, layout_a, b, layout_b, c, layout_c = parts.groups()[:6]
    base_m, base_n, l1_k, l0_m, l0_n, l0_k, offset, direction = map(int, parts.groups()[6:])
    m, n, k = (_count(cells.get(axis, ""), axis.upper()) for axis in "mnk")
    flaws = {
        "the kernel is not known": not _KNOWN_KERNEL.search(name),
        UNKNOWN_GROUPS: "grouped" in name,
        "a kernel that pads its operands first is not modelled": bool(
            re.search("(?<!without_)padding", name) or "padding" in layout_a + layout_b
        ),
        "the layout is not modelled": {layout_a, layout_b} - _LAYOUTS.keys()
        or layout_c != "rowmajor",
        "an L0 tile narrower than the L1 tile is not modelled": (l0_m, l0_n) != (base_m, base_n),
    }
    if "grouped" in name and "slice_m" not in name:
        raise Unusable(UNKNOWN_GROUPS)
    groups = _count(cells.get("groupcount", "1"), "the count of groups")
    tile = {"base_m": base_m, "base_n": base_n, "l1_k": l1_k, "l0_k": l0_k}
    kernel = Kernel(
        shape=(m, n, k),
        dtype=_operand_type(a, b),
        out_dtype=_type(c),
        layout_a=_LAYOUTS.get(layout_a.removeprefix("padding")),
        layout_b=_LAYOUTS.get(layout_b.removeprefix("padding")),
        groups=_even_groups(m, groups) if "grouped" in name else None,
        epilogue="gelu" if "gelu" in name else None,
        scheduler="identity_swizzle",
        params=tile | {"swizzle_offset": offset, "swizzle_direction": direction},
    )
    return Described(name, kernel, next((why for why, holds in flaws.items() if holds), ""))


def op_row(cells: Cells) -> Described:
    """Of `msprof op`, which records neither shape nor tile."""
    kind = cells.get("type", "").lower()
    if kind not in ("cube", "mix"):
        raise Unusable(NO_MATMUL)
    now, rated = (_megahertz(cells.get(title, "")) for title in ("currentfreq", "ratedfreq"))
    flaw = "the chip ran below its rated frequency" if now and rated and now < rated else ""
    return Described(cells.get("name", ""), None, flaw, _blocks(cells), kind == "mix")


def summary_row(cells: Cells) -> Described:
    """Of `op_summary` or `kernel_details`. Only the shapes tell which way round an operand is."""
    name = cells.get("type", "")
    kind, core = spelling(name), spelling(cells.get("core", ""))
    if not re.search("matmul|gemm", kind) or core in ("aivectorcore", "aicpu", "communication"):
        raise Unusable(NO_MATMUL)
    if not _PLAIN_MATMUL.fullmatch(kind):
        raise Unusable(f"{name[:60]} does more than a matmul")
    (a, b), (c,) = _matrices(cells, "input", 2), _matrices(cells, "output", 1)
    m, n = c.rows, c.columns
    if b.batch == 1 and a.batch * a.rows == c.batch * m and a.batch * c.batch > 1:
        m *= c.batch
        a, c = a._replace(batch=1, rows=m), c._replace(batch=1)
    # B is (N, K) if A is (M, K) or (K, M) and B is not (K, N).
    depths = [k for k in (*a.sides, *b.sides) if a.layouts(m, k) and b.layouts(k, n)]
    if not depths:
        raise Unusable("the shapes do not make a product")
    k, is_grouped = min(depths), kind.startswith("grouped")
    groups = _even_groups(m * c.batch, b.batch if is_grouped else c.batch)
    dtype = _operand_type(a.dtype, b.dtype)
    kernel = Kernel(
        shape=(m * c.batch, n, k),
        dtype=dtype,
        out_dtype=_type(c.dtype),
        layout_a=_if_certain(a.layouts(m, k)),
        layout_b=_if_certain(b.layouts(k, n)),
        groups=groups if len(groups) > 1 else None,
        hf32=dtype == "float32" and cells.get("hf32eligible", "").lower() in ("yes", "true"),
    )
    flaw = (
        "one operand is shared by a batch of the other"
        if 1 in (a.batch, b.batch) and c.batch > 1
        else ""
    )
    return Described(name, kernel, UNKNOWN_GROUPS if is_grouped else flaw, _blocks(cells))


class _Matrix(NamedTuple):
    batch: int
    rows: int
    columns: int
    dtype: str
    fractal: tuple[int, int] | None
    """In the NZ format, to what the rows and the columns are padded."""

    @property
    def sides(self) -> tuple[int, int]:
        return self.rows, self.columns

    def layouts(self, rows: int, columns: int) -> set[str]:
        """Those in which this can hold a matrix of that size."""
        height, width = self.fractal or (1, 1)
        return {
            "nz" if self.fractal else layout
            for layout, (outer, inner) in (("row", (rows, columns)), ("column", (columns, rows)))
            if (round_up(outer, height), round_up(inner, width)) == self.sides
        }


def _if_certain(layouts: set[str]) -> str | None:
    return min(layouts) if len(layouts) == 1 else None


def _matrices(cells: Cells, side: str, count: int) -> list[_Matrix]:
    shapes, types, formats = (
        [entry.strip() for entry in cells.get(side + title, "").strip("\"'“” ").split(";")]
        for title in ("shapes", "datatypes", "formats")
    )
    if len(shapes) < count or not all(shapes[:count]):
        raise Unusable(NO_SHAPE)
    if len(types) < count or not all(types[:count]):
        raise Unusable("the types are not recorded")
    matrices = []
    for shape, dtype, form in zip(shapes[:count], types, formats + [""] * count, strict=False):
        extents, fractal = [_count(each, "an extent") for each in shape.split(",")], None
        if "NZ" in form.upper() and len(extents) >= 4:
            *batch, across, down, height, width = extents
            extents, fractal = [*batch, down * height, across * width], (height, width)
        if len(extents) < 2:
            raise Unusable("the shapes do not make a product")
        *batch, rows, columns = extents
        matrices.append(_Matrix(math.prod(batch), rows, columns, dtype, fractal))
    return matrices


def _even_groups(rows: int, count: int) -> tuple[int, ...]:
    if count > _LARGEST_BATCH:
        raise Unusable(f"more than {_LARGEST_BATCH} matrices in one launch")
    each, left = divmod(rows, count)
    return (each + 1,) * left + (each,) * (count - left)


def _count(cell: str, what: str) -> int:
    try:
        number = read_number(cell, ",")
    except ArgumentError:
        number = 0
    if not number:
        raise Unusable(f"{what} is not plainly a whole number above zero")
    return number


def _blocks(cells: Cells) -> int | None:
    return _count(cells["blocks"], "Block Dim") if cells.get("blocks", "0") != "0" else None


def _megahertz(cell: str) -> float | None:
    """No chip runs at 1.8 MHz, so a mark before three digits parts thousands."""
    return read_decimal(re.sub(r"(?<=^\d)[.,](?=\d{3})", "", cell).replace(",", "."), ".")


def _type(name: str) -> str:
    bare = name.lower().removeprefix("dt_")
    try:
        return as_format("float32" if bare == "float" else bare).name
    except CatlassError:
        raise Unusable(f"the type {name[:40]} is not known") from None


def _operand_type(a: str, b: str) -> str:
    if _type(a) != _type(b):
        raise Unusable("A and B differ in type")
    return Operands.of_one_type(_type(a)).type_name
