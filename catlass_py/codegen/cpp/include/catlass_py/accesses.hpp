// The nodes that read and write GM. Each does nothing for a window with no columns.
#pragma once

#include "catlass_py/folds.hpp"
#include "catlass_py/tile.hpp"

namespace CatlassPy {

template <Stage stage, class T>
CATLASS_DEVICE void Load(Window w, Local<T> const& dst, Matrix<T> const& src) {
    if (stage == Stage::LOAD && w.cols) {
        CopyIn(dst, src.Shifted(w.row, w.col), w.rows, w.cols, w.pitch);
    }
}

// One row for all rows.
template <Stage stage, class T>
CATLASS_DEVICE void LoadRow(Window w, Local<T> const& dst, Matrix<T> const& src) {
    if (stage == Stage::LOAD && w.cols) {
        CopyIn(dst, src.Shifted(0, w.col), 1, w.cols, w.pitch);
    } else if (stage == Stage::COMPUTE && w.cols) {
        for (uint32_t row = 1; row < w.rows; ++row) {
            AscendC::DataCopy(dst[row * w.pitch], dst, w.pitch);
        }
        AscendC::PipeBarrier<PIPE_V>();
    }
}

// One column for all columns. With a leading dimension of 0, one element for all.
template <Stage stage, class T>
CATLASS_DEVICE void LoadColumn(Window w, Local<T> const& dst, Matrix<T> const& src) {
    if (stage == Stage::COMPUTE && w.cols) {
        for (uint32_t row = 0; row < w.rows; ++row) {
            Spread(dst[row * w.pitch], src.Address(w.row + row, 0), w.pitch);
        }
        AscendC::PipeBarrier<PIPE_V>();
    }
}

// For each row, the row of `table` that `names` gives.
template <Stage stage, class T, class Index>
CATLASS_DEVICE void GatherRows(Window w, Local<T> const& dst, Matrix<T> const& table,
                               Matrix<Index> const& names) {
    for (uint32_t row = 0; stage == Stage::LOAD && w.cols && row < w.rows; ++row) {
        int64_t named = names.From(w.row + row, 0).GetValue(0);
        CopyIn(dst[row * w.pitch], table.Shifted(named, w.col), 1, w.cols, w.pitch);
    }
}

// The same from a table of one column, for all columns.
template <Stage stage, class T, class Index>
CATLASS_DEVICE void GatherColumn(Window w, Local<T> const& dst, Matrix<T> const& table,
                                 Matrix<Index> const& names) {
    if (stage == Stage::COMPUTE && w.cols) {
        for (uint32_t row = 0; row < w.rows; ++row) {
            int64_t named = names.From(w.row + row, 0).GetValue(0);
            Spread(dst[row * w.pitch], table.Address(named, 0), w.pitch);
        }
        AscendC::PipeBarrier<PIPE_V>();
    }
}

template <Stage stage, class T>
CATLASS_DEVICE void Store(Window w, Matrix<T> const& dst, Local<T> const& src) {
    if (stage == Stage::STORE && w.cols) {
        CopyOut(dst.Shifted(w.row, w.col), src, w.rows, w.cols, w.pitch);
    }
}

// Each row goes to the row of `dst` that `names` gives, or nowhere for -1.
template <Stage stage, class Fold, class T, class Index>
CATLASS_DEVICE void ScatterRows(Window w, Matrix<T> const& dst, Local<T> const& src,
                                Matrix<Index> const& names) {
    for (uint32_t row = 0; stage == Stage::STORE && w.cols && row < w.rows; ++row) {
        int64_t named = names.From(w.row + row, 0).GetValue(0);
        if (named >= 0) {
            FoldOut<Fold>(dst.Shifted(named, w.col), src[row * w.pitch], w.cols);
        }
    }
}

}  // namespace CatlassPy
