// Sound kernels, whose results the tests compare with NumPy's.
#include "catlass/gemm/block/block_swizzle.hpp"
#include "kernels.hpp"

using namespace layout;

ON_A_CUBE_CORE(half_by_columns) { Multiply<half, ColumnMajor, half, ColumnMajor, float>(given); }
ON_A_CUBE_CORE(half_in_fractals) { Multiply<half, zN, half, nZ, float>(given); }
ON_A_CUBE_CORE(int8_in_fractals) { Multiply<int8_t, nZ, int8_t, zN, int32_t>(given); }
ON_A_CUBE_CORE(hf32) { Multiply<float, RowMajor, float, RowMajor, float, true>(given); }

#if CATLASS_ARCH != 2201
ON_A_CUBE_CORE(fp8) { Multiply<float8_e4m3_t, RowMajor, float8_e5m2_t, RowMajor, float>(given); }

// Only K from 64 on, so that the tiles of the scales have a corner.
template <class T, class TagA, class TagB>
void MultiplyMx(Given const& given) {
    using S = float8_e8m0_t;
    using Tile = tla::Shape<tla::Int<64>, tla::Int<64>, tla::Int<64>>;
    auto [m, n, k, buffers] = given;
    uint32_t q = CeilDiv<32>(k);
    auto layoutA = tla::MakeMxScaleLayout<S, TagA, false>(m, q);
    auto layoutB = tla::MakeMxScaleLayout<S, TagB, true>(q, n);
    using Copy = Gemm::Tile::PackedMxTileCopyTla<ArchTag, T, TagA, T, TagB, S, decltype(layoutA), S,
                                                 decltype(layoutB), float, RowMajor, void>;
    Arch::Resource<ArchTag> resource;
    Gemm::Block::BlockMmadTla<Gemm::MmadMx<ArchTag, true, 16>, Tile, Tile, T, T, float, void, Copy>
        mmad(resource);
    auto cut = [](auto gm, auto layout, uint32_t row, uint32_t column) {
        auto shape =
            tla::MakeShape(tla::get<0>(layout.shape()) - row, tla::get<1>(layout.shape()) - column);
        return GetTile(tla::MakeTensor(gm, layout, Arch::PositionGM{}), tla::MakeCoord(row, column),
                       shape);
    };
    auto a = cut(given.Gm<T>(0), tla::MakeLayout<T, TagA>(m, k), 0, 64);
    auto b = cut(given.Gm<T>(1), tla::MakeLayout<T, TagB>(k, n), 64, 0);
    auto c = cut(given.Gm(2), tla::MakeLayout<float, RowMajor>(m, n), 0, 0);
    mmad(a, b, c, GemmCoord{m, n, k - 64}, cut(given.Gm<S>(3), layoutA, 0, 2),
         cut(given.Gm<S>(4), layoutB, 2, 0));
}
ON_A_CUBE_CORE(mx_fp8_along_k) { MultiplyMx<float8_e4m3_t, RowMajor, ColumnMajor>(given); }
ON_A_CUBE_CORE(mx_fp4_along_k) { MultiplyMx<float4_e2m1x2_t, RowMajor, ColumnMajor>(given); }
ON_A_CUBE_CORE(mx_fp4_across_k) { MultiplyMx<float4_e2m1x2_t, ColumnMajor, RowMajor>(given); }
#endif

// m lanes in the round mode n.
template <class To, class From>
void Convert(Given const& given) {
    CopyIn(Ub<From>(0), given.Gm<From>(0), given.m);
    Order<HardEvent::MTE2_V>();
    Cast(Ub<To>(64), Ub<From>(0), RoundMode(given.n), given.m);
    Order<HardEvent::V_MTE3>();
    CopyOut(given.Gm<To>(1), Ub<To>(64), given.m);
}
ON_A_VECTOR_CORE(float32_to_float16) { Convert<half, float>(given); }
ON_A_VECTOR_CORE(float32_to_bfloat16) { Convert<bfloat16_t, float>(given); }
ON_A_VECTOR_CORE(float32_to_int32) { Convert<int32_t, float>(given); }
ON_A_VECTOR_CORE(float32_to_float8_e4m3fn) { Convert<float8_e4m3_t, float>(given); }
ON_A_VECTOR_CORE(float32_to_float8_e5m2) { Convert<float8_e5m2_t, float>(given); }
ON_A_VECTOR_CORE(float8_e4m3fn_to_float32) { Convert<float, float8_e4m3_t>(given); }
ON_A_VECTOR_CORE(float8_e5m2_to_float32) { Convert<float, float8_e5m2_t>(given); }
ON_A_VECTOR_CORE(float16_to_int8) { Convert<int8_t, half>(given); }
ON_A_VECTOR_CORE(int32_to_float32) { Convert<float, int32_t>(given); }

