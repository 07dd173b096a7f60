"""The engine that multiplies in generated machine code."""
