// The types and layouts that a block's copies are made for.
#pragma once
#include "catlass/layout/layout.hpp"
#include "tla/layout.hpp"

namespace Catlass::Gemm::Tile {
enum class CopyL0CToUBMode { NO_SPLIT, SPLIT_M };
}

namespace Standin {

template <class A, class TagA, class B, class TagB, class C, class TagC, class Bias, bool ToUb,
          class ScalesA = void, class ScalesB = void>
struct TileCopy {
    static_assert(std::is_same_v<TagC, Catlass::layout::RowMajor>, "C is row-major.");
    static_assert(std::is_void_v<Bias>, "The stand-in's cube adds no bias.");
    using LayoutA = decltype(tla::MakeLayout<A, TagA>(1u, 1u));
    using LayoutB = decltype(tla::MakeLayout<B, TagB>(1u, 1u));
    using LayoutC = decltype(tla::MakeLayout<C, TagC>(1u, 1u));

    struct StandinFacts {
        using Elements = tla::tuple<A, B, C>;
        using LayoutScaleA = ScalesA;
        using LayoutScaleB = ScalesB;
        static constexpr bool toUb = ToUb;
    };
};

template <Catlass::Gemm::Tile::CopyL0CToUBMode Mode>
constexpr bool SplitsM() {
    static_assert(Mode == Catlass::Gemm::Tile::CopyL0CToUBMode::SPLIT_M,
                  "The epilogue assumes SPLIT_M.");
    return true;
}

}  // namespace Standin

namespace Catlass::Gemm::Tile {

template <class ArchTag, class A, class TagA, class B, class TagB, class C, class TagC,
          class Bias = void>
struct PackedTileCopyTla : Standin::TileCopy<A, TagA, B, TagB, C, TagC, Bias, false> {};

#if CATLASS_ARCH != 2201
template <class ArchTag, class A, class TagA, class B, class TagB, class C, class TagC,
          class Bias = void, CopyL0CToUBMode Mode = CopyL0CToUBMode::NO_SPLIT>
struct PackedTileCopyTlaToUB
    : Standin::TileCopy<A, TagA, B, TagB, C, TagC, Bias, Standin::SplitsM<Mode>()> {};

template <class ArchTag, class A, class TagA, class B, class TagB, class SA, class LayoutSA,
          class SB, class LayoutSB, class C, class TagC, class Bias = void>
struct PackedMxTileCopyTla
    : Standin::TileCopy<A, TagA, B, TagB, C, TagC, Bias, false, LayoutSA, LayoutSB> {};

template <class ArchTag, class A, class TagA, class B, class TagB, class SA, class LayoutSA,
          class SB, class LayoutSB, class C, class TagC, class Bias = void,
          CopyL0CToUBMode Mode = CopyL0CToUBMode::NO_SPLIT>
struct PackedMxTileCopyTlaToUB : Standin::TileCopy<A, TagA, B, TagB, C, TagC, Bias,
                                                   Standin::SplitsM<Mode>(), LayoutSA, LayoutSB> {};
#endif

}  // namespace Catlass::Gemm::Tile
