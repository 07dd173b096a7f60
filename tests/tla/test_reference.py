"""Every entry of upstream's kernel API reference exists, with its parameter names."""

import functools
import inspect

import pytest

from catlass_py import tla

FUNCTIONS = """
make_shape components | make_coord components | make_stride components
make_layout shape stride origin_shape layoutTag | make_layout_with_tag shape dtype layoutTag
tile_view source shape coord | get_tile tensor coord shape | make_tensor ptr layout coord
make_tensor_like ptr like layoutTag | make_ptr dtype value mem_space assumed_align
recast_ptr ptr dtype | Numeric.to self dtype round_mode | Numeric.bitcast self dtype
as_numeric obj | Float.sqrt self | copy dst src params scale | Tensor.load self params
Tensor.store self value params mask | Tensor.fill self value
mmad acc lhs rhs init_c unit_flag compute_order hf32_mode
mmad_mx acc lhs rhs init_c unit_flag compute_order
create_mask pattern dtype | update_mask true_shape dtype
exp operand mask | log operand mask | sqrt operand mask | abs operand mask | neg operand mask
add lhs rhs mask | sub lhs rhs mask | mul lhs rhs mask | max lhs rhs mask | min lhs rhs mask
div lhs rhs mask | shift_left source shift mask | shift_right source shift mask
bitwise_not operand mask | bitwise_and src0_reg src1_reg mask
bitwise_or src0_reg src1_reg mask | bitwise_xor src0_reg src1_reg mask
where mask x y | cmp lhs rhs mode mask | full value dtype mask | arange base order dtype
gather x y mask | VectorSSA.reduce self kind mask init_value reduction_profile
interleave src0 src1 | deinterleave src0 src1 | squeeze src mask
VectorSSA.to self dst_type params mask | VectorSSA.bitcast self dst_type
flag name src_pipe dst_pipe | cross_flag name mode
cross_core_set_flag cross_flag_value pipe aiv_id | cross_core_wait_flag cross_flag_value pipe aiv_id
set_flag flag_value | wait_flag flag_value | pipe_barrier pipe | mutex resource id
mutex_guard mutexes | mutex_lock mutex_value pipe | mutex_unlock mutex_value pipe
local_mem_bar src dst | allocate shape dtype mem_scope byte_alignment | print args
range start end step | range_constexpr start end step | cube | vector
vec.func mode thread_block_dim | arch.block_idx | arch.block_num | arch.sub_block_idx
arch.thread_idx | arch.thread_block_dim | arch.sync_threads
arch.get_capacity_in_bytes mem_scope | arch.get_dyn_ub dtype byte_alignment
"""
CONSTANTS = {
    "arch": "RowMajor ColumnMajor zN nZ L0Clayout zNUnAlign zZMxScale nNMxScale RowMajorMxScaleA "
    "colMajorMxScaleB SCALAR VECTOR CUBE MTE1 MTE2 MTE3 FIX L1 L0A L0B L0C UB",
    "mask": "ALL ALLF VL1 VL2 VL3 VL4 VL8 VL16 VL32 VL64 VL128 M3 M4 H Q",
    "pipes": "ALL SCALAR VECTOR CUBE MTE1 MTE2 MTE3 FIX",
    "ReductionOp": "ADD MAX MIN",
    "AddressSpace": "generic gm l1 l0a l0b l0c ub",
}
ENTRIES = [entry.split() for line in FUNCTIONS.strip().splitlines() for entry in line.split("|")]


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry[0])
def test_a_function(entry):
    function = functools.reduce(getattr, entry[0].split("."), tla)
    assert list(inspect.signature(function).parameters) == entry[1:]
    assert function.__doc__


@pytest.mark.parametrize("group", CONSTANTS)
def test_a_group_of_constants(group):
    assert [
        name for name in CONSTANTS[group].split() if not hasattr(getattr(tla, group), name)
    ] == []
