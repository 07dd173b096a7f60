// A stand-in for the part of CATLASS that an export names. It runs the graph over the result in
// pieces of computeLength lanes, and holds the types and layouts to CATLASS's rules.
#pragma once
#include <tuple>
#include <utility>
#include <vector>

#include "ascendc.hpp"

namespace Catlass::layout {
struct RowMajor;
struct ColumnMajor;
}  // namespace Catlass::layout

namespace tla {
template <int N>
struct Int {
    static constexpr int value = N;
};
template <class...>
struct Shape {};
template <class...>
struct tuple {};
template <int...>
struct seq {};

template <class Tag>
struct Layout {
    static constexpr bool byRows = std::is_same_v<Tag, Catlass::layout::RowMajor>;
    uint32_t rows, cols;
    int64_t leading;

    int64_t operator()(uint32_t row, uint32_t col) const {
        return byRows ? row * leading + col : col * leading + row;
    }
};
using Extents = std::pair<uint32_t, uint32_t>;
template <class T>
struct Stride {
    int64_t leading;
};

inline Extents MakeShape(uint32_t rows, uint32_t cols) { return {rows, cols}; }
inline Stride<Catlass::layout::RowMajor> MakeStride(int64_t leading, Int<1>) { return {leading}; }
inline Stride<Catlass::layout::ColumnMajor> MakeStride(Int<1>, int64_t leading) {
    return {leading};
}
template <class Tag>
Layout<Tag> MakeLayout(Extents shape, Stride<Tag> stride) {
    return {shape.first, shape.second, stride.leading};
}
template <class T, class Tag>
Layout<Tag> MakeLayout(uint32_t rows, uint32_t cols) {
    return {rows, cols, Layout<Tag>::byRows ? cols : rows};
}
}  // namespace tla

namespace Catlass {

using AscendC::In;
using AscendC::LocalTensor;

struct GemmCoord {
    uint32_t m, n, k;
};
namespace Arch {
struct AtlasA2 {
    static constexpr int number = 2201, l0c = 128 << 10;
};
struct Ascend950 {
    static constexpr int number = 3510, l0c = 256 << 10;
};
struct Ascend960DT {
    static constexpr int number = 9201, l0c = 256 << 10;
};
struct Ascend960PR {
    static constexpr int number = 9202, l0c = 512 << 10;
};
template <class Tag>
struct Resource {};
}  // namespace Arch

template <size_t I, class T>
struct Slot {
    T value;
};
template <size_t I, class T>
T const& At(Slot<I, T> const& slot) {
    return slot.value;
}
template <class Indices, class... T>
struct Slots;
template <size_t... I, class... T>
struct Slots<std::index_sequence<I...>, T...> : Slot<I, T>... {
    Slots(T const&... values) : Slot<I, T>{values}... {}
};
template <class... T>
using List = Slots<std::index_sequence_for<T...>, T...>;

// Lanes [first, first + live) of the flattened result.
struct Piece {
    GemmCoord shape;
    uint32_t first, live;
    void* c;
    bool accInUb;
};

template <class T>
LocalTensor<T> Take(uint32_t& offset, uint32_t length) {
    return {AscendC::TPosition::VECCALC, std::exchange(offset, offset + length * sizeof(T)),
            length};
}

namespace Epilogue::Fusion {

#define FORWARD(Name, Step)                                               \
    template <class T>                                                    \
    struct Name {                                                         \
        void operator()(LocalTensor<T>& dst, uint32_t n, In<T> a) const { \
            AscendC::Step(dst, a, n);                                     \
        }                                                                 \
    };
#define WITH_SCALAR(Name)                                               \
    template <class T>                                                  \
    struct Name {                                                       \
        T s;                                                            \
        void operator()(LocalTensor<T>& d, uint32_t n, In<T> a) const { \
            AscendC::Name(d, a, s, n);                                  \
        }                                                               \
    };
#define CHAINED(Name)                                                                            \
    template <class T>                                                                           \
    struct Name {                                                                                \
        template <class... More>                                                                 \
        void operator()(LocalTensor<T>& dst, uint32_t n, In<T> a, In<T> b, More... more) const { \
            AscendC::Name(dst, a, b, n);                                                         \
            ((AscendC::PipeBarrier<PIPE_V>(), AscendC::Name(dst, dst, more, n)), ...);           \
        }                                                                                        \
    };

FORWARD(Exp, Exp)
FORWARD(Relu, Relu)
FORWARD(Sqrt, Sqrt) FORWARD(Silu, Silu) FORWARD(RsqrtFast, Rsqrt) WITH_SCALAR(LeakyRelu)
    WITH_SCALAR(Muls) WITH_SCALAR(Adds) WITH_SCALAR(Maxs) WITH_SCALAR(Mins) CHAINED(Add)
        CHAINED(Sub) CHAINED(Mul) CHAINED(Div) CHAINED(Max) CHAINED(Min)
#if CATLASS_ARCH != 2201
            CHAINED(Prelu)

