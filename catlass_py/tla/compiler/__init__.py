"""Rewrites a kernel so that Python can run it, and holds the static facts of its trace."""