// From 8 rows of 20 floats, each result goes to a row of 64.
ON_A_VECTOR_CORE(across_lanes) {
    DataCopyPad(Ub(0), given.Gm(0), DataCopyExtParams(8, 80, 0, 1, 0),
                DataCopyPadExtParams<float>(false, 0, 0, 0));
    for (uint32_t row = 0; row < 8; ++row) Ub<uint32_t>(1).SetValue(row, (7 - row) * 128);
    Order<HardEvent::MTE2_V>();
    Order<HardEvent::S_V>();
    WholeReduceSum<float, true>(Ub(2), Ub(0), 20, 8, 1, 1, 4);
    WholeReduceMax<float, true>(Ub(3), Ub(0), 20, 8, 1, 1, 4, ReduceOrder::ORDER_ONLY_VALUE);
    WholeReduceMin<float, true>(Ub(4), Ub(0), 20, 8, 1, 1, 4, ReduceOrder::ORDER_ONLY_VALUE);
    Brcb(Ub(5), Ub(0), 1, {1, 8});
    Gather(Ub(6), Ub(0), Ub<uint32_t>(1), 12, 8);
    Order<HardEvent::V_S>();
    Duplicate(Ub(7), Ub(2).GetValue(5), 8);
    Order<HardEvent::V_MTE3>();
    DataCopyPad(given.Gm(1), Ub(2), DataCopyExtParams(6, 256, 24, 0, 0));
}

ON_A_VECTOR_CORE(product_of_integers) {
    CopyIn(Ub<int32_t>(0), given.Gm<int32_t>(0), 8);
    Order<HardEvent::MTE2_V>();
    Mul(Ub<int32_t>(0), Ub<int32_t>(0), Ub<int32_t>(0), 8);
    Order<HardEvent::V_MTE3>();
    CopyOut(given.Gm<int32_t>(0), Ub<int32_t>(0), 8);
}

ON_CORES(atomics, 3) {
    if ASCEND_IS_AIC
        return;
    CopyIn(Ub(0), given.Gm(0)[GetBlockIdx() * 5], 5);
    Order<HardEvent::MTE2_MTE3>();
    SetAtomicAdd<float>();
    CopyOut(given.Gm(1), Ub(0), 5);
    SetAtomicMax<float>();
    CopyOut(given.Gm(1)[5], Ub(0), 5);
    SetAtomicMin<float>();
    CopyOut(given.Gm(1)[10], Ub(0), 5);
    SetAtomicNone();
}

Case fresh("fresh", [](uint32_t, uint32_t, uint32_t, uint8_t** buffers) {
    aclrtMemcpy(buffers[0], 32, Allocate(32), 32, ACL_MEMCPY_DEVICE_TO_HOST);
});

// The corner and the size of each block of 4 x 3.
template <uint32_t Direction>
void ListBlocks(uint32_t m, uint32_t n, uint32_t k, uint8_t** buffers) {
    Gemm::Block::GemmIdentityBlockSwizzle<2, Direction> swizzle({m, n, k}, MatrixCoord{4, 3});
    for (uint32_t i = 0; i < swizzle.GetCoreLoops(); ++i) {
        GemmCoord at = swizzle.GetBlockCoord(i), size = swizzle.GetActualBlockShape(at);
        uint32_t block[] = {at.m(), at.n(), size.m(), size.n()};
        aclrtMemcpy(buffers[0] + 16 * i, 16, block, 16, ACL_MEMCPY_HOST_TO_DEVICE);
    }
}
Case bandsOfRows("bands_of_rows", ListBlocks<0>), bandsOfColumns("bands_of_columns", ListBlocks<1>);
