// The element types, and how the runtime reads and writes them.
#pragma once
#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace AscendC {
enum class RoundMode {
    CAST_NONE,
    CAST_RINT,
    CAST_FLOOR,
    CAST_CEIL,
    CAST_ROUND,
    CAST_TRUNC,
    CAST_ODD
};
}

namespace Standin {

// The generated rules are indexed in this order.
enum class Type {
    F32,
    F16,
    BF16,
    E4M3,
    E5M2,
    E2M1,
    E1M2,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    E8M0
};
constexpr int typeCount = int(Type::E8M0) + 1;

constexpr int BitsOf(Type type) {
    constexpr int bits[typeCount] = {32, 16, 16, 8, 8, 4, 4, 8, 16, 32, 64, 8, 16, 32, 64, 8};
    return bits[int(type)];
}

double Load(Type type, void const* array, int64_t index = 0);
// Floats round to nearest even, and integers wrap.
void Store(Type type, void* array, int64_t index, double value);

template <Type Format, class Bits>
class Float {
   public:
    static constexpr Type type = Format;

    Float() = default;
    Float(double value) : bits_(0) { Store(Format, &bits_, 0, value); }
    template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
    explicit operator T() const {
        return T(Load(Format, &bits_));
    }

    // A user's op may prepare a scalar with these.
    friend Float operator-(Float a) { return -double(a); }
    friend Float operator+(Float a, Float b) { return double(a) + double(b); }
    friend Float operator-(Float a, Float b) { return double(a) - double(b); }
    friend Float operator*(Float a, Float b) { return double(a) * double(b); }
    friend Float operator/(Float a, Float b) { return double(a) / double(b); }
    friend bool operator==(Float a, Float b) { return double(a) == double(b); }
    friend bool operator!=(Float a, Float b) { return double(a) != double(b); }
    friend bool operator<(Float a, Float b) { return double(a) < double(b); }
    friend bool operator<=(Float a, Float b) { return double(a) <= double(b); }
    friend bool operator>(Float a, Float b) { return double(a) > double(b); }
    friend bool operator>=(Float a, Float b) { return double(a) >= double(b); }

   private:
    Bits bits_;
};

template <class T>
constexpr Type TypeOf() {
    if constexpr (std::is_integral_v<T>) {
        int doublings = (sizeof(T) > 1) + (sizeof(T) > 2) + (sizeof(T) > 4);
        return Type(int(std::is_signed_v<T> ? Type::I8 : Type::U8) + doublings);
    } else if constexpr (std::is_same_v<T, float>) {
        return Type::F32;
    } else {
        return T::type;
    }
}
template <class T>
constexpr Type typeOf = TypeOf<std::remove_cv_t<T>>();
template <class T>
constexpr int bitsOf = BitsOf(typeOf<T>);

}  // namespace Standin

using half = Standin::Float<Standin::Type::F16, uint16_t>;
using bfloat16_t = Standin::Float<Standin::Type::BF16, uint16_t>;
using float8_e4m3_t = Standin::Float<Standin::Type::E4M3, uint8_t>;
using float8_e5m2_t = Standin::Float<Standin::Type::E5M2, uint8_t>;
using float8_e8m0_t = Standin::Float<Standin::Type::E8M0, uint8_t>;
using float4_e2m1x2_t = Standin::Float<Standin::Type::E2M1, uint8_t>;
using float4_e1m2x2_t = Standin::Float<Standin::Type::E1M2, uint8_t>;
