"""`manifest.json`: what raw files cannot say of themselves, and the call that made them."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from catlass_py._support.validate import one_of, whole_number
from catlass_py.blocks.call.operands import K_AXES
from catlass_py.blocks.plan.files import GOLDEN, INPUT, OPERAND
from catlass_py.device.arch import Arch
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.exact_casts import E8M0
from catlass_py.device.formats import Array, Format, Number, as_tensor_format
from catlass_py.device.layouts import ROW
from catlass_py.device.mx import MxTensor, as_mx_format
from catlass_py.device.scaled import ScaledTensor
from catlass_py.device.stored import ORDERS, Stored, as_operand
from catlass_py.errors import ArgumentError
from catlass_py.host.tensor_files import open_tensor

MANIFEST = "manifest.json"
VERSION = 1
"""A manifest without one has only `shape`, `arch`, `seed`, `numbers` and row-major `tensors`."""
_MOST_BYTES = 2**26


class Entry(NamedTuple):
    """A file of the folder."""

    file: str
    name: str
    role: str
    stored: Stored
    result: str | None = None
    """For a golden, the file in which an exported program leaves that output."""
    is_quantised: bool = False
    """Whether it holds integers that were rounded from floats."""
    mx: Format | None = None
    """If it holds the codes of an MX output, whose scales are the next golden."""

    def to_json(self) -> dict[str, Any]:
        shape, format, layout, _ = self.stored
        always = {"file": self.file, "name": self.name, "role": self.role, "shape": shape}
        more = {
            "layout": layout if self.role == OPERAND else None,
            "result": self.result if self.result != _result_of(self.file) else None,
            "quantised": self.is_quantised,
            "mx": self.mx and self.mx.name,
        }
        return always | {"dtype": format.name} | {key: x for key, x in more.items() if x}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Entry:
        file, name, role = fields["file"], str(fields["name"]), str(fields["role"])
        result = fields.get("result", _result_of(file))
        if any(Path(each).name != each for each in (file, result)):
            raise ArgumentError(f"{file!r} or {result!r} lies outside the folder.")
        spec = TensorSpec(fields["shape"], fields["dtype"])
        k_axis = K_AXES[name[:1]] if role == OPERAND and spec.format is E8M0 else None
        stored = Stored(
            spec.shape, spec.format, one_of("layout", fields.get("layout", ROW), ORDERS)
        )
        mx = as_mx_format(fields["mx"]) if "mx" in fields else None
        is_quantised = bool(fields.get("quantised"))
        return cls(file, name, role, stored._replace(k_axis=k_axis), result, is_quantised, mx)


def _result_of(golden: str) -> str:
    return f"result{Path(golden).stem.removeprefix(GOLDEN)}.bin"


@attrs.frozen
class Manifest:
    folder: Path
    shape: tuple[int, ...]
    entries: tuple[Entry, ...]
    arch: str = "Ascend950"
    seed: int = 0
    numbers: Mapping[str, Number] = attrs.field(factory=dict)
    call: Mapping[str, Any] = attrs.field(factory=dict)
    """What `describe_call` gave. A manifest without a version has nothing of it."""

    @property
    def goldens(self) -> list[Entry]:
        return [each for each in self.entries if each.role == GOLDEN]

    def to_json(self) -> str:
        fields = {
            "version": VERSION,
            "shape": self.shape,
            "arch": self.arch,
            "seed": self.seed,
            "numbers": {
                name: x if isinstance(x, int) or math.isfinite(x) else str(x)
                for name, x in self.numbers.items()
            },
            "call": self.call,
            "tensors": [each.to_json() for each in self.entries],
        }
        return json.dumps(fields, indent=2) + "\n"

    def read(self, entry: Entry) -> Array:
        spec = entry.stored.spec
        file = open_tensor(self.folder / entry.file, spec.shape, spec.format)
        return entry.stored.elements_of(file.read())

    def operand(self, name: str) -> object:
        """`a` or `b`, as a call takes it."""
        entries = {each.name: each for each in self.entries if each.role == OPERAND}
        if name not in entries:
            raise ArgumentError(f"{self.folder} has no {MANIFEST} that lists the operand {name}.")
        format, elements = entries[name].stored.format, self.read(entries[name])
        scales, offset = (entries.get(f"{name}_{part}") for part in ("scales", "offset"))
        if scales is None:
            return as_operand(elements, format)
        if scales.stored.k_axis:
            return MxTensor(elements, self.read(scales), format, scales.stored.k_axis)
        return ScaledTensor(
            as_operand(elements, format),
            self.read(scales),
            offset=self.read(offset) if offset else None,
            **self.call["scaled"].get(name, {}),
        )

    def inputs(self) -> dict[str, Array | Number]:
        """The epilogue's arguments. Arrays that it holds itself are none."""
        given = [x for x in self.entries if x.role == INPUT and x.name not in self.numbers]
        held = self.call.get("captured", [x.name for x in given if x.name.startswith("captured")])
        return {x.name: self.read(x) for x in given if x.name not in held} | {**self.numbers}


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        whole_number("Its size in bytes", path.stat().st_size, most=_MOST_BYTES)
        fields = json.loads(path.read_bytes())
        version = whole_number("version", fields.get("version", 0))
        if version <= VERSION:
            return _from_json(folder, fields)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = f"It lacks {error}." if isinstance(error, KeyError) else error
        raise ArgumentError(f"{path} is damaged, or not from catlass-py run. {cause}") from None
    raise ArgumentError(
        f"{path} has version {version}, and this catlass_py reads up to {VERSION}. Upgrade it."
    )


