"""The record of a ComputeFn, made by one call on symbolic buffers, and the rules it must keep."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

import attrs
import numpy as np

from catlass_py._support.limits import MAX_STEPS
from catlass_py._support.source import SourceLine
from catlass_py.device import rules
from catlass_py.device.arch import A950, Arch
from catlass_py.device.casts import scalar_as
from catlass_py.device.commands import Barrier, Command, Conversion, Step, issuing_to
from catlass_py.device.formats import Array, DType
from catlass_py.device.headroom import Use
from catlass_py.device.ordering import AccessLog, Pipe, Race
from catlass_py.device.regions import Region
from catlass_py.device.tensors import LocalTensor, SymbolicTensor
from catlass_py.errors import ArgumentError, Finding, GraphError, HazardError, UnsupportedError

RECORDED_LENGTH = 32 * 251
"""The `compute_length` of a recording: one that no op would hard-code."""


@attrs.frozen
class Program:
    """The steps and barriers of one op, on one type and number of inputs."""

    name: str
    dst: LocalTensor
    inputs: tuple[LocalTensor, ...]
    commands: tuple[Step | Barrier, ...]

    @property
    def dtype(self) -> DType:
        return self.dst.dtype

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(command for command in self.commands if isinstance(command, Step))

    def cycles(self, count: int, arch: Arch) -> int:
        """Estimated vector cycles for `count` lanes."""
        return sum(step.cycles(count, arch) for step in self.steps)

    @property
    def uses(self) -> set[Use]:
        return {Use(step.instruction, self.dtype) for step in self.steps}

    @property
    def mask_inputs(self) -> set[LocalTensor]:
        """The inputs by which it selects."""
        masks = (step.reads()[0][0] for step in self.steps if step.instruction.takes_mask)
        return set(masks) - {self.dst}

    def check_chip(self, arch: Arch) -> None:
        for step in self.steps:
            rules.check_type(step, arch, self.name)

    def differences(self, arch: Arch, owner: str) -> Iterator[Finding]:
        """Where the chip does not give what the op gives here."""
        for step in self.steps:
            yield from rules.differences(step, arch, owner)

    def follow_masks(self, masks: Iterable[LocalTensor], owner: object) -> bool:
        """Whether the result is a mask, when those inputs are. Refuses a mix-up with values."""
        held = rules.Masks(masks)
        for step in self.steps:
            held.follow(step, owner)
        return held.starts_at(self.dst)

    def check_integers(self) -> None:
        """Refuse a step that has a meaning only on floats."""
        for step in self.steps:
            if (
                not step.instruction.takes_integers
                and self.dtype not in step.instruction.types[A950]
            ):
                raise UnsupportedError(
                    f"{self.name} needs {step.instruction.cpp_name}, which no chip has for "
                    f"{self.dtype}. Cast the input to a float type.",
                    instruction=step.name,
                    dtype=self.dtype,
                )

    def on(self, dst: LocalTensor, inputs: Sequence[LocalTensor], count: int) -> list[Command]:
        """The same commands on other buffers."""
        actual: dict[object, LocalTensor] = dict(zip(self.inputs, inputs, strict=True))
        actual[self.dst] = dst
        return [
            attrs.evolve(
                command,
                dst=dst,
                operands=tuple(actual.get(each, each) for each in command.operands),
                count=count,
            )
            if isinstance(command, Step)
            else command
            for command in self.commands
        ]

    def run_steps(self, inputs: Sequence[Array]) -> Iterator[tuple[Step, Array]]:
        """Each step with `dst` as it leaves it, on whole arrays of the program's type."""
        arrays = np.broadcast_arrays(*inputs)
        result = np.empty(arrays[0].shape if arrays else (), self.dtype)
        data = dict(zip(self.inputs, map(np.atleast_1d, arrays), strict=True))
        data[self.dst] = np.atleast_1d(result)
        for step in self.steps:
            with np.errstate(all="ignore"):
                step.evaluate(data.__getitem__)
            yield step, result

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        """The result on whole arrays of the program's type."""
        *_, (_, result) = self.run_steps(inputs)
        return result


