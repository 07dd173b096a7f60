"""CATLASS's TLA kernel language, run and race-checked on a CPU.

Use `from catlass_py import tla` where a program for the device has `import catlass.tla as tla`.
"""

from catlass_py.tla import arch, params, runtime, utils, vec
from catlass_py.tla.errors import DSLOptimizationWarning, TlaCoreAPIError, TlaExecutionError
from catlass_py.tla.host.arguments import Constexpr
from catlass_py.tla.host.compiled import CompiledKernel, finalize, get_aicore_num, initialize
from catlass_py.tla.host.compiled import compile_kernel as compile
from catlass_py.tla.host.kernels import extern, jit, kernel
from catlass_py.tla.host.tensors import from_dlpack, make_fake_tensor
from catlass_py.tla.machine.pipes import PipeId as pipes
from catlass_py.tla.machine.spaces import AddressSpace
from catlass_py.tla.ops.arithmetic import absolute as abs
from catlass_py.tla.ops.arithmetic import (
    add,
    bitwise_and,
    bitwise_not,
    bitwise_or,
    bitwise_xor,
    cmp,
    div,
    exp,
    log,
    mul,
    neg,
    shift_left,
    shift_right,
    sqrt,
    sub,
    where,
)
from catlass_py.tla.ops.arithmetic import maximum as max
from catlass_py.tla.ops.arithmetic import minimum as min
from catlass_py.tla.ops.buffers import allocate, make_ptr, recast_ptr
from catlass_py.tla.ops.copies import copy
from catlass_py.tla.ops.flags import (
    cross_core_set_flag,
    cross_core_wait_flag,
    cross_flag,
    flag,
    local_mem_bar,
    pipe_barrier,
    set_flag,
    wait_flag,
)
from catlass_py.tla.ops.lanes import MaskPattern as mask
from catlass_py.tla.ops.lanes import (
    arange,
    create_mask,
    deinterleave,
    full,
    interleave,
    squeeze,
    update_mask,
)
from catlass_py.tla.ops.loads import gather
from catlass_py.tla.ops.mmad import mmad, mmad_mx
from catlass_py.tla.ops.mutexes import mutex, mutex_guard, mutex_lock, mutex_unlock
from catlass_py.tla.ops.printing import device_print as print
from catlass_py.tla.ops.ranges import Range as range
from catlass_py.tla.ops.ranges import const_expr, range_constexpr
from catlass_py.tla.ops.regions import cube, vector
from catlass_py.tla.options import settings
from catlass_py.tla.tensor import Tensor, get_tile, make_tensor, make_tensor_like, tile_view
from catlass_py.tla.values.layouts import (
    make_coord,
    make_layout,
    make_layout_with_tag,
    make_shape,
    make_stride,
)
from catlass_py.tla.values.masks import MaskSSA
from catlass_py.tla.values.numeric import (
    BFloat16,
    Bool,
    Float,
    Float4E1M2,
    Float4E2M1,
    Float8E4M3FN,
    Float8E5M2,
    Float8E8M0,
    Float16,
    Float32,
    Int8,
    Int16,
    Int32,
    Int64,
    Integer,
    Numeric,
    UInt8,
    UInt16,
    UInt32,
    UInt64,
    as_numeric,
    cast,
    dtype_size_bytes,
)
from catlass_py.tla.values.pointers import Pointer
from catlass_py.tla.values.registers import ReductionOp, VectorSSA

__all__ = [
    "AddressSpace",
    "BFloat16",
    "Bool",
    "CompiledKernel",
    "Constexpr",
    "DSLOptimizationWarning",
    "Float",
    "Float4E1M2",
    "Float4E2M1",
    "Float8E4M3FN",
    "Float8E5M2",
    "Float8E8M0",
    "Float16",
    "Float32",
    "Int8",
    "Int16",
    "Int32",
    "Int64",
    "Integer",
    "MaskSSA",
    "Numeric",
    "Pointer",
    "ReductionOp",
    "Tensor",
    "TlaCoreAPIError",
    "TlaExecutionError",
    "UInt8",
    "UInt16",
    "UInt32",
    "UInt64",
    "VectorSSA",
    "abs",
    "add",
    "allocate",
    "arange",
    "arch",
    "as_numeric",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "cast",
    "cmp",
    "compile",
    "const_expr",
    "copy",
    "create_mask",
    "cross_core_set_flag",
    "cross_core_wait_flag",
    "cross_flag",
    "cube",
    "deinterleave",
    "div",
    "dtype_size_bytes",
    "exp",
    "extern",
    "finalize",
    "flag",
    "from_dlpack",
    "full",
    "gather",
    "get_aicore_num",
    "get_tile",
    "initialize",
    "interleave",
    "jit",
    "kernel",
    "local_mem_bar",
    "log",
    "make_coord",
    "make_fake_tensor",
    "make_layout",
    "make_layout_with_tag",
    "make_ptr",
    "make_shape",
    "make_stride",
    "make_tensor",
    "make_tensor_like",
    "mask",
    "max",
    "min",
    "mmad",
    "mmad_mx",
    "mul",
    "mutex",
    "mutex_guard",
    "mutex_lock",
    "mutex_unlock",
    "neg",
    "params",
    "pipe_barrier",
    "pipes",
    "print",
    "range",
    "range_constexpr",
    "recast_ptr",
    "runtime",
    "set_flag",
    "settings",
    "shift_left",
    "shift_right",
    "sqrt",
    "squeeze",
    "sub",
    "tile_view",
    "update_mask",
    "utils",
    "vec",
    "vector",
    "wait_flag",
    "where",
]
