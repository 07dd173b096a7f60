// ComputeFns in the manner of CATLASS's own. A comment names the fault that a line has.
#ifndef TESTS_OWN_OPS_HPP
#define TESTS_OWN_OPS_HPP
#include "catlass/catlass.hpp"

#define IN AscendC::LocalTensor<T> const&
#define OUT AscendC::LocalTensor<T>&

namespace Catlass::Epilogue::Fusion {

template <typename T>
struct Max {
    template <typename... Rest>
    CATLASS_DEVICE void operator()(OUT dst, uint32_t n, IN a, IN b, Rest const&... rest) const {
        AscendC::Max(dst, a, b, n);
        if constexpr (sizeof...(rest) > 0) {
            AscendC::PipeBarrier<PIPE_V>();
            operator()(dst, n, dst, rest...);
        }
    }
};

template <typename To, typename From, AscendC::RoundMode Mode = AscendC::RoundMode::CAST_NONE>
struct Cast {
    CATLASS_DEVICE void operator()(AscendC::LocalTensor<To>& dst, uint32_t n,
                                   AscendC::LocalTensor<From> const& a) const {
        AscendC::Cast(dst, a, Mode, n);
    }
};

#if CATLASS_ARCH == 3510
template <typename T>
struct Inverse {
    CATLASS_DEVICE void operator()(OUT dst, uint32_t n, IN a) const {
        AscendC::Divs(dst, T(1), a, n);
    }
};
#endif

// (a * scale + 0.1) * 2^doublings
template <typename T>
struct Affine {
    float scale;
    int doublings;

    CATLASS_DEVICE void operator()(OUT dst, uint32_t n, IN a) const {
        AscendC::Muls(dst, a, T(scale), n);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Adds(dst, dst, T(0.1f), n);
        for (int i = 0; i < doublings; ++i) {
            AscendC::PipeBarrier<PIPE_V>();
            AscendC::Add(dst, dst, dst, n);
        }
    }
};

template <typename T>
struct Over {
    T top;

    CATLASS_DEVICE void operator()(OUT dst, uint32_t n, IN a) const {
#if CATLASS_ARCH == 3510
        AscendC::Divs(dst, top, a, n);
#else
        AscendC::Duplicate(dst, -(top * T(-1)), n);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Div(dst, dst, a, n);
#endif
    }
};

}  // namespace Catlass::Epilogue::Fusion

template <typename T>
struct Faulty {
    int fault;

    CATLASS_DEVICE void operator()(OUT dst, uint32_t n, IN a) const {
        static int calls = 0;
        AscendC::Relu(dst, a, n);
        if (fault == 0) AscendC::Exp(dst, dst, n);  // F3
        AscendC::PipeBarrier<PIPE_V>();
        if (fault == 1) AscendC::Silu(dst, dst, n);               // overlap
        if (fault == 2) AscendC::Exp(dst, dst, n / 2);            // length
        if (fault == 3) AscendC::Exp(a, dst, n);                  // input
        if (fault == 4) AscendC::Exp(dst, a[8], n);               // F1
        if (fault == 5) AscendC::Adds(dst, dst, T(calls++), n);   // state
        if (fault == 6) AscendC::Exp(dst, dst, n / (fault - 6));  // division
        if (fault == 7) dst.GetValue(0);
        if (fault == 8) *static_cast<int volatile*>(nullptr) = 1;
        for (int volatile stuck = fault; stuck == 9;) continue;
        while (fault == 10) AscendC::PipeBarrier<PIPE_V>();
    }
};

#undef IN
#undef OUT
#endif
