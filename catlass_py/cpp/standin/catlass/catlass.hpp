// The stand-in of CATLASS. Each header has the path of the one that it stands for.
#pragma once
#include "catlass/detail/alignment.hpp"
#include "kernel_operator.h"

#define CATLASS_DEVICE inline
#define CATLASS_HOST_DEVICE
