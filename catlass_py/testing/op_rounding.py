"""What rounding may cost an op whose formula is right.

Only the loss that no better order of steps could avoid is allowed. It has three sources: the
reference's conditioning, cancellation in the reference as it is written, and the rounded operands
and results of elementary functions, since a chip has no `expm1`, `log1p` or `erfc`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from catlass_py.device.casts import cast
from catlass_py.device.formats import FLOAT64, Array, DType
from catlass_py.device.tensors import LocalTensor
from catlass_py.epilogue.compute.program import Program
from catlass_py.testing.reference import Reference, evaluate
from catlass_py.testing.values import ulp

_FUNCTIONS = ("exp", "ln", "sqrt", "rsqrt", "reciprocal", "erf", "tanh", "sigmoid", "silu")
_FUNCTION_ULP = 4
_MOST_ROUNDINGS = 16
# So close to an input that a smooth function is a parabola, to the last bit of a float64.
_PROBES = np.random.default_rng(0).uniform(0, 2.0**-22, 16)
_PARABOLAS = np.vander(_PROBES / _PROBES.max(), 3)
_OFF_PARABOLA = np.eye(len(_PROBES)) - _PARABOLAS @ np.linalg.pinv(_PARABOLAS)


def exact_steps(
    program: Program, inputs: Sequence[Array], nudge: tuple[int, int] | None = None
) -> Iterator[Array]:
    """Each step's result with no rounding. `nudge` is a step and the ulps to add to its result."""
    data = dict(zip(program.inputs, inputs, strict=True))
    for index, step in enumerate(program.steps):
        operands = [
            data[each] if isinstance(each, LocalTensor) else np.float64(each)
            for each in step.operands
        ]
        data[program.dst] = result = np.empty_like(inputs[0])
        step.instruction.execute(result, operands)
        if nudge is not None and index == nudge[0]:
            result += nudge[1] * ulp(result, program.dtype)
        yield result


def count_roundings(program: Program) -> int:
    """The ulps that the steps can lose if none of them magnifies an earlier error."""
    count = 0
    for step in program.steps:
        scalars = (each for each in step.operands if not isinstance(each, LocalTensor))
        count += _FUNCTION_ULP if step.name in _FUNCTIONS else 1
        count += sum(float(cast(each, program.dtype)) != each for each in scalars)
    return min(count, _MOST_ROUNDINGS)


def function_shift(program: Program, inputs: Sequence[Array]) -> Array:
    """How far the result moves for an ulp of an elementary function's operand or result."""
    places = set()
    for index, step in enumerate(program.steps):
        if step.name in _FUNCTIONS:
            places |= {index, index - (program.dst in step.operands)}
    *_, exact = exact_steps(program, inputs)
    shift = np.zeros_like(exact)
    for nudge in ((place, sign) for place in places for sign in (1, -1)):
        *_, moved = exact_steps(program, inputs, nudge)
        shift = np.fmax(shift, np.where(np.isfinite(moved), np.abs(moved - exact), 0))
    return shift


def reference_noise(reference: Reference, inputs: Sequence[Array], dtype: DType) -> Array:
    """What the reference's own steps would lose in `dtype`, judged by its jitter in float64."""
    probed = [np.multiply.outer(1 + _PROBES, each).ravel() for each in inputs]
    results = evaluate(reference, probed).reshape(len(_PROBES), -1)
    jitter = np.abs(_OFF_PARABOLA @ (results - results[0])).max(axis=0)
    return np.where(np.isfinite(jitter), jitter * (ulp(1.0, dtype) / ulp(1.0, FLOAT64)), 0)


def is_proportional(inputs: Sequence[Array], expected: Array) -> bool:
    """Whether the reference is one input times a constant for each sign, as relu and abs are."""
    if len(inputs) > 1:
        return False
    x = inputs[0]
    with np.errstate(all="ignore"):
        slopes = ((expected / x)[np.isfinite(x) & side] for side in (x > 0, x < 0))
        return all(np.allclose(each, each[:1], rtol=2.0**-48, atol=0) for each in slopes)
