// How the cube buffers a block. Here that decides only which tiles fit.
#pragma once
#include "catlass/catlass.hpp"

namespace Standin {

struct CubePolicy {
    bool unitFlag, hf32;
    uint32_t l0c, l1a, l1b, l0a, l0b;  // Stages.
    uint32_t scaleSteps;               // 0 without MX.
};

}  // namespace Standin

namespace Catlass::Gemm {

template <class Tag, bool UnitFlag = false, bool Hf32 = false, uint32_t L0C = 1,
          bool L1Resident = false, uint32_t L1A = 2, uint32_t L1B = 2, uint32_t L0A = 2,
          uint32_t L0B = 2>
struct MmadPingpong {
    using ArchTag = Tag;
    static constexpr Standin::CubePolicy standin{UnitFlag, Hf32, L0C, L1A, L1B, L0A, L0B, 0};
};

template <class Tag, bool UnitFlag, uint32_t ScaleSteps>
struct MmadMx {
    using ArchTag = Tag;
    static constexpr Standin::CubePolicy standin{UnitFlag, false, 1, 2, 2, 2, 2, ScaleSteps};
};

}  // namespace Catlass::Gemm
