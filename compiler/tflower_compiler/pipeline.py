"""The way from StableHLO, TOSA or any lower level to something that runs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from tflower_compiler import expr, ir, portable
from tflower_compiler.core.interpreter import Interpreter
from tflower_compiler.core.lowering import convert_to_core
from tflower_compiler.core.state import thread_state
from tflower_compiler.core.verification import verify_core
from tflower_compiler.cpu import passes as cpu_passes
from tflower_compiler.cpu.codegen import native_program
from tflower_compiler.cpu.kernel_objects import KernelCache
from tflower_compiler.cpu.program_cache import ProgramCache
from tflower_compiler.cpu.targets import Target, VectorUnit, target_for
from tflower_compiler.cpu.weights import WeightStore
from tflower_compiler.expr.sizes import hint
from tflower_compiler.layers.rolling import once_for_equal_layers
from tflower_compiler.loops.program import is_program
from tflower_compiler.loops.statements import TASKS
from tflower_compiler.loops.verification import verify_program
from tflower_compiler.stablehlo.passes import expand_for_core
from tflower_compiler.tosa import to_core as _tosa_lowerings  # noqa: F401
from tflower_runtime.cache import Cache, key_of, source_digest
from tflower_runtime.elements import Shapes
from tflower_runtime.errors import UnsupportedError
from tflower_runtime.executable import Executable
from tflower_runtime.native import ALIGNMENT, NativeProgram
from tflower_runtime.native_executable import NativeExecutable
from tflower_runtime.saved_code import ForeignExecutable, Processor
from tflower_runtime.workspaces import Workspaces

if TYPE_CHECKING:
    from tflower_compiler.outside.entries import Entry

Observer = Callable[[str, ir.Module], None]
"""Is shown the module at each level, with the level's name. It must not keep or change it."""


def unobserved(level: str, module: ir.Module) -> None:
    """The `Observer` for when there is none."""


class Backend(Protocol):
    """Compiles functions that share its threads or its device."""

    def compile(self, module: ir.Module, observe: Observer = unobserved) -> Executable:
        """`module` has one public function, with static shapes. It is left as it was."""


class PacksWeights:
    """Marks a backend that lays weights out itself, and so wants them as the source has them."""


class TakesSymbols:
    """Marks a backend that makes `General` code of a function with symbolic sizes."""


class TakesCounts(TakesSymbols):
    """Marks one whose code can also find sizes in its data, and so needs no stages for them."""


def takes_stored_weights(backend: Backend) -> bool:
    """Whether `backend` wants weights undecoded. StableHLO can say how to decode them."""
    if isinstance(backend, OutsideBackend):
        return backend.entry.level == "stablehlo"
    return isinstance(backend, PacksWeights)


def takes_symbols(backend: Backend) -> bool:
    """Whether the shapes of a function for `backend` may have symbolic sizes."""
    return type(backend) is CpuBackend or isinstance(backend, TakesSymbols)


def takes_counts(backend: Backend) -> bool:
    return type(backend) is CpuBackend or isinstance(backend, TakesCounts)


def lower_to_core(module: ir.Module, with_routines: bool = False) -> ir.Module:
    """`with_routines` is for a backend that has the ops of `core/routines.py`."""
    with folding_for(module):
        return verify_core(thread_state(convert_to_core(expand_for_core(module, with_routines))))


@contextmanager
def folding_for(module: ir.Module) -> Iterator[None]:
    """Makes the passes inside fold constants in the float mode that `module` will run in."""
    public = filter(ir.is_public, ir.functions(module).values())
    with expr.flushing_subnormals(any(map(ir.flushes_subnormals, public))), expr.remembering():
        yield


def entry_function(module: ir.Module) -> ir.Function:
    [function] = filter(ir.is_public, ir.functions(module).values())
    return function


def optimize_for_cpu(module: ir.Module, unit: VectorUnit) -> ir.Module:
    """The `core` that a processor's program is scheduled from."""
    return once_for_equal_layers(
        module, lambda part: cpu_passes.optimize(lower_to_core(part, with_routines=True), unit)
    )


def lower_to_loops(
    module: ir.Module, target: Target, observe: Observer = unobserved, puts_off: bool = False
) -> ir.Module:
    """The program for a processor. If it `puts_off` kernels, only `native_program` takes it."""
    if is_program(function := entry_function(module)):
        verify_program(module, function, ALIGNMENT, TASKS)
    else:
        with folding_for(module):
            module = optimize_for_cpu(module, target.unit)
            observe("core", module)
            module = cpu_passes.schedule(module, target.unit, puts_off)
    observe("loops", module)
    return module


class InterpreterBackend:
    """Runs `core` as it was lowered, with NumPy."""

    def __init__(self, threads: int | None = None) -> None:
        pass

    def compile(self, module: ir.Module, observe: Observer = unobserved) -> Executable:
        if is_program(entry_function(module)):
            raise UnsupportedError("the interpreter stops at the core level; use the cpu backend")
        module = lower_to_core(module)
        observe("core", module)
        return Interpreter(entry_function(module))


