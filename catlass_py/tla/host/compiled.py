"""`tla.compile`, and the launch of what it returns."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any

import numpy as np

from catlass_py._support.limits import MAX_BLOCKS
from catlass_py._support.validate import whole_number
from catlass_py.device.arch import KIB, Ascend950
from catlass_py.errors import ArgumentError, Finding
from catlass_py.tla.compiler.program import Program
from catlass_py.tla.errors import LaunchBudgetError, TlaCoreAPIError
from catlass_py.tla.host.arguments import Parameters
from catlass_py.tla.host.digest import digest
from catlass_py.tla.host.kernels import DeviceFunction
from catlass_py.tla.machine.dispatcher import Dispatcher
from catlass_py.tla.machine.launch import Launch
from catlass_py.tla.machine.spaces import AddressSpace
from catlass_py.tla.ops import flow
from catlass_py.tla.options import Settings, current_settings
from catlass_py.tla.scope import run_on, trace

_UB_GIVEN_BACK = {
    "--cce-disable-asc-reserved-ubuf": 2 * KIB,
    "--cce-disable-vf-stack-reserved-ubuf": 6 * KIB,
}
_DEVICE_COMPILER_KEYWORDS = ("arch_scope", "cache", "cache_dir", "force_recompile")


class CompiledKernel:
    """A kernel, ready to launch. Call it with its arguments, less the `Constexpr` ones."""

    def __init__(
        self, function: DeviceFunction, program: Program, parameters: Parameters, ub_limit: int
    ) -> None:
        self._function = function.function
        self._program = program
        self._parameters = parameters
        self._ub_limit = ub_limit
        self._launch_findings: tuple[Finding, ...] = ()

    def __call__(
        self,
        /,
        *values: Any,
        block_num: int = 1,
        stream: Any = None,
        ub: int = 0,
        args: Sequence[Any] | None = None,
        block_dim: int | None = None,
        block: Any = None,
        check: bool | None = None,
        seed: int | None = None,
        **named: Any,
    ) -> None:
        """Run `block_num` blocks with `ub` bytes of dynamic UB. For the rest, see `settings`.

        `block` and `block_dim` are other names of `block_num`. Raises `HazardError` for a race or
        a bad access and `DeadlockError` for a hang. With checks on, the arrays are then as they
        were before.
        """
        values = values if args is None else tuple(args)
        if block is not None and self._parameters.awaits("block", values, named):
            named["block"], block = block, None
        blocks = _block_count(block_num, block_dim=block_dim, block=block)
        self._check_ub(whole_number("ub", ub))
        program = self._program
        program.check_flags()
        chosen = current_settings().changed(check=check, seed=seed)
        launch = Launch(program.kinds, program.allocations, program.dynamic_ub(ub), blocks, chosen)
        try:
            bound = self._parameters.for_launch(values, named, launch)
            lines = program.flag_lines, program.cross_flag_lines
            Dispatcher(launch, lambda core: run_on(core, program, bound), *lines).run()
        finally:
            self._launch_findings = tuple(launch.findings)
            chosen.on_findings(self.findings)
        launch.findings.announce(program.findings)

    def _check_ub(self, dynamic: int) -> None:
        area = self._program.dynamic_ub(dynamic)
        needed = area.stop if area else self.get_kernel_ub_size()
        if needed > self._ub_limit or (dynamic and area is None):
            problem = f"needs {needed} bytes of UB, but a kernel gets {self._ub_limit}. Use less"
            if needed <= self._ub_limit:
                problem = f"has no get_dyn_ub, so it cannot take ub={dynamic}"
            raise LaunchBudgetError(
                f"{self._function.__name__} {problem}.",
                memory="UB",
                needed=needed,
                available=self._ub_limit,
            )

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The notes and warnings of the compile and of the latest launch."""
        return tuple(dict.fromkeys((*self._program.findings, *self._launch_findings)))

    def get_kernel_ub_size(self) -> int:
        """The bytes of UB that the kernel's allocations take."""
        return self._program.allocators[AddressSpace.ub].offset

    @property
    def max_ub_bytes(self) -> int:
        """The largest `ub=` that a launch may pass."""
        area = self._program.dynamic_ub(0)
        return max(self._ub_limit - area.start, 0) if area else 0

    @property
    def cache_key(self) -> str:
        """A digest of the code, constants and argument types. Nothing is cached under it."""
        program = self._program
        constants = (program.entry, self._parameters.specialisation(), self._ub_limit)
        return digest(program.functions.values(), constants)

    @property
    def kernel_binary_path(self) -> str:
        """The kernel's source file, since no binary is made."""
        return self._function.__code__.co_filename


