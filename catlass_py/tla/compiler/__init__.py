"""Rewrites a kernel so that Python can run it, and traces it for its static facts."""
