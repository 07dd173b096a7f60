// Views of UB and of GM.
#pragma once
#include "standin/machine.hpp"

#define __aicore__
#define __gm__
#define __forceinline__ inline
#define GM_ADDR __gm__ uint8_t*

namespace AscendC {

enum class TPosition { VECCALC };

template <class T>
class LocalTensor {
   public:
    LocalTensor() = default;
    LocalTensor(TPosition, uint32_t address, uint32_t count)
        : address_(address), bytes_(BytesOf(count)) {}

    LocalTensor operator[](uint32_t first) const {
        return {address_ + BytesOf(first), bytes_ - BytesOf(first)};
    }
    template <class U>
    LocalTensor<U> ReinterpretCast() const {
        return {address_, bytes_};
    }
    T GetValue(uint32_t index) const {
        T value;
        Standin::ReadUbScalar(&value, StandinOperand((*this)[index]));
        return value;
    }
    void SetValue(uint32_t index, T value) const {
        Standin::WriteUbScalar(StandinOperand((*this)[index]), &value);
    }

    friend Standin::Operand StandinOperand(LocalTensor const& view) {
        return {Standin::typeOf<T>, view.address_, view.bytes_, nullptr};
    }

   private:
    template <class>
    friend class LocalTensor;

    LocalTensor(int64_t address, int64_t bytes) : address_(address), bytes_(bytes) {}
    static int64_t BytesOf(int64_t count) { return count * Standin::bitsOf<T> / 8; }

    int64_t address_ = 0, bytes_ = 0;
};

template <class T>
class GlobalTensor {
   public:
    void SetGlobalBuffer(__gm__ T* first) { address_ = reinterpret_cast<uintptr_t>(first); }

    GlobalTensor operator[](uint64_t first) const {
        GlobalTensor view;
        view.address_ = address_ + int64_t(first) * Standin::bitsOf<T> / 8;
        return view;
    }
    T GetValue(uint64_t index) const {
        std::remove_cv_t<T> value;
        Standin::ReadGmScalar(&value, StandinAddress((*this)[index]), sizeof(T));
        return value;
    }

    friend void* StandinAddress(GlobalTensor const& view) {
        return reinterpret_cast<void*>(view.address_);
    }

   private:
    uintptr_t address_ = 0;
};

}  // namespace AscendC

namespace Standin {

template <class T>
using In = AscendC::LocalTensor<T> const&;

template <class T>
Operand Scalar(T const& value) {
    return {typeOf<T>, 0, 0, &value};
}

}  // namespace Standin
