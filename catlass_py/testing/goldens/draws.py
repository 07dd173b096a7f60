"""Random data for the tensors of a call that have none, drawn to suit their use."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from catlass_py._support.limits import MAX_FILE_ELEMENTS
from catlass_py._support.validate import whole_number
from catlass_py.blocks.call.operands import K_AXES
from catlass_py.blocks.gemm import Gemm, GroupedGemm
from catlass_py.blocks.plan.files import Index, indices_of, is_quantised, output_arrays, scales_of
from catlass_py.blocks.plan.plan import Plan
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.casts import cast
from catlass_py.device.formats import MASK, Array
from catlass_py.device.mx import quantize_mx
from catlass_py.device.packed import pack
from catlass_py.device.scaled import ScaledTensor
from catlass_py.errors import BudgetError, HazardWarning

_INPUT_GAINS, _OPERAND_GAINS = (2**-4, 2**-8, 2**-12), (2**-3, 2**-5)
_OPERANDS = ("operand a", "operand b")


class Range(NamedTuple):
    """Of floats, -1 to 1 times `gain`; of integers, that share of int8's or int4's values."""

    gain: float = 1
    is_positive: bool = False


def draw(
    name: str, spec: TensorSpec, seed: int, within: Range | None = None, index: Index | None = None
) -> Array:
    """Data that depends on nothing but the arguments. In float32 for a type that NumPy lacks."""
    random = np.random.default_rng([seed, *name.encode(errors="replace")])
    gain, is_positive = within or Range()
    if spec.format is MASK:
        return random.integers(0, 2, spec.shape, np.bool_)
    if index:
        rows = _random_rows(random, index, math.prod(spec.shape))
        return rows.reshape(spec.shape).astype(spec.dtype)
    if spec.format.is_integer:
        limit = math.ceil(gain * (8 if spec.format.bits == 4 else 128))
        return random.integers(-limit, limit, spec.shape, np.int8).astype(spec.dtype)
    unit = random.random(spec.shape, np.float32)
    values = np.asarray(gain * (0.25 + 0.75 * unit if is_positive else 2 * unit - 1), np.float32)
    return values if spec.mx or spec.format.needs_packing else cast(values, spec.format)


def _random_rows(random: np.random.Generator, index: Index, count: int) -> Array:
    """Where each row needs a place of its own and places run out, the rest are skipped."""
    if not index.is_distinct and index.rows:
        return random.integers(0, index.rows, count)
    rows = random.permutation(max(index.rows, count))[:count]
    return np.where(rows < index.rows, rows, -1)


class Drawn(NamedTuple):
    """A call with all its data, and an array for each of the plan's outputs."""

    a: Any
    b: Any
    inputs: dict[str, Any]
    goldens: list[Array]


