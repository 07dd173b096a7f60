// Runs the cores as threads, one at a time and in a fixed order. Each runs until it must wait, so
// a cube core gets as far ahead of its vector cores as the flags let it.
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "runtime/state.hpp"

namespace Standin {
namespace {

constexpr uint32_t mostCores = 1024;

std::mutex baton;
thread_local std::unique_lock<std::mutex>* held;

[[noreturn]] void FailAsStuck(Core& core) {
    device.current = &core;
    if (core.waitsFor < 0)
        Fail("deadlock", core.waitsIn, "another %s core never arrives", core.Kind());
    bool othersAreDone = core.IsCube() ? Partner(core, 1).isDone || Partner(core, 2).isDone
                                       : Partner(core, 0).isDone;
    if (othersAreDone)
        Fail("flag never set", core.waitsIn, "its partner has ended without setting flag %d",
             core.waitsFor);
    Fail("deadlock", core.waitsIn, "it waits for flag %d, and its partner waits too",
         core.waitsFor);
}

void PassTheBaton() {
    Core* stuck = nullptr;
    for (Core& core : device.cores) {
        if (core.isDone) continue;
        if (!core.waitsIn) {
            device.current = &core;
            return core.turn.notify_one();
        }
        // A core at a barrier is most often held up by one that waits for a flag.
        if (!stuck || (stuck->waitsFor < 0 && core.waitsFor >= 0)) stuck = &core;
    }
    if (stuck) FailAsStuck(*stuck);
    device.current = nullptr;
}

void AwaitTheBaton(Core& core) {
    while (device.current != &core) core.turn.wait(*held);
}

void RunCore(Core* core, void (*kernel)(void const*), void const* params) {
    std::unique_lock<std::mutex> lock(baton);
    held = &lock;
    AwaitTheBaton(*core);
    kernel(params);
    RequireNoAtomic("the end of the kernel");
    core->isDone = true;
    PassTheBaton();
}

}  // namespace

void Fail(char const* rule, char const* call, char const* format, ...) {
    std::fflush(stdout);
    std::fprintf(stderr, "stand-in: [%s] on ", rule);
    if (Core const* core = device.current) {
        std::fprintf(stderr, "%s core %d", core->Kind(), core->Index());
    } else {
        std::fputs("the host", stderr);
    }
    std::fprintf(stderr, ", in %s: ", call);
    va_list figures;
    va_start(figures, format);
    std::vfprintf(stderr, format, figures);
    va_end(figures);
    std::fputs(".\n", stderr);
    std::_Exit(EXIT_FAILURE);
}

void Launch(Chip const& chip, uint32_t cores, uint64_t syncAddress, void (*kernel)(void const*),
            void const* params) {
    if (!device.isSet) Fail("host", "a launch", "aclrtSetDevice has not been called");
    if (cores < 1 || cores > mostCores)
        Fail("host", "a launch", "the stand-in runs 1 to %u cube cores, not %u", mostCores, cores);
    device.chip = chip;
    device.syncAddress = syncAddress;
    device.isBusy = true;
    device.cores = std::vector<Core>(3 * cores);
    std::vector<std::thread> threads;
    {
        std::lock_guard<std::mutex> lock(baton);
        for (Core& core : device.cores) {
            core.number = threads.size();
            core.ub.name = "UB";
            if (!core.IsCube()) core.ub.bytes.assign(chip.ubSize, poison);
            threads.emplace_back(RunCore, &core, kernel, params);
        }
        PassTheBaton();
    }
    for (std::thread& thread : threads) thread.join();
    for (Core& core : device.cores) {
        device.current = &core;
        RequireNoFlagsLeft(core);
    }
    device.current = nullptr;
    // The next launch follows all of this one.
    for (auto& [address, buffer] : device.buffers) buffer.history.clear();
}

Core& Current(char const* call) {
    if (!device.current) Fail("core", call, "this runs only inside a kernel");
    return *device.current;
}

Core& CurrentVector(char const* call) {
    if (Current(call).IsCube()) Fail("core", call, "this runs only on a vector core");
    return *device.current;
}

Core& Partner(Core const& core, int which) { return device.cores[core.number / 3 * 3 + which]; }

void Sleep(char const* call, int flag) {
    Core& core = Current(call);
    core.waitsIn = call;
    core.waitsFor = flag;
    PassTheBaton();
    AwaitTheBaton(core);
}

void Wake(Core& core) { core.waitsIn = nullptr; }

bool IsCube() { return Current("GetBlockIdx").IsCube(); }
int64_t CubeIndex() { return Current("GetBlockIdx").number / 3; }
int64_t CubeCount() { return device.cores.size() / 3; }
int64_t SubBlockIndex() { return Current("GetSubBlockIdx").number % 3 == 2; }

void Tolerate(Gap gap) { Current("a node").gap = gap; }

void ClaimUb(uint32_t residentEnd, uint32_t end) {
    if (end > device.chip.ubSize)
        Fail("UB bounds", "BlockEpilogue", "the nodes' buffers end at byte %u of %u", end,
             device.chip.ubSize);
    Core& core = Current("BlockEpilogue");
    core.residentEnd = residentEnd;
    core.claimedEnd = end;
}

}  // namespace Standin
