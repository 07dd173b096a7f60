// A stand-in for the part of CATLASS that an export names. It runs the graph over the result in
// pieces of computeLength lanes, and holds the types and layouts to CATLASS's rules.
#pragma once
#include <utility>

#include "ascendc.hpp"

namespace tla {
template <int N> struct Int { static constexpr int value = N; };
template <class...> struct Shape {};
template <class...> struct tuple {};
template <int...> struct seq {};
template <class T> struct Layout { uint32_t rows, cols; };
template <class T, class Tag> Layout<T> MakeLayout(uint32_t rows, uint32_t cols) {
    return {rows, cols};
}
}  // namespace tla

namespace Catlass {

using AscendC::In;
using AscendC::LocalTensor;

struct GemmCoord { uint32_t m, n, k; };
namespace layout { struct RowMajor; }
namespace Arch {
struct AtlasA2 { static constexpr int ub = 192 << 10, l0c = 128 << 10; };
struct Ascend950 { static constexpr int ub = 248 << 10, l0c = 256 << 10; };
}  // namespace Arch

template <size_t I, class T> struct Slot { T value; };
template <size_t I, class T> T const& At(Slot<I, T> const& slot) { return slot.value; }
template <class Indices, class... T> struct Slots;
template <size_t... I, class... T> struct Slots<std::index_sequence<I...>, T...> : Slot<I, T>... {
    Slots(T const&... values) : Slot<I, T>{values}... {}
};
template <class... T> using List = Slots<std::index_sequence_for<T...>, T...>;
template <size_t I, class... T>
using Nth = std::decay_t<decltype(At<I>(std::declval<List<T...>>()))>;

// Lanes [first, first + live) of the flattened result.
struct Piece {
    GemmCoord shape;
    uint32_t first, live, length;
    const void* c;
    bool accInUb;
    uint8_t* free;

    template <class T> LocalTensor<T> Take() {
        std::memset(free, 0xff, length * sizeof(T));
        return {(T*)std::exchange(free, free + length * sizeof(T))};
    }
};

namespace Epilogue::Fusion {

#define FORWARD(Name, Step) template <class T> struct Name { \
    void operator()(LocalTensor<T>& dst, uint32_t n, In<T> a) const { AscendC::Step(dst, a, n); } };
#define WITH_SCALAR(Name) template <class T> struct Name { T s; \
    void operator()(LocalTensor<T>& d, uint32_t n, In<T> a) const { AscendC::Name(d, a, s, n); } };
#define CHAINED(Name) template <class T> struct Name { template <class... More>               \
    void operator()(LocalTensor<T>& dst, uint32_t n, In<T> a, In<T> b, More... more) const {  \
        AscendC::Name(dst, a, b, n);                                                          \
        ((AscendC::PipeBarrier<PIPE_V>(), AscendC::Name(dst, dst, more, n)), ...); } };

FORWARD(Exp, Exp) FORWARD(Relu, Relu) FORWARD(Sqrt, Sqrt) FORWARD(Silu, Silu)
FORWARD(RsqrtFast, Rsqrt) FORWARD(Sigmoid, Sigmoid) FORWARD(Reciprocal, Reciprocal)
FORWARD(Rsqrt, Rsqrt)
WITH_SCALAR(LeakyRelu) WITH_SCALAR(Muls) WITH_SCALAR(Adds) WITH_SCALAR(Maxs) WITH_SCALAR(Mins)
CHAINED(Add) CHAINED(Sub) CHAINED(Mul) CHAINED(Div) CHAINED(Max) CHAINED(Min) CHAINED(Prelu)

template <class T, bool InUb = false> struct VisitorAccLoad {
    using Output = T;
    static constexpr int bytes = InUb ? 0 : sizeof(T);
    struct Arguments {};
    static LocalTensor<T> Visit(Arguments, Piece& piece, ...) {
        Require(InUb == piece.accInUb, "the UB flags disagree");
        auto dst = piece.Take<T>();
        std::memcpy(dst.data, (const T*)piece.c + piece.first, piece.live * sizeof(T));
        return dst;
    }
};

