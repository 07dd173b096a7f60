"""A kernel as a profile describes it, in plain values that outlast any form of the model."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import attrs

from catlass_py._support.validate import one_of
from catlass_py.cost.demand import Demand
from catlass_py.device.arch import Arch
from catlass_py.epilogue import fn
from catlass_py.errors import ArgumentError
from catlass_py.scheduler.problem import as_problem_shape
from catlass_py.tuning.estimates import demand_of
from catlass_py.tuning.ranking import compare, prepare

_EPILOGUES: Mapping[str, Any] = MappingProxyType({"copy": lambda acc: acc, "gelu": fn.gelu})
_PROBLEM = ("dtype", "out_dtype", "layout_a", "layout_b", "groups", "hf32")


def _as_pairs(params: Any) -> tuple[tuple[str, Any], ...]:
    return tuple(sorted(dict(params).items()))


def _as_groups(groups: Any) -> tuple[int, ...] | None:
    return None if groups is None else tuple(groups)


@attrs.frozen(kw_only=True)
class Kernel:
    """The fields are keywords of `estimate`, and None where the profile does not say."""

    shape: tuple[int, int, int] = attrs.field(converter=as_problem_shape)
    dtype: str
    out_dtype: str | None = None
    layout_a: str | None = None
    layout_b: str | None = None
    groups: tuple[int, ...] | None = attrs.field(default=None, converter=_as_groups)
    hf32: bool = False
    cores: int | None = None
    epilogue: str | None = None
    """`gelu`, or `copy` for one of which nothing is known but that C passes through it."""
    scheduler: str | None = None
    params: tuple[tuple[str, Any], ...] = attrs.field(default=(), converter=_as_pairs)

    @property
    def problem(self) -> dict[str, Any]:
        """What it computes, besides the shape."""
        return {name: getattr(self, name) for name in _PROBLEM}

    def demand_on(self, arch: Arch) -> Demand:
        """With no scheduler named, the kernel is taken to be as good as the best of ours."""
        options = {name: value for name, value in self.problem.items() if value is not None}
        options |= {"arch": arch, "cores": self.cores}
        if self.epilogue is not None:
            function = _EPILOGUES[one_of("epilogue", self.epilogue, _EPILOGUES)]
            out = options.pop("out_dtype", "float32")
            options["epilogue"] = lambda acc: function(acc).astype(out)
        options = dict(self.params) | options
        workload, (scheduler, *_) = prepare(self.scheduler, self.shape, options)
        if self.scheduler is None:
            scheduler = compare(None, self.shape, **options)[0].scheduler
        return demand_of(workload, scheduler)

    def as_record(self, time_us: float) -> dict[str, Any]:
        record = attrs.asdict(self) | {"params": dict(self.params)}
        return {name: value for name, value in record.items() if value} | {"time_us": time_us}


def from_record(record: Mapping[str, Any]) -> tuple[Kernel, float]:
    """The inverse of `Kernel.as_record`."""
    try:
        fields = dict(record)
        time_us, kernel = float(fields.pop("time_us")), Kernel(**fields)
        hash(kernel)
    except (KeyError, TypeError, ValueError, OverflowError):
        raise ArgumentError(f"this timing is damaged: {str(record)[:200]}") from None
    return kernel, time_us
