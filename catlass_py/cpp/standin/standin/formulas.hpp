// What the instruction table's expressions for one lane may call, with the vendor's formulas.
#pragma once
#include <cmath>

#include "standin/numbers.hpp"

namespace Standin {

template <class T>
T Narrow(double x) {
    T value{};
    Store(typeOf<T>, &value, 0, x);
    return value;
}

inline double Larger(double a, double b) {
    return a > b || a != a || (a == b && std::signbit(b)) ? a : b;
}
inline double Smaller(double a, double b) {
    return a < b || a != a || (a == b && std::signbit(a)) ? a : b;
}

// A double would lose the low bits of a product of integers, which are the ones that stay.
template <class T>
double Times(double a, double b) {
    return std::is_integral_v<T> ? int32_t(int64_t(a) * int64_t(b)) : a * b;
}

template <class T>
double ShiftedLeft(double x, double bits) {
    constexpr int64_t sign = int64_t(1) << (bitsOf<T> - 1);
    int64_t low = uint64_t(int64_t(x)) << int(bits) & (sign - 1);
    return x < 0 ? low - sign : low;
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
    return double(Narrow<T>(1 + double(Narrow<T>(std::exp(x)))));
}

inline float TanhFormula(double x) {
    float e = std::exp(2 * float(Smaller(Larger(x, -8.8f), 8.8f)));
    return (e - 1) / (e + 1);
}

inline float ErfFormula(double unclamped) {
    constexpr float above[] = {0.053443748819f, 7.5517016694f, 101.62808918f,
                               1393.8061484f,   5063.7915060f, 29639.384698f};
    constexpr float below[] = {1.0f,          31.212858877f, 398.56963806f,
                               3023.1248150f, 13243.365831f, 26267.224157f};
    float x = Smaller(Larger(unclamped, -3.92f), 3.92f), p = 0, q = 0;
    for (float c : above) p = p * (x * x) + c;
    for (float c : below) q = q * (x * x) + c;
    return x * p / q;
}

}  // namespace Standin
