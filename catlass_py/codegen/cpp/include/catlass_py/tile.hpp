// What a node is told about the tile that it works on.
#pragma once

#include "catlass_py/tensors.hpp"

namespace CatlassPy {

// As in CATLASS, every node is visited three times a tile: on the pipes MTE2, V and MTE3.
enum class Stage { LOAD, COMPUTE, STORE };

constexpr uint32_t laneAlignment = 32;

// Words that the host has prepared, from `first` on.
struct Table {
    GM_ADDR address;
    uint32_t first;

    CATLASS_DEVICE uint32_t operator[](uint32_t at) const {
        return InGm<uint32_t>(address).GetValue(first + at);
    }
    CATLASS_DEVICE Table From(uint32_t at) const { return {address, first + at}; }
};

// The part of one value that a tile holds. Its element (r, c) is lane r * pitch + c of a buffer.
struct Window {
    uint32_t row, rows, col, cols, pitch;
};

struct Tile {
    uint32_t row, rows, col, cols;  // of the result
    uint32_t item;                  // its batch item or its group
    uint32_t setAddress;            // what its buffer set adds to the addresses of set 0
    uint32_t vectorCore;
    GM_ADDR c;                    // the item's accumulator in the workspace
    uint32_t resident, panelGap;  // or the tile's in UB, and the bytes to the second panel
    Table entry;                  // where views and reductions mix columns: what each value has

    template <class T>
    CATLASS_DEVICE Local<T> Buffer(uint32_t address, uint32_t lanes) const {
        return InUb<T>(setAddress + address, lanes);
    }
    template <class T>
    CATLASS_DEVICE Local<T> Resident(uint32_t panel, uint32_t lanes) const {
        return InUb<T>(resident + panel * panelGap, lanes);
    }
    CATLASS_DEVICE Window Whole() const {
        return {row, rows, col, cols, Padded(cols, laneAlignment)};
    }
    // The window whose first column and width are two words of the entry.
    CATLASS_DEVICE Window Part(uint32_t word, uint32_t alignment) const {
        uint32_t width = entry[word + 1];
        return {row, rows, entry[word], width, Padded(width, alignment)};
    }
    // Several tiles hold the same columns of a value that no column of C ties down. One writes it.
    CATLASS_DEVICE Window Once(Window window) const {
        window.cols = col == 0 ? window.cols : 0;
        return window;
    }
};

}  // namespace CatlassPy
