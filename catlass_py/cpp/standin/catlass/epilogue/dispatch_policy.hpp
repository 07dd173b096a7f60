#pragma once

namespace Catlass::Epilogue {
template <bool InUb = false>
struct EpilogueVisitor {};
}  // namespace Catlass::Epilogue
