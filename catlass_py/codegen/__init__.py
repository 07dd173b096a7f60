"""Recorded instructions as host loops (NumPy or machine code) and as CATLASS C++."""
