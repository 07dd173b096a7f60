#pragma once
#include "tla/tensor.hpp"

namespace Standin {

// The rows of the tile `gm`, and their gaps there and in `ub`.
template <class T, class Gm, class Ub>
Rows RowsOf(AscendC::GlobalTensor<T> const&, Gm const& gm, Ub const& ub) {
    int64_t rows = tla::get<0>(gm.shape()), columns = tla::get<1>(gm.shape());
    int64_t gmPitch = tla::get<0>(gm.stride()), ubPitch = tla::get<0>(ub.stride());
    return {uint16_t(rows), uint32_t(columns * sizeof(T)),
            uint32_t((gmPitch - columns) * sizeof(T)),
            uint32_t((ubPitch - columns) * sizeof(T) / 32)};
}

}  // namespace Standin

namespace Catlass::Epilogue::Tile {

template <class ArchTag, class Src, class Dst>
struct CopyGm2UbTla {
    template <class Ub, class Gm>
    void operator()(Ub const& dst, Gm const& src) const {
        Standin::Rows rows = Standin::RowsOf(src.data(), src, dst);
        AscendC::DataCopyPad(Standin::FromCorner(dst), Standin::FromCorner(src),
                             AscendC::DataCopyExtParams(rows.count, rows.bytes, rows.gmGapBytes,
                                                        rows.ubGapBlocks, 0),
                             {false, 0, 0, 0});
    }
};

}  // namespace Catlass::Epilogue::Tile