def record(
    op: Callable[..., object], dtype: DType, input_count: int, length: int = RECORDED_LENGTH
) -> Program:
    """Call `op` on symbolic buffers and hold what it issues to the rules of a ComputeFn."""
    # Gaps between the buffers keep a slice of one from passing for the next.
    dst, *inputs = (
        SymbolicTensor(dtype, 2 * index * length * dtype.itemsize, length)
        for index in range(input_count + 1)
    )
    recorder = _Recorder(str(op), dst, inputs)
    with issuing_to(recorder.add):
        op(dst, length, *inputs)
    if not recorder.has_written:
        raise GraphError(f"{op} never writes dst; issue a `vec` instruction.", rule="dst")
    program = Program(recorder.name, dst, tuple(inputs), tuple(recorder.commands))
    if recorder.has_masks:
        program.follow_masks(program.mask_inputs, program.name)
    return program


class _Recorder:
    def __init__(self, name: str, dst: LocalTensor, inputs: Sequence[LocalTensor]) -> None:
        self.name = name
        self.commands: list[Step | Barrier] = []
        self.has_written = self.has_masks = False
        self._dst = dst
        self._inputs = frozenset(inputs)
        self._pipe = Pipe("V")
        self._log = AccessLog("dst", self._missing_barrier)

    def add(self, command: Command) -> None:
        if len(self.commands) >= MAX_STEPS:
            raise self._broken("size", f"passes the limit of {MAX_STEPS} steps", command.line)
        if isinstance(command, Barrier):
            self._pipe.barrier()
        elif isinstance(command, Step):
            self._check(command)
            self._log.write(self._pipe.begin(command), Region(0, self._dst.nbytes))
            self.has_written = True
            self.has_masks |= command.instruction.has_mask
        elif isinstance(command, Conversion):
            problem = (
                "converts, but an op has one type, in which vec.cast can only round to a whole "
                "number: mixed types take a VisitorCast"
            )
            raise self._broken("F2", problem, command.line)
        else:
            problem = f"calls vec.{command.name}, but an op knows no GM or layout: write a node"
            raise self._broken("F1", problem, command.line)
        self.commands.append(command)

    def _check(self, step: Step) -> None:
        tensors = [each for each in step.operands if isinstance(each, LocalTensor)]
        if step.dst in self._inputs:
            raise self._broken("input", "writes to an input; only dst may be written", step.line)
        if any(each != self._dst and each not in self._inputs for each in (step.dst, *tensors)):
            problem = "uses part of a buffer or one of its own, but an op has only its whole dst "
            raise self._broken("F1", problem + "and inputs, and must not mix lanes", step.line)
        if step.count != self._dst.size:
            problem = f"passes a length of {step.count} when compute_length is {self._dst.size}"
            raise self._broken("length", problem, step.line)
        if self._dst in tensors and not self.has_written:
            raise self._broken("dst", "reads dst before writing it", step.line)
        rules.check_overlap(step, self.name)
        for scalar in (each for each in step.operands if not isinstance(each, LocalTensor)):
            try:
                scalar_as(scalar, self._dst.dtype)
            except ArgumentError as error:
                message = f"{self.name}: {error} The step is at {step.line}."
                raise ArgumentError(message, rule="scalar", line=step.line) from None

    def _broken(self, rule: str, problem: str, line: SourceLine) -> GraphError:
        cited = f" (rule {rule})" if rule.startswith("F") else ""
        return GraphError(f"{self.name} {problem}{cited}, at {line}.", rule=rule, line=line)

    def _missing_barrier(self, race: Race) -> None:
        first, second = race.first.operation.label, race.second.operation.label
        assert isinstance(first, Step)
        assert isinstance(second, Step)
        is_cpp = second.line.filename.endswith((".h", ".hh", ".hpp", ".hxx", ".cpp", ".inc"))
        barrier = "AscendC::PipeBarrier<PIPE_V>()" if is_cpp else "vec.pipe_barrier()"
        raise HazardError(
            f"{self.name} has no barrier between {first.name} at {first.line} and {second.name} "
            f"at {second.line} (rule F3). Put {barrier} between them.",
            rule="F3",
            line=second.line,
            race=race,
        )
