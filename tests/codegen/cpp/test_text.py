import re

import attrs
import numpy as np
import pytest

from catlass_py import Gemm, TensorSpec, fn
from catlass_py.device import vec
from catlass_py.epilogue import (
    ComputeFn,
    Scalar,
    TreeVisitor,
    VisitorAuxLoad,
    VisitorCast,
    ops,
)
from catlass_py.errors import HazardWarning, UnsupportedError
from catlass_py.scheduler import IdentitySwizzleScheduler
from tests.graphs import acc, aux, compute, store


def export(epilogue, shape=(1024, 512, 256), dtype="float32", inputs=None, **options):
    m, n, k = shape
    a, b = TensorSpec((m, k), dtype), TensorSpec((k, n), dtype)
    return Gemm(epilogue, **options).plan(a, b, inputs=inputs).to_cpp()


def flat(text):
    return re.sub(r"//.*|\s", "", text)


def test_the_add_example_has_catlass_figures():
    add = store(compute(ops.Add(), acc(), aux()))
    inputs = {"x": TensorSpec((1024, 512), "float32")}
    text = flat(export(add, inputs=inputs))
    assert "computeLength=10560;" in text
    assert "L1TileShape=tla::Shape<tla::Int<256>,tla::Int<256>,tla::Int<128>>" in text
    assert "L0TileShape=tla::Shape<tla::Int<256>,tla::Int<256>,tla::Int<32>>" in text
    assert "struct" not in text
    assert "computeLength=7680;" in flat(export(add, inputs=inputs, acc_in_ub=True))


def test_swizzle_follows_the_examples_or_the_choice():
    assert "GemmIdentityBlockSwizzle<3, 0>" in export(fn.relu, (512, 256, 64))
    assert "GemmIdentityBlockSwizzle<3, 1>" in export(fn.relu, (256, 256, 64))
    chosen = IdentitySwizzleScheduler.configure(base_m=64, swizzle_offset=5, swizzle_direction=1)
    text = export(fn.relu, scheduler=chosen, hf32=True)
    assert "GemmIdentityBlockSwizzle<5, 1>" in text
    assert "tla::Shape<tla::Int<64>" in text
    assert "MmadPingpong<ArchTag, true, true>" in text


def test_a_round_mode_that_the_vendor_lacks_becomes_its_equal():
    def cast_to(dtype):
        return export(store(TreeVisitor(VisitorCast(dtype, "float32"), acc()), dtype))

    assert "<int32_t, float, AscendC::RoundMode::CAST_RINT>" in cast_to("int32")
    assert "<half, float, AscendC::RoundMode::CAST_NONE>" in cast_to("float16")


def test_the_opening_comment_gives_the_caveats():
    one_row = {"x": TensorSpec((1, 8), "float32"), "beta": 0.5}
    text = export(lambda acc, x, beta: acc * (1 - beta) + x, (1, 8, 8), inputs=one_row)
    assert "M is 1 here" in text
    assert "from them: 'beta'" in text.replace("\n//", "")
    with pytest.warns(HazardWarning):
        assert "warning [H1]" in export(store(acc()))


def test_a_number_overridden_in_one_op_is_no_parameter():
    scale = ops.Muls(Scalar("s"))
    gemm = Gemm(store(compute(scale, compute(scale, acc()))))
    a = np.ones((4, 4), "float32")
    assert "float scalarS = 2.0f" in gemm.plan(a, a, s=2).to_cpp()
    text = gemm.plan(a, a, s=2, evg_args=((((), (5,)), ()), ())).to_cpp()
    assert re.findall(r"\{\{(.*)\}\}", text) == ["5.0f", "2.0f"]


@attrs.frozen
class Scale(ComputeFn):
    factor: float
    is_special: object

    def __call__(self, dst, compute_length, src):
        step = vec.adds if self.is_special(self.factor) else vec.muls
        step(dst, src, self.factor, compute_length)


@pytest.mark.parametrize(
    ("is_special", "is_parameter"),
    [
        (lambda x: x is None, True),
        (lambda x: x == 2.5, False),
        (lambda x: x in {2.5}, False),
        (lambda x: 2 < x < 3, False),
        (lambda x: isinstance(x, float) and x != 0.5, False),
        (lambda x: np.isclose(x, 2.5), False),
        (lambda x: f"{x}" == "2.5", False),
    ],
)
def test_a_number_that_an_op_looks_at_is_no_parameter(is_special, is_parameter):
    text = export(store(compute(Scale(Scalar("s"), is_special), acc())), inputs={"s": 0.5})
    assert ("float scalarS = 0.5f" in text) == is_parameter
    assert ("static_cast<T>(0.5f)" in text) != is_parameter


def test_the_launch_on_a2_passes_the_sync_address():
    assert "matmul(stream, 24, syncAddress);" in export(fn.relu, arch="AtlasA2")
    assert "matmul(stream, 32);" in export(fn.relu)


