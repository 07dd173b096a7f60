"""Holds a user's node to the rules of the contract while it runs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import attrs

from catlass_py.device import rules
from catlass_py.device.across_lanes import AcrossLanes
from catlass_py.device.arch import Arch
from catlass_py.device.chip_casts import check_cast
from catlass_py.device.commands import Barrier, Command, Conversion, Step
from catlass_py.device.formats import DType
from catlass_py.device.headroom import Headroom, Use
from catlass_py.device.tensors import LocalTensor
from catlass_py.epilogue.graph.ub_plan import UbPlan
from catlass_py.epilogue.visiting import VisitStage
from catlass_py.errors import Finding, GraphError, HazardError

STAGE_OF_PIPE = {"MTE2": VisitStage.LOAD, "V": VisitStage.COMPUTE, "MTE3": VisitStage.STORE}


@attrs.frozen
class NodeGuard:
    label: str
    dtype: DType
    claimed: Sequence[LocalTensor]
    arch: Arch
    ub: UbPlan

    def check_command(
        self, command: Command, stage: VisitStage, lent: Sequence[LocalTensor]
    ) -> list[Finding]:
        """Give its warnings. `lent` are the buffers that the node may read but not write."""
        proper = STAGE_OF_PIPE[command.pipe]
        if stage is not proper and not isinstance(command, Barrier):
            problem = f"in {stage.name}, where no event orders it; it belongs in {proper.name}"
            raise self._broken("N1", command, problem)
        if not all(_lies_in(tensor, self.claimed) for tensor, _ in command.writes()):
            raise self._broken("N4", command, "to write UB that it did not claim")
        if not all(_lies_in(tensor, (*self.claimed, *lent)) for tensor, _ in command.reads()):
            raise self._broken("N4", command, "to read UB that it did not claim and was not given")
        if isinstance(command, Step | Conversion):
            rules.check_overlap(command, self.label, resident=self.ub.base)
        if isinstance(command, Conversion):
            check_cast(self.arch, command.src.dtype, command.dst.dtype, command.round_mode)
        if isinstance(command, AcrossLanes):
            command.check_chip(self.arch, self.label)
        if not isinstance(command, Step):
            return []
        rules.check_type(command, self.arch, self.label)
        if command.count != self.ub.compute_length:
            rules.check_count(command, self.label)
        findings = (*self._unplanned(command), *rules.differences(command, self.arch, self.label))
        return [finding for finding in findings if finding.severity == "warning"]

    def _unplanned(self, step: Step) -> Iterator[Finding]:
        """Planning cannot see into a visit, so UB may lack what an undeclared step demands."""
        ub, row, dtype = self.ub, step.instruction, step.dst.dtype
        own = Headroom.of([Use(row, dtype)], self.arch)
        if not own.uses:
            return
        joint = Headroom(self.arch, own.uses | ub.headroom.uses)
        if step.count % own.count_multiple:
            problem = f"a compute_length that is a multiple of {own.count_multiple}"
        elif ub.end > (room := joint.room(ub.budget, step.count)):
            problem = f"the UB from byte {room} on, where buffers lie"
        else:
            return
        yield Finding(
            "warning",
            "reserve",
            f"On a device, vec.{row.function} of {self.label} needs {problem}. Call "
            f'resource.reserve("{row.function}", "{dtype}") in get_callbacks. See {step.line}.',
        )

    def check_output(self, output: object, stage: VisitStage, lent: Sequence[LocalTensor]) -> None:
        if not isinstance(output, LocalTensor):
            problem = (
                f"returns {output!r} in {stage.name}, but must return its buffer in every stage"
            )
        elif output.dtype != self.dtype:
            problem = f"returns a {output.dtype} buffer, but its element_output is {self.dtype}"
        elif not _lies_in(output, (*self.claimed, *lent)):
            problem = "returns UB that it did not claim and was not given"
        else:
            return
        raise GraphError(f"The visit of {self.label} {problem}.", rule="output")

    def _broken(self, rule: str, command: Command, problem: str) -> HazardError:
        return HazardError(
            f"{self.label} calls vec.{command.name} {problem} (rule {rule}), at {command.line}.",
            rule=rule,
            line=command.line,
        )


def _lies_in(tensor: LocalTensor, buffers: Iterable[LocalTensor]) -> bool:
    return any(
        buffer.offset <= tensor.offset <= buffer.offset + buffer.nbytes - tensor.nbytes
        for buffer in buffers
    )
