#pragma once
#include "catlass/epilogue/tile/copy_gm_to_ub_tla.hpp"

namespace Catlass::Epilogue::Tile {

template <class ArchTag, class Src, class Dst>
struct CopyUb2GmTla {
    template <class Gm, class Ub>
    void operator()(Gm const& dst, Ub const& src) const {
        Standin::Rows rows = Standin::RowsOf(dst.data(), dst, src);
        AscendC::DataCopyPad(Standin::FromCorner(dst), Standin::FromCorner(src),
                             AscendC::DataCopyExtParams(rows.count, rows.bytes, rows.ubGapBlocks,
                                                        rows.gmGapBytes, 0));
    }
};

}  // namespace Catlass::Epilogue::Tile
