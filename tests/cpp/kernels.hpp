// Makes a case of a function that every core runs.
#pragma once
#include "cases.hpp"
#include "catlass/arch/cross_core_sync.hpp"
#include "catlass/arch/resource.hpp"
#include "catlass/gemm/block/block_mmad.hpp"
#include "catlass/gemm/device/device_gemm.hpp"
#include "catlass/gemm/dispatch_policy.hpp"
#include "catlass/gemm/tile/tile_copy.hpp"
#include "tla/tensor.hpp"

using namespace AscendC;
using namespace Catlass;
using ArchTag = std::conditional_t<CATLASS_ARCH == 2201, Arch::AtlasA2, Arch::Ascend950>;

struct Given {
    uint32_t m, n, k;
    uint8_t** buffers;

    template <class T = float>
    GlobalTensor<T> Gm(int index) const {
        GlobalTensor<T> gm;
        gm.SetGlobalBuffer(reinterpret_cast<T*>(buffers[index]));
        return gm;
    }
};

struct FunctionKernel {
    struct Arguments {
        void (*body)(Given const&);
        Given given;
    };
    using Params = Arguments;

    static Params ToUnderlyingArguments(Arguments const& arguments, uint8_t*) { return arguments; }
    void operator()(Params const& params) { params.body(params.given); }
};

template <void (*Body)(Given const&), uint32_t Cores>
void Launch(uint32_t m, uint32_t n, uint32_t k, uint8_t** buffers) {
    Gemm::Device::DeviceGemm<FunctionKernel> kernel;
    kernel.Initialize({Body, {m, n, k, buffers}}, nullptr);
    uint64_t syncAddress = 0;
    aclrtGetHardwareSyncAddr(reinterpret_cast<void**>(&syncAddress));
    kernel(stream, Cores, syncAddress);
}

#define ON_CORES(name, cores)                    \
    void name(Given const&);                     \
    Case name##Case(#name, Launch<name, cores>); \
    void name([[maybe_unused]] Given const& given)
#define ON_ONE_CORE(name, cube)                                             \
    void name##Body(Given const&);                                          \
    ON_CORES(name, 1) {                                                     \
        if (ASCEND_IS_AIC == cube && GetBlockIdx() == 0) name##Body(given); \
    }                                                                       \
    void name##Body([[maybe_unused]] Given const& given)
#define ON_A_VECTOR_CORE(name) ON_ONE_CORE(name, false)
#define ON_A_CUBE_CORE(name) ON_ONE_CORE(name, true)

// Buffers of 1 KiB.
template <class T = float>
LocalTensor<T> Ub(uint32_t index) {
    return Arch::Resource<ArchTag>().ubBuf.GetBufferByByte<T>(index * 1024);
}
template <class T>
void CopyIn(LocalTensor<T> const& ub, GlobalTensor<T> const& gm, uint32_t count) {
    DataCopyPad(ub, gm, DataCopyExtParams(1, count * sizeof(T), 0, 0, 0),
                DataCopyPadExtParams<T>(false, 0, 0, 0));
}
template <class T>
void CopyOut(GlobalTensor<T> const& gm, LocalTensor<T> const& ub, uint32_t count) {
    DataCopyPad(gm, ub, DataCopyExtParams(1, count * sizeof(T), 0, 0, 0));
}
template <HardEvent Event>
void Order() {
    SetFlag<Event>(7);
    WaitFlag<Event>(7);
}

template <class A, class TagA, class B, class TagB, class C, bool Hf32 = false>
void Multiply(Given const& given, uint32_t first = 0) {
    using Tile = tla::Shape<tla::Int<64>, tla::Int<64>, tla::Int<64>>;
    using Copy = Gemm::Tile::PackedTileCopyTla<ArchTag, A, TagA, B, TagB, C, layout::RowMajor>;
    Arch::Resource<ArchTag> resource;
    Gemm::Block::BlockMmadTla<Gemm::MmadPingpong<ArchTag, true, Hf32>, Tile, Tile, A, B, C, void,
                              Copy>
        mmad(resource);
    auto [m, n, k, buffers] = given;
    auto a = tla::MakeTensor(given.Gm<A>(0), tla::MakeLayout<A, TagA>(m, k), Arch::PositionGM{});
    auto allB = tla::MakeTensor(given.Gm<B>(1), tla::MakeLayout<B, TagB>(k, n), Arch::PositionGM{});
    auto allC = tla::MakeTensor(given.Gm<C>(2), tla::MakeLayout<C, layout::RowMajor>(m, n),
                                Arch::PositionGM{});
    for (uint32_t column = first; column < n; column += 32) {
        uint32_t width = Min(32u, n - column);
        auto b = GetTile(allB, tla::MakeCoord(0u, column), tla::MakeShape(k, width));
        auto c = GetTile(allC, tla::MakeCoord(0u, column), tla::MakeShape(m, width));
        mmad(a, b, c, GemmCoord{m, width, k});
    }
}
