"""A planned kernel as CATLASS C++."""

from catlass_py.codegen.cpp.export import export_of
from catlass_py.codegen.cpp.spec import KernelSpec

__all__ = ["KernelSpec", "export_of"]
