// Each case breaks one rule. The comment above it has the rule and a part of the message, and
// names the chip if only one has that rule. A case marked "sound" is its mended twin, and must run.
#include "kernels.hpp"

using layout::RowMajor;
using layout::zN;

// [type] in Exp
ON_A_VECTOR_CORE(exp_of_integers) { Exp(Ub<int32_t>(0), Ub<int32_t>(1), 8); }
// A2 [type] int8_t
ON_A_VECTOR_CORE(duplicate_of_bytes) { Duplicate(Ub<int8_t>(0), int8_t(1), 32); }
// A2 [type] in Gather
ON_A_VECTOR_CORE(gather_of_bytes) { Gather(Ub<int8_t>(0), Ub<int8_t>(1), Ub<uint32_t>(2), 0, 0); }
// A2 [type] in WholeReduceSum
ON_A_VECTOR_CORE(sum_of_integers) { WholeReduceSum(Ub<int32_t>(0), Ub<int32_t>(1), 8, 1, 1, 1, 8); }
// A2 [type] float8_e4m3_t
ON_A_VECTOR_CORE(cast_to_fp8) { Cast(Ub<float8_e4m3_t>(0), Ub(1), RoundMode::CAST_RINT, 8); }
// [round mode] float to bfloat16_t
ON_A_VECTOR_CORE(cast_without_mode) { Cast(Ub<bfloat16_t>(0), Ub(1), RoundMode::CAST_NONE, 8); }
// [scale] SetDeqScale
ON_A_VECTOR_CORE(unset_scale) { Cast(Ub<half>(0), Ub<int32_t>(1), RoundMode::CAST_NONE, 8); }
// [overlap] in Silu
ON_A_VECTOR_CORE(silu_in_place) { Silu(Ub(0), Ub(0), 8); }
// [overlap] exact
ON_A_VECTOR_CORE(shifted_overlap) { Abs(Ub(0)[8], Ub(0), 16); }
// [overlap] in Cast
ON_A_VECTOR_CORE(widening_in_place) { Cast(Ub(0), Ub<half>(0), RoundMode::CAST_NONE, 16); }
// [overlap] in Brcb
ON_A_VECTOR_CORE(brcb_in_place) { Brcb(Ub(0), Ub(0), 1, {1, 8}); }
// [scratch] in Sigmoid
ON_A_VECTOR_CORE(no_scratch) { Sigmoid(Ub(0), Ub(1), 8); }
// [scratch] an operand
ON_A_VECTOR_CORE(scratch_on_a_source) { Sigmoid(Ub(0), Ub(1), Ub<uint8_t>(1), 8); }
// A2 [reserved UB] byte 188416
ON_A_VECTOR_CORE(select_near_the_end) {
    Select(Ub(184), Ub<uint8_t>(0), Ub(1), Ub(2), SELMODE::VSEL_TENSOR_TENSOR_MODE, 8);
}
// [select mode] in Select
ON_A_VECTOR_CORE(select_in_another_mode) {
    Select(Ub(3), Ub<uint8_t>(0), Ub(1), 0.0f, SELMODE::VSEL_TENSOR_TENSOR_MODE, 8);
}
// [count] 256 bytes
ON_A_VECTOR_CORE(short_compare) { Compare(Ub<uint8_t>(0), Ub(1), Ub(2), CMPMODE::LT, 32); }
// [count] in DataCopy
ON_A_VECTOR_CORE(short_copy) { DataCopy(Ub(0), Ub(1), 7); }
// [count] not 65
ON_A_VECTOR_CORE(long_repeat) { WholeReduceSum(Ub(0), Ub(1), 65, 1, 1, 1, 8); }
// [count] 0 rows
ON_A_VECTOR_CORE(no_rows) { DataCopyPad(given.Gm(0), Ub(0), DataCopyExtParams(0, 4, 0, 0, 0)); }
// [padding] in DataCopyPad
ON_A_VECTOR_CORE(padded) { DataCopyPadExtParams<float>(true, 0, 1, 0); }
// [repeats] in WholeReduceSum
ON_A_VECTOR_CORE(many_sums) { WholeReduceSum(Ub(0), Ub(2), 8, 256, 1, 1, 1); }
// [repeats] in Brcb
ON_A_VECTOR_CORE(many_blocks) { Brcb(Ub(9), Ub(0), 256, {1, 8}); }
// [shift] 17 bits
ON_A_VECTOR_CORE(long_shift) { ShiftLeft(Ub<int16_t>(0), Ub<int16_t>(1), int16_t(17), 16); }

