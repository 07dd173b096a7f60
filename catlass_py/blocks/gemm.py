"""Gemm and GroupedGemm: a matmul with a fused epilogue, planned and then run."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from catlass_py._support.validate import one_of
from catlass_py.blocks.call.arguments import by_name
from catlass_py.blocks.call.operands import as_matrix
from catlass_py.blocks.call.options import Options
from catlass_py.blocks.call.problems import is_list_of_matrices
from catlass_py.blocks.frozen import FrozenCall
from catlass_py.blocks.lists import ListPlanner
from catlass_py.blocks.pipeline import Call, Planner
from catlass_py.blocks.plan.plan import Plan
from catlass_py.errors import ArgumentError
from catlass_py.scheduler.problem import check_unused_list_type


@attrs.frozen(eq=False)
class _Matmul(Options):
    _planner: Planner = attrs.field(
        init=False, repr=False, default=attrs.Factory(Planner, takes_self=True)
    )

    def _plan(self, call: Call) -> Plan:
        return self._planner.plan(call, self._planner.resolve(call, planning=True))

    def freeze(self, a: object, b: object, /, **arguments: Any) -> Callable[..., Any]:
        """Give a function that repeats this call with the least overhead, for use in a loop.

        It takes the arguments of `plan`. The epilogue and the scheduler run now and not again, so
        a later change to anything that they read has no effect. The function then takes the
        arguments of a call, with the same shapes and types.
        """
        return self._freeze(self._call(a, b, **arguments))

    def _freeze(self, call: Call) -> Callable[..., Any]:
        return FrozenCall(self._planner, call, self._planner.resolve(call, planning=True))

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
        return Call(a, b, by_name(inputs, named), evg_args, out)

    def _run(self, call: Call) -> Any:
        a, b = as_matrix(call.a, "a"), as_matrix(call.b, "b")
        return self._planner.run(Call(a, b, *call[2:]))


class Gemm(_Matmul):
    """A matmul with a fused epilogue, for one chip.

    Calling it gives `epilogue(a @ b, ...)` as a CATLASS kernel would compute it, and `plan` shows
    that kernel. Several threads may use the same `Gemm`.

    Args:
        epilogue: A function of the accumulator, or a visitor. Without one, a call gives `a @ b`.
        arch: The chip, or its name.
        cores: Cube cores to use; by default all of the chip's.
        scheduler: A name, a class or a configured scheduler; by default `swat`.
        compute_length: The elements in each UB buffer; by default the most that fit.
        acc_in_ub: Pass the accumulator to the epilogue in UB, not through GM. Ascend950 only.
        mode: `fast` runs at BLAS speed. `checked` runs each instruction, and looks for races.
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
            a: (..., M, K), as an array, a CPU torch tensor, or an `MxTensor`, `PackedTensor` or
                `ScaledTensor`.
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
        """Check a call without running it, and give its `Plan`. Any array may be a `TensorSpec`."""
        return self._plan(Call(a, b, by_name(inputs, named), evg_args, out))


def _as_group_axis(given: object) -> str:
    return one_of("group_axis", given, ("m", "k"))


@attrs.frozen(eq=False)
class GroupedGemm(_Matmul):
    """Several matmuls in one launch, as in a mixture of experts.

    It takes the options of `Gemm`, and `group_axis`: `m` if each group of A's rows has its own B,
    or `k` if each run of K has its own result. The default scheduler is `group_split_m` for
    groups of rows, and otherwise `grouped_slice_m`.
    """

    group_axis: str = attrs.field(default="m", kw_only=True, converter=_as_group_axis)
    _lists: ListPlanner = attrs.field(
        init=False, repr=False, default=attrs.Factory(ListPlanner, takes_self=True)
    )

    def __call__(
        self,
        a: object,
        b: object,
        /,
        *,
        groups: object = None,
        group_list_type: str | int = "count",
        out: object = None,
        evg_args: object = None,
        inputs: Mapping[str, object] | None = None,
        **named: object,
    ) -> Any:
        """Like calling a `Gemm`. `groups` holds G counts, or running sums if `group_list_type`
        is `cumsum` or 0.

        Along M, `a` is (M, K) and `b` (G, K, N). A (G, 1, N) input gives each group its own row.
        Rows past the groups' total are zero in a fresh output and untouched in `out`.

        Along K, `a` is (M, K) and `b` (K, N), and the accumulator is (G, M, N).

        Without `groups`, `a` and `b` are lists of matrices, and the result is a list. Any other
        argument that is a list has an entry for each problem, and the rest are shared.
        """
        grouping = self._grouping(a, groups, group_list_type)
        call = Call(a, b, by_name(inputs, named), evg_args, out, grouping)
        return self._run(call) if grouping else self._lists.run(call)

    def plan(
        self,
        a: object,
        b: object,
        /,
        *,
        groups: object = None,
        group_list_type: str | int = "count",
        out: object = None,
        evg_args: object = None,
        inputs: Mapping[str, object] | None = None,
        **named: object,
    ) -> Plan:
        """Check a call without running it, and give its `Plan`. Any array may be a `TensorSpec`."""
        grouping = self._grouping(a, groups, group_list_type)
        call = Call(a, b, by_name(inputs, named), evg_args, out, grouping)
        return self._plan(call) if grouping else self._lists.plan(call)

    def _call(self, a: object, b: object, /, **arguments: Any) -> Call:
        groups, kind = arguments.pop("groups", None), arguments.pop("group_list_type", "count")
        return super()._call(a, b, **arguments)._replace(grouping=self._grouping(a, groups, kind))

    def _freeze(self, call: Call) -> Callable[..., Any]:
        return super()._freeze(call) if call.grouping else self._lists.freeze(call)

    def _grouping(self, a: object, groups: object, kind: object) -> tuple[object, object] | None:
        if groups is not None:
            if is_list_of_matrices(a):
                raise ArgumentError(
                    "a is a list of matrices, each a problem of its own, so leave out groups."
                )
            return groups, kind
        if self.group_axis == "k":
            raise ArgumentError('With group_axis="k", a call needs groups: the share of K of each.')
        check_unused_list_type(kind)
        return None
