"""Reads the scalar regions of reductions, scatters and sorts."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value


def vectorized(block: ir.Block, wanted: Sequence[ir.SSAValue] = ()) -> Callable[..., list[Value]]:
    """A region of scalars as an elementwise function of tensors, which broadcast.

    It gives the `wanted` values of the region, or else its results.
    """

    def apply(*arguments: Value) -> list[Value]:
        shape = hlo.common_shape(*(argument.shape for argument in arguments))
        values: dict[ir.SSAValue, Value] = {
            parameter: hlo.convert(argument, ir.type_of(parameter).dtype)
            for parameter, argument in zip(block.args, arguments, strict=True)
        }

        def read(operands: Sequence[ir.SSAValue]) -> list[Value]:
            found = (values[ssa] if ssa in values else Value(ssa) for ssa in operands)
            return [hlo.broadcast_to(value, shape) for value in found]

        for op in ir.body_ops(block):
            if op.regions or any(type_.shape for type_ in op.types):
                raise ir.Declined(f"its region holds {op.name}, which is not elementwise")
            types = [type_.with_shape(shape if op.operands else ()) for type_ in op.types]
            results = ir.emit_many(op.name, read(op.operands), types, op.attribute_values)
            values.update(zip(op.results, (Value(result.ssa) for result in results), strict=True))
        return read(wanted or ir.terminator(block).operands)

    return apply


def _made_from(value: ir.SSAValue, name: str) -> Sequence[ir.SSAValue]:
    """The operands of the op that made `value`, if that was `stablehlo.<name>`."""
    owner = value.owner
    return owner.operands if isinstance(owner, ir.Op) and owner.name == f"stablehlo.{name}" else ()


def partwise_combiner(block: ir.Block) -> str | None:
    """`set`, `add` or `subtract`, if an expanded region of two complex numbers does just that."""
    results = ir.terminator(block).operands
    if len(results) != 1 or ir.type_of(results[0]).dtype.kind != "c":
        return None
    if results[0] is block.args[1]:
        return "set"
    parts = dict(zip(("real", "imag"), _made_from(results[0], "complex"), strict=False))
    for name in ("add", "subtract"):
        sources = [
            source
            for part, value in parts.items()
            for operand in _made_from(value, name)
            for source in _made_from(operand, part)
        ]
        if sources == [*block.args, *block.args]:
            return name
    return None
