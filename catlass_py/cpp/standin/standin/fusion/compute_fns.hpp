// CATLASS's own ComputeFns.
#pragma once
#include "catlass/catlass.hpp"

#define STANDIN_UNARY(Name, Step)                                                               \
    template <class T>                                                                          \
    struct Name {                                                                               \
        void operator()(AscendC::LocalTensor<T>& dst, uint32_t count, Standin::In<T> a) const { \
            AscendC::Step(dst, a, count);                                                       \
        }                                                                                       \
    }
#define STANDIN_WITH_SCALAR(Name)                                                               \
    template <class T>                                                                          \
    struct Name {                                                                               \
        T scalar;                                                                               \
        void operator()(AscendC::LocalTensor<T>& dst, uint32_t count, Standin::In<T> a) const { \
            AscendC::Name(dst, a, scalar, count);                                               \
        }                                                                                       \
    }
#define STANDIN_CHAINED(Name)                                                              \
    template <class T>                                                                     \
    struct Name {                                                                          \
        template <class... More>                                                           \
        void operator()(AscendC::LocalTensor<T>& dst, uint32_t count, Standin::In<T> a,    \
                        Standin::In<T> b, More const&... more) const {                     \
            AscendC::Name(dst, a, b, count);                                               \
            ((AscendC::PipeBarrier<PIPE_V>(), AscendC::Name(dst, dst, more, count)), ...); \
        }                                                                                  \
    }

// They stand one namespace aside, so that a user's own copy of one takes its place.
namespace Catlass::Epilogue::ComputeFns {

STANDIN_UNARY(Exp, Exp);
STANDIN_UNARY(Relu, Relu);
STANDIN_UNARY(Sqrt, Sqrt);
STANDIN_UNARY(Silu, Silu);
STANDIN_UNARY(RsqrtFast, Rsqrt);
STANDIN_WITH_SCALAR(LeakyRelu);
STANDIN_WITH_SCALAR(Muls);
STANDIN_WITH_SCALAR(Adds);
STANDIN_WITH_SCALAR(Maxs);
STANDIN_WITH_SCALAR(Mins);
STANDIN_CHAINED(Add);
STANDIN_CHAINED(Sub);
STANDIN_CHAINED(Mul);
STANDIN_CHAINED(Div);
STANDIN_CHAINED(Max);
STANDIN_CHAINED(Min);

template <class T>
struct AddRelu {
    void operator()(AscendC::LocalTensor<T>& dst, uint32_t count, Standin::In<T> a,
                    Standin::In<T> b) const {
        AscendC::Add(dst, a, b, count);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Relu(dst, dst, count);
    }
};

#if CATLASS_ARCH != 2201
template <class T>
struct Prelu {
    void operator()(AscendC::LocalTensor<T>& dst, uint32_t count, Standin::In<T> a,
                    Standin::In<T> b) const {
        AscendC::Prelu(dst, a, b, count);
    }
};

template <class T>
struct Reciprocal {
    void operator()(AscendC::LocalTensor<T>& dst, uint32_t count, Standin::In<T> a) const {
        AscendC::Divs(dst, T(1), a, count);
    }
};

template <class T>
struct Rsqrt {
    void operator()(AscendC::LocalTensor<T>& dst, uint32_t count, Standin::In<T> a) const {
        AscendC::Sqrt(dst, a, count);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Divs(dst, T(1), dst, count);
    }
};

template <class T>
struct Sigmoid {
    void operator()(AscendC::LocalTensor<T>& dst, uint32_t count, Standin::In<T> a) const {
        AscendC::Muls(dst, a, T(-1), count);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Exp(dst, dst, count);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Adds(dst, dst, T(1), count);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Divs(dst, T(1), dst, count);
    }
};
#endif

}  // namespace Catlass::Epilogue::ComputeFns

namespace Catlass::Epilogue::Fusion {
using namespace ComputeFns;
}

#undef STANDIN_UNARY
#undef STANDIN_WITH_SCALAR
#undef STANDIN_CHAINED
