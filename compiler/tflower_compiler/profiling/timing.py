"""A variant of the `cpu` backend whose programs read the clock after each kernel."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tflower_compiler import ir, pipeline
from tflower_compiler.core.kernels import Kernel
from tflower_compiler.core.rewriting import kernel_ops
from tflower_compiler.cpu import passes
from tflower_compiler.cpu.codegen import native_program
from tflower_compiler.cpu.llvm_program import LAP
from tflower_compiler.cpu.targets import Target, host_target
from tflower_compiler.cpu.weights import WeightStore
from tflower_compiler.loops.program import is_program
from tflower_compiler.profiling.work import Work, dispatches_of, lasting_bytes, live_bytes, work_of
from tflower_runtime.errors import UnsupportedError
from tflower_runtime.executable import State
from tflower_runtime.native_executable import NativeExecutable
from tflower_runtime.workspaces import Workspaces

_START_ROW = 1
"""Takes the lap that starts a call. The clock's row comes before it, and the dispatches' after."""


@dataclass(frozen=True)
class Dispatch:
    """One place where a program runs a kernel."""

    nodes: Sequence[str]
    result: ir.Type
    work: Work
    kernel: Kernel | None
    """As it was in `core`. A copy has none."""
    live_bytes: int
    lasting_bytes: Mapping[Hashable, int]
    """How much it uses of each buffer outside the arena: weights, inputs, outputs and state."""


class TimedExecutable:
    """An `Executable` that counts the time and the runs of each of its `dispatches`."""

    def __init__(
        self, module: ir.Module, target: Target, workspaces: Workspaces, store: WeightStore
    ) -> None:
        """`module` is optimized `core`, which this uses up."""
        kernels = [(op.nodes, work_of(op), Kernel.of(op)) for op in kernel_ops(module)]
        _number(kernel_ops(module))
        module = passes.schedule(module, target.unit)
        function = pipeline.entry_function(module)
        self.dispatches = _describe(function, kernels)
        self.arena_bytes: int = ir.attributes_of(function)["arena_bytes"]
        self._table = np.zeros((_START_ROW + 1 + len(self.dispatches), 2), np.int64)
        _add_laps(function, ir.Type.of(self._table))
        program = native_program(module, function, target, store)
        self._executable = NativeExecutable(program, workspaces)

    def run(self, inputs: Sequence[np.ndarray], state: State) -> list[np.ndarray]:
        return self._executable.run([self._table, *inputs], state)

    def take_counts(self) -> np.ndarray:
        """The nanoseconds and the runs of each dispatch since this was last called."""
        counts = self._table[_START_ROW + 1 :].copy()
        self._table[:] = 0
        return counts


class TimingBackend(pipeline.PacksWeights):
    """Keeps what it compiles in `executables`. A model that runs in stages has several."""

    def __init__(
        self,
        threads: int | None = None,
        target: Target | None = None,
        store: WeightStore | None = None,
    ) -> None:
        self.workspaces, self._target = Workspaces(threads), target or host_target()
        self._store = store or WeightStore()
        self.executables: list[TimedExecutable] = []

    def compile(
        self, module: ir.Module, observe: pipeline.Observer | None = None
    ) -> TimedExecutable:
        if is_program(pipeline.entry_function(module)):
            raise UnsupportedError("a profile needs a model from above the loops level")
        with pipeline.folding_for(module):
            module = pipeline.optimize_for_cpu(module, self._target.unit)
            self.executables.append(
                TimedExecutable(module, self._target, self.workspaces, self._store)
            )
        return self.executables[-1]


_NUMBERED = "\0"
"""Starts a node name that is the number of a kernel."""


def _number(kernels: Sequence[ir.Op]) -> None:
    """Replaces each op's location by its number, which the dispatches made from it inherit."""
    for number, op in enumerate(kernels):
        op.location = ir.make_op(op.name, node=f"{_NUMBERED}{number}").location


def _describe(
    function: ir.Function, kernels: Sequence[tuple[list[str], Work, Kernel]]
) -> list[Dispatch]:
    """A numbered op's work is that of its attention's loops, or else of its last dispatch.

    Any other dispatch counts as a copy.
    """
    dispatches = dispatches_of(function)
    last = {op.node: op for op in sorted(dispatches, key=_is_attention)}
    described = []
    for op, live in zip(dispatches, live_bytes(function), strict=True):
        result = ir.type_of(op.operands[0])
        nodes, work, kernel = op.nodes, Work(0, result.nbytes * len(op.operands)), None
        if op.node.startswith(_NUMBERED):
            nodes, kernel_work, kernel = kernels[int(op.node.removeprefix(_NUMBERED))]
            beside = replace(work, is_attention=kernel_work.is_attention)
            work = kernel_work if last[op.node] is op else beside
        described.append(Dispatch(nodes, result, work, kernel, live, lasting_bytes(op, work)))
    return described


def _is_attention(dispatch: ir.Op) -> bool:
    return bool(dispatch["kernel"].startswith("attention"))


def _add_laps(function: ir.Function, table_type: ir.Type) -> None:
    """The table becomes the first argument."""
    block = function.body.block
    table = ir.add_argument(block, table_type, 0)
    assert block.first_op is not None
    block.insert_op_before(ir.make_op(LAP, [table], [], {"row": _START_ROW}), block.first_op)
    for row, op in enumerate(dispatches_of(function), _START_ROW + 1):
        assert op.parent is not None
        op.parent.insert_op_after(ir.make_op(LAP, [table], [], {"row": row}), op)
