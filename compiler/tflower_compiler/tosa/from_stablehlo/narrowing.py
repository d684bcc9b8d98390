"""Puts i32 in the place of wider integers, wherever their values are proved to fit."""

from __future__ import annotations

import numpy as np
from xdsl.rewriter import InsertPoint, Rewriter

from tflower_compiler import ir
from tflower_compiler.tosa.from_stablehlo.ranges import Range, Ranges, whole_range

WIDE = frozenset(map(np.dtype, (np.int64, np.uint32, np.uint64)))
"""The integers that TOSA does not have."""

_NARROW = whole_range(np.dtype(np.int32))

_COUNTING_BITS = ("bitcast_convert", "count_leading_zeros", "popcnt")
"""What these give depends on the width of their operand."""
_CONTROL_FLOW = ("case", "if", "while")
_SATURATING = {
    "clamp": slice(None),
    "dynamic_slice": slice(1, None),
    "dynamic_update_slice": slice(2, None),
    "gather": slice(1, 2),
    "maximum": slice(None),
    "minimum": slice(None),
    "reduce": slice(1, 2),
    "reduce_window": slice(1, 2),
    "scatter": slice(1, 2),
}
"""The operands for which the nearest i32 does as well as a constant that is larger."""


def _is_wide(value: ir.SSAValue) -> bool:
    type_ = ir.type_of(value)
    return type_.dtype in WIDE and type_.special is None


def _retype(value: ir.SSAValue, dtype: np.dtype) -> ir.SSAValue:
    return Rewriter.replace_value_with_new_type(value, ir.Type(ir.type_of(value).shape, dtype))


class _Narrowing:
    def __init__(self, ranges: Ranges) -> None:
        self._ranges = ranges
        self._narrowed: dict[ir.SSAValue, np.dtype] = {}
        """The type that each value had."""

    def narrow(self, value: ir.SSAValue) -> None:
        if _is_wide(value):
            dtype = ir.type_of(value).dtype
            self._narrowed[_retype(value, np.dtype(np.int32))] = dtype

    def fits(self, value: ir.SSAValue) -> bool:
        return not _is_wide(value) or self._ranges[value].is_within(_NARROW)

    def _takes_narrow(self, op: ir.Op) -> bool:
        dialect, _, name = op.name.partition(".")
        if op.name == ir.SIZES:
            return True
        if dialect != "stablehlo" or name in _COUNTING_BITS or op.constant is not None:
            return False
        bounds = list(op.operands)[_SATURATING.get(name, slice(0))]
        exact = [x for x in op.operands if x not in bounds or ir.Value(x).constant is None]
        has_ranks = all(ir.type_of(x).is_static for x in (*op.operands, *op.results))
        return has_ranks and all(map(self.fits, [*exact, *op.results]))

    def visit(self, block: ir.Block, yields_narrow: bool) -> None:
        for op in ir.body_ops(block):
            is_narrow = self._takes_narrow(op)
            for position in range(len(op.operands)):
                self.adapt(op, position, is_narrow)
            for inner in op.blocks:
                if op.name.partition(".")[2] in _CONTROL_FLOW or not is_narrow:
                    for argument in list(inner.args) if is_narrow else ():
                        self.narrow(argument)
                    self.visit(inner, is_narrow)
                else:
                    self._narrow_scalars(inner)
            for result in list(op.results) if is_narrow else ():
                self.narrow(result)
        end = ir.terminator(block)
        for position, operand in enumerate(end.operands):
            self.adapt(end, position, yields_narrow and self.fits(operand))

    def _narrow_scalars(self, block: ir.Block) -> None:
        """The region of a reduction, whose steps all lie in the range of its result."""
        for value in [*block.args, *(x for op in ir.walk(block) for x in op.results)]:
            self.narrow(value)

    def adapt(self, user: ir.Op, position: int, is_narrow: bool) -> None:
        """Gives an operand the width that `user` has for it."""
        value = ir.Value(user.operands[position])
        if not (_is_wide(value.ssa) if is_narrow else value.ssa in self._narrowed):
            return
        type_ = ir.Type(value.shape, np.int32 if is_narrow else self._narrowed[value.ssa])
        node = value.producer.node if value.producer and not is_narrow else user.node
        if is_narrow and (array := value.constant) is not None:
            inside = np.clip(array, max(_NARROW.low, whole_range(array.dtype).low), _NARROW.high)
            attributes = {"value": np.asarray(inside, np.int32)}
            op = ir.make_op("stablehlo.constant", [], [type_], attributes, node=node)
        else:
            op = ir.make_op("stablehlo.convert", [value.ssa], [type_], node=node)
        Rewriter.insert_op(op, InsertPoint.before(user))
        user.operands[position] = op.results[0]


def narrow_integers(function: ir.Function, with_ends: bool) -> None:
    """Works in place. `with_ends` lets inputs become i32, and outputs that are proved to fit."""
    block = function.body.block
    if not any(map(_is_wide, [*block.args, *(x for op in ir.walk(block) for x in op.results)])):
        return
    inputs = [x for x in block.args if with_ends and _is_wide(x) and ir.type_of(x).is_static]
    given: dict[ir.SSAValue, Range] = {
        x: Range(max(_NARROW.low, whole_range(ir.type_of(x).dtype).low), _NARROW.high)
        for x in inputs
    }
    narrowing = _Narrowing(Ranges(block, given))
    for argument in inputs:
        narrowing.narrow(argument)
    narrowing.visit(block, with_ends)
