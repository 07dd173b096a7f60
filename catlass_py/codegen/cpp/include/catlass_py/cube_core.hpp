// What a cube core does: it multiplies its blocks, and hands each to its vector cores.
#pragma once

#include "catlass/arch/resource.hpp"
#include "catlass/gemm_coord.hpp"
#include "catlass_py/scaling.hpp"
#include "catlass_py/schedule.hpp"
#include "tla/layout.hpp"
#include "tla/tensor.hpp"

namespace CatlassPy {

constexpr uint32_t mxBlock = 32;

template <class T, class Layout>
CATLASS_DEVICE auto Operand(GM_ADDR address, Layout const& layout) {
    return tla::MakeTensor(InGm<T>(address), layout, Catlass::Arch::PositionGM{});
}

template <class Tensor>
CATLASS_DEVICE auto Cut(Tensor const& tensor, uint32_t row, uint32_t col, uint32_t rows,
                        uint32_t cols) {
    return GetTile(tensor, tla::MakeCoord(row, col), tla::MakeShape(rows, cols));
}

CATLASS_DEVICE auto ByRows(uint32_t rows, uint32_t cols, int64_t leading) {
    return tla::MakeLayout(tla::MakeShape(rows, cols), tla::MakeStride(leading, tla::Int<1>{}));
}

template <class T>
CATLASS_DEVICE auto Corner(Matrix<T> const& place, Block const& block) {
    auto whole = Operand<T>(place.Address(0, 0), ByRows(block.rows, block.cols, place.leading));
    return Cut(whole, 0, 0, block.rows, block.cols);
}

template <class Plan, class Resource>
CATLASS_DEVICE auto Destination(Resource& resource, Block const& block, uint32_t panel,
                                GM_ADDR workspace) {
    using C = typename Plan::ElementC;
    if constexpr (Plan::accInUb) {
        uint32_t pitch = Padded(block.cols, laneAlignment);
        uint32_t address = panel * StepsIn(block.rows, 2) * pitch * sizeof(C);
        return tla::MakeTensor(resource.ubBuf.template GetBufferByByte<C>(address),
                               ByRows(block.rows, block.cols, pitch), Catlass::Arch::PositionUB{});
    } else {
        return Corner(PlaceOf<Plan>(block, panel, workspace), block);
    }
}

template <class Plan, class Tensor>
CATLASS_DEVICE void Multiply(typename Plan::BlockMmad& mmad,
                             typename Plan::Arguments const& arguments, Block const& block,
                             uint32_t panel, Tensor c) {
    uint32_t col = panel * Plan::n + block.col;
    auto a = Cut(Plan::A(arguments, block.item), block.row, block.k, block.rows, block.depth);
    auto b = Cut(Plan::B(arguments, block.item), block.k, col, block.depth, block.cols);
    Catlass::GemmCoord size{block.rows, block.cols, block.depth};
    if constexpr (Plan::isMx) {
        uint32_t first = block.k / mxBlock, count = StepsIn(block.depth, mxBlock);
        auto ofA = Cut(Plan::ScalesOfA(arguments, block.item), block.row, first, block.rows, count);
        auto ofB = Cut(Plan::ScalesOfB(arguments, block.item), first, col, count, block.cols);
        mmad(a, b, c, size, ofA, ofB);
    } else {
        mmad(a, b, c, size);
    }
}

template <class Plan, class Resource>
CATLASS_DEVICE void RunCubeCore(typename Plan::BlockMmad& mmad, Resource& resource,
                                typename Plan::Arguments const& arguments) {
    typename Plan::Handover handover;
    Schedule<Plan> schedule(arguments, uint32_t(AscendC::GetBlockIdx()));
    [[maybe_unused]] Products<Plan> products(arguments, uint32_t(AscendC::GetBlockIdx()));
    for (Block block{}; schedule.Next(block);) {
        handover.CubeAwaitsRoom();
        // The vector cores make the zeros of a group that has no depth.
        for (uint32_t panel = 0; panel < Plan::panels && block.depth; ++panel) {
            if constexpr (Plan::scaleDepth != 0) {
                for (Block part = products.Part(block, block.k); part.depth;
                     part = products.Part(block, part.k + part.depth)) {
                    auto c = Corner(products.CubeTakesPlace(), block);
                    Multiply<Plan>(mmad, arguments, part, panel, c);
                    products.CubeWrote();
                }
            } else {
                auto c = Destination<Plan>(resource, block, panel, arguments.workspace);
                Multiply<Plan>(mmad, arguments, block, panel, c);
            }
        }
        if (schedule.IsWhole(block)) {
            handover.CubeWrote();
        }
    }
    handover.CubeAwaitsRoom();
    if constexpr (Plan::scaleDepth != 0) {
        products.CubeEnds();
    }
    if constexpr (Plan::addends != 0) {
        handover.CubeWroteAll();
    }
}

}  // namespace CatlassPy