                template <class T>
                struct Reciprocal {
    void operator()(LocalTensor<T>& dst, uint32_t n, In<T> a) const {
        AscendC::Divs(dst, T(1), a, n);
    }
};
template <class T>
struct Rsqrt {
    void operator()(LocalTensor<T>& dst, uint32_t n, In<T> a) const {
        AscendC::Sqrt(dst, a, n);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Divs(dst, T(1), dst, n);
    }
};
template <class T>
struct Sigmoid {
    void operator()(LocalTensor<T>& dst, uint32_t n, In<T> a) const {
        AscendC::Muls(dst, a, T(-1), n);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Exp(dst, dst, n);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Adds(dst, dst, T(1), n);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Divs(dst, T(1), dst, n);
    }
};
#endif

// A node's get_callbacks takes its UB, and gives a function of a Piece and the node's inputs.
template <class T, class Args>
struct Node {
    using Output = T;
    using Arguments = Args;
    Args arguments;
    explicit Node(Args const& given) : arguments(given) {}
};
struct NoArguments {};

template <class T, bool InUb = false>
struct VisitorAccLoad : Node<T, NoArguments> {
    using Node<T, NoArguments>::Node;
    template <class Resource>
    auto get_callbacks(Resource&, uint32_t& offset, uint32_t length) {
        static std::vector<T> resident(Rules::ubSize);
        auto dst = InUb ? LocalTensor<T>(resident.data(), length) : Take<T>(offset, length);
        return [dst](Piece const& piece, auto...) {
            Require(InUb == piece.accInUb, "the UB flags disagree");
            std::copy_n((T*)piece.c + piece.first, piece.live, dst.data);
            return dst;
        };
    }
};

template <class T, class Layout, bool IsRow>
struct TensorArguments {
    static_assert(Layout::byRows, "A node's tensor is row-major.");
    GM_ADDR ptr;
    Layout layout;

