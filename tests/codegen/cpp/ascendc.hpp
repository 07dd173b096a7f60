// A stand-in for the part of AscendC that exported ops use. It computes on the host by the vendor's
// formulas, packs masks into bits, and throws the name of any rule that a step breaks. The rules of
// each instruction come from rules.hpp, which is generated for the chip.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#define CATLASS_DEVICE inline
using GM_ADDR = uint8_t*;
enum pipe_t { PIPE_V };

inline void Require(bool holds, const char* rule) {
    if (!holds) throw rule;
}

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
                                : std::ldexp(rest + (field ? 1 << Mantissa : 0),
                                             (field ? field : 1) - Bias - Mantissa);
        return bits >> 15 ? -x : x;
    }
    static int Exponent(double x) { return std::fmax(std::logb(x), 1 - Bias); }
    static double Spacing(double x) { return std::ldexp(1, Exponent(x) - Mantissa); }
};
using half = Float16<10, 15>;
using bfloat16_t = Float16<7, 127>;

#include "rules.hpp"

namespace AscendC {

enum class RoundMode { CAST_NONE, CAST_RINT, CAST_FLOOR, CAST_CEIL, CAST_ROUND, CAST_TRUNC };
enum class CMPMODE { LT, LE, GT, GE, EQ, NE };
enum class SELMODE { VSEL_TENSOR_TENSOR_MODE, VSEL_TENSOR_SCALAR_MODE };
enum class TPosition { VECCALC };

struct VectorCore {
    alignas(32) uint8_t ub[Rules::ubSize];
    uint32_t claimed;  // The nodes' buffers end here.
    bool stepIsRunning;
    double dequantScale;
};
static VectorCore core;

template <class T>
struct LocalTensor {
    T* data;
    uint32_t size;

