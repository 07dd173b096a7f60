// The visitor epilogue. As in CATLASS, block_epilogue.hpp brings it in only for the Ascend 950.
#pragma once
#include "catlass.hpp"

namespace Catlass::Epilogue::Block {

template <bool InUb, class ArchTag, int L, class Graph, class C>
struct BlockEpilogue<EpilogueVisitor<InUb>, ArchTag, tla::Int<L>, Graph, C> {
    static_assert(L % 32 == 0 && ArchTag::number == CATLASS_ARCH);
    static constexpr bool inUb = InUb;
    using EVG = Graph;
    using ElementC = C;

    // Gives the graph two sets of buffers, and visits the result in pieces that take them in turn.
    static void Run(typename EVG::Arguments const& arguments, GemmCoord shape, void* c) {
        Arch::Resource<ArchTag> resource;
        uint32_t offset = InUb * ArchTag::l0c / 2, count = shape.m * shape.n;
        EVG graph(arguments);
        auto even = graph.get_callbacks(resource, offset, L);
        auto odd = graph.get_callbacks(resource, offset, L);
        AscendC::core.claimed = offset;
        for (uint32_t first = 0; first < count; first += L) {
            Piece piece{shape, first, std::min<uint32_t>(count - first, L), c, InUb};
            (first / L % 2 ? odd : even)(piece);
        }
    }
};

}  // namespace Catlass::Epilogue::Block
