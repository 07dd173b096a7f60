"""A `Loop` as SIMD machine code. Only `jit` needs llvmlite: the rest writes LLVM IR as text."""
