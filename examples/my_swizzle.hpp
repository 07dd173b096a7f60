// A block scheduler for CATLASS's kernels. It walks bands of `Band` rows, column by column.
#pragma once
#include "catlass/catlass.hpp"
#include "catlass/gemm_coord.hpp"
#include "catlass/matrix_coord.hpp"

namespace Catlass::Gemm::Block {

template <uint32_t Band>
struct MySwizzle {
    GemmCoord problem;
    MatrixCoord tile, grid;

    CATLASS_DEVICE MySwizzle(GemmCoord const& problemShape, MatrixCoord const& tileMN)
        : problem(problemShape), tile(tileMN), grid(CeilDiv(problem.GetCoordMN(), tileMN)) {}

    CATLASS_DEVICE uint32_t GetCoreLoops() const { return grid.row() * grid.column(); }

    CATLASS_DEVICE GemmCoord GetBlockCoord(uint32_t task) const {
        uint32_t top = task / (Band * grid.column()) * Band;
        uint32_t inside = task - top * grid.column(), height = Min(Band, grid.row() - top);
        return {top + inside % height, inside / height, 0};
    }

    CATLASS_DEVICE GemmCoord GetActualBlockShape(GemmCoord const& at) const {
        return {Min(tile.row(), problem.m() - at.m() * tile.row()),
                Min(tile.column(), problem.n() - at.n() * tile.column()), problem.k()};
    }
};

}  // namespace Catlass::Gemm::Block
