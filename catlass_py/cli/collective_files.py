"""Each rank's random inputs and golden output, for `catlass-py collective --out`."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from catlass_py import collective
from catlass_py.collective.kinds import ALL_GATHER, ALL_TO_ALL
from catlass_py.device import MxTensor, TensorSpec, quantize_mx
from catlass_py.device.formats import Array
from catlass_py.device.matrices import Matrix
from catlass_py.errors import ArgumentError
from catlass_py.testing.goldens.draws import check_sizes, draw


def golden_files(
    design: collective.Design, options: Mapping[str, Any], seed: int, file_format: str
) -> dict[str, Array | str]:
    """The files by name. `options` are those keywords of the operator that the design lacks."""
    facts = design.to_dict()
    operator, ranks = facts["operator"], facts["ranks"]
    is_mx = any(tensor["name"].endswith("scales") for tensor in facts["tensors"])
    a_spec, b_spec, output = (
        TensorSpec(tensor["shape"], tensor["dtype"])
        for tensor in facts["tensors"]
        if not tensor["name"].endswith("scales")
    )
    own_b = operator == ALL_GATHER.name
    copies = (a_spec, ranks), (b_spec, ranks if own_b else 1), (output, ranks)
    check_sizes([TensorSpec((count, *spec.shape), spec.format) for spec, count in copies])

    def operand(name: str, spec: TensorSpec) -> Matrix:
        if spec.format.needs_packing:
            raise ArgumentError(
                f"{name} is {spec.format}, which no file holds as a device does. Make its "
                "bytes in Python, with catlass_py.device.pack."
            )
        if not is_mx:
            return draw(name, spec, seed)
        stored = quantize_mx(draw(name, TensorSpec(spec.shape, "float32"), seed), spec.format)
        return stored.T if spec is b_spec else stored

    a = {name: operand(name, a_spec) for name in (f"rank{rank}_a" for rank in range(ranks))}
    b_names = [f"rank{rank}_b" for rank in range(ranks)] if own_b else ["b"]
    b = {name: operand(name, b_spec) for name in b_names}
    mode = {"accumulate": facts["accumulate"]} if operator == ALL_TO_ALL.name else {}
    goldens = getattr(collective, operator)(
        [*a.values()], [*b.values()] if own_b else b["b"], rounds=design.rounds, **mode, **options
    )
    arrays = {f"rank{rank}_golden": golden for rank, golden in enumerate(goldens)}
    for name, matrix in (a | b).items():
        if isinstance(matrix, MxTensor):
            arrays[name], arrays[f"{name}_scales"] = matrix.to_packed()
        else:
            arrays[name] = matrix
    files = {f"{name}.{file_format}": array for name, array in sorted(arrays.items())}
    tensors = [
        {"file": name, "shape": array.shape, "dtype": array.dtype.name}
        for name, array in files.items()
    ]
    manifest = json.dumps({"seed": seed, "tensors": tensors, "design": facts}, indent=2)
    return {**files, "manifest.json": manifest + "\n"}
