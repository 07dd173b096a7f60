#pragma once
#include "standin/visitor_kernel.hpp"

namespace Catlass::Gemm::Kernel {
template <class Mmad, class Epilogue, class Scheduler>
class BasicMatmulTlaVisitor : public Standin::VisitorKernel<Mmad, Epilogue, Scheduler, false> {};
}  // namespace Catlass::Gemm::Kernel
