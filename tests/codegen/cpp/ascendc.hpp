// A stand-in for the part of AscendC that exported ops use. It computes on the host, packs masks
// into bits, and throws when a step follows another with no barrier.
#pragma once
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#define CATLASS_DEVICE inline
using GM_ADDR = uint8_t*;
enum pipe_t { PIPE_V };

inline void Require(bool holds, const char* rule) { if (!holds) throw rule; }

template <int Mantissa, int Bias>
struct Float16 {
    static constexpr int top = 2 * Bias + 1;
    uint16_t bits;

    Float16() = default;
    explicit Float16(double x) {
        int code = top << Mantissa;
        if (std::isnan(x)) {
            code |= 1 << (Mantissa - 1);
        } else if (std::isfinite(x)) {
            int exponent = Exponent(x);
            double steps = std::nearbyint(std::ldexp(std::fabs(x), Mantissa - exponent));
            code = std::fmin(code, std::ldexp(exponent + Bias - 1, Mantissa) + steps);
        }
        bits = code | std::signbit(x) << 15;
    }
    explicit operator double() const {
        int field = (bits & 0x7fff) >> Mantissa, rest = bits & ((1 << Mantissa) - 1);
        double x = field == top ? (rest ? NAN : INFINITY)
            : std::ldexp(rest + (field ? 1 << Mantissa : 0), (field ? field : 1) - Bias - Mantissa);
        return bits >> 15 ? -x : x;
    }
    static int Exponent(double x) { return std::fmax(std::logb(x), 1 - Bias); }
    static double Spacing(double x) { return std::ldexp(1, Exponent(x) - Mantissa); }
};
using half = Float16<10, 15>;
using bfloat16_t = Float16<7, 127>;

namespace AscendC {

enum class RoundMode { CAST_NONE, CAST_RINT, CAST_FLOOR, CAST_CEIL, CAST_ROUND, CAST_TRUNC };
enum class CMPMODE { LT, LE, GT, GE, EQ, NE };
enum class SELMODE { VSEL_TENSOR_TENSOR_MODE, VSEL_TENSOR_SCALAR_MODE };

template <class T>
struct LocalTensor {
    T* data;
    template <class U> LocalTensor<U> ReinterpretCast() const { return {(U*)data}; }
};
template <class T> using In = LocalTensor<T> const&;

inline bool stepIsRunning;
template <pipe_t> void PipeBarrier() { stepIsRunning = false; }
inline void BeginStep() { Require(!stepIsRunning, "no barrier"); stepIsRunning = true; }

template <class T> double Lane(In<T> x, uint32_t i) { return double(x.data[i]); }
template <class T> double Lane(T const& scalar, uint32_t) { return double(scalar); }

template <class T> T Narrow(double x) {
    if constexpr (std::is_integral_v<T>) return T(std::isfinite(x) ? int64_t(x) : 0);
    else return T(x);
}

#define STEP(Name, First, Second, value)                                      \
    template <class T> void Name(In<T> dst, First p, Second q, uint32_t n) {  \
        BeginStep();                                                          \
        for (uint32_t i = 0; i < n; ++i) {                                    \
            [[maybe_unused]] double a = Lane<T>(p, i), b = Lane<T>(q, i);     \
            dst.data[i] = Narrow<T>(value);                                   \
        }                                                                     \
    }
#define BINARY(Name, value) STEP(Name, In<T>, In<T>, value) STEP(Name##s, In<T>, T, value)
#define UNARY(Name, value) STEP(Name, In<T>, In<T>, value) \
    template <class T> void Name(In<T> dst, In<T> a, uint32_t n) { Name(dst, a, a, n); }

BINARY(Add, a + b) BINARY(Sub, a - b) BINARY(Mul, a * b) BINARY(Div, a / b)
BINARY(Max, a > b || a != a || (a == b && std::signbit(b)) ? a : b)
BINARY(Min, a < b || a != a || (a == b && std::signbit(a)) ? a : b)
STEP(Divs, T, In<T>, a / b)
STEP(LeakyRelu, In<T>, T, a >= 0 ? a : a * b) STEP(Prelu, In<T>, In<T>, a >= 0 ? a : a * b)
UNARY(Abs, std::fabs(a)) UNARY(Relu, a <= 0 ? 0 : a) UNARY(Sqrt, std::sqrt(a))
UNARY(Rsqrt, 1 / std::sqrt(a)) UNARY(Reciprocal, 1 / a) UNARY(Exp, std::exp(a))
UNARY(Ln, std::log(a)) UNARY(Tanh, std::tanh(a)) UNARY(Erf, std::erf(a)) UNARY(DataCopy, a)
UNARY(Silu, a / (1 + std::exp(-a))) UNARY(Sigmoid, 1 / (1 + std::exp(-a)))

template <class T> void Duplicate(In<T> dst, T scalar, uint32_t n) {
    BeginStep();
    for (uint32_t i = 0; i < n; ++i) dst.data[i] = scalar;
}

template <class T, class Second>
void CompareLanes(In<uint8_t> mask, In<T> p, Second q, CMPMODE mode, uint32_t n) {
    BeginStep();
    for (uint32_t i = 0, byte = 0; i < n; ++i) {
        double a = Lane<T>(p, i), b = Lane<T>(q, i);
        bool results[] = {(a < b), a <= b, (a > b), a >= b, a == b, a != b};
        byte |= results[int(mode)] << i % 8;
        if (i % 8 == 7) mask.data[i / 8] = byte, byte = 0;
    }
}
template <class T> void Compare(In<uint8_t> mask, In<T> a, In<T> b, CMPMODE mode, uint32_t n) {
    CompareLanes(mask, a, b, mode, n);
}
template <class T> void CompareScalar(In<uint8_t> mask, In<T> a, T b, CMPMODE mode, uint32_t n) {
    CompareLanes(mask, a, b, mode, n);
}

template <class T, class Other>
void Select(In<T> dst, In<uint8_t> mask, In<T> a, Other b, SELMODE mode, uint32_t n) {
    BeginStep();
    Require((mode == SELMODE::VSEL_TENSOR_SCALAR_MODE) == std::is_same_v<Other, T>, "select mode");
    for (uint32_t i = 0; i < n; ++i)
        dst.data[i] = T(mask.data[i / 8] >> i % 8 & 1 ? Lane<T>(a, i) : Lane<T>(b, i));
}

inline double Whole(double x, RoundMode mode) {
    double results[] = {
        std::nearbyint(x), std::nearbyint(x), std::floor(x), std::ceil(x), std::round(x),
        std::trunc(x)};
    return results[int(mode)];
}

template <class To> To Convert(double x, RoundMode mode) {
    using Limits = std::numeric_limits<To>;
    if constexpr (std::is_integral_v<To>)
        return x != x ? 0 : std::fmin(std::fmax(Whole(x, mode), Limits::min()), Limits::max());
    else if constexpr (std::is_same_v<To, float>) return To(x);
    else return To(std::isfinite(x) ? Whole(x / To::Spacing(x), mode) * To::Spacing(x) : x);
}

}  // namespace AscendC
