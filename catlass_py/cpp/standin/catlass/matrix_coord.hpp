#pragma once
#include "catlass/coord.hpp"

namespace Catlass {

struct MatrixCoord : Coord<2, uint32_t> {
    constexpr MatrixCoord() = default;
    constexpr MatrixCoord(Coord<2, uint32_t> const& coord) : Coord(coord) {}
    constexpr MatrixCoord(uint32_t row, uint32_t column) : Coord(MakeCoord(row, column)) {}

    constexpr uint32_t& row() { return (*this)[0]; }
    constexpr uint32_t& column() { return (*this)[1]; }
    constexpr uint32_t const& row() const { return (*this)[0]; }
    constexpr uint32_t const& column() const { return (*this)[1]; }
};

}  // namespace Catlass
