// Takes the place of the stand-in's runtime: a ComputeFn's calls are written down, and not run.
#pragma once
#include <cstring>
#include <initializer_list>
#include <limits>
#include <utility>

namespace Recorder {

inline char const* file = "";
inline int line = 0;

// A count is made where the user's code makes the call, and so learns that place.
struct Count {
    Count(uint32_t lanes, char const* inFile = __builtin_FILE(), int atLine = __builtin_LINE())
        : value(lanes) {
        file = inFile;
        line = atLine;
    }
    operator uint32_t() const { return value; }

    uint32_t value;
};

}  // namespace Recorder

#define STANDIN_COUNT ::Recorder::Count
#include "standin/numbers.hpp"

// A record in double shows scalars before they are rounded. No op runs on the type that it borrows.
template <>
constexpr Standin::Type Standin::TypeOf<double>() {
    return Type::U64;
}

#include "catlass/catlass.hpp"
#include "catlass/gemm_coord.hpp"
#include "catlass/matrix_coord.hpp"
#include "tla/layout.hpp"

namespace Standin {
char const* NameOf(Type type);
}

namespace Recorder {

using Child::answers;
using Standin::Operand;

constexpr uint32_t bufferPitch = 1 << 22;
constexpr size_t mostFields = 32, mostNamedInputs = 16;

inline void Write(Operand const& x) {
    fprintf(answers, " %s", Standin::NameOf(x.type));
    if (!x.scalar) {
        fprintf(answers, "@%lld", static_cast<long long>(x.address));
    } else if (x.type == Standin::typeOf<double>) {
        fprintf(answers, "=%a", *static_cast<double const*>(x.scalar));
    } else {
        fprintf(answers, "=%a", Standin::Load(x.type, x.scalar));
    }
}

inline void Step(char const* name, int mode, std::initializer_list<Operand> buffers,
                 Standin::Sources const& sources, uint32_t count) {
    fprintf(answers, "step\t%s %d %u", name, mode, count);
    for (Operand const& each : buffers) Write(each);
    for (int i = 0; i < sources.count; ++i) Write(sources.each[i]);
    fprintf(answers, "\t%d\t%s\n", line, file);
}

[[noreturn]] inline void Forbidden(char const* call) {
    fprintf(answers, "forbidden\t%s\n", call);
    exit(0);
}

// Fills a field of any numeric type with the next number of the question.
template <class T>
struct Number {
    template <class F, class = std::enable_if_t<std::is_arithmetic_v<F> || std::is_same_v<F, T> ||
                                                std::is_same_v<F, half>>>
    operator F() const {
        double value = 0;
        if (scanf("%la", &value) != 1) exit(1);
        char const* name = std::is_same_v<F, T>        ? "T"
                           : std::is_same_v<F, bool>   ? "bool"
                           : std::is_same_v<F, double> ? "double"
                                                       : Standin::NameOf(Standin::typeOf<F>);
        bool fits = true;
        if constexpr (std::is_integral_v<F>) {
            using Limits = std::numeric_limits<F>;
            fits = value >= Limits::min() && value <= Limits::max() && double(F(value)) == value;
        }
        fprintf(answers, "%s\t%s\n", fits ? "field" : "unfit", name);
        if (!fits) exit(0);
        return F(value);
    }
};
struct Anything {
    template <class F, class = std::enable_if_t<!std::is_empty_v<F>>>
    operator F() const;
};

template <class T, size_t>
using Each = T;

template <class Op, class... Fields>
constexpr auto Holds(int) -> decltype(Op{Fields{}...}, true) {
    return true;
}
template <class Op, class... Fields>
constexpr bool Holds(...) {
    return false;
}
template <class Op, class T, class... Last, size_t... I>
constexpr bool HoldsNumbers(std::index_sequence<I...>) {
    return Holds<Op, Each<Number<T>, I>..., Last...>(0);
}
template <class Op, class T, size_t N = mostFields>
constexpr size_t FieldCount() {
    if constexpr (N == 0 || HoldsNumbers<Op, T>(std::make_index_sequence<N>{})) {
        return N;
    } else {
        return FieldCount<Op, T, N - 1>();
    }
}

template <class Op, class T, size_t... I>
constexpr bool Takes(std::index_sequence<I...>) {
    using Buffer = AscendC::LocalTensor<T>;
    return std::is_invocable_v<Op&, Buffer&, uint32_t, Each<Buffer const&, I>...>;
}

template <class Op, class T, size_t... N>
void WriteInputCounts(std::index_sequence<N...>) {
    (fprintf(answers, "%d", Takes<Op, T>(std::make_index_sequence<N>{})), ...);
}

// Whether it is an aggregate of numbers, how many, and for each input count whether it takes that.
template <template <class> class Op, class T>
void Describe() {
    constexpr size_t fields = FieldCount<Op<T>, T>();
    bool isPlain = std::is_aggregate_v<Op<T>> &&
                   !HoldsNumbers<Op<T>, T, Anything>(std::make_index_sequence<fields>{});
    fprintf(answers, "%d %zu ", isPlain, fields);
    WriteInputCounts<Op<T>, T>(std::make_index_sequence<mostNamedInputs + 2>{});
}

template <class Op, class T, size_t... F, size_t... I>
void Call(uint32_t length, std::index_sequence<F...>, std::index_sequence<I...>) {
    using Buffer = AscendC::LocalTensor<T>;
    auto position = AscendC::TPosition::VECCALC;
    Op op{Each<Number<T>, F>{}...};
    // A second call shows whether it keeps state.
    for (int call = 0; call < 2; ++call) {
        Buffer dst(position, bufferPitch, length);
        fputs("call\n", answers);
        op(dst, length,
           static_cast<Buffer const&>(Buffer(position, (I + 2) * bufferPitch, length))...);
    }
}

// The question is a type's name, compute_length and the scalars.
template <template <class> class Op, size_t Inputs, class... T>
void Record() {
    char type[32];
    uint32_t length;
    if (scanf("%31s %u", type, &length) != 2) exit(1);
    ((strcmp(type, Standin::NameOf(Standin::typeOf<T>))
          ? void()
          : Call<Op<T>, T>(length, std::make_index_sequence<FieldCount<Op<T>, T>()>{},
                           std::make_index_sequence<Inputs>{})),
     ...);
}

}  // namespace Recorder

