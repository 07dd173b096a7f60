#pragma once
#include "standin/visitor_kernel.hpp"

namespace Catlass::Gemm::Kernel {
template <class Mmad, class Epilogue, class Scheduler>
class BasicMatmulTlaUbVisitor : public Standin::VisitorKernel<Mmad, Epilogue, Scheduler, true> {};
}  // namespace Catlass::Gemm::Kernel
