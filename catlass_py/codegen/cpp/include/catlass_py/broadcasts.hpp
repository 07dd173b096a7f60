// Two nodes for CATLASS's visitor graphs: an (m, 1) input, and an input of one element.
#pragma once

#include <cstddef>

#include "catlass/arch/resource.hpp"
#include "catlass/epilogue/fusion/fusion.hpp"
#include "catlass_py/tensors.hpp"
#include "tla/layout.hpp"

namespace CatlassPy {

// Repeats element `row * step` of a tensor across each row of a tile.
template <class Element>
struct VisitorColBroadcast : Catlass::Epilogue::Fusion::VisitorImpl<> {
    using ElementOutput = Element;

    struct Arguments {
        GM_ADDR ptr = nullptr;
        int64_t step = 0;
    };
    using Params = Arguments;

    template <class Shape>
    static Params to_underlying_arguments(Shape const&, Arguments const& arguments, void*) {
        return arguments;
    }
    template <class Shape>
    static size_t get_workspace_size(Shape const&, Arguments const&) {
        return 0;
    }
    template <class Shape>
    static bool can_implement(Shape const&, Arguments const& arguments) {
        return arguments.ptr != nullptr;
    }

    CATLASS_HOST_DEVICE VisitorColBroadcast() {}
    CATLASS_HOST_DEVICE VisitorColBroadcast(Params const& given) : params(given) {}

    struct Callbacks : Catlass::Epilogue::Fusion::EmptyCallbacks {
        Local<Element> buffer;
        Matrix<Element> column;

        CATLASS_DEVICE Callbacks(Local<Element> const& ub, Params const& given)
            : buffer(ub), column{given.ptr, 0, given.step} {}

        template <Catlass::Epilogue::Fusion::VisitStage stage, class ArchTag, class TensorC,
                  class... Inputs>
        CATLASS_DEVICE Local<Element> const& visit(TensorC const& tile,
                                                   Catlass::MatrixCoord const& aligned,
                                                   Catlass::MatrixCoord const& offset,
                                                   Inputs const&...) {
            if (stage == Catlass::Epilogue::Fusion::VisitStage::COMPUTE) {
                uint32_t rows = tla::get<0>(tile.shape()), pitch = aligned.column();
                for (uint32_t row = 0; row < rows; ++row) {
                    Spread(buffer[row * pitch], column.Address(offset.row() + row, 0), pitch);
                }
                AscendC::PipeBarrier<PIPE_V>();
            }
            return buffer;
        }
    };

    template <class ArchTag>
    CATLASS_DEVICE auto get_callbacks(Catlass::Arch::Resource<ArchTag>& resource,
                                      uint32_t& ub_offset, uint32_t compute_length) {
        auto buffer = resource.ubBuf.template GetBufferByByte<Element>(ub_offset);
        ub_offset += compute_length * sizeof(Element);
        return Callbacks(buffer, params);
    }

    Params params;
};

// Its step is 0, so every row has the same element.
template <class Element>
using VisitorScalarBroadcast = VisitorColBroadcast<Element>;

}  // namespace CatlassPy
