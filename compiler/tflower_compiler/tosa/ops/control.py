"""TOSA's control flow. Regions read values from above until the export."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tflower_compiler import ir
from tflower_compiler.stablehlo.hlo import check
from tflower_compiler.tosa.ops.values import Value, reshape

__all__ = ["check", "cond_if", "while_loop"]

Body = Callable[..., Sequence[ir.Value]]


def _region(types: Sequence[ir.Type], body: Body) -> ir.Block:
    def wrapped(*arguments: ir.Value) -> Sequence[ir.Value]:
        return body(*(Value(argument.ssa) for argument in arguments))

    return ir.build_block(types, wrapped, "tosa.yield")


def _yielded(block: ir.Block) -> list[ir.Type]:
    return [ir.type_of(operand) for operand in ir.terminator(block).operands]


def _emit(name: str, operands: Sequence[ir.Value], blocks: Sequence[ir.Block]) -> list[Value]:
    results = ir.emit_many(name, operands, _yielded(blocks[-1]), {}, blocks)
    return [Value(result.ssa) for result in results]


def while_loop(
    initial: Sequence[ir.Value], condition: Callable[..., ir.Value], step: Body
) -> list[Value]:
    types = [value.type for value in initial]
    blocks = [
        _region(types, lambda *carried: [reshape(condition(*carried), ())]),
        _region(types, step),
    ]
    if _yielded(blocks[1]) != types:
        raise ir.Declined("the shape of a loop value changes")
    return _emit("tosa.while_loop", initial, blocks)


def cond_if(condition: ir.Value, if_true: Body, if_false: Body) -> list[Value]:
    blocks = [_region([], if_true), _region([], if_false)]
    if _yielded(blocks[0]) != _yielded(blocks[1]):
        raise ir.NotConstant("its branches give different shapes", [condition])
    return _emit("tosa.cond_if", [reshape(condition, ())], blocks)
