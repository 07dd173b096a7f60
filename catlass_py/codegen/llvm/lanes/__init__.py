"""Instructions and casts on the lanes of a vector."""
