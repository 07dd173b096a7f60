// The nodes that rearrange columns within each row, by the chip's Gather.
#pragma once

#include "catlass_py/tile.hpp"

namespace CatlassPy {

template <class T>
CATLASS_DEVICE void GatherLanes(Local<T> const& dst, Local<T> const& src,
                                Local<int32_t> const& offsets, uint32_t base, uint32_t lanes) {
    AscendC::Gather(dst.template ReinterpretCast<Bits<T>>(),
                    src.template ReinterpretCast<Bits<T>>(),
                    offsets.template ReinterpretCast<uint32_t>(), base, lanes);
}

// Column `col` of the source, for all columns. `zeros` has room for so many `lanes`.
template <Stage stage, class T>
CATLASS_DEVICE void Repeat(Window w, Local<T> const& dst, Window from, Local<T> const& src,
                           uint32_t col, Local<int32_t> const& zeros, uint32_t lanes) {
    if (stage != Stage::COMPUTE || !w.cols) {
        return;
    }
    AscendC::Duplicate(zeros, int32_t(0), lanes);
    AscendC::PipeBarrier<PIPE_V>();
    for (uint32_t row = 0; row < w.rows; ++row) {
        for (uint32_t at = 0; at < w.cols; at += lanes) {
            GatherLanes(dst[row * w.pitch + at], src[row * from.pitch], zeros,
                        (col - from.col) * sizeof(T), Least(lanes, w.cols - at));
        }
    }
    AscendC::PipeBarrier<PIPE_V>();
}

// `pattern` has, for each column, its byte within a row of the source.
template <Stage stage, class T>
CATLASS_DEVICE void View(Window w, Local<T> const& dst, Window from, Local<T> const& src,
                         Table pattern, Local<int32_t> const& offsets) {
    if (stage == Stage::LOAD && w.cols) {
        CopyIn(offsets, Matrix<int32_t>{pattern.address, pattern.first, 0}, 1, w.cols, w.pitch);
    } else if (stage == Stage::COMPUTE && w.cols) {
        for (uint32_t row = 0; row < w.rows; ++row) {
            GatherLanes(dst[row * w.pitch], src[row * from.pitch], offsets, 0, w.cols);
        }
        AscendC::PipeBarrier<PIPE_V>();
    }
}

// `sources` spans all inputs. `pattern` has each column's byte in it for the first row, and then
// the bytes from one row to the next, which differ from input to input.
template <Stage stage, class T>
CATLASS_DEVICE void Join(Window w, Local<T> const& dst, Local<T> const& sources, Table pattern,
                         Local<int32_t> const& offsets) {
    if (stage == Stage::LOAD && w.cols) {
        Matrix<int32_t> twoRows{pattern.address, pattern.first, w.cols};
        CopyIn(offsets, twoRows, 2, w.cols, w.pitch);
    }
    for (uint32_t row = 0; stage == Stage::COMPUTE && w.cols && row < w.rows; ++row) {
        GatherLanes(dst[row * w.pitch], sources, offsets, 0, w.cols);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Add(offsets, offsets, offsets[w.pitch], w.cols);
        AscendC::PipeBarrier<PIPE_V>();
    }
}

}  // namespace CatlassPy
