// The nodes that work lane by lane. As CATLASS's do, they work on all lanes, live or not.
#pragma once

#include "catlass_py/tile.hpp"

namespace CatlassPy {

template <Stage stage, class Op, class T, class... Inputs>
CATLASS_DEVICE void Compute(Window w, uint32_t lanes, Op op, Local<T> dst,
                            Inputs const&... inputs) {
    if (stage == Stage::COMPUTE && w.cols) {
        op(dst, lanes, inputs...);
        AscendC::PipeBarrier<PIPE_V>();
    }
}

template <Stage stage, AscendC::RoundMode mode, class To, class From>
CATLASS_DEVICE void Convert(Window w, uint32_t lanes, Local<To> const& dst,
                            Local<From> const& src) {
    if (stage == Stage::COMPUTE && w.cols) {
        if constexpr (std::is_same_v<To, half> && std::is_same_v<From, int32_t>) {
            // This cast multiplies by the scale that was last set.
            AscendC::SetDeqScale(static_cast<half>(1.0f));
        }
        AscendC::Cast(dst, src, mode, lanes);
        AscendC::PipeBarrier<PIPE_V>();
    }
}

}  // namespace CatlassPy
