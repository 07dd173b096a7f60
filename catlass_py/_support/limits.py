"""Sizes past which a request is refused at once. All lie well above real use."""

MAX_BLOCKS = 65_535
MAX_CORES = 4096
MAX_IDLE_ITERATIONS = 500_000
MAX_EXTENT = 2**40
MAX_NODES = 10_000
MAX_STEPS = 20_000
MAX_TILES = 1_000_000
MAX_TABLE_ROWS = 10_000
MAX_THREADS = 1024
