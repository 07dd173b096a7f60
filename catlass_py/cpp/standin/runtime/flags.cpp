// Barriers, events and cross-core flags: the ways in which a pipe learns what is complete.
#include "runtime/state.hpp"

namespace Standin {
namespace {

constexpr size_t mostUnanswered = 15;
constexpr int secondVectorCore = 16;

int KeyOf(Core const& core, pipe_t pipe) { return core.number * PIPE_ALL + pipe; }

void Learn(Clock& clock, Clock const& news) {
    for (auto [key, count] : news) {
        uint64_t& known = clock[key];
        if (known < count) known = count;
    }
}

// What is complete once a pipe has run dry. The scalar unit issues every call, so each pipe also
// knows what that has waited for.
Clock SignalOf(Core& core, pipe_t pipe) {
    Clock signal = core.pipes[PIPE_S].known;
    for (int each = 0; each < PIPE_ALL; ++each) {
        if (pipe != each && pipe != PIPE_ALL) continue;
        Learn(signal, core.pipes[each].known);
        signal[KeyOf(core, pipe_t(each))] = core.pipes[each].issued;
    }
    return signal;
}

void Receive(Core& core, pipe_t pipe, Clock const& signal) {
    Learn(core.pipes[pipe == PIPE_ALL ? PIPE_S : pipe].known, signal);
}

int EventKey(char const* call, pipe_t from, pipe_t to, int id) {
    if (id < 0 || id >= freeIds) Fail("flag id", call, "an event's id is 0 to 7, not %d", id);
    return (from * PIPE_ALL + to) * freeIds + id;
}

void RequireSyncAddress(char const* call) {
    if (device.chip.isA2 && !device.syncAddress)
        Fail("sync address", call,
             "on A2, pass the address from aclrtGetHardwareSyncAddr to the launch");
}

// The vector cores, from `first` to before `end`, whose link with the cube a flag uses.
struct Links {
    int first, end;
};
Links LinksOf(Core const& core, char const* call, int mode, int id) {
    RequireSyncAddress(call);
    if (mode != 0x2 && (mode != 0x4 || device.chip.isA2))
        Fail("flag mode", call, "the modes are 0x2, and 0x4 beyond A2, not 0x%x", mode);
    bool isSecond = core.IsCube() && mode == 0x4 && id >= secondVectorCore;
    if (id - isSecond * secondVectorCore >= freeIds) Fail("flag id", call, "id %d is not free", id);
    if (core.IsCube() && mode == 0x2) return {0, 2};
    int link = core.IsCube() ? isSecond : core.number % 3 - 1;
    return {link, link + 1};
}

}  // namespace

char const* NameOf(pipe_t pipe) {
    constexpr char const* names[] = {"S", "V", "M", "MTE1", "MTE2", "MTE3", "FIX", "ALL"};
    return names[pipe];
}

Access Issue(Core& core, pipe_t pipe, char const* call) {
    return {Access::Read, &core, pipe, ++core.pipes[pipe].issued, call, core.gap};
}

bool Follows(Access const& later, Access const& earlier) {
    Core& core = *later.core;
    // Only the vector pipe lets its own calls overlap.
    if (&core == earlier.core && later.pipe == earlier.pipe &&
        (later.pipe != PIPE_V || later.number == earlier.number || earlier.gap == Gap::RowCopies))
        return true;
    for (pipe_t pipe : {later.pipe, PIPE_S}) {
        Clock const& known = core.pipes[pipe].known;
        auto found = known.find(KeyOf(*earlier.core, earlier.pipe));
        if (found != known.end() && found->second >= earlier.number) return true;
    }
    return false;
}

void Drain(pipe_t pipe) {
    Core& core = Current("PipeBarrier");
    if (pipe == PIPE_ALL) return Receive(core, pipe, SignalOf(core, pipe));
    core.pipes[pipe].known[KeyOf(core, pipe)] = core.pipes[pipe].issued;
}

void SetEvent(pipe_t from, pipe_t to, int id) {
    Core& core = Current("SetFlag");
    if (!core.events.emplace(EventKey("SetFlag", from, to, id), SignalOf(core, from)).second)
        Fail("flag set twice", "SetFlag", "%s_%s %d has not been waited for since it was last set",
             NameOf(from), NameOf(to), id);
}

void WaitEvent(pipe_t from, pipe_t to, int id) {
    Core& core = Current("WaitFlag");
    auto event = core.events.find(EventKey("WaitFlag", from, to, id));
    if (event == core.events.end())
        Fail("flag never set", "WaitFlag", "%s_%s %d is not set", NameOf(from), NameOf(to), id);
    Receive(core, to, event->second);
    core.events.erase(event);
}

void SetCrossFlag(int mode, pipe_t pipe, int id) {
    constexpr char const* call = "CrossCoreSetFlag";
    Core& core = Current(call);
    Links links = LinksOf(core, call, mode, id);
    for (int link = links.first; link < links.end; ++link) {
        Core& target = Partner(core, core.IsCube() ? 1 + link : 0);
        std::vector<Clock>& queue = target.flags[link][id % secondVectorCore];
        if (queue.size() == mostUnanswered)
            Fail("flag overflow", call,
                 "flag %d can be set more than %zu times unanswered, which freezes a chip", id,
                 mostUnanswered);
        queue.push_back(SignalOf(core, pipe));
        Wake(target);
    }
}

void WaitCrossFlag(int mode, pipe_t pipe, int id) {
    constexpr char const* call = "CrossCoreWaitFlag";
    Core& core = Current(call);
    Links links = LinksOf(core, call, mode, id);
    for (int link = links.first; link < links.end; ++link) {
        std::vector<Clock>& queue = core.flags[link][id % secondVectorCore];
        while (queue.empty()) Sleep(call, id);
        Receive(core, pipe, queue.front());
        queue.erase(queue.begin());
    }
}

void JoinCores(pipe_t pipe) {
    constexpr char const* call = "CrossCoreBarrier";
    Core& core = Current(call);
    RequireSyncAddress(call);
    if (CubeCount() > device.chip.cores)
        Fail("deadlock", call, "%d blocks cannot all be resident on %u cube cores",
             int(CubeCount()), device.chip.cores);
    auto& barrier = device.barriers[core.IsCube()];
    Learn(barrier.gathering, SignalOf(core, pipe));
    core.isAtBarrier = true;
    if (++barrier.arrived == CubeCount() * (core.IsCube() ? 1 : 2)) {
        for (Core& each : device.cores) {
            if (each.IsCube() != core.IsCube()) continue;
            Receive(each, PIPE_S, barrier.gathering);
            each.isAtBarrier = false;
            Wake(each);
        }
        barrier = {};
    }
    while (core.isAtBarrier) Sleep(call, -1);
}

void RequireNoFlagsLeft(Core& core) {
    constexpr char const* call = "the end of the kernel";
    for (auto const& [key, signal] : core.events)
        Fail("flag left over", call, "%s_%s %d is still set",
             NameOf(pipe_t(key / freeIds / PIPE_ALL)), NameOf(pipe_t(key / freeIds % PIPE_ALL)),
             key % freeIds);
    for (auto const& link : core.flags)
        for (int id = 0; id < freeIds; ++id)
            if (!link[id].empty())
                Fail("flag left over", call, "it never waited for cross-core flag %d", id);
}

}  // namespace Standin
