// The two nodes that work within UB. Both go over every lane of a buffer, live or not.
#pragma once
#include "standin/fusion/node.hpp"

namespace Standin {
template <class... Scalars>
struct ScalarArguments {
    tla::tuple<Scalars...> scalars{};
};
}  // namespace Standin

namespace Catlass::Epilogue::Fusion {

template <template <class> class Fn, class T, class... Scalars>
struct VisitorCompute : Standin::PlainNode<T, Standin::ScalarArguments<Scalars...>> {
    static_assert(std::is_aggregate_v<Fn<T>>, "A ComputeFn has plain fields and no constructor.");
    using VisitorCompute::PlainNode::PlainNode;

    struct Callbacks : EmptyCallbacks {
        Fn<T> op;
        AscendC::LocalTensor<T> buffer;
        uint32_t length;

        template <VisitStage Stage, class ArchTag, class TensorC, class... Inputs>
        AscendC::LocalTensor<T> const& visit(TensorC const&, MatrixCoord const&, MatrixCoord const&,
                                             [[maybe_unused]] Inputs const&... inputs) {
            static_assert((std::is_same_v<Inputs, AscendC::LocalTensor<T>> && ...),
                          "Every input of a VisitorCompute has its element type.");
            if constexpr (Stage == VisitStage::COMPUTE) {
                op(buffer, length, inputs...);
                AscendC::PipeBarrier<PIPE_V>();
            }
            return buffer;
        }
    };

    template <class ArchTag>
    Callbacks get_callbacks(Arch::Resource<ArchTag>&, uint32_t& offset, uint32_t length) {
        return {{},
                MakeOp(std::index_sequence_for<Scalars...>{}),
                Standin::TakeBuffer<T>(offset, length),
                length};
    }

   private:
    template <size_t... I>
    Fn<T> MakeOp(std::index_sequence<I...>) const {
        return {tla::get<I>(this->params.scalars)...};
    }
};

template <class To, class From, AscendC::RoundMode Mode = AscendC::RoundMode::CAST_NONE>
struct VisitorCast : Standin::PlainNode<To> {
    static_assert(!std::is_same_v<To, From>, "A VisitorCast changes the type.");
    using VisitorCast::PlainNode::PlainNode;

    struct Callbacks : EmptyCallbacks {
        AscendC::LocalTensor<To> buffer;
        uint32_t length;

        template <VisitStage Stage, class ArchTag, class TensorC>
        AscendC::LocalTensor<To> const& visit(
            TensorC const&, MatrixCoord const&, MatrixCoord const&,
            [[maybe_unused]] AscendC::LocalTensor<From> const& input) {
            if constexpr (Stage == VisitStage::COMPUTE) {
                AscendC::Cast(buffer, input, Mode, length);
                AscendC::PipeBarrier<PIPE_V>();
            }
            return buffer;
        }
    };

    template <class ArchTag>
    Callbacks get_callbacks(Arch::Resource<ArchTag>&, uint32_t& offset, uint32_t length) {
        return {{}, Standin::TakeBuffer<To>(offset, length), length};
    }
};

}  // namespace Catlass::Epilogue::Fusion
