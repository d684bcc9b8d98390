"""The table of lowerings to `core`, which StableHLO and TOSA fill, and the folder built on it.

An op is defined once, by its lowering here: folding it means lowering it and interpreting that.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tflower_compiler import expr, ir
from tflower_compiler.core import size_values, tensors
from tflower_compiler.core.interpreter import run_block
from tflower_compiler.core.tensors import Tensor
from tflower_compiler.ir import weights
from tflower_runtime.errors import InputError, InvalidModelError

TO_CORE = ir.Patterns()
RULES = ir.Rules(TO_CORE, legal_dialects=("core",), keeps_types=True)
_NO_FUNCTIONS = ir.make_module([])

CONTROL_FLOW: set[str] = set()
"""Ops that never fold: their regions read values from above, and a loop may not end."""

CHECK = "tflower.check"
"""Fails the call with `message` unless its operand is true everywhere. Exports drop it.

One that `is_guess` guards a size that was guessed, and raises `WrongGuess`. Exports prove it.
"""


MEASURE = "tflower.measure"
RESERVE = "tflower.reserve"
RESIZE = "tflower.resize"
"""These three mean what their namesakes in `core` do."""


@TO_CORE.lowers(MEASURE)
def measure(count: Tensor, *, size: int) -> None:
    ir.emit_many(tensors.MEASURE, [count], [], {"size": size})


@TO_CORE.lowers(RESERVE)
def reserve(*, size: int, capacity: int) -> None:
    ir.emit_many(tensors.RESERVE, [], [], {"size": size, "capacity": capacity})


@TO_CORE.lowers(RESIZE)
def resize(x: Tensor, *, op: ir.Op) -> ir.Value:
    return ir.emit(tensors.RESIZE, [x], op.types[0])


@TO_CORE.lowers(CHECK)
def check(condition: Tensor, *, message: str, is_guess: bool = False) -> None:
    flat = tensors.view(condition, [condition.size])
    holds = tensors.compute((), lambda: expr.reduce("and", flat.shape, flat.__getitem__))
    tensors.check(holds, message, is_guess)


@TO_CORE.lowers(weights.UNPACK)
def unpack_bits(stored: Tensor, *, bits: int, op: ir.Op) -> Tensor:
    [type_], value = op.types, stored.literal
    is_fit = bits in (2, 4) and type_.nbytes == type_.size == stored.size * 8 // bits
    if value is None or stored.dtype != np.uint8 or not is_fit:
        raise InvalidModelError(f"{stored.type} is no constant that packs {type_} in {bits} bits")
    method = f"{bits} bits of {type_.dtype}"
    inputs = (value if isinstance(value, weights.Weight) else weights.Weight.of(value),)
    packed = weights.Packed(method, inputs, bits, type_.dtype.kind == "i")
    return tensors.literal(weights.Weight.derived(type_, packed))


@TO_CORE.lowers(ir.SIZES)
def size_tensor(*, values: tuple[int, ...], op: ir.Op) -> Tensor:
    tensor = size_values.tensor_of(values, op.types[0])
    ir.current_conversion().note_sizes(tensor, values)
    return tensor


@TO_CORE.lowers("func.call")
def call(*arguments: Any, callee: str) -> list[Any]:
    conversion = ir.current_conversion()
    return conversion.inline(conversion.function(callee).body.block, arguments)


def inliner(block: ir.Block) -> Callable[..., list[ir.Value]]:
    """A source region as a function that lowers its ops on the arguments given."""
    return lambda *arguments: ir.current_conversion().inline(block, arguments)


@ir.register_pass("convert-to-core")
def convert_to_core(module: ir.Module) -> ir.Module:
    """Lower StableHLO and TOSA to core, inlining calls."""
    return ir.convert_module(module, RULES, selects=ir.is_public)


def evaluate(op: ir.Op, operands: Sequence[np.ndarray]) -> list[np.ndarray] | None:
    """The results of `op`, or None if it has no lowering, is control flow or fails a check."""
    if op.name not in TO_CORE or op.name in CONTROL_FLOW:
        return None
    conversion = ir.Conversion(RULES, _NO_FUNCTIONS)

    def body() -> list[ir.Value]:
        return conversion.lower(op, [tensors.constant(operand) for operand in operands])

    try:
        with conversion.active():
            block = ir.build_block([], body, tensors.YIELD)
        return run_block(block, [], {})
    except (ir.Declined, InputError):
        return None


@dataclass(frozen=True)
class Folder:
    """Folds the ops of one or more dialects.

    `constant(op, array, type)` makes the op that replaces a result of `op`. `simplifications` are
    tried on each op that does not fold, and return None or decline where they do not apply.
    """

    constant: Callable[[ir.Op, np.ndarray, ir.Type], ir.Op]
    simplifications: ir.Patterns

    def evaluate(self, op: ir.Op, operands: Sequence[np.ndarray]) -> list[np.ndarray] | None:
        return evaluate(op, operands)

    def evaluate_sizes(self, op: ir.Op, operands: Sequence[np.ndarray]) -> list[np.ndarray] | None:
        if op.name == ir.SIZES:
            return [np.array(op["values"], object).reshape(op.types[0].shape)]
        if op.name not in TO_CORE or op.name in CONTROL_FLOW:
            return None
        conversion = ir.Conversion(RULES, _NO_FUNCTIONS)

        def body(*arguments: ir.Value) -> list[ir.Value]:
            pairs = zip(arguments, operands, strict=True)
            given = [x if array.dtype == object else tensors.constant(array) for x, array in pairs]
            return conversion.lower(op, given)

        try:
            with conversion.active():
                block = ir.build_block(list(map(ir.type_of, op.operands)), body, tensors.YIELD)
        except ir.Declined:
            return None
        return size_values.run_on_sizes(block, operands)

    def simplify(self, op: ir.Op) -> list[ir.Value] | None:
        conversion = ir.current_conversion()
        for pattern in self.simplifications.ranked(op.name):
            try:
                with conversion.attempt():
                    operands = list(map(ir.Value, op.inputs))
                    results = pattern.apply(op, operands, lambda value: value.constant)
            except ir.Declined:
                continue
            if results:
                return results
        return None
