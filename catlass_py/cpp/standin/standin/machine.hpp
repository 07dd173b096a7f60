// What the headers ask of the runtime. Every call of a kernel ends in one of these functions,
// which know no templates, so that they are compiled only once.
#pragma once
#include "standin/numbers.hpp"

enum pipe_t { PIPE_S, PIPE_V, PIPE_M, PIPE_MTE1, PIPE_MTE2, PIPE_MTE3, PIPE_FIX, PIPE_ALL };

// The program that records a ComputeFn puts a class here, to learn the line of each call.
#ifndef STANDIN_COUNT
#define STANDIN_COUNT uint32_t
#endif

namespace Standin {

using Count = STANDIN_COUNT;

// Names the rule, the core and the call on stderr, and ends the program.
[[noreturn, gnu::format(printf, 3, 4)]] void Fail(char const* rule, char const* call,
                                                  char const* format, ...);

// Cores.

struct Chip {
    uint32_t cores, ubSize;
    bool isA2;
};
void Launch(Chip const& chip, uint32_t cores, uint64_t syncAddress, void (*kernel)(void const*),
            void const* params);
bool IsCube();
int64_t CubeIndex();
int64_t CubeCount();
int64_t SubBlockIndex();

// Order.

void Drain(pipe_t pipe);
void SetEvent(pipe_t from, pipe_t to, int id);
void WaitEvent(pipe_t from, pipe_t to, int id);
void SetCrossFlag(int mode, pipe_t pipe, int id);
void WaitCrossFlag(int mode, pipe_t pipe, int id);
void JoinCores(pipe_t pipe);

// What CATLASS's epilogue tells of itself.

// The accumulator stays in UB below `residentEnd`, and the nodes' buffers end at `end`.
void ClaimUb(uint32_t residentEnd, uint32_t end);

// The orderings that CATLASS's own nodes leave open, for the calls that follow.
enum class Gap {
    None,
    StoreOfALoad,  // Nothing holds back the next load, or the cube, until the store has read.
    RowCopies,     // No barrier follows the copies of a row broadcast.
};
void Tolerate(Gap gap);

// Operands.

// A view of UB, or a scalar if `scalar` is set.
struct Operand {
    Type type;
    int64_t address, bytes;
    void const* scalar;
};

struct Rows {
    uint32_t count, bytes, gmGapBytes, ubGapBlocks;
};
void CopyIn(Operand const& ub, void const* gm, Rows const& rows);
void CopyOut(void* gm, Operand const& ub, Rows const& rows);
void ReadGmScalar(void* value, void const* gm, size_t bytes);
void ReadUbScalar(void* value, Operand const& ub);
void WriteUbScalar(Operand const& ub, void const* value);

enum class Fold { None, Add, Max, Min };
void SetAtomic(Fold fold, Type type);
void RequireNoAtomic(char const* call);

// The vector unit.

// One row of the instruction table, for one chip.
struct Row {
    char const* name;
    unsigned types;  // A bit for each Type.
    uint32_t leastScratch[typeCount], leastLaneScratch[typeCount], countBytes, reserves;
    bool inPlace, readsDst, onlyMoves, onBits, countsBits, widensFloat16;
    bool isRough, falseForNan, dropsMinusZero;
};
struct CastRule {
    unsigned modes;  // A bit for each RoundMode.
    bool isScaled;
};
struct Sources {
    int count;
    Operand each[3];
};
using Meaning = double (*)(double, double, double);

void Lanewise(Row const& row, Meaning meaning, Operand const& dst, Sources const& sources,
              Operand const& scratch, uint32_t count);
void Compare(Row const& row, Meaning meaning, Operand const& mask, Sources const& sources,
             uint32_t count);
void Select(Row const& row, Operand const& dst, Operand const& mask, Sources const& sources,
            bool scalarMode, uint32_t count);
// `toWhole` is the row of a cast that keeps its type.
void Cast(CastRule rule, Row const& toWhole, Operand const& dst, Operand const& src,
          AscendC::RoundMode mode, uint32_t count);
void SetCastScale(double scale);

struct Repeats {
    int64_t count, dstStride, blockStride, srcStride;
};
void ReduceRepeats(char const* call, Fold fold, Operand const& dst, Operand const& src,
                   int64_t lanes, Repeats const& repeats);
void SpreadOverBlocks(Operand const& dst, Operand const& src, Repeats const& repeats);
void Gather(Operand const& dst, Operand const& src, Operand const& offsets, uint32_t base,
            uint32_t count);

// The cube.

// Index i lies i / group * groupStride + i % group elements along.
struct Axis {
    int64_t group, groupStride;

    int64_t operator()(int64_t i) const { return i / group * groupStride + i % group; }
};
struct Matrix {
    Type type;
    void* gm;    // Null for the accumulator in the vector cores' UB,
    int64_t ub;  // where it starts at this byte.
    Axis rowAxis, columnAxis;
    int64_t firstRow, firstColumn, rows, columns;
};
struct Product {
    Matrix a, b, c;
    uint32_t m, n, k;
    bool hf32;
    uint32_t residentBytes;
    Matrix const *scaleA, *scaleB;
};
void Multiply(Product const& product);

}  // namespace Standin
