"""A kernel's parameters: which are constants, and how a launch's values fill the others."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import enum
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from catlass_py._support.source import warn_user
from catlass_py.errors import ArgumentError, HazardWarning
from catlass_py.tla.compiler.program import Arguments
from catlass_py.tla.errors import TlaExecutionError
from catlass_py.tla.host.tensors import HostTensor, from_dlpack
from catlass_py.tla.machine.launch import Launch
from catlass_py.tla.tensor import Tensor
from catlass_py.tla.values.layouts import Layout, RuntimeInt, Tree, map_leaves
from catlass_py.tla.values.numeric import SCALARS, Numeric, as_numeric, as_type, at_run_time

_MISSING = inspect.Parameter.empty


class Constexpr:
    """Annotates a parameter or a dataclass field that stays a Python value, fixed at compile."""

    def __class_getitem__(cls, item: object) -> type[Constexpr]:
        return cls


def _is_constexpr(annotation: Any, names: Mapping[str, Any]) -> bool:
    if not isinstance(annotation, str):
        return annotation is Constexpr
    head = re.split(r"[\[\s|]", annotation.strip("'\" "), maxsplit=1)[0]
    return head.rpartition(".")[2] == "Constexpr" or names.get(head) is Constexpr


class Slot(NamedTuple):
    """A parameter, or a part of one, with the sample that the compile saw."""

    name: str
    sample: Any
    parts: dict[Any, Slot] | None = None
    constant: bool = False

    def bind(self, value: Any, launch: Launch | None) -> Any:
        """`value` in the kernel's types, with a dict for its parts. No launch means the trace."""
        if self.constant:
            return self.sample
        if self.parts is not None:
            return self._bind_parts(self.parts, value, launch)
        if isinstance(self.sample, HostTensor):
            return self._bind_tensor(
                value if isinstance(value, HostTensor) else self._raw(value), launch
            )
        if not isinstance(value, SCALARS):
            raise ArgumentError(f"{self.name} was compiled as a scalar, got {value!r}.")
        kind = type(self.sample)
        if kind.is_integer and not isinstance(value, Numeric) and kind.convert(value) != value:
            raise ArgumentError(
                f"{self.name} was compiled as {kind.__name__}; {value} does not fit."
            )
        return at_run_time(kind(value))

    def _bind_parts(self, parts: dict[Any, Slot], value: Any, launch: Launch | None) -> Any:
        given = _members(value)
        if given is None or given.keys() != parts.keys():
            kind = type(self.sample).__name__
            raise ArgumentError(
                f"{self.name} was compiled as a {kind} of {len(parts)}, got {value!r}."
            )
        return {key: part.bind(given[key], launch) for key, part in parts.items()}

    def assemble(self, bound: Any) -> Any:
        """What the kernel receives for the result of `bind`, in new containers."""
        if self.constant or self.parts is None:
            return bound
        bound = {key: part.assemble(bound[key]) for key, part in self.parts.items()}
        if isinstance(self.sample, dict):
            return bound
        if isinstance(self.sample, tuple | list):
            return getattr(self.sample, "_make", type(self.sample))(bound.values())
        record = copy.copy(self.sample)
        for field, member in bound.items():
            object.__setattr__(record, field, member)
        return record

    def specialisation(self) -> Any:
        """What of the sample the compile has fixed."""
        sample = self.sample
        if self.parts is not None:
            return [part.specialisation() for part in self.parts.values()]
        if self.constant:
            return sample
        if isinstance(sample, HostTensor):
            sizes = (sample.layout.stride, sample.extent)
            fixed = map_leaves(lambda size: None if type(size) is RuntimeInt else size, sizes)
            return sample.dtype, sample.tag, fixed
        return type(sample)

    def _raw(self, value: Any) -> HostTensor:
        if not _is_array(value):
            raise ArgumentError(f"{self.name} was compiled as a tensor, got {value!r}.")
        return from_dlpack(value, layout_tag=self.sample.tag)

    def _bind_tensor(self, argument: HostTensor, launch: Launch | None) -> Tensor:
        sample, value, data = self.sample, argument._geometry, argument._bytes
        if launch is None:
            return Tensor(sample.ptr, sample.layout, sample.requested, sample.extent, sample.offset)
        if data is None:
            raise TlaExecutionError(
                f"{self.name} is a fake tensor; launch with from_dlpack(array) or a data_ptr."
            )
        if (value.dtype, value.tag, len(value.extent)) != (
            sample.dtype,
            sample.tag,
            len(sample.extent),
        ):
            raise ArgumentError(f"{self.name} was compiled as {sample!r}, got {value!r}.")
        fixed, given = ((t.layout.shape, t.layout.stride, t.extent) for t in (sample, value))
        shape, stride, extent = map_leaves(
            lambda old, new: RuntimeInt(new) if type(old) is RuntimeInt else old, fixed, given
        )
        mark = "Call mark_layout_dynamic() on the compile's sample."
        for what, compiled, launched, mend in (
            ("shape", extent, value.extent, mark),
            ("stride", _in_use(stride, extent), _in_use(value.layout.stride, extent), mark),
            ("coord", sample.offset, value.offset, "Compile with the same coord."),
        ):
            if compiled != launched:
                warn_user(
                    HazardWarning(
                        f"{self.name} has the {what} {launched}, but the kernel was compiled for "
                        f"{compiled} and uses that. {mend}"
                    )
                )
                break
        pointer = attrs.evolve(sample.ptr, buffer=launch.bind(self.name, data))
        return Tensor(
            pointer, Layout.of(sample.tag, shape, stride, extent), shape, extent, sample.offset
        )


