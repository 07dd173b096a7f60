// x * sigmoid(alpha * x), as a ComputeFn for CATLASS.
#pragma once
#include "catlass/catlass.hpp"

template <typename T>
struct QuickGelu {
    float alpha;

    CATLASS_DEVICE void operator()(AscendC::LocalTensor<T>& dst, uint32_t compute_length,
                                   AscendC::LocalTensor<T> const& src) const {
        AscendC::Muls(dst, src, T(-alpha), compute_length);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Exp(dst, dst, compute_length);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Adds(dst, dst, T(1), compute_length);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Div(dst, src, dst, compute_length);
    }
};
