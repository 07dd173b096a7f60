// Sum, maximum and minimum, each in all the forms that a reduction needs.
#pragma once

#include "catlass_py/tensors.hpp"

namespace CatlassPy {

// `Strips` folds the first `lanes` of each of `count` strips, `gap` blocks apart, into packed
// lanes.
struct Sum {
    template <class T>
    CATLASS_DEVICE static T Identity() {
        return 0;
    }
    CATLASS_DEVICE static float Of(float a, float b) { return a + b; }
    CATLASS_DEVICE static int32_t Of(int32_t a, int32_t b) {
        return int32_t(uint32_t(a) + uint32_t(b));
    }
    template <class T>
    CATLASS_DEVICE static void Into(Local<T> const& dst, Local<T> const& src, uint32_t lanes) {
        AscendC::Add(dst, dst, src, lanes);
    }
    template <class T>
    CATLASS_DEVICE static void Strips(Local<T> const& dst, Local<T> const& src, int32_t lanes,
                                      int32_t count, int32_t gap) {
        AscendC::WholeReduceSum<T, true>(dst, src, lanes, count, 1, 1, gap);
    }
    template <class T>
    CATLASS_DEVICE static void SetAtomic() {
        AscendC::SetAtomicAdd<T>();
    }
};

struct Largest {
    template <class T>
    CATLASS_DEVICE static T Identity() {
        if constexpr (std::is_same_v<T, float>) {
            return -__builtin_inff();
        } else {
            return INT32_MIN;
        }
    }
    // NaN comes before every number.
    template <class T>
    CATLASS_DEVICE static bool Before(T a, T b) {
        return a > b || (a != a && b == b);
    }
    template <class T>
    CATLASS_DEVICE static T Of(T a, T b) {
        return Before(b, a) ? b : a;
    }
    template <class T>
    CATLASS_DEVICE static void Into(Local<T> const& dst, Local<T> const& src, uint32_t lanes) {
        AscendC::Max(dst, dst, src, lanes);
    }
    template <class T>
    CATLASS_DEVICE static void Strips(Local<T> const& dst, Local<T> const& src, int32_t lanes,
                                      int32_t count, int32_t gap) {
        AscendC::WholeReduceMax<T, true>(dst, src, lanes, count, 1, 1, gap,
                                         AscendC::ReduceOrder::ORDER_ONLY_VALUE);
    }
    template <class T>
    CATLASS_DEVICE static void SetAtomic() {
        AscendC::SetAtomicMax<T>();
    }
};

struct Smallest {
    template <class T>
    CATLASS_DEVICE static T Identity() {
        if constexpr (std::is_same_v<T, float>) {
            return __builtin_inff();
        } else {
            return INT32_MAX;
        }
    }
    template <class T>
    CATLASS_DEVICE static bool Before(T a, T b) {
        return a < b || (a != a && b == b);
    }
    template <class T>
    CATLASS_DEVICE static T Of(T a, T b) {
        return Before(b, a) ? b : a;
    }
    template <class T>
    CATLASS_DEVICE static void Into(Local<T> const& dst, Local<T> const& src, uint32_t lanes) {
        AscendC::Min(dst, dst, src, lanes);
    }
    template <class T>
    CATLASS_DEVICE static void Strips(Local<T> const& dst, Local<T> const& src, int32_t lanes,
                                      int32_t count, int32_t gap) {
        AscendC::WholeReduceMin<T, true>(dst, src, lanes, count, 1, 1, gap,
                                         AscendC::ReduceOrder::ORDER_ONLY_VALUE);
    }
    template <class T>
    CATLASS_DEVICE static void SetAtomic() {
        AscendC::SetAtomicMin<T>();
    }
};

// A store that folds nothing.
struct Replace {
    template <class T>
    CATLASS_DEVICE static void SetAtomic() {}
};

// The atomic mode covers every later store of the core, so it ends at once.
template <class Fold, class T>
CATLASS_DEVICE void FoldOut(Matrix<T> const& dst, Local<T> const& src, uint32_t lanes) {
    Fold::template SetAtomic<T>();
    CopyOut(dst, src, 1, lanes, lanes);
    AscendC::SetAtomicNone();
}

}  // namespace CatlassPy
