"""An element-wise loop as machine code."""
