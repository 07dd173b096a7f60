// The main of a program with many cases: `program CASE M N K BYTES...` reads a buffer of each size
// from stdin, runs the case on them, and writes them all to stdout.
#pragma once
#include <acl/acl.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

struct Case {
    using Body = void (*)(uint32_t m, uint32_t n, uint32_t k, uint8_t** buffers);
    static inline Case* last;

    Case(char const* caseName, Body caseBody) : name(caseName), body(caseBody), before(last) {
        last = this;
    }

    char const* name;
    Body body;
    Case* before;
};

inline aclrtStream stream;

inline uint8_t* Allocate(size_t bytes) {
    void* pointer = nullptr;
    if (bytes && aclrtMalloc(&pointer, bytes, ACL_MEM_MALLOC_HUGE_FIRST) != ACL_SUCCESS)
        std::abort();
    return static_cast<uint8_t*>(pointer);
}

int main(int count, char** words) {
    Case* chosen = Case::last;
    while (std::strcmp(chosen->name, words[1])) chosen = chosen->before;
    aclInit(nullptr);
    aclrtSetDevice(0);
    aclrtCreateStream(&stream);
    static uint8_t *buffers[256], host[1 << 24];
    for (int i = 5; i < count; ++i) {
        size_t bytes = std::fread(host, 1, std::atol(words[i]), stdin);
        buffers[i - 5] = Allocate(bytes);
        aclrtMemcpy(buffers[i - 5], bytes, host, bytes, ACL_MEMCPY_HOST_TO_DEVICE);
    }
    chosen->body(std::atol(words[2]), std::atol(words[3]), std::atol(words[4]), buffers);
    aclrtSynchronizeStream(stream);
    for (int i = 5; i < count; ++i) {
        size_t bytes = std::atol(words[i]);
        aclrtMemcpy(host, sizeof host, buffers[i - 5], bytes, ACL_MEMCPY_DEVICE_TO_HOST);
        std::fwrite(host, 1, bytes, stdout);
        aclrtFree(buffers[i - 5]);
    }
    aclrtDestroyStream(stream);
    aclrtResetDevice(0);
    return aclFinalize();
}
