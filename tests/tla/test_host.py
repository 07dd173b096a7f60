"""The ways in which a host script builds its arguments and launches a kernel."""

import copy
import gc
import weakref

import numpy as np
import pytest

from catlass_py import tla
from catlass_py.errors import ArgumentError, HazardError, HazardWarning
from tests.tla.kit import arch, launch


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@tla.kernel
def number(out: tla.Tensor):
    rows, columns = out.origin_shape
    for i in tla.range(rows):
        for j in tla.range(columns):
            out[i, j] = i * 10 + j + 1


def by_hand(address, shape=(2, 3), **options):
    with tla.runtime._eager_capture():
        return tla.Tensor(tla.make_shape(*shape), tla.Int32, data_ptr=address, **options)


def test_block_counts_blocks_unless_a_parameter_of_that_name_needs_it():
    @tla.kernel
    def kernel(out, block):
        out[0] = arch.block_num() * 10 + block

    out = np.zeros(1, np.int32)
    compiled = tla.compile(kernel, out, 0)
    for values, named, expected in (
        ((out, 1), {"block": 3}, 31),
        ((out,), {"block": 3}, 13),
        ((out,), {"block": 3, "block_num": 2}, 23),
    ):
        compiled(*values, **named)
        assert out[0] == expected
    with pytest.raises(ArgumentError, match="block=3 and block_num=2 both"):
        compiled(out, 1, block=3, block_num=2)
    with pytest.raises(ArgumentError, match="block must"):
        compiled(out, 1, block=0)


@pytest.mark.parametrize("nothing", [0, None])
def test_a_placeholder_compiles_and_an_address_with_an_offset_launches(torch, nothing):
    geometry = {"stride": tla.make_stride(5, 1), "coord": tla.make_coord(1, 1)}
    placeholder = by_hand(nothing, **geometry)
    assert isinstance(placeholder, tla.Tensor)
    compiled, pool = tla.compile(number, placeholder), torch.zeros(16, dtype=torch.int32)
    with pytest.raises(tla.TlaExecutionError, match="fake tensor"):
        compiled(placeholder)
    compiled(by_hand(pool.data_ptr() + 8, **geometry))
    assert pool.tolist() == [0] * 8 + [1, 2, 3, 0, 0, 11, 12, 13]


@pytest.mark.parametrize("tag", [arch.RowMajor, arch.ColumnMajor, arch.zN, arch.nZ])
def test_the_default_strides_are_those_of_from_dlpack(tag):
    bound = tla.from_dlpack(np.zeros(4096, np.int32), layout_tag=tag, origin_shape=(20, 30))
    for shape in ((20, 30), bound.shape):
        made = by_hand(bound.data_ptr, shape, layout_tag=tag, origin_shape=(20, 30))
        assert (made.shape, made.stride, made.origin_shape) == (bound.shape, bound.stride, (20, 30))


def test_an_address_is_checked_against_live_tensors(torch):
    pool = torch.zeros(8, dtype=torch.int32)
    odd_ones = torch.empty(4, device="meta"), torch.eye(2).to_sparse()
    start = pool.data_ptr()
    by_hand(start + 8)
    for address, options, message in (
        (8, {}, "lies in no live torch tensor"),
        (2**70, {}, "lies in no live torch tensor"),
        (start + 32, {}, "lies in no live torch tensor"),
        (start + 12, {}, "covers bytes 0 to 24 .* has 20 bytes left"),
        (start, {"coord": (1, 0)}, "covers bytes 12 to 36"),
        (start + 8, {"stride": (-3, 1)}, "covers bytes -12 to 12"),
        (start + 2, {}, "not aligned"),
        (start, {"addrspace": arch.UB}, "Only a tensor in GM"),
        (-start, {}, "data_ptr must"),
        (pool.data_ptr, {}, "data_ptr must"),
    ):
        with pytest.raises(ArgumentError, match=message):
            by_hand(address, **options)
    del odd_ones


def test_a_freed_tensor_is_refused_and_a_bound_one_is_kept_alive(torch):
    kept, freed = (np.zeros(6, np.int32) for _ in range(2))
    address = torch.from_numpy(freed).data_ptr()
    with pytest.raises(ArgumentError, match="no live torch tensor"):
        by_hand(address)
    owner, alive = torch.from_numpy(kept), weakref.ref(kept)
    tensor = by_hand(owner.data_ptr())
    del owner, kept
    gc.collect()
    launch(number, tensor)
    assert alive().tolist() == [1, 2, 3, 11, 12, 13]


def test_tensors_cut_from_one_pool_race_where_they_overlap(torch):
    @tla.kernel
    def kernel(first, second):
        with tla.vector(), tla.vec.func(mode="simt", thread_block_dim=8):
            me = arch.thread_idx()[0]
            second[me] = first[me] + 1

    pool = torch.zeros(16, dtype=torch.int32)
    first, apart, shifted = (by_hand(pool.data_ptr() + 4 * at, (8,)) for at in (0, 8, 1))
    launch(kernel, first, apart)
    with pytest.raises(HazardError, match="Race on GM"):
        launch(kernel, first, shifted)
    assert pool.tolist() == [0] * 8 + [1] * 8


def test_attributes_of_a_script_change_nothing_that_the_kernel_sees():
    out = np.zeros((2, 3), np.int32)
    tensor = tla.from_dlpack(out)
    names = ["_external_binding", "data", "name", "offset", "layout", "tag", "shape", "ptr"]
    for name in names:
        setattr(tensor, name, name)
    twin = copy.copy(tensor).mark_layout_dynamic()
    launch(number, twin)
    assert [getattr(twin, name) for name in names] == names
    assert out.tolist() == [[1, 2, 3], [11, 12, 13]]


def test_assigning_an_address_binds_a_placeholder(torch):
    tensor, out = by_hand(None), torch.zeros(6, dtype=torch.int32)
    compiled = tla.compile(number, tensor)
    tensor.data_ptr = out.data_ptr()
    compiled(tensor)
    assert (tensor.data_ptr, out[5]) == (out.data_ptr(), 13)


@pytest.mark.parametrize("change", [{"stride": (4, 1)}, {"coord": (1, 0)}])
def test_a_launch_with_another_geometry_than_the_compile_warns(change):
    pool = tla.from_dlpack(np.zeros(16, np.int32))
    with pytest.warns(HazardWarning, match=f"has the {next(iter(change))}"):
        tla.compile(number, by_hand(0))(by_hand(pool.data_ptr, **change))
