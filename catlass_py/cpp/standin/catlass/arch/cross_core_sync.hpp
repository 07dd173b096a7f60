// Flags between a cube core and its vector cores, and the barrier of all cores of one kind.
#pragma once
#include "catlass/catlass.hpp"

namespace Catlass::Arch {

struct CrossCoreFlag {
    CrossCoreFlag() = default;
    CrossCoreFlag(uint16_t flagId) : id(flagId) {}

    uint16_t id = 0;
};

// The waiting side answers on `reverseId` after each Depth flags, and the other waits for that.
template <uint32_t Depth = 15>
struct CrossCoreFlagWithReverse {
    CrossCoreFlagWithReverse() = default;
    CrossCoreFlagWithReverse(uint16_t flagId, uint16_t answerId)
        : id(flagId), reverseId(answerId) {}

    uint16_t id = 0, reverseId = 0;
    uint32_t count = 0;
};

template <uint8_t Mode, pipe_t Pipe>
void CrossCoreSetFlag(CrossCoreFlag& flag) {
    Standin::SetCrossFlag(Mode, Pipe, flag.id);
}
template <uint8_t Mode, pipe_t Pipe>
void CrossCoreWaitFlag(CrossCoreFlag& flag) {
    Standin::WaitCrossFlag(Mode, Pipe, flag.id);
}

template <uint8_t Mode, pipe_t Pipe, uint32_t Depth>
void CrossCoreSetFlagWithReverse(CrossCoreFlagWithReverse<Depth>& flag) {
    Standin::SetCrossFlag(Mode, Pipe, flag.id);
    if (++flag.count % Depth == 0) Standin::WaitCrossFlag(Mode, Pipe, flag.reverseId);
}
template <uint8_t Mode, pipe_t Pipe, uint32_t Depth>
void CrossCoreWaitFlagWithReverse(CrossCoreFlagWithReverse<Depth>& flag) {
    Standin::WaitCrossFlag(Mode, Pipe, flag.id);
    if (++flag.count % Depth == 0) Standin::SetCrossFlag(Mode, Pipe, flag.reverseId);
}

template <uint8_t Mode, pipe_t Pipe>
void CrossCoreBarrier() {
    static_assert(Mode == 0x0, "The stand-in knows only the barrier of all cores of one kind.");
    Standin::JoinCores(Pipe);
}

}  // namespace Catlass::Arch
