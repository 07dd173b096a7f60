import itertools
import json
import math

import attrs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from catlass_py.broadcast import ASCENDC, DSL, Profile, plan_tiling
from catlass_py.errors import ArgumentError, BudgetError, UnsupportedError
from tests.broadcast.samples import broadcast_shapes


def plan(*shapes, **options):
    return plan_tiling(shapes, **{"live_buffers": 5, "ub_size": 262144, "cores": 24, **options})


@pytest.mark.parametrize(
    ("shapes", "merged", "second", "strides"),
    [
        ([(4, 8), (8,)], (4, 8), (1, 8), (0, 1)),
        ([(2, 4, 8), (8,)], (8, 8), (1, 8), (0, 1)),
        ([(2, 3, 4, 5), (2, 3, 1, 1)], (6, 20), (6, 1), (1, 0)),
        ([(), ()], (1,), (1,), (0,)),
        ([(1, 4, 1, 8), (4, 1, 8)], (32,), (32,), (1,)),
    ],
)
def test_shapes_are_squeezed_merged_and_padded(shapes, merged, second, strides):
    tiling = plan(*shapes, merge_axes=True)
    padding = 4 - len(merged)
    assert tiling.shape == merged
    assert tiling.inputs[1].shape == (1,) * padding + second
    assert tiling.inputs[1].strides == (0,) * padding + strides


@pytest.mark.parametrize(
    ("shapes", "merge_axes", "expected"),
    [
        ([(256, 128, 64)], False, (4, 0, 1, 1, 256, 1, 256, 24, 11, 16)),
        ([(256, 128, 64)], True, (4, 0, 3, 13104, 161, 512, 161, 24, 7, 17)),
        ([(256, 128, 64), (128, 64)], True, (4, 0, 2, 1, 256, 1, 256, 24, 11, 16)),
        ([(3, 20000)], False, (4, 1, 3, 13104, 2, 6896, 6, 6, 1, 6)),
        ([(17, 7, 13, 24, 29, 6)], False, (8, 2, 4, 3, 5, 1, 595, 24, 25, 19)),
    ],
)
def test_adam_tilings(shapes, merge_axes, expected):
    t = plan(*shapes, merge_axes=merge_axes)
    assert (t.per_buf_bytes, t.per_buf_elems) == (52416, 13104)
    split = t.tiling_key, t.split_axis, t.padded_split_axis, t.ub_factor, t.ub_outer, t.ub_tail
    assert (*split, t.total_tiles, t.used_core_num, t.main_tiles, t.main_core_num) == expected
    assert t.block_dim == t.used_core_num


def test_sixteen_cores_take_eleven_tiles_and_eight_take_ten():
    tiling = plan((256, 128, 64))
    assert [len(list(tiling.tiles(core))) for core in range(24)] == [11] * 16 + [10] * 8
    assert "16 cores of 11 tiles and 8 of 10" in str(tiling)


def test_the_usable_ub_of_ascend950():
    assert plan((8,), ub_size=253952).per_buf_elems == 12696


def test_tiles_never_shrink_to_fill_cores():
    tiling = plan((100, 100))
    assert (tiling.used_core_num, tiling.core_use) == (1, 1 / 24)
    assert tiling.buffer_fill == 10000 / 13104
    assert [finding.code for finding in tiling.findings] == ["idle-cores"]
    assert list(tiling.tiles(1)) == []


def test_small_buffers_and_long_stores_are_warned_of():
    def codes(**options):
        return [finding.code for finding in plan((2**26,), **options).findings]

    assert codes(live_buffers=5) == []
    assert codes(live_buffers=6) == ["small-buffer"]
    assert codes(live_buffers=1, ub_size=3 * 2**20) == ["long-store"]


@pytest.mark.parametrize("shapes", [[(0,)], [(3, 0, 5), (5,)], [(0, 1), (1, 7)], [(4, 0), (1,)]])
@pytest.mark.parametrize("merge_axes", [False, True])
def test_empty_tensors_give_an_idle_plan(shapes, merge_axes):
    t = plan(*shapes, merge_axes=merge_axes)
    assert (t.total_tiles, t.used_core_num, t.main_tiles, t.main_core_num) == (0, 0, 0, 0)
    assert t.block_dim == 1
    assert list(t.tiles(0)) == []
    assert "empty" in str(t)
    assert t.to_dict()["inputs"][0]["transfers"] == {}


