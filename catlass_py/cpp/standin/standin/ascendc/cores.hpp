// Which core this is, and the order between its pipes.
#pragma once
#include "standin/machine.hpp"

#define ASCEND_IS_AIC (::Standin::IsCube())
#define ASCEND_IS_AIV (!::Standin::IsCube())

namespace AscendC {

inline int64_t GetBlockNum() { return Standin::CubeCount(); }
inline int64_t GetSubBlockNum() { return Standin::IsCube() ? 1 : 2; }
inline int64_t GetSubBlockIdx() { return Standin::SubBlockIndex(); }
inline int64_t GetBlockIdx() { return Standin::CubeIndex() * GetSubBlockNum() + GetSubBlockIdx(); }

// The source pipe is the high octal digit, and the target the low one.
enum class HardEvent {
    S_V = PIPE_S * 8 + PIPE_V,
    S_MTE2 = PIPE_S * 8 + PIPE_MTE2,
    S_MTE3 = PIPE_S * 8 + PIPE_MTE3,
    V_S = PIPE_V * 8 + PIPE_S,
    V_MTE2 = PIPE_V * 8 + PIPE_MTE2,
    V_MTE3 = PIPE_V * 8 + PIPE_MTE3,
    MTE2_S = PIPE_MTE2 * 8 + PIPE_S,
    MTE2_V = PIPE_MTE2 * 8 + PIPE_V,
    MTE2_MTE3 = PIPE_MTE2 * 8 + PIPE_MTE3,
    MTE3_S = PIPE_MTE3 * 8 + PIPE_S,
    MTE3_V = PIPE_MTE3 * 8 + PIPE_V,
    MTE3_MTE2 = PIPE_MTE3 * 8 + PIPE_MTE2,
};

template <HardEvent Event>
void SetFlag(int32_t id) {
    Standin::SetEvent(pipe_t(int(Event) / 8), pipe_t(int(Event) % 8), id);
}
template <HardEvent Event>
void WaitFlag(int32_t id) {
    Standin::WaitEvent(pipe_t(int(Event) / 8), pipe_t(int(Event) % 8), id);
}
template <pipe_t Pipe>
void PipeBarrier() {
    Standin::Drain(Pipe);
}

namespace Std {
template <class A, class B>
constexpr std::common_type_t<A, B> min(A a, B b) {
    using Common = std::common_type_t<A, B>;
    return Common(b) < Common(a) ? Common(b) : Common(a);
}
}  // namespace Std

}  // namespace AscendC

using AscendC::Std::min;
