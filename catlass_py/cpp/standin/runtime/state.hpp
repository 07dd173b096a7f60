// The state of the device, which the parts of the runtime share.
//
// Every call takes effect at once. What a device could reorder is found by bookkeeping: each pipe
// counts its calls, and learns of other pipes' counts only through barriers, events and flags. Two
// accesses that conflict are a fault unless the later one knows of the earlier. So a verdict does
// not depend on the order in which the cores happen to run.
#pragma once
#include <cmath>
#include <condition_variable>
#include <cstring>
#include <map>
#include <vector>

#include "standin/machine.hpp"

namespace Standin {

constexpr uint8_t poison = 0xff;  // A NaN in every float type that has one.
constexpr int64_t blockBytes = 32, repeatBytes = 256;
constexpr int freeIds = 8;

struct Core;

// For each pipe of each core, how many of its calls are known to be complete.
using Clock = std::map<int, uint64_t>;

struct Access {
    enum Kind { Read, Write, AtomicAdd, AtomicMax, AtomicMin } kind;
    Core* core;
    pipe_t pipe;
    uint64_t number;
    char const* call;
    Gap gap;
};

// By its first byte, each stretch of a memory with the accesses that later ones could conflict
// with.
using History = std::map<int64_t, std::vector<Access>>;

struct Memory {
    char const* name;
    std::vector<uint8_t> bytes;
    History history;
};

struct Core {
    int number;  // Three to a cube core, which comes first.
    Memory ub;
    struct {
        uint64_t issued = 0;
        Clock known;
    } pipes[PIPE_ALL];
    std::map<int, Clock> events;
    std::vector<Clock> flags[2][freeIds];  // A cube core keeps its two senders apart.
    bool isAtBarrier = false;

    Fold atomic = Fold::None;
    Type atomicType = Type::F32;
    double castScale = NAN;
    uint32_t residentEnd = 0, claimedEnd = 0;
    Gap gap = Gap::None;

    std::condition_variable turn;
    char const* waitsIn = nullptr;
    int waitsFor = 0;  // The id of a flag, or -1 at a barrier.
    bool isDone = false;

    bool IsCube() const { return number % 3 == 0; }
    int Index() const { return IsCube() ? number / 3 : number / 3 * 2 + number % 3 - 1; }
    char const* Kind() const { return IsCube() ? "cube" : "vector"; }
};

struct Device {
    std::map<uintptr_t, Memory> buffers;
    bool isInitialised = false, isSet = false, isBusy = false;

    // Of the launch that is running.
    Chip chip{};
    uint64_t syncAddress = 0;
    std::vector<Core> cores;
    Core* current = nullptr;
    struct {
        int64_t arrived = 0;
        Clock gathering;
    } barriers[2];
};
inline Device device;

// cores.cpp
Core& Current(char const* call);
Core& CurrentVector(char const* call);
// The partners of a core: 0 is its cube core, and 1 and 2 are the vector cores.
Core& Partner(Core const& core, int which);
// Lets the other cores run, until one of them calls Wake on this one.
void Sleep(char const* call, int flag);
void Wake(Core& core);

// flags.cpp
char const* NameOf(pipe_t pipe);
Access Issue(Core& core, pipe_t pipe, char const* call);
bool Follows(Access const& later, Access const& earlier);
void RequireNoFlagsLeft(Core& core);

// memory.cpp
struct Span {
    Memory* memory;
    int64_t first, end;

    uint8_t* Data() const { return memory->bytes.data() + first; }
    Span Part(int64_t offset, int64_t bytes) const {
        return {memory, first + offset, first + offset + bytes};
    }
};
Span InGm(void const* pointer, int64_t bytes, char const* call);
Span InUb(Core& core, Operand const& view, int64_t bytes, char const* call,
          int64_t alignment = blockBytes);
void Touch(Span const& span, Access access, Access::Kind kind);

// copies.cpp
void StoreToGm(Span const& span, Access const& access, Type type, uint8_t const* values);

// numbers.cpp
char const* NameOf(Type type);
bool IsInteger(Type type);
int64_t BytesOf(Type type, int64_t count);
double ToWhole(double x, AscendC::RoundMode mode);
double Rounded(Type type, double x, AscendC::RoundMode mode);
double RoundedToBits(double x, int mantissa);
double Folded(Fold fold, Type type, double a, double b);

}  // namespace Standin
