// Walks a user's scheduler as its kernel would. Questions and answers are 64-bit words.
//
// A launch is asked as a `Launch` and then each group's (m, n, k). It is answered by a `Row` for
// each round, and one that marks the end. An empty question asks for a description, in lines.
#pragma once
#include "protocols.hpp"

namespace Catlass::Gemm::Block {}

namespace Walks {

using Protocols::GemmCoord;
using Protocols::Kind;
using Protocols::MatrixCoord;

struct Launch {
    int64_t cores, groups, baseM, baseN, l1K, factor, band, direction, mostRounds;
};
struct Row {
    int64_t m, n, mSize, nSize, k, kSize, group, core;
};
enum Mark { end = -1, stopped = -2, tooLong = -3, unsteady = -4 };

inline Launch launch;
inline int64_t (*shapes)[3];
// `core` is where the blocks go, and `rank` what the scheduler is told. They differ in groups.
inline int64_t group, core, rank, rounds;
inline bool isRehearsal;
inline uint64_t digests[2][4096];

inline void Write(Row const& row) { fwrite(&row, sizeof row, 1, Child::answers); }
inline void WriteMark(Mark mark) { Write({0, 0, 0, 0, 0, 0, group, mark}); }
inline void WritePlace(Mark mark, int64_t count = 0) {
    Write({core, count, 0, 0, 0, 0, group, mark});
}
[[noreturn]] inline void Refuse(Mark mark, int64_t count = 0) {
    WritePlace(mark, count);
    fflush(Child::answers);
    _exit(0);
}

inline int64_t Counted(int64_t count) {
    if (count > launch.mostRounds) Refuse(tooLong, count);
    return count;
}

inline void Issue(int64_t m, int64_t n, int64_t mSize, int64_t nSize, int64_t k, int64_t kSize) {
    Counted(++rounds);
    uint64_t& digest = digests[isRehearsal][core];
    int64_t const words[] = {m, n, mSize, nSize, k, kSize};
    if (mSize && nSize && kSize)
        for (int64_t word : words) digest = (digest ^ word) * 1099511628211u + 1;
    if (!isRehearsal) Write({m, n, mSize, nSize, k, kSize, group, core});
}

inline void Issue(GemmCoord const& at, GemmCoord const& size, int64_t shift = 0) {
    Issue(at.m() * launch.baseM, at.n() * launch.baseN + shift, size.m(), size.n(),
          at.k() * launch.l1K, size.k());
}

// Of a coordinate, a tuple or a `GemmShape`.
template <int I, class Lanes>
auto Lane(Lanes const& lanes) -> decltype(int64_t(lanes[I])) {
    return lanes[I];
}
template <int I, class Lanes>
auto Lane(Lanes const& lanes) -> decltype(int64_t(tla::get<I>(lanes))) {
    return tla::get<I>(lanes);
}
template <int I, uint32_t M, uint32_t N, uint32_t K>
int64_t Lane(Catlass::GemmShape<M, N, K> const&) {
    return GemmCoord(M, N, K)[I];
}

// The type of a method's last parameter.
template <class Result, class S, class... Parameters>
auto LastOf(Result (S::*)(Parameters...))
    -> std::decay_t<decltype((std::declval<Parameters>(), ...))>;
template <class Result, class S, class... Parameters>
auto LastOf(Result (S::*)(Parameters...) const)
    -> std::decay_t<decltype((std::declval<Parameters>(), ...))>;

inline GemmCoord Problem() {
    return {uint32_t(shapes[group][0]), uint32_t(shapes[group][1]), uint32_t(shapes[group][2])};
}
inline bool IsEmpty() { return !shapes[group][0] || !shapes[group][1]; }

// Calls `use` with the arguments of the constructor.
template <Kind kind, class Use>
auto WithArguments(Use use) {
    GemmCoord tile(launch.baseM, launch.baseN, launch.l1K);
    uint32_t cores = launch.cores;
    if constexpr (kind == Kind::groupedAswt) return use(tile.m(), tile.n());
    if constexpr (kind == Kind::aswt) return use(uint32_t(rank), cores, Problem());
    if constexpr (kind == Kind::singleCore) return use(Problem(), tile);
    if constexpr (kind == Kind::splitK) return use(Problem(), tile, uint32_t(launch.factor));
    if constexpr (kind == Kind::streamK || kind == Kind::tailSplitK)
        return use(Problem(), tile, cores);
    if constexpr (kind == Kind::plain || kind == Kind::column)
        return use(Problem(), MatrixCoord(tile.m(), tile.n()));
}

template <class S, Kind kind>
bool IsDynamic() {
    return WithArguments<kind>([](auto... x) { return Protocols::isDynamic<S, decltype(x)&...>; });
}

// Calls `use` with a new scheduler. It keeps the arguments alive, which a scheduler may refer to.
template <class S, Kind kind, class Use>
void WithScheduler(Use use) {
    WithArguments<kind>([&](auto... arguments) {
        if constexpr (Protocols::isDynamic<S, decltype(arguments)&...>) {
            S s(arguments..., uint32_t(launch.band), uint32_t(launch.direction));
            use(s);
        } else {
            S s(arguments...);
            use(s);
        }
    });
}

template <class S>
void WalkGroups(S& s) {
    for (group = 0; group < launch.groups; ++group) {
        if (IsEmpty()) continue;
        GemmCoord problem = Problem();
        s.UpdateNextProblem(problem);
        if (group == launch.groups - 1 && s.NeedTailSplit()) s.UpdateTailTile();
        for (decltype(LastOf(&S::GetTileIdx)) at{}; s.GetTileIdx(at);) {
            auto piece = s.GetBlockShape(at);
            Issue(Lane<0>(at) * launch.baseM + piece.mOffset,
                  Lane<1>(at) * launch.baseN + piece.nOffset, piece.m, piece.n, 0, problem.k());
        }
    }
}

template <class S>
void WalkAswt(S& s) {
    if (uint32_t(s.endBlockIdx_ + 1) <= launch.cores / 2) s.UpdateTailTile();
    for (uint32_t i = 0, count = Counted(uint32_t(s.round_)); i < count; ++i) {
        bool last = i == count - 1 && rank <= int64_t(s.endBlockIdx_);
        s.UpdateMNTileIdx(i, last);
        s.UpdateBlockShape(i, last);
        auto at = s.GetBlockCoordByElement();
        auto size = s.GetBlockShape();
        Issue(Lane<0>(at), Lane<1>(at), Lane<0>(size), Lane<1>(size), 0, Problem().k());
    }
}

template <class S>
void WalkStreamK(S& s) {
    int64_t count = Counted(uint32_t(s.GetCoreLoops())), cores = launch.cores;
    int64_t cells =
        CeilDiv(shapes[group][0], launch.baseM) * CeilDiv(shapes[group][1], launch.baseN);
    int64_t share = RoundDown(cells, cores) + rank, before = share - cores;
    // The kernel runs a core's share before its last whole tile.
    bool swaps = before >= 0 && share < count;
    for (int64_t i = rank; i < count; i += cores) {
        uint32_t task = swaps && (i == share || i == before) ? share + before - i : i;
        decltype(LastOf(&S::GetStreamkBlockDec)) filled{};
        s.GetStreamkBlockDec(task, filled);
        Issue(filled.blockCoord, filled.actualBlockShape);
        if (filled.isCrossBlock) Issue(filled.streamkBlockCoord, filled.streamkActualBlockShape);
    }
}

template <Kind kind, class S>
void WalkTasks(S& s) {
    constexpr bool takesAll = kind == Kind::singleCore || kind == Kind::column;
    uint32_t count;
    if constexpr (kind == Kind::singleCore)
        count = s.GetSingleCoreLoops();
    else
        count = s.GetCoreLoops();
    Counted(count);
    for (uint32_t i = takesAll ? 0 : rank; i < count; i += takesAll ? 1 : launch.cores) {
        GemmCoord at = s.GetBlockCoord(i), size;
        if constexpr (kind == Kind::splitK)
            size = s.GetActualBlockShape(at, s.GetSplitkSliceIdx(i));
        else if constexpr (kind == Kind::tailSplitK || !Protocols::shapeAt<S>.isThere)
            size = s.GetActualBlockShape(at, i);
        else
            size = s.GetActualBlockShape(at);
        int64_t shift = 0;
        if constexpr (kind == Kind::column) shift = s.GetIsTail(i) ? s.GetTailOffset() : 0;
        Issue(at, size, shift);
    }
}

// A rehearsal runs the cores in the opposite order, which must change nothing.
template <class S, Kind kind>
void WalkCores(int64_t firstCore) {
    for (int64_t turn = 0; turn < launch.cores; ++turn) {
        rank = isRehearsal ? launch.cores - 1 - turn : turn;
        core = (firstCore + rank) % launch.cores;
        if constexpr (kind == Kind::groupedAswt) group = 0;
        WithScheduler<S, kind>([](S& s) {
            if constexpr (kind == Kind::groupedAswt)
                WalkGroups(s);
            else if constexpr (kind == Kind::aswt)
                WalkAswt(s);
            else if constexpr (kind == Kind::streamK)
                WalkStreamK(s);
            else
                WalkTasks<kind>(s);
        });
    }
}

template <class S, Kind kind>
void WalkLaunch() {
    for (int pass = 0; pass < 2; ++pass) {
        isRehearsal = pass == 0;
        rounds = 0;
        for (core = 0; core < launch.cores; ++core) digests[isRehearsal][core] = 0;
        if constexpr (kind == Kind::groupedAswt)
            WalkCores<S, kind>(0);
        else
            for (group = 0; group < launch.groups; ++group)
                if (!IsEmpty()) WalkCores<S, kind>(rounds % launch.cores);
    }
    for (core = 0; core < launch.cores; ++core)
        if (digests[0][core] != digests[1][core]) Refuse(unsteady);
    WriteMark(end);
}

// The tile of an ASWT scheduler is part of its type.
template <template <class, class, auto...> class Aswt, class L1, class L0, auto... More>
auto DescribeTile(Aswt<L1, L0, More...>*, int) -> decltype(void(Lane<2>(L1{}) + Lane<2>(L0{}))) {
    fprintf(Child::answers, "base_m=%d\nbase_n=%d\nl1_k=%d\nl0_k=%d\n", int(Lane<0>(L1{})),
            int(Lane<1>(L1{})), int(Lane<2>(L1{})), int(Lane<2>(L0{})));
}
// If the type does not show it, the first block of a large problem does.
template <class S>
void DescribeTile(S*, long) {
    WithScheduler<S, Kind::aswt>([](S& s) {
        s.UpdateMNTileIdx(0, false);
        s.UpdateBlockShape(0, false);
        auto size = s.GetBlockShape();
        fprintf(Child::answers, "base_m=%d\nbase_n=%d\n", int(Lane<0>(size)), int(Lane<1>(size)));
    });
}

template <class S>
void DescribeLacks() {
    for (Protocols::Protocol const& protocol : Protocols::protocols<S>) {
        fprintf(Child::answers, "%s=", protocol.name);
        for (Protocols::Member member : protocol.members)
            if (member.text) fprintf(Child::answers, "%c%s;", "-+"[member.isThere], member.text);
        fputc('\n', Child::answers);
    }
}

template <class S, Kind kind>
void Describe() {
    int64_t large[1][3] = {{1 << 14, 1 << 14, 1 << 14}};
    shapes = large;
    launch.cores = launch.band = 1;
    fprintf(Child::answers, "protocol=%s\n", Protocols::protocols<S>[kind].name);
    if (IsDynamic<S, kind>()) fputs("dynamic=1\n", Child::answers);
    if constexpr (kind == Kind::aswt) DescribeTile(static_cast<S*>(nullptr), 0);
    // One that splits only its tail may have the same members, but counts far fewer tasks.
    if constexpr (kind == Kind::splitK) {
        launch.baseM = launch.baseN = launch.l1K = 1 << 12;
        launch.cores = launch.factor = 3;
        WithScheduler<S, kind>([](S& s) {
            if (s.GetCoreLoops() < 2 * 16)  // The grid has 16 cells.
                fprintf(Child::answers, "protocol=%s\n",
                        Protocols::protocols<S>[Kind::tailSplitK].name);
        });
    }
}

template <class S>
int Main(S*) {
    constexpr Kind kind = Protocols::KindOf<S>();
    if constexpr (kind == Kind::none) {
        DescribeLacks<S>();
    } else {
        atexit([] {
            if (Child::lastWords) Child::lastWords();
        });
        while (fread(&launch, sizeof launch, 1, stdin)) {
            Child::lastWords = [] { WritePlace(stopped); };
            shapes =
                static_cast<int64_t (*)[3]>(realloc(shapes, sizeof *shapes * launch.groups + 1));
            if (fread(shapes, sizeof *shapes, launch.groups, stdin) != size_t(launch.groups))
                return 1;
            constexpr Kind unsliced = kind == Kind::splitK ? Kind::tailSplitK : kind;
            launch.factor ? WalkLaunch<S, kind>() : WalkLaunch<S, unsliced>();
        }
        if (!Child::lastWords) Describe<S, kind>();
        Child::lastWords = nullptr;
    }
    return 0;
}

}  // namespace Walks

// Every scheduler runs as on a cube core.
namespace Standin {
bool IsCube() { return true; }
int64_t CubeIndex() { return Walks::rank; }
int64_t CubeCount() { return Walks::launch.cores; }
int64_t SubBlockIndex() { return 0; }
}  // namespace Standin
