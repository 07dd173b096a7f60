"""The host side: binding buffers, compiling, launching, and running device scripts."""
