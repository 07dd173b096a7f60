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
    constexpr Coord<2, uint32_t> GetCoordMK() const { return MakeCoord(m(), k()); }
    constexpr Coord<2, uint32_t> GetCoordKN() const { return MakeCoord(k(), n()); }
};

template <uint32_t Rows = 1, uint32_t Columns = 1, uint32_t Depth = 1>
struct GemmShape {
    static constexpr uint32_t M = Rows, N = Columns, K = Depth;

    static constexpr Coord<3, uint32_t> ToCoord() { return MakeCoord(M, N, K); }
    static constexpr Coord<2, uint32_t> ToCoordMN() { return MakeCoord(M, N); }
};

}  // namespace Catlass
