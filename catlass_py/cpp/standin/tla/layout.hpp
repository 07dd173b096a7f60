// Shapes, strides, and the layouts of matrices and of MX scales.
#pragma once
#include "catlass/catlass.hpp"
#include "tla/tuple.hpp"

// They are complete only in catlass/layout/layout.hpp.
namespace Catlass::layout {
struct RowMajor;
struct ColumnMajor;
struct zN;
struct nZ;
}  // namespace Catlass::layout

namespace tla {

template <class... T>
using Shape = tuple<T...>;
template <class... T>
using Stride = tuple<T...>;
template <class... T>
using Coord = tuple<T...>;

template <class... T>
constexpr Shape<T...> MakeShape(T const&... extents) {
    return {extents...};
}
template <class... T>
constexpr Stride<T...> MakeStride(T const&... strides) {
    return {strides...};
}
template <class... T>
constexpr Coord<T...> MakeCoord(T const&... indices) {
    return {indices...};
}

template <class ShapeType, class StrideType>
class Layout {
   public:
    constexpr Layout() = default;
    constexpr Layout(ShapeType const& shape, StrideType const& stride)
        : shape_(shape), stride_(stride) {}

    constexpr ShapeType const& shape() const { return shape_; }
    constexpr StrideType const& stride() const { return stride_; }

   private:
    ShapeType shape_;
    StrideType stride_;
};

template <class ShapeType, class StrideType>
constexpr Layout<ShapeType, StrideType> MakeLayout(ShapeType const& shape,
                                                   StrideType const& stride) {
    return {shape, stride};
}

}  // namespace tla

namespace Standin {

// The strides of a layout that keeps its elements in groups. Kind tells such layouts apart.
template <class... Kind>
struct GroupedStride {
    Axis rows, columns;
};

template <size_t I, class... T>
Axis AxisOf(tla::Stride<T...> const& stride) {
    return {1, int64_t(tla::get<I>(stride))};
}
template <size_t I, class... Kind>
Axis AxisOf(GroupedStride<Kind...> const& stride) {
    return I ? stride.columns : stride.rows;
}

template <class Stride>
constexpr bool isRowMajor = false;
template <class Pitch>
constexpr bool isRowMajor<tla::Stride<Pitch, tla::Int<1>>> = true;
template <class Stride>
constexpr bool isColumnMajor = false;
template <class Pitch>
constexpr bool isColumnMajor<tla::Stride<tla::Int<1>, Pitch>> = true;

template <class Layout>
using StrideOf = std::decay_t<decltype(std::declval<Layout>().stride())>;

constexpr int64_t Padded(int64_t extent, int64_t unit) { return (extent + unit - 1) / unit * unit; }

}  // namespace Standin

namespace tla {

template <class T, class Tag, class Rows, class Columns>
constexpr auto MakeLayout(Rows const& rows, Columns const& columns) {
    using namespace Catlass::layout;
    using Standin::Padded;
    [[maybe_unused]] constexpr int64_t perByte = Standin::bitsOf<T> < 8 ? 2 : 1;
    [[maybe_unused]] constexpr int64_t perBlock = 256 / Standin::bitsOf<T>;
    auto shape = MakeShape(rows, columns);
    if constexpr (std::is_same_v<Tag, RowMajor>) {
        return MakeLayout(shape, MakeStride(Padded(columns, perByte), Int<1>{}));
    } else if constexpr (std::is_same_v<Tag, ColumnMajor>) {
        return MakeLayout(shape, MakeStride(Int<1>{}, Padded(rows, perByte)));
    } else if constexpr (std::is_same_v<Tag, zN>) {
        Standin::Axis across{perBlock, Padded(rows, 16) * perBlock};
        return MakeLayout(shape, Standin::GroupedStride<Tag, T>{{1, perBlock}, across});
    } else {
        static_assert(std::is_same_v<Tag, nZ>, "The tags are RowMajor, ColumnMajor, zN and nZ.");
        Standin::Axis down{perBlock, Padded(columns, 16) * perBlock};
        return MakeLayout(shape, Standin::GroupedStride<Tag, T>{down, {1, perBlock}});
    }
}

// Two scales that follow each other along K lie side by side.
template <class S, class Tag, bool IsB, class Rows, class Columns>
constexpr auto MakeMxScaleLayout(Rows const& rows, Columns const& columns) {
    constexpr bool byRows = std::is_same_v<Tag, Catlass::layout::RowMajor>;
    static_assert(byRows || std::is_same_v<Tag, Catlass::layout::ColumnMajor>,
                  "MX scales are laid out for a row-major or a column-major operand.");
    static_assert(std::is_same_v<S, float8_e8m0_t>, "MX scales are float8_e8m0_t.");
    constexpr bool kIsContiguous = byRows != IsB;
    int64_t scales = IsB ? rows : columns, lines = IsB ? columns : rows;
    Standin::Axis alongK{2, kIsContiguous ? 2 : 2 * lines};
    Standin::Axis across{1, kIsContiguous ? Standin::Padded(scales, 2) : 2};
    using Strides = Standin::GroupedStride<Tag, S, Int<IsB>>;
    return MakeLayout(MakeShape(rows, columns),
                      IsB ? Strides{alongK, across} : Strides{across, alongK});
}

}  // namespace tla
