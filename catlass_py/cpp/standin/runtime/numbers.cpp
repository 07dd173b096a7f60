// Reading, rounding and writing each element type.
#include <algorithm>

#include "runtime/state.hpp"
#include "standin/formulas.hpp"

namespace Standin {
namespace {

using AscendC::RoundMode;

struct FloatFormat {
    int mantissa, bias;
    uint32_t largest, overflow, nan;  // Codes without the sign.
};
constexpr FloatFormat floatFormats[] = {
    {23, 127, 0x7f7fffff, 0x7f800000, 0x7fc00000},
    {10, 15, 0x7bff, 0x7c00, 0x7e00},
    {7, 127, 0x7f7f, 0x7f80, 0x7fc0},
    {3, 7, 0x7e, 0x7f, 0x7f},
    {2, 15, 0x7b, 0x7c, 0x7e},
    {1, 1, 7, 7, 0},
    {2, 1, 7, 7, 0},
};

template <class T>
T At(void const* array, int64_t index) {
    T value;
    std::memcpy(&value, static_cast<uint8_t const*>(array) + index * sizeof(T), sizeof(T));
    return value;
}
template <class T>
void Put(void* array, int64_t index, T value) {
    std::memcpy(static_cast<uint8_t*>(array) + index * sizeof(T), &value, sizeof(T));
}

uint64_t CodeAt(int bits, void const* array, int64_t index) {
    switch (bits) {
        case 4:
            return At<uint8_t>(array, index / 2) >> index % 2 * 4 & 0xf;
        case 8:
            return At<uint8_t>(array, index);
        case 16:
            return At<uint16_t>(array, index);
        case 32:
            return At<uint32_t>(array, index);
        default:
            return At<uint64_t>(array, index);
    }
}

void PutCode(int bits, void* array, int64_t index, uint64_t code) {
    switch (bits) {
        case 4: {
            int shift = index % 2 * 4, other = At<uint8_t>(array, index / 2) & 0xf0 >> shift;
            return Put<uint8_t>(array, index / 2, other | code << shift);
        }
        case 8:
            return Put<uint8_t>(array, index, code);
        case 16:
            return Put<uint16_t>(array, index, code);
        case 32:
            return Put<uint32_t>(array, index, code);
        default:
            return Put<uint64_t>(array, index, code);
    }
}

double Decoded(Type type, uint32_t code) {
    FloatFormat const& format = floatFormats[int(type)];
    uint32_t sign = 1u << (BitsOf(type) - 1), magnitude = code & (sign - 1);
    int field = magnitude >> format.mantissa;
    double x = magnitude == format.overflow && magnitude != format.nan ? INFINITY : NAN;
    if (magnitude <= format.largest) {
        uint32_t unit = 1u << format.mantissa, steps = magnitude % unit + (field ? unit : 0);
        x = std::ldexp(steps, std::max(field, 1) - format.bias - format.mantissa);
    }
    return code & sign ? -x : x;
}

uint32_t Encoded(Type type, double x, RoundMode mode) {
    FloatFormat const& format = floatFormats[int(type)];
    uint32_t sign = uint32_t(std::signbit(x)) << (BitsOf(type) - 1);
    if (std::isnan(x)) return format.nan ? sign | format.nan : 0;
    if (std::isinf(x)) return sign | format.overflow;
    int exponent = x == 0 ? 1 - format.bias : std::max(std::ilogb(x), 1 - format.bias);
    double steps = std::fabs(ToWhole(std::ldexp(x, format.mantissa - exponent), mode));
    double code = std::ldexp(exponent + format.bias - 1, format.mantissa) + steps;
    if (code <= format.largest) return sign | uint32_t(code);
    bool towardsZero = mode == RoundMode::CAST_TRUNC || mode == RoundMode::CAST_ODD ||
                       mode == (sign ? RoundMode::CAST_CEIL : RoundMode::CAST_FLOOR);
    return sign | (towardsZero ? format.largest : format.overflow);
}

bool IsSigned(Type type) { return type < Type::U8; }

}  // namespace

char const* NameOf(Type type) {
    constexpr char const* names[typeCount] = {"float",           "half",          "bfloat16_t",
                                              "float8_e4m3_t",   "float8_e5m2_t", "float4_e2m1x2_t",
                                              "float4_e1m2x2_t", "int8_t",        "int16_t",
                                              "int32_t",         "int64_t",       "uint8_t",
                                              "uint16_t",        "uint32_t",      "uint64_t",
                                              "float8_e8m0_t"};
    return names[int(type)];
}

bool IsInteger(Type type) { return type >= Type::I8 && type <= Type::U64; }

int64_t BytesOf(Type type, int64_t count) { return (count * BitsOf(type) + 7) / 8; }

double Load(Type type, void const* array, int64_t index) {
    if (type == Type::F32) return At<float>(array, index);
    int bits = BitsOf(type);
    uint64_t code = CodeAt(bits, array, index);
    if (type == Type::E8M0) return code == 0xff ? NAN : std::ldexp(1, int(code) - 127);
    if (!IsInteger(type)) return Decoded(type, code);
    return IsSigned(type) ? double(int64_t(code << (64 - bits)) >> (64 - bits)) : double(code);
}

void Store(Type type, void* array, int64_t index, double x) {
    if (type == Type::F32) return Put<float>(array, index, x);
    uint64_t code;
    if (type == Type::E8M0) {
        code = x > 0 && std::isfinite(x) ? std::clamp(std::ilogb(x) + 127, 0, 0xfe) : 0xff;
    } else if (IsInteger(type)) {
        code = x >= -0x1p63 && x < 0x1p63 ? int64_t(x) : 0;
    } else {
        code = Encoded(type, x, RoundMode::CAST_RINT);
    }
    PutCode(BitsOf(type), array, index, code);
}

double ToWhole(double x, RoundMode mode) {
    switch (mode) {
        case RoundMode::CAST_FLOOR:
            return std::floor(x);
        case RoundMode::CAST_CEIL:
            return std::ceil(x);
        case RoundMode::CAST_ROUND:
            return std::round(x);
        case RoundMode::CAST_TRUNC:
            return std::trunc(x);
        case RoundMode::CAST_ODD:
            return x == std::floor(x) ? x : 2 * std::floor(x / 2) + 1;
        default:
            return std::nearbyint(x);
    }
}

// As a cast does it: integers clamp, and NaN gives 0.
double Rounded(Type type, double x, RoundMode mode) {
    if (!IsInteger(type)) return Decoded(type, Encoded(type, x, mode));
    double end = std::ldexp(1, BitsOf(type) - IsSigned(type));
    double largest = std::floor(std::nextafter(end, 0));
    return std::isnan(x) ? 0 : std::clamp(ToWhole(x, mode), IsSigned(type) ? -end : 0, largest);
}

double RoundedToBits(double x, int mantissa) {
    if (x == 0 || !std::isfinite(x)) return x;
    int shift = mantissa - std::max(std::ilogb(x), -126);
    return float(std::ldexp(std::nearbyint(std::ldexp(x, shift)), -shift));
}

double Folded(Fold fold, Type type, double a, double b) {
    if (fold != Fold::Add) return fold == Fold::Max ? Larger(a, b) : Smaller(a, b);
    uint64_t sum = 0;
    Store(type, &sum, 0, a + b);
    return Load(type, &sum);
}

}  // namespace Standin
