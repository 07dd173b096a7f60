"""Fast mode: the same answer at the speed of the host's matmul."""