    LocalTensor(T* first, uint32_t count) : data(first), size(count) {}
    LocalTensor(TPosition, uint32_t address, uint32_t count)
        : data((T*)(core.ub + address)), size(count) {
        Require(address % 32 == 0 && address + count * sizeof(T) <= Rules::ubSize, "outside UB");
    }
    template <class U>
    LocalTensor<U> ReinterpretCast() const {
        return {(U*)data, uint32_t(size * sizeof(T) / sizeof(U))};
    }
};
template <class T>
using In = LocalTensor<T> const&;

template <pipe_t>
void PipeBarrier() {
    core.stepIsRunning = false;
}
inline void SetDeqScale(half scale) { core.dequantScale = double(scale); }

template <class T>
void const* Address(In<T> x) {
    return x.data;
}
template <class T>
void const* Address(T const&) {
    return nullptr;
}

inline void BeginStep() {
    Require(!core.stepIsRunning, "no barrier");
    core.stepIsRunning = true;
}

template <class T, class... Sources>
void BeginStep(Rules::Row const& row, void const* dst, uint32_t n, Sources const&... sources) {
    BeginStep();
    Require(row.takes[Rules::typeIndex<T>], "type");
    Require(row.inPlace || ((dst != Address(sources)) && ...), "overlap");
    Require(n * sizeof(T) % row.countBytes == 0, "count");
    Require(core.claimed + row.reserves <= Rules::ubSize, "reserved UB");
    std::memset(core.ub + Rules::ubSize - row.reserves, 0xff, row.reserves);
}

template <class T>
void UseScratch(Rules::Row const& row, In<uint8_t> scratch, uint32_t n) {
    Require(scratch.size >= n * row.leastLaneScratch[Rules::typeIndex<T>], "scratch");
    Require(scratch.size >= row.leastScratch[Rules::typeIndex<T>], "scratch");
    Require(!scratch.size || scratch.data >= core.ub + core.claimed, "scratch");
    std::memset(scratch.data, 0xff, scratch.size);
}

template <class T>
double Lane(In<T> x, uint32_t i) {
    return double(x.data[i]);
}
template <class T>
double Lane(T const& scalar, uint32_t) {
    return double(scalar);
}

template <class T>
T Narrow(double x) {
    if constexpr (std::is_integral_v<T>)
        return T(std::isfinite(x) ? int64_t(x) : 0);
    else
        return T(x);
}

template <class T, class P, class Q, class R, class Meaning>
void Step(Rules::Row const& row, In<T> dst, P const& p, Q const& q, R const& r, uint32_t n,
          Meaning meaning) {
    BeginStep<T>(row, dst.data, n, p, q, r);
    double error = row.isRough ? 1 + 0x1p-9 : 1;
    for (uint32_t i = 0; i < n; ++i)
        dst.data[i] = Narrow<T>(meaning(Lane<T>(p, i), Lane<T>(q, i), Lane<T>(r, i)) * error);
}

inline double Larger(double a, double b) {
    return a > b || a != a || (a == b && std::signbit(b)) ? a : b;
}
inline double Smaller(double a, double b) {
    return a < b || a != a || (a == b && std::signbit(a)) ? a : b;
}

template <class T>
double Inverted(double x) {
    T value = Narrow<T>(x);
    for (size_t i = 0; i < sizeof(T); ++i) ((uint8_t*)&value)[i] ^= 0xff;
    return double(value);
}

template <class T>
double ShiftedLeft(double x, double bits) {
    using Limits = std::numeric_limits<T>;
    int64_t low = uint64_t(int64_t(x)) << int(bits) & Limits::max();
    return x < 0 ? low + Limits::min() : low;
}

template <class T>
double PowerOf(double x, double y) {
    if (!std::is_integral_v<T> || y < 0) return std::pow(x, y);
    uint32_t result = 1, square = int32_t(x);
    for (uint32_t rest = y; rest; rest /= 2, square *= square) result *= rest % 2 ? square : 1;
    return result;
}

template <class T>
double OnePlusExp(double x) {
    return double(T(1 + double(T(std::exp(x)))));
}

inline float TanhFormula(float x) {
    float e = std::exp(2 * std::clamp(x, -8.8f, 8.8f));
    return (e - 1) / (e + 1);
}

inline float ErfFormula(float x) {
    x = std::clamp(x, -3.92f, 3.92f);
    float p = 0, q = 0;
    for (float c : {0.053443748819f, 7.5517016694f, 101.62808918f, 1393.8061484f, 5063.7915060f,
                    29639.384698f})
        p = p * (x * x) + c;
    for (float c :
         {1.0f, 31.212858877f, 398.56963806f, 3023.1248150f, 13243.365831f, 26267.224157f})
        q = q * (x * x) + c;
    return x * p / q;
}

template <class T>
using SigmoidType = std::conditional_t<CATLASS_ARCH == 2201, T, float>;

// An overload for each form of each instruction that is one expression.
LANEWISE_INSTRUCTIONS

template <class T, class Second>
void CompareLanes(In<uint8_t> mask, In<T> p, Second q, CMPMODE mode, uint32_t n) {
    using namespace Rules;
    Row rows[] = {CompareLt, CompareLe, CompareGt, CompareGe, CompareEq, CompareNe};
    Row row = rows[int(mode)];
    BeginStep<T>(row, mask.data, n, p, q);
    for (uint32_t i = 0, byte = 0; i < n; ++i) {
        double a = Lane<T>(p, i), b = Lane<T>(q, i);
        bool results[] = {(a < b), a <= b, (a > b), a >= b, a == b, a != b};
        byte |= (results[int(mode)] && !(row.falseForNan && std::isunordered(a, b))) << i % 8;
        if (i % 8 == 7) mask.data[i / 8] = byte, byte = 0;
    }
}
template <class T>
void Compare(In<uint8_t> mask, In<T> a, In<T> b, CMPMODE mode, uint32_t n) {
    CompareLanes(mask, a, b, mode, n);
}
template <class T>
void CompareScalar(In<uint8_t> mask, In<T> a, T b, CMPMODE mode, uint32_t n) {
    CompareLanes(mask, a, b, mode, n);
}

template <class T, class Other>
void Select(In<T> dst, In<uint8_t> mask, In<T> a, Other b, SELMODE mode, uint32_t n) {
    BeginStep<T>(Rules::Select, dst.data, n, a, b);
    Require(Address(dst) != mask.data, "overlap");
    Require((mode == SELMODE::VSEL_TENSOR_SCALAR_MODE) == std::is_same_v<Other, T>, "select mode");
    for (uint32_t i = 0; i < n; ++i)
        dst.data[i] = T(mask.data[i / 8] >> i % 8 & 1 ? Lane<T>(a, i) : Lane<T>(b, i));
}

inline double Whole(double x, RoundMode mode) {
    double results[] = {std::nearbyint(x), std::nearbyint(x), std::floor(x),
                        std::ceil(x),      std::round(x),     std::trunc(x)};
    return results[int(mode)];
}

template <class To>
To Convert(double x, RoundMode mode) {
    using Limits = std::numeric_limits<To>;
    if constexpr (std::is_integral_v<To>)
        return x != x ? 0 : std::fmin(std::fmax(Whole(x, mode), Limits::min()), Limits::max());
    else if constexpr (std::is_same_v<To, float>)
        return To(x);
    else
        return To(std::isfinite(x) ? Whole(x / To::Spacing(x), mode) * To::Spacing(x) : x);
}

template <class To, class From>
void Cast(In<To> dst, In<From> src, RoundMode mode, uint32_t n) {
    constexpr int from = Rules::typeIndex<From>, to = Rules::typeIndex<To>;
    Require(Rules::castModes[from][to] >> int(mode) & 1, "round mode");
    if constexpr (from == to) {
        using namespace Rules;
        Row rows[] = {CastRint, CastRint, CastFloor, CastCeil, CastRound, CastTrunc};
        Row row = rows[int(mode)];
        double zero = row.dropsMinusZero ? 0.0 : -0.0;
        Step(row, dst, src, src, src, n, [&](double a, auto...) { return Whole(a, mode) + zero; });
    } else {
        BeginStep();
        double scale = Rules::castIsScaled[from][to] ? core.dequantScale : 1;
        Require(!std::isnan(scale), "scale");
        for (uint32_t i = 0; i < n; ++i)
            dst.data[i] = Convert<To>(double(src.data[i]) * scale, mode);
    }
}

}  // namespace AscendC
