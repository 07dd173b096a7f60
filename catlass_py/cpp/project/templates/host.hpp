// What the main of every exported kernel needs: a device, and tensors moved between files and GM.
//
// A file holds a tensor in the kernel's own layout, little-endian and with no gaps between lines.
#pragma once

#include <acl/acl.h>
#include <sys/stat.h>
#include <tiling/platform/platform_ascendc.h>

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

namespace Host {

using Bytes = std::vector<uint8_t>;

[[noreturn]] inline void Fail(const std::string& message) {
    std::fprintf(stderr, "error: %s\n", message.c_str());
    std::exit(EXIT_FAILURE);
}

inline void Check(int status, const char* call) {
    if (status != ACL_SUCCESS) Fail(std::string(call) + " gave error " + std::to_string(status));
}

#define ACL_CHECK(call) Host::Check(call, #call)

// Cores that wait for one another must all run at once.
inline void RequireCores(uint32_t cores) {
    uint32_t present = platform_ascendc::PlatformAscendCManager::GetInstance()->GetCoreNumAic();
    if (present < cores) {
        Fail("the kernel was planned for " + std::to_string(cores) +
             " cube cores, and this chip has " + std::to_string(present) +
             ". Export it again for this chip, or with fewer cores.");
    }
}

struct Lines {
    size_t count, length;
    size_t elementBytes;
    size_t leading = 0;  // Elements from one line to the next in GM, if it has gaps.

    size_t Elements() const { return count * length; }
    size_t LineBytes() const { return length * elementBytes; }
    size_t Pitch() const { return (leading ? leading : length) * elementBytes; }
    size_t DeviceBytes() const { return count * Pitch(); }
};

// The same lines, `to` bytes apart and not `from`.
inline Bytes Spaced(const Bytes& content, const Lines& lines, size_t from, size_t to) {
    if (from == to) return content;
    Bytes spaced(lines.count * to);
    for (size_t line = 0; line < lines.count; ++line) {
        std::memcpy(&spaced[line * to], &content[line * from], lines.LineBytes());
    }
    return spaced;
}

inline Bytes ReadFile(const std::string& path) {
    std::FILE* file = std::fopen(path.c_str(), "rb");
    if (!file) {
        Fail("cannot read " + path + ": " + std::strerror(errno) +
             ". `catlass-py run --format bin` writes it.");
    }
    Bytes content, chunk(1 << 20);
    while (size_t count = std::fread(chunk.data(), 1, chunk.size(), file)) {
        content.insert(content.end(), chunk.data(), chunk.data() + count);
    }
    if (std::ferror(file)) Fail("cannot read " + path + ": " + std::strerror(errno));
    std::fclose(file);
    return content;
}

// The file appears whole or not at all.
inline void WriteFile(const std::string& path, const Bytes& content) {
    std::string draft = path + ".part";
    std::FILE* file = std::fopen(draft.c_str(), "wb");
    if (!file || (!content.empty() && std::fwrite(content.data(), content.size(), 1, file) != 1) ||
        std::fclose(file) || std::rename(draft.c_str(), path.c_str())) {
        std::string cause = std::strerror(errno);
        std::remove(draft.c_str());
        Fail("cannot write " + path + ": " + cause);
    }
}

template <class T>
std::vector<int64_t> Integers(const Bytes& content) {
    std::vector<T> values(content.size() / sizeof(T));
    if (!values.empty()) std::memcpy(values.data(), content.data(), values.size() * sizeof(T));
    return {values.begin(), values.end()};
}

// One run of a kernel: `PROGRAM INPUTS OUTPUTS [DEVICE]`, where the first two are folders.
class Run {
   public:
    Run(int argc, char** argv) {
        char* end = nullptr;
        if (argc == 4) device_ = static_cast<int32_t>(std::strtol(argv[3], &end, 10));
        if (argc < 3 || argc > 4 || (end && (*end || end == argv[3]))) {
            Fail(std::string("usage: ") + argv[0] + " INPUT_FOLDER OUTPUT_FOLDER [DEVICE_NUMBER]");
        }
        inputs_ = std::string(argv[1]) + "/";
        outputs_ = std::string(argv[2]) + "/";
        ACL_CHECK(aclInit(nullptr));
        ACL_CHECK(aclrtSetDevice(device_));
        ACL_CHECK(aclrtCreateStream(&stream_));
    }

    aclrtStream Stream() const { return stream_; }

