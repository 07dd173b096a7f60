"""A scheduler class together with the parameters that the user chose."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

import attrs

from catlass_py._support.validate import unknown_name
from catlass_py.errors import ArgumentError
from catlass_py.scheduler.params import TILE_SIZES, clean_setting, settable_fields

if TYPE_CHECKING:
    from catlass_py.scheduler.base import BlockScheduler


@attrs.frozen(repr=False)
class ConfiguredScheduler:
    """What `BlockScheduler.configure` returns: a frozen value whose repr is Python to paste.

    `cls` is the scheduler class and `settings` the chosen (name, value) pairs.
    """

    cls: type[BlockScheduler]
    settings: tuple[tuple[str, Any], ...] = ()

    @property
    def name(self) -> str:
        """The variant's name, or the name of the user's class."""
        return self.cls.name

    def configure(self, **params: Any) -> ConfiguredScheduler:
        """A copy with these parameters set too. None leaves one to `default_params` again."""
        fields = _fields_of(self.cls)
        for name in params:
            if name not in fields:
                raise unknown_name(f"{self.name} parameter", name, fields)
        chosen = dict(self.settings) | params
        settings = tuple(
            (name, clean_setting(field, chosen[name]))
            for name, field in fields.items()
            if chosen.get(name) is not None
        )
        return ConfiguredScheduler(self.cls, settings)

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.settings)
        return f"{self.cls.__name__}.configure({settings})"


def _fields_of(cls: type[BlockScheduler]) -> dict[str, attrs.Attribute[Any]]:
    if inspect.isabstract(cls):
        missing = " and ".join(sorted(cls.__abstractmethods__))
        raise ArgumentError(f"{cls.__name__} cannot schedule until it defines {missing}.")
    # An undecorated subclass inherits the mark of an attrs class, but gains no fields.
    fields = settable_fields(cls.Params) if "__attrs_attrs__" in vars(cls.Params) else {}
    if not all(name in fields for name in TILE_SIZES):
        raise ArgumentError(
            f"{cls.__name__}.Params must derive from BlockScheduler.Params and be decorated "
            "with @attrs.frozen."
        )
    return fields
