// The nodes that reduce or rank. They work on float or int32_t.
#pragma once

#include "catlass_py/folds.hpp"
#include "catlass_py/tile.hpp"

namespace CatlassPy {

constexpr uint32_t stripLanes = 64;  // The 256 bytes that one repeat of an instruction takes.
constexpr uint32_t blockLanes = 8;
constexpr uint32_t mostRepeats = 248;  // At most 255, and whole blocks of results.

// Lets the scalar unit work on UB between two vector instructions.
struct ScalarTurn {
    static constexpr int32_t event = 2;

    CATLASS_DEVICE ScalarTurn() {
        AscendC::SetFlag<AscendC::HardEvent::V_S>(event);
        AscendC::WaitFlag<AscendC::HardEvent::V_S>(event);
    }
    CATLASS_DEVICE ~ScalarTurn() {
        AscendC::SetFlag<AscendC::HardEvent::S_V>(event);
        AscendC::WaitFlag<AscendC::HardEvent::S_V>(event);
    }
};

// `count` runs of `length` lanes, which start `step` lanes apart.
struct Runs {
    uint32_t count, length, step;
};

// Lane i of `dst` becomes the fold of run i, and with `goesOn` of what it held too. The runs start
// on 32 bytes. `spare` has a lane for each.
template <class Fold, class T>
CATLASS_DEVICE void FoldByVector(Local<T> const& dst, Local<T> const& spare, Local<T> const& src,
                                 Runs runs, bool goesOn) {
    for (uint32_t at = 0; at < runs.length; at += stripLanes) {
        bool adds = goesOn || at > 0;
        for (uint32_t run = 0; run < runs.count; run += mostRepeats) {
            Fold::Strips((adds ? spare : dst)[run], src[run * runs.step + at],
                         Least(stripLanes, runs.length - at), Least(mostRepeats, runs.count - run),
                         runs.step / blockLanes);
        }
        AscendC::PipeBarrier<PIPE_V>();
        if (adds) {
            Fold::Into(dst, spare, runs.count);
            AscendC::PipeBarrier<PIPE_V>();
        }
    }
}

template <class Fold, class T>
CATLASS_DEVICE void FoldByScalar(Local<T> const& dst, Local<T> const& src, Runs runs, bool goesOn) {
    ScalarTurn turn;
    for (uint32_t run = 0; run < runs.count; ++run) {
        T total = goesOn ? dst.GetValue(run) : Fold::template Identity<T>();
        for (uint32_t at = 0; at < runs.length; ++at) {
            total = Fold::Of(total, src.GetValue(run * runs.step + at));
        }
        dst.SetValue(run, total);
    }
}

// The vector unit needs runs that start on 32 bytes, and on Atlas A2 floats.
template <class Fold, bool isAligned, class T>
CATLASS_DEVICE void FoldRuns(Local<T> const& dst, Local<T> const& spare, Local<T> const& src,
                             Runs runs, bool goesOn = false) {
    if constexpr (isAligned && (CATLASS_ARCH != 2201 || std::is_same_v<T, float>)) {
        FoldByVector<Fold>(dst, spare, src, runs, goesOn);
    } else {
        FoldByScalar<Fold>(dst, src, runs, goesOn);
    }
}

// A column for each `run` of the source's. A run that is wider than a tile comes in chunks.
template <Stage stage, class Fold, bool isAligned, class T>
CATLASS_DEVICE void Reduce(Window w, Local<T> const& dst, Window from, Local<T> const& src,
                           uint32_t run, Local<T> const& spare) {
    uint32_t count = Most(from.cols / run, 1u);
    Runs runs{count, Least(from.cols, run), count > 1 ? run : 0};
    for (uint32_t row = 0; stage == Stage::COMPUTE && from.cols && row < w.rows; ++row) {
        FoldRuns<Fold, isAligned>(dst[row * w.pitch], spare, src[row * from.pitch], runs,
                                  from.col % run != 0);
    }
}

// The `keep` first of each run in the given order, and their places. Equals keep their order.
template <Stage stage, class Order, class T>
CATLASS_DEVICE void Rank(Window w, Local<T> const& values, Local<int32_t> const& places,
                         Window from, Local<T> const& src, uint32_t run, uint32_t keep) {
    if (stage != Stage::COMPUTE || !from.cols) {
        return;
    }
    ScalarTurn turn;
    for (uint32_t row = 0; row < w.rows; ++row) {
        for (uint32_t col = 0; col < from.cols; ++col) {
            T value = src.GetValue(row * from.pitch + col);
            uint32_t place = (from.col + col) % run;
            uint32_t first = row * w.pitch + col / run * keep, at = Least(place, keep);
            for (; at > 0 && Order::Before(value, values.GetValue(first + at - 1)); --at) {
                if (at < keep) {
                    values.SetValue(first + at, values.GetValue(first + at - 1));
                    places.SetValue(first + at, places.GetValue(first + at - 1));
                }
            }
            if (at < keep) {
                values.SetValue(first + at, value);
                places.SetValue(first + at, int32_t(place));
            }
        }
    }
}

// The next three fold a tile into `slot`, which is this vector core's own copy of the result.

template <Stage stage, class Fold, class T>
CATLASS_DEVICE void ReduceDown(Window w, Matrix<T> const& slot, Local<T> const& src,
                               Local<T> const& partial) {
    if (stage == Stage::COMPUTE && w.cols) {
        AscendC::DataCopy(partial, src, w.pitch);
        AscendC::PipeBarrier<PIPE_V>();
        for (uint32_t row = 1; row < w.rows; ++row) {
            Fold::Into(partial, src[row * w.pitch], w.cols);
            AscendC::PipeBarrier<PIPE_V>();
        }
    } else if (stage == Stage::STORE && w.cols) {
        FoldOut<Fold>(slot.Shifted(0, w.col), partial, w.cols);
    }
}

template <Stage stage, class Fold, class T>
CATLASS_DEVICE void ReduceAcross(Window w, Matrix<T> const& slot, Local<T> const& src,
                                 Local<T> const& partial, Local<T> const& spare) {
    if (stage == Stage::COMPUTE && w.cols) {
        FoldRuns<Fold, true>(partial, spare, src, {w.rows, w.cols, w.rows > 1 ? w.pitch : 0});
    } else if (stage == Stage::STORE && w.cols) {
        FoldOut<Fold>(slot.Shifted(0, w.row), partial, w.rows);
    }
}

template <Stage stage, class Fold, class T>
CATLASS_DEVICE void ReduceAll(Window w, Matrix<T> const& slot, Local<T> const& src,
                              Local<T> const& partial, Local<T> const& spare,
                              Local<T> const& ofRows) {
    if (stage == Stage::COMPUTE && w.cols) {
        FoldRuns<Fold, true>(ofRows, spare, src, {w.rows, w.cols, w.rows > 1 ? w.pitch : 0});
        FoldRuns<Fold, true>(partial, spare, ofRows, {1, w.rows, 0});
    } else if (stage == Stage::STORE && w.cols) {
        FoldOut<Fold>(slot, partial, 1);
    }
}

}  // namespace CatlassPy
