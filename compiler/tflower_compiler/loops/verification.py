"""Checks a program that comes from a file: that it is well formed, and stays inside its buffers.

Kernels for a Vulkan device are left to WebGPU, which validates shaders and bounds their accesses.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tflower_compiler import expr, ir
from tflower_compiler.core.kernels import Formula
from tflower_compiler.core.state import state_names
from tflower_compiler.core.verification import attribute, require, verified_nodes, verify_storable
from tflower_compiler.expr import Expr
from tflower_compiler.loops import program, statements
from tflower_compiler.loops.accesses import CPU_MEMORY, escapes, is_in_arena
from tflower_runtime import journal
from tflower_runtime.errors import InvalidModelError, UnsupportedError

_WIDEST_VECTOR_BYTES = 256
"""The widest vector in a file.

Read with a stride of 4, it spans all of `cpu.llvm_kernels.ZEROS`.
"""
_LARGEST_TILE_BYTES = 2**18
"""A tile lies on a thread's stack, which has megabytes. Only attention nears this."""
_MOST_TASKS = 2**40
"""More than could ever run, and few enough that a loop's 64-bit counter cannot overflow."""

_SIGNATURES = {
    program.CONSTANT: (0, 1, 0),
    program.SCRATCH: (0, 1, 0),
    program.OUTPUT: (0, 1, 0),
    program.CHECK: (1, 0, 0),
    program.IF: (1, 0, 2),
    program.WHILE: (0, 0, 2),
    **dict.fromkeys([statements.TASKS, statements.FOR, statements.WHEN], (0, 0, 1)),
    **dict.fromkeys([statements.SET, statements.STORE, statements.PREFETCH], (0, 0, 0)),
}
"""How many operands, results and regions each op has."""


def verify_program(module: ir.Module, function: ir.Function, alignment: int, entry: str) -> None:
    """`entry` is the statement that the backend's kernels start with."""
    arena = ir.attributes_of(function)["arena_bytes"]
    require(type(arena) is int and arena >= 0, "arena_bytes must be a size")
    for type_ in ir.argument_types(function):
        verify_storable(type_)
    for name, kernel in program.kernels_of(module).items():
        with _blaming(name):
            inputs = attribute(kernel, "inputs", int)
            require(len(kernel.regions) == 1 and 0 <= inputs <= ir.limits.OPS, "it is malformed")
            if entry not in [op.name for op in ir.body_ops(kernel.blocks[0])]:
                raise UnsupportedError(f"{name} has no {entry}, so it is for another backend")
            if entry == statements.TASKS:
                _verify_kernel(kernel)
    in_place = program.variables_in_place(function)
    _Program(module, function, alignment, [*in_place.values()]).verify()
    if entry == statements.TASKS and (escape := next(escapes(module, function, CPU_MEMORY), None)):
        raise InvalidModelError(escape.message)


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except InvalidModelError as error:
        raise InvalidModelError(f"{place}: {error}") from None


def _verify_signature(op: ir.Op) -> None:
    counts = len(op.operands), len(op.results), len(op.regions)
    require(op.name in _SIGNATURES, f"{op.name} has no place here")
    require(counts == _SIGNATURES[op.name], f"{op.name} has too many or too few parts")
    require(not any(block.args for block in op.blocks), f"a region of {op.name} has arguments")


