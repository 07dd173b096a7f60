// A scheduler for each protocol, written from the description of the orders.
#pragma once
#include "catlass/catlass.hpp"
#include "catlass/detail/alignment.hpp"
#include "catlass/gemm_coord.hpp"
#include "catlass/matrix_coord.hpp"
#include "tla/layout.hpp"

namespace Catlass::Gemm::Block {

// The grid in bands, which every scheduler here walks in some way.
struct Grid {
    GemmCoord problem, tile, count;
    uint32_t band, direction;

    CATLASS_DEVICE Grid(GemmCoord const& p, GemmCoord const& t, uint32_t b = 1, uint32_t d = 0)
        : problem(p), tile(t), count(CeilDiv(p, t)), band(b), direction(d) {}
    CATLASS_DEVICE uint32_t Cells() const { return count.m() * count.n(); }
    CATLASS_DEVICE GemmCoord Cell(uint32_t t, uint32_t step = 0) const {
        uint32_t across = count[direction], along = count[1 - direction];
        uint32_t w = t / (band * along), u = t % (band * along);
        uint32_t h = min(band, across - band * w);
        uint32_t i = band * w + u % h, j = w % 2 ? along - 1 - u / h : u / h;
        return direction ? GemmCoord{j, i, step} : GemmCoord{i, j, step};
    }
    CATLASS_DEVICE GemmCoord Size(GemmCoord const& at, uint32_t steps = 1) const {
        GemmCoord left = problem - at * tile;
        return {Min(left.m(), tile.m()), Min(left.n(), tile.n()), Min(left.k(), steps * tile.k())};
    }
};

// Where part i starts, if the first parts take one more than the others.
CATLASS_DEVICE uint32_t Start(uint32_t total, uint32_t parts, uint32_t i) {
    return i * (total / parts) + AscendC::Std::min(i, total % parts);
}

struct DynamicBands {
    Grid grid;

    DynamicBands(GemmCoord const& p, MatrixCoord const& t, uint32_t band, uint32_t direction)
        : grid(p, {t.row(), t.column(), p.k()}, band, direction) {}
    uint32_t GetCoreLoops() const { return grid.Cells(); }
    GemmCoord GetBlockCoord(uint32_t i) { return grid.Cell(i); }
    GemmCoord GetActualBlockShape(GemmCoord at) { return grid.Size(at); }
};

template <uint32_t Band = 1, uint32_t Direction = 0>
struct Bands : DynamicBands {
    Bands(GemmCoord const& p, MatrixCoord const& t) : DynamicBands(p, t, Band, Direction) {}
};

template <uint32_t Band, uint32_t Direction>
struct Slices {
    Grid grid;
    uint32_t factor;

    Slices(GemmCoord const& p, GemmCoord const& t, uint32_t f = 1)
        : grid(p, t, Band, Direction), factor(f) {}
    uint32_t First(uint32_t slice) const { return Start(grid.count.k(), factor, slice); }
    uint32_t GetCoreLoops() const { return grid.Cells() * factor; }
    uint32_t GetSplitkSliceIdx(uint32_t i) const { return i / grid.Cells(); }
    GemmCoord GetBlockCoord(uint32_t i) {
        return grid.Cell(i % grid.Cells(), First(GetSplitkSliceIdx(i)));
    }
    GemmCoord GetActualBlockShape(GemmCoord at, uint32_t slice) {
        return grid.Size(at, First(slice + 1) - First(slice));
    }
};

// Idle cores share the K of the last round's tiles.
struct TailSlices {
    Grid grid;
    uint32_t tail, whole, factor;

    TailSlices(GemmCoord const& p, GemmCoord const& t, uint32_t cores)
        : grid(p, t),
          tail(grid.Cells() % cores),
          whole(grid.Cells() - tail),
          factor(tail ? Min(cores / tail, grid.count.k()) : 1) {}
    uint32_t First(uint32_t slice) const { return Start(grid.count.k(), factor, slice); }
    uint32_t GetCoreLoops() const { return whole + tail * factor; }
    GemmCoord GetBlockCoord(uint32_t i) {
        if (i < whole) return grid.Cell(i);
        return grid.Cell(whole + (i - whole) / factor, First((i - whole) % factor));
    }
    GemmCoord GetActualBlockShape(GemmCoord at, uint32_t i) {
        if (i < whole) return grid.Size(at, grid.count.k());
        return grid.Size(at, First((i - whole) % factor + 1) - at.k());
    }
};

// It has every member of Slices.
struct TailSlicesWithIndex : TailSlices {
    using TailSlices::TailSlices;
    uint32_t GetSplitkSliceIdx(uint32_t i) const { return i < whole ? 0 : (i - whole) % factor; }
};

struct StreamkBlockDec {
    GemmCoord blockCoord, actualBlockShape, streamkBlockCoord, streamkActualBlockShape;
    bool isCrossBlock;
};

struct DynamicStream {
    Grid grid;
    uint32_t cores, whole, line;

    DynamicStream(GemmCoord const& p, GemmCoord const& t, uint32_t n, uint32_t band, uint32_t way)
        : grid(p, t, band, way),
          cores(n),
          whole(RoundDown(grid.Cells(), n)),
          line((grid.Cells() - whole) * grid.count.k()) {}
    uint32_t GetCoreLoops() const { return whole + Min(line, cores); }
    void GetStreamkBlockDec(uint32_t i, StreamkBlockDec& d) const {
        uint32_t steps = grid.count.k(), from = i * steps, to = from + steps;
        if (i >= whole) {
            from = whole * steps + Start(line, cores, i - whole);
            to = whole * steps + Start(line, cores, i - whole + 1);
        }
        d.blockCoord = grid.Cell(from / steps, from % steps);
        d.actualBlockShape = grid.Size(d.blockCoord, to - from);
        d.isCrossBlock = (to - 1) / steps != from / steps;
        if (!d.isCrossBlock) return;
        d.streamkBlockCoord = grid.Cell(to / steps);
        d.streamkActualBlockShape = grid.Size(d.streamkBlockCoord, to % steps);
    }
};

// A core keeps its tiles, and takes them one step of K at a time.
struct OwnSteps {
    Grid grid;
    uint32_t first, cells;

