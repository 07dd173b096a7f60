"""The chip: architectures, number formats and casts, vector instructions, on-chip memory."""
