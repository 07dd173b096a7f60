"""A blocked matmul as machine code."""
