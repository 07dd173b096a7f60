"""Loops, inputs and comparisons that the tests of the kernels share."""

import functools
import math

import numpy as np
import pytest

from catlass_py.codegen.backends import compile_loop
from catlass_py.codegen.loop import Apply, Convert, Load, Loop, Store
from catlass_py.device.formats import ELEMENT_TYPES, FLOAT32, INT32, is_integer
from catlass_py.device.instructions import INSTRUCTIONS
from catlass_py.device.rounding import RoundMode

_AVX512 = ("+avx2", "+fma", "+f16c", "+avx512f", "+avx512bw", "+avx512dq", "+avx512vl")
_REDUCED = {
    "zen4": ("znver4", (*_AVX512, "+avx512vnni", "+avx512bf16", "+avx512vbmi")),
    "avx512": ("skylake-avx512", _AVX512),
    "avx2": ("haswell", ("+avx2", "+fma", "+f16c")),
    "avxvnni": ("haswell", ("+avx2", "+fma", "+f16c", "+avxvnni")),
    "sse2": ("x86-64", ("+sse2",)),
}
BACKENDS = ("numpy", "llvm")
TARGETS = ("llvm", "avx2", "sse2")


def target_named(name):
    """This CPU, or an older x86 whose code it can run."""
    jit = pytest.importorskip("catlass_py.codegen.llvm.jit")
    if name == "llvm":
        return jit.host()
    cpu, features = _REDUCED[name]
    if not set(features) <= set(jit.host().features):
        pytest.skip(f"This CPU cannot run {name} code.")
    return jit.Target(jit.host().triple, cpu, features)


@functools.cache
def kernel_for(loop, name):
    if name == "numpy":
        return compile_loop(loop, name)
    target = target_named(name)
    from catlass_py.codegen.llvm.loop.kernel import LlvmKernel

    return LlvmKernel(loop, target)


def op(name, *operands, dtype=FLOAT32):
    return Apply(dtype, INSTRUCTIONS[name], operands)


def storing_each(dtype, inputs, values):
    """A loop that loads `inputs` arrays and stores each of `values`."""
    loads = [Load(dtype, slot) for slot in range(inputs)]
    stores = [Store(number, number) for number in range(inputs, inputs + len(values))]
    return Loop((*loads, *values), tuple(stores))


def results_of(loop, name, *inputs):
    """The stored values of a `storing_each` loop on flat inputs."""
    outputs = [np.empty(len(inputs[0]), loop.values[store.value].dtype) for store in loop.stores]
    kernel_for(loop, name).run(1, len(inputs[0]), [x[None] for x in (*inputs, *outputs)], ())
    return outputs


def instruction_loop(dtype, exact):
    values = [
        op(instruction.name, *range(len(instruction.forms[0])), dtype=dtype)
        for instruction in INSTRUCTIONS.values()
        if instruction.exact == exact and any(dtype in each for each in instruction.types.values())
    ]
    return storing_each(dtype, 3, values)


def cast_loop(source):
    """Every cast from float32 or int32. Other types widen to those, so a sample of theirs does."""
    casts = [
        Convert(target, 0, mode, saturate)
        for target in ELEMENT_TYPES
        for mode in RoundMode
        for saturate in (None, not is_integer(target))
    ]
    if source not in (FLOAT32, INT32):
        casts = [*casts[:: 2 * len(RoundMode)], *casts[1 + ELEMENT_TYPES.index(source) :: 9]]
    return storing_each(source, 1, casts)


def telling_values(dtype):
    """Every value of a short type. Of a long one, those on and beside every kind of tie."""
    if dtype.itemsize <= 2:
        return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    rng = np.random.default_rng(0)
    nudges = np.array([-1, 0, 1])[:, None]
    if dtype == INT32:
        shifted = rng.integers(-(2**31), 2**31, 8000) >> rng.integers(0, 31, 8000)
        cleared = rng.integers(0, 31, 8000)
        edges = np.outer([1, -1], 2 ** np.arange(32)).ravel()
        numbers = np.concatenate(
            [shifted >> cleared << cleared, shifted, edges, [65504, 65520, 464]]
        )
        return (numbers + nudges).astype(dtype).ravel()
    cleared = np.arange(24)
    mantissas = np.concatenate(
        [rng.integers(0, 2**23, (2, 24)) >> cleared << cleared, [2**23 - 2**cleared], [2**cleared]]
    )
    bits = (np.arange(512)[:, None] << 23) + np.unique(mantissas)
    return (bits.ravel() + nudges).astype(np.uint32).view(dtype).ravel()


def mismatches(actual, expected):
    """Where the bits differ, NaN payloads aside."""
    bits = f"u{actual.itemsize}"
    with np.errstate(all="ignore"):
        both_nan = np.isnan(actual) & np.isnan(expected)
    return np.flatnonzero((actual.view(bits) != expected.view(bits)) & ~both_nan)


def _sigmoid(x):
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x)))


EXACT_FUNCTIONS = {
    "exp": np.exp,
    "ln": np.log,
    "sigmoid": _sigmoid,
    "silu": lambda x: x * _sigmoid(x),
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf),
}


def exactly(row, *operands):
    """An instruction in float64: by a formula above, or else by NumPy's own float64 function."""
    with np.errstate(all="ignore"):
        operands = np.broadcast_arrays(*(np.asarray(each).astype(float) for each in operands))
        if row.name in EXACT_FUNCTIONS:
            return EXACT_FUNCTIONS[row.name](*operands)
        row.meaning(*operands, out=(out := np.empty_like(operands[0])))
    return out


def ulp_errors(actual, exact):
    """In units of the last place of `actual`'s type at the float64 `exact`."""
    limits = np.finfo(actual.dtype)
    with np.errstate(all="ignore"):
        exponent = np.where(exact == 0, limits.minexp, np.frexp(exact)[1] - 1)
        unit = np.ldexp(1.0, np.maximum(exponent, limits.minexp) - limits.nmant)
        errors = np.abs(actual.astype(float) - exact) / unit
        agree = (actual == exact.astype(actual.dtype)) | (np.isnan(actual) & np.isnan(exact))
    return np.where(agree, 0, np.nan_to_num(errors, nan=np.inf))
