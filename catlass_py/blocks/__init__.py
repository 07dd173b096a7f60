"""Matmul kernels: BlockMmad, BlockEpilogue, and the engines behind Gemm and GroupedGemm."""

from catlass_py.blocks.gemm import Gemm, GroupedGemm
from catlass_py.blocks.plan.plan import Plan
from catlass_py.blocks.plan.walk import walk_block

__all__ = ["Gemm", "GroupedGemm", "Plan", "walk_block"]