namespace Standin {

void Drain(pipe_t pipe) {
    if (pipe == PIPE_V || pipe == PIPE_ALL) fputs("barrier\n", Child::answers);
}
void Lanewise(Row const& row, Meaning, Operand const& dst, Sources const& sources, Operand const&,
              uint32_t count) {
    Recorder::Step(row.name, 0, {dst}, sources, count);
}
void Compare(Row const& row, Meaning, Operand const& mask, Sources const& sources, uint32_t count) {
    using namespace Rules;
    Row const* rows[] = {&CompareLt, &CompareLe, &CompareGt, &CompareGe, &CompareEq, &CompareNe};
    int mode = 0;
    while (rows[mode] != &row) ++mode;
    Recorder::Step(row.name, mode, {mask}, sources, count);
}
void Select(Row const& row, Operand const& dst, Operand const& mask, Sources const& sources,
            bool scalarMode, uint32_t count) {
    Recorder::Step(row.name, scalarMode, {dst, mask}, sources, count);
}
void Cast(CastRule, Row const&, Operand const& dst, Operand const& src, AscendC::RoundMode mode,
          uint32_t count) {
    Recorder::Step("Cast", int(mode), {dst, src}, {}, count);
}

void ReadUbScalar(void*, Operand const&) { Recorder::Forbidden("GetValue"); }
void ReadGmScalar(void*, void const*, size_t) { Recorder::Forbidden("GetValue"); }
void WriteUbScalar(Operand const&, void const*) { Recorder::Forbidden("SetValue"); }
void CopyIn(Operand const&, void const*, Rows const&) { Recorder::Forbidden("DataCopyPad"); }
void CopyOut(void*, Operand const&, Rows const&) { Recorder::Forbidden("DataCopyPad"); }
void SetEvent(pipe_t, pipe_t, int) { Recorder::Forbidden("SetFlag"); }
void WaitEvent(pipe_t, pipe_t, int) { Recorder::Forbidden("WaitFlag"); }
void ReduceRepeats(char const* call, Fold, Operand const&, Operand const&, int64_t,
                   Repeats const&) {
    Recorder::Forbidden(call);
}
void SpreadOverBlocks(Operand const&, Operand const&, Repeats const&) {
    Recorder::Forbidden("Brcb");
}
void Gather(Operand const&, Operand const&, Operand const&, uint32_t, uint32_t) {
    Recorder::Forbidden("Gather");
}

}  // namespace Standin