    OwnSteps(GemmCoord const& p, GemmCoord const& t) : grid(p, t) {
        uint32_t core = AscendC::GetBlockIdx() / AscendC::GetSubBlockNum();
        first = Start(grid.Cells(), AscendC::GetBlockNum(), core);
        cells = Start(grid.Cells(), AscendC::GetBlockNum(), core + 1) - first;
    }
    uint32_t GetSingleCoreLoops() const { return cells * grid.count.k(); }
    GemmCoord GetBlockCoord(uint32_t i) { return grid.Cell(first + i % cells, i / cells); }
    GemmCoord GetActualBlockShape(GemmCoord at) { return grid.Size(at); }
};

// Each core has its own whole columns of tiles, and a strip of each of the others.
struct Columns {
    Grid grid;
    uint32_t core = AscendC::GetBlockIdx(), cores = AscendC::GetBlockNum(), own, strip;

    Columns(GemmCoord const& p, MatrixCoord const& t)
        : grid(p, {t.row(), t.column(), p.k()}),
          own(grid.count.n() / cores),
          strip(CeilDiv(t.column(), cores)) {}
    uint32_t GetCoreLoops() const { return (own + grid.count.n() % cores) * grid.count.m(); }
    bool GetIsTail(uint32_t i) const { return i / grid.count.m() >= own; }
    uint32_t GetTailOffset() const { return core * strip; }
    GemmCoord GetBlockCoord(uint32_t i) {
        uint32_t j = i / grid.count.m();
        return {i % grid.count.m(), GetIsTail(i) ? own * cores + j - own : j * cores + core, 0};
    }
    GemmCoord GetActualBlockShape(GemmCoord at) {
        GemmCoord size = grid.Size(at);
        if (at.n() >= own * cores) size.n() = Min(strip, size.n() - Min(size.n(), core * strip));
        return size;
    }
};

// The snake order. Each tile of a last round that is at most half full goes to two cores.
struct Snake {
    Grid grid{{1, 1, 1}, {1, 1, 1}};
    uint32_t core = AscendC::GetBlockIdx(), cores = AscendC::GetBlockNum(), halved = 0;

    GemmCoord Cell(uint32_t task) const {
        uint32_t whole = grid.Cells() - halved, t = task < whole ? task : (task + whole) / 2;
        uint32_t q = grid.count.n(), last = Max(grid.count.m() / 4, 1) - 1;
        uint32_t w = Min(t / (4 * q), last), u = t - 4 * q * w;
        uint32_t h = w == last ? grid.count.m() - 4 * w : 4;
        return {4 * w + u % h, w % 2 ? q - 1 - u / h : u / h, 0};
    }
    struct Piece {
        uint32_t m, n, mOffset, nOffset;
    };
    Piece PieceOf(uint32_t task) const {
        GemmCoord size = grid.Size(Cell(task));
        if (task < grid.Cells() - halved) return {size.m(), size.n(), 0, 0};
        uint32_t step = CeilDiv<2>(size.m()), top = core % 2 * step;
        return {Min(step, size.m() - top), size.n(), top, 0};
    }
};

template <class L1, class L0, bool Grouped = false>
struct Windows : Snake {
    int64_t round_, endBlockIdx_;
    uint32_t task = 0;

    Windows(uint32_t, uint32_t, GemmCoord const& p) {
        grid = {p, {tla::get<0>(L1{}), tla::get<1>(L1{}), p.k()}};
        Count();
    }
    void Count() {
        round_ = (grid.Cells() + halved + cores - 1 - core) / cores;
        endBlockIdx_ = (grid.Cells() + halved - 1) % cores;
    }
    void UpdateTailTile() {
        halved = endBlockIdx_ + 1;
        Count();
    }
    void UpdateMNTileIdx(uint32_t r, bool) { task = r * cores + core; }
    void UpdateBlockShape(uint32_t, bool last) {
        piece = PieceOf(task);
        if (last != (task / cores == (grid.Cells() - 1) / cores)) piece.m = 0;
    }
    tla::Coord<int64_t, int64_t> GetBlockCoordByElement() const {
        GemmCoord at = Cell(task) * grid.tile;
        return {at.m() + piece.mOffset, at.n()};
    }
    GemmCoord GetBlockShape() const { return {piece.m, piece.n, grid.problem.k()}; }

    Piece piece{};
};

struct GroupWindows : Snake {
    uint32_t tileM, tileN, start = 0, dealt = 0, next = 0, task = 0;

    GroupWindows(uint32_t m, uint32_t n) : tileM(m), tileN(n) {}
    void UpdateNextProblem(GemmCoord const& p) {
        grid = {p, {tileM, tileN, p.k()}};
        start = dealt % cores;
        dealt += grid.Cells();
        next = (core + cores - start) % cores;
    }
    uint32_t InUse() const { return (dealt - 1) % cores + 1; }
    bool NeedTailSplit() const { return InUse() <= cores / 2; }
    void UpdateTailTile() { halved = Min(InUse(), grid.Cells()); }
    bool GetTileIdx(GemmCoord& at) {
        task = next;
        next += cores;
        if (task >= grid.Cells() + halved) return false;
        at = Cell(task);
        return true;
    }
    Piece GetBlockShape(GemmCoord const&) const { return PieceOf(task); }
};

}  // namespace Catlass::Gemm::Block