@attrs.frozen
class Drawing:
    """A call in which any tensor may be a `TensorSpec`."""

    gemm: Gemm | GroupedGemm
    plan: Plan
    a: Any
    b: Any
    inputs: Mapping[str, Any]
    keywords: Mapping[str, Any]
    seed: int

    @property
    def specs(self) -> dict[str, TensorSpec]:
        """What is to be drawn, by the name that seeds it."""
        parts = {f"input {name}": each for name, each in self.inputs.items()}
        for name, x in zip(_OPERANDS, (self.a, self.b), strict=True):
            parts[name] = x.values if isinstance(x, ScaledTensor) else x
            if isinstance(x, ScaledTensor):
                parts |= {f"{name} scale": x.scale, f"{name} offset": x.offset}
        return {name: each for name, each in parts.items() if isinstance(each, TensorSpec)}

    def run(self) -> Drawn:
        """Narrow the ranges of what is drawn, as far as the goldens need to stop overflowing."""
        check_sizes([*self.specs.values(), *self.plan.outputs])
        scales = [f"input {name}" for name in scales_of(self.plan)]
        scales += [f"{name} scale" for name in _OPERANDS]
        ranges = usual = {name: Range(is_positive=name in scales) for name in self.specs}
        best = first = self._run(ranges)
        least = most = self._overflows(best)
        helped = []
        for names, changes in self._mends(scales):
            for change in changes if least and names else ():
                tried = ranges | {name: ranges[name]._replace(**change) for name in names}
                if (count := self._overflows(drawn := self._run(tried))) < least:
                    best, least, ranges = drawn, count, tried
                    helped += [names] * (names not in helped)
                if not least:
                    break
        # Any change moves the count a little by chance, which is no reason for other data.
        if 2 * least > most:
            return first
        for names in helped[:-1]:
            tried = ranges | {name: usual[name] for name in names}
            if (count := self._overflows(drawn := self._run(tried))) <= least:
                best, least, ranges = drawn, count, tried
        return best

    def _mends(self, scales: list[str]) -> Iterator[tuple[list[str], list[dict[str, Any]]]]:
        """Tensors, and the changes to try on them. Those that disturb the least come first."""
        specs, smaller = self.specs, [{"gain": gain} for gain in _INPUT_GAINS]
        floats = [name for name, x in specs.items() if x.dtype.kind not in "iub"]
        others = [name for name in floats if name not in (*scales, *_OPERANDS)]
        yield from (([name], [{"is_positive": True}]) for name in others)
        yield [name for name in floats if name in scales], smaller
        yield [name for name in _OPERANDS if name in specs], [{"gain": x} for x in _OPERAND_GAINS]
        yield others, smaller

    def _overflows(self, drawn: Drawn) -> int:
        """A quantised output may clamp here and there, but tests nothing if most of it does."""
        count = 0
        for index, golden in enumerate(drawn.goldens):
            if is_quantised(self.plan, index):
                limits = np.iinfo(golden.dtype)
                clamped = np.count_nonzero((golden <= -limits.max) | (golden == limits.max))
                count += max(0, int(clamped) - golden.size // 2)
            else:
                count += count_non_finite(golden)
        return count

    def _run(self, ranges: Mapping[str, Range]) -> Drawn:
        indices = indices_of(self.plan)

        def filled(name: str, part: Any, index: Index | None = None) -> Any:
            return draw(name, part, self.seed, ranges[name], index) if name in ranges else part

        def operand(letter: str, x: Any) -> Any:
            name = f"operand {letter}"
            if isinstance(x, ScaledTensor):
                scale, offset = filled(f"{name} scale", x.scale), filled(f"{name} offset", x.offset)
                values = operand(letter, x.values)
                return ScaledTensor(values, scale, block=x.block, offset=offset, widen=x.widen)
            if isinstance(x, TensorSpec) and x.mx:
                return quantize_mx(filled(name, x), x.format, K_AXES[letter])
            if isinstance(x, TensorSpec) and x.format.needs_packing:
                return pack(filled(name, x), x.format)
            return filled(name, x)

        a, b = operand("a", self.a), operand("b", self.b)
        inputs = {
            key: filled(f"input {key}", x, indices.get(key)) for key, x in self.inputs.items()
        }
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", HazardWarning)
            results = self.gemm(a, b, inputs=inputs, **self.keywords)
        return Drawn(a, b, inputs, output_arrays(self.plan, results))


def count_non_finite(array: Array) -> int:
    with np.errstate(invalid="ignore"):
        return int(np.count_nonzero(~np.isfinite(array)))


def check_sizes(specs: Sequence[TensorSpec]) -> None:
    """Refuse tensors that cannot all be held, before the system would kill the process for it."""
    needed = 0
    for spec in specs:
        count = math.prod(spec.shape)
        whole_number(f"The size of a tensor of shape {spec.shape}", count, most=MAX_FILE_ELEMENTS)
        needed += count * spec.dtype.itemsize
    available = _physical_memory()
    if available and needed > available:
        raise BudgetError(
            f"The tensors take {needed / 2**30:.1f} GiB, and this machine has "
            f"{available / 2**30:.1f} GiB of memory. Use a smaller shape.",
            memory="host",
            needed=needed,
            available=available,
        )


def _physical_memory() -> int | None:
    try:
        return max(os.sysconf("SC_PHYS_PAGES"), 0) * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError, OSError):  # Not every system tells.
        return None
