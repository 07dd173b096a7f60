import ml_dtypes
import numpy as np
import pytest

from catlass_py.device.fractals import nz_layout, zn_layout

TYPES = [(np.float32, 8), (ml_dtypes.bfloat16, 16), (np.int8, 32), (ml_dtypes.int4, 64)]
SHAPES = [(1, 1), (16, 64), (17, 65), (50, 7), (3, 200), (0, 5), (5, 0)]


def matrices(shape, dtype):
    return np.random.default_rng(0).integers(1, 8, shape).astype(np.int8).astype(dtype)


def by_the_formula(matrix, block):
    rows, cols = matrix.shape
    height = -(-rows // 16) * 16
    flat = np.zeros(height * -(-cols // block) * block, matrix.dtype)
    for i, j in np.ndindex(rows, cols):
        flat[j // block * height * block + i * block + j % block] = matrix[i, j]
    return flat


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("dtype", "block"), TYPES)
def test_every_element_goes_to_its_place(shape, dtype, block):
    matrix = matrices(shape, dtype)
    expected = by_the_formula(matrix, block).tobytes()
    assert zn_layout(*shape, block).pack(matrix).tobytes() == expected
    assert nz_layout(*shape[::-1], block).pack(matrix.T).tobytes() == expected


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("make", [zn_layout, nz_layout])
def test_a_stack_is_its_matrices_in_turn_and_unpacks_again(shape, make):
    stack, layout = matrices((2, 3, *shape), np.float16), make(*shape, 16)
    flat = layout.pack(stack)
    np.testing.assert_array_equal(flat[1, 2], layout.pack(stack[1, 2]))
    back = layout.unpack(flat)
    np.testing.assert_array_equal(back[..., : shape[0], : shape[1]], stack)
    assert np.count_nonzero(back) == stack.size
    assert not np.shares_memory(back, flat)


def test_too_few_elements_are_refused():
    with pytest.raises(ValueError, match="reshape"):
        zn_layout(17, 16, 16).unpack(np.zeros(17 * 16))
