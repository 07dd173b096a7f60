// The four nodes that read or write GM.
#pragma once
#include "catlass/epilogue/tile/copy_gm_to_ub_tla.hpp"
#include "catlass/epilogue/tile/copy_ub_to_gm_tla.hpp"
#include "standin/fusion/node.hpp"

namespace Standin {

template <class Layout>
struct TensorArguments {
    GM_ADDR pointer = nullptr;
    Layout layout{};
};

template <class T, class Layout>
struct TensorNode : PlainNode<T, TensorArguments<Layout>> {
    static_assert(isRowMajor<StrideOf<Layout>>, "A node's tensor is row-major.");
    using TensorNode::PlainNode::PlainNode;

    template <class Shape>
    static bool can_implement(Shape const&, TensorArguments<Layout> const& arguments) {
        return arguments.pointer != nullptr;
    }
};

template <class T, class Layout, class Shape>
auto TileOf(TensorArguments<Layout> const& tensor, uint32_t row, uint32_t column,
            Shape const& shape) {
    AscendC::GlobalTensor<T> gm;
    gm.SetGlobalBuffer(reinterpret_cast<T*>(tensor.pointer));
    auto whole = tla::MakeTensor(gm, tensor.layout, Catlass::Arch::PositionGM{});
    return GetTile(whole, tla::MakeCoord(row, column), shape);
}

template <class T, class Shape>
auto InUb(In<T> buffer, Shape const& shape, uint32_t pitch) {
    auto layout = tla::MakeLayout(shape, tla::MakeStride(pitch, tla::Int<1>{}));
    return tla::MakeTensor(buffer, layout, Catlass::Arch::PositionUB{});
}

template <class ArchTag, class T, class Gm>
void LoadTile(In<T> buffer, Gm const& gm, uint32_t pitch) {
    auto ub = InUb(buffer, gm.shape(), pitch);
    Catlass::Epilogue::Tile::CopyGm2UbTla<ArchTag, Gm, decltype(ub)>{}(ub, gm);
}

}  // namespace Standin

namespace Catlass::Epilogue::Fusion {

template <class T, bool InUb = false>
struct VisitorAccLoad : Standin::PlainNode<T> {
    using VisitorAccLoad::PlainNode::PlainNode;

    struct Callbacks : EmptyCallbacks {
        AscendC::LocalTensor<T> buffer;

        template <VisitStage Stage, class ArchTag, class TensorC, class... Inputs>
        AscendC::LocalTensor<T> const& visit([[maybe_unused]] TensorC const& tile,
                                             [[maybe_unused]] MatrixCoord const& aligned,
                                             MatrixCoord const&, Inputs const&...) {
            using View =
                std::conditional_t<InUb, AscendC::LocalTensor<T>, AscendC::GlobalTensor<T>>;
            static_assert(std::is_same_v<decltype(tile.data()), View const&>,
                          "A VisitorAccLoad has the type of C, and the UB flag of the epilogue.");
            if constexpr (InUb) {
                buffer = Standin::FromCorner(tile);
            } else if constexpr (Stage == VisitStage::LOAD) {
                Standin::LoadTile<ArchTag>(buffer, tile, aligned.column());
            }
            return buffer;
        }
    };

    template <class ArchTag>
    Callbacks get_callbacks(Arch::Resource<ArchTag>&, uint32_t& offset, uint32_t length) {
        return {{}, Standin::TakeBuffer<T>(offset, InUb ? 0 : length)};
    }
};

template <class T, class Layout>
struct VisitorAuxLoad : Standin::TensorNode<T, Layout> {
    using VisitorAuxLoad::TensorNode::TensorNode;

    struct Callbacks : EmptyCallbacks {
        Standin::TensorArguments<Layout> tensor;
        AscendC::LocalTensor<T> buffer;

        template <VisitStage Stage, class ArchTag, class TensorC, class... Inputs>
        AscendC::LocalTensor<T> const& visit(TensorC const& tile, MatrixCoord const& aligned,
                                             MatrixCoord const& offset, Inputs const&...) {
            if constexpr (Stage == VisitStage::LOAD) {
                auto gm = Standin::TileOf<T>(tensor, offset.row(), offset.column(), tile.shape());
                Standin::LoadTile<ArchTag>(buffer, gm, aligned.column());
            }
            return buffer;
        }
    };

    template <class ArchTag>
    Callbacks get_callbacks(Arch::Resource<ArchTag>&, uint32_t& offset, uint32_t length) {
        return {{}, this->params, Standin::TakeBuffer<T>(offset, length)};
    }
};

template <class T, class Layout>
struct VisitorRowBroadcast : Standin::TensorNode<T, Layout> {
    using VisitorRowBroadcast::TensorNode::TensorNode;

    struct Callbacks : EmptyCallbacks {
        Standin::TensorArguments<Layout> tensor;
        AscendC::LocalTensor<T> buffer;

        template <VisitStage Stage, class ArchTag, class TensorC, class... Inputs>
        AscendC::LocalTensor<T> const& visit(TensorC const& tile, MatrixCoord const& aligned,
                                             MatrixCoord const& offset, Inputs const&...) {
            if constexpr (Stage == VisitStage::LOAD) {
                auto shape = tla::MakeShape(1u, tla::get<1>(tile.shape()));
                auto gm = Standin::TileOf<T>(tensor, 0, offset.column(), shape);
                Standin::LoadTile<ArchTag>(buffer, gm, aligned.column());
            } else if constexpr (Stage == VisitStage::COMPUTE) {
                Standin::Tolerate(Standin::Gap::RowCopies);
                for (uint32_t row = 1; row < tla::get<0>(tile.shape()); ++row)
                    AscendC::DataCopy(buffer[row * aligned.column()], buffer, aligned.column());
                Standin::Tolerate(Standin::Gap::None);
            }
            return buffer;
        }
    };

    template <class ArchTag>
    Callbacks get_callbacks(Arch::Resource<ArchTag>&, uint32_t& offset, uint32_t length) {
        return {{}, this->params, Standin::TakeBuffer<T>(offset, length)};
    }
};

template <class T, class Layout>
struct VisitorAuxStore : Standin::TensorNode<T, Layout> {
    using VisitorAuxStore::TensorNode::TensorNode;

    struct Callbacks : EmptyCallbacks {
        Standin::TensorArguments<Layout> tensor;

        template <VisitStage Stage, class ArchTag, class TensorC>
        AscendC::LocalTensor<T> const& visit(TensorC const& tile, MatrixCoord const& aligned,
                                             MatrixCoord const& offset,
                                             AscendC::LocalTensor<T> const& input) {
            if constexpr (Stage == VisitStage::STORE) {
                if (!tensor.pointer) return input;
                auto gm = Standin::TileOf<T>(tensor, offset.row(), offset.column(), tile.shape());
                auto ub = Standin::InUb(input, tile.shape(), aligned.column());
                Standin::Tolerate(Standin::Gap::StoreOfALoad);
                Tile::CopyUb2GmTla<ArchTag, decltype(ub), decltype(gm)>{}(gm, ub);
                Standin::Tolerate(Standin::Gap::None);
            }
            return input;
        }
    };

    template <class ArchTag>
    Callbacks get_callbacks(Arch::Resource<ArchTag>&, uint32_t&, uint32_t) {
        return {{}, this->params};
    }
};

}  // namespace Catlass::Epilogue::Fusion
