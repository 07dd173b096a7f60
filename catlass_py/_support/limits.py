"""Sizes past which a request is refused at once. All lie well above real use."""

MAX_AXES = 32
MAX_BLOCKS = 65_535
MAX_CORES = 4096
MAX_IDLE_ITERATIONS = 500_000
MAX_ELEMENTS = 2**59
MAX_EXTENT = 2**40
MAX_FILE_ELEMENTS = 2**32
MAX_MIXED_COLUMNS = 2**22
MAX_NODES = 10_000
MAX_ROUNDS = 4096
MAX_STEPS = 20_000
MAX_TILES = 1_000_000
MAX_TABLE_BYTES = 8 * 2**20
MAX_TABLE_ROWS = 10_000
MAX_THREADS = 1024
MAX_WINDOW_OFFSET = 2**26

TWO_STEPS = (
    "A reduction is complete only after the last tile, so it cannot feed back into the graph. "
    "Take two steps: return it from one Gemm, as in top = Gemm(row_max)(a, b), and pass it to a "
    "second as an input, as in Gemm(shifted)(a, b, top=top[:, None])."
)
"""The way round the limit on what a graph may do with a reduction."""
