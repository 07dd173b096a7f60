// What the main of every exported kernel needs: a device, and tensors moved between files and GM.
//
// A file is dense, row-major and little-endian, with one byte for each 4-bit element. Its Layout
// says how the kernel wants it in GM. A batch is matrices one after another in both.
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

constexpr size_t RoundUp(size_t count, size_t step) { return (count + step - 1) / step * step; }

struct Shape {
    size_t matrices, rows, columns;
    size_t bits;  // of an element
};

// Every layout is strips of `width` columns, each row-major with room for `height` rows.
struct Layout {
    Shape shape;
    size_t width, height;
    bool transposed = false;  // The strips are those of the transpose.
    uint8_t padding = 0;

    size_t PerMatrix() const {
        return width ? RoundUp(transposed ? shape.rows : shape.columns, width) * height : 0;
    }
    size_t Place(size_t matrix, size_t row, size_t column) const {
        size_t i = transposed ? column : row, j = transposed ? row : column;
        return matrix * PerMatrix() + (j / width * height + i) * width + j % width;
    }
    size_t Elements() const { return shape.matrices * shape.rows * shape.columns; }
    size_t ElementBytes() const { return (shape.bits + 7) / 8; }
    size_t DeviceBytes() const { return shape.matrices * PerMatrix() * shape.bits / 8; }

    // Calls visit(number in the file, place in GM) for each element.
    template <class Visit>
    void ForEach(Visit visit) const {
        size_t number = 0;
        for (size_t matrix = 0; matrix < shape.matrices; ++matrix)
            for (size_t row = 0; row < shape.rows; ++row)
                for (size_t column = 0; column < shape.columns; ++column)
                    visit(number++, Place(matrix, row, column));
    }
};

// `leading` is the number of elements from one row to the next. A row starts on a whole byte.
inline Layout RowMajor(Shape shape, size_t leading = 0) {
    size_t dense = RoundUp(shape.columns, shape.bits == 4 ? 2 : 1);
    return {shape, leading ? leading : dense, shape.rows};
}

inline Layout ColumnMajor(Shape shape, size_t leading = 0) {
    size_t dense = RoundUp(shape.rows, shape.bits == 4 ? 2 : 1);
    return {shape, leading ? leading : dense, shape.columns, true};
}

inline Layout zN(Shape shape) { return {shape, 256 / shape.bits, RoundUp(shape.rows, 16)}; }

inline Layout nZ(Shape shape) {
    return {shape, 256 / shape.bits, RoundUp(shape.columns, 16), true};
}

// MX scales come in pairs along K, and a spare one is 127, the scale 1. The pairs run in the
// direction of their operand's elements.
inline Layout ScalesOfRowMajorA(Shape s) { return {s, RoundUp(s.columns, 2), s.rows, false, 127}; }
inline Layout ScalesOfColumnMajorA(Shape s) { return {s, 2, s.rows, false, 127}; }
inline Layout ScalesOfRowMajorB(Shape s) { return {s, 2, s.columns, true, 127}; }
inline Layout ScalesOfColumnMajorB(Shape s) {
    return {s, RoundUp(s.rows, 2), s.columns, true, 127};
}

inline Bytes ToDevice(const Bytes& dense, const Layout& layout) {
    Bytes laid(layout.DeviceBytes(), layout.padding);
    size_t size = layout.ElementBytes();
    layout.ForEach([&](size_t number, size_t place) {
        if (layout.shape.bits == 4) {
            laid[place / 2] |= (dense[number] & 0xF) << (place % 2 * 4);
        } else {
            std::memcpy(&laid[place * size], &dense[number * size], size);
        }
    });
    return laid;
}

inline Bytes FromDevice(const Bytes& laid, const Layout& layout) {
    size_t size = layout.ElementBytes();
    Bytes dense(layout.Elements() * size);
    layout.ForEach([&](size_t number, size_t place) {
        std::memcpy(&dense[number * size], &laid[place * size], size);
    });
    return dense;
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

    uint8_t* Input(const std::string& file, const Layout& layout) {
        return Upload(inputs_ + file, ReadFile(inputs_ + file), layout);
    }

    // An input of int32 or int64 from `least` to `most`. Its file may hold either type.
    uint8_t* Integers(const std::string& file, const Layout& layout, int64_t least = INT32_MIN,
                      int64_t most = INT32_MAX) {
        Bytes dense;
        for (int64_t value : ReadIntegers(inputs_ + file, layout.Elements())) {
            bool counts = dense.size() / layout.ElementBytes() < groupedRows_ || least == INT32_MIN;
            if (counts && (value < least || value > most)) {
                Fail(inputs_ + file + " holds " + std::to_string(value) +
                     ", but its values run from " + std::to_string(least) + " to " +
                     std::to_string(most) + ".");
            }
            auto bytes = reinterpret_cast<const uint8_t*>(&value);
            dense.insert(dense.end(), bytes, bytes + layout.ElementBytes());
        }
        return Upload(inputs_ + file, dense, layout);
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

    uint8_t* Output(const std::string& file, const Layout& layout) {
        size_t bytes = layout.DeviceBytes();
        bool isCovered = groupedRows_ == SIZE_MAX;
        return Keep(file, layout, isCovered ? Allocate(bytes) : Upload(Bytes(bytes).data(), bytes));
    }

    uint8_t* InPlace(const std::string& input, const std::string& output, const Layout& layout) {
        return Keep(output, layout, Input(input, layout));
    }

    // Waits for the kernel, writes the outputs and gives the device back.
    void Finish() {
        ACL_CHECK(aclrtSynchronizeStream(stream_));
        if (mkdir(outputs_.c_str(), 0777) && errno != EEXIST) {
            Fail("cannot make " + outputs_ + ": " + std::strerror(errno));
        }
        for (const Result& result : results_) {
            Bytes laid(result.layout.DeviceBytes());
            if (!laid.empty()) {
                ACL_CHECK(aclrtMemcpy(laid.data(), laid.size(), result.memory, laid.size(),
                                      ACL_MEMCPY_DEVICE_TO_HOST));
            }
            WriteFile(result.path, FromDevice(laid, result.layout));
        }
        for (void* memory : allocated_) ACL_CHECK(aclrtFree(memory));
        ACL_CHECK(aclrtDestroyStream(stream_));
        ACL_CHECK(aclrtResetDevice(device_));
        ACL_CHECK(aclFinalize());
    }

   private:
    struct Result {
        std::string path;
        Layout layout;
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

    uint8_t* Upload(const std::string& path, const Bytes& dense, const Layout& layout) {
        CheckSize(path, dense.size(), layout.Elements(), layout.ElementBytes());
        Bytes laid = ToDevice(dense, layout);
        return Upload(laid.data(), laid.size());
    }

    uint8_t* Keep(const std::string& file, const Layout& layout, uint8_t* memory) {
        results_.push_back({outputs_ + file, layout, memory});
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
