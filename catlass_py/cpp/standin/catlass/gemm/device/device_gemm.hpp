// The host's handle on a kernel.
#pragma once
#include "acl/acl.h"
#include "catlass/catlass.hpp"
#include "catlass/status.hpp"

namespace Catlass::Gemm::Device {

template <class Kernel>
class DeviceGemm {
   public:
    using Arguments = typename Kernel::Arguments;
    using Params = typename Kernel::Params;

    static Status CanImplement(Arguments const& arguments) {
        return Kernel::CanImplement(arguments) ? Status::kSuccess : Status::kInvalid;
    }
    static size_t GetWorkspaceSize(Arguments const& arguments) {
        return Kernel::GetWorkspaceSize(arguments);
    }

    Status Initialize(Arguments const& arguments, uint8_t* workspace) {
        params_ = Kernel::ToUnderlyingArguments(arguments, workspace);
        return Status::kSuccess;
    }
    Status operator()(aclrtStream, uint32_t cores, uint64_t syncAddress = 0) {
        Standin::Launch(Standin::Rules::chip, cores, syncAddress, RunOnACore, &params_);
        return Status::kSuccess;
    }

   private:
    static void RunOnACore(void const* params) {
        Params own = *static_cast<Params const*>(params);
        Kernel kernel;
        kernel(own);
    }

    Params params_{};
};

}  // namespace Catlass::Gemm::Device