def _block_count(block_num: Any, **aliases: Any) -> int:
    given = {name: count for name, count in aliases.items() if count is not None}
    if block_num != 1 or not given:
        given["block_num"] = block_num
    counts = {whole_number(name, count, least=1, most=MAX_BLOCKS) for name, count in given.items()}
    if len(counts) > 1:
        spelt = " and ".join(f"{name}={count}" for name, count in given.items())
        raise ArgumentError(f"{spelt} both give the number of blocks; pass one of them.")
    return counts.pop()


def _entry(kernel: Any) -> tuple[Callable[..., Any], DeviceFunction]:
    """What to call, and the marked function behind it. An object's attributes are fixed now."""
    if isinstance(kernel, DeviceFunction):
        return kernel, kernel
    owner, marked = kernel, getattr(type(kernel), "__call__", None)  # noqa: B004
    if isinstance(kernel, MethodType):
        owner, marked = kernel.__self__, kernel.__func__
    if not isinstance(marked, DeviceFunction):
        raise ArgumentError(
            "tla.compile takes a @tla.kernel function, or an object whose __call__ is under "
            f"@tla.jit; got {kernel!r}."
        )
    return MethodType(marked, copy.copy(owner)), marked


def _trace(entry: Callable[..., Any], parameters: Parameters, settings: Settings) -> Program:
    """Trace with the built-in `range` as a run-time loop, and failing that, unrolled."""
    programs: list[Program] = []
    errors: list[Exception] = []
    for unrolls in (False, True):
        program = Program(entry, flow, unrolls_range=unrolls, strict=settings.strict)
        try:
            with np.errstate(all="ignore"):
                trace(program, parameters.for_trace())
        except Exception as error:
            errors.append(error)
        else:
            programs.append(program)
            if not program.findings.warning_count:
                return program
        if not program.has_builtin_range:
            break
    if programs:
        return min(programs, key=lambda program: program.findings.warning_count)
    # A loop that the first reading refuses was meant for the second, whose error is the real one.
    raise errors[-1 if isinstance(errors[0], TlaCoreAPIError | IndexError) else 0]


def compile_kernel(
    kernel: Any,
    /,
    *args: Any,
    options: str | Sequence[str] | None = None,
    type_args: Sequence[Any] | None = None,
    **named: Any,
) -> CompiledKernel:
    """Trace a kernel with a sample of each argument, and fix its constants and its buffers.

    Module globals and closures are read now. Of `options`, only those that free UB have an effect.
    """
    entry, marked = _entry(kernel)
    named = {key: value for key, value in named.items() if key not in _DEVICE_COMPILER_KEYWORDS}
    samples = args if type_args is None else type_args
    parameters = Parameters(entry, marked.function.__globals__, samples, named)
    program = _trace(entry, parameters, current_settings())
    program.findings.announce()
    freed = sum(size for option, size in _UB_GIVEN_BACK.items() if option in str(options))
    return CompiledKernel(marked, program, parameters, Ascend950.ub_size + freed)


def initialize(device: Any = 0) -> None:
    """Does nothing; earlier releases open the device here."""


def finalize() -> None:
    """Does nothing; earlier releases close the device here."""


def get_aicore_num(device: Any = 0) -> int:
    """The number of cube cores, as `settings` has it."""
    return current_settings().cores
