// What a vector core can do. A plan's `Run` puts these steps in order.
//
// A sweep is one trip along the columns of some rows. It is a struct with `Visit`, which calls the
// nodes, and with the facts of its tiles: they end at multiples of `span`, and have up to
// `mostRows` rows. If its values differ in width, the tables have `entries` entries of `entryWords`
// words from `entriesAt` on: a tile's first column and its width, and then what `Visit` reads.
#pragma once

#include "catlass_py/chores.hpp"
#include "catlass_py/scaling.hpp"
#include "catlass_py/schedule.hpp"

namespace CatlassPy {

template <class Plan>
class VectorCore {
    using C = typename Plan::ElementC;
    using Event = AscendC::HardEvent;
    static constexpr uint32_t count = 2 * Plan::cores, sets = 2;

   public:
    CATLASS_DEVICE explicit VectorCore(typename Plan::Arguments const& arguments)
        : arguments_(arguments),
          number_(uint32_t(AscendC::GetBlockIdx())),
          schedule_(arguments, number_ / 2) {
        for (uint32_t set = 0; set < sets; ++set) {
            AscendC::SetFlag<Event::V_MTE2>(set);
            AscendC::SetFlag<Event::MTE3_V>(set);
        }
    }
    CATLASS_DEVICE ~VectorCore() {
        for (uint32_t set = 0; set < sets; ++set) {
            AscendC::WaitFlag<Event::V_MTE2>(set);
            AscendC::WaitFlag<Event::MTE3_V>(set);
        }
    }

    CATLASS_DEVICE uint32_t Rows() const { return schedule_.Rows(); }

    // The first pass: half the rows of each block, as the cube ends it. With no sweep, it waits.
    template <class... Sweep>
    CATLASS_DEVICE void FollowCube() {
        typename Plan::Handover handover;
        Schedule<Plan> walk = schedule_;
        handover.VectorHasRoom();
        [[maybe_unused]] Products<Plan> products(arguments_, number_ / 2);
        if constexpr (Plan::scaleDepth != 0) {
            products.VectorBegins();
        }
        for (Block block{}; walk.Next(block);) {
            if constexpr (Plan::scaleDepth != 0) {
                for (uint32_t panel = 0; panel < Plan::panels; ++panel) {
                    products.AddUp(block, Half(block), panel);
                }
            }
            if (walk.IsWhole(block)) {
                handover.VectorAwaitsBlock();
                if (block.depth == 0) {
                    Clear(block);
                }
                (Walk<Sweep>(Half(block), StepsIn(block.rows, 2), 0), ...);
                handover.VectorHasRoom();
            }
        }
        if constexpr (Plan::addends != 0) {
            // Any core may hold a part of a split block's sum. The one that began it ends it.
            handover.VectorAwaitsAll();
            JoinVectorCores();
            Schedule<Plan> again = schedule_;
            for (Block block{}; again.Next(block);) {
                if (!again.IsWhole(block) && !again.IsAddend(block)) {
                    AddPartialSums(Half(block));
                    (Walk<Sweep>(Half(block), 0, 0), ...);
                }
            }
        }
    }

    // A later pass: an even share of whole rows. Several sweeps take them one at a time.
    template <class... Sweeps>
    CATLASS_DEVICE void DealRows() {
        uint32_t share = StepsIn(Rows(), count), top = Least(number_ * share, Rows());
        for (uint32_t item = 0; item < Plan::items; ++item) {
            uint32_t first = top, end = Least(top + share, Rows());
            if (Plan::groups == Groups::ALONG_M) {
                first = Most(first, schedule_.Start(item));
                end = Least(end, schedule_.End(item));
            }
            uint32_t step = sizeof...(Sweeps) > 1 ? 1 : end - first;
            for (uint32_t row = first; row < end; row += step) {
                (Walk<Sweeps>({row, 0, step, Plan::n, 0, 0, item, 0}, 0, row - first), ...);
            }
        }
    }

    // The last pass, if some outputs have a single row.
    template <class... Sweeps>
    CATLASS_DEVICE void FinishRow() {
        uint32_t items = Plan::groups == Groups::ALONG_M ? 1 : Plan::items;
        for (uint32_t item = 0; number_ == 0 && item < items; ++item) {
            (Walk<Sweeps>({0, 0, 1, Plan::n, 0, 0, item, 0}, 0, 0), ...);
        }
    }

    // All cores together copy a tensor, unless it is in place already.
    template <class T>
    CATLASS_DEVICE void CopyBase(Matrix<T> const& dst, Matrix<T> const& src, int64_t rows,
                                 int64_t cols) {
        for (int64_t row = number_; dst.address != src.address && row < rows; row += count) {
            FoldRow<Replace>(dst.Shifted(row, 0), src.Shifted(row, 0), cols);
        }
    }

    // `slots` has a row for each vector core.
    template <class Fold, class T>
    CATLASS_DEVICE void ClearSlot(Matrix<T> const& slots) {
        Fill(slots.Shifted(number_, 0), 1, slots.leading, Fold::template Identity<T>());
    }

    // All cores together fold the first `size` elements of the slots into a dense tensor.
    template <class Fold, class T, class Wide>
    CATLASS_DEVICE void MergeSlots(Matrix<T> const& dst, Matrix<Wide> const& slots, int64_t size) {
        for (int64_t at = int64_t(number_) * choreLanes; at < size; at += count * choreLanes) {
            MergeRows<Fold>(dst.Shifted(0, at), slots.Shifted(0, at), count, ChoreFrom(at, size));
        }
    }

