"""Holds a user's node to the rules of the contract while it runs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import attrs

from catlass_py.device.arch import Arch
from catlass_py.device.chip_casts import check_cast
from catlass_py.device.commands import Barrier, Command, Conversion, Step
from catlass_py.device.formats import DType
from catlass_py.device.tensors import LocalTensor
from catlass_py.epilogue.contract import VisitStage
from catlass_py.epilogue.program import check_step
from catlass_py.errors import GraphError, HazardError

STAGE_OF_PIPE = {"MTE2": VisitStage.LOAD, "V": VisitStage.COMPUTE, "MTE3": VisitStage.STORE}


@attrs.frozen
class NodeGuard:
    label: str
    dtype: DType
    claimed: Sequence[LocalTensor]
    arch: Arch

    def check_command(
        self, command: Command, stage: VisitStage, lent: Sequence[LocalTensor]
    ) -> None:
        """`lent` are the buffers that the node may read but not write."""
        proper = STAGE_OF_PIPE[command.pipe]
        if stage is not proper and not isinstance(command, Barrier):
            problem = f"in {stage.name}, where no event orders it; it belongs in {proper.name}"
            raise self._broken("N1", command, problem)
        if not all(_lies_in(tensor, self.claimed) for tensor, _ in command.writes()):
            raise self._broken("N4", command, "to write UB that it did not claim")
        if not all(_lies_in(tensor, (*self.claimed, *lent)) for tensor, _ in command.reads()):
            raise self._broken("N4", command, "to read UB that it did not claim and was not given")
        if isinstance(command, Step):
            check_step(command, self.arch, self.label)
        elif isinstance(command, Conversion):
            check_cast(self.arch, command.src.dtype, command.dst.dtype, command.round_mode)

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
