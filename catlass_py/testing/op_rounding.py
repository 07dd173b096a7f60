"""What rounding may cost an op whose formula is right.

Only the loss that no better order of steps could avoid is allowed. It has three sources: the
reference's conditioning, cancellation in the reference as it is written, and the rounded operands
and results of elementary functions, since a chip has no `expm1`, `log1p` or `erfc`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import zip_longest

import numpy as np

from catlass_py.device.casts import cast
from catlass_py.device.formats import FLOAT64, Array, DType
from catlass_py.device.instructions import INSTRUCTIONS
from catlass_py.device.tensors import LocalTensor
from catlass_py.epilogue.compute.program import Program
from catlass_py.testing.reference import Reference, evaluate
from catlass_py.testing.values import ulp

_FUNCTIONS = (
    "sqrt",
    "rsqrt",
    "reciprocal",
    *(x.name for x in INSTRUCTIONS.values() if not x.exact),
)
_FUNCTION_ULP = 4
_MOST_ROUNDINGS = 16
# So close to an input that a smooth function is a parabola, to the last bit of a float64.
_PROBES = np.random.default_rng(0).uniform(0, 2.0**-22, 16)
_PARABOLAS = np.vander(_PROBES / _PROBES.max(), 3)
_OFF_PARABOLA = np.eye(len(_PROBES)) - _PARABOLAS @ np.linalg.pinv(_PARABOLAS)


def exact_steps(
    program: Program, inputs: Sequence[Array], nudge: tuple[int, int] | None = None
) -> Iterator[Array]:
    """Each step's result with no rounding. `nudge` is a step and the ulps to add to its size."""
    data = dict(zip(program.inputs, inputs, strict=True))
    for index, step in enumerate(program.steps):
        operands = [
            data[each] if isinstance(each, LocalTensor) else np.float64(each)
            for each in step.operands
        ]
        data[program.dst] = result = np.empty_like(inputs[0])
        step.instruction.execute(result, operands)
        if nudge is not None and index == nudge[0]:
            # Rounding stops at zero, which may be the edge of the next step's domain.
            size = np.maximum(np.abs(result) + nudge[1] * ulp(result, program.dtype), 0)
            np.copysign(size, result, out=result)
        yield result


def unavoidable_loss(
    program: Program, inputs: Sequence[Array], unit: Array, *, needs_functions: bool
) -> Array:
    """What the steps can lose if only elementary functions magnify an error.

    An ordinary rounding costs `unit`. One of a function's operand or result costs what it moves the
    op's result by, and so excuses no other step.
    """
    *_, exact = exact_steps(program, inputs)

    def shift(index: int) -> Array:
        if not needs_functions:
            return unit
        moved = ([*exact_steps(program, inputs, (index, sign))][-1] for sign in (1, -1))
        up, down = (np.where(np.isfinite(each), np.abs(each - exact), 0) for each in moved)
        return np.asarray(np.maximum(up, down))

    costs: list[Array] = []
    for index, (step, after) in enumerate(zip_longest(program.steps, program.steps[1:])):
        scalars = (each for each in step.operands if not isinstance(each, LocalTensor))
        costs += [unit for each in scalars if float(cast(each, program.dtype)) != each]
        if step.name in _FUNCTIONS:
            costs += [np.fmax(shift(index), ulp(exact, program.dtype))] * _FUNCTION_ULP
        elif after and after.name in _FUNCTIONS and program.dst in after.operands:
            costs.append(np.fmax(shift(index), unit))
        else:
            costs.append(unit)
    return np.asarray(np.fmin(np.sum(costs, axis=0), _MOST_ROUNDINGS * np.fmax.reduce(costs)))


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
