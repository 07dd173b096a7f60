// The product of one block. It sums in double, so that a result does not depend on the tiles.
#include <algorithm>

#include "runtime/state.hpp"

namespace Standin {
namespace {

constexpr char const* cubeCall = "BlockMmadTla";
constexpr int64_t scaleGroup = 32;

int64_t OffsetOf(Matrix const& matrix, int64_t row, int64_t column) {
    return matrix.rowAxis(matrix.firstRow + row) + matrix.columnAxis(matrix.firstColumn + column);
}

void CheckTile(Matrix const& matrix, char const* name, long long rows, long long columns) {
    if (matrix.rows != rows || matrix.columns != columns)
        Fail("tile", cubeCall, "%s is cut to %lld x %lld, and the block needs %lld x %lld", name,
             (long long)matrix.rows, (long long)matrix.columns, rows, columns);
    if (matrix.firstRow % matrix.rowAxis.group || matrix.firstColumn % matrix.columnAxis.group ||
        OffsetOf(matrix, 0, 0) * BitsOf(matrix.type) % 8)
        Fail("tile", cubeCall,
             "%s starts at (%lld, %lld), inside a byte, a fractal or a pair of scales", name,
             (long long)matrix.firstRow, (long long)matrix.firstColumn);
}

// The tile's values, row after row.
std::vector<double> ReadTile(Matrix const& matrix, char const* name, int64_t rows, int64_t columns,
                             Access const& access) {
    CheckTile(matrix, name, rows, columns);
    int64_t bits = BitsOf(matrix.type), first = OffsetOf(matrix, 0, 0);
    int64_t count = OffsetOf(matrix, rows - 1, columns - 1) + 1 - first;
    Span all = InGm(static_cast<uint8_t*>(matrix.gm) + first * bits / 8,
                    BytesOf(matrix.type, count), cubeCall);
    std::vector<double> values(rows * columns);
    // The walk follows memory, so that neighbours make one access.
    bool byRows = matrix.columnAxis(1) <= matrix.rowAxis(1);
    int64_t runStart = 0, runEnd = 0;
    auto endRun = [&] {
        Touch(all.Part(runStart * bits / 8, BytesOf(matrix.type, runEnd - runStart)), access,
              Access::Read);
    };
    for (int64_t outer = 0; outer < (byRows ? rows : columns); ++outer) {
        for (int64_t inner = 0; inner < (byRows ? columns : rows); ++inner) {
            int64_t row = byRows ? outer : inner, column = byRows ? inner : outer;
            int64_t offset = OffsetOf(matrix, row, column) - first;
            if (offset != runEnd) {
                endRun();
                runStart = offset;
            }
            runEnd = offset + 1;
            values[row * columns + column] = Load(matrix.type, all.Data(), offset);
        }
    }
    endRun();
    return values;
}

void WriteRow(Product const& product, int64_t row, uint8_t const* values, Access const& access) {
    Matrix const& c = product.c;
    int64_t bytes = BytesOf(c.type, product.n);
    if (!product.residentBytes) {
        uint8_t* first = static_cast<uint8_t*>(c.gm) + BytesOf(c.type, OffsetOf(c, row, 0));
        return StoreToGm(InGm(first, bytes, cubeCall), access, c.type, values);
    }
    int64_t share = (product.m + 1) / 2,
            offset = c.ub + BytesOf(c.type, OffsetOf(c, row % share, 0));
    if (offset + bytes > product.residentBytes)
        Fail("UB bounds", cubeCall,
             "half of a block of %u x %u passes the %u bytes that UB keeps for it", product.m,
             product.n, product.residentBytes);
    Span span{&Partner(*access.core, 1 + row / share).ub, offset, offset + bytes};
    Touch(span, access, Access::Write);
    std::memcpy(span.Data(), values, bytes);
}

}  // namespace

void Multiply(Product const& product) {
    Core& core = Current(cubeCall);
    if (!core.IsCube()) Fail("core", cubeCall, "this runs only on a cube core");
    int64_t m = product.m, n = product.n, k = product.k;
    if (!m || !n || !k) Fail("block", cubeCall, "the block is empty");
    CheckTile(product.c, "C", m, n);

    Access load = Issue(core, PIPE_MTE2, cubeCall);
    std::vector<double> a = ReadTile(product.a, "A", m, k, load),
                        b = ReadTile(product.b, "B", k, n, load);
    if (product.scaleA) {
        int64_t groups = (k + scaleGroup - 1) / scaleGroup;
        std::vector<double> ofA = ReadTile(*product.scaleA, "A's scale", m, groups, load);
        std::vector<double> ofB = ReadTile(*product.scaleB, "B's scale", groups, n, load);
        for (int64_t i = 0; i < m * k; ++i) a[i] *= ofA[i / k * groups + i % k / scaleGroup];
        for (int64_t i = 0; i < k * n; ++i) b[i] *= ofB[i / n / scaleGroup * n + i % n];
    }
    if (product.hf32)
        for (std::vector<double>* operand : {&a, &b})
            for (double& x : *operand) x = RoundedToBits(x, device.chip.isA2 ? 11 : 10);

    // The block's own events put its result after its loads.
    SetEvent(PIPE_MTE2, PIPE_FIX, 0);
    WaitEvent(PIPE_MTE2, PIPE_FIX, 0);
    Access store = Issue(core, PIPE_FIX, cubeCall);
    Type type = product.c.type, accumulator = IsInteger(type) ? Type::I32 : Type::F32;
    std::vector<double> sums(n);
    std::vector<uint8_t> values(BytesOf(type, n));
    for (int64_t row = 0; row < m; ++row) {
        std::fill(sums.begin(), sums.end(), 0);
        for (int64_t i = 0; i < k; ++i) {
            double factor = a[row * k + i];
            for (int64_t column = 0; column < n; ++column)
                sums[column] += factor * b[i * n + column];
        }
        for (int64_t column = 0; column < n; ++column)
            Store(type, values.data(), column,
                  Rounded(accumulator, sums[column], AscendC::RoundMode::CAST_RINT));
        WriteRow(product, row, values.data(), store);
    }
}

}  // namespace Standin
