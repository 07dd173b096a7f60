// The product of one block, with CATLASS's rules for its tiles and types.
#pragma once
#include "catlass/arch/resource.hpp"
#include "catlass/gemm/dispatch_policy.hpp"
#include "catlass/gemm_coord.hpp"
#include "tla/tensor.hpp"

namespace Standin {

constexpr bool CubeTakes(Type a, Type b, Type c, bool mx) {
    auto isFp8 = [](Type x) { return x == Type::E4M3 || x == Type::E5M2; };
    bool fp8 = isFp8(a) && isFp8(b), fp4 = BitsOf(a) == 4 && BitsOf(b) == 4;
    if (mx || fp8) return !Rules::chip.isA2 && (fp8 || fp4) && c == Type::F32;
    if (a == Type::I8) return b == a && c == Type::I32;
    return a == b && a <= Type::BF16 && c <= Type::BF16;
}

// The tile of a tensor in GM, which must be laid out as the copies expect.
template <class T, class Expected, class View, class Layout, class Position>
Matrix MatrixOf(tla::Tensor<View, Layout, Position> const& tile) {
    using Given = StrideOf<Layout>;
    using Wanted = StrideOf<Expected>;
    static_assert(std::is_same_v<Given, Wanted> || (isRowMajor<Given> && isRowMajor<Wanted>) ||
                      (isColumnMajor<Given> && isColumnMajor<Wanted>),
                  "A tensor's layout disagrees with its tag in the tile copy.");
    constexpr bool inGm = std::is_same_v<Position, Catlass::Arch::PositionGM>;
    static_assert(
        std::is_same_v<View,
                       std::conditional_t<inGm, AscendC::GlobalTensor<T>, AscendC::LocalTensor<T>>>,
        "A tensor's element type disagrees with the block's.");
    void* gm = nullptr;
    int64_t ub = 0;
    if constexpr (inGm)
        gm = StandinAddress(tile.data());
    else
        ub = StandinOperand(tile.data()).address;
    return {typeOf<T>,
            gm,
            ub,
            AxisOf<0>(tile.stride()),
            AxisOf<1>(tile.stride()),
            tla::get<0>(tile.coord()),
            tla::get<1>(tile.coord()),
            int64_t(tla::get<0>(tile.shape())),
            int64_t(tla::get<1>(tile.shape()))};
}

}  // namespace Standin

namespace Catlass::Gemm::Block {

template <class Policy, class L1, class L0, class A, class B, class C, class Bias, class Copy>
class BlockMmadTla {
    using Facts = typename Copy::StandinFacts;
    static constexpr Standin::CubePolicy policy = Policy::standin;
    static constexpr bool mx = policy.scaleSteps > 0;
    static constexpr uint64_t m = tla::get<0>(L1{}), n = tla::get<1>(L1{});
    static constexpr uint64_t k1 = tla::get<2>(L1{}), k0 = tla::get<2>(L0{});
    static constexpr uint64_t bitsA = Standin::bitsOf<A>, bitsB = Standin::bitsOf<B>;

