"""A planned kernel as CATLASS C++."""

from catlass_py.codegen.cpp.kernel import KernelSpec, write_cpp

__all__ = ["KernelSpec", "write_cpp"]
