// Integer helpers, which CATLASS keeps in the global namespace.
#pragma once
#include <cstdint>
#include <type_traits>

template <class T, class U>
constexpr auto CeilDiv(T const& a, U const& b) {
    return (a + b - 1) / b;
}
template <class T, class U>
constexpr auto RoundUp(T const& a, U const& unit) {
    return CeilDiv(a, unit) * unit;
}
template <class T, class U>
constexpr auto RoundDown(T const& a, U const& unit) {
    return a / unit * unit;
}

template <uint32_t N, class T>
constexpr T CeilDiv(T const& a) {
    return CeilDiv(a, T(N));
}
template <uint32_t N, class T>
constexpr T RoundUp(T const& a) {
    return RoundUp(a, T(N));
}
template <uint32_t N, class T>
constexpr T RoundDown(T const& a) {
    return RoundDown(a, T(N));
}

template <class T, class U, class Common = std::common_type_t<T, U>>
constexpr Common Min(T const& a, U const& b) {
    return Common(b) < Common(a) ? Common(b) : Common(a);
}
template <class T, class U, class Common = std::common_type_t<T, U>>
constexpr Common Max(T const& a, U const& b) {
    return Common(a) < Common(b) ? Common(b) : Common(a);
}
