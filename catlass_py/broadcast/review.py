"""Holds a dataflow to the rules of its chip's instructions."""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterator

from catlass_py.broadcast.dataflow import Dataflow
from catlass_py.broadcast.profiles import Profile
from catlass_py.broadcast.tiling import Tiling
from catlass_py.device import rules
from catlass_py.device.arch import Arch
from catlass_py.device.formats import as_format
from catlass_py.device.headroom import Headroom
from catlass_py.epilogue.compute.compute_fn import rehearse
from catlass_py.epilogue.compute.program import Program
from catlass_py.errors import Finding


class Review:
    """What the ops of a dataflow demand of UB, and where a device differs. It checks masks."""

    def __init__(self, flow: Dataflow, arch: Arch) -> None:
        self._flow, self._arch = flow, arch
        self._programs: dict[str, Program] = {
            name: program
            for name, value in flow.values.items()
            if value.op is not None
            and (program := rehearse(value.op, value.dtype, len(value.operands)))
        }
        self._headroom = Headroom.of(
            (x for each in self._programs.values() for x in each.uses), arch
        )
        self._check_masks()

    def ub_for_buffers(self, count: int, profile: Profile) -> int:
        """The bytes of UB that `count` equal buffers may share. All of it, if no size fits."""
        headroom, limit = self._headroom, self._arch.ub_size
        if not headroom.uses:
            return limit
        unit = count * math.lcm(profile.assumed("align_granularity"), headroom.count_bytes)
        lane = count * as_format(profile.assumed("compute_precision")).dtype.itemsize
        totals = range(unit, limit + 1, unit)
        fitting = bisect.bisect_left(
            totals, True, key=lambda x: x > headroom.room(limit, x // lane, one_pass=True)
        )
        return fitting * unit or limit

    def findings(self, tiling: Tiling) -> Iterator[Finding]:
        yield from self._demands(tiling)
        for name, program in self._programs.items():
            yield from program.differences(self._arch, str(self._flow.values[name]))

    def _demands(self, tiling: Tiling) -> Iterator[Finding]:
        headroom = self._headroom
        is_whole = tiling.per_buf_bytes % headroom.count_bytes == 0
        if not is_whole or tiling.ub_size > headroom.room(self._arch.ub_size, tiling.per_buf_elems):
            message = (
                f"{tiling.ub_size} bytes of UB cannot hold {tiling.live_buffers} buffers as these "
                "instructions need them, so this design cannot run on a device."
            )
            yield Finding("warning", "UB", message)
            return
        for area in headroom.areas(self._arch.ub_size, tiling.per_buf_elems, tiling.ub_size):
            yield Finding("note", "UB", f"{area.nbytes} bytes from {area.offset} on are {area}.")
        if headroom.counters:
            message = (
                f"{headroom.counters} works on whole {headroom.count_bytes} bytes. Round each "
                "tile's count up to that: the buffers have room."
            )
            yield Finding("note", "count", message)

    def _check_masks(self) -> None:
        masks: set[str] = set()
        for name, value in self._flow.values.items():
            if program := self._programs.get(name):
                pairs = zip(program.inputs, value.operands, strict=True)
                if program.follow_masks((x for x, operand in pairs if operand in masks), value):
                    masks.add(name)
            elif value.op is None and masks.intersection(value.operands):
                raise rules.mask_as_values(str(value))
        for output, name in zip(self._flow.output_names, self._flow.outputs, strict=True):
            if name in masks:
                raise rules.mask_as_values(f"The store to {output}")
