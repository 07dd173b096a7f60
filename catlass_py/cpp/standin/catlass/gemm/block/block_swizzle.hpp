// Numbers the blocks in bands of rows, or of columns in direction 1. Odd bands run backwards.
#pragma once
#include "catlass/gemm_coord.hpp"
#include "catlass/matrix_coord.hpp"

namespace Catlass::Gemm::Block {

template <uint32_t Band = 1, uint32_t Direction = 0>
class GemmIdentityBlockSwizzle {
    static_assert(Band > 0 && Direction < 2);

   public:
    GemmIdentityBlockSwizzle(GemmCoord const& problem, MatrixCoord const& tile)
        : problem_(problem), tile_(tile), blocks_(CeilDiv(problem.GetCoordMN(), tile)) {}

    uint32_t GetCoreLoops() const { return blocks_.row() * blocks_.column(); }

    GemmCoord GetBlockCoord(uint32_t task) const {
        uint32_t length = blocks_[1 - Direction];
        uint32_t band = task / (Band * length), rest = task % (Band * length);
        uint32_t width = Min(Band, blocks_[Direction] - band * Band);
        GemmCoord at;
        at[Direction] = band * Band + rest % width;
        at[1 - Direction] = band % 2 ? length - 1 - rest / width : rest / width;
        return at;
    }

    GemmCoord GetActualBlockShape(GemmCoord const& at) const {
        return {Min(tile_.row(), problem_.m() - at.m() * tile_.row()),
                Min(tile_.column(), problem_.n() - at.n() * tile_.column()), problem_.k()};
    }

   private:
    GemmCoord problem_;
    MatrixCoord tile_, blocks_;
};

}  // namespace Catlass::Gemm::Block
