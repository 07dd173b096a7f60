"""ComputeFns, their scalars, and the record of what one does."""
