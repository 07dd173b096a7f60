// Walks a vector core's half of a block in tiles, and runs the graph's three stages on each.
#pragma once
#include "catlass/epilogue/dispatch_policy.hpp"
#include "standin/fusion/node.hpp"
#include "tla/tensor.hpp"

namespace Catlass::Epilogue::Block {

template <bool InUb, class Tag, int Length, class Graph, class C>
class BlockEpilogue<EpilogueVisitor<InUb>, Tag, tla::Int<Length>, Graph, C> {
    static_assert(Length > 0 && Length % 32 == 0, "The compute length is a multiple of 32.");
    static_assert(!InUb || !Standin::Rules::chip.isA2, "On A2, the cube cannot write to UB.");
    using Event = AscendC::HardEvent;

   public:
    using DispatchPolicy = EpilogueVisitor<InUb>;
    using ArchTag = Tag;
    using EVG = Graph;
    using ElementC = C;

    struct Params {
        Params() = default;
        Params(typename EVG::Params const& given) : evg(given) {}

        typename EVG::Params evg;
    };

    BlockEpilogue(Arch::Resource<Tag>& resource, Params const& params)
        : resource_(resource), graph_(params.evg) {
        for (int set = 0; set < 2; ++set) {
            AscendC::SetFlag<Event::V_MTE2>(set);
            AscendC::SetFlag<Event::MTE3_V>(set);
        }
    }
    BlockEpilogue(BlockEpilogue const&) = delete;
    ~BlockEpilogue() {
        for (int set = 0; set < 2; ++set) {
            AscendC::WaitFlag<Event::V_MTE2>(set);
            AscendC::WaitFlag<Event::MTE3_V>(set);
        }
        Standin::ClaimUb(0, 0);
    }

    auto GetMmadUbTensor(GemmCoord const& size) {
        static_assert(InUb, "Only the UB path keeps the accumulator in UB.");
        auto stride = tla::MakeStride(int64_t(RoundUp<32>(size.n())), tla::Int<1>{});
        return tla::MakeTensor(resource_.ubBuf.template GetBufferByByte<C>(0),
                               tla::MakeLayout(tla::MakeShape(size.m(), size.n()), stride),
                               Arch::PositionUB{});
    }

    template <class TensorC>
    void operator()(GemmCoord const& unit, GemmCoord const& at, GemmCoord const& size,
                    TensorC const& c) {
        if (!size.m() || !size.n()) Standin::Fail("block", "BlockEpilogue", "the block is empty");
        constexpr uint32_t length = Length, base = InUb ? Standin::Rules::residentBytes : 0;
        uint32_t end = base;
        auto even = graph_.get_callbacks(resource_, end, length);
        auto odd = graph_.get_callbacks(resource_, end, length);
        Standin::ClaimUb(base, end);

        uint32_t share = CeilDiv<2>(size.m()), first = AscendC::GetSubBlockIdx() * share;
        uint32_t rows = Min(share, size.m() - first);
        uint32_t rowStep = Max(1u, length / RoundUp<32>(size.n()));
        for (uint32_t row = 0, set = 0; row < rows; row += rowStep, set ^= 1) {
            for (uint32_t column = 0; column < size.n(); column += length) {
                uint32_t height = Min(rowStep, rows - row), width = Min(length, size.n() - column);
                auto tile = GetTile(c, tla::MakeCoord(InUb ? row : first + row, column),
                                    tla::MakeShape(height, width));
                MatrixCoord offset{unit.m() * at.m() + first + row, unit.n() * at.n() + column};
                RunStages(set ? odd : even, set, tile, {height, RoundUp<32>(width)}, offset);
            }
        }
    }

   private:
    template <class Callbacks, class TensorC>
    static void RunStages(Callbacks& callbacks, int set, TensorC const& tile,
                          MatrixCoord const& aligned, MatrixCoord const& offset) {
        using Fusion::VisitStage;
        AscendC::WaitFlag<Event::V_MTE2>(set);
        callbacks.template visit<VisitStage::LOAD, Tag>(tile, aligned, offset);
        AscendC::SetFlag<Event::MTE2_V>(set);

        AscendC::WaitFlag<Event::MTE2_V>(set);
        AscendC::WaitFlag<Event::MTE3_V>(set);
        callbacks.template visit<VisitStage::COMPUTE, Tag>(tile, aligned, offset);
        AscendC::SetFlag<Event::V_MTE2>(set);
        AscendC::SetFlag<Event::V_MTE3>(set);

        AscendC::WaitFlag<Event::V_MTE3>(set);
        callbacks.template visit<VisitStage::STORE, Tag>(tile, aligned, offset);
        Standin::RequireNoAtomic("the end of STORE");
        AscendC::SetFlag<Event::MTE3_V>(set);
    }

    Arch::Resource<Tag>& resource_;
    Graph graph_;
};

}  // namespace Catlass::Epilogue::Block
