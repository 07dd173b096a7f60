// Copies between GM and UB, and the atomic modes of those to GM.
#pragma once
#include "standin/ascendc/tensors.hpp"

namespace AscendC {

struct DataCopyExtParams {
    DataCopyExtParams(uint16_t rows, uint32_t rowBytes, uint32_t srcGap, uint32_t dstGap, uint32_t)
        : blockCount(rows), blockLen(rowBytes), srcStride(srcGap), dstStride(dstGap) {}

    uint16_t blockCount;
    uint32_t blockLen, srcStride, dstStride;
};

template <class T>
struct DataCopyPadExtParams {
    // The value is a template, so that a plain 0 serves for every T.
    template <class Value>
    DataCopyPadExtParams(bool isPad, uint8_t left, uint8_t right, Value) {
        if (isPad || left || right)
            Standin::Fail("padding", "DataCopyPad", "the stand-in knows only (false, 0, 0, 0)");
    }
};

template <class T>
void DataCopyPad(LocalTensor<T> const& dst, GlobalTensor<T> const& src,
                 DataCopyExtParams const& rows, DataCopyPadExtParams<T> const&) {
    Standin::CopyIn(StandinOperand(dst), StandinAddress(src),
                    {rows.blockCount, rows.blockLen, rows.srcStride, rows.dstStride});
}
template <class T>
void DataCopyPad(GlobalTensor<T> const& dst, LocalTensor<T> const& src,
                 DataCopyExtParams const& rows) {
    Standin::CopyOut(StandinAddress(dst), StandinOperand(src),
                     {rows.blockCount, rows.blockLen, rows.dstStride, rows.srcStride});
}

template <class T>
void SetAtomicAdd() {
    Standin::SetAtomic(Standin::Fold::Add, Standin::typeOf<T>);
}
template <class T>
void SetAtomicMax() {
    Standin::SetAtomic(Standin::Fold::Max, Standin::typeOf<T>);
}
template <class T>
void SetAtomicMin() {
    Standin::SetAtomic(Standin::Fold::Min, Standin::typeOf<T>);
}
inline void SetAtomicNone() { Standin::SetAtomic(Standin::Fold::None, Standin::Type::F32); }

}  // namespace AscendC