    static_assert(std::is_same_v<typename Facts::Elements, tla::tuple<A, B, C>> &&
                      std::is_void_v<Bias>,
                  "The block and its tile copy disagree on the element types.");
    static_assert(Standin::CubeTakes(Standin::typeOf<A>, Standin::typeOf<B>, Standin::typeOf<C>,
                                     mx),
                  "The cube does not take these types.");
    static_assert(mx != std::is_void_v<typename Facts::LayoutScaleA>,
                  "MmadMx goes with an MX tile copy.");
    static_assert(m == tla::get<0>(L0{}) && n == tla::get<1>(L0{}) && k0 <= k1,
                  "The L0 tile has the M and N of the L1 tile, and no more of K.");
    static_assert((m * bitsA * policy.l1a + n * bitsB * policy.l1b) * k1 / 8 +
                          (m + n) * k1 / 32 * policy.scaleSteps <=
                      Standin::Rules::l1Size,
                  "The tiles do not fit L1.");
    static_assert(m * k0 * bitsA / 8 * policy.l0a <= Standin::Rules::l0aSize,
                  "The tile does not fit L0A.");
    static_assert(n * k0 * bitsB / 8 * policy.l0b <= Standin::Rules::l0bSize,
                  "The tile does not fit L0B.");
    static_assert(m * n * 4 * policy.l0c <= Standin::Rules::l0cSize, "The tile does not fit L0C.");
    static_assert(!Standin::Rules::chip.isA2 ||
                      ((m | k1) * bitsA | (n | k1 | k0) * bitsB) % 256 == 0,
                  "On A2, each edge of a tile is a multiple of 32 bytes.");
    static_assert(!mx || (k1 | k0) % 64 == 0, "With MX, both K tiles are multiples of 64.");
    static_assert(!policy.unitFlag || policy.l0c == 1, "The unit flag comes with one L0C stage.");
    static_assert(!policy.hf32 || std::is_same_v<A, float>, "HF32 is for float operands.");
    static_assert(policy.l1a + policy.l1b <= 8 && policy.l0a + policy.l0b <= 8, "Too many stages.");

   public:
    using ArchTag = typename Policy::ArchTag;
    using L1TileShape = L1;
    using ElementA = A;
    using ElementB = B;
    using ElementC = C;
    using LayoutA = typename Copy::LayoutA;
    using LayoutB = typename Copy::LayoutB;
    using LayoutC = typename Copy::LayoutC;
    static constexpr bool standinWritesUb = Facts::toUb;

    // The real one holds events for as long as it lives, so two at once are a fault.
    BlockMmadTla(Arch::Resource<ArchTag>&) { Standin::SetEvent(PIPE_MTE1, PIPE_MTE2, 0); }
    BlockMmadTla(BlockMmadTla const&) = delete;
    ~BlockMmadTla() { Standin::WaitEvent(PIPE_MTE1, PIPE_MTE2, 0); }

    template <class TensorA, class TensorB, class TensorC>
    void operator()(TensorA& a, TensorB& b, TensorC& c, GemmCoord const& size) {
        static_assert(!mx, "An MX block takes its two scales after the size.");
        Multiply(a, b, c, size, nullptr, nullptr);
    }

    template <class TensorA, class TensorB, class TensorC, class ScaleA, class ScaleB>
    void operator()(TensorA& a, TensorB& b, TensorC& c, GemmCoord const& size, ScaleA const& scaleA,
                    ScaleB const& scaleB) {
        static_assert(mx, "Only an MX block takes scales.");
        auto ofA = Standin::MatrixOf<float8_e8m0_t, typename Facts::LayoutScaleA>(scaleA);
        auto ofB = Standin::MatrixOf<float8_e8m0_t, typename Facts::LayoutScaleB>(scaleB);
        Multiply(a, b, c, size, &ofA, &ofB);
    }

   private:
    template <class TensorA, class TensorB, class TensorC>
    static void Multiply(TensorA const& a, TensorB const& b, TensorC const& c,
                         GemmCoord const& size, Standin::Matrix const* scaleA,
                         Standin::Matrix const* scaleB) {
        static_assert(
            Facts::toUb == std::is_same_v<decltype(c.data()), AscendC::LocalTensor<C> const&>,
            "C lies in UB exactly if the tile copy is one to UB.");
        if (size.m() > m || size.n() > n)
            Standin::Fail("block", "BlockMmadTla", "%u x %u is larger than the tile of %u x %u",
                          size.m(), size.n(), unsigned(m), unsigned(n));
        Standin::Multiply({Standin::MatrixOf<A, LayoutA>(a), Standin::MatrixOf<B, LayoutB>(b),
                           Standin::MatrixOf<C, LayoutC>(c), size.m(), size.n(), size.k(),
                           policy.hf32, Facts::toUb ? Standin::Rules::residentBytes : 0, scaleA,
                           scaleB});
    }
};

}  // namespace Catlass::Gemm::Block
