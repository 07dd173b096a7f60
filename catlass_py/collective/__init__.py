"""Matmul fused with a collective (MC2): per-rank goldens, and a design check that needs no data."""

from catlass_py.collective.design import Design, check_design
from catlass_py.collective.operators import (
    all_gather_matmul,
    all_to_all_matmul,
    matmul_reduce_scatter,
)
from catlass_py.collective.overlap import Link, overlap_time
from catlass_py.collective.rounds import Rounds

__all__ = [
    "Design",
    "Link",
    "Rounds",
    "all_gather_matmul",
    "all_to_all_matmul",
    "check_design",
    "matmul_reduce_scatter",
    "overlap_time",
]
