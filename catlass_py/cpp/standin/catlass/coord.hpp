// A few indices with lane-wise arithmetic.
#pragma once
#include "catlass/catlass.hpp"

namespace Catlass {

template <int Rank, class T = uint32_t>
class Coord {
   public:
    using Index = T;

    constexpr Coord() = default;
    constexpr Coord(T const (&indices)[Rank]) {
        for (int i = 0; i < Rank; ++i) indices_[i] = indices[i];
    }

    constexpr T& operator[](int i) { return indices_[i]; }
    constexpr T const& operator[](int i) const { return indices_[i]; }

    friend constexpr Coord operator+(Coord a, Coord const& b) {
        for (int i = 0; i < Rank; ++i) a[i] += b[i];
        return a;
    }
    friend constexpr Coord operator-(Coord a, Coord const& b) {
        for (int i = 0; i < Rank; ++i) a[i] -= b[i];
        return a;
    }
    friend constexpr Coord operator*(Coord a, Coord const& b) {
        for (int i = 0; i < Rank; ++i) a[i] *= b[i];
        return a;
    }
    friend constexpr Coord operator/(Coord a, Coord const& b) {
        for (int i = 0; i < Rank; ++i) a[i] /= b[i];
        return a;
    }
    // With this, the global CeilDiv takes coordinates too.
    friend constexpr Coord operator-(Coord a, int b) {
        for (int i = 0; i < Rank; ++i) a[i] -= b;
        return a;
    }

   private:
    T indices_[Rank] = {};
};

template <class T, class... More>
constexpr Coord<1 + sizeof...(More), T> MakeCoord(T first, More... more) {
    T indices[] = {first, T(more)...};
    return indices;
}

}  // namespace Catlass