// [UB bounds] in Abs
ON_A_VECTOR_CORE(past_ub) { Abs(Ub(0), Ub(248), 8); }
// [UB bounds] at 32
ON_A_VECTOR_CORE(past_a_tensor) { Abs(LocalTensor<float>(TPosition::VECCALC, 0, 8), Ub(1), 9); }
// [alignment] byte 4
ON_A_VECTOR_CORE(unaligned_operand) { Abs(Ub(0)[1], Ub(1), 8); }
// [alignment] in DataCopyPad
ON_A_VECTOR_CORE(unaligned_copy) { CopyIn(Ub(0)[2], given.Gm(0), 8); }
// [alignment] in Gather
ON_A_VECTOR_CORE(poisoned_offsets) { Gather(Ub(0), Ub(1), Ub<uint32_t>(2), 0, 8); }
// 950 [offset] 131072
ON_A_VECTOR_CORE(far_gather) {
    Duplicate(Ub<int32_t>(2), 1 << 17, 8);
    PipeBarrier<PIPE_V>();
    Gather(Ub<half>(0), Ub<half>(3), Ub<uint32_t>(2), 0, 8);
}
// [GM bounds] which has 16384
ON_A_VECTOR_CORE(past_a_buffer) { CopyOut(given.Gm(0)[4090], Ub(0), 7); }
// [GM bounds] no buffer
ON_A_VECTOR_CORE(null_pointer) { GlobalTensor<float>().GetValue(0); }
// [core] on cube core 0
ON_A_CUBE_CORE(vector_call_on_the_cube) { Abs(Ub(0), Ub(1), 8); }
// [core] on vector core 0
ON_A_VECTOR_CORE(product_on_a_vector_core) {
    Multiply<half, RowMajor, half, RowMajor, float>(given);
}
// [block] larger
ON_A_CUBE_CORE(large_block) {
    Multiply<half, RowMajor, half, RowMajor, float>({65, 8, 8, given.buffers});
}
// [block] empty
ON_A_CUBE_CORE(empty_block) {
    Multiply<half, RowMajor, half, RowMajor, float>({0, 8, 8, given.buffers});
}
// [GM bounds] in BlockMmadTla
ON_A_CUBE_CORE(long_operand) {
    Multiply<half, RowMajor, half, RowMajor, float>({8, 8, 2000, given.buffers});
}
// [tile] fractal
ON_A_CUBE_CORE(inside_a_fractal) { Multiply<half, RowMajor, half, zN, float>(given, 8); }
// [tile] in GetTile
ON_A_CUBE_CORE(tile_past_the_edge) {
    auto all =
        tla::MakeTensor(given.Gm(0), tla::MakeLayout<float, RowMajor>(4u, 4u), Arch::PositionGM{});
    GetTile(all, tla::MakeCoord(1u, 0u), tla::MakeShape(4u, 4u));
}

