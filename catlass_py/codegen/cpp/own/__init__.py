"""The text for our own kernel, whose headers are in `include/catlass_py`."""