template <class T, class Layout, bool IsRow> struct TensorNode {
    static_assert(std::is_same_v<Layout, tla::Layout<T>>);
    using Output = T;
    static constexpr int bytes = sizeof(T);
    struct Arguments { GM_ADDR ptr; Layout layout; };
    static T& Element(Arguments args, Piece& piece, uint32_t lane) {
        auto [rows, cols] = args.layout;
        Require(rows == (IsRow ? 1 : piece.shape.m) && cols == piece.shape.n, "wrong layout");
        return ((T*)args.ptr)[(piece.first + lane) % (rows * cols)];
    }
    static LocalTensor<T> Visit(Arguments args, Piece& piece, ...) {
        auto dst = piece.Take<T>();
        for (uint32_t i = 0; i < piece.live; ++i) dst.data[i] = Element(args, piece, i);
        return dst;
    }
};
template <class T, class Layout> using VisitorAuxLoad = TensorNode<T, Layout, false>;
template <class T, class Layout> using VisitorRowBroadcast = TensorNode<T, Layout, true>;

template <class T, class Layout> struct VisitorAuxStore : TensorNode<T, Layout, false> {
    using Base = TensorNode<T, Layout, false>;
    static constexpr int bytes = 0;
    static LocalTensor<T> Visit(typename Base::Arguments args, Piece& piece, In<T> x) {
        for (uint32_t i = 0; i < piece.live; ++i) Base::Element(args, piece, i) = x.data[i];
        return x;
    }
};

template <template <class> class Fn, class T, class... Scalars> struct VisitorCompute {
    static_assert(std::is_aggregate_v<Fn<T>>);
    static_assert(sizeof(Fn<T>) == (sizeof...(Scalars) ? sizeof...(Scalars) * sizeof(T) : 1));
    using Output = T;
    static constexpr int bytes = sizeof(T);
    struct Arguments { List<Scalars...> scalars; };
    template <size_t... I> static Fn<T> Make([[maybe_unused]] Arguments args,
                                             std::index_sequence<I...>) {
        return {At<I>(args.scalars)...};
    }
    template <class... X> static LocalTensor<T> Visit(Arguments args, Piece& piece, X... x) {
        auto dst = piece.Take<T>();
        Make(args, std::index_sequence_for<Scalars...>{})(dst, piece.length, x...);
        AscendC::PipeBarrier<PIPE_V>();
        return dst;
    }
};

template <class To, class From, AscendC::RoundMode Mode = AscendC::RoundMode::CAST_NONE>
struct VisitorCast {
    using Output = To;
    static constexpr int bytes = sizeof(To);
    struct Arguments {};
    static LocalTensor<To> Visit(Arguments, Piece& piece, In<From> x) {
        auto dst = piece.Take<To>();
        for (uint32_t i = 0; i < piece.length; ++i)
            dst.data[i] = AscendC::Convert<To>(double(x.data[i]), Mode);
        return dst;
    }
};

template <class Parent, class... Children> struct TreeVisitor {
    using Output = typename Parent::Output;
    static constexpr int bytes = (Parent::bytes + ... + Children::bytes);
    using Arguments = List<typename Children::Arguments..., typename Parent::Arguments>;
    template <size_t... I, class... X>
    static auto Run(Arguments const& args, Piece& piece, std::index_sequence<I...>, X... x) {
        List<LocalTensor<typename Children::Output>...> y{
            Children::Visit(At<I>(args), piece, x...)...};
        return Parent::Visit(At<sizeof...(I)>(args), piece, At<I>(y)...);
    }
    template <class... X> static auto Visit(Arguments const& args, Piece& piece, X... x) {
        return Run(args, piece, std::index_sequence_for<Children...>{}, x...);
    }
};

template <class Edges, class... Ops> struct TopologicalVisitor;
template <class... Edges, class... Ops> struct TopologicalVisitor<tla::tuple<Edges...>, Ops...> {
    static_assert(sizeof...(Edges) == sizeof...(Ops));
    static constexpr size_t root = sizeof...(Ops) - 1;
    template <size_t I> using OutputOf = typename Nth<I, Ops...>::Output;
    using Output = OutputOf<root>;
    static constexpr int bytes = (Ops::bytes + ...);
    using Arguments = List<typename Ops::Arguments...>;
    template <size_t I, int... J>
    static LocalTensor<OutputOf<I>> Run(
        Arguments const& args, Piece& piece, void** done, tla::seq<J...>) {
        if (!done[I]) {
            (Run<J>(args, piece, done, Nth<J, Edges...>{}), ...);
            done[I] = Nth<I, Ops...>::Visit(
                At<I>(args), piece, LocalTensor<OutputOf<J>>{(OutputOf<J>*)done[J]}...).data;
        }
        return {(OutputOf<I>*)done[I]};
    }
    static LocalTensor<Output> Visit(Arguments const& args, Piece& piece, ...) {
        void* done[root + 1] = {};
        return Run<root>(args, piece, done, Nth<root, Edges...>{});
    }
};

}  // namespace Epilogue::Fusion

