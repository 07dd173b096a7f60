"""What `catlass-py demo` runs: each epilogue beside its meaning in float64."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from catlass_py import fn, fuse
from catlass_py.device.formats import Array
from catlass_py.epilogue import (
    ComputeFn,
    TopologicalVisitor,
    TreeVisitor,
    VisitorAccLoad,
    VisitorAuxLoad,
    VisitorAuxStore,
    VisitorCompute,
    VisitorImpl,
    VisitorRowBroadcast,
    ops,
)

_EXAMPLE_SHAPE = 512, 1024, 256
_TOKENS, _WIDTH, _HIDDEN = 512, 768, 3072


class Case(NamedTuple):
    name: str
    epilogue: Any
    meaning: Callable[..., Array]
    a: Array
    b: Array
    inputs: dict[str, Array]
    acc_in_ub: bool = False


def _tree(op: ComputeFn, *more: VisitorImpl) -> TreeVisitor:
    compute = TreeVisitor(VisitorCompute(op, "float32"), VisitorAccLoad("float32"), *more)
    return TreeVisitor(VisitorAuxStore("float32"), compute)


def _tanh() -> TopologicalVisitor:
    """(e - 1) / (e + 1), where e is exp(2x) of the clamped accumulator."""
    steps = [ops.Mins(8.8), ops.Maxs(-8.8), ops.Muls(2), ops.Exp()]
    steps += [ops.Adds(-1), ops.Adds(1), ops.Div()]
    return TopologicalVisitor(
        [[], [0], [1], [2], [3], [4], [4], [5, 6], [7]],
        VisitorAccLoad("float32"),
        *(VisitorCompute(op, "float32") for op in steps),
        VisitorAuxStore("float32"),
    )


def _sigmoid(c: Array) -> Array:
    result: Array = (1 + np.tanh(c / 2)) / 2
    return result


def catlass_examples(rng: np.random.Generator) -> Iterator[Case]:
    """The graphs of CATLASS's `64_ascend950_matmul_evg`, on its range of inputs."""
    m, n, k = _EXAMPLE_SHAPE
    a, b, x = (rng.uniform(-5, 5, shape).astype(np.float32) for shape in ((m, k), (k, n), (m, n)))
    add = _tree(ops.Add(), VisitorAuxLoad("float32", name="x"))
    bias = _tree(ops.Add(), VisitorRowBroadcast("float32", name="x"))
    yield Case("add", add, lambda c, x: c + x, a, b, {"x": x})
    yield Case("add_ub", add, lambda c, x: c + x, a, b, {"x": x}, acc_in_ub=True)
    yield Case("bias", bias, lambda c, x: c + x, a, b, {"x": x[0]})
    yield Case("leaky_relu", _tree(ops.LeakyRelu(0.1)), lambda c: np.maximum(c, c / 10), a, b, {})
    yield Case("sigmoid", _tree(ops.Sigmoid()), _sigmoid, a, b, {})
    yield Case("silu", _tree(ops.Silu()), lambda c: c * _sigmoid(c), a, b, {})
    yield Case("tanh", _tanh(), np.tanh, a, b, {})


@fuse
def _up(acc: Any, bias: Any) -> Any:
    return fn.gelu(acc + bias, approximate="tanh").astype("float16")


@fuse
def _down(acc: Any, bias: Any, residual: Any) -> Any:
    return (acc + bias + residual).astype("float16")


def _gelu(c: Array, bias: Array) -> Array:
    x = c + bias
    result: Array = x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x * x * x))) / 2
    return result


def mlp_layer(rng: np.random.Generator, run: Callable[[Case], Array]) -> None:
    """A float16 transformer MLP as two fused matmuls. `run` gives each one's output."""

    def normal(*shape: int, scale: float = 1.0) -> Array:
        return (scale * rng.standard_normal(shape, np.float32)).astype(np.float16)

    x, w_up = normal(_TOKENS, _WIDTH), normal(_WIDTH, _HIDDEN, scale=_WIDTH**-0.5)
    hidden = run(Case("mlp up: bias, GELU", _up, _gelu, x, w_up, {"bias": normal(_HIDDEN)}))
    w_down = normal(_HIDDEN, _WIDTH, scale=_HIDDEN**-0.5)
    inputs = {"bias": normal(_WIDTH), "residual": x}
    name = "mlp down: bias, residual"
    run(Case(name, _down, lambda c, bias, residual: c + bias + residual, hidden, w_down, inputs))
