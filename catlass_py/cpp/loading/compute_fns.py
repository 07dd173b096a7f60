"""`load_compute_fn`: a user's C++ op as a ComputeFn class."""

from __future__ import annotations

import copyreg
import functools
import inspect
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, cast

import attrs

from catlass_py._support.text import counted
from catlass_py.codegen.cpp.spelling import type_name
from catlass_py.cpp.compiler import CompileError, StrPath
from catlass_py.cpp.loading.recording import (
    DRIVER,
    Outline,
    Recording,
    outline_of,
    recording_of,
    template_of,
)
from catlass_py.cpp.loading.replay import replay
from catlass_py.cpp.loading.shipping import shipped_files
from catlass_py.cpp.loading.source import Source, read_source
from catlass_py.device.arch import Arch, Ascend950, AtlasA2, Family
from catlass_py.device.arrays import as_number
from catlass_py.device.formats import DType, Number
from catlass_py.device.tensors import LocalTensor
from catlass_py.epilogue.compute.compute_fn import ComputeFn, fields_of
from catlass_py.epilogue.compute.cpp_fn import CppFn, Files, Shipped
from catlass_py.epilogue.compute.program import RECORDED_LENGTH
from catlass_py.errors import ArgumentError, UnsupportedError


def load_compute_fn(
    path: StrPath, name: str, *, include_dirs: Iterable[StrPath] = ()
) -> type[ComputeFn]:
    """The ComputeFn `name` of a C++ header, as a class whose positional arguments are its scalars.

    It works wherever a Python op does, and an export holds its source. The class stays as the
    files were when it was loaded. Raises `CompileError` if they do not compile.

    Args:
        path: The header.
        name: A `template <class T>` aggregate, with or without its namespaces. Template arguments,
            as in `"Power<3>"`, are those after `T`.
        include_dirs: Folders of the headers that it includes, such as a checkout of CATLASS.
    """
    folders = [*include_dirs] if isinstance(include_dirs, Iterator) else include_dirs
    variants: dict[Family, _Variant | str] = {}
    outline, errors = None, []
    for arch in (Ascend950, AtlasA2):
        try:
            source = read_source(path, name, DRIVER, arch=arch, include_dirs=folders)
            outline = outline or outline_of(source)
        except (ArgumentError, CompileError) as error:
            errors.append(error)
            variants[arch.family] = f"With CATLASS_ARCH={arch.catlass_arch}, {error}"
        else:
            variants[arch.family] = _Variant(source, shipped_files(source, arch, folders))
    if outline is None:
        raise errors[0]
    family = next(family for family, each in variants.items() if isinstance(each, _Variant))
    return _class_of(_Loaded(outline, tuple(variants.items())), family)


@attrs.frozen
class _Variant:
    source: Source
    files: Files


@attrs.frozen
class _Loaded:
    outline: Outline
    variants: tuple[tuple[Family, _Variant | str], ...]
    """For each chip the op, or why there is none."""

    @property
    def name(self) -> str:
        return next(str(each.source) for _, each in self.variants if isinstance(each, _Variant))


class _LoadedType(type):
    """Lets a class that no module holds be pickled, with its source."""

    _loaded: _Loaded
    _family: Family

    def __call__(cls, *scalars: object, **named: object) -> Any:
        count = cls._loaded.outline.fields
        if len(scalars) + len(named) != count:
            raise ArgumentError(
                f"{cls.__name__} takes {counted(count, 'scalar')}, by position; "
                f"got {len(scalars) + len(named)}."
            )
        return super().__call__(*scalars, **named)


class _LoadedFn(CppFn):
    __slots__ = ()
    _loaded: ClassVar[_Loaded]
    _family: ClassVar[Family]

    def on_chip(self, arch: Arch) -> CppFn:
        if arch.family == self._family:
            return self
        return _class_of(self._loaded, arch.family)(*fields_of(self).values())

    def shipped(self, dtype: DType, input_count: int) -> Shipped:
        fields = self._recording(input_count, RECORDED_LENGTH, type_name(dtype)).fields
        return Shipped(template_of(self._variant().source), fields, self._variant().files)

    def _variant(self) -> _Variant:
        variant = dict(self._loaded.variants)[self._family]
        if isinstance(variant, str):
            message = f"{self} does not exist for {self._family}. {variant}"
            raise UnsupportedError(message, rule="chip")
        return variant

    def _numbers(self) -> list[Number]:
        return [as_number(x, f"A scalar of {self._loaded.name}") for x in fields_of(self).values()]

    def _recording(self, input_count: int, length: int, element: str) -> Recording:
        scalars = " ".join(float(each).hex() for each in self._numbers())
        return recording_of(self._variant().source, element, input_count, length, scalars)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(fields_of(self).values())


@functools.lru_cache(maxsize=256)
def _class_of(loaded: _Loaded, family: Family) -> type[_LoadedFn]:
    def call(self: _LoadedFn, dst: LocalTensor, compute_length: int, *inputs: LocalTensor) -> None:
        record = functools.partial(self._recording, len(inputs), compute_length)
        replay(str(self), record, self._numbers(), (dst, *inputs))

    vars(call)["__signature__"] = _signature(loaded.outline)
    body = {f"s{index}": attrs.field() for index in range(loaded.outline.fields)}
    body |= {"__call__": call, "__module__": __name__, "_loaded": loaded, "_family": family}
    return cast("type[_LoadedFn]", attrs.frozen(_LoadedType(loaded.name, (_LoadedFn,), body)))


def _signature(outline: Outline) -> inspect.Signature:
    """Graphs read from it how many inputs an op takes."""
    _, least, most = outline
    make, kind = inspect.Parameter, inspect.Parameter.POSITIONAL_ONLY
    names = ["self", "dst", "compute_length", *(f"src{index}" for index in range(least))]
    optional = [make(f"src{index}", kind, default=None) for index in range(least, most or 0)]
    rest = [make("more", make.VAR_POSITIONAL)] * (most is None)
    return inspect.Signature([*(make(name, kind) for name in names), *optional, *rest])


def _reduced(made: _LoadedType) -> tuple[Any, Any]:
    return _class_of, (made._loaded, made._family)


copyreg.pickle(_LoadedType, _reduced)
