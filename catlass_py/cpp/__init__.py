"""C++ on the host: the stand-in of AscendC and CATLASS, and the compiler that builds against it."""

from catlass_py.cpp.compiler import CompileError
from catlass_py.cpp.loading.compute_fns import load_compute_fn
from catlass_py.cpp.loading.schedulers import load_scheduler

__all__ = ["CompileError", "load_compute_fn", "load_scheduler"]
