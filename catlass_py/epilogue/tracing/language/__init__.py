"""Running a function on symbolic values. It knows nothing of chips or of matmul."""
