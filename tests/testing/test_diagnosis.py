"""`diagnose` on dumps with known faults. benchmarks/diagnosis.py measures it on many more."""

import ml_dtypes
import numpy as np
import pytest

from benchmarks.diagnosis import KINDS, trial
from catlass_py import Gemm, GroupedGemm, fn
from catlass_py.device import ScaledTensor, cast
from catlass_py.epilogue import TreeVisitor, VisitorAccLoad
from catlass_py.errors import ArgumentError
from catlass_py.scheduler import SwatScheduler
from catlass_py.testing import assert_close, diagnose
from tests.testing.test_nodes import Store

RNG = np.random.default_rng(0)
A, B = (RNG.normal(size=shape).astype("float16") for shape in ((150, 192), (192, 160)))
BIAS = RNG.normal(size=160).astype("float32")
TILE, OTHER = np.s_[64:128, 64:128], np.s_[:64, :64]
SMALL = SwatScheduler.configure(base_m=64, base_n=64, l1_k=64)


def small(epilogue, kind=Gemm, **options):
    return kind(epilogue, **{"scheduler": SMALL, "backend": "numpy", **options})


GEMM = small(lambda acc, bias: fn.silu(acc / 8 + bias).astype("float16"))
GOLDEN = GEMM(A, B, bias=BIAS)


def with_area(array, values, area=TILE):
    array = array.copy()
    array[area] = values
    return array


def found(dump):
    return diagnose(dump, GEMM, A, B, bias=BIAS)


@pytest.mark.parametrize("seed", range(2 * len(KINDS)))
def test_a_planted_fault_is_named(seed):
    _, outcome, words = trial(seed, largest=150)
    assert outcome == "right", words