def test_workspace_and_schedule_mode():
    assert (plan((8,)).workspace_size, plan((8,)).schedule_mode) == (0, 0)
    tiling = plan((8,), workspace=100, sync_all=True)
    assert (tiling.workspace_size, tiling.schedule_mode) == (100 + 16 * 2**20, 1)


def test_a_load_expands_a_row():
    tiling = plan((3, 128), (1, 128))
    load = tiling.transfer(tiling.inputs[1], tiling.tile(0))
    assert load.loop_size == (128, 3, 1, 1)
    assert load.loop_src_stride == (1, 0, 0, 0)
    assert load.loop_dst_stride == (1, 128, 384, 384)
    assert load.loop_lp_size == load.loop_rp_size == (0, 0, 0, 0)
    assert list(load.passes()) == [(0, 0)]


def test_the_software_loop_of_a_tail_counts_with_its_own_length():
    tiling = plan((5, 2, 2, 2, 2, 2, 2), live_buffers=1, ub_size=3 * 64 * 4)
    main, tail = (tiling.transfer(tiling.inputs[0], tiling.tile(at)) for at in (0, 1))
    assert (main.outer_size, tail.outer_size, len(tail.loop_size)) == ((3, 2), (2, 2), 5)
    assert list(tail.passes()) == [(192, 0), (224, 32), (256, 64), (288, 96)]
    assert "outer_size" in str(tiling)


def replay(load, memory, size):
    """The meaning of a descriptor, an element at a time."""
    ub = [None] * size
    for gm_offset, ub_offset in load.passes():
        for y in itertools.product(*map(range, load.loop_size)):
            place = ub_offset + sum(map(int.__mul__, y, load.loop_dst_stride))
            assert ub[place] is None
            ub[place] = memory[gm_offset + sum(map(int.__mul__, y, load.loop_src_stride))]
    return ub


@settings(max_examples=120)
@given(broadcast_shapes(3), st.sampled_from([1, 2, 5, 40]), st.integers(1, 9), st.booleans())
def test_tiles_cover_the_output_once_and_loads_broadcast_as_numpy(shapes, blocks, cores, merge):
    tiling = plan(*shapes, live_buffers=1, ub_size=32 * blocks, cores=cores, merge_axes=merge)
    full = np.broadcast_shapes(*shapes)
    shares = [list(tiling.tiles(core)) for core in range(cores)]
    tiles = list(itertools.chain(*shares))
    covered = [at for tile in tiles for at in range(tile.offset, tile.offset + tile.size)]
    assert covered == list(range(math.prod(full)))
    assert max(tile.size for tile in tiles) <= tiling.per_buf_elems
    assert max(map(len, shares)) - min(map(len, shares)) <= 1
    for tensor, shape in zip(tiling.inputs, shapes, strict=True):
        memory = range(math.prod(shape))
        loaded = [x for t in tiles for x in replay(tiling.transfer(tensor, t), memory, t.size)]
        assert loaded == np.broadcast_to(np.reshape(memory, shape), full).ravel().tolist()


def test_shapes_that_do_not_broadcast_are_named():
    with pytest.raises(ArgumentError, match=r"axis 1: b \(4, 3\) has extent 3.*a .* has 8") as got:
        plan_tiling({"a": (4, 8), "b": (4, 3)}, live_buffers=3, ub_size=1024, cores=1)
    assert (got.value.axis, got.value.name, got.value.extent, got.value.expected) == (1, "b", 3, 8)


def test_rank_counts_after_squeezing_and_before_merging():
    assert plan((2, 1) * 8).tiling_key == 8
    assert plan((2,) * 8, merge_axes=True).tiling_key == 4
    with pytest.raises(UnsupportedError, match=r"rank 9.*at most 8"):
        plan((2,) * 9, merge_axes=True)


