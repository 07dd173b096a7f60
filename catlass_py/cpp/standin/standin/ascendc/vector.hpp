// The vector instructions that are more than one expression. The others are generated from the
// instruction table into rules.hpp, with the rules of all of them for one chip.
#pragma once
#include "standin/ascendc/tensors.hpp"
#include "standin/rules.hpp"

namespace AscendC {

enum class CMPMODE { LT, LE, GT, GE, EQ, NE };
enum class SELMODE { VSEL_TENSOR_TENSOR_MODE, VSEL_TENSOR_SCALAR_MODE };
enum class ReduceOrder { ORDER_ONLY_VALUE };

struct BrcbRepeatParams {
    BrcbRepeatParams(uint16_t blockStride, uint16_t repeatStride)
        : dstBlkStride(blockStride), dstRepStride(repeatStride) {}

    uint16_t dstBlkStride, dstRepStride;
};

}  // namespace AscendC

namespace Standin {

inline void Compare(Operand const& mask, Sources const& sources, AscendC::CMPMODE mode,
                    uint32_t count) {
    using namespace Rules;
    static constexpr Row const* rows[] = {&CompareLt, &CompareLe, &CompareGt,
                                          &CompareGe, &CompareEq, &CompareNe};
    static constexpr Meaning meanings[] = {
        [](double a, double b, double) -> double { return a < b; },
        [](double a, double b, double) -> double { return a <= b; },
        [](double a, double b, double) -> double { return a > b; },
        [](double a, double b, double) -> double { return a >= b; },
        [](double a, double b, double) -> double { return a == b; },
        [](double a, double b, double) -> double { return a != b; },
    };
    Compare(*rows[int(mode)], meanings[int(mode)], mask, sources, count);
}

}  // namespace Standin

namespace AscendC {

template <class T>
void Compare(LocalTensor<uint8_t> const& mask, LocalTensor<T> const& a, LocalTensor<T> const& b,
             CMPMODE mode, Standin::Count count) {
    Standin::Compare(StandinOperand(mask), {2, {StandinOperand(a), StandinOperand(b)}}, mode,
                     count);
}
template <class T>
void Compares(LocalTensor<uint8_t> const& mask, LocalTensor<T> const& a, T b, CMPMODE mode,
              Standin::Count count) {
    Standin::Compare(StandinOperand(mask), {2, {StandinOperand(a), Standin::Scalar(b)}}, mode,
                     count);
}
template <class T>
void CompareScalar(LocalTensor<uint8_t> const& mask, LocalTensor<T> const& a, T b, CMPMODE mode,
                   Standin::Count count) {
    Compares(mask, a, b, mode, count);
}

template <class T>
void Select(LocalTensor<T> const& dst, LocalTensor<uint8_t> const& mask, LocalTensor<T> const& a,
            LocalTensor<T> const& b, SELMODE mode, Standin::Count count) {
    Standin::Select(Standin::Rules::Select, StandinOperand(dst), StandinOperand(mask),
                    {2, {StandinOperand(a), StandinOperand(b)}},
                    mode == SELMODE::VSEL_TENSOR_SCALAR_MODE, count);
}
template <class T>
void Select(LocalTensor<T> const& dst, LocalTensor<uint8_t> const& mask, LocalTensor<T> const& a,
            T b, SELMODE mode, Standin::Count count) {
    Standin::Select(Standin::Rules::Select, StandinOperand(dst), StandinOperand(mask),
                    {2, {StandinOperand(a), Standin::Scalar(b)}},
                    mode == SELMODE::VSEL_TENSOR_SCALAR_MODE, count);
}

inline void SetDeqScale(half scale) { Standin::SetCastScale(double(scale)); }

template <class To, class From>
void Cast(LocalTensor<To> const& dst, LocalTensor<From> const& src, RoundMode mode,
          Standin::Count count) {
    using namespace Standin;
    Standin::Cast(Rules::casts[int(typeOf<From>)][int(typeOf<To>)], Rules::CastRint,
                  StandinOperand(dst), StandinOperand(src), mode, count);
}

template <class T, bool SetsMask = true>
void WholeReduceSum(LocalTensor<T> const& dst, LocalTensor<T> const& src, int32_t lanes,
                    int32_t repeats, int32_t dstRepStride, int32_t srcBlkStride,
                    int32_t srcRepStride) {
    static_assert(SetsMask, "The stand-in has no mask register.");
    Standin::ReduceRepeats("WholeReduceSum", Standin::Fold::Add, StandinOperand(dst),
                           StandinOperand(src), lanes,
                           {repeats, dstRepStride, srcBlkStride, srcRepStride});
}
template <class T, bool SetsMask = true>
void WholeReduceMax(LocalTensor<T> const& dst, LocalTensor<T> const& src, int32_t lanes,
                    int32_t repeats, int32_t dstRepStride, int32_t srcBlkStride,
                    int32_t srcRepStride, ReduceOrder) {
    static_assert(SetsMask, "The stand-in has no mask register.");
    Standin::ReduceRepeats("WholeReduceMax", Standin::Fold::Max, StandinOperand(dst),
                           StandinOperand(src), lanes,
                           {repeats, dstRepStride, srcBlkStride, srcRepStride});
}
template <class T, bool SetsMask = true>
void WholeReduceMin(LocalTensor<T> const& dst, LocalTensor<T> const& src, int32_t lanes,
                    int32_t repeats, int32_t dstRepStride, int32_t srcBlkStride,
                    int32_t srcRepStride, ReduceOrder) {
    static_assert(SetsMask, "The stand-in has no mask register.");
    Standin::ReduceRepeats("WholeReduceMin", Standin::Fold::Min, StandinOperand(dst),
                           StandinOperand(src), lanes,
                           {repeats, dstRepStride, srcBlkStride, srcRepStride});
}

template <class T>
void Brcb(LocalTensor<T> const& dst, LocalTensor<T> const& src, uint32_t repeats,
          BrcbRepeatParams const& strides) {
    Standin::SpreadOverBlocks(StandinOperand(dst), StandinOperand(src),
                              {repeats, strides.dstRepStride, strides.dstBlkStride, 0});
}

template <class T>
void Gather(LocalTensor<T> const& dst, LocalTensor<T> const& src,
            LocalTensor<uint32_t> const& offsets, uint32_t base, Standin::Count count) {
    Standin::Gather(StandinOperand(dst), StandinOperand(src), StandinOperand(offsets), base, count);
}

}  // namespace AscendC
