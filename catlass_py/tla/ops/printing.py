"""`tla.print`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from catlass_py.tla.errors import TlaCoreAPIError
from catlass_py.tla.machine.core import Core
from catlass_py.tla.machine.spaces import AddressSpace
from catlass_py.tla.ops.operands import check_memory
from catlass_py.tla.scope import Scope, in_kernel
from catlass_py.tla.values.layouts import as_index
from catlass_py.tla.values.numeric import SCALARS, as_numeric
from catlass_py.tla.values.pointers import memory_of
from catlass_py.tla.values.views import View

_LONGEST_PREFIX = {AddressSpace.l1: 8, AddressSpace.l0c: 256}


def _scalar_text(value: Any) -> str:
    if not isinstance(value, SCALARS):
        raise TlaCoreAPIError(f"print takes scalars or one tensor, got {value!r}.")
    scalar = as_numeric(value)
    # A float gets the fewest digits that tell it apart in float32.
    return str(float(str(np.float32(scalar.value))) if scalar.is_float else int(scalar.value))


def _scalar_line(args: tuple[Any, ...]) -> str:
    template, values = (args[0], args[1:]) if isinstance(args[0], str) else ("{}", args)
    texts = [_scalar_text(value) for value in values]
    fields = template.replace("{{", "").replace("}}", "")
    if not fields.count("{") == fields.count("{}") == len(texts):
        raise TlaCoreAPIError(
            f"print needs one plain {{}} for each of {len(texts)} values: {template!r}."
        )
    return template.format(*texts)


def _tensor_line(scope: Scope, core: Core, number: int, view: View, length: Any = None) -> str:
    if scope.function is None:
        core.drain(patient=True)
    kind, space, memory = view.ptr.dtype, view.ptr.memspace, memory_of(core, view.ptr)
    count = max(math.prod(view.extent), 0)
    count = min(count, _LONGEST_PREFIX.get(space, count)) if length is None else as_index(length)
    check_memory("print", memory, view.ptr, view.address, view.address + kind.format.nbytes(count))
    values = np.frombuffer(memory.raw, kind.storage, max(count, 0), view.address)
    several = core.launch.block_count > 1 or len(scope.program.prints) > 1
    fields = {
        "call": number if several else None,
        "block": core.block.index if several else None,
        "dtype": "float32" if view.dtype == "f32" else view.dtype,
        "position": None if space is AddressSpace.gm else space.name.upper(),
        "subblock": core.sub_block if core.kind == "vector" else None,
        "shape": f"[{','.join(map(str, view.extent))}]",
        "count": count,
        "values": values.astype(float).tolist() if kind.is_float else values.tolist(),
    }
    return " ".join(["tla.print", *(f"{k}={v}" for k, v in fields.items() if v is not None)])


def device_print(*args: Any) -> None:
    """Print a scalar, a format string with `{}` fields, or the first elements of a tensor."""
    scope = in_kernel("print")
    core = scope.core
    if not args:
        raise TlaCoreAPIError("print needs a scalar, a format string or a tensor.")
    view = args[0]
    if not isinstance(view, View):
        line = _scalar_line(args)
    elif len(args) > 2 or view.addrspace in ("l0a", "l0b") or view.ptr.dtype.width < 8:
        raise TlaCoreAPIError("print takes a tensor in GM, UB, L1 or L0C, and at most a count.")
    else:
        number = scope.print_number()
        line = "" if core is None else _tensor_line(scope, core, number, *args)
    if core is not None:
        print(line, flush=True)
