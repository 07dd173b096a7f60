// A core's memories. Only UB is handed out, since the stand-in's cube needs no buffers.
#pragma once
#include "catlass/arch/arch.hpp"

namespace Catlass::Arch {

template <class ArchTag>
struct Resource {
    static_assert(Standin::isThisChip<ArchTag>, "The arch tag disagrees with CATLASS_ARCH.");

    struct UbBuffer {
        template <class T>
        AscendC::LocalTensor<T> GetBufferByByte(uint32_t offset) const {
            AscendC::LocalTensor<uint8_t> all(AscendC::TPosition::VECCALC, 0,
                                              Standin::Rules::chip.ubSize);
            return all[offset].template ReinterpretCast<T>();
        }
    } ubBuf;

    // As with the real one, a kernel that only holds it draws no warning.
    Resource() {}
};

}  // namespace Catlass::Arch
