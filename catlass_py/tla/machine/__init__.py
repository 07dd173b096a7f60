"""The simulated chip: memories, pipes, cores and the dispatcher that runs them."""