@pytest.mark.parametrize(
    ("shapes", "options", "error", "words"),
    [
        ([(8,)], {"cores": 0}, ArgumentError, "cores must be at least 1"),
        ([(8,)], {"ub_size": 0}, ArgumentError, "ub_size must be at least 1"),
        ([(8,)], {"live_buffers": 0}, ArgumentError, "live_buffers must be at least 1"),
        ([(8,)], {"ub_size": 159}, BudgetError, "UB is too small.*160 bytes"),
        ([(8, -1)], {}, ArgumentError, "extent of input0"),
        ([4, 8], {}, ArgumentError, "one shape for each tensor"),
        ([], {}, ArgumentError, "shapes is empty"),
        ([(4, 8)], {"outputs": [(8,)]}, ArgumentError, "output0 .* full shape"),
        ([(2**21,)], {"ub_size": 2**30}, UnsupportedError, "loop_size"),
        ([(2, 2**20, 2**20), (1, 1, 1)], {"ub_size": 2**60}, UnsupportedError, "20 bits"),
        ([(8,)], {"profile": "Ascend C"}, ArgumentError, "Did you mean 'AscendC'"),
    ],
)
def test_refusals(shapes, options, error, words):
    with pytest.raises(error, match=words):
        plan(*shapes, **options)


def test_a_huge_tiling_is_not_listed():
    tiling = plan((2**30, 2**20))
    assert tiling.tile(tiling.total_tiles - 1).offset == 2**50 - tiling.ub_tail
    with pytest.raises(ArgumentError, match="no tile"):
        tiling.tile(tiling.total_tiles)


def test_the_record_prints_padded_and_names_stay_text():
    shapes = {"x\x1b[0m": (3, 20000), "[red]b": (3, 1)}
    tiling = plan_tiling(shapes, live_buffers=5, ub_size=262144, cores=24)
    rows = [" ".join(line.split()) for line in str(tiling).splitlines()]
    assert "padded_split_axis 3" in rows
    assert "[red]b (1, 1, 3, 1) (0, 0, 1, 0)" in rows
    assert "[red]b tail (6896, 1, 1, 1) (0, 0, 0, 0) (1, 6896, 6896, 6896)" in rows
    assert "\x1b" not in str(tiling)
    assert json.loads(json.dumps(tiling.to_dict()))["padded_shape"] == [1, 1, 3, 20000]


def test_profiles_are_frozen_values_of_twelve_predicates():
    assert len(Profile().unknown) == 12
    assert ASCENDC.unknown == ()
    assert set(Profile().unknown) - set(DSL.unknown) == {"buffer_model"}
    assert attrs.evolve(ASCENDC, fused_arith="unknown").unknown == ("fused_arith",)
    assert len({ASCENDC, attrs.evolve(ASCENDC, compute_precision="fp32"), DSL}) == 2
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        ASCENDC.align_granularity = 64


@pytest.mark.parametrize(
    "wrong",
    [
        {"convert_inplace": "no"},
        {"align_granularity": 0},
        {"fused_arith": "MulAddDst"},
        {"fused_arith": ["MulAdd"]},
        {"compute_precision": "int8"},
    ],
)
def test_a_wrong_predicate_is_named(wrong):
    with pytest.raises(ArgumentError, match=next(iter(wrong))):
        Profile(**wrong)


def test_predicates_change_the_tiling():
    def changed(**predicates):
        return plan((4, 5, 6), (5, 1), profile=attrs.evolve(ASCENDC, **predicates))

    assert changed(align_granularity=512).per_buf_bytes == 52224
    assert changed(compute_precision="float16").per_buf_elems == 26208
    two = changed(transfer_max_dims=2)
    assert two.transfer(two.inputs[1], two.tile(0)).outer_size == (4,)
    plain = changed(broadcast_in_transfer=False)
    assert plain.transfer(plain.inputs[1], plain.tile(0)).loop_size == (1, 5, 1, 1)


def test_a_tiling_lists_only_the_unknowns_that_it_relies_on():
    assert plan((8,), profile="dsl").unknown == ("align_granularity", "compute_precision")
    more = set(plan((4, 8), (8,), profile=DSL).unknown) - set(plan((8,), profile=DSL).unknown)
    assert more == {"broadcast_in_transfer", "transfer_max_dims"}


def test_a_vector_of_integers_is_a_shape():
    shapes = np.array([[4, 1], [1, 8]])
    assert plan_tiling(shapes, live_buffers=3, ub_size=4096, cores=2).shape == (4, 8)


@pytest.mark.parametrize("name", ["merge_axes", "sync_all"])
def test_a_word_is_no_switch(name):
    with pytest.raises(ArgumentError, match=f"{name} must be True or False"):
        plan_tiling([(4, 8)], live_buffers=3, ub_size=4096, cores=2, **{name: "no"})
