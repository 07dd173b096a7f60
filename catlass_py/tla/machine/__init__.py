"""The simulated chip: memories, pipes, cores and the scheduler that runs them."""
