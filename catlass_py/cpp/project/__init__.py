"""An export as a folder that builds: the kernel, a host program, CMake and a README."""