class CpuBackend(PacksWeights):
    """Generates native code for `target`. What it finds in its `cache`, no observer is shown.

    A subclass neither reads nor writes the cache, whose keys cover only tflower's own sources.
    """

    def __init__(self, threads: int | None = None, target: Target | None = None) -> None:
        self.target = target or target_for(None, None)
        self.processor = Processor(self.target.architecture, self.target.features)
        self.workspaces = Workspaces(threads)
        self.cache: Cache | None = None
        self.caches_programs = True
        """If not, `cache` serves for kernels only."""
        self.weights = WeightStore()

    def compile(self, module: ir.Module, observe: Observer = unobserved) -> Executable:
        if self.caches_programs and (kernels := self._kernel_cache()):
            programs = ProgramCache(kernels.cache, self.weights, self.processor, kernels.version)
            generate = functools.partial(self._generate, module, observe)
            program = programs.get(self._key(module), _hints(module), generate)
        else:
            program = self._generate(module, observe)
        if not self.processor.is_here:
            return ForeignExecutable(program)
        return NativeExecutable(program, self.workspaces)

    def _generate(self, module: ir.Module, observe: Observer) -> NativeProgram:
        module = lower_to_loops(module, self.target, observe, puts_off=observe is unobserved)
        function = entry_function(module)
        return native_program(module, function, self.target, self.weights, self._kernel_cache())

    def _kernel_cache(self) -> KernelCache | None:
        if self.cache is None or type(self) is not CpuBackend or type(self.target) is not Target:
            return None
        return KernelCache(self.cache, source_digest("tflower_compiler", "tflower_runtime"))

    def _key(self, module: ir.Module) -> str:
        record = portable.module_record(module, names_weights=True)
        return key_of(record, portable.assumptions(entry_function(module)), self.target.description)


def _hints(module: ir.Module) -> Shapes:
    """The shapes of the call that is being compiled."""
    types = ir.argument_types(entry_function(module))
    return tuple(tuple(map(hint, type_.shape)) for type_ in types)


class VulkanBackend(PacksWeights, TakesCounts):
    """Generates shaders for a device, given by its number or by part of its name."""

    def __init__(self, threads: int | None = None, device: int | str | None = None) -> None:
        from tflower_compiler.vulkan.backend import Device

        self.device = Device(device)

    def compile(self, module: ir.Module, observe: Observer = unobserved) -> Executable:
        if is_program(function := entry_function(module)):
            from tflower_compiler.vulkan.statements import INVOCATIONS

            verify_program(module, function, 1, INVOCATIONS)
        else:
            with folding_for(module):
                module = once_for_equal_layers(
                    module, lambda part: self.device.optimize(lower_to_core(part))
                )
                observe("core", module)
                module = self.device.schedule(module)
        observe("loops", module)
        return self.device.load(module, entry_function(module))


@dataclass(frozen=True, eq=False)
class OutsideBackend:
    """Hands each function to another package's `entry`, as StableHLO or TOSA text."""

    name: str
    entry: Entry
    source_ops: Mapping[str, str] = field(default_factory=dict)
    """The source's op for each node, which a refusal names."""

    def compile(self, module: ir.Module, observe: Observer = unobserved) -> Executable:
        from tflower_compiler.outside.executable import compile_outside

        return compile_outside(self.name, self.entry, module, self.source_ops, observe)


BACKENDS: dict[str, Callable[[int | None], Backend]] = {
    "interpreter": InterpreterBackend,
    "cpu": CpuBackend,
    "vulkan": VulkanBackend,
}
"""Opens a backend, given the number of threads or None for as many as the process may use."""


def require_backend(name: str) -> None:
    if name not in BACKENDS:
        _outside_backend(name)


def _outside_backend(name: str) -> OutsideBackend:
    """Only a name that is not in `BACKENDS` pays for looking through the installed packages."""
    from tflower_compiler.outside import entries

    offered = entries.offered()
    if name not in offered:
        names = ", ".join(sorted({*BACKENDS, *offered}))
        raise UnsupportedError(f"there is no backend {name!r}; choose one of: {names}")
    return OutsideBackend(name, entries.load(name, offered[name]))


def outside_backends() -> dict[str, str]:
    """The name of each that a package offers, and its entry point. None of them is imported."""
    from tflower_compiler.outside import entries

    offered = sorted(entries.offered().items())
    return {name: " and ".join(places) for name, places in offered if name not in BACKENDS}


def backend_name(backend: Backend) -> str | None:
    """The name under which `open_backend` gives one like it."""
    if isinstance(backend, OutsideBackend):
        return backend.name
    return next((name for name, kind in BACKENDS.items() if kind is type(backend)), None)


def open_backend(
    name: str, threads: int | None, workspaces: Workspaces | None = None, may_cache: bool = True
) -> Backend:
    """`workspaces` are those of code from a file, for the cpu backend's code to share."""
    if name not in BACKENDS:
        return _outside_backend(name)
    backend = BACKENDS[name](threads)
    if isinstance(backend, CpuBackend):
        backend.workspaces = workspaces or backend.workspaces
        backend.cache = Cache.configured() if may_cache else backend.cache
    return backend
