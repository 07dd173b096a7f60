"""`tla.print`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from catlass_py.tla.errors import TlaCoreAPIError
from catlass_py.tla.machine.core import Core
from catlass_py.tla.machine.spaces import AddressSpace
from catlass_py.tla.ops.operands import check_memory
from catlass_py.tla.scope import Scope, alone, in_kernel
from catlass_py.tla.values.layouts import as_index
from catlass_py.tla.values.numeric import SCALARS, Numeric, as_numeric
from catlass_py.tla.values.pointers import memory_of
from catlass_py.tla.values.views import View

_LONGEST_PREFIX = {AddressSpace.l1: 8, AddressSpace.l0c: 256}


def _scalar(value: Any) -> Numeric:
    if not isinstance(value, SCALARS):
        raise TlaCoreAPIError(f"print takes scalars or one tensor, got {value!r}.")
    return as_numeric(value)


def _payload(args: tuple[Any, ...]) -> str:
    if isinstance(args[0], str):
        template, values = args[0], args[1:]
    else:
        template, values = "v={}" if _scalar(args[0]).is_float else "x={}", args
    texts = [format(x.value, "f" if x.is_float else "d") for x in map(_scalar, values)]
    fields = template.replace("{{", "").replace("}}", "")
    if not fields.count("{") == fields.count("}") == fields.count("{}") == len(texts):
        raise TlaCoreAPIError(
            f"print needs one plain {{}} for each of {len(texts)} values: {template!r}."
        )
    return "\\n".join(template.format(*texts).splitlines())


def _core_number(core: Core) -> int:
    """Cube cores come first, so that no two cores of a launch share a number."""
    block = core.block
    if core.kind == "cube" or block.cube is None:
        return block.index
    return core.launch.block_count + block.index * len(block.vectors) + core.sub_block


def _printf(core: Core, payload: str) -> None:
    """The device's runtime writes to file descriptor 1, wherever `sys.stdout` may point."""
    with open(1, "w", encoding="utf-8", closefd=False) as out:
        out.write(f"TLA printf: core={_core_number(core)} block={core.block.index} {payload}\n")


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
    core = alone(scope.core)
    if not args:
        raise TlaCoreAPIError("print needs a scalar, a format string or a tensor.")
    view = args[0]
    if not isinstance(view, View):
        payload = _payload(args)
        if core is not None:
            _printf(core, payload)
    elif len(args) > 2 or view.addrspace in ("l0a", "l0b") or view.ptr.dtype.width < 8:
        raise TlaCoreAPIError("print takes a tensor in GM, UB, L1 or L0C, and at most a count.")
    else:
        number = scope.print_number()
        if core is not None:
            print(_tensor_line(scope, core, number, *args), flush=True)
