"""Turning expressions into the ops and casts of one chip."""