    T& Element(Piece const& piece, uint32_t lane) const {
        auto [m, n, k] = piece.shape;
        Require(layout.rows == (IsRow ? 1 : m) && layout.cols == n, "wrong layout");
        return ((T*)ptr)[layout(IsRow ? 0 : (piece.first + lane) / n, (piece.first + lane) % n)];
    }
};

template <class T, class Args>
struct Load : Node<T, Args> {
    using Node<T, Args>::Node;
    template <class Resource>
    auto get_callbacks(Resource&, uint32_t& offset, uint32_t length) {
        return
            [tensor = this->arguments, dst = Take<T>(offset, length)](Piece const& piece, auto...) {
                for (uint32_t i = 0; i < piece.live; ++i) dst.data[i] = tensor.Element(piece, i);
                return dst;
            };
    }
};
template <class T, class Args>
struct Store : Node<T, Args> {
    using Node<T, Args>::Node;
    template <class Resource>
    auto get_callbacks(Resource&, uint32_t&, uint32_t) {
        return [tensor = this->arguments](Piece const& piece, In<T> x) {
            for (uint32_t i = 0; i < piece.live; ++i) tensor.Element(piece, i) = x.data[i];
            return x;
        };
    }
};
template <class T, class Layout>
using VisitorAuxLoad = Load<T, TensorArguments<T, Layout, false>>;
template <class T, class Layout>
using VisitorRowBroadcast = Load<T, TensorArguments<T, Layout, true>>;
template <class T, class Layout>
using VisitorAuxStore = Store<T, TensorArguments<T, Layout, false>>;

template <class... Scalars>
struct ScalarArguments {
    List<Scalars...> scalars;
};

template <template <class> class Fn, class T, class... Scalars>
struct VisitorCompute : Node<T, ScalarArguments<Scalars...>> {
    static_assert(std::is_aggregate_v<Fn<T>>);
    static_assert(sizeof(Fn<T>) == (sizeof...(Scalars) ? sizeof...(Scalars) * sizeof(T) : 1));
    using Node<T, ScalarArguments<Scalars...>>::Node;
    template <size_t... I>
    Fn<T> Make(std::index_sequence<I...>) {
        return {At<I>(this->arguments.scalars)...};
    }
    template <class Resource>
    auto get_callbacks(Resource&, uint32_t& offset, uint32_t length) {
        Fn<T> op = Make(std::index_sequence_for<Scalars...>{});
        return [op, buffer = Take<T>(offset, length)](Piece const&, auto... x) {
            auto dst = buffer;
            op(dst, dst.size, x...);
            AscendC::PipeBarrier<PIPE_V>();
            return dst;
        };
    }
};

template <class To, class From, AscendC::RoundMode Mode = AscendC::RoundMode::CAST_NONE>
struct VisitorCast : Node<To, NoArguments> {
    static_assert(!std::is_same_v<To, From>);
    using Node<To, NoArguments>::Node;
    template <class Resource>
    auto get_callbacks(Resource&, uint32_t& offset, uint32_t length) {
        return [dst = Take<To>(offset, length)](Piece const&, In<From> x) {
            AscendC::Cast(dst, x, Mode, dst.size);
            AscendC::PipeBarrier<PIPE_V>();
            return dst;
        };
    }
};

template <size_t I, class... T>
using Nth = std::tuple_element_t<I, std::tuple<T...>>;

// Members take their UB in order, which braces guarantee. The last is the root.
template <class... Members>
struct Composite : Node<typename Nth<sizeof...(Members) - 1, Members...>::Output,
                        List<typename Members::Arguments...>> {
    using Composite::Node::Node;
    template <class Resource, size_t... I>
    auto Callbacks(Resource& resource, uint32_t& offset, uint32_t length,
                   std::index_sequence<I...>) {
        using All =
            List<decltype(std::declval<Members>().get_callbacks(resource, offset, length))...>;
        return All{Members(At<I>(this->arguments)).get_callbacks(resource, offset, length)...};
    }
};

template <class Parent, class... Children>
struct TreeVisitor : Composite<Children..., Parent> {
    using Composite<Children..., Parent>::Composite;
    template <class All, size_t... I, class... X>
    static auto Run(All const& all, Piece const& piece, std::index_sequence<I...>, X... x) {
        List<LocalTensor<typename Children::Output>...> y{At<I>(all)(piece, x...)...};
        return At<sizeof...(I)>(all)(piece, At<I>(y)...);
    }
    template <class Resource>
    auto get_callbacks(Resource& resource, uint32_t& offset, uint32_t length) {
        auto all = this->Callbacks(resource, offset, length,
                                   std::index_sequence_for<Children..., Parent>{});
        return [all](Piece const& piece, auto... x) {
            return Run(all, piece, std::index_sequence_for<Children...>{}, x...);
        };
    }
};

template <class Edges, class... Ops>
struct TopologicalVisitor;
template <class... Edges, class... Ops>
struct TopologicalVisitor<tla::tuple<Edges...>, Ops...> : Composite<Ops...> {
    static_assert(sizeof...(Edges) == sizeof...(Ops));
    using Composite<Ops...>::Composite;
    static constexpr size_t root = sizeof...(Ops) - 1;
    template <size_t I>
    using OutputOf = typename Nth<I, Ops...>::Output;
    template <size_t I, class All, int... J>
    static LocalTensor<OutputOf<I>> Run(All const& all, Piece const& piece, void** done,
                                        tla::seq<J...>) {
        if (!done[I]) {
            (Run<J>(all, piece, done, Nth<J, Edges...>{}), ...);
            done[I] =
                At<I>(all)(piece, LocalTensor<OutputOf<J>>((OutputOf<J>*)done[J], piece.live)...)
                    .data;
        }
        return {(OutputOf<I>*)done[I], piece.live};
    }
    template <class Resource>
    auto get_callbacks(Resource& resource, uint32_t& offset, uint32_t length) {
        auto all = this->Callbacks(resource, offset, length, std::index_sequence_for<Ops...>{});
        return [all](Piece const& piece, auto...) {
            void* done[root + 1] = {};
            return Run<root>(all, piece, done, Nth<root, Edges...>{});
        };
    }
};

}  // namespace Epilogue::Fusion

namespace Epilogue {
template <bool InUb = false>
struct EpilogueVisitor;
namespace Block {
template <class Policy, class Arch, class Length, class Graph, class C>
struct BlockEpilogue;
}
}  // namespace Epilogue

namespace Gemm {

template <class Arch, bool UnitFlag = false, bool Hf32 = false>
struct MmadPingpong {
    static constexpr int l0c = Arch::l0c;
};

namespace Tile {
enum class CopyL0CToUBMode { NO_SPLIT, SPLIT_M };
template <class Arch, class A, class TagA, class B, class TagB, class C, class TagC>
struct PackedTileCopyTla {
    static constexpr bool toUb = false;
    using LayoutA = tla::Layout<TagA>;
    using LayoutB = tla::Layout<TagB>;
    using LayoutC = tla::Layout<TagC>;
};
template <class Arch, class A, class TagA, class B, class TagB, class C, class TagC, class Bias,
          CopyL0CToUBMode Mode>
struct PackedTileCopyTlaToUB : PackedTileCopyTla<Arch, A, TagA, B, TagB, C, TagC> {
    static constexpr bool toUb = Mode == CopyL0CToUBMode::SPLIT_M;
};
}  // namespace Tile

namespace Block {
template <int Band, int Direction>
struct GemmIdentityBlockSwizzle;
template <class Policy, class L1, class L0, class A, class B, class C, class Bias, class Copy>
struct BlockMmadTla;
template <class Policy, int M, int N, int K1, int K0, class A, class B, class C, class Copy>
struct BlockMmadTla<Policy, tla::Shape<tla::Int<M>, tla::Int<N>, tla::Int<K1>>,
                    tla::Shape<tla::Int<M>, tla::Int<N>, tla::Int<K0>>, A, B, C, void, Copy>
    : Copy {
    static_assert(K0 <= K1 && 2 * (M + N) * K1 * sizeof(A) <= 512 << 10);
    static_assert(2 * (M > N ? M : N) * K0 * sizeof(A) <= 64 << 10 && M * N * 4 <= Policy::l0c);
    using ElementA = A;
    using ElementB = B;
    using ElementC = C;
};
}  // namespace Block

namespace Kernel {
template <class Mmad, class Epilogue, bool InUb>
struct Matmul {
    using A = typename Mmad::ElementA;
    using B = typename Mmad::ElementB;
    using C = typename Mmad::ElementC;
    static_assert(Mmad::toUb == InUb && Epilogue::inUb == InUb);
    static_assert(std::is_same_v<C, typename Epilogue::ElementC>);
    struct Arguments {
        GemmCoord shape;
        GM_ADDR ptrA;
        typename Mmad::LayoutA layoutA;
        GM_ADDR ptrB;
        typename Mmad::LayoutB layoutB;
        GM_ADDR ptrC;
        typename Mmad::LayoutC layoutC;
        GM_ADDR ptrBias;
        typename Epilogue::EVG::Arguments evg;
    };
    static void Run(Arguments const& args, GM_ADDR workspace) {
        auto [m, n, k] = args.shape;
        Require(args.layoutA.rows == m && args.layoutA.cols == k, "wrong layout of A");
        Require(args.layoutB.rows == k && args.layoutB.cols == n, "wrong layout of B");
        for (uint32_t at = 0; at < m * n; ++at) {
            double sum = 0;
            for (uint32_t i = 0; i < k; ++i)
                sum += double(((A*)args.ptrA)[args.layoutA(at / n, i)]) *
                       double(((B*)args.ptrB)[args.layoutB(i, at % n)]);
            ((C*)workspace)[at] = C(sum);
        }
        Epilogue::Run(args.evg, args.shape, workspace);
    }
};
template <class Mmad, class Epilogue, class Scheduler>
using BasicMatmulTlaVisitor = Matmul<Mmad, Epilogue, false>;
template <class Mmad, class Epilogue, class Scheduler>
using BasicMatmulTlaUbVisitor = Matmul<Mmad, Epilogue, true>;
}  // namespace Kernel

namespace Device {
template <class Kernel>
struct DeviceGemm {
    typename Kernel::Arguments const* args;
    GM_ADDR workspace;
    void Initialize(typename Kernel::Arguments const& a, GM_ADDR w) { args = &a, workspace = w; }
    void operator()(void*, uint32_t, uint64_t syncAddress = 0) {
        Require(CATLASS_ARCH != 2201 || syncAddress, "no sync address");
        std::memset(AscendC::core.ub, 0xff, Rules::ubSize);
        AscendC::core.stepIsRunning = false;
        AscendC::core.dequantScale = NAN;
        Kernel::Run(*args, workspace);
    }
};
}  // namespace Device

}  // namespace Gemm
}  // namespace Catlass

inline int aclrtGetHardwareSyncAddr(void** address) {
    *address = &AscendC::core;
    return 0;
}
