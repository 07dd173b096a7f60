// Tuples, and integers that are known at compile time.
#pragma once
#include <cstddef>
#include <type_traits>
#include <utility>

namespace Standin {

template <size_t I, class T>
struct Slot {
    T value;
};
template <class Indices, class... T>
struct Slots;
template <size_t... I, class... T>
struct Slots<std::index_sequence<I...>, T...> : Slot<I, T>... {
    constexpr Slots() : Slot<I, T>{T()}... {}
    constexpr Slots(T const&... values) : Slot<I, T>{values}... {}
};
template <>
struct Slots<std::index_sequence<>> {};

}  // namespace Standin

namespace tla {

template <int N>
struct Int {
    static constexpr int value = N;
    constexpr operator int() const { return N; }
};

template <int...>
struct seq {};

template <class... T>
struct tuple : Standin::Slots<std::index_sequence_for<T...>, T...> {
    using Standin::Slots<std::index_sequence_for<T...>, T...>::Slots;
};

// A graph has thousands of these, which would otherwise each be compiled as a function.
template <size_t I, class T>
[[gnu::always_inline]] constexpr T const& get(Standin::Slot<I, T> const& slot) {
    return slot.value;
}
template <size_t I, class T>
[[gnu::always_inline]] constexpr T& get(Standin::Slot<I, T>& slot) {
    return slot.value;
}

}  // namespace tla
