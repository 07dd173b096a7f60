"""Gemm and GroupedGemm: a matmul with a fused epilogue, planned and then run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from catlass_py.blocks.call.arguments import by_name
from catlass_py.blocks.call.operands import Pair, as_matrix
from catlass_py.blocks.call.options import Options
from catlass_py.blocks.frozen import FrozenCall
from catlass_py.blocks.pipeline import Call, Planner
from catlass_py.blocks.plan.checks import with_layouts
from catlass_py.blocks.plan.plan import Plan
from catlass_py.errors import ArgumentError
from catlass_py.host.destinations import check_destinations


@attrs.frozen(eq=False)
class _Matmul(Options):
    _planner: Planner = attrs.field(
        init=False, repr=False, default=attrs.Factory(Planner, takes_self=True)
    )

    def _plan(self, call: Call) -> Plan:
        plan, arguments = self._planner.plan(call)
        check_destinations(plan.outputs, arguments.destinations, planning=True)
        return with_layouts(plan, call.a, call.b, arguments)

    def freeze(self, a: object, b: object, /, **arguments: Any) -> FrozenCall:
        """A function that makes this call with the least overhead, for loops.

        It takes the arguments of `plan`. The epilogue and the scheduler run now and not again, so
        a later change to anything that they read has no effect. The function then takes the
        arguments of a call, with the same shapes and types.
        """
        return FrozenCall(self._planner, self._call(a, b, **arguments))

    def _call(
        self,
        a: object,
        b: object,
        /,
        *,
        out: object = None,
        evg_args: object = None,
        inputs: Mapping[str, object] | None = None,
        **named: Any,
    ) -> Call:
        grouping = None
        if isinstance(self, GroupedGemm):
            if "groups" not in named:
                raise ArgumentError("A GroupedGemm needs groups, the rows of each group.")
            grouping = named.pop("groups"), named.pop("group_list_type", "count")
        return Call(a, b, by_name(inputs, named), evg_args, out, grouping)

    def _run(self, call: Call) -> Any:
        a, b = as_matrix(call.a, "a"), as_matrix(call.b, "b")
        runner, arguments = self._planner.prepare(Call(a, b, *call[2:]))
        return runner(Pair(a, b), arguments)


class Gemm(_Matmul):
    """`epilogue(a @ b, ...)` as a CATLASS kernel would compute it. Threads may share one.

    Args:
        epilogue: A fused function or a visitor. Without one, the accumulator comes back.
        arch: The chip, or its name.
        cores: Cube cores to use; by default all of the chip's.
        scheduler: A name, a class or a configured scheduler; by default `swat`.
        compute_length: Lanes in each UB buffer; by default the most that fit.
        acc_in_ub: Hand C to the epilogue in UB and not through GM. Ascend950 only.
        mode: `fast` runs at BLAS speed. `checked` acts the device out, and checks its ordering.
        backend: What runs a fast epilogue: `llvm`, `numpy`, or `auto` for llvm where installed.
        threads: Host threads in fast mode; by default all usable cores.
        fold: Merge chains of ops to save UB; by default for fused functions only.
        hf32: Round float32 operands as the cube's HF32 mode does.
        progress: Called as `progress(done, total)` while a call runs.
    """

    __slots__ = ()

    def __call__(
        self,
        a: object,
        b: object,
        /,
        *,
        out: object = None,
        evg_args: object = None,
        inputs: Mapping[str, object] | None = None,
        **named: object,
    ) -> Any:
        """Give the epilogue's output, or a tuple of several.

        Args:
            a: (..., M, K), as an array, a CPU torch tensor or an `MxTensor`.
            b: (..., K, N). Batch axes broadcast as in `np.matmul`.
            out: Arrays to write into, in the form of the result; an entry may be None.
            evg_args: A visitor's arguments in CATLASS's nested form, as tuples.
            inputs: The epilogue's arguments by name, whatever the name.
            **named: The same, as keywords.
        """
        return self._run(Call(a, b, by_name(inputs, named), evg_args, out))

    def plan(
        self,
        a: object,
        b: object,
        /,
        *,
        out: object = None,
        evg_args: object = None,
        inputs: Mapping[str, object] | None = None,
        **named: object,
    ) -> Plan:
        """Make every check of the same call and run nothing. Any array may be a `TensorSpec`."""
        return self._plan(Call(a, b, by_name(inputs, named), evg_args, out))


class GroupedGemm(_Matmul):
    """A `Gemm` in which each group of A's rows has its own B, as in a mixture of experts.

    It takes the options of `Gemm`; its default scheduler is `group_split_m`.
    """

    __slots__ = ()

    def __call__(
        self,
        a: object,
        b: object,
        /,
        *,
        groups: object,
        group_list_type: str = "count",
        out: object = None,
        evg_args: object = None,
        inputs: Mapping[str, object] | None = None,
        **named: object,
    ) -> Any:
        """Like calling a `Gemm`, with `a` as (M, K) and `b` as (G, K, N).

        `groups` holds G row counts, or their running sums if `group_list_type` is `cumsum`. A
        (G, 1, N) input gives each group its own row. Rows past the groups' total are zero in a
        fresh output and untouched in `out`.
        """
        grouping = groups, group_list_type
        return self._run(Call(a, b, by_name(inputs, named), evg_args, out, grouping))

    def plan(
        self,
        a: object,
        b: object,
        /,
        *,
        groups: object,
        group_list_type: str = "count",
        out: object = None,
        evg_args: object = None,
        inputs: Mapping[str, object] | None = None,
        **named: object,
    ) -> Plan:
        """Make every check of the same call and run nothing. Any array may be a `TensorSpec`."""
        grouping = groups, group_list_type
        return self._plan(Call(a, b, by_name(inputs, named), evg_args, out, grouping))
