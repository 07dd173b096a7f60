// The figures of the chip that the stand-in was generated for.
#pragma once
#include "standin/rules.hpp"

namespace platform_ascendc {

struct PlatformAscendC {
    uint32_t GetCoreNumAic() const { return Standin::Rules::chip.cores; }
};

struct PlatformAscendCManager {
    static PlatformAscendC* GetInstance() {
        static PlatformAscendC platform;
        return &platform;
    }
};

}  // namespace platform_ascendc
