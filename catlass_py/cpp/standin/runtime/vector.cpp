// The vector instructions, each held to its rules.
#include <algorithm>

#include "runtime/state.hpp"

namespace Standin {
namespace {

constexpr int64_t mostRepeats = 255;

// An operand's lanes. A scalar is the same in all of them.
struct Lanes {
    Type type;
    uint8_t const* data;
    int64_t step;

    double operator[](int64_t lane) const { return Load(type, data, lane * step); }
    void CopyTo(uint8_t* dst, int64_t lane) const {
        int64_t size = BytesOf(type, 1);
        std::memmove(dst + lane * size, data + lane * step * size, size);
    }
};

bool Overlap(Span const& a, Span const& b) {
    return std::max(a.first, b.first) < std::min(a.end, b.end);
}

// One call of the vector unit. Name the sources first, and then the destination.
class VectorCall {
   public:
    explicit VectorCall(char const* name)
        : name_(name), core_(CurrentVector(name)), access_(Issue(core_, PIPE_V, name)) {}

    void RequireType(bool holds, Type type) const {
        if (!holds) Fail("type", name_, "on this chip it does not take %s", NameOf(type));
    }
    void RequireRepeats(int64_t count) const {
        if (count < 0 || count > mostRepeats)
            Fail("repeats", name_, "%lld repeats are more than 255", (long long)count);
    }
    void Obey(Row const& row, Type type, uint32_t count) const {
        RequireType(row.types >> int(type) & 1, type);
        if (BytesOf(type, count) % row.countBytes)
            Fail("count", name_, "%u lanes of %s fill no multiple of %u bytes", count, NameOf(type),
                 row.countBytes);
    }

    Span Locate(Operand const& view, int64_t bytes) const {
        return InUb(core_, view, bytes, name_);
    }

    void Read(Span span, bool mayBeDst) {
        // Lanes that run past the accumulator in UB are dead, whatever lies there.
        if (span.first < core_.residentEnd)
            span.end = std::min<int64_t>(span.end, core_.residentEnd);
        Touch(span, access_, Access::Read);
        sources_.push_back({span, mayBeDst});
    }
    Lanes Read(Operand const& source, int64_t count, bool mayBeDst) {
        if (source.scalar) return {source.type, static_cast<uint8_t const*>(source.scalar), 0};
        Span span = Locate(source, BytesOf(source.type, count));
        Read(span, mayBeDst);
        return {source.type, span.Data(), 1};
    }

    uint8_t* Write(Span const& span) {
        for (auto const& [source, mayBeDst] : sources_) {
            if (!Overlap(source, span) || (mayBeDst && source.first == span.first)) continue;
            Fail("overlap", name_, "it writes UB from byte %lld, over a source from byte %lld, %s",
                 (long long)span.first, (long long)source.first,
                 mayBeDst ? "and only an exact overlap is allowed" : "and may not run in place");
        }
        Touch(span, access_, Access::Write);
        written_ = span;
        return span.Data();
    }
    uint8_t* Write(Operand const& dst, int64_t count) {
        return Write(Locate(dst, BytesOf(dst.type, count)));
    }

    void AllowAnyOverlap() { sources_.clear(); }

    void UseScratch(Row const& row, Type type, Operand const& scratch, int64_t count) {
        long long least =
            std::max<int64_t>(row.leastScratch[int(type)], count * row.leastLaneScratch[int(type)]);
        if (scratch.bytes < least)
            Fail("scratch", name_,
                 "it needs %lld bytes of scratch and has %lld. A CATLASS kernel leaves no UB to "
                 "take it from",
                 least, (long long)scratch.bytes);
        if (scratch.bytes) Spoil(Locate(scratch, scratch.bytes), "scratch");
    }
    void UseReserved(Row const& row) {
        if (row.reserves)
            Spoil({&core_.ub, device.chip.ubSize - row.reserves, device.chip.ubSize},
                  "reserved UB");
    }

   private:
    struct Source {
        Span span;
        bool mayBeDst;
    };

    void Spoil(Span const& span, char const* rule) {
        bool isTaken = span.first < core_.claimedEnd || Overlap(span, written_);
        for (Source const& source : sources_) isTaken |= Overlap(span, source.span);
        if (isTaken)
            Fail(rule, name_,
                 "it works in UB from byte %lld on, where an operand or a node's buffer lies",
                 (long long)span.first);
        Touch(span, access_, Access::Write);
        std::memset(span.Data(), poison, span.end - span.first);
    }

