"""What machine code computes in a lane, on this CPU and with its features switched off."""

import functools
import itertools
import re

import ml_dtypes
import numpy as np
import pytest

from catlass_py.codegen.loop import Convert, Load, Loop, Reduce, Store
from catlass_py.device.exact_casts import convert
from catlass_py.device.formats import ELEMENT_TYPES, FLOAT16, FLOAT32, INT32, as_format, is_integer
from catlass_py.device.rounding import RoundMode
from tests.codegen.loops import (
    TARGETS,
    cast_loop,
    exactly,
    instruction_loop,
    kernel_for,
    mismatches,
    op,
    results_of,
    storing_each,
    target_named,
    telling_values,
    ulp_errors,
)


def special_values(dtype):
    if is_integer(dtype):
        limits = np.iinfo(dtype)
        return np.array([0, 1, -1, 2, -7, limits.min, limits.min + 1, limits.max], dtype)
    limits = ml_dtypes.finfo(dtype)
    sizes = np.array([0, 1, 3, np.inf, np.nan, limits.max, limits.tiny, limits.smallest_subnormal])
    return np.concatenate([sizes, -sizes]).astype(dtype)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ELEMENT_TYPES, ids=str)
def test_exact_instructions_give_the_bits_of_numpy(dtype, target):
    loop, rng = instruction_loop(dtype, exact=True), np.random.default_rng(1)
    specials = np.array(list(itertools.product(special_values(dtype), repeat=3)), dtype).T
    inputs = [np.concatenate([row, rng.choice(telling_values(dtype), 30_000)]) for row in specials]
    results = zip(
        results_of(loop, target, *inputs), results_of(loop, "numpy", *inputs), strict=True
    )
    for value, (actual, expected) in zip(loop.values[3:], results, strict=True):
        wrong = mismatches(actual, expected)
        assert not wrong.size, (value, [x[wrong[0]] for x in (*inputs, actual, expected)])


@functools.lru_cache(maxsize=1)
def defined_casts(source):
    x = telling_values(source)
    with np.errstate(all="ignore"):
        return [
            convert(x, as_format(cast.dtype), cast.round_mode, cast.saturate)
            for cast in cast_loop(source).values[1:]
        ]


@pytest.mark.parametrize("target", [*TARGETS, "numpy"])
@pytest.mark.parametrize("source", ELEMENT_TYPES, ids=str)
def test_casts_give_the_bits_of_the_definition(source, target):
    loop, x = cast_loop(source), telling_values(source)
    results = zip(loop.values[1:], results_of(loop, target, x), defined_casts(source), strict=True)
    for cast, actual, expected in results:
        wrong = mismatches(actual, expected)
        assert not wrong.size, (cast, [each[wrong[0]] for each in (x, actual, expected)])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT16], ids=str)
def test_elementary_functions_are_within_four_ulp(dtype, target):
    x = telling_values(dtype)
    if dtype == FLOAT32:
        rng = np.random.default_rng(2)
        x = np.concatenate([x, rng.uniform(-112, 92, 50_000), rng.normal(size=50_000)], dtype=dtype)
    loop = instruction_loop(dtype, exact=False)
    inputs = [x, *(np.random.default_rng(seed).permutation(x) for seed in (0, 1))]
    for value, actual in zip(loop.values[3:], results_of(loop, target, *inputs), strict=True):
        exact = exactly(value.instruction, *inputs[: len(value.operands)])
        errors = ulp_errors(actual, exact)
        assert errors.max() <= 4, (value, x[errors.argmax()])
        assert (np.signbit(actual) == np.signbit(exact))[exact == 0].all(), value


@pytest.mark.parametrize("target", TARGETS)
def test_a_far_argument_changes_no_bit_in_the_lanes_beside_it(target):
    loop = instruction_loop(FLOAT32, exact=False)
    calm = np.random.default_rng(3).normal(0, 9, 999).astype(FLOAT32)
    mixed = calm.copy()
    mixed[::3] = np.resize([np.nan, -np.inf, 85, -100, 1e30], 333)
    results = (results_of(loop, target, x, x, x) for x in (calm, mixed))
    for value, alone, beside in zip(loop.values[3:], *results, strict=True):
        assert not mismatches(alone[1::3], beside[1::3]).size, value


def test_the_comparisons_notice_a_wrong_lane():
    right = np.array([0.0, 1.0, np.nan, np.inf], FLOAT32)
    wrong = np.array([-0.0, 1 + 5 * 2.0**-23, 1.0, 3e38], FLOAT32)
    assert mismatches(wrong, right).tolist() == [0, 1, 2, 3]
    assert (ulp_errors(wrong, right.astype(float))[1:] > 4).all()


@pytest.mark.parametrize("target", TARGETS)
def test_a_product_rounds_before_it_is_added(target):
    loop = Loop((Load(FLOAT32, 0), op("mul", 0, 0), op("sub", 1, 0)), (Store(1, 2),))
    x = np.random.default_rng(3).uniform(1, 1.01, (1, 64)).astype(FLOAT32)
    out = np.empty_like(x)
    kernel_for(loop, target).run(1, 64, [x, out], ())
    assert (out == x * x - x).all()
    assert (out != (x.astype(float) ** 2 - x).astype(FLOAT32)).any()


@pytest.mark.parametrize("triple", ["aarch64-unknown-linux-gnu", "x86_64-unknown-linux-gnu"])
def test_code_for_a_plain_cpu_calls_nothing_outside_itself(triple):
    target_named("llvm")
    from llvmlite import binding

    from catlass_py.codegen.llvm.jit import Target
    from catlass_py.codegen.llvm.loop.sweep import write_module

    def outside_calls(text):
        module = binding.parse_assembly(text)
        module.verify()
        assembly = target.machine().emit_assembly(module)
        defined = set(re.findall(r"^([\w.]+):", assembly, re.MULTILINE))
        symbols = re.findall(
            r"(?:\bbl?\s+|\bcallq?\s+|movabsq\s+\$|_g0_nc:)([A-Za-z_][\w.]*)", assembly
        )
        return set(symbols) - defined

    target = Target(triple)
    folds = [
        Reduce(1 + 2 * at + axis, 0, name, axis)
        for at, name in enumerate(["sum", "max"])
        for axis in (0, 1)
    ]
    loops = [
        instruction_loop(FLOAT16, exact=True),
        instruction_loop(FLOAT16, exact=False),
        Loop((Load(FLOAT16, 0),), (), tuple(folds)),
        instruction_loop(INT32, exact=True),
        cast_loop(FLOAT32),
        storing_each(INT32, 1, [Convert(FLOAT32, 0, mode) for mode in RoundMode]),
    ]
    for loop in loops:
        assert not outside_calls(write_module(loop, target.lanes, target.has_half))
    assert outside_calls("define float @f(float %x) {\n%y = frem float %x, %x\nret float %y\n}")
