// As in CATLASS, this brings in the visitor epilogue only for the Ascend 950.
#pragma once
#include "catlass/catlass.hpp"
#include "catlass/epilogue/dispatch_policy.hpp"

namespace Catlass::Epilogue::Block {
template <class Policy, class... Arguments>
class BlockEpilogue;
}

#if CATLASS_ARCH == 3510
#include "catlass/epilogue/block/block_epilogue_visitor.hpp"
#endif
