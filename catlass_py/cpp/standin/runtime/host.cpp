// The acl calls. A call out of order stops the program, and one that a device could refuse
// returns an error.
#include <new>

#include "acl/acl.h"
#include "runtime/state.hpp"

namespace {

using Standin::device;
using Standin::Fail;

constexpr aclError invalidParameter = 100000, outOfMemory = 207001;
// Unused bytes after each buffer, so that an overrun does not land in the next.
constexpr size_t guardBytes = 1 << 16;

void RequireIdleDevice(char const* call) {
    if (!device.isSet) Fail("host", call, "aclrtSetDevice has not been called");
    if (device.isBusy)
        Fail("host", call, "a kernel may still run, so call aclrtSynchronizeStream first");
}

}  // namespace

aclError aclInit(char const*) {
    device.isInitialised = true;
    return ACL_SUCCESS;
}

aclError aclFinalize() {
    device.isInitialised = false;
    return ACL_SUCCESS;
}

aclError aclrtSetDevice(int32_t id) {
    if (!device.isInitialised) Fail("host", "aclrtSetDevice", "aclInit has not been called");
    device.isSet = id >= 0;
    return device.isSet ? ACL_SUCCESS : invalidParameter;
}

aclError aclrtResetDevice(int32_t) {
    RequireIdleDevice("aclrtResetDevice");
    device.isSet = false;
    device.buffers.clear();
    return ACL_SUCCESS;
}

aclError aclrtCreateStream(aclrtStream* stream) {
    RequireIdleDevice("aclrtCreateStream");
    *stream = &device;
    return ACL_SUCCESS;
}

aclError aclrtSynchronizeStream(aclrtStream) {
    device.isBusy = false;
    return ACL_SUCCESS;
}

aclError aclrtDestroyStream(aclrtStream) {
    RequireIdleDevice("aclrtDestroyStream");
    return ACL_SUCCESS;
}

aclError aclrtMalloc(void** pointer, size_t bytes, aclrtMemMallocPolicy) try {
    if (!device.isSet) Fail("host", "aclrtMalloc", "aclrtSetDevice has not been called");
    if (!bytes || bytes > PTRDIFF_MAX - guardBytes) return invalidParameter;
    Standin::Memory memory{"a buffer in GM", {}, {}};
    memory.bytes.reserve(bytes + guardBytes);
    memory.bytes.resize(bytes, Standin::poison);
    *pointer = memory.bytes.data();
    device.buffers.emplace(reinterpret_cast<uintptr_t>(*pointer), std::move(memory));
    return ACL_SUCCESS;
} catch (std::bad_alloc const&) {
    return outOfMemory;
}

aclError aclrtFree(void* pointer) {
    RequireIdleDevice("aclrtFree");
    return device.buffers.erase(reinterpret_cast<uintptr_t>(pointer)) ? ACL_SUCCESS
                                                                      : invalidParameter;
}

aclError aclrtMemcpy(void* dst, size_t room, void const* src, size_t bytes, aclrtMemcpyKind kind) {
    RequireIdleDevice("aclrtMemcpy");
    if (bytes > room) return invalidParameter;
    if (!bytes) return ACL_SUCCESS;
    Standin::InGm(kind == ACL_MEMCPY_HOST_TO_DEVICE ? dst : src, bytes, "aclrtMemcpy");
    std::memcpy(dst, src, bytes);
    return ACL_SUCCESS;
}

aclError aclrtGetHardwareSyncAddr(void** address) {
    *address = &device;
    return ACL_SUCCESS;
}
