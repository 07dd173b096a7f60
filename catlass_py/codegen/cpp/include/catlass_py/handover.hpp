// The flags by which a cube core hands blocks to its two vector cores.
#pragma once

#include "catlass/arch/cross_core_sync.hpp"
#include "catlass_py/tensors.hpp"

namespace CatlassPy {

// Through the workspace, the cube can run ahead.
struct ThroughGm {
    Catlass::Arch::CrossCoreFlagWithReverse<> written{0, 1};
    Catlass::Arch::CrossCoreFlag allWritten{2};

    CATLASS_DEVICE void CubeAwaitsRoom() {}
    CATLASS_DEVICE void CubeWrote() {
        Catlass::Arch::CrossCoreSetFlagWithReverse<0x2, PIPE_FIX>(written);
    }
    CATLASS_DEVICE void CubeWroteAll() {
        Catlass::Arch::CrossCoreSetFlag<0x2, PIPE_FIX>(allWritten);
    }
    CATLASS_DEVICE void VectorHasRoom() {}
    CATLASS_DEVICE void VectorAwaitsBlock() {
        Catlass::Arch::CrossCoreWaitFlagWithReverse<0x2, PIPE_MTE2>(written);
    }
    CATLASS_DEVICE void VectorAwaitsAll() {
        Catlass::Arch::CrossCoreWaitFlag<0x2, PIPE_MTE2>(allWritten);
    }
};

#if CATLASS_ARCH != 2201
// UB holds one block, so the cube waits until both vector cores are done with the last.
struct ThroughUb {
    Catlass::Arch::CrossCoreFlag written{0}, writtenToSecond{16}, free{1}, freeInSecond{17};

    CATLASS_DEVICE void CubeAwaitsRoom() {
        Catlass::Arch::CrossCoreWaitFlag<0x4, PIPE_FIX>(free);
        Catlass::Arch::CrossCoreWaitFlag<0x4, PIPE_FIX>(freeInSecond);
    }
    CATLASS_DEVICE void CubeWrote() {
        Catlass::Arch::CrossCoreSetFlag<0x4, PIPE_FIX>(written);
        Catlass::Arch::CrossCoreSetFlag<0x4, PIPE_FIX>(writtenToSecond);
    }
    CATLASS_DEVICE void VectorHasRoom() { Catlass::Arch::CrossCoreSetFlag<0x4, PIPE_V>(free); }
    CATLASS_DEVICE void VectorAwaitsBlock() {
        Catlass::Arch::CrossCoreWaitFlag<0x4, PIPE_V>(written);
    }
};
#endif

}  // namespace CatlassPy
