// A view with a layout, and the tiles that are cut from it.
#pragma once
#include "tla/layout.hpp"

namespace tla {

template <class View, class LayoutType, class Position>
class Tensor {
   public:
    using Corner = Coord<uint32_t, uint32_t>;

    Tensor() = default;
    Tensor(View const& data, LayoutType const& layout, Corner const& corner)
        : data_(data), layout_(layout), corner_(corner) {}

    // A tile keeps the view of the whole, and counts its corner from there.
    View const& data() const { return data_; }
    Corner const& coord() const { return corner_; }
    LayoutType const& layout() const { return layout_; }
    auto const& shape() const { return layout_.shape(); }
    auto const& stride() const { return layout_.stride(); }

   private:
    View data_;
    LayoutType layout_;
    Corner corner_;
};

template <class View, class LayoutType, class Position>
Tensor<View, LayoutType, Position> MakeTensor(View const& data, LayoutType const& layout,
                                              Position) {
    return {data, layout, {0, 0}};
}

template <class View, class LayoutType, class Position, class At, class Size>
auto GetTile(Tensor<View, LayoutType, Position> const& tensor, At const& at, Size const& size) {
    long long row = get<0>(at), column = get<1>(at), rows = get<0>(size), columns = get<1>(size);
    long long allRows = get<0>(tensor.shape()), allColumns = get<1>(tensor.shape());
    if (row < 0 || column < 0 || row + rows > allRows || column + columns > allColumns)
        Standin::Fail("tile", "GetTile",
                      "%lld x %lld at (%lld, %lld) leaves a tensor of %lld x %lld", rows, columns,
                      row, column, allRows, allColumns);
    auto layout = MakeLayout(size, tensor.stride());
    auto corner = MakeCoord(uint32_t(get<0>(tensor.coord()) + row),
                            uint32_t(get<1>(tensor.coord()) + column));
    return Tensor<View, decltype(layout), Position>(tensor.data(), layout, corner);
}

}  // namespace tla

namespace Standin {

// The view from the first element of a row-major tile.
template <class Tensor>
auto FromCorner(Tensor const& tile) {
    static_assert(isRowMajor<StrideOf<Tensor>>, "An epilogue's tensors are row-major.");
    int64_t pitch = tla::get<0>(tile.stride());
    return tile.data()[tla::get<0>(tile.coord()) * pitch + tla::get<1>(tile.coord())];
}

}  // namespace Standin
