#pragma once
#include "catlass/coord.hpp"

namespace Catlass {

struct GemmCoord : Coord<3, uint32_t> {
    constexpr GemmCoord() = default;
    constexpr GemmCoord(Coord<3, uint32_t> const& coord) : Coord(coord) {}
    constexpr GemmCoord(uint32_t m, uint32_t n, uint32_t k) : Coord(MakeCoord(m, n, k)) {}

    constexpr uint32_t& m() { return (*this)[0]; }
    constexpr uint32_t& n() { return (*this)[1]; }
    constexpr uint32_t& k() { return (*this)[2]; }
    constexpr uint32_t const& m() const { return (*this)[0]; }
    constexpr uint32_t const& n() const { return (*this)[1]; }
    constexpr uint32_t const& k() const { return (*this)[2]; }
    constexpr Coord<2, uint32_t> GetCoordMN() const { return MakeCoord(m(), n()); }
};

}  // namespace Catlass