// [no barrier] with Abs, which writes
ON_A_VECTOR_CORE(read_after_write) {
    Abs(Ub(0), Ub(1), 8);
    Exp(Ub(2), Ub(0), 8);
}
// [no barrier] with Abs, which reads
ON_A_VECTOR_CORE(write_after_read) {
    Abs(Ub(0), Ub(1), 8);
    Exp(Ub(1), Ub(2), 8);
}
// sound
ON_A_VECTOR_CORE(independent_calls) {
    Abs(Ub(0), Ub(1), 8);
    Exp(Ub(0)[8], Ub(1), 8);
    PipeBarrier<PIPE_V>();
    Exp(Ub(0), Ub(0), 16);
}
// [no event] pipe MTE2
ON_A_VECTOR_CORE(compute_after_load) {
    CopyIn(Ub(0), given.Gm(0), 8);
    PipeBarrier<PIPE_V>();
    Abs(Ub(1), Ub(0), 8);
}
// [no event] pipe MTE2
ON_A_VECTOR_CORE(event_before_the_load) {
    SetFlag<HardEvent::MTE2_V>(0);
    CopyIn(Ub(0), given.Gm(0), 8);
    WaitFlag<HardEvent::MTE2_V>(0);
    Abs(Ub(1), Ub(0), 8);
}
// [no event] pipe MTE3
ON_A_VECTOR_CORE(load_over_a_store) {
    CopyOut(given.Gm(0), Ub(0), 8);
    CopyIn(Ub(0), given.Gm(1), 8);
}
// [no event] of a buffer in GM
ON_A_VECTOR_CORE(load_of_a_store) {
    CopyOut(given.Gm(0), Ub(0), 8);
    CopyIn(Ub(1), given.Gm(0), 8);
}
// [no event] in LocalTensor::GetValue
ON_A_VECTOR_CORE(scalar_after_compute) {
    Abs(Ub(0), Ub(1), 8);
    PipeBarrier<PIPE_V>();
    Ub(0).GetValue(3);
}
// [no event] with LocalTensor::SetValue
ON_A_VECTOR_CORE(compute_after_scalar) {
    Ub(0).SetValue(3, 1);
    Abs(Ub(1), Ub(0), 8);
}
// sound
ON_A_VECTOR_CORE(chained_events) {
    CopyOut(given.Gm(0), Ub(0), 8);
    Order<HardEvent::MTE3_V>();
    Order<HardEvent::V_MTE2>();
    CopyIn(Ub(0), given.Gm(0), 8);
    PipeBarrier<PIPE_ALL>();
    Abs(Ub(0), Ub(0), 8);
}

// [flag never set] V_MTE3 2
ON_A_VECTOR_CORE(wait_for_nothing) { WaitFlag<HardEvent::V_MTE3>(2); }
// [flag left over] MTE2_V 3
ON_A_VECTOR_CORE(event_left) { SetFlag<HardEvent::MTE2_V>(3); }
// [flag set twice] V_S 0
ON_A_VECTOR_CORE(event_twice) {
    SetFlag<HardEvent::V_S>(0);
    SetFlag<HardEvent::V_S>(0);
}
// [flag id] not 8
ON_A_VECTOR_CORE(high_event) { SetFlag<HardEvent::V_S>(8); }
// [atomic left on] the end of the kernel
ON_A_VECTOR_CORE(atomic_left) { SetAtomicMax<float>(); }
// [type] atomics
ON_A_VECTOR_CORE(atomic_of_unsigned) { SetAtomicAdd<uint32_t>(); }
// [type] mode is for half
ON_A_VECTOR_CORE(atomic_of_another_type) {
    SetAtomicAdd<half>();
    CopyOut(given.Gm(0), Ub(0), 8);
}

template <uint8_t Mode = 0x2>
void Set(Arch::CrossCoreFlag flag) {
    Arch::CrossCoreSetFlag<Mode, PIPE_FIX>(flag);
}
template <pipe_t Pipe = PIPE_MTE2>
void Wait(Arch::CrossCoreFlag flag) {
    Arch::CrossCoreWaitFlag<0x2, Pipe>(flag);
}

template <pipe_t Pipe>
void HandOver(Given const& given, bool setsEarly) {
    if ASCEND_IS_AIC {
        if (setsEarly) Set(0);
        Multiply<half, RowMajor, half, RowMajor, float>(given);
        if (!setsEarly) Set(0);
    } else {
        Wait<Pipe>(0);
        CopyIn(Ub(0), given.Gm(2), 8);
    }
}
// sound
ON_CORES(handed_over, 1) { HandOver<PIPE_MTE2>(given, false); }
// [no cross-core flag] pipe FIX of cube core 0
ON_CORES(flag_before_the_product, 1) { HandOver<PIPE_MTE2>(given, true); }
// [no cross-core flag] pipe FIX of cube core 0
ON_CORES(flag_for_another_pipe, 1) { HandOver<PIPE_V>(given, false); }
// [no cross-core flag] on vector core 1
ON_CORES(two_stores_to_one_place, 1) {
    if ASCEND_IS_AIV
        CopyOut(given.Gm(0), Ub(0), 8);
}

