"""The way from StableHLO, TOSA or any lower level to something that runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from tflower_compiler import ir
from tflower_compiler.core.interpreter import Interpreter
from tflower_compiler.core.lowering import convert_to_core
from tflower_compiler.core.state import thread_state
from tflower_compiler.stablehlo.passes import expand
from tflower_runtime.executable import Executable

Observer = Callable[[str, ir.Module], None]
"""Is shown the module at each level, with the level's name. It must not keep or change it."""


def _ignore(level: str, module: ir.Module) -> None:
    pass


class Backend(Protocol):
    """Compiles functions that share its threads or its device."""

    def compile(self, module: ir.Module, observe: Observer = _ignore) -> Executable:
        """`module` has one public function, with static shapes. It is left as it was."""


def lower_to_core(module: ir.Module) -> ir.Module:
    return thread_state(convert_to_core(expand(module)))


def entry_function(module: ir.Module) -> ir.Function:
    [function] = filter(ir.is_public, ir.functions(module).values())
    return function


class InterpreterBackend:
    """Runs `core` as it was lowered, with NumPy."""

    def __init__(self, threads: int | None = None) -> None:
        pass

    def compile(self, module: ir.Module, observe: Observer = _ignore) -> Executable:
        module = lower_to_core(module)
        observe("core", module)
        return Interpreter(entry_function(module))


BACKENDS: dict[str, Callable[[int | None], Backend]] = {
    "interpreter": InterpreterBackend,
}
"""Opens a backend, given the number of threads or None for as many as the process may use."""
