// All of the visitor graph: its ComputeFns, its six nodes and its two kinds of graph.
#pragma once
#include "standin/fusion/compute_fns.hpp"
#include "standin/fusion/compute_nodes.hpp"
#include "standin/fusion/graphs.hpp"
#include "standin/fusion/memory_nodes.hpp"