namespace Epilogue {
template <bool InUb = false> struct EpilogueVisitor;
namespace Block {
template <class Policy, class Arch, class Length, class Graph, class C> struct BlockEpilogue;
template <bool InUb, class Arch, int L, class Graph, class C>
struct BlockEpilogue<EpilogueVisitor<InUb>, Arch, tla::Int<L>, Graph, C> {
    static_assert(L % 32 == 0 && InUb * Arch::l0c / 2 + 2 * L * Graph::bytes <= Arch::ub);
    static constexpr bool inUb = InUb;
    static constexpr uint32_t length = L;
    using EVG = Graph;
    using ElementC = C;
};
}  // namespace Block
}  // namespace Epilogue

namespace Gemm {

template <class Arch, bool UnitFlag = false, bool Hf32 = false> struct MmadPingpong {
    static constexpr int l0c = Arch::l0c;
};

namespace Tile {
enum class CopyL0CToUBMode { NO_SPLIT, SPLIT_M };
template <class Arch, class A, class TagA, class B, class TagB, class C, class TagC>
struct PackedTileCopyTla { static constexpr bool toUb = false; };
template <class Arch, class A, class TagA, class B, class TagB, class C, class TagC, class Bias,
          CopyL0CToUBMode Mode>
struct PackedTileCopyTlaToUB { static constexpr bool toUb = Mode == CopyL0CToUBMode::SPLIT_M; };
}  // namespace Tile

namespace Block {
template <int Band, int Direction> struct GemmIdentityBlockSwizzle;
template <class Policy, class L1, class L0, class A, class B, class C, class Bias, class Copy>
struct BlockMmadTla;
template <class Policy, int M, int N, int K1, int K0, class A, class B, class C, class Copy>
struct BlockMmadTla<Policy, tla::Shape<tla::Int<M>, tla::Int<N>, tla::Int<K1>>,
                    tla::Shape<tla::Int<M>, tla::Int<N>, tla::Int<K0>>, A, B, C, void, Copy> {
    static_assert(K0 <= K1 && 2 * (M + N) * K1 * sizeof(A) <= 512 << 10);
    static_assert(2 * (M > N ? M : N) * K0 * sizeof(A) <= 64 << 10 && M * N * 4 <= Policy::l0c);
    static constexpr bool toUb = Copy::toUb;
    using ElementA = A;
    using ElementB = B;
    using ElementC = C;
};
}  // namespace Block

namespace Kernel {
template <class Mmad, class Epilogue, bool InUb> struct Matmul {
    using A = typename Mmad::ElementA;
    using B = typename Mmad::ElementB;
    using C = typename Mmad::ElementC;
    static_assert(Mmad::toUb == InUb && Epilogue::inUb == InUb);
    static_assert(std::is_same_v<C, typename Epilogue::ElementC>);
    struct Arguments {
        GemmCoord shape;
        GM_ADDR ptrA; tla::Layout<A> layoutA;
        GM_ADDR ptrB; tla::Layout<B> layoutB;
        GM_ADDR ptrC; tla::Layout<C> layoutC;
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
                sum += double(((A*)args.ptrA)[at / n * k + i])
                    * double(((B*)args.ptrB)[i * n + at % n]);
            ((C*)workspace)[at] = C(sum);
        }
        alignas(8) static uint8_t ub[1 << 20];
        for (uint32_t first = 0, length = Epilogue::length; first < m * n; first += length) {
            uint32_t live = m * n - first < length ? m * n - first : length;
            Piece piece{args.shape, first, live, length, workspace, InUb, ub};
            Epilogue::EVG::Visit(args.evg, piece);
        }
    }
};
template <class Mmad, class Epilogue, class Scheduler>
using BasicMatmulTlaVisitor = Matmul<Mmad, Epilogue, false>;
template <class Mmad, class Epilogue, class Scheduler>
using BasicMatmulTlaUbVisitor = Matmul<Mmad, Epilogue, true>;
}  // namespace Kernel

namespace Device {
template <class Kernel> struct DeviceGemm {
    typename Kernel::Arguments const* args;
    GM_ADDR workspace;
    void Initialize(typename Kernel::Arguments const& a, GM_ADDR w) { args = &a, workspace = w; }
    void operator()(void*, uint32_t) {
        AscendC::stepIsRunning = false;
        Kernel::Run(*args, workspace);
    }
};
}  // namespace Device

}  // namespace Gemm
}  // namespace Catlass
