"""ElementwisePlan: the design of one operator, for one set of shapes and types."""

from __future__ import annotations

from typing import Any

import attrs

from catlass_py.broadcast import report
from catlass_py.broadcast.dataflow import Dataflow
from catlass_py.broadcast.steps import Step, Work
from catlass_py.broadcast.tiling import Tiling
from catlass_py.device.arch import Arch
from catlass_py.device.arrays import TensorSpec
from catlass_py.errors import Finding


@attrs.frozen(eq=False, kw_only=True, repr=False)
class ElementwisePlan:
    """A checked design, from `Elementwise.plan`. Print it to read it."""

    name: str
    """The function's name."""
    arch: Arch
    steps: tuple[Step, ...]
    """What each core does for each of its tiles."""
    tiling: Tiling
    unfused_buffers: int
    """L: the buffers that it would take with no register chain and no fused instruction."""
    outputs: tuple[TensorSpec, ...]
    backend: str
    """`llvm` or `numpy`: what runs the function."""
    findings: tuple[Finding, ...]
    """Warnings and notes. Anything worse was raised."""
    unknown: tuple[str, ...]
    """The profile's unknown predicates that the design relies on."""
    _flow: Dataflow
    _work: tuple[Work, ...]

    @property
    def live_buffers(self) -> int:
        """P: the number of UB buffers."""
        return self.tiling.live_buffers

    def to_dict(self) -> dict[str, Any]:
        """Everything that printing shows, as data for JSON."""
        return {
            "name": self.name,
            "arch": self.arch.name,
            **self.tiling.to_dict(),
            "output_types": [spec.format.name for spec in self.outputs],
            "unfused_buffers": self.unfused_buffers,
            "steps": [
                {**attrs.asdict(step), "form": each.form, "text": each.text}
                for step, each in zip(self.steps, self._work, strict=True)
            ],
            "findings": [attrs.asdict(each) for each in self.findings],
            "unknown": list(self.unknown),
        }

    def __str__(self) -> str:
        return report.plan_text(self.to_dict(), self.outputs[0].shape, self.tiling.profile)

    def __repr__(self) -> str:
        return f"<ElementwisePlan of {self.name}: P = {self.live_buffers}, {self.tiling!r}>"
