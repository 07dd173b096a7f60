// The kernel for what CATLASS's two visitor kernels cannot do: any schedule, groups, batches, split
// K, MX or scaled operands, two panels of B, views, reductions, indices and later passes.
//
// `Plan` is the struct that an export writes. It holds the shape, the types and the steps.
#pragma once

#include <cstddef>

#include "catlass/arch/resource.hpp"
#include "catlass_py/accesses.hpp"
#include "catlass_py/compute.hpp"
#include "catlass_py/cube_core.hpp"
#include "catlass_py/handover.hpp"
#include "catlass_py/reductions.hpp"
#include "catlass_py/vector_core.hpp"
#include "catlass_py/views.hpp"

namespace CatlassPy {

template <class Plan>
class Kernel {
   public:
    using Arguments = typename Plan::Arguments;
    using Params = Arguments;

    // The schedule and the tables hold for one shape. Launch it on `Plan::cores` cores.
    static bool CanImplement(Arguments const& arguments) {
        return arguments.m == Plan::m && arguments.n == Plan::n * Plan::panels &&
               arguments.k == Plan::k;
    }
    static size_t GetWorkspaceSize(Arguments const&) { return Plan::workspaceBytes; }
    static Params ToUnderlyingArguments(Arguments const& arguments, uint8_t* workspace) {
        Params params = arguments;
        params.workspace = workspace;
        return params;
    }

    CATLASS_DEVICE Kernel() {}

    CATLASS_DEVICE void operator()(Params const& params) {
        Catlass::Arch::Resource<typename Plan::ArchTag> resource;
        typename Plan::BlockMmad mmad(resource);
        if ASCEND_IS_AIC {
            RunCubeCore<Plan>(mmad, resource, params);
        } else if ASCEND_IS_AIV {
            VectorCore<Plan> core(params);
            Plan::Run(core, params);
        }
        AscendC::PipeBarrier<PIPE_ALL>();
    }
};

}  // namespace CatlassPy
