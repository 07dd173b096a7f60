// The two kinds of graph. Each is a node itself, so they nest.
#pragma once
#include "standin/fusion/node.hpp"

namespace Standin {

template <size_t I, class T>
T TypeAt(Slot<I, T*> const&);
template <size_t I, class... T>
using Nth = decltype(TypeAt<I>(tla::tuple<T*...>{}));

// Members take their arguments, workspace and UB in order. The last is the root.
template <class Indices, class... Members>
struct Graph;
template <size_t... I, class... Members>
struct Graph<std::index_sequence<I...>, Members...> {
    using ElementOutput = typename Nth<sizeof...(I) - 1, Members...>::ElementOutput;
    using Arguments = tla::tuple<typename Members::Arguments...>;
    using Params = tla::tuple<typename Members::Params...>;

    template <class Shape>
    static Params to_underlying_arguments(Shape const& shape, Arguments const& arguments,
                                          void* workspace) {
        size_t sizes[] = {Members::get_workspace_size(shape, tla::get<I>(arguments))...};
        auto* next = static_cast<uint8_t*>(workspace);
        auto take = [&](size_t size) -> void* {
            return next ? std::exchange(next, next + RoundUp<32>(size)) : nullptr;
        };
        return Params{
            Members::to_underlying_arguments(shape, tla::get<I>(arguments), take(sizes[I]))...};
    }
    template <class Shape>
    static size_t get_workspace_size(Shape const& shape, Arguments const& arguments) {
        return (RoundUp<32>(Members::get_workspace_size(shape, tla::get<I>(arguments))) + ...);
    }
    template <class Shape>
    static bool can_implement(Shape const& shape, Arguments const& arguments) {
        return (Members::can_implement(shape, tla::get<I>(arguments)) && ...);
    }
    // Like CATLASS's, this does not reach the members, whose workspace thus stays poisoned.
    template <class Shape>
    static Catlass::Status initialize_workspace(Shape const&, Arguments const&, void*) {
        return Catlass::Status::kSuccess;
    }

    Graph() = default;
    Graph(Params const& params) : members_{Members(tla::get<I>(params))...} {}

   protected:
    template <class Resource>
    auto CallbacksOfMembers(Resource& resource, uint32_t& offset, uint32_t length) {
        using All = tla::tuple<decltype(std::declval<Members&>().get_callbacks(resource, offset,
                                                                               length))...>;
        return All{tla::get<I>(members_).get_callbacks(resource, offset, length)...};
    }

   private:
    tla::tuple<Members...> members_;
};

template <class All, class Children>
struct TreeCallbacks;
template <class All, size_t... I>
struct TreeCallbacks<All, std::index_sequence<I...>> : Catlass::Epilogue::Fusion::EmptyCallbacks {
    All all;

    template <Catlass::Epilogue::Fusion::VisitStage Stage, class ArchTag, class TensorC,
              class... Inputs>
    auto const& visit(TensorC const& tile, Catlass::MatrixCoord const& aligned,
                      Catlass::MatrixCoord const& offset,
                      [[maybe_unused]] Inputs const&... inputs) {
        return tla::get<sizeof...(I)>(all).template visit<Stage, ArchTag>(
            tile, aligned, offset,
            tla::get<I>(all).template visit<Stage, ArchTag>(tile, aligned, offset, inputs...)...);
    }
};

template <class All, class Edges, class Outputs, size_t Root>
struct TopologicalCallbacks : Catlass::Epilogue::Fusion::EmptyCallbacks {
    All all;
    Outputs outputs{};

    template <Catlass::Epilogue::Fusion::VisitStage Stage, class ArchTag, class TensorC,
              class... Inputs>
    auto const& visit(TensorC const& tile, Catlass::MatrixCoord const& aligned,
                      Catlass::MatrixCoord const& offset, Inputs const&...) {
        bool done[Root + 1] = {};
        Visit<Root, Stage, ArchTag>(tile, aligned, offset, done, tla::get<Root>(edges));
        return tla::get<Root>(outputs);
    }

    template <size_t I, Catlass::Epilogue::Fusion::VisitStage Stage, class ArchTag, class TensorC,
              int... J>
    void Visit(TensorC const& tile, Catlass::MatrixCoord const& aligned,
               Catlass::MatrixCoord const& offset, bool* done, tla::seq<J...>) {
        if (std::exchange(done[I], true)) return;
        (Visit<J, Stage, ArchTag>(tile, aligned, offset, done, tla::get<J>(edges)), ...);
        tla::get<I>(outputs) = tla::get<I>(all).template visit<Stage, ArchTag>(
            tile, aligned, offset, tla::get<J>(outputs)...);
    }

    static constexpr Edges edges{};
};

}  // namespace Standin

namespace Catlass::Epilogue::Fusion {

template <class Parent, class... Children>
struct TreeVisitor
    : Standin::Graph<std::index_sequence_for<Children..., Parent>, Children..., Parent> {
    using TreeVisitor::Graph::Graph;

    template <class ArchTag>
    auto get_callbacks(Arch::Resource<ArchTag>& resource, uint32_t& offset, uint32_t length) {
        auto all = this->CallbacksOfMembers(resource, offset, length);
        return Standin::TreeCallbacks<decltype(all), std::index_sequence_for<Children...>>{{}, all};
    }
};

template <class Edges, class... Ops>
struct TopologicalVisitor : Standin::Graph<std::index_sequence_for<Ops...>, Ops...> {
    using TopologicalVisitor::Graph::Graph;

    template <class ArchTag>
    auto get_callbacks(Arch::Resource<ArchTag>& resource, uint32_t& offset, uint32_t length) {
        auto all = this->CallbacksOfMembers(resource, offset, length);
        using Outputs = tla::tuple<AscendC::LocalTensor<typename Ops::ElementOutput>...>;
        return Standin::TopologicalCallbacks<decltype(all), Edges, Outputs, sizeof...(Ops) - 1>{
            {}, all};
    }
};

}  // namespace Catlass::Epilogue::Fusion