    char const* name_;
    Core& core_;
    Access access_;
    std::vector<Source> sources_;
    Span written_{};
};

Type IntegerLike(Type type) {
    return BitsOf(type) == 32 ? Type::I32 : BitsOf(type) == 16 ? Type::I16 : Type::I8;
}

bool MovesAcrossLanes(Type type) {
    return type <= Type::BF16 || type == Type::I16 || type == Type::I32 ||
           (type == Type::I8 && !device.chip.isA2);
}

}  // namespace

void Lanewise(Row const& row, Meaning meaning, Operand const& dst, Sources const& sources,
              Operand const& scratch, uint32_t count) {
    VectorCall call(row.name);
    call.Obey(row, dst.type, count);
    Lanes lanes[3] = {};
    int given = 0;
    for (; given < sources.count; ++given) {
        Operand const& source = sources.each[given];
        bool widens = row.widensFloat16 && source.type == Type::F16 && dst.type == Type::F32;
        call.RequireType(source.type == dst.type || widens, source.type);
        lanes[given] = call.Read(source, count, row.inPlace && !widens);
    }
    if (row.readsDst) lanes[given++] = call.Read(dst, count, true);
    if (row.countsBits && (lanes[1][0] < 0 || lanes[1][0] > BitsOf(dst.type)))
        Fail("shift", row.name, "%s cannot be shifted by %g bits", NameOf(dst.type), lanes[1][0]);
    uint8_t* out = call.Write(dst, count);
    call.UseScratch(row, dst.type, scratch, count);

    if (row.onlyMoves) {
        for (uint32_t i = 0; i < count; ++i) lanes[0].CopyTo(out, i);
        return;
    }
    Type type = dst.type;
    if (row.onBits) type = lanes[0].type = IntegerLike(type);
    double error = row.isRough ? 1 + 0x1p-9 : 1;
    for (uint32_t i = 0; i < count; ++i)
        Store(
            type, out, i,
            error * meaning(lanes[0][i], given > 1 ? lanes[1][i] : 0, given > 2 ? lanes[2][i] : 0));
}

void Compare(Row const& row, Meaning meaning, Operand const& mask, Sources const& sources,
             uint32_t count) {
    VectorCall call(row.name);
    call.Obey(row, sources.each[0].type, count);
    Lanes a = call.Read(sources.each[0], count, row.inPlace),
          b = call.Read(sources.each[1], count, row.inPlace);
    uint8_t* bits = call.Write(mask, count / 8);
    std::memset(bits, 0, count / 8);
    for (uint32_t i = 0; i < count; ++i)
        if (meaning(a[i], b[i], 0) && !(row.falseForNan && std::isunordered(a[i], b[i])))
            bits[i / 8] |= 1 << i % 8;
}

void Select(Row const& row, Operand const& dst, Operand const& mask, Sources const& sources,
            bool scalarMode, uint32_t count) {
    VectorCall call(row.name);
    call.Obey(row, dst.type, count);
    if (scalarMode != bool(sources.each[1].scalar))
        Fail("select mode", row.name, "the mode disagrees with the second source");
    uint8_t const* bits = call.Read(mask, (count + 7) / 8, false).data;
    Lanes set = call.Read(sources.each[0], count, row.inPlace),
          clear = call.Read(sources.each[1], count, row.inPlace);
    uint8_t* out = call.Write(dst, count);
    call.UseReserved(row);
    for (uint32_t i = 0; i < count; ++i) (bits[i / 8] >> i % 8 & 1 ? set : clear).CopyTo(out, i);
}

void SetCastScale(double scale) { Current("SetDeqScale").castScale = scale; }

void Cast(CastRule rule, Row const& toWhole, Operand const& dst, Operand const& src,
          AscendC::RoundMode mode, uint32_t count) {
    VectorCall call("Cast");
    if (!(rule.modes >> int(mode) & 1))
        Fail(rule.modes ? "round mode" : "type", "Cast", "this chip has no such cast from %s to %s",
             NameOf(src.type), NameOf(dst.type));
    double scale = rule.isScaled ? device.current->castScale : 1;
    if (std::isnan(scale))
        Fail("scale", "Cast", "it multiplies by a scale that SetDeqScale has not set");
    if (rule.isScaled) mode = AscendC::RoundMode::CAST_RINT;
    Lanes from = call.Read(src, count, BitsOf(dst.type) <= BitsOf(src.type));
    uint8_t* out = call.Write(dst, count);
    double zero = toWhole.dropsMinusZero ? 0.0 : -0.0;
    for (uint32_t i = 0; i < count; ++i)
        Store(dst.type, out, i,
              src.type == dst.type ? ToWhole(from[i], mode) + zero
                                   : Rounded(dst.type, from[i] * scale, mode));
}

void ReduceRepeats(char const* name, Fold fold, Operand const& dst, Operand const& src,
                   int64_t lanes, Repeats const& repeats) {
    VectorCall call(name);
    Type type = src.type;
    // A sum of int16_t would need a wider destination.
    bool integer = type == Type::I32 || (type == Type::I16 && fold != Fold::Add);
    call.RequireType(type <= Type::F16 || (integer && !device.chip.isA2), type);
    call.RequireRepeats(repeats.count);
    int64_t size = BytesOf(type, 1), perBlock = blockBytes / size;
    if (lanes < 1 || lanes * size > repeatBytes)
        Fail("count", name, "a repeat has 1 to %d lanes, not %lld", int(repeatBytes / size),
             (long long)lanes);
    if (repeats.dstStride < 0 || repeats.blockStride < 0 || repeats.srcStride < 0)
        Fail("count", name, "a stride is negative");

    std::vector<double> results;
    for (int64_t repeat = 0; repeat < repeats.count; ++repeat) {
        double values[repeatBytes / 2];
        for (int64_t lane = 0; lane < lanes; lane += perBlock) {
            int64_t offset =
                (repeat * repeats.srcStride + lane / perBlock * repeats.blockStride) * blockBytes;
            int64_t live = std::min(perBlock, lanes - lane);
            Span block = call.Locate(src, offset + live * size).Part(offset, live * size);
            call.Read(block, true);
            for (int64_t i = 0; i < live; ++i) values[lane + i] = Load(type, block.Data(), i);
        }
        // Neighbours are folded in pairs, and each sum is rounded.
        for (int64_t step = 1; step < lanes; step *= 2)
            for (int64_t i = 0; i + step < lanes; i += 2 * step)
                values[i] = Folded(fold, type, values[i], values[i + step]);
        results.push_back(values[0]);
    }
    if (dst.address == src.address) call.AllowAnyOverlap();
    if (results.empty()) return;
    int64_t pitch = repeats.dstStride * size;
    Span all = call.Locate(dst, (repeats.count - 1) * pitch + size);
    for (int64_t repeat = 0; repeat < repeats.count; ++repeat)
        Store(type, call.Write(all.Part(repeat * pitch, size)), 0, results[repeat]);
}

void SpreadOverBlocks(Operand const& dst, Operand const& src, Repeats const& repeats) {
    VectorCall call("Brcb");
    call.RequireType(MovesAcrossLanes(src.type), src.type);
    call.RequireRepeats(repeats.count);
    int64_t size = BytesOf(src.type, 1);
    uint8_t const* values = call.Read(src, 8 * repeats.count, false).data;
    for (int64_t i = 0; i < 8 * repeats.count; ++i) {
        int64_t offset = (i / 8 * repeats.dstStride + i % 8 * repeats.blockStride) * blockBytes;
        uint8_t* block = call.Write(call.Locate(dst, offset + blockBytes).Part(offset, blockBytes));
        for (int64_t at = 0; at < blockBytes; at += size)
            std::memcpy(block + at, values + i * size, size);
    }
}

void Gather(Operand const& dst, Operand const& src, Operand const& offsets, uint32_t base,
            uint32_t count) {
    VectorCall call("Gather");
    call.RequireType(MovesAcrossLanes(src.type), src.type);
    if (!count) return;
    int64_t size = BytesOf(src.type, 1), lowest = INT64_MAX, highest = 0;
    Lanes places = call.Read(offsets, count, false);
    for (uint32_t i = 0; i < count; ++i) {
        long long offset = places[i];
        if ((base + offset) % size)
            Fail("alignment", "Gather", "byte offset %lld is not that of an element",
                 base + offset);
        if (!device.chip.isA2 && size < 4 && offset >= size << 16)
            Fail("offset", "Gather", "%lld is too far for %s", offset, NameOf(src.type));
        lowest = std::min<int64_t>(lowest, base + offset);
        highest = std::max<int64_t>(highest, base + offset);
    }
    Span all = call.Locate(src, highest + size);
    call.Read(all.Part(lowest, highest + size - lowest), false);
    uint8_t* out = call.Write(dst, count);
    for (uint32_t i = 0; i < count; ++i)
        std::memcpy(out + i * size, all.Data() + base + int64_t(places[i]), size);
}

}  // namespace Standin
