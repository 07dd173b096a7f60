"""Matmul kernels: BlockMmad, BlockEpilogue, and the engines behind Gemm and GroupedGemm."""
