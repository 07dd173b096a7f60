// The two kinds of graph. Each is a node itself, so they nest.
#pragma once
#include "standin/fusion/node.hpp"

namespace Standin {

using Catlass::MatrixCoord;
using Catlass::Epilogue::Fusion::EmptyCallbacks;
using Catlass::Epilogue::Fusion::VisitStage;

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
struct TreeCallbacks<All, std::index_sequence<I...>> : EmptyCallbacks {
    All all;

    template <VisitStage Stage, class ArchTag, class TensorC, class... Inputs>
    auto const& visit(TensorC const& tile, MatrixCoord const& aligned, MatrixCoord const& offset,
                      [[maybe_unused]] Inputs const&... inputs) {
        return tla::get<sizeof...(I)>(all).template visit<Stage, ArchTag>(
            tile, aligned, offset,
            tla::get<I>(all).template visit<Stage, ArchTag>(tile, aligned, offset, inputs...)...);
    }
};

// A topological graph is walked through a table. Were each step a function of the graph's type,
// the time to compile would grow with the square of its size.
struct Walk {
    struct Op {
        void* callbacks;
        void const* (*visit)(Walk const&, Op const&);
        int const* inputs;  // Ends in -1.
        void const* output;
    };

    Op* ops;
    void const* tile;
    MatrixCoord const &aligned, &offset;

    void const* OutputOf(int index) const {
        Op& op = ops[index];
        if (op.output) return op.output;
        for (int const* input = op.inputs; *input >= 0; ++input) OutputOf(*input);
        return op.output = op.visit(*this, op);
    }
};

template <class Sequence>
struct InputList;
template <int... J>
struct InputList<tla::seq<J...>> {
    static constexpr int indices[] = {J..., -1};
};

template <class Positions, class... Inputs>
struct OpOver;
template <size_t... P, class... Inputs>
struct OpOver<std::index_sequence<P...>, Inputs...> {
    template <VisitStage Stage, class ArchTag, class TensorC, class Callbacks>
    static void const* Visit(Walk const& walk, Walk::Op const& op) {
        return &static_cast<Callbacks*>(op.callbacks)
                    ->template visit<Stage, ArchTag>(
                        *static_cast<TensorC const*>(walk.tile), walk.aligned, walk.offset,
                        *static_cast<AscendC::LocalTensor<Inputs> const*>(
                            walk.ops[op.inputs[P]].output)...);
    }
};
template <class Elements, int... J>
OpOver<std::make_index_sequence<sizeof...(J)>, decltype(TypeAt<J>(std::declval<Elements>()))...>
    OpFor(tla::seq<J...>);

// As in CATLASS, the inputs of an op that the root does not reach are never checked.
struct UnreachedOp {
    template <VisitStage, class, class, class>
    static void const* Visit(Walk const&, Walk::Op const&) {
        return nullptr;
    }
};
template <size_t Count>
struct Reached {
    bool ops[Count] = {};

    constexpr Reached(int const* const (&inputs)[Count]) { Mark(inputs, Count - 1); }
    constexpr void Mark(int const* const* inputs, int op) {
        if (ops[op]) return;
        ops[op] = true;
        for (int const* input = inputs[op]; *input >= 0; ++input) Mark(inputs, *input);
    }
};

template <class All, class Edges, class Elements, class Indices>
struct TopologicalCallbacks;
template <class... Each, class... Edges, class Elements, size_t... I>
struct TopologicalCallbacks<tla::tuple<Each...>, tla::tuple<Edges...>, Elements,
                            std::index_sequence<I...>> : EmptyCallbacks {
    static_assert(sizeof...(Edges) == sizeof...(I), "Each op has one list of inputs.");
    static constexpr size_t root = sizeof...(I) - 1;
    static constexpr Reached<root + 1> reached{{InputList<Edges>::indices...}};
    using Output = AscendC::LocalTensor<decltype(TypeAt<root>(std::declval<Elements>()))>;

    tla::tuple<Each...> all;

    template <VisitStage Stage, class ArchTag, class TensorC, class... Inputs>
    Output const& visit(TensorC const& tile, MatrixCoord const& aligned, MatrixCoord const& offset,
                        Inputs const&...) {
        Walk::Op ops[] = {
            {&static_cast<Slot<I, Each>&>(all).value,
             std::conditional_t<reached.ops[I], decltype(OpFor<Elements>(Edges{})),
                                UnreachedOp>::template Visit<Stage, ArchTag, TensorC, Each>,
             InputList<Edges>::indices, nullptr}...};
        return *static_cast<Output const*>(Walk{ops, &tile, aligned, offset}.OutputOf(root));
    }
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
        using Elements = tla::tuple<typename Ops::ElementOutput*...>;
        return Standin::TopologicalCallbacks<decltype(all), Edges, Elements,
                                             std::index_sequence_for<Ops...>>{{}, all};
    }
};

}  // namespace Catlass::Epilogue::Fusion