template <pipe_t Pipe>
void StoreAndJoin(Given const& given) {
    CopyOut(given.Gm(0)[GetBlockIdx()], Ub(0), 1);
    Arch::CrossCoreBarrier<0x0, Pipe>();
}
// sound
ON_CORES(joined, 3) {
    if ASCEND_IS_AIV {
        StoreAndJoin<PIPE_MTE3>(given);
        CopyIn(Ub(1), given.Gm(0), 6);
    }
}
// [no cross-core flag] pipe MTE3
ON_CORES(barrier_of_another_pipe, 3) {
    if ASCEND_IS_AIV {
        StoreAndJoin<PIPE_MTE2>(given);
        CopyIn(Ub(1), given.Gm(0)[(GetBlockIdx() + 1) % 6], 1);
    }
}
// [stale cache] vector core 0
ON_CORES(scalar_of_another_core, 1) {
    if ASCEND_IS_AIV {
        StoreAndJoin<PIPE_MTE3>(given);
        given.Gm(0).GetValue(0);
    }
}

// [flag never set] flag 5
ON_A_VECTOR_CORE(cube_sets_nothing) { Wait(5); }
// [flag never set] on cube core 0
ON_CORES(one_of_two_answers, 1) {
    if ASCEND_IS_AIC
        Wait(1);
    else if (GetBlockIdx())
        Set(1);
}
// [flag left over] cross-core flag 4
ON_A_CUBE_CORE(nobody_waits) { Set(4); }
// [flag id] id 8
ON_A_CUBE_CORE(reserved_flag) { Set(8); }
// A2 [flag mode] 0x4
ON_CORES(flag_for_one_core, 1) {
    Arch::CrossCoreFlag flag{0};
    if ASCEND_IS_AIC
        Set<0x4>(16);
    else if (GetBlockIdx())
        Arch::CrossCoreWaitFlag<0x4, PIPE_V>(flag);
}
// [flag overflow] 15 times
ON_CORES(unanswered, 1) {
    for (int i = 0; i < 16; ++i) ASCEND_IS_AIC ? Set(0) : Wait(0);
}
// sound
ON_CORES(answered, 1) {
    Arch::CrossCoreFlagWithReverse<> flag{0, 1};
    for (int i = 0; i < 47; ++i) {
        if ASCEND_IS_AIC
            Arch::CrossCoreSetFlagWithReverse<0x2, PIPE_FIX>(flag);
        else
            Arch::CrossCoreWaitFlagWithReverse<0x2, PIPE_MTE2>(flag);
    }
}
// [deadlock] waits too
ON_CORES(all_wait, 1) {
    Wait(0);
    Set(0);
}
// [deadlock] never arrives
ON_A_VECTOR_CORE(alone_at_the_barrier) { Arch::CrossCoreBarrier<0x0, PIPE_MTE2>(); }
// [deadlock] resident
ON_CORES(too_many_for_a_barrier, 33) {
    if ASCEND_IS_AIV
        Arch::CrossCoreBarrier<0x0, PIPE_MTE2>();
}

// [host] aclrtSynchronizeStream
Case early_free("early_free", [](uint32_t m, uint32_t n, uint32_t k, uint8_t** buffers) {
    Launch<independent_calls, 1>(m, n, k, buffers);
    aclrtFree(buffers[0]);
});
// [GM bounds] on the host, in aclrtMemcpy
Case long_upload("long_upload", [](uint32_t, uint32_t, uint32_t, uint8_t**) {
    aclrtMemcpy(Allocate(2), 4, "abc", 4, ACL_MEMCPY_HOST_TO_DEVICE);
});
