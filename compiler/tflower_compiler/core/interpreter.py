"""Runs `core` with NumPy, for the `interpreter` backend and for constant folding."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import MutableMapping, Sequence
from typing import Any

import numpy as np

from tflower_compiler import expr, ir
from tflower_compiler.core import tensors
from tflower_compiler.core.kernels import MAP, SCATTER, SET, Kernel, inputs_of
from tflower_compiler.core.routines import ROUTINES, run_routine
from tflower_compiler.core.state import state_names
from tflower_runtime.errors import UnsupportedError
from tflower_runtime.executable import State, failed_check

_Values = MutableMapping[ir.SSAValue, np.ndarray]


class Interpreter:
    """An `Executable` for a function of the `core` level."""

    def __init__(self, function: ir.Function) -> None:
        self._block = function.body.block
        self._read, self._written = state_names(function)
        self._flushes = ir.flushes_subnormals(function)

    def run(self, inputs: Sequence[np.ndarray], state: State) -> list[np.ndarray]:
        with expr.flushing_subnormals(self._flushes):
            results = run_block(self._block, [*inputs, *(state[name] for name in self._read)], {})
        owned = [np.array(result, order="C") for result in results]
        count = len(owned) - len(self._written)
        state.update(zip(self._written, owned[count:], strict=True))
        return owned[:count]


def run_block(block: ir.Block, arguments: Sequence[np.ndarray], outer: _Values) -> list[np.ndarray]:
    own: _Values = dict(zip(block.args, arguments, strict=True))
    values = ChainMap(own, outer)
    for op in ir.body_ops(block):
        own.update(zip(op.results, run_op(op, values), strict=True))
        for operand in op.operands:
            if operand.has_one_use():
                own.pop(operand, None)
    return [values[operand] for operand in ir.terminator(block).operands]


def run_op(op: ir.Op, values: _Values) -> list[np.ndarray]:
    operands = [values[operand] for operand in op.operands]
    if op.name in (MAP, SCATTER):
        sources = {name: values[operand] for name, operand in inputs_of(op).items()}
        return [run_kernel(Kernel.of(op), sources, operands[0] if op.name == SCATTER else None)]
    if op.name in ROUTINES:
        return run_routine(op, operands)
    match op.name:
        case tensors.CONSTANT:
            return [ir.weights.contents_of(op["value"])]
        case tensors.EMPTY:
            return [np.zeros(op.types[0].shape, op.types[0].dtype)]
        case tensors.VIEW:
            return [tensors.reinterpret(operands[0], op.types[0])]
        case tensors.CHECK:
            if not operands[0]:
                raise failed_check(op["message"], op.get("is_guess", False))
            return []
        case tensors.IF:
            return run_block(op.blocks[0 if operands[0] else 1], [], values)
        case tensors.WHILE:
            condition, step = op.blocks
            while run_block(condition, operands, values)[0]:
                operands = run_block(step, operands, values)
            return operands
    raise UnsupportedError(f"{op.name} is not an op of the core level")


def run_kernel(
    kernel: Kernel, sources: dict[Any, np.ndarray], base: np.ndarray | None = None
) -> np.ndarray:
    """The result of a map, or of a scatter into a copy of `base`."""
    if base is None:
        [result] = expr.evaluate([kernel.value], kernel.domain, sources)
        return result if kernel.value.is_const else np.asarray(result, order="C")
    value, position, valid = expr.evaluate(kernel.expressions, kernel.domain, sources)
    value, position = value[valid], position[valid]
    result = base.flatten()
    if kernel.combine == SET:
        result[position] = value
    else:
        combine: Any = expr.OPERATIONS[kernel.combine]
        with expr.arithmetic():
            if isinstance(combine, np.ufunc):
                combine.at(result, position, value)
            else:
                for place, item in zip(position, value):
                    result[place] = combine(result[place], item)
    return result.reshape(base.shape)