class _Program:
    def __init__(
        self,
        module: ir.Module,
        function: ir.Function,
        alignment: int,
        in_place: Sequence[ir.SSAValue],
    ) -> None:
        self._in_place = in_place
        self._kernels, self._block = program.kernels_of(module), function.body.block
        self._function, self._alignment = function, alignment
        self._results = list(ir.terminator(self._block).operands)

    def verify(self) -> None:
        for op in ir.walk(self._block):
            if op.next_op is not None:
                with _blaming(ir.place_of(op)):
                    self._verify_op(op)
        for number, result in enumerate(self._results):
            maker = ir.Value(result).producer
            is_output = maker and maker.name == program.OUTPUT and maker["number"] == number
            is_kept = result in self._in_place and result not in self._results[number + 1 :]
            require(is_output or is_kept, f"result {number} is not its {program.OUTPUT}")

    def _verify_op(self, op: ir.Op) -> None:
        if op.name == program.DISPATCH:
            self._verify_dispatch(op)
            return
        if op.name == program.KEEP:
            self._verify_keep(op)
            return
        _verify_signature(op)
        for type_ in op.types:
            verify_storable(type_)
        match op.name:
            case program.CONSTANT:
                array = attribute(op, "value", np.ndarray | ir.weights.Weight)
                require(array.nbytes == op.types[0].nbytes, f"its value is no {op.types[0]}")
            case program.SCRATCH:
                offset = attribute(op, "offset", int)
                require(is_in_arena(op, self._function), "it leaves the arena")
                require(offset % self._alignment == 0, f"it is not aligned to {self._alignment}")
            case program.OUTPUT:
                number = attribute(op, "number", int)
                is_returned = number >= 0 and self._results[number : number + 1] == [*op.results]
                require(is_returned, f"it is not result {number}")
            case program.CHECK | program.IF | program.WHILE:
                is_loop = op.name == program.WHILE
                flags = ir.terminator(op.blocks[0]).operands if is_loop else op.operands
                require(len(flags) == 1 and ir.type_of(flags[0]).nbytes, "it needs a condition")
                if op.name == program.CHECK:
                    attribute(op, "message", str)
            case _:
                raise InvalidModelError("it stands outside a kernel")

    def _verify_dispatch(self, op: ir.Op) -> None:
        name = attribute(op, "kernel", str)
        require(name in self._kernels, f"there is no kernel {name!r}")
        inputs = self._kernels[name]["inputs"]
        is_plain = len(op.operands) == inputs + 1 and not op.results and not op.regions
        require(is_plain, f"{name} takes {inputs + 1} buffers")
        written = ir.Value(op.operands[0]).producer
        before = op.prev_op
        is_kept = before and before.name == program.KEEP and before.operands[0] is op.operands[0]
        is_writable = is_kept or (written and written.name != program.CONSTANT)
        require(is_writable, "it writes to an input or a constant")
        if op.get("unless_same"):
            output, given = op.operands[0], op.operands[-1]
            own = self._block.args[: len(self._block.args) - len(state_names(self._function)[0])]
            results = self._results[: len(self._results) - len(state_names(self._function)[1])]
            is_copy = output in results and given in own and output.type == given.type
            require(is_copy, "unless_same takes an output and an input of one type")

    def _verify_keep(self, op: ir.Op) -> None:
        is_plain = len(op.operands) in (1, 2) and not op.results and not op.regions
        require(is_plain and op.operands[0] in self._in_place, "it needs a variable in place")
        if len(op.operands) == 2:
            variable, offsets = map(ir.type_of, op.operands)
            length = attribute(op, "length", int)
            is_sound = length > 0 and journal.fits(variable.nbytes, max(offsets.size, 1), length)
            require(is_sound and offsets.dtype == np.int64, "its runs do not fit a journal")


_Scope = frozenset[Expr]
"""The variables and locals that have a value at a statement."""


def _verify_kernel(kernel: ir.Op) -> None:
    ops = [op for op in ir.walk(kernel.blocks[0]) if op.next_op is not None]
    tasks = [op for op in ops if op.name == statements.TASKS]
    require(tasks == ir.body_ops(kernel.blocks[0]) == ops[:1], f"it is not one {statements.TASKS}")
    reader = _KernelReader([*statements.buffer_names(kernel["inputs"]), statements.TILE])
    reader.read(kernel.blocks[0], frozenset())
    tile_bytes = statements.tile_bytes(kernel)
    require(tile_bytes <= _LARGEST_TILE_BYTES, f"its tile has {tile_bytes} bytes")
    require(tile_bytes or statements.TILE not in reader.loaded, "nothing fills its tile")


