// What every node builds on.
#pragma once
#include "catlass/arch/resource.hpp"
#include "catlass/gemm_coord.hpp"
#include "catlass/matrix_coord.hpp"
#include "catlass/status.hpp"
#include "tla/tuple.hpp"

namespace Catlass::Epilogue::Fusion {

enum class VisitStage { LOAD, COMPUTE, STORE };

struct EmptyCallbacks {
    void begin_epilogue() {}
    void end_epilogue() {}
};

template <class...>
struct VisitorImpl {};

}  // namespace Catlass::Epilogue::Fusion

namespace Standin {

struct NoArguments {};

// A node with no workspace, whose Params are its Arguments.
template <class T, class Given = NoArguments>
struct PlainNode : Catlass::Epilogue::Fusion::VisitorImpl<> {
    using ElementOutput = T;
    using Arguments = Given;
    using Params = Given;

    template <class Shape>
    static Params to_underlying_arguments(Shape const&, Arguments const& arguments, void*) {
        return arguments;
    }
    template <class Shape>
    static size_t get_workspace_size(Shape const&, Arguments const&) {
        return 0;
    }
    template <class Shape>
    static bool can_implement(Shape const&, Arguments const&) {
        return true;
    }

    PlainNode() = default;
    PlainNode(Params const& given) : params(given) {}

    Params params{};
};

template <class T>
AscendC::LocalTensor<T> TakeBuffer(uint32_t& offset, uint32_t length) {
    return {AscendC::TPosition::VECCALC, std::exchange(offset, offset + length * sizeof(T)),
            length};
}

}  // namespace Standin
