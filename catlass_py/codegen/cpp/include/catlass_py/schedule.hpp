// The blocks of one cube core. It and its two vector cores all walk them, in the same order.
//
// The tables start with the planned schedule: where each core's blocks begin, one word more than
// there are cores; the blocks; those blocks again that add to another's sum, by rising k; and the
// planned group list.
#pragma once

#include "catlass_py/tile.hpp"

namespace CatlassPy {

enum class Groups { NONE, ALONG_M, ALONG_K };

struct Block {
    static constexpr uint32_t words = 8;

    uint32_t row, col, rows, cols, k, depth;
    uint32_t item;  // its batch item or its group
    uint32_t slot;  // if it adds to another block's sum, its first element among the partial sums

    CATLASS_DEVICE static Block At(Table table, uint32_t index) {
        Table own = table.From(index * words);
        return {own[0], own[1], own[2], own[3], own[4], own[5], own[6], own[7]};
    }
};

template <class Plan>
class Schedule {
   public:
    CATLASS_DEVICE Schedule(typename Plan::Arguments const& arguments, uint32_t core)
        : starts_{arguments.ptrTables, 0}, blocks_(starts_.From(Plan::cores + 1)), core_(core) {
        if constexpr (Plan::groups != Groups::NONE) {
            ends_ = arguments.ptrGroups;
        }
        if constexpr (Plan::groups == Groups::ALONG_M) {
            Table planned = Addends().From(Plan::addends * Block::words);
            for (uint32_t group = 0; group < Plan::items; ++group) {
                isPlanned_ = isPlanned_ && planned[group] == End(group);
            }
        }
    }

    // Gives the core's next block, or false after the last.
    CATLASS_DEVICE bool Next(Block& block) {
        return isPlanned_ ? NextPlanned(block) : NextDealt(block);
    }

    // The row, or along K the depth, at which a group starts or ends.
    CATLASS_DEVICE uint32_t Start(uint32_t group) const { return group ? End(group - 1) : 0; }
    CATLASS_DEVICE uint32_t End(uint32_t group) const {
        return uint32_t(InGm<int64_t>(ends_).GetValue(group));
    }

    // The rows that are computed in each matrix.
    CATLASS_DEVICE uint32_t Rows() const {
        return Plan::groups == Groups::ALONG_M ? Start(Plan::items) : Plan::m;
    }

    CATLASS_DEVICE Table Addends() const {
        return blocks_.From(starts_[Plan::cores] * Block::words);
    }
    CATLASS_DEVICE static bool IsWhole(Block const& block) {
        return Plan::addends == 0 || block.depth == Plan::k;
    }
    CATLASS_DEVICE static bool IsAddend(Block const& block) {
        return Plan::addends != 0 && block.k != 0;
    }

   private:
    // Every item of a batch has the same blocks.
    CATLASS_DEVICE bool NextPlanned(Block& block) {
        uint32_t first = starts_[core_], count = starts_[core_ + 1] - first;
        if (taken_ >= uint64_t(count) * (Plan::groups == Groups::NONE ? Plan::items : 1)) {
            return false;
        }
        block = Block::At(blocks_, first + uint32_t(taken_ % count));
        block.item += uint32_t(taken_++ / count);
        if (Plan::groups == Groups::ALONG_K) {
            block.k = Start(block.item);
            block.depth = End(block.item) - block.k;
        }
        return true;
    }

    // For other groups than the planned ones: each group's tiles, column by column, are dealt in
    // turn, starting at the core after the one that took the previous tile.
    CATLASS_DEVICE bool NextDealt(Block& block) {
        uint64_t wanted = core_ + taken_++ * Plan::cores;
        for (; group_ < Plan::items; ++group_) {
            uint32_t top = Start(group_), end = End(group_), down = StepsIn(end - top, Plan::tileM);
            uint64_t count = uint64_t(down) * StepsIn(Plan::n, Plan::tileN);
            if (wanted < passed_ + count) {
                uint32_t row = top + uint32_t((wanted - passed_) % down) * Plan::tileM;
                uint32_t col = uint32_t((wanted - passed_) / down) * Plan::tileN;
                uint32_t rows = Least(Plan::tileM, end - row);
                block = {row, col, rows, Least(Plan::tileN, Plan::n - col), 0, Plan::k, group_, 0};
                return true;
            }
            passed_ += count;
        }
        return false;
    }

    Table starts_, blocks_;
    GM_ADDR ends_ = nullptr;
    uint32_t core_, group_ = 0;
    uint64_t taken_ = 0, passed_ = 0;
    bool isPlanned_ = true;
};

// Where the cube leaves a block: in C, or among the partial sums. The panels lie side by side.
template <class Plan>
CATLASS_DEVICE Matrix<typename Plan::ElementC> PlaceOf(Block const& block, uint32_t panel,
                                                       GM_ADDR workspace) {
    int64_t item = Plan::groups == Groups::ALONG_M ? 0 : block.item;
    if (Schedule<Plan>::IsAddend(block)) {
        int64_t first = (item * Plan::partialElements + block.slot) * Plan::panels;
        return {workspace + Plan::partialsAt, first + panel * block.cols,
                int64_t(block.cols) * Plan::panels};
    }
    int64_t leading = int64_t(Plan::n) * Plan::panels;
    return {workspace, (item * Plan::m + block.row) * leading + panel * Plan::n + block.col,
            leading};
}

}  // namespace CatlassPy