   private:
    CATLASS_DEVICE Block Half(Block block) const {
        uint32_t upper = StepsIn(block.rows, 2);
        block.row += number_ % 2 * upper;
        block.rows = number_ % 2 ? block.rows - upper : upper;
        return block;
    }

    CATLASS_DEVICE void Clear(Block const& block) {
        if constexpr (Plan::accInUb) {
            uint32_t lanes =
                Plan::panels * StepsIn(block.rows, 2) * Padded(block.cols, laneAlignment);
            Drain();
            AscendC::Duplicate(InUb<C>(0, lanes), static_cast<C>(0.0f), lanes);
            Drain();
        } else {
            for (uint32_t panel = 0; panel < Plan::panels; ++panel) {
                Matrix<C> c = PlaceOf<Plan>(Half(block), panel, arguments_.workspace);
                Fill(c, Half(block).rows, block.cols, static_cast<C>(0.0f));
            }
        }
    }

    // Adds to these rows of C whatever other blocks have for them, by rising k.
    CATLASS_DEVICE void AddPartialSums(Block const& own) {
        for (uint32_t index = 0; index < Plan::addends; ++index) {
            Block other = Block::At(schedule_.Addends(), index);
            other.item = own.item;
            uint32_t left = Most(own.col, other.col);
            uint32_t right = Least(own.col + own.cols, other.col + other.cols);
            uint32_t end = Least(own.row + own.rows, other.row + other.rows);
            for (uint32_t row = Most(own.row, other.row); left < right && row < end; ++row) {
                for (uint32_t panel = 0; panel < Plan::panels; ++panel) {
                    Matrix<C> sum = PlaceOf<Plan>(own, panel, arguments_.workspace);
                    Matrix<C> part = PlaceOf<Plan>(other, panel, arguments_.workspace);
                    FoldRow<Sum>(sum.Shifted(row - own.row, left - own.col),
                                 part.Shifted(row - other.row, left - other.col), right - left);
                }
            }
        }
    }

    // Cuts rows into bands, which take the buffer sets in turn, and a long row into tiles.
    // In UB, each panel of C has `height` rows.
    template <class Sweep>
    CATLASS_DEVICE void Walk(Block const& part, uint32_t height, uint32_t band) {
        constexpr uint32_t length = Plan::computeLength, span = Sweep::span;
        uint32_t pitch = Padded(part.cols, laneAlignment);
        bool isCut = part.cols > Most(length, span);
        uint32_t rows = isCut ? 1 : Least(Most(length / pitch, 1u), Sweep::mostRows);
        uint32_t cols = isCut ? Most(length / span * span, span) : part.cols;
        Tile tile{};
        tile.item = part.item;
        tile.vectorCore = number_;
        tile.c =
            PlaceOf<Plan>({0, 0, 0, 0, 0, 0, part.item, 0}, 0, arguments_.workspace).Address(0, 0);
        tile.panelGap = height * pitch * sizeof(C);
        for (uint32_t row = 0; row < part.rows; row += rows, ++band) {
            for (uint32_t col = 0; col < part.cols; col += cols) {
                tile.row = part.row + row;
                tile.rows = Least(rows, part.rows - row);
                tile.col = part.col + col;
                tile.cols = Least(cols, part.cols - col);
                tile.setAddress = band % sets * Plan::setBytes;
                tile.resident = (row * pitch + col) * sizeof(C);
                tile.entry = EntryOf<Sweep>(tile.col, tile.cols);
                Visit<Sweep>(tile, band % sets);
            }
        }
    }

    // The entries are sorted by first column, and then by width.
    template <class Sweep>
    CATLASS_DEVICE Table EntryOf(uint32_t col, uint32_t cols) const {
        Table entries{arguments_.ptrTables, Sweep::entriesAt};
        uint32_t low = 0, high = Sweep::entries;
        while (low < high) {
            uint32_t middle = (low + high) / 2;
            Table entry = entries.From(middle * Sweep::entryWords);
            bool isBefore = entry[0] < col || (entry[0] == col && entry[1] < cols);
            low = isBefore ? middle + 1 : low;
            high = isBefore ? high : middle;
        }
        return entries.From(low * Sweep::entryWords);
    }

    template <class Sweep>
    CATLASS_DEVICE void Visit(Tile const& tile, uint32_t set) {
        AscendC::WaitFlag<Event::V_MTE2>(set);
        Sweep::template Visit<Stage::LOAD>(arguments_, tile);
        AscendC::SetFlag<Event::MTE2_V>(set);

        AscendC::WaitFlag<Event::MTE2_V>(set);
        AscendC::WaitFlag<Event::MTE3_V>(set);
        Sweep::template Visit<Stage::COMPUTE>(arguments_, tile);
        AscendC::SetFlag<Event::V_MTE2>(set);
        AscendC::SetFlag<Event::V_MTE3>(set);

        AscendC::WaitFlag<Event::V_MTE3>(set);
        Sweep::template Visit<Stage::STORE>(arguments_, tile);
        AscendC::SetFlag<Event::MTE3_V>(set);
        if constexpr (Sweep::storesALoad) {
            Drain();  // Or the next load, or the cube, could overwrite what is being stored.
        }
    }

    typename Plan::Arguments const& arguments_;
    uint32_t number_;
    Schedule<Plan> schedule_;
};

}  // namespace CatlassPy
