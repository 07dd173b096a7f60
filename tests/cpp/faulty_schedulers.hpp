// One class with many faults, so that it is compiled once. The band picks the fault.
#pragma once
#include <cassert>

#include "schedulers.hpp"

namespace Mine {
using namespace Catlass;

enum Fault { none = 1, dropsOne, longTail, divides, crashes, spins, wraps, shares, quits, asserts };

struct Faulty : Gemm::Block::DynamicBands {
    uint32_t fault;

    Faulty(GemmCoord const& p, MatrixCoord const& t, uint32_t band, uint32_t)
        : DynamicBands(p, t, 1, 0), fault(band) {
        puts("Users print too.");
    }
    uint32_t GetCoreLoops() const {
        if (fault == wraps) return grid.Cells() - 2;
        return grid.Cells() - (fault == dropsOne && grid.count.m() == 5);
    }
    GemmCoord GetBlockCoord(uint32_t i) {
        static uint32_t calls;
        if (fault == shares) i = calls++ % grid.Cells();
        if (AscendC::GetBlockIdx() == 2) {
            if (fault == divides) i /= grid.count.m() / 4;
            if (fault == crashes) *reinterpret_cast<uint32_t volatile*>(8) = i;
            if (fault == quits) exit(0);
            assert(fault != asserts);
            while (fault == spins) continue;
        }
        return grid.Cell(i);
    }
    GemmCoord GetActualBlockShape(GemmCoord at) {
        return fault == longTail ? grid.tile : grid.Size(at);
    }
};

struct Partial : Gemm::Block::Bands<> {
    using Bands::Bands;
    bool GetIsTail(uint32_t) const { return false; }
};

}  // namespace Mine
