"""Compose, check and run CATLASS matmul epilogues and schedulers on a CPU."""
