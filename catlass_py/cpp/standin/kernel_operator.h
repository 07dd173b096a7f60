// The stand-in of AscendC. Names in the namespace Standin exist only here, and not on a device.
#pragma once
#include "standin/ascendc/copies.hpp"
#include "standin/ascendc/cores.hpp"
#include "standin/ascendc/tensors.hpp"
#include "standin/ascendc/vector.hpp"