def test_a_plan_without_data_says_its_layouts():
    a, b = TensorSpec((8, 4), "half", layout="column"), TensorSpec((4, 16), "half")
    plan = Gemm(fn.relu).plan(a, b)
    assert "A column-major, on" in str(plan)
    assert "ElementA,ColumnMajor,ElementB,RowMajor" in flat(plan.to_cpp())


def test_a_torch_weight_is_a_column_major_b():
    torch = pytest.importorskip("torch")
    weight = torch.nn.Linear(4, 16, dtype=torch.bfloat16).weight
    text = Gemm(fn.relu).plan(torch.ones(8, 4, dtype=torch.bfloat16), weight.T).to_cpp()
    assert "ElementA,RowMajor,ElementB,ColumnMajor" in flat(text)


def test_one_gemm_plans_each_layout_afresh():
    gemm, x = Gemm(fn.relu), np.ones((8, 8), "half")
    gemm(x, x)
    orders = [gemm.plan(x, b).layout_b.order for b in (x, x.T, x[:, ::-1], x)]
    assert orders == ["row", "column", "strided", "row"]


SQUARE = np.ones((8, 8), "float32")
ADD = store(compute(ops.Add(), acc(), aux()), name="d")
BY_COLUMNS = TensorSpec((8, 8), "float32", layout="column")


@pytest.mark.parametrize(
    ("b", "named", "pointer"),
    [
        (SQUARE[::-1], {"x": SQUARE}, "ptrB"),
        (SQUARE, {"x": SQUARE.T}, "ptrX"),
        (SQUARE, {"x": BY_COLUMNS}, "ptrX"),
        (SQUARE, {"evg_args": (((), (BY_COLUMNS,), ()), ())}, "ptrX"),
        (SQUARE, {"x": np.broadcast_to(np.float32(1), (8, 8))}, "ptrX"),
        (SQUARE, {"x": SQUARE, "out": SQUARE.copy().T}, "ptrD"),
        (SQUARE, {"x": SQUARE, "d": BY_COLUMNS}, "ptrD"),
    ],
)
def test_a_layout_that_catlass_cannot_follow_is_named(b, named, pointer):
    text = Gemm(ADD).plan(SQUARE, b, **named).to_cpp()
    assert f"a dense, row-major copy: {pointer}." in text.replace("\n//", "")
    assert re.findall(r"GM_ADDR (\w+).*NOT", text) == [pointer]


def test_deep_nesting_needs_no_recursion():
    visitor = acc()
    for _ in range(1100):
        visitor = TreeVisitor(visitor)
    assert export(store(compute(ops.Relu(), visitor))).count("TreeVisitor<") == 1102


class OwnLoad(VisitorAuxLoad):
    def get_callbacks(self, resource, compute_length, params):
        return super().get_callbacks(resource, compute_length, params)


def gated(acc):
    gate, up = fn.split(acc, 2)
    return gate * up


SATURATING = store(TreeVisitor(VisitorCast("half", "float32", saturate=True), acc()), "half")
FLOORED_TO_HALF = store(TreeVisitor(VisitorCast("half", "int32", "floor"), acc("int32")), "half")
FULL = {"x": TensorSpec((1024, 512), "float32")}


@pytest.mark.parametrize(
    ("epilogue", "options", "name"),
    [
        (store(compute(ops.Relu(), OwnLoad("f32", name="x"))), {"inputs": FULL}, "OwnLoad"),
        (SATURATING, {}, "saturate=True"),
        (FLOORED_TO_HALF, {"dtype": "int8"}, "ignores its round mode"),
    ],
)
def test_what_catlass_lacks_is_refused_by_name(epilogue, options, name):
    with pytest.raises(UnsupportedError, match=f"Cannot export.*{name}"):
        export(epilogue, **options)


@pytest.mark.parametrize(
    ("epilogue", "options", "is_catlass"),
    [
        (lambda acc, x: acc + x, {"inputs": {"x": TensorSpec((1024, 1), "f32")}}, True),
        (lambda acc, x: acc + x, {"inputs": {"x": TensorSpec((1,), "f32")}}, True),
        (lambda acc: acc.astype("e4m3"), {}, True),
        (lambda acc: fn.max(acc, axis=1), {}, False),
        (lambda acc: acc[:, :100] * acc[:, 100:200], {}, False),
        (gated, {}, False),
        (fn.relu, {"scheduler": "swat"}, False),
    ],
)
def test_the_kernel_is_catlasss_own_wherever_that_suffices(epilogue, options, is_catlass):
    text = export(epilogue, **options)
    assert ("BasicMatmulTlaVisitor" in text) == is_catlass
    assert ("CatlassPy::Kernel" in text) != is_catlass
