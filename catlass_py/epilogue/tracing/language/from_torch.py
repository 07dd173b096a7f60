"""Torch's functions and tensor methods, as the language reads them.

The table goes by name, so torch is never imported, and a function shares its method's entry.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from catlass_py._support.source import refusal
from catlass_py.epilogue.tracing.language import derived_fn, functions, indices, reducing, views
from catlass_py.epilogue.tracing.language import torch_forms as forms
from catlass_py.epilogue.tracing.language.expressions import Reshape
from catlass_py.epilogue.tracing.language.from_numpy import twin_of
from catlass_py.epilogue.tracing.language.in_place import overwrite
from catlass_py.epilogue.tracing.language.operations import BOOL, FILL, is_whole
from catlass_py.epilogue.tracing.language.torch_forms import shape_of
from catlass_py.epilogue.tracing.language.torch_types import (
    clone,
    convert,
    promoting,
    scaling,
    to,
    type_of,
)
from catlass_py.epilogue.tracing.language.values import apply, as_truth
from catlass_py.errors import UnsupportedError


def _unary(function: Callable[..., Any]) -> Callable[..., Any]:
    promoted = promoting(function)
    return lambda input: promoted(input)


def _binary(function: Callable[..., Any]) -> Callable[..., Any]:
    promoted = promoting(function)
    return lambda input, other: promoted(input, other)


def _with_alpha(ufunc: np.ufunc) -> Callable[..., Any]:
    promoted = promoting(twin_of(ufunc))
    return lambda input, other, *, alpha=1: promoted(input, forms.scaled(other, alpha))


def _filled(input: Any, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Any:
    x = convert(input, dtype)
    return convert(apply(FILL, x, fill_value), type_of(x))


def _quantifier(reduce: Callable[..., Any]) -> Callable[..., Any]:
    return forms.reduction(lambda x, *args, **more: reduce(as_truth(x) * 1.0, *args, **more) > 0)


def _contiguous(input: Any, *, memory_format: Any = None) -> Any:
    """Torch copies some views and not others, so the result counts as one more view."""
    return apply(Reshape(input.shape), input, shape=input.shape) if input.view_of else input


def _round(input: Any, *, decimals: int = 0) -> Any:
    return np.round(input, decimals)


_clamp = promoting(functions.clip)
_multiply = scaling(twin_of(np.multiply))
_where = promoting(functions.where)
_power = promoting(functions.power)

_AS_IN_NUMPY = (
    *("ceil", "cos", "exp", "exp2", "expm1", "floor", "isfinite", "isinf", "isnan", "log"),
    *("log1p", "log2", "logical_not", "negative", "reciprocal", "sin", "sqrt", "square", "tanh"),
    *("absolute", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "logical_and"),
    *("greater", "greater_equal", "less", "less_equal", "logical_or", "logical_xor", "maximum"),
    *("minimum", "not_equal", "trunc"),
)
_TYPES = {
    "float": "float32",
    "half": "float16",
    "bfloat16": "bfloat16",
    "bool": BOOL,
    "long": "int64",
    "int": "int32",
    "short": "int16",
    "char": "int8",
}
_ENTRIES: dict[str, Callable[..., Any]] = {
    **{
        name: (_unary if ufunc.nin == 1 else _binary)(twin_of(ufunc))
        for name in _AS_IN_NUMPY
        for ufunc in [np.invert if name == "bitwise_not" else getattr(np, name)]
    },
    **{x: _unary(getattr(derived_fn, x)) for x in ("erf", "relu", "rsqrt", "sigmoid", "silu")},
    **{x: _unary(getattr(functions, x)) for x in ("hardsigmoid", "hardswish", "mish", "relu6")},
    "add": _with_alpha(np.add),
    "sub": _with_alpha(np.subtract),
    "multiply": lambda input, other: _multiply(input, other),
    "div": forms.divide,
    "eq": _binary(twin_of(np.equal)),
    "pow": lambda input, exponent: _power(input, exponent),
    "addcmul": lambda input, x, y, *, value=1: input + forms.scaled(x, value) * y,
    "lerp": forms.lerp,
    "round": _round,
    "sign": lambda input: convert((input > 0) * 1 - (input < 0), type_of(input)),
    "clamp": lambda input, min=None, max=None: _clamp(input, min, max),
    "clamp_min": lambda input, min: _clamp(input, min, None),
    "clamp_max": lambda input, max: _clamp(input, None, max),
    "where": lambda condition, input, other: _where(condition, input, other),
    "masked_fill": forms.masked_fill,
    "nan_to_num": forms.nan_to_num,
    "full_like": _filled,
    "zeros_like": functools.partial(_filled, fill_value=0),
    "ones_like": functools.partial(_filled, fill_value=1),
    # Activations.
    "gelu": lambda input, approximate="none": functions.gelu(input, approximate),
    "leaky_relu": lambda input, negative_slope=0.01: functions.leaky_relu(input, negative_slope),
    "elu": lambda input, alpha=1.0: functions.elu(input, alpha),
    "softplus": lambda input, beta=1.0, threshold=20.0: functions.softplus(input, beta, threshold),
    "hardtanh": lambda input, min_val=-1.0, max_val=1.0: _clamp(input, min_val, max_val),
    "log_sigmoid": lambda input: -functions.softplus(-input),
    "prelu": forms.prelu,
    "glu": forms.glu,
    "dropout": forms.dropout,
    # Types.
    **{name: functools.partial(convert, dtype=dtype) for name, dtype in _TYPES.items()},
    "to": to,
    "type": lambda input, dtype: convert(input, dtype),
    "type_as": lambda input, other: to(input, other),
    "is_floating_point": lambda input: not is_whole(type_of(input)),
    "clone": clone,
    "contiguous": _contiguous,
    **dict.fromkeys(("detach", "cpu"), lambda input: input),
    # Views.
    "dim": lambda input: len(shape_of(input)),
    "numel": lambda input: math.prod(shape_of(input)),
    "view": forms.view,
    "view_as": lambda input, other: views.reshape(input, shape_of(other)),
    "flatten": forms.flatten,
    "unflatten": forms.unflatten,
    "squeeze": forms.squeeze,
    "unsqueeze": lambda input, dim: views.expand_dims(input, dim),
    "transpose": lambda input, dim0, dim1: views.swapaxes(input, dim0, dim1),
    "permute": lambda input, *dims: views.transpose(input, forms.listed(dims)),
    "expand": forms.expand,
    "expand_as": lambda input, other: views.broadcast_to(input, shape_of(other)),
    "tile": forms.tile,
    "repeat_interleave": lambda input, repeats, dim: clone(views.repeat(input, repeats, dim)),
    "split": forms.split,
    "chunk": forms.chunk,
    "select": forms.select,
    "narrow": forms.narrow,
    "unbind": forms.unbind,
    "cat": forms.joining(views.concatenate),
    "stack": forms.joining(views.stack),
    # Reductions.
    **{x: forms.reduction(getattr(reducing, x)) for x in ("sum", "mean", "argmax", "argmin")},
    "amax": forms.reduction(reducing.max),
    "amin": forms.reduction(reducing.min),
    "any": _quantifier(reducing.max),
    "all": _quantifier(reducing.min),
    "max": forms.extreme(reducing.max, reducing.argmax, functions.maximum),
    "min": forms.extreme(reducing.min, reducing.argmin, functions.minimum),
    "var": forms.spread(reducing.var),
    "std": forms.spread(reducing.std),
    "topk": forms.topk,
    "logsumexp": forms.logsumexp,
    "norm": forms.norm,
    "linalg_vector_norm": lambda x, ord=2, *args, **options: forms.norm(x, ord, *args, **options),
    "normalize": forms.normalize,
    "softmax": forms.normalising(reducing.softmax),
    "log_softmax": forms.normalising(reducing.log_softmax),
    "rms_norm": forms.rms_norm,
    "layer_norm": forms.layer_norm,
    "nll_loss": forms.nll_loss,
    "cross_entropy": forms.cross_entropy,
    # Indices.
    "__getitem__": forms.getitem,
    "index_select": forms.index_select,
    "embedding": forms.embedding,
    "gather": forms.gather,
    "index_add": forms.scattering(indices.index_add),
    "index_copy": forms.scattering(indices.index_copy),
}
_SYNONYMS = {
    "abs": "absolute",
    "neg": "negative",
    "mul": "multiply",
    "subtract": "sub",
    "divide": "div",
    "true_divide": "div",
    "clip": "clamp",
    "special_expit": "sigmoid",
    "gt": "greater",
    "ge": "greater_equal",
    "lt": "less",
    "le": "less_equal",
    "ne": "not_equal",
    "__eq__": "eq",
    "__and__": "bitwise_and",
    "__or__": "bitwise_or",
    "__xor__": "bitwise_xor",
    "reshape": "view",
    "reshape_as": "view_as",
    "repeat": "tile",
    "concat": "cat",
    "concatenate": "cat",
    "broadcast_to": "expand",
    "swapaxes": "transpose",
}
_FUNCTIONS: Mapping[str, Callable[..., Any]] = MappingProxyType(
    _ENTRIES | {name: _ENTRIES[same] for name, same in _SYNONYMS.items()}
)
_MAY_GIVE_ITS_INPUT = frozenset(
    (
        *(
            *_TYPES,
            "to",
            "type",
            "type_as",
            "contiguous",
            "detach",
            "cpu",
            "dropout",
            "__getitem__",
        ),
        *("view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze", "narrow"),
        *("transpose", "swapaxes", "permute", "expand", "expand_as", "broadcast_to"),
    )
)
"""In torch the others make a new tensor even when they change nothing."""
_KEYWORDS = MappingProxyType({"axis": "dim", "keepdims": "keepdim"})
"""Torch takes NumPy's words too."""


