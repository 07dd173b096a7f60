"""Nodes joined into a graph: building, folding and checking it, and its place in UB."""
