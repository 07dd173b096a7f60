"""Holds commands to the rules in the rows of their instructions. `owner` names who issued them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from catlass_py._support.integers import round_up
from catlass_py.device.arch import FAMILIES, Arch
from catlass_py.device.chip_casts import casts_in_place
from catlass_py.device.commands import Command, Conversion, Step
from catlass_py.device.formats import is_integer
from catlass_py.device.tensors import LocalTensor
from catlass_py.errors import Finding, GraphError, UnsupportedError

CHIP = "chip"
"""The code of a finding that says where a device will differ."""


def check_type(step: Step, arch: Arch, owner: str) -> None:
    """Refuse an instruction, or a type for it, that the chip lacks."""
    instruction, dtype = step.instruction, step.dst.dtype
    if instruction.supports(dtype, arch):
        return
    mends = [f"use arch={family}" for family in FAMILIES if dtype in instruction.types[family]]
    if types := instruction.types[arch.family]:
        mends.insert(0, f"cast to {' or '.join(map(str, types))}")
    mode = f" ({instruction.mode})" if instruction.mode else ""
    raise UnsupportedError(
        f"{owner} needs {instruction.cpp_name}{mode} on {dtype}, which {arch} lacks: "
        f"{', or '.join(mends) or 'no chip has it'}. The step is at {step.line}.",
        rule="chip",
        line=step.line,
        instruction=instruction.name,
        dtype=dtype,
    )


def check_overlap(command: Step | Conversion, owner: str, *, resident: int = 0) -> None:
    """Refuse a `dst` that meets a source where it may not.

    A source in the first `resident` bytes of UB is the accumulator, which has no lanes beyond.
    """
    dst, count = command.dst, command.count
    for position, (source, _) in enumerate(command.reads()):
        if source.offset < resident or not _meet(_bytes(dst, count), _bytes(source, count)):
            continue
        if source.offset != dst.offset:
            problem = "with a dst that overlaps a source in part. Use the same lanes, or others"
        elif isinstance(command, Conversion):
            if casts_in_place(source.dtype, dst.dtype):
                continue
            problem = "to widen a buffer in place. Give the result a buffer of its own"
        elif source.dtype != dst.dtype:
            problem = "to widen a buffer in place. Give the result a buffer of its own"
        elif command.instruction.may_overwrite(position):
            continue
        elif command.instruction.in_place:
            problem = "with its mask as dst. Compare in one op or buffer, and select in another"
        else:
            problem = (
                "in place, which the vendor forbids. Its source must be another buffer: in an op, "
                "an input. End the op before this step, and go on in a second one"
            )
        raise _broken("overlap", command, owner, problem)


def check_count(step: Step, owner: str) -> None:
    instruction, dtype = step.instruction, step.dst.dtype
    lanes = instruction.count_multiple(dtype)
    if step.count % lanes:
        problem = (
            f"on {step.count} lanes of {dtype}, but it works on whole {instruction.count_bytes} "
            f"bytes, and a device can leave out the rest. Pass a multiple of {lanes}, such as "
            f"{round_up(step.count, lanes)}"
        )
        raise _broken("count", step, owner, problem)


def differences(step: Step, arch: Arch, owner: str) -> Iterator[Finding]:
    """Where the chip does not give what the step gives here."""
    instruction, family = step.instruction, arch.family
    name = instruction.cpp_name
    if family in instruction.rough_on:
        message = (
            f"{owner} uses {name}, which on {arch} is an estimate: its relative error can pass "
            "1e-4 in float32 and 1e-3 in float16. Here it is exact. Sqrt and Div are exact on both."
        )
        yield Finding("note", CHIP, message)
    if limit := instruction.largest_input:
        message = f"{owner} uses {name}, which a device gives only for inputs within ±{limit:g}."
        yield Finding("note", CHIP, message)
    if family in instruction.drops_minus_zero_on:
        yield Finding("note", CHIP, f"{arch} turns -0 into +0 when it rounds to a whole number.")
    if family in instruction.false_for_nan_on and not is_integer(step.dst.dtype):
        message = (
            f"{owner} compares with {instruction.mode!r}, which for a NaN is true here and false "
            f"on {arch}. Compare with 'eq', and swap the sides of the select."
        )
        yield Finding("warning", CHIP, message)


class Masks:
    """Follows which bytes of UB hold a mask. Here its lanes are 1 or 0; on a device it is bits."""

    def __init__(self, buffers: Iterable[LocalTensor] = ()) -> None:
        self._held = [_bytes(each, each.size) for each in buffers]

    def starts_at(self, buffer: LocalTensor) -> bool:
        return any(each.start == buffer.offset for each in self._held)

    def follow(self, command: Command, owner: object) -> None:
        """Refuse a mask that is read as values, and values that are read as a mask."""
        instruction = command.instruction if isinstance(command, Step) else None
        if not self._held and not (instruction and instruction.has_mask):
            return
        reads = command.reads()
        if instruction and instruction.takes_mask and not self.starts_at(reads.pop(0)[0]):
            raise values_as_mask(f"{owner}, at {command.line},", line=command.line)
        if any(_meet(_bytes(*span), mask) for span in reads for mask in self._held):
            raise mask_as_values(f"{owner}, at {command.line},", line=command.line)
        for written in (_bytes(*span) for span in command.writes()):
            self._held = [mask for mask in self._held if not _meet(mask, written)]
            if instruction and instruction.gives_mask:
                self._held.append(written)


def mask_as_values(reader: str, **figures: object) -> GraphError:
    return GraphError(
        f"{reader} takes a mask as values. On a device a mask is packed bits, which only "
        "vec.select can read: select between 1 and 0 to get numbers.",
        rule="mask",
        **figures,
    )


def values_as_mask(reader: str, **figures: object) -> GraphError:
    return GraphError(
        f"{reader} selects by a buffer of values. On a device a mask is packed bits: make it with "
        "vec.compare.",
        rule="mask",
        **figures,
    )


def _bytes(buffer: LocalTensor, lanes: int) -> range:
    return range(buffer.offset, buffer.offset + lanes * buffer.dtype.itemsize)


def _meet(first: range, second: range) -> bool:
    return max(first.start, second.start) < min(first.stop, second.stop)


def _broken(rule: str, command: Step | Conversion, owner: str, problem: str) -> GraphError:
    function = command.instruction.function if isinstance(command, Step) else command.name
    return GraphError(
        f"{owner} calls vec.{function} {problem}. The step is at {command.line}.",
        rule=rule,
        line=command.line,
    )
