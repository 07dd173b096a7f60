// Matrices in GM, buffers in UB, and the copies between them.
#pragma once

#include <cstdint>
#include <type_traits>

#include "catlass/catlass.hpp"

namespace CatlassPy {

template <class T>
using Local = AscendC::LocalTensor<T>;

constexpr uint32_t blockBytes = 32;

// The integer of T's size. Every chip can spread and gather those, whatever T is.
template <class T>
using Bits = std::conditional_t<sizeof(T) == 4, int32_t,
                                std::conditional_t<sizeof(T) == 2, int16_t, int8_t>>;

template <class T>
CATLASS_DEVICE T Least(T a, T b) {
    return a < b ? a : b;
}
template <class T>
CATLASS_DEVICE T Most(T a, T b) {
    return a < b ? b : a;
}
CATLASS_DEVICE uint32_t StepsIn(uint32_t extent, uint32_t step) {
    return (extent + step - 1) / step;
}
CATLASS_DEVICE uint32_t Padded(uint32_t extent, uint32_t step) {
    return StepsIn(extent, step) * step;
}

template <class T>
CATLASS_DEVICE Local<T> InUb(uint32_t address, uint32_t lanes) {
    Local<uint8_t> bytes(AscendC::TPosition::VECCALC, address, uint32_t(lanes * sizeof(T)));
    return bytes.template ReinterpretCast<T>();
}

template <class T>
CATLASS_DEVICE AscendC::GlobalTensor<T> InGm(GM_ADDR address) {
    AscendC::GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer((__gm__ T*)address);
    return tensor;
}

// Rows that start `leading` elements apart, from element `first` of a tensor on.
template <class T>
struct Matrix {
    GM_ADDR address;
    int64_t first;
    int64_t leading;

    CATLASS_DEVICE GM_ADDR Address(int64_t row, int64_t col) const {
        return address + (first + row * leading + col) * int64_t(sizeof(T));
    }
    CATLASS_DEVICE AscendC::GlobalTensor<T> From(int64_t row, int64_t col) const {
        return InGm<T>(Address(row, col));
    }
    CATLASS_DEVICE Matrix Shifted(int64_t row, int64_t col) const {
        return {address, first + row * leading + col, leading};
    }
};

// The corner of a matrix, into rows of UB that lie `pitch` lanes apart.
template <class T>
CATLASS_DEVICE void CopyIn(Local<T> const& dst, Matrix<T> const& src, uint32_t rows, uint32_t cols,
                           uint32_t pitch) {
    uint32_t gmGap = rows > 1 ? uint32_t(src.leading - cols) * sizeof(T) : 0;
    uint32_t ubGap = (pitch - cols) * sizeof(T) / blockBytes;
    AscendC::DataCopyExtParams shape(uint16_t(rows), uint32_t(cols * sizeof(T)), gmGap, ubGap, 0);
    AscendC::DataCopyPad(dst, src.From(0, 0), shape,
                         AscendC::DataCopyPadExtParams<T>(false, 0, 0, 0));
}

template <class T>
CATLASS_DEVICE void CopyOut(Matrix<T> const& dst, Local<T> const& src, uint32_t rows, uint32_t cols,
                            uint32_t pitch) {
    uint32_t gmGap = rows > 1 ? uint32_t(dst.leading - cols) * sizeof(T) : 0;
    uint32_t ubGap = (pitch - cols) * sizeof(T) / blockBytes;
    AscendC::DataCopyExtParams shape(uint16_t(rows), uint32_t(cols * sizeof(T)), ubGap, gmGap, 0);
    AscendC::DataCopyPad(dst.From(0, 0), src, shape);
}

// Fills `lanes` lanes, a whole number of 32-byte blocks, with the element at an address.
template <class T>
CATLASS_DEVICE void Spread(Local<T> const& dst, GM_ADDR element, uint32_t lanes) {
    Bits<T> bits = InGm<Bits<T>>(element).GetValue(0);
    if constexpr (sizeof(T) == 1) {
        // Atlas A2 spreads no single bytes.
        int16_t pair = int16_t(uint8_t(bits) * 0x0101);
        AscendC::Duplicate(dst.template ReinterpretCast<int16_t>(), pair, lanes / 2);
    } else {
        AscendC::Duplicate(dst.template ReinterpretCast<Bits<T>>(), bits, lanes);
    }
}

}  // namespace CatlassPy
