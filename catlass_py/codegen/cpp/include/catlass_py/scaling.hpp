// Scales that apply after the cube. The cube multiplies one block of K at a time, and its vector
// cores add up the products, each times its scales, and leave the sum where the cube would.
#pragma once

#include "catlass_py/chores.hpp"
#include "catlass_py/schedule.hpp"

namespace CatlassPy {

// One float for each `rows` x `cols` elements of an operand. With no address, each is 1.
struct Scales {
    GM_ADDR address;
    uint32_t rows, cols;
    int64_t down, across;  // the floats from one scale to the next

    CATLASS_DEVICE Matrix<float> From(uint32_t row, uint32_t col) const {
        return {address, row / rows * down + col / cols * across, 0};
    }
    CATLASS_DEVICE float At(uint32_t row, uint32_t col) const {
        return address == nullptr ? 1.0f : From(row, col).From(0, 0).GetValue(0);
    }

    // Those of `count` elements of a row, from `col` on.
    CATLASS_DEVICE void Load(Local<float> const& dst, uint32_t row, uint32_t col,
                             uint32_t count) const {
        if (address != nullptr && cols == 1 && across == 1) {
            CopyIn(dst, From(row, col), 1, count, count);
            return;
        }
        // A run need not start on 32 bytes, so each is filled from lane 0 on, the last one first.
        for (uint32_t end = col + count; end > col; end = (end - 1) / cols * cols) {
            AscendC::Duplicate(dst, At(row, end - 1), end - col);
            AscendC::PipeBarrier<PIPE_V>();
        }
    }
};

// Each cube core has two places for products in the workspace, which it fills in turn.
template <class Plan>
class Products {
    using Product = typename Plan::Product;
    static constexpr uint32_t places = 2;

   public:
    CATLASS_DEVICE Products(typename Plan::Arguments const& arguments, uint32_t core)
        : arguments_(arguments), core_(core) {}

    // The part of a block from `k` on that shares its scales. Past the end, it has no depth.
    CATLASS_DEVICE static Block Part(Block block, uint32_t k) {
        block.depth = Least(Plan::scaleDepth - k % Plan::scaleDepth, block.k + block.depth - k);
        block.k = k;
        return block;
    }

    CATLASS_DEVICE Matrix<Product> CubeTakesPlace() {
        Catlass::Arch::CrossCoreWaitFlag<0x2, PIPE_FIX>(read_);
        return NextPlace();
    }
    CATLASS_DEVICE void CubeWrote() { Catlass::Arch::CrossCoreSetFlag<0x2, PIPE_FIX>(written_); }
    CATLASS_DEVICE void CubeEnds() {
        for (uint32_t place = 0; place < places; ++place) {
            CubeTakesPlace();
        }
    }
    CATLASS_DEVICE void VectorBegins() {
        for (uint32_t place = 0; place < places; ++place) {
            Catlass::Arch::CrossCoreSetFlag<0x2, PIPE_MTE2>(read_);
        }
    }

    // `own` is this vector core's half of the block. Like a chore, it borrows the start of UB.
    CATLASS_DEVICE void AddUp(Block const& block, Block const& own, uint32_t panel) {
        uint32_t pitch = Padded(own.cols, laneAlignment), above = own.row - block.row;
        uint32_t lanes = Most(own.rows, 1u) * pitch;
        Local<float> sum = InUb<float>(0, 2 * (lanes + pitch));
        Local<float> product = sum[lanes], ofB = product[lanes], factor = ofB[pitch];
        Scales a = Plan::ScalesOfA(arguments_, own.item), b = Plan::ScalesOfB(arguments_, own.item);
        Drain();
        AscendC::Duplicate(sum, 0.0f, lanes);
        for (Block part = Part(own, own.k); part.depth; part = Part(own, part.k + part.depth)) {
            Take(product, above, own, pitch);
            b.Load(ofB, part.k, panel * Plan::n + own.col, own.cols);
            Drain();
            for (uint32_t row = 0; row < own.rows; ++row) {
                AscendC::Muls(factor, ofB, a.At(own.row + row, part.k), own.cols);
                AscendC::PipeBarrier<PIPE_V>();
                AscendC::Mul(product[row * pitch], product[row * pitch], factor, own.cols);
                AscendC::PipeBarrier<PIPE_V>();
            }
            AscendC::Add(sum, sum, product, lanes);
            Drain();
        }
        if (own.rows && own.depth) {
            Matrix<float> c = PlaceOf<Plan>(block, panel, arguments_.workspace);
            CopyOut(c.Shifted(above, 0), sum, own.rows, own.cols, pitch);
        }
        Drain();
    }

   private:
    CATLASS_DEVICE Matrix<Product> NextPlace() {
        int64_t place = core_ * places + turn_++ % places;
        return {arguments_.workspace + Plan::productsAt, place * Plan::tileM * Plan::tileN,
                Plan::tileN};
    }

    // The core's rows of the next product, as floats.
    CATLASS_DEVICE void Take(Local<float> const& dst, uint32_t above, Block const& own,
                             uint32_t pitch) {
        Local<Product> given = dst.template ReinterpretCast<Product>();
        Matrix<Product> place = NextPlace();
        Catlass::Arch::CrossCoreWaitFlag<0x2, PIPE_MTE2>(written_);
        if (own.rows) {
            CopyIn(given, place.Shifted(above, 0), own.rows, own.cols, pitch);
        }
        Catlass::Arch::CrossCoreSetFlag<0x2, PIPE_MTE2>(read_);
        if constexpr (!std::is_same_v<Product, float>) {
            Drain();
            AscendC::Cast(dst, given, AscendC::RoundMode::CAST_RINT, Most(own.rows, 1u) * pitch);
        }
    }

    typename Plan::Arguments const& arguments_;
    uint32_t core_, turn_ = 0;
    Catlass::Arch::CrossCoreFlag written_{3}, read_{4};
};

}  // namespace CatlassPy
