"""The operations that a kernel calls."""
