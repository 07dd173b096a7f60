// Copies between GM and UB, atomics, and scalar reads and writes.
#include "runtime/state.hpp"

namespace Standin {
namespace {

constexpr char copyCall[] = "DataCopyPad";

struct RowSpans {
    Span gm, ub;
    int64_t gmPitch, ubPitch, wholeBlocks;
};

RowSpans SpansOf(Core& core, void const* gm, Operand const& ub, Rows const& rows) {
    if (!rows.count || !rows.bytes)
        Fail("count", copyCall, "%u rows of %u bytes are no copy", rows.count, rows.bytes);
    int64_t wholeBlocks = (rows.bytes + blockBytes - 1) / blockBytes * blockBytes,
            more = rows.count - 1;
    int64_t gmPitch = int64_t(rows.bytes) + rows.gmGapBytes,
            ubPitch = wholeBlocks + rows.ubGapBlocks * blockBytes;
    return {InGm(gm, more * gmPitch + rows.bytes, copyCall),
            InUb(core, ub, more * ubPitch + rows.bytes, copyCall), gmPitch, ubPitch, wholeBlocks};
}

Span ScalarInUb(Operand const& ub, char const* call, Access::Kind kind) {
    Core& core = CurrentVector(call);
    int64_t bytes = BytesOf(ub.type, 1);
    Span span = InUb(core, ub, bytes, call, bytes);
    Touch(span, Issue(core, PIPE_S, call), kind);
    return span;
}

}  // namespace

void CopyIn(Operand const& ub, void const* gm, Rows const& rows) {
    Core& core = CurrentVector(copyCall);
    RowSpans spans = SpansOf(core, gm, ub, rows);
    Access access = Issue(core, PIPE_MTE2, copyCall);
    for (int64_t row = 0; row < rows.count; ++row) {
        Span from = spans.gm.Part(row * spans.gmPitch, rows.bytes),
             to = spans.ub.Part(row * spans.ubPitch, spans.wholeBlocks);
        Touch(from, access, Access::Read);
        Touch(to, access, Access::Write);
        // A row's last block is written whole.
        std::memset(to.Data(), poison, spans.wholeBlocks);
        std::memcpy(to.Data(), from.Data(), rows.bytes);
    }
}

void CopyOut(void* gm, Operand const& ub, Rows const& rows) {
    Core& core = CurrentVector(copyCall);
    RowSpans spans = SpansOf(core, gm, ub, rows);
    Access access = Issue(core, PIPE_MTE3, copyCall);
    for (int64_t row = 0; row < rows.count; ++row) {
        Span from = spans.ub.Part(row * spans.ubPitch, rows.bytes);
        Touch(from, access, Access::Read);
        StoreToGm(spans.gm.Part(row * spans.gmPitch, rows.bytes), access, ub.type, from.Data());
    }
}

void StoreToGm(Span const& span, Access const& access, Type type, uint8_t const* values) {
    Core const& core = *access.core;
    Touch(span, access, Access::Kind(Access::Write + int(core.atomic)));
    int64_t bytes = span.end - span.first;
    if (core.atomic == Fold::None) {
        std::memcpy(span.Data(), values, bytes);
        return;
    }
    if (type != core.atomicType)
        Fail("type", access.call, "it stores %s while the atomic mode is for %s", NameOf(type),
             NameOf(core.atomicType));
    for (int64_t i = 0; i < bytes / BytesOf(type, 1); ++i)
        Store(type, span.Data(), i,
              Folded(core.atomic, type, Load(type, span.Data(), i), Load(type, values, i)));
}

void SetAtomic(Fold fold, Type type) {
    Core& core = Current("SetAtomic");
    if (type > Type::BF16 && (type < Type::I8 || type > Type::I32))
        Fail("type", "SetAtomic", "atomics do not take %s", NameOf(type));
    core.atomic = fold;
    core.atomicType = type;
}

void RequireNoAtomic(char const* call) {
    if (Current(call).atomic != Fold::None)
        Fail("atomic left on", call, "the mode covers every later store, so call SetAtomicNone");
}

void ReadGmScalar(void* value, void const* gm, size_t bytes) {
    constexpr char const* call = "GlobalTensor::GetValue";
    Access access = Issue(Current(call), PIPE_S, call);
    Span span = InGm(gm, bytes, call);
    Touch(span, access, Access::Read);
    std::memcpy(value, span.Data(), bytes);
}

void ReadUbScalar(void* value, Operand const& ub) {
    std::memcpy(value, ScalarInUb(ub, "LocalTensor::GetValue", Access::Read).Data(),
                BytesOf(ub.type, 1));
}

void WriteUbScalar(Operand const& ub, void const* value) {
    std::memcpy(ScalarInUb(ub, "LocalTensor::SetValue", Access::Write).Data(), value,
                BytesOf(ub.type, 1));
}

}  // namespace Standin
