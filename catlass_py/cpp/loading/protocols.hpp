// The ways in which CATLASS's kernels call a scheduler, and which of them a class follows.
#pragma once
#include <utility>

#include "catlass/gemm_coord.hpp"
#include "catlass/matrix_coord.hpp"
#include "tla/layout.hpp"

namespace Protocols {

using Catlass::GemmCoord;
using Catlass::MatrixCoord;

// Only named in unevaluated expressions.
extern GemmCoord P, T, at;
extern MatrixCoord tileMN;
extern uint32_t i, factor, core, cores, tileM, tileN;
extern bool last;

// Becomes whatever a call fills, since each scheduler has its own type for that.
struct Filled {
    template <class Type>
    operator Type&() const;
};
extern Filled filled;

// A `Dynamic` scheduler takes its band and direction after the other arguments.
template <class S, class... Arguments>
constexpr bool isDynamic = std::is_constructible_v<S, Arguments..., uint32_t, uint32_t>;

struct Member {
    char const* text;
    bool isThere;
};

#define MEMBER(name, ...)                                                             \
    template <class S, class = void>                                                  \
    constexpr Member name{#__VA_ARGS__, false};                                       \
    template <class S>                                                                \
    constexpr Member name<S, std::void_t<decltype(std::declval<S&>().__VA_ARGS__)>> { \
        #__VA_ARGS__, true                                                            \
    }
#define CONSTRUCTOR(name, ...)                                                     \
    template <class S>                                                             \
    constexpr Member name {                                                        \
        "a constructor (" #__VA_ARGS__ ")", decltype(Takes<S>(__VA_ARGS__))::value \
    }

template <class S, class... Arguments>
std::bool_constant<std::is_constructible_v<S, Arguments&...> || isDynamic<S, Arguments&...>> Takes(
    Arguments&...);

CONSTRUCTOR(fromSides, P, tileMN);
CONSTRUCTOR(fromTile, P, T);
CONSTRUCTOR(fromFactor, P, T, factor);
CONSTRUCTOR(fromCores, P, T, cores);
CONSTRUCTOR(fromCore, core, cores, P);
CONSTRUCTOR(fromSizes, tileM, tileN);
MEMBER(coreLoops, GetCoreLoops());
MEMBER(singleCoreLoops, GetSingleCoreLoops());
MEMBER(blockCoord, GetBlockCoord(i));
MEMBER(shapeAt, GetActualBlockShape(at));
MEMBER(shapeOfTask, GetActualBlockShape(at, i));
MEMBER(sliceIdx, GetSplitkSliceIdx(i));
MEMBER(blockDec, GetStreamkBlockDec(i, filled));
MEMBER(isTail, GetIsTail(i));
MEMBER(tailOffset, GetTailOffset());
MEMBER(rounds, round_);
MEMBER(endBlock, endBlockIdx_);
MEMBER(updateTail, UpdateTailTile());
MEMBER(updateTileIdx, UpdateMNTileIdx(i, last));
MEMBER(updateShape, UpdateBlockShape(i, last));
MEMBER(coordByElement, GetBlockCoordByElement());
MEMBER(currentShape, GetBlockShape());
MEMBER(nextProblem, UpdateNextProblem(P));
MEMBER(needTailSplit, NeedTailSplit());
MEMBER(tileIdx, GetTileIdx(filled));
MEMBER(shapeOfTile, GetBlockShape(filled));
#undef MEMBER
#undef CONSTRUCTOR

enum Kind { groupedAswt, aswt, streamK, singleCore, column, splitK, tailSplitK, plain, none };

struct Protocol {
    char const* name;
    Member members[8];  // The first two tell it from the protocols that follow.

    constexpr bool IsMet() const {
        for (Member member : members)
            if (member.text && !member.isThere) return false;
        return true;
    }
};

template <class S>
constexpr Protocol protocols[none] = {
    {"GemmGroupedAswtTailSplitSwizzle",
     {tileIdx<S>, fromSizes<S>, nextProblem<S>, needTailSplit<S>, updateTail<S>, shapeOfTile<S>}},
    {"BlockSchedulerAswt",
     {updateTileIdx<S>, fromCore<S>, rounds<S>, endBlock<S>, updateTail<S>, updateShape<S>,
      coordByElement<S>, currentShape<S>}},
    {"StreamkGemmIdentityBlockSwizzle", {blockDec<S>, fromCores<S>, coreLoops<S>}},
    {"SingleCoreSplitkGemmIdentityBlockSwizzle",
     {singleCoreLoops<S>, fromTile<S>, blockCoord<S>, shapeAt<S>}},
    {"ColumnBlockSwizzle",
     {isTail<S>, fromSides<S>, coreLoops<S>, blockCoord<S>,
      shapeOfTask<S>.isThere ? shapeOfTask<S> : shapeAt<S>, tailOffset<S>}},
    {"SplitkGemmIdentityBlockSwizzle",
     {sliceIdx<S>, fromFactor<S>, coreLoops<S>, blockCoord<S>, shapeOfTask<S>}},
    {"TailSplitkGemmIdentityBlockSwizzle",
     {fromCores<S>, coreLoops<S>, blockCoord<S>, shapeOfTask<S>}},
    {"GemmIdentityBlockSwizzle", {fromSides<S>, coreLoops<S>, blockCoord<S>, shapeAt<S>}},
};

// A class that has only part of a protocol follows none: walking it as a simpler one would test
// something that its kernel never does.
template <class S>
constexpr Kind KindOf() {
    for (int kind = 0; kind < none; ++kind)
        if (protocols<S>[kind].members[0].isThere && protocols<S>[kind].members[1].isThere)
            return protocols<S>[kind].IsMet() ? Kind(kind) : none;
    return none;
}

// A template that is named without arguments takes its defaults.
template <class S>
S* Named();
template <template <auto...> class S>
S<>* Named();
template <template <class...> class S>
S<>* Named();

}  // namespace Protocols
