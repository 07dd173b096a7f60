#pragma once
#include "standin/fusion/compute_fns.hpp"