    uint8_t* Allocate(size_t bytes) {
        if (!bytes) return nullptr;
        void* memory = nullptr;
        ACL_CHECK(aclrtMalloc(&memory, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
        allocated_.push_back(memory);
        return static_cast<uint8_t*>(memory);
    }

    uint8_t* Upload(const void* data, size_t bytes) {
        uint8_t* memory = Allocate(bytes);
        if (bytes) ACL_CHECK(aclrtMemcpy(memory, bytes, data, bytes, ACL_MEMCPY_HOST_TO_DEVICE));
        return memory;
    }

    uint8_t* Input(const std::string& file, const Lines& lines) {
        return Upload(inputs_ + file, ReadFile(inputs_ + file), lines);
    }

    // An input of int32 or int64 from `least` to `most`. Its file may hold either type.
    uint8_t* Integers(const std::string& file, const Lines& lines, int64_t least = INT32_MIN,
                      int64_t most = INT32_MAX) {
        Bytes dense;
        for (int64_t value : ReadIntegers(inputs_ + file, lines.Elements())) {
            bool counts = dense.size() / lines.elementBytes < groupedRows_ || least == INT32_MIN;
            if (counts && (value < least || value > most)) {
                Fail(inputs_ + file + " holds " + std::to_string(value) +
                     ", but its values run from " + std::to_string(least) + " to " +
                     std::to_string(most) + ".");
            }
            auto bytes = reinterpret_cast<const uint8_t*>(&value);
            dense.insert(dense.end(), bytes, bytes + lines.elementBytes);
        }
        return Upload(inputs_ + file, dense, lines);
    }

    // Where each of `count` groups ends, along an axis of that extent.
    uint8_t* Groups(const std::string& file, size_t count, int64_t extent) {
        ends_ = ReadIntegers(inputs_ + file, count);
        for (size_t group = 0; group < count; ++group) {
            if (ends_[group] < (group ? ends_[group - 1] : 0) || ends_[group] > extent) {
                Fail(inputs_ + file + " must hold running sums from 0 to " +
                     std::to_string(extent) + ", but entry " + std::to_string(group) + " is " +
                     std::to_string(ends_[group]));
            }
        }
        return Upload(ends_.data(), count * sizeof(int64_t));
    }

    // Call it before Integers and Output, since the kernel leaves rows past the last group alone.
    uint8_t* RowGroups(const std::string& file, size_t count, int64_t rows) {
        uint8_t* memory = Groups(file, count, rows);
        if (ends_.back() < rows) groupedRows_ = ends_.back();
        return memory;
    }

    uint8_t* Output(const std::string& file, const Lines& lines) {
        size_t bytes = lines.DeviceBytes();
        bool isCovered = groupedRows_ == SIZE_MAX;
        return Keep(file, lines, isCovered ? Allocate(bytes) : Upload(Bytes(bytes).data(), bytes));
    }

    uint8_t* InPlace(const std::string& input, const std::string& output, const Lines& lines) {
        return Keep(output, lines, Input(input, lines));
    }

    // Waits for the kernel, writes the outputs and gives the device back.
    void Finish() {
        ACL_CHECK(aclrtSynchronizeStream(stream_));
        if (mkdir(outputs_.c_str(), 0777) && errno != EEXIST) {
            Fail("cannot make " + outputs_ + ": " + std::strerror(errno));
        }
        for (const Result& result : results_) {
            const Lines& lines = result.lines;
            Bytes laid(lines.DeviceBytes());
            if (!laid.empty()) {
                ACL_CHECK(aclrtMemcpy(laid.data(), laid.size(), result.memory, laid.size(),
                                      ACL_MEMCPY_DEVICE_TO_HOST));
            }
            WriteFile(result.path, Spaced(laid, lines, lines.Pitch(), lines.LineBytes()));
        }
        for (void* memory : allocated_) ACL_CHECK(aclrtFree(memory));
        ACL_CHECK(aclrtDestroyStream(stream_));
        ACL_CHECK(aclrtResetDevice(device_));
        ACL_CHECK(aclFinalize());
    }

   private:
    struct Result {
        std::string path;
        Lines lines;
        uint8_t* memory;
    };

    static void CheckSize(const std::string& path, size_t found, size_t elements, size_t size) {
        if (found == elements * size) return;
        Fail(path + " has " + std::to_string(found) + " bytes, but the kernel takes " +
             std::to_string(elements) + " elements of " + std::to_string(size) +
             " bytes. Check its shape and type.");
    }

    static std::vector<int64_t> ReadIntegers(const std::string& path, size_t count) {
        Bytes content = ReadFile(path);
        if (content.size() == count * sizeof(int64_t)) return Host::Integers<int64_t>(content);
        CheckSize(path, content.size(), count, sizeof(int32_t));
        return Host::Integers<int32_t>(content);
    }

    uint8_t* Upload(const std::string& path, const Bytes& dense, const Lines& lines) {
        CheckSize(path, dense.size(), lines.Elements(), lines.elementBytes);
        Bytes laid = Spaced(dense, lines, lines.LineBytes(), lines.Pitch());
        return Upload(laid.data(), laid.size());
    }

    uint8_t* Keep(const std::string& file, const Lines& lines, uint8_t* memory) {
        results_.push_back({outputs_ + file, lines, memory});
        return memory;
    }

    std::string inputs_, outputs_;
    int32_t device_ = 0;
    std::vector<int64_t> ends_;
    size_t groupedRows_ = SIZE_MAX;  // Set only if the groups leave rows out.
    aclrtStream stream_ = nullptr;
    std::vector<void*> allocated_;
    std::vector<Result> results_;
};

}  // namespace Host
