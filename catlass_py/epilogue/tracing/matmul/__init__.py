"""Fitting expressions to a matmul, and making nodes of them."""
