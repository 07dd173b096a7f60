// What vector cores do to whole tensors between tiles: fill, copy, add and merge.
//
// No tile is under way then, so they borrow the start of UB, and simply drain all pipes after each
// step.
#pragma once

#include "catlass/arch/cross_core_sync.hpp"
#include "catlass_py/folds.hpp"

namespace CatlassPy {

constexpr uint32_t choreLanes = 2048;

CATLASS_DEVICE void Drain() { AscendC::PipeBarrier<PIPE_ALL>(); }

// Returns when every vector core has come here, with all its stores done.
CATLASS_DEVICE void JoinVectorCores() {
    Drain();
    Catlass::Arch::CrossCoreBarrier<0x0, PIPE_MTE3>();
    Drain();
}

template <class T>
CATLASS_DEVICE Local<T> ChoreBuffer(uint32_t number) {
    return InUb<T>(number * choreLanes * sizeof(float), choreLanes);
}

CATLASS_DEVICE uint32_t ChoreFrom(int64_t at, int64_t end) {
    return uint32_t(Least(int64_t(choreLanes), end - at));
}

template <class T>
CATLASS_DEVICE void Fill(Matrix<T> const& dst, uint32_t rows, int64_t cols, T value) {
    Local<T> buffer = ChoreBuffer<T>(0);
    Drain();
    AscendC::Duplicate(buffer, value, choreLanes);
    Drain();
    for (uint32_t row = 0; row < rows; ++row) {
        for (int64_t at = 0; at < cols; at += choreLanes) {
            CopyOut(dst.Shifted(row, at), buffer, 1, ChoreFrom(at, cols), choreLanes);
        }
    }
    Drain();
}

template <class Fold, class T>
CATLASS_DEVICE void FoldRow(Matrix<T> const& dst, Matrix<T> const& src, int64_t cols) {
    Local<T> buffer = ChoreBuffer<T>(0);
    for (int64_t at = 0; at < cols; at += choreLanes) {
        Drain();
        CopyIn(buffer, src.Shifted(0, at), 1, ChoreFrom(at, cols), choreLanes);
        Drain();
        FoldOut<Fold>(dst.Shifted(0, at), buffer, ChoreFrom(at, cols));
    }
    Drain();
}

// Folds `lanes` columns of all rows of `slots`, in the order of the rows, and rounds once.
template <class Fold, class T, class Wide>
CATLASS_DEVICE void MergeRows(Matrix<T> const& dst, Matrix<Wide> const& slots, uint32_t rows,
                              uint32_t lanes) {
    Local<Wide> total = ChoreBuffer<Wide>(0), next = ChoreBuffer<Wide>(1);
    CopyIn(total, slots, 1, lanes, choreLanes);
    for (uint32_t row = 1; row < rows; ++row) {
        CopyIn(next, slots.Shifted(row, 0), 1, lanes, choreLanes);
        Drain();
        Fold::Into(total, next, lanes);
        Drain();
    }
    if constexpr (std::is_same_v<T, Wide>) {
        CopyOut(dst, total, 1, lanes, choreLanes);
    } else {
        AscendC::Cast(ChoreBuffer<T>(1), total, AscendC::RoundMode::CAST_RINT, lanes);
        Drain();
        CopyOut(dst, ChoreBuffer<T>(1), 1, lanes, choreLanes);
    }
    Drain();
}

}  // namespace CatlassPy
