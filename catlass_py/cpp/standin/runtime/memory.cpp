// Bounds, alignment, and conflicts between accesses.
#include <algorithm>

#include "runtime/state.hpp"

namespace Standin {
namespace {

// The stretch that starts at `at`, after cutting the one that held that byte.
History::iterator CutAt(History& history, int64_t at) {
    if (history.empty()) history[0] = {};
    auto holder = std::prev(history.upper_bound(at));
    if (holder->first == at) return holder;
    return history.emplace_hint(std::next(holder), at, holder->second);
}

char const* VerbOf(Access const& access) {
    return access.kind == Access::Read ? "reads" : "writes";
}

void CheckOrder(Memory const& memory, long long at, Access const& later, Access const& earlier) {
    if (later.kind == earlier.kind && later.kind != Access::Write) return;
    Core const& other = *earlier.core;
    bool sameCore = later.core == &other;
    if (later.pipe == PIPE_S && !sameCore && &memory != &later.core->ub)
        Fail("stale cache", later.call,
             "a scalar read does not see what %s core %d wrote to byte %lld of %s", other.Kind(),
             other.Index(), at, memory.name);
    if (Follows(later, earlier)) return;
    if (earlier.gap == Gap::StoreOfALoad && earlier.kind == Access::Read && later.pipe != PIPE_V &&
        later.pipe != PIPE_S)
        return;
    char const* rule = !sameCore                    ? "no cross-core flag"
                       : later.pipe == earlier.pipe ? "no barrier"
                                                    : "no event";
    Fail(rule, later.call,
         "pipe %s %s byte %lld of %s, and nothing orders that with %s, which %s it in pipe %s of "
         "%s core %d",
         NameOf(later.pipe), VerbOf(later), at, memory.name, earlier.call, VerbOf(earlier),
         NameOf(earlier.pipe), other.Kind(), other.Index());
}

// Of a pipe's like accesses, whatever follows the last follows them all.
void Remember(std::vector<Access>& accesses, Access const& access) {
    for (Access& each : accesses) {
        if (each.core == access.core && each.pipe == access.pipe && each.kind == access.kind &&
            each.gap == access.gap) {
            each = access;
            return;
        }
    }
    accesses.push_back(access);
}

}  // namespace

Span InGm(void const* pointer, int64_t bytes, char const* call) {
    auto address = reinterpret_cast<uintptr_t>(pointer);
    auto next = device.buffers.upper_bound(address);
    if (next == device.buffers.begin())
        Fail("GM bounds", call, "the address lies in no buffer from aclrtMalloc");
    auto& [start, memory] = *std::prev(next);
    long long first = address - start, size = memory.bytes.size();
    if (first + bytes > size)
        Fail("GM bounds", call,
             "bytes %lld to %lld lie outside the nearest buffer from aclrtMalloc, which has %lld",
             first, first + bytes, size);
    return {&memory, first, first + bytes};
}

Span InUb(Core& core, Operand const& view, int64_t bytes, char const* call, int64_t alignment) {
    long long first = view.address, end = std::min<int64_t>(first + view.bytes, device.chip.ubSize);
    if (first + bytes > end)
        Fail("UB bounds", call, "bytes %lld to %lld pass the end of their tensor or of UB, at %lld",
             first, first + bytes, end);
    if (first % alignment)
        Fail("alignment", call, "an operand starts at byte %lld of UB, which is no multiple of %d",
             first, int(alignment));
    return {&core.ub, first, first + bytes};
}

void Touch(Span const& span, Access access, Access::Kind kind) {
    if (span.first >= span.end) return;
    access.kind = kind;
    History& history = span.memory->history;
    auto first = CutAt(history, span.first), last = CutAt(history, span.end);
    for (auto each = first; each != last; ++each) {
        for (Access const& earlier : each->second)
            CheckOrder(*span.memory, each->first, access, earlier);
        // A scalar read is complete before the next call is issued.
        if (kind != Access::Write && access.pipe != PIPE_S) Remember(each->second, access);
    }
    if (kind != Access::Write) return;
    history.erase(std::next(first), last);
    first->second.assign(1, access);
}

}  // namespace Standin
