// CATLASS's kernels with a node of our own, on blocks of 32 x 64 and tiles of 32 or 128 lanes.
#include "catlass/epilogue/block/block_epilogue.hpp"
#include "catlass/epilogue/fusion/fusion.hpp"
#include "catlass/gemm/block/block_swizzle.hpp"
#include "catlass/gemm/kernel/basic_matmul_tla_ub_visitor.hpp"
#include "catlass/gemm/kernel/basic_matmul_tla_visitor.hpp"
#include "kernels.hpp"

using namespace Epilogue::Fusion;
using layout::RowMajor;
using Dense = decltype(tla::MakeLayout<float, RowMajor>(1u, 1u));

enum class Fault { None, NoBarrier, StoresItsInput, KeepsAtomic, TakesAllUb };

// Stores the negative of its input, and notes its share of the workspace.
template <Fault Planted, size_t Share = 0>
struct NegatedStore : VisitorImpl<> {
    using ElementOutput = float;
    struct Arguments {
        GM_ADDR out;
        Dense layout;
    };
    struct Params {
        Arguments given;
        void* workspace;
    };

    template <class Shape>
    static Params to_underlying_arguments(Shape const&, Arguments const& given, void* workspace) {
        return {given, workspace};
    }
    template <class Shape>
    static size_t get_workspace_size(Shape const&, Arguments const&) {
        return Share;
    }
    template <class Shape>
    static bool can_implement(Shape const&, Arguments const&) {
        return true;
    }

    NegatedStore() = default;
    NegatedStore(Params const& given) : params(given) {}

    struct Callbacks : EmptyCallbacks {
        Params const* params;
        LocalTensor<float> buffer;

        template <VisitStage Stage, class Tag, class TensorC>
        LocalTensor<float> const& visit(TensorC const& tile, MatrixCoord const& aligned,
                                        MatrixCoord const& offset,
                                        LocalTensor<float> const& input) {
            if (Stage == VisitStage::COMPUTE) {
                AscendC::Muls(buffer, input, -1.0f, aligned.row() * aligned.column());
                if (Planted != Fault::NoBarrier) PipeBarrier<PIPE_V>();
            }
            if (Stage != VisitStage::STORE) return buffer;
            GlobalTensor<float> out;
            out.SetGlobalBuffer(reinterpret_cast<float*>(params->given.out));
            uint32_t n = tla::get<1>(params->given.layout.shape());
            for (uint32_t row = 0; row < tla::get<0>(tile.shape()); ++row)
                CopyOut(out[(offset.row() + row) * n + offset.column()],
                        (Planted == Fault::StoresItsInput ? input : buffer)[row * aligned.column()],
                        tla::get<1>(tile.shape()));
            if (Planted == Fault::KeepsAtomic) SetAtomicAdd<float>();
            return buffer;
        }
    };

    template <class Tag>
    Callbacks get_callbacks(Arch::Resource<Tag>& resource, uint32_t& offset, uint32_t length) {
        uint32_t bytes = Planted == Fault::TakesAllUb ? 128 << 10 : length * sizeof(float);
        return {
            {},
            &params,
            resource.ubBuf.template GetBufferByByte<float>(std::exchange(offset, offset + bytes))};
    }

    Params params;
};

template <class Graph, bool InUb, int Length>
void Run(GemmCoord shape, uint8_t** buffers, typename Graph::Arguments const& graph) {
    using namespace Gemm;
    using Size = tla::Shape<tla::Int<32>, tla::Int<64>, tla::Int<32>>;
    using Copy = std::conditional_t<
        InUb,
        Tile::PackedTileCopyTlaToUB<ArchTag, float, RowMajor, float, RowMajor, float, RowMajor,
                                    void, Tile::CopyL0CToUBMode::SPLIT_M>,
        Tile::PackedTileCopyTla<ArchTag, float, RowMajor, float, RowMajor, float, RowMajor>>;
    using Mmad = Block::BlockMmadTla<MmadPingpong<ArchTag, true>, Size, Size, float, float, float,
                                     void, Copy>;
    using Visitor = Epilogue::Block::BlockEpilogue<Epilogue::EpilogueVisitor<InUb>, ArchTag,
                                                   tla::Int<Length>, Graph, float>;
    using Swizzle = Block::GemmIdentityBlockSwizzle<3, 0>;
    using Matmul = std::conditional_t<InUb, Kernel::BasicMatmulTlaUbVisitor<Mmad, Visitor, Swizzle>,
                                      Kernel::BasicMatmulTlaVisitor<Mmad, Visitor, Swizzle>>;
    typename Matmul::Arguments arguments{shape,
                                         buffers[0],
                                         tla::MakeLayout<float, RowMajor>(shape.m(), shape.k()),
                                         buffers[1],
                                         tla::MakeLayout<float, RowMajor>(shape.k(), shape.n()),
                                         nullptr,
                                         {},
                                         nullptr,
                                         graph};
    Device::DeviceGemm<Matmul> matmul;
    matmul.Initialize(arguments, Allocate(matmul.GetWorkspaceSize(arguments)));
    matmul(stream, 2);
}

