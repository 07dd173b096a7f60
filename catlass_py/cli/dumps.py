"""Finds which output each dump of a device holds, and reads it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from catlass_py._support.validate import unknown_name
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.formats import Array
from catlass_py.device.packed import NZ
from catlass_py.errors import ArgumentError
from catlass_py.host.tensor_files import CHECKPOINT, TensorFile, open_tensor
from catlass_py.testing.goldens.manifest import Entry, Manifest

_TYPES_BY_SIZE = {
    1: "int8 or fp8",
    2: "float16 or bfloat16",
    4: "float32 or int32",
    8: "float64 or int64",
}
_PADDINGS = (8, 16, 32, 64, 128, 256, 512)


def read_dumps(manifest: Manifest, dumps: Sequence[str], output: str | None) -> dict[int, Array]:
    """By the number of the output."""
    goldens = manifest.goldens
    chosen = range(len(goldens)) if output is None else [_named(goldens, output)]
    if len(dumps) == 1 and Path(dumps[0]).is_dir():
        dumps = [str(Path(dumps[0], str(goldens[index].result))) for index in chosen]
    if len(dumps) > len(chosen):
        raise ArgumentError(f"There are {len(dumps)} dumps, but only {len(chosen)} to compare.")
    by_name = [_by_file_name(goldens, chosen, dump) for dump in dumps]
    if None not in by_name and len(set(by_name)) == len(dumps):
        chosen = [index for index in by_name if index is not None]
    elif len(dumps) < len(chosen):
        raise ArgumentError(
            f"The call has {len(goldens)} outputs: {', '.join(x.name for x in goldens)}. Give a "
            "dump for each in that order, a folder of results, or one dump and --output."
        )
    return {at: _read(dump, manifest, goldens[at]) for at, dump in zip(chosen, dumps, strict=True)}


def _named(goldens: Sequence[Entry], output: str) -> int:
    for index, entry in enumerate(goldens):
        if output in (entry.name, entry.file, Path(entry.file).stem, str(index)):
            return index
    raise unknown_name("output", output, [each.name for each in goldens])


def _by_file_name(goldens: Sequence[Entry], among: Sequence[int], dump: str) -> int | None:
    stems = {Path(str(x)).stem: at for at in among for x in (goldens[at].file, goldens[at].result)}
    return stems.get(Path(dump).stem)


def _read(dump: str, manifest: Manifest, entry: Entry) -> Array:
    """A file of any suffix but `.npy` and `.safetensors` is raw."""
    spec, (stem, is_checkpoint, key) = entry.stored.spec, dump.partition(f"{CHECKPOINT}:")
    path = Path(stem + CHECKPOINT if is_checkpoint else dump)
    if not path.is_file():
        raise ArgumentError(f"There is no file {path}.")
    if path.suffix.lower() in (".npy", CHECKPOINT):
        file = open_tensor(path, None, spec.format, key or None)
        own, wanted = ([x for x in each.shape if x != 1] for each in (file.spec, spec))
        if own not in (wanted, [math.prod(wanted)]):
            raise ArgumentError(
                f"{path} has shape {file.spec.shape}, but {entry.file} has {spec.shape}."
            )
        return file.read().reshape(spec.shape)
    if (size := path.stat().st_size) != _nbytes(spec):
        fits = "; or ".join(_fitting(size, manifest, entry))
        raise ArgumentError(
            f"{path} has {size} bytes, but {entry.file} is {spec.format} of shape {spec.shape}, "
            f"which takes {_nbytes(spec)}. "
            + (f"That size fits {fits}." if fits else "No near shape or type has that size."),
            expected=_nbytes(spec),
            got=size,
        )
    return TensorFile(path, spec).read()


def _nbytes(spec: TensorSpec) -> int:
    return spec.format.nbytes(math.prod(spec.shape))


def _fitting(size: int, manifest: Manifest, entry: Entry) -> Iterator[str]:
    """Tensors of that many bytes that differ from the golden in one way."""
    stored, width = entry.stored, entry.stored.format.dtype.itemsize
    shape, count = stored.shape, math.prod(stored.shape)
    if not size:
        yield "no tensor: the file is empty"
        return
    yield from (f"that shape in {x}" for each, x in _TYPES_BY_SIZE.items() if each * count == size)
    for axis, extent in enumerate(shape if count else ()):
        if size % (step := width * count // extent) == 0:
            yield f"{stored.format} of shape {(*shape[:axis], size // step, *shape[axis + 1 :])}"
    if len(shape) > 1:
        *leading, rows, cols = shape
        padded = {
            (*leading, -(-rows // x) * x, -(-cols // y) * y) for x in _PADDINGS for y in _PADDINGS
        }
        for each in sorted(x for x in padded if x[-2] != rows and x[-1] != cols):
            if width * math.prod(each) == size:
                yield f"{stored.format} padded to {each}"
        if _nbytes(stored._replace(layout=NZ).spec) == size:
            yield "that shape and type in NZ"
    others = (x for x in manifest.entries if x is not entry and _nbytes(x.stored.spec) == size)
    yield from (f"the shape and type of {each.file}" for each in others)
