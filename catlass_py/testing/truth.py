"""A call's epilogue in other precisions: the truth and the reference of the ratio test."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import attrs
import ml_dtypes
import numpy as np

from catlass_py.blocks.gemm import Gemm, GroupedGemm
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.casts import cast, scalar_as
from catlass_py.device.formats import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Array, DType, is_integer
from catlass_py.device.rounding import RoundMode, round_to_whole
from catlass_py.device.tensors import LocalTensor
from catlass_py.epilogue.meaning.forms import Apply, Convert, Form, Opaque, Read, Reduce, Write
from catlass_py.epilogue.meaning.maps import ACCUMULATOR
from catlass_py.errors import UnsupportedError
from catlass_py.testing.bound_call import BoundCall
from catlass_py.testing.bounds import Item, accumulator_of, evaluate
from catlass_py.testing.intervals import Interval
from catlass_py.testing.values import range_of, widened


def float64_truth(gemm: Gemm | GroupedGemm, a: object, b: object, /, **arguments: Any) -> Any:
    """What `gemm(a, b, **arguments)` gives if the product and every float step are in float64.

    A cast between floats rounds nothing, and one to integers stays. Every output comes as float64.
    """
    call = BoundCall(gemm, a, b, arguments)
    return _as_returned(call, _evaluated(call, None))


def same_precision_reference(
    gemm: Gemm | GroupedGemm, a: object, b: object, /, **arguments: Any
) -> Any:
    """What separate operators give, each of which rounds to the precision of the 16-bit output.

    If the call has no such output, this is its own result.
    """
    call = BoundCall(gemm, a, b, arguments)
    types = [spec.dtype for spec in call.plan.outputs]
    narrow = next((each for each in (BFLOAT16, FLOAT16) if each in types), None)
    if narrow is None:
        return call.run()
    outputs = _evaluated(call, ml_dtypes.finfo(narrow).nmant + 1)
    return _as_returned(call, list(map(cast, outputs, types)))


def _as_returned(call: BoundCall, outputs: list[Array]) -> Any:
    return tuple(outputs) if len(outputs) > 1 or call.plan.graph.returns_tuple else outputs[0]


def _evaluated(call: BoundCall, digits: int | None) -> list[Array]:
    plan, graph = call.plan, call.plan.graph
    for _, form in graph.meaning.each(Opaque, idle=True):
        raise UnsupportedError(
            f"{graph.label(form.member)} states no meaning, so it can run only in its own types."
        )
    meaning = attrs.evolve(graph.meaning, forms=tuple(map(_in_float64, graph.meaning.forms)))
    outputs = tuple(
        x if is_integer(x.dtype) else TensorSpec(x.shape, FLOAT64) for x in plan.outputs
    )
    wide = attrs.evolve(plan, graph=attrs.evolve(graph, meaning=meaning), outputs=outputs)
    sums = (accumulator_of(plan, call.operands, at, _product) for at in np.ndindex(*plan.batch))
    results, _ = evaluate(wide, call.arguments, sums, functools.partial(_Exact, digits))
    return [np.where(low == high, low, low / 2 + high / 2) for low, high in results]


def _product(x: Array, y: Array, _: DType) -> Interval:
    return Interval.of(x @ y)


def _in_float64(form: Form) -> Form:
    """Ops and casts keep their types, which say what they do."""
    is_stored = isinstance(form, Write | Reduce) or (
        isinstance(form, Read) and form.source == ACCUMULATOR
    )
    return attrs.evolve(form, dtype=FLOAT64) if is_stored and not is_integer(form.dtype) else form


class _Exact(Item):
    """It keeps `digits` binary digits of each float, at any magnitude, or all of them."""

    def __init__(self, digits: int | None, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._digits = digits

    def value(self, form: Form, operands: Sequence[Interval]) -> Interval:
        if isinstance(form, Apply) and not is_integer(form.dtype):
            values = self._apply(form, [each.low for each in operands])
        elif isinstance(form, Convert) and not form.keeps_bits:
            values = self._convert(form, operands[0].low)
        else:
            result = super().value(form, operands)
            is_product = isinstance(form, Read) and form.source == ACCUMULATOR
            return result.each(self._rounded) if is_product and form.dtype == FLOAT64 else result
        return Interval(values, values)

    def _rounded(self, values: Array) -> Array:
        if self._digits is None:
            return values
        fraction, exponent = np.frexp(values)
        return np.asarray(
            np.ldexp(np.rint(np.ldexp(fraction, self._digits)), exponent - self._digits)
        )

    def _apply(self, form: Apply, inputs: Sequence[Array]) -> Array:
        program = form.program
        held = dict(zip(program.inputs, inputs, strict=True))
        for step in program.steps:
            dtype = form.dtype if step.instruction.on_bits else FLOAT64
            operands = [
                cast(held[x], dtype) if isinstance(x, LocalTensor) else scalar_as(x, dtype)
                for x in step.operands
            ]
            step.instruction.execute(out := np.empty(inputs[0].shape, dtype), operands)
            held[program.dst] = self._rounded(widened(out))
        return held[program.dst]

    def _convert(self, form: Convert, values: Array) -> Array:
        if is_integer(form.dtype):
            return widened(cast(values, form.dtype, form.round_mode, form.saturate))
        if form.source_type == form.dtype == FLOAT32 and form.round_mode is not RoundMode.NONE:
            return round_to_whole(values, form.round_mode)
        if form.saturate and form.dtype != FLOAT32:
            return np.asarray(np.clip(np.nan_to_num(values), *range_of(form.dtype)))
        return values
