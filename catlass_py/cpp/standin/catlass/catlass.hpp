// The stand-in of CATLASS. Each header has the path of the one that it stands for.
#pragma once
#include "catlass/detail/alignment.hpp"
#include "catlass/detail/macros.hpp"
#include "kernel_operator.h"
