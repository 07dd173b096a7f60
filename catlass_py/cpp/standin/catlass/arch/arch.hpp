// The tags of the chips and of the memories. The sizes in use are those of the generated rules.
#pragma once
#include "catlass/catlass.hpp"

namespace Catlass::Arch {

struct AtlasA2 {};
struct Ascend950 {};
struct Ascend960DT {};
struct Ascend960PR {};

struct PositionGM {};
struct PositionUB {};

}  // namespace Catlass::Arch

namespace Standin {
template <class Tag>
constexpr bool isThisChip = std::is_same_v<Tag, Catlass::Arch::STANDIN_ARCH_TAG>;
}
