// The tags of the layouts.
#pragma once

namespace Catlass::layout {
struct RowMajor {};
struct ColumnMajor {};
struct zN {};
struct nZ {};
}  // namespace Catlass::layout