def _in_use(stride: Tree, extent: Tree) -> Tree:
    """The strides, with 0 for an axis that has no second element to step to."""
    return tuple(step if size > 1 else 0 for step, size in zip(stride, extent, strict=True))


def _is_array(value: Any) -> bool:
    return hasattr(value, "__dlpack__") and not isinstance(value, SCALARS)


def _members(value: Any) -> dict[Any, Any] | None:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else None


def _annotations(value: Any) -> dict[Any, Any]:
    if dataclasses.is_dataclass(value):
        return {field.name: field.type for field in dataclasses.fields(value)}
    hints = getattr(type(value), "__annotations__", {}).values()
    return {place: getattr(hint, "__forward_arg__", hint) for place, hint in enumerate(hints)}


def _slot(name: str, sample: Any, annotation: Any, names: Mapping[str, Any]) -> Slot:
    if _is_constexpr(annotation, names) or isinstance(sample, enum.Enum):
        return Slot(name, sample, constant=True)
    if isinstance(sample, HostTensor):
        return Slot(name, HostTensor._of(copy.copy(sample._geometry), None))
    if isinstance(sample, SCALARS):
        with contextlib.suppress(AttributeError, ArgumentError):
            return Slot(name, as_type(sample.dtype)(sample))  # type: ignore[union-attr]
        return Slot(name, as_numeric(sample))
    if _is_array(sample):
        return _slot(name, from_dlpack(sample), annotation, names)
    members, hints = _members(sample), _annotations(sample)
    if members is None:
        return Slot(name, sample, constant=True)
    parts = {
        key: _slot(f"{name}.{key}", member, hints.get(key), names)
        for key, member in members.items()
    }
    return Slot(name, copy.copy(sample), parts, all(part.constant for part in parts.values()))


class Parameters:
    """The slots of a kernel, made from one sample for each parameter."""

    def __init__(
        self,
        function: Callable[..., Any],
        names: Mapping[str, Any],
        samples: Sequence[Any],
        named: Mapping[str, Any],
    ) -> None:
        self._signature = inspect.signature(function)
        try:
            bound = self._signature.bind(*samples, **named)
        except TypeError as error:
            raise ArgumentError(
                "tla.compile needs a sample for every parameter, Constexpr ones too "
                f"({', '.join(self._signature.parameters)}): {error}."
            ) from None
        bound.apply_defaults()
        self._slots = {
            name: _slot(name, sample, self._signature.parameters[name].annotation, names)
            for name, sample in bound.arguments.items()
        }

    def specialisation(self) -> list[Any]:
        return [slot.specialisation() for slot in self._slots.values()]

    def awaits(self, name: str, values: Sequence[Any], named: Mapping[str, Any]) -> bool:
        """Whether `name` is a run-time parameter that a launch's other values leave unfilled."""
        left = [key for key, slot in self._slots.items() if not slot.constant and key not in named]
        return name in left[len(values) :]

    def for_trace(self) -> Arguments:
        return self._bound({name: slot.sample for name, slot in self._slots.items()}, None)

    def for_launch(
        self, values: Sequence[Any], named: Mapping[str, Any], launch: Launch
    ) -> Arguments:
        """Match a launch's values to the slots. Constants may be left out, or kept in place."""
        slots = [slot for slot in self._slots.values() if slot.name not in named]
        given, left = dict(named), list(values)
        for place, slot in enumerate(slots):
            parameter = self._signature.parameters[slot.name]
            needed = sum(not later.constant for later in slots[place:])
            if parameter.kind is parameter.VAR_POSITIONAL:
                given[slot.name], left = tuple(left), []
            elif slot.constant:
                kept = len(values) == len(slots) or (left and _stands_for(left[0], slot))
                if kept and len(left) > needed:
                    left.pop(0)
            elif left or parameter.default is not _MISSING:
                given[slot.name] = left.pop(0) if left else parameter.default
        expected = [slot.name for slot in self._slots.values() if not slot.constant]
        if left or not set(expected) <= given.keys() <= self._slots.keys():
            raise ArgumentError(
                f"The launch takes ({', '.join(expected)}), with Constexpr parameters left out; "
                f"got {len(values)} values{''.join(f' and {name}=' for name in named)}."
            )
        return self._bound(given, launch)

    def _bound(self, values: Mapping[str, Any], launch: Launch | None) -> Arguments:
        bound = {name: slot.bind(values.get(name), launch) for name, slot in self._slots.items()}

        def arguments() -> tuple[tuple[Any, ...], dict[str, Any]]:
            call = self._signature.bind_partial()
            for name, slot in self._slots.items():
                call.arguments[name] = slot.assemble(bound[name])
            return call.args, call.kwargs

        return arguments


def _stands_for(value: Any, slot: Slot) -> bool:
    """Whether a launch's value is a constant kept in its place, and not the next run-time value."""
    return type(value) is type(slot.sample) and not isinstance(value, SCALARS)
