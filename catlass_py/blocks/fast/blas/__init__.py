"""The engine that multiplies through BLAS."""