def has_twin(name: str) -> bool:
    """Whether the table has a function or its in-place form."""
    return name in _FUNCTIONS or name.removesuffix("_") in _FUNCTIONS


def call_method(name: str, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """What a tensor's method gives. The tensor is the first of `args`."""
    if name == "where" and len(args) > 1:
        args = args[1], args[0], *args[2:]
    return _call(name, f"Tensor.{name}", args, options)


def call_torch(function: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """What a function of torch gives when one of its arguments is a value of a fused function."""
    name, module = function.__name__, getattr(function, "__module__", None) or "torch"
    if is_method(function):
        return call_method(name, args, options)
    is_functional = module in ("torch.nn.functional", "torch._C._nn")
    label = f"F.{name}" if is_functional else f"{module.partition('._C')[0]}.{name}"
    # An extension's op may share a name, and torch.embedding takes its arguments the other way.
    is_foreign = module.partition(".")[0] != "torch" or module.startswith("torch._ops")
    return _call("" if is_foreign or label == "torch.embedding" else name, label, args, options)


def is_method(function: Any) -> bool:
    return str(getattr(function, "__qualname__", "")).startswith("Tensor")


def _call(name: str, label: str, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    if not has_twin(name):
        mend = "Build it from the functions in docs/torch.md, or write a ComputeFn and use fn.call."
        raise refusal(UnsupportedError, f"A fused function cannot use {label}", mend)
    # Torch's own wrappers pass on `out=None` and `inplace=False`.
    given = {
        _KEYWORDS.get(key, key): value
        for key, value in options.items()
        if key != "inplace" and (key != "out" or value is not None)
    }
    plain = name if name in _FUNCTIONS else name[:-1]
    _check_call(plain, label, len(args), tuple(given))
    result = _FUNCTIONS[plain](*args, **given)
    if args and result is args[0] and plain not in _MAY_GIVE_ITS_INPUT:
        result = clone(result)
    return overwrite(args[0], result, label) if plain != name or options.get("inplace") else result


@functools.lru_cache(maxsize=256)
def _check_call(name: str, label: str, count: int, keywords: tuple[str, ...]) -> None:
    try:
        inspect.signature(_FUNCTIONS[name]).bind(*range(count), **dict.fromkeys(keywords))
    except TypeError as error:
        problem = f"A fused function cannot call {label} in this way: {error}"
        raise refusal(UnsupportedError, problem) from None