template <class Store, bool InUb = false, int Length = 128>
void StoreAcc(uint32_t m, uint32_t n, uint32_t k, uint8_t** p) {
    Run<TreeVisitor<Store, VisitorAccLoad<float, InUb>>, InUb, Length>(
        {m, n, k}, p, {{}, {p[2], tla::MakeLayout<float, RowMajor>(m, n)}});
}
template <Fault Planted>
void NegateTwice(uint32_t m, uint32_t n, uint32_t k, uint8_t** p) {
    using Graph =
        TopologicalVisitor<tla::tuple<tla::seq<>, tla::seq<0>, tla::seq<1>>, VisitorAccLoad<float>,
                           NegatedStore<Planted>, NegatedStore<Fault::None>>;
    Dense layout = tla::MakeLayout<float, RowMajor>(m, n);
    Run<Graph, false, 128>({m, n, k}, p, {{}, {Allocate(4 * m * n), layout}, {p[2], layout}});
}
void AddRow(uint32_t m, uint32_t n, uint32_t k, uint8_t** p) {
    using Sum = TreeVisitor<VisitorCompute<Epilogue::Fusion::Add, float>, VisitorAccLoad<float>,
                            VisitorRowBroadcast<float, Dense>>;
    Run<TreeVisitor<VisitorAuxStore<float, Dense>, Sum>, false, 128>(
        {m, n, k}, p,
        {{{}, {p[1], tla::MakeLayout<float, RowMajor>(1u, n)}, {}},
         {p[2], tla::MakeLayout<float, RowMajor>(m, n)}});
}

void ListShares(uint32_t, uint32_t, uint32_t, uint8_t** p) {
    using Inner = TreeVisitor<NegatedStore<Fault::None, 33>, NegatedStore<Fault::None, 1>>;
    using Graph = TreeVisitor<NegatedStore<Fault::None, 5>, Inner, NegatedStore<Fault::None, 64>>;
    auto params = Graph::to_underlying_arguments(GemmCoord{}, {}, p[0]);
    auto at = [&](auto const& node) {
        return size_t(static_cast<uint8_t*>(node.workspace) - p[0]);
    };
    size_t found[] = {at(tla::get<0>(tla::get<0>(params))), at(tla::get<1>(tla::get<0>(params))),
                      at(tla::get<1>(params)), at(tla::get<2>(params)),
                      Graph::get_workspace_size(GemmCoord{}, {})};
    aclrtMemcpy(p[0], sizeof found, found, sizeof found, ACL_MEMCPY_HOST_TO_DEVICE);
}

Case cases[] = {
    {"store_of_a_load", StoreAcc<VisitorAuxStore<float, Dense>>},
    {"store_of_the_resident", StoreAcc<VisitorAuxStore<float, Dense>, true>},
    {"row_broadcast", AddRow},
    {"own_node", NegateTwice<Fault::None>},
    {"split_rows", StoreAcc<NegatedStore<Fault::None>, false, 32>},
    {"split_rows_in_ub", StoreAcc<NegatedStore<Fault::None>, true, 32>},
    {"no_barrier", NegateTwice<Fault::NoBarrier>},
    {"own_store_of_a_load", StoreAcc<NegatedStore<Fault::StoresItsInput>>},
    {"own_store_of_the_resident", StoreAcc<NegatedStore<Fault::StoresItsInput>, true>},
    {"keeps_atomic", StoreAcc<NegatedStore<Fault::KeepsAtomic>>},
    {"takes_all_ub", StoreAcc<NegatedStore<Fault::TakesAllUb>>},
    {"shares", ListShares},
};