@pytest.mark.parametrize(
    ("values", "cause", "words"),
    [
        (GOLDEN[TILE], None, "all within rounding"),
        (np.nan, "unwritten", "[64:128, 64:128] of core 4"),
        (GOLDEN[OTHER], "misplaced", "64 rows up and 64 columns left"),
        (GOLDEN[3:67, 5:69], "misplaced", "61 rows up and 59 columns left"),
        (GEMM(A[:, 64:], B[64:], bias=BIAS)[TILE], "k_slice", "0:64 of K was dropped"),
        (GEMM(A, B, bias=np.roll(BIAS, -3))[TILE], "input_offset", "bias 3 columns right"),
        (GEMM(np.roll(A, -16, 1), B, bias=BIAS)[TILE], "input_offset", "A is 16 ahead"),
        (GEMM(A, B.T.reshape(B.shape), bias=BIAS)[TILE], "layout", "B lies column by column"),
        (GEMM(A, B, bias=0 * BIAS)[TILE], "node_skipped", "vec.add"),
        (np.tile(GOLDEN[64:96, 64:128], (2, 1)), "sub_block", "only in the half of vector core 1"),
        (RNG.normal(size=(64, 64)), "unknown", "1 of 9 tiles, on core 4"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_says_what_happened_and_where(values, cause, words):
    diagnosis = found(with_area(GOLDEN, values))
    assert diagnosis.cause == cause
    assert words in str(diagnosis)


def test_a_tile_that_went_elsewhere_leaves_a_blank():
    moved = with_area(GOLDEN, GOLDEN[OTHER])
    assert found(with_area(moved, 0, OTHER)).cause == "misplaced"
    unrelated = found(with_area(moved, 0, np.s_[128:, :64]))
    assert (unrelated.cause, unrelated.candidates) == ("unknown", ("misplaced", "unwritten"))


def test_a_short_copy_and_a_transposed_dump():
    assert found(with_area(GOLDEN.ravel(), 0, np.s_[20_011:])).cause == "unwritten"
    assert found(GOLDEN.T.ravel()).cause == "layout"


def test_two_causes_of_the_same_values_are_both_given():
    gemm = small(lambda acc, bias: acc + bias, cores=1)
    golden = gemm(A, B, bias=BIAS)
    first, second = gemm.plan(A, B, bias=BIAS).schedule.tiles(0)[:2]
    source, target = (
        np.s_[x.m_offset : x.m_offset + 64, x.n_offset : x.n_offset + 64] for x in (first, second)
    )
    diagnosis = diagnose(with_area(golden, golden[source], target), gemm, A, B, bias=BIAS)
    assert (diagnosis.cause, diagnosis.candidates) == ("unknown", ("misplaced", "stale"))
    assert "cannot tell them apart" in str(diagnosis)


def test_a_few_wrong_values_prove_no_cause():
    assert found(with_area(GOLDEN, GOLDEN[5, 5], np.s_[70, 70])).cause == "unknown"


def test_noise_within_the_tolerance_is_no_fault_but_a_round_mode_is():
    exact = small(lambda acc, bias: fn.silu(acc / 8 + bias))(A, B, bias=BIAS)
    noisy = exact * RNG.uniform(0.999, 1.001, exact.shape)
    assert found(noisy.astype("float16")).cause is None
    diagnosis = found(cast(exact, "float16", "trunc"))
    assert diagnosis.cause == "rounding"
    assert "TRUNC, and not RINT" in str(diagnosis)


def test_small_results_hide_no_fault():
    gemm = small(lambda acc: acc * 1e-6)
    assert diagnose(with_area(gemm(A, B), 0), gemm, A, B).cause == "unwritten"
    assert diagnose(gemm(A, B) * 1.5, gemm, A, B).cause == "unknown"


def test_a_sum_whose_errors_all_lean_one_way_is_correct():
    a, b = np.full((16, 4096), 0.1, "float16"), np.full((4096, 16), 0.7, "float16")
    total = (a[0].astype("float32") * b[:, 0]).cumsum(dtype="float32")[-1]
    assert "within rounding" in str(diagnose(np.full((16, 16), total), small(None), a, b))


def test_the_export_of_the_default_scheduler_has_tiles_of_its_own():
    a, b = np.tile(A, (4, 1))[:, :32], np.tile(B, 4)[:32]
    gemm = Gemm(backend="numpy")
    own = Gemm(scheduler="identity_swizzle").plan(a, b).schedule.cube_tile
    dump = with_area(gemm(a, b), 0, np.s_[own.m : 2 * own.m, : own.n])
    assert "identity_swizzle, which the export runs: 1 of" in str(diagnose(dump, gemm, a, b))


@pytest.mark.parametrize(
    "saved",
    [
        np.ravel,
        lambda x: x.tobytes(),
        lambda x: x.view("uint16"),
        lambda x: x.view("uint8").ravel(),
        lambda x: x.astype("float32"),
        lambda x: x.astype(">f2"),
        np.asfortranarray,
    ],
)
def test_every_form_of_a_dump_gives_the_same(saved):
    dump = with_area(GOLDEN, GOLDEN[OTHER])
    assert str(found(saved(dump))) == str(found(dump))


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    a, b = (torch.from_numpy(x).bfloat16() for x in (A, B))
    gemm, dump = small(lambda acc: acc.astype("bfloat16")), a @ b
    assert diagnose(dump, gemm, a, b).cause is None
    dump[TILE] = (a[:, :128] @ b[:128])[TILE]
    assert diagnose(dump, gemm, a, b).cause == "k_slice"


def test_outputs_that_gather_rows():
    gemm = small(lambda acc: (acc.astype("float16"), acc.sum(0), acc.max(-1)))
    right, short = gemm(A, B), gemm(A[:, 64:], B[64:])
    assert diagnose(right, gemm, A, B).cause is None
    assert diagnose(short, gemm, A, B).cause == "k_slice"
    assert diagnose((None, None, short[2]), gemm, A, B).cause == "k_slice"
    assert diagnose((right[0], 0 * right[1], None), gemm, A, B).cause == "unwritten"
    assert diagnose((0 * right[0], short[1], None), gemm, A, B).cause == "unknown"


def test_a_blank_tile_of_a_row_wise_epilogue_has_one_owner():
    gemm = small(lambda acc: fn.softmax(acc / 8, -1).astype("float16"))
    diagnosis = diagnose(with_area(gemm(A, B), 0), gemm, A, B)
    assert diagnosis.cause == "unwritten"
    assert "in 1 tile: [64:128, 64:128] of core 4" in str(diagnosis)


def test_a_hypothesis_that_allows_any_value_reproduces_none():
    """Without any of K, this epilogue divides zero by zero."""
    gemm = small(lambda acc: (acc / abs(acc).max(-1, keepdims=True) * 127).astype("int8"))
    noise = RNG.integers(-100, 100, (64, 64))
    assert diagnose(with_area(gemm(A, B), noise), gemm, A, B).cause == "unknown"


def test_a_mask_may_not_be_off_by_one():
    gemm = small(lambda acc: acc > 0)
    noise = RNG.integers(0, 2, (64, 64))
    assert diagnose(with_area(gemm(A, B), noise), gemm, A, B).cause == "unknown"


def test_a_scatter():
    gemm = small(lambda acc, base, rows: fn.index_add(base, rows, acc))
    inputs = {"base": np.ones((40, 160), "float32"), "rows": RNG.integers(0, 40, 150)}
    dump = gemm(A[:, ::-1], B[::-1], **inputs)
    assert diagnose(dump, gemm, A, B, **inputs).cause is None
    assert diagnose(with_area(dump, 0, np.s_[3:9]), gemm, A, B, **inputs).cause == "unwritten"


def test_a_total_that_is_fed_back():
    gemm = small(lambda acc: (acc / abs(acc).max(0)).astype("float16"))
    golden = gemm(A, B)
    assert diagnose(golden, gemm, A, B).cause is None
    assert diagnose(with_area(golden, golden[OTHER]), gemm, A, B).cause == "misplaced"


def test_an_mx_output():
    gemm = small(lambda acc: fn.quantize_mx(acc, "e4m3"))
    assert diagnose(gemm(A, B), gemm, A, B).cause is None
    assert diagnose(gemm(A[:, 64:], B[64:]), gemm, A, B).cause == "k_slice"


def test_another_groups_weights_and_rows_of_no_group():
    gemm, b = small(None, GroupedGemm, scheduler=None), np.stack([B, -B[::-1]])
    golden = with_area(gemm(A, b, groups=[70, 60]), np.nan, np.s_[130:])
    assert diagnose(golden, gemm, A, b, groups=[70, 60]).cause is None
    diagnosis = diagnose(gemm(A, b[[0, 0]], groups=[70, 60]), gemm, A, b, groups=[70, 60])
    assert "B was read from its matrix 0" in str(diagnosis)
    assert "groups: 1 of 2" in str(diagnosis)


def test_groups_along_k():
    gemm = small(None, GroupedGemm, scheduler=None, group_axis="k")
    dump = gemm(with_area(A, 0, np.s_[:, 176:]), B, groups=[64, 0, 128])
    assert "112:128 of K was dropped" in str(diagnose(dump, gemm, A, B, groups=[64, 0, 128]))


def test_block_scales_after_the_cube():
    codes = B.astype(ml_dtypes.float8_e4m3fn)
    b = ScaledTensor(codes, RNG.uniform(0.5, 2, (3, 160)).astype("float32"), block=(64, 1))
    a, gemm = A.astype(codes.dtype), small(None)
    assert diagnose(gemm(a, b), gemm, a, b).cause is None
    assert diagnose(gemm(with_area(a, 0, np.s_[:, 64:128]), b), gemm, a, b).cause == "k_slice"


def test_a_node_without_a_meaning():
    gemm = small(TreeVisitor(Store(), VisitorAccLoad("float32")))
    golden = gemm(A, B)
    assert diagnose(golden * np.float32(1.0001), gemm, A, B).cause is None
    assert diagnose(with_area(golden, golden[OTHER]), gemm, A, B).cause == "misplaced"


@pytest.mark.parametrize("shape", [(0, 8, 8), (8, 0, 8), (8, 8, 0), (1, 1, 1), (1, 40, 33)])
def test_degenerate_shapes(shape):
    m, n, k = shape
    a, b, gemm = A[:m, :k], B[:k, :n], Gemm(backend="numpy")
    assert diagnose(gemm(a, b), gemm, a, b).cause is None
    dump = RNG.normal(size=(m, n)).astype("float32")
    assert diagnose(dump, gemm, a, b).cause == ("unknown" if m * n else None)


def test_nothing_is_written():
    dump = with_area(GOLDEN, 0)
    assert diagnose(dump, GEMM, A, B, bias=BIAS, out=dump).cause == "unwritten"
    assert not dump[TILE].any()


@pytest.mark.parametrize(
    ("dump", "message"),
    [
        (GOLDEN.T, r"shape \(160, 150\), but the call gives float16 \(150, 160\)"),
        (GOLDEN.ravel()[1:], "needs 24000 elements"),
        (GOLDEN + np.float32(1e-4) * BIAS, "float16 cannot hold"),
        ((GOLDEN, GOLDEN), "1 output, but actual has 2"),
        (None, "no array"),
    ],
)
def test_a_dump_of_another_call_is_refused(dump, message):
    with pytest.raises(ArgumentError, match=message):
        found(dump)


def test_the_map_marks_the_wrong_elements_under_the_grid(tmp_path):
    pytest.importorskip("matplotlib")
    axes = found(with_area(GOLDEN, np.nan)).plot(tmp_path / "map.png").axes[0]
    marked = ~np.ma.getmaskarray(axes.images[0].get_array())
    assert np.array_equal(marked, with_area(np.zeros(GOLDEN.shape, bool), True))
    assert len(axes.collections[0].get_segments()) == 9
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")
    assert np.ma.getmaskarray(found(GOLDEN).plot().axes[0].images[0].get_array()).all()


def test_assert_close_prints_the_diagnosis():
    gemm = small(lambda acc, bias: (acc + bias, acc * bias))
    call = {"k": 192, "gemm": gemm, "operands": (A, B), "inputs": {"bias": BIAS}}
    golden = gemm(A, B, bias=BIAS)[1]
    assert_close(golden, golden, **call)
    with pytest.raises(AssertionError, match="misplaced: ") as caught:
        assert_close(with_area(golden, golden[OTHER]), golden, **call)
    assert caught.value.diagnosis.cause == "misplaced"
    with pytest.raises(AssertionError, match="golden is not that of this call"):
        assert_close(golden, with_area(golden, 0), **call)
    with pytest.raises(AssertionError, match=r"(?s)miss .*There is no diagnosis"):
        assert_close(golden, 0 * golden, **call | {"inputs": {}})
    with pytest.raises(ArgumentError, match="both gemm= and operands="):
        assert_close(golden, golden, k=192, gemm=gemm)