def _from_json(folder: Path, fields: Mapping[str, Any]) -> Manifest:
    m, n, k = (whole_number("An extent of shape", each) for each in fields["shape"])
    manifest = Manifest(
        folder,
        (m, n, k),
        tuple(map(Entry.from_json, fields["tensors"])),
        str(fields["arch"]),
        fields["seed"],
        {name: x if isinstance(x, int) else float(x) for name, x in fields["numbers"].items()},
        _checked_call(fields.get("call", {})),
    )
    if not manifest.goldens or manifest.goldens[-1].mx:
        raise ArgumentError("A golden is missing from it.")
    return manifest


def _checked_call(call: Mapping[str, Any]) -> dict[str, Any]:
    """Its structure. `Gemm` checks the values."""
    for role in {"epilogue", "scheduler"} & call.keys():
        if not all(isinstance(call[role][key], str) for key in ("file", "name", "sha256", "stamp")):
            raise ArgumentError(f"Its {role} is not named in words.")
    if "chip" in call:
        Arch(**call["chip"])
    scaled = {
        name: {"block": each["block"], "widen": each["widen"]}
        for name, each in call.get("scaled", {}).items()
    }
    kinds = {"settings": dict, "captured": list}
    return {**call, "scaled": scaled} | {x: kinds[x](call[x]) for x in kinds.keys() & call.keys()}


def bare_manifest(folder: Path, shape: tuple[int, int, int], dtype: str | None) -> Manifest:
    """For a folder that has none. A raw golden is taken as (M, N) of that type."""
    entries = []
    for path in sorted((*folder.glob(f"{GOLDEN}*.bin"), *folder.glob(f"{GOLDEN}*.npy"))):
        spec = open_tensor(path, shape[:2] if path.suffix == ".bin" else None, dtype).spec
        stored = Stored(spec.shape, as_tensor_format(spec.format))
        entries.append(Entry(path.name, path.stem, GOLDEN, stored, _result_of(path.name)))
    if not entries:
        raise ArgumentError(f"{folder} holds no golden. Name the folder that catlass-py run wrote.")
    return Manifest(folder, shape, tuple(entries))