class _KernelReader:
    def __init__(self, buffers: Sequence[str]) -> None:
        self._buffers = set(buffers)
        self.loaded: set[str] = set()

    def read(self, block: ir.Block, scope: _Scope) -> None:
        for op in ir.body_ops(block):
            _verify_signature(op)
            match op.name:
                case statements.TASKS:
                    self._loop(op, attribute(op, "variables", list), scope)
                case statements.FOR:
                    self._loop(op, [op["variable"]], scope)
                case statements.WHEN:
                    [condition] = self._expressions(op, ["condition"], scope)
                    is_flag = condition.type is expr.BOOL and condition.lane is None
                    require(is_flag, "when takes a truth value")
                    self.read(op.blocks[0], scope)
                case statements.SET:
                    local = attribute(op, "local", Formula).expression
                    [value] = self._expressions(op, ["value"], scope)
                    is_alike = value.type is local.type and value.lane in (None, local.lane)
                    require(local.op == "local" and is_alike, f"{local} cannot hold its value")
                    scope |= {local}
                    self._expressions(op, ["local"], scope)
                case statements.STORE:
                    self._store(op, scope)
                case statements.PREFETCH:
                    [load] = self._expressions(op, ["load"], scope)
                    require(load.op == "load" and load.lane is None, "only a load is prefetched")
                case _:
                    raise InvalidModelError(f"{op.name} stands inside a kernel")

    def _loop(self, op: ir.Op, formulas: Sequence[object], scope: _Scope) -> None:
        steps = 1
        for formula in formulas:
            variable = formula.expression if isinstance(formula, Formula) else expr.ZERO
            is_new = variable.op == "var" and variable not in scope
            require(is_new and not expr.fault_of(variable), f"{op.name} needs a new variable")
            scope |= {variable}
            steps *= variable.extent
        require(steps <= _MOST_TASKS, f"{op.name} takes {steps} steps")
        for name, type_ in {"limit": expr.INDEX, "until": expr.BOOL}.items():
            if name in op.attributes:
                [end] = self._expressions(op, [name], scope)
                require(end.type is type_ and end.lane is None, f"its {name} is no {type_}")
        self.read(op.blocks[0], scope)

    def _store(self, op: ir.Op, scope: _Scope) -> None:
        buffer = attribute(op, "buffer", str)
        require(buffer in statements.WRITTEN, f"it stores to {buffer}")
        position, value, valid = self._expressions(op, ["position", "value", "valid"], scope)
        is_typed = position.type is expr.INDEX and valid.type is expr.BOOL
        require(is_typed and value.type is not expr.INDEX, "a store has operands of the wrong type")
        _verify_lanes([position, value, valid])

    def _expressions(self, op: ir.Op, names: Sequence[str], scope: _Scope) -> list[Expr]:
        roots = [attribute(op, name, Formula).expression for name in names]
        for node in verified_nodes(roots):
            _verify_lanes(node.args)
            if node.op in ("var", "local") and node not in scope:
                raise InvalidModelError(f"{node} has no value here")
            if node.op == "load":
                require(node.data in self._buffers, f"it has no buffer {node.data}")
                self.loaded.add(node.data)
            if node.op == "reduce":
                is_over_lanes = node.args[1:] == (node.args[0].lane,)
                is_plain = is_over_lanes and node.data not in expr.CONTRACTIONS
                require(is_plain, "it reduces over more than lanes")
            if node.op in ("lane", "load") and node.lane is not None:
                width = node.lane.extent * (node.type.size if node.op == "load" else 1)
                require(width <= _WIDEST_VECTOR_BYTES, f"it has {node.lane.extent} lanes")
        return roots


def _verify_lanes(operands: Sequence[Expr]) -> None:
    require(len({operand.lane for operand in operands} - {None}) < 2, "vectors differ in width")
