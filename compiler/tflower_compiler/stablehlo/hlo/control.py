"""StableHLO's control flow, and the check that can fail a call."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tflower_compiler import core, ir
from tflower_compiler.stablehlo.hlo.shapes import reshape
from tflower_compiler.stablehlo.hlo.values import Operand, Value, constant

Body = Callable[..., Sequence[ir.Value]]


def region(types: Sequence[ir.Type], body: Body) -> ir.Block:
    """A block that holds what `body` emits. It may use values from above."""

    def wrapped(*arguments: ir.Value) -> Sequence[ir.Value]:
        return body(*(Value(argument.ssa) for argument in arguments))

    return ir.build_block(types, wrapped, "stablehlo.return")


def _yielded(block: ir.Block) -> list[ir.Type]:
    return [ir.type_of(operand) for operand in ir.terminator(block).operands]


def _emit(name: str, operands: Sequence[ir.Value], blocks: Sequence[ir.Block]) -> list[Value]:
    results = ir.emit_many(f"stablehlo.{name}", operands, _yielded(blocks[-1]), {}, blocks)
    return [Value(result.ssa) for result in results]


def while_loop(
    initial: Sequence[ir.Value], condition: Callable[..., ir.Value], step: Body
) -> list[Value]:
    types = [value.type for value in initial]
    blocks = [
        region(types, lambda *carried: [reshape(condition(*carried), ())]),
        region(types, step),
    ]
    if _yielded(blocks[1]) != types:
        raise ir.Declined("the shape of a loop value changes")
    return _emit("while", initial, blocks)


def for_loop(count: Operand, initial: Sequence[ir.Value], step: Body) -> list[Value]:
    """Runs `step(counter, *carried)` for each int32 `counter` below `count`."""
    if isinstance(count, int) and count <= 0:
        return [Value(value.ssa) for value in initial]
    return while_loop(
        [constant(0, np.int32), *initial],
        lambda counter, *_: counter < count,
        lambda counter, *carried: [counter + 1, *step(counter, *carried)],
    )[1:]


def _branches(name: str, selector: ir.Value, branches: Sequence[Body]) -> list[Value]:
    blocks = [region([], branch) for branch in branches]
    if any(_yielded(block) != _yielded(blocks[0]) for block in blocks):
        raise ir.NotConstant("its branches give different shapes", [selector])
    return _emit(name, [reshape(selector, ())], blocks)


def if_(condition: ir.Value, if_true: Body, if_false: Body) -> list[Value]:
    return _branches("if", condition, [if_true, if_false])


def case(index: ir.Value, branches: Sequence[Body]) -> list[Value]:
    """An `index` out of range takes the last branch."""
    return _branches("case", index, branches)


def check(condition: ir.Value, message: str) -> None:
    """Makes the call raise InputError unless every element of `condition` is true."""
    known = condition.constant
    if known is None or not known.all():
        node = ir.current_builder().node
        ir.emit_many(
            core.CHECK, [condition], [], {"message": f"{node}: {message}" if node else message}
        )
