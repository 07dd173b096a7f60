"""Torch's functions that take more than a line to say, under torch's names for their arguments."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from catlass_py._support.source import refusal
from catlass_py.device.formats import FLOAT32, INT32
from catlass_py.epilogue.meaning.maps import ColumnNumbers
from catlass_py.epilogue.tracing.language import derived_fn, functions, indices, reducing, views
from catlass_py.epilogue.tracing.language.operations import ADD, DIV, MUL, SUB, is_whole
from catlass_py.epilogue.tracing.language.torch_types import convert, promoting, scaling, type_of
from catlass_py.epilogue.tracing.language.values import apply, as_value
from catlass_py.errors import ArgumentError, UnsupportedError


class Ranked(NamedTuple):
    """What `max`, `min` and `topk` give along a dimension."""

    values: Any
    indices: Any


def only(supported: object, what: str) -> None:
    if not supported:
        raise refusal(UnsupportedError, f"A fused function cannot use {what}")


def shape_of(x: Any) -> tuple[int, ...]:
    return as_value(x).shape


def _place(x: Any, dim: int) -> int:
    """The dimension, counted from the front."""
    return len(shape_of(x)) + views.axis_of(shape_of(x), dim)


def listed(extents: tuple[Any, ...]) -> tuple[int, ...]:
    """Torch takes both `view(2, 3)` and `view((2, 3))`."""
    is_packed = len(extents) == 1 and isinstance(extents[0], (tuple, list))
    return tuple(extents[0]) if is_packed else extents


def view(input: Any, *extents: Any, shape: Any = None) -> Any:
    wanted = listed(extents or (shape,))
    only(all(hasattr(each, "__index__") for each in wanted), ".view with a type")
    return views.reshape(input, wanted)


def flatten(input: Any, start_dim: int = 0, end_dim: int = -1) -> Any:
    shape, start, end = shape_of(input), _place(input, start_dim), _place(input, end_dim) + 1
    return views.reshape(input, (*shape[:start], math.prod(shape[start:end]), *shape[end:]))


def unflatten(input: Any, dim: int, sizes: Any) -> Any:
    shape, at = shape_of(input), _place(input, dim)
    return views.reshape(input, (*shape[:at], *sizes, *shape[at + 1 :]))


def squeeze(input: Any, dim: Any = None) -> Any:
    shape = shape_of(input)
    return views.squeeze(input, [each for each in views.axes_of(shape, dim) if shape[each] == 1])


def expand(input: Any, *sizes: Any) -> Any:
    wanted = listed(sizes)
    old = (1,) * (len(wanted) - len(shape_of(input))) + shape_of(input)
    return views.broadcast_to(input, [old[at] if x == -1 else x for at, x in enumerate(wanted)])


def tile(input: Any, *dims: Any) -> Any:
    counts = listed(dims)
    tiled = views.reshape(input, (1,) * (len(counts) - len(shape_of(input))) + shape_of(input))
    for axis, count in enumerate(counts, -len(counts)):
        tiled = views.concatenate([tiled] * count, axis)
    return tiled


def split(tensor: Any, split_size: Any, dim: int = 0) -> tuple[Any, ...]:
    """By the size of a piece, or of each, where NumPy takes a count or the cuts."""
    extent = shape_of(tensor)[_place(tensor, dim)]
    is_list = isinstance(split_size, (tuple, list))
    if (sum(split_size) != extent or min(split_size) < 0) if is_list else split_size < 1:
        raise refusal(ArgumentError, f"{extent} elements cannot be split by sizes {split_size}")
    ends = itertools.accumulate(split_size[:-1]) if is_list else range(0, extent, split_size)[1:]
    return views.split(tensor, list(ends), dim)


def chunk(input: Any, chunks: int, dim: int = 0) -> tuple[Any, ...]:
    if chunks < 1:
        raise refusal(ArgumentError, f"chunks must be at least 1, got {chunks}")
    return split(input, max(1, -(-shape_of(input)[_place(input, dim)] // chunks)), dim)


def select(input: Any, dim: int, index: Any) -> Any:
    return views.index(input, (*[slice(None)] * _place(input, dim), index))


def narrow(input: Any, dim: int, start: int, length: int) -> Any:
    extent = shape_of(input)[_place(input, dim)]
    first = start + extent * (start < 0)
    if not 0 <= first <= first + length <= extent:
        raise refusal(ArgumentError, f"{length} elements from {start} do not fit in {extent}")
    return select(input, dim, slice(first, first + length))


def unbind(input: Any, dim: int = 0) -> tuple[Any, ...]:
    return tuple([select(input, dim, at) for at in range(shape_of(input)[_place(input, dim)])])


def joining(join: Callable[..., Any]) -> Callable[..., Any]:
    return lambda tensors, dim=0: promoting(lambda *parts: join(parts, dim))(*tensors)


def reduction(reduce: Callable[..., Any]) -> Callable[..., Any]:
    def reduced(input: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
        return reduce(convert(input, dtype), None if dim in ((), []) else dim, keepdims=keepdim)

    return reduced


def extreme(
    reduce: Callable[..., Any], rank: Callable[..., Any], pairwise: Callable[..., Any]
) -> Callable[..., Any]:
    def found(input: Any, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
        if isinstance(dim, (int, np.integer)):
            return Ranked(reduce(input, dim, keepdims=keepdim), rank(input, dim, keepdims=keepdim))
        other = dim if other is None else other
        return reduce(input) if other is None else promoting(pairwise)(input, other)

    return found


def spread(measure: Callable[..., Any]) -> Callable[..., Any]:
    """`var` or `std`, which are unbiased unless told otherwise."""

    def measured(
        input: Any,
        dim: Any = None,
        unbiased: bool = True,
        keepdim: bool = False,
        *,
        correction: Any = None,
    ) -> Any:
        if isinstance(dim, bool):
            dim, unbiased = None, dim
        ddof = int(unbiased) if correction is None else correction
        return measure(input, dim, ddof=ddof, keepdims=keepdim)

    return measured


def topk(input: Any, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Ranked:
    only(largest, "topk with largest=False")
    only(views.axis_of(shape_of(input), dim) == -1, "topk along any dimension but the last")
    return Ranked(*reducing.top_k(input, k))


def _widened(x: Any) -> Any:
    return convert(x, FLOAT32)


def _like(result: Any, x: Any) -> Any:
    return result if is_whole(type_of(x)) else convert(result, type_of(x))


def logsumexp(input: Any, dim: Any, keepdim: bool = False) -> Any:
    x = _widened(input)
    top = reducing.max(x, dim, keepdims=True)
    top = functions.where(np.isinf(top), 0, top)
    total = derived_fn.log(reducing.sum(derived_fn.exp(x - top), dim, keepdims=True)) + top
    return _like(total if keepdim else views.squeeze(total, dim), input)


def norm(
    input: Any, p: Any = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Any:
    only(p in (1, 2, "fro", math.inf), f"a norm of order {p}")
    input = convert(input, dtype)
    x = _widened(input)
    if p in (2, "fro"):
        return _like(derived_fn.sqrt(reducing.sum(x * x, dim, keepdims=keepdim)), input)
    return _like((reducing.sum if p == 1 else reducing.max)(abs(x), dim, keepdims=keepdim), input)


def normalize(input: Any, p: float = 2.0, dim: Any = 1, eps: float = 1e-12) -> Any:
    return input / functions.maximum(norm(input, p, dim, keepdim=True), eps)


def normalising(function: Callable[..., Any]) -> Callable[..., Any]:
    def normalised(input: Any, dim: Any = None, dtype: Any = None, *, _stacklevel: int = 0) -> Any:
        only(dim is not None, f"{function.__name__} without dim")
        return function(convert(input, dtype), dim)

    return normalised


def _last_axes(x: Any, normalized_shape: Any) -> tuple[int, ...]:
    wanted = listed((normalized_shape,))
    if shape_of(x)[-len(wanted) :] != wanted:
        problem = f"A norm over {wanted} does not fit a value of shape {shape_of(x)}"
        raise refusal(ArgumentError, problem)
    return tuple(range(-len(wanted), 0))


def rms_norm(input: Any, normalized_shape: Any, weight: Any = None, eps: Any = None) -> Any:
    # Torch takes the default from the type that it computes in, not from the input's.
    eps = float(np.finfo(FLOAT32).eps) if eps is None else eps
    axes = _last_axes(input, normalized_shape)
    return _like(reducing.rms_norm(input, weight, eps, axis=axes), input)


def layer_norm(
    input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5
) -> Any:
    axes = _last_axes(input, normalized_shape)
    return _like(reducing.layer_norm(input, weight, bias, eps, axis=axes), input)


def dropout(input: Any, p: float = 0.5, training: bool = True) -> Any:
    if training and p:
        problem = "A fused function draws no random numbers, so dropout cannot train"
        raise refusal(UnsupportedError, problem, "Call .eval() on the module.")
    return input


def glu(input: Any, dim: int = -1) -> Any:
    value, gate = views.split(input, 2, dim)
    return value * derived_fn.sigmoid(gate)


def prelu(input: Any, weight: Any) -> Any:
    after = [1] * (len(shape_of(input)) - 2) if math.prod(shape_of(weight)) > 1 else []
    return functions.leaky_relu(input, views.reshape(weight, (-1, *after)))


def scaled(x: Any, factor: Any) -> Any:
    return x if isinstance(factor, int) and factor == 1 else apply(MUL, x, factor)


def divide(input: Any, other: Any, *, rounding_mode: str | None = None) -> Any:
    only(rounding_mode is None, "a division with rounding_mode")
    return scaling(lambda x, y: apply(DIV, x, y))(input, other)


def lerp(input: Any, end: Any, weight: Any) -> Any:
    return apply(ADD, input, apply(MUL, weight, apply(SUB, end, input)))


def nan_to_num(input: Any, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Any:
    if is_whole(type_of(input)):
        return input
    largest = float(np.nextafter(*np.array([np.inf, 0], type_of(input))))
    x = functions.where(input == np.inf, largest if posinf is None else posinf, input)
    x = functions.where(input == -np.inf, -largest if neginf is None else neginf, x)
    return functions.where(np.isnan(input), 0 if nan is None else nan, x)


def masked_fill(input: Any, mask: Any, value: Any) -> Any:
    return convert(functions.where(mask, value, input), type_of(input))


def getitem(input: Any, key: Any) -> Any:
    """`x[key]`, where the first index may be an array of rows."""
    first, *rest = key if isinstance(key, tuple) and key else (key,)
    if not getattr(first, "shape", None):
        return views.index(input, key)
    return views.index(indices.gather(input, first), (*[slice(None)] * len(first.shape), *rest))


def index_select(input: Any, dim: int, index: Any) -> Any:
    only(_place(input, dim) == 0, "index_select along any dimension but 0")
    return indices.gather(input, index)


def embedding(input: Any, weight: Any, *, max_norm: Any = None, **for_training: Any) -> Any:
    only(max_norm is None, "an embedding with max_norm")
    return indices.gather(weight, input)


def scattering(scatter: Callable[..., Any]) -> Callable[..., Any]:
    def scattered(input: Any, dim: int, index: Any, source: Any, *, alpha: Any = 1) -> Any:
        only(_place(input, dim) == 0, f"{scatter.__name__} along any dimension but 0")
        return scatter(input, index, scaled(source, alpha))

    return scattered


def gather(input: Any, dim: int, index: Any) -> Any:
    only(views.axis_of(shape_of(input), dim) == -1, "gather along any dimension but the last")
    return _pick(input, index)


def _pick(input: Any, index: Any, ignored: int | None = None) -> Any:
    """Compares each index with the column numbers. A computed one that names none gives NaN."""
    shape = shape_of(input)
    only(not is_whole(type_of(input)), "gather on integers")
    only(shape_of(index)[:-1] == shape[:-1], "gather with an index for only some of the rows")
    indices.demand(index, ColumnNumbers(shape[-1], ignored))
    columns, picked = np.arange(shape[-1], dtype=INT32), []
    for each in views.split(index, shape_of(index)[-1]):
        total = reducing.sum(functions.where(np.equal(each, columns), input, 0), -1, keepdims=True)
        picked.append(functions.where((each >= 0) & (each < shape[-1]), total, np.nan))
    return views.concatenate(picked, -1)


def nll_loss(input: Any, target: Any, *, ignore_index: int, reduction: str, **others: Any) -> Any:
    for name, value in others.items():
        only(value is None or (isinstance(value, float) and not value), f"a loss with {name}")
    only(len(shape_of(input)) == 2, "a loss on anything but (M, classes)")
    only(shape_of(target) == shape_of(input)[:1], "a loss whose target is not one class a row")
    only(reduction in ("none", "sum", "mean"), f"the reduction {reduction!r}")
    column = views.expand_dims(target, -1)
    counts = column != ignore_index
    losses = functions.where(counts, -_pick(input, column, ignore_index), 0)
    if reduction == "none":
        return views.squeeze(losses, -1)
    total = reducing.sum(losses)
    return total if reduction == "sum" else _like(total / reducing.sum(counts), input)


def cross_entropy(input: Any, target: Any, **options: Any) -> Any:
    return nll_loss(reducing.log_softmax(input, -1), target, **options)
