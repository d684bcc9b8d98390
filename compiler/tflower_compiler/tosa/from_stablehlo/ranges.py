"""The least and the greatest that each integer of a function can be."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tflower_compiler import ir
from tflower_compiler.expr.sizes import bounds
from tflower_compiler.stablehlo.to_core.reductions import combiner_of


class Range(NamedTuple):
    low: int
    high: int

    def is_within(self, other: Range) -> bool:
        return other.low <= self.low and self.high <= other.high


def whole_range(dtype: np.dtype) -> Range:
    return Range(0, 1) if dtype.kind == "b" else Range(np.iinfo(dtype).min, np.iinfo(dtype).max)


def _union(*ranges: Range) -> Range:
    return Range(min(each.low for each in ranges), max(each.high for each in ranges))


def _at_corners(function: Callable[[int, int], int]) -> Callable[[Range, Range], Range]:
    """For a function that only rises or only falls with each operand."""

    def bound(x: Range, y: Range) -> Range:
        values = list(itertools.starmap(function, itertools.product(x, y)))
        return Range(min(values), max(values))

    return bound


def _magnitude(x: Range) -> int:
    return max(-x.low, x.high)


def _quotient(x: Range, y: Range) -> Range:
    if y.low > 0:
        return _at_corners(lambda a, b: a // b if a >= 0 else -(-a // b))(x, y)
    return _union(Range(-_magnitude(x), _magnitude(x)), Range(-1, -1))


def _remainder(x: Range, y: Range) -> Range:
    most = _magnitude(x) if y.low <= 0 <= y.high else _magnitude(y) - 1
    return Range(max(min(x.low, 0), -most), min(max(x.high, 0), most))


def _bitwise(x: Range, y: Range) -> Range:
    both = _union(x, y)
    unit = 1 << max(both.high, ~both.low).bit_length()
    return Range(-unit if both.low < 0 else 0, unit - 1)


def _and(x: Range, y: Range) -> Range:
    masks = [each.high for each in (x, y) if each.low >= 0]
    return Range(0, min(masks)) if masks else _bitwise(x, y)


def _shifted_left(x: Range, amounts: Range) -> Range:
    inside = Range(*(min(max(amount, 0), 64) for amount in amounts))
    return _union(_at_corners(operator.lshift)(x, inside), Range(0, 0))


def _shifted_right(x: Range, amounts: Range) -> Range:
    least = min(max(amounts.low, 0), 64)
    return Range(min(x.low >> least, 0), max(x.high >> least, 0))


_MAXIMUM, _MINIMUM, _PRODUCT = _at_corners(max), _at_corners(min), _at_corners(operator.mul)
_SUM = _at_corners(operator.add)

_RULES: dict[str, Callable[..., Range | None]] = {
    "abs": lambda x: Range(0, _magnitude(x)),
    "add": _SUM,
    "and": _and,
    "clamp": lambda low, x, high: _MINIMUM(_MAXIMUM(x, low), high),
    "concatenate": _union,
    "divide": _quotient,
    "dynamic_update_slice": lambda x, update, *_: _union(x, update),
    "maximum": _MAXIMUM,
    "minimum": _MINIMUM,
    "multiply": _PRODUCT,
    "negate": lambda x: Range(-x.high, -x.low),
    "not": lambda x: Range(~x.high, ~x.low),
    "or": _bitwise,
    "pad": _union,
    "remainder": _remainder,
    "select": lambda _, x, y: _union(x, y),
    "shift_left": _shifted_left,
    "shift_right_arithmetic": _shifted_right,
    "shift_right_logical": lambda x, y: _shifted_right(x, y) if x.low >= 0 else None,
    "sign": lambda x: Range(-(x.low < 0), 1),
    "subtract": _at_corners(operator.sub),
    "xor": _bitwise,
}
_MOVES = {
    *(f"stablehlo.{name}" for name in ("broadcast_in_dim", "convert", "dynamic_slice")),
    *(
        f"{dialect}.{name}"
        for dialect in ("stablehlo", "tosa")
        for name in ("gather", "reshape", "reverse", "slice", "transpose")
    ),
    "tosa.cast",
    "tosa.tile",
}
"""Ops whose elements are among those of their first operand, if they fit."""
_ROUNDS = 2
"""How often a loop's values may grow before they count as unbounded. A judgement."""


def _is_integer(value: ir.SSAValue) -> bool:
    type_ = ir.type_of(value)
    return type_.dtype.kind in "biu" and type_.special is None


def _most(sizes: Sequence[int]) -> int:
    return math.prod(bounds(size)[1] for size in sizes)


def _upper_bounds(test: ir.Value) -> Iterator[Sequence[ir.SSAValue]]:
    """The pairs of which the first is below the second where `test` holds."""
    op = test.producer
    if op is not None and op.name == "stablehlo.and":
        for operand in op.operands:
            yield from _upper_bounds(ir.Value(operand))
    elif op and op.name == "stablehlo.compare" and op["comparison_direction"].value == "LT":
        yield op.operands


class Ranges:
    """Follows integers through a block, from the ranges that are `given` for its arguments."""

    def __init__(self, block: ir.Block, given: dict[ir.SSAValue, Range]) -> None:
        self._found = dict(given)
        self.overflowing: set[ir.SSAValue] = set()
        """The values whose range would leave that of their type."""
        self._visit(block)

    def __getitem__(self, value: ir.SSAValue) -> Range:
        return self._found.get(value) or whole_range(ir.type_of(value).dtype)

    def _note(self, value: ir.SSAValue, found: Range | None) -> None:
        """What leaves the range of its type wraps, and may then be anything."""
        whole = whole_range(ir.type_of(value).dtype)
        self.overflowing.discard(value)
        if found and not found.is_within(whole):
            self.overflowing.add(value)
        self._found[value] = found if found and found.is_within(whole) else whole

    def _visit(self, block: ir.Block) -> None:
        for op in ir.body_ops(block):
            if op.name == "stablehlo.while":
                self._visit_loop(op)
                continue
            for inner in op.blocks:
                self._visit(inner)
            for number, result in enumerate(op.results):
                if _is_integer(result):
                    self._note(result, self._result(op, number))

    def _result(self, op: ir.Op, number: int) -> Range | None:
        name = op.name.removeprefix("stablehlo.")
        if (array := op.constant) is not None:
            return Range(int(array.min()), int(array.max())) if array.size else Range(0, 0)
        if op.name == ir.SIZES:
            # No tensor of TOSA has more elements than an i32 can count.
            found = _union(*(Range(*bounds(size)) for size in op["values"]))
            return Range(max(found.low, -(2**31)), min(found.high, 2**31 - 1))
        if name in ("case", "if"):
            return _union(*(self[ir.terminator(block).operands[number]] for block in op.blocks))
        if name == "iota":
            return Range(0, max(_most([op.types[0].shape[op["iota_dimension"]]]) - 1, 0))
        if name == "tosa.argmax" and (type_ := ir.type_of(op.operands[0])).is_static:
            return Range(0, _most([type_.shape[op["axis"]]]) - 1)
        if not op.operands or not all(
            map(_is_integer, op.operands[: 1 if op.name in _MOVES else None])
        ):
            return None
        is_unsigned = op.types[number].dtype.kind == "u"
        if op.get("input_unsigned") or (name == "shift_right_arithmetic" and is_unsigned):
            return None  # The highest bit is read otherwise than the type says.
        if op.name in _MOVES:
            return self[op.operands[0]]
        operands = [self[operand] for operand in op.operands]
        if name in ("reduce", "reduce_window", "scatter") and len(op.results) == 1:
            return self._combined(op, operands[0], operands[-1])
        if name == "dot_general":
            axes, shape = op["dot_dimension_numbers"], ir.type_of(op.operands[0]).shape
            depth = _most([shape[axis] for axis in axes.lhs_contracting_dimensions])
            return _PRODUCT(_PRODUCT(*operands), Range(0, depth))
        return _RULES[name](*operands) if name in _RULES else None

    def _combined(self, op: ir.Op, first: Range, last: Range) -> Range | None:
        try:
            kind = combiner_of(op.blocks[0], ordered=True)
        except ir.Declined:
            return None
        shape = ir.type_of(op.operands[0]).shape
        if op.name == "stablehlo.scatter":
            start, terms, count = first, last, _most(ir.type_of(op.operands[2]).shape)
            if kind in ("max", "min", "set"):
                return _union(first, last)
        elif op.name == "stablehlo.reduce":
            start, terms, count = last, first, _most([shape[axis] for axis in op["dimensions"]])
        else:
            start, terms, count = last, _union(first, last), _most(op["window_dimensions"])
        if kind in ("max", "min"):
            return (_MAXIMUM if kind == "max" else _MINIMUM)(start, terms) if count else start
        return _SUM(start, _PRODUCT(terms, Range(0, count))) if kind == "add" else None

    def _visit_loop(self, op: ir.Op) -> None:
        """Only a counter that the condition bounds may keep growing."""
        condition, body = op.blocks
        places = [place for place, value in enumerate(op.operands) if _is_integer(value)]

        def step(carried: list[Range]) -> list[Range]:
            for place, found in zip(places, carried, strict=True):
                for value in condition.args[place], body.args[place], op.results[place]:
                    self._note(value, found)
            self._visit(condition)
            for counter, bound in _upper_bounds(ir.Value(ir.terminator(condition).operands[0])):
                if counter in condition.args and _is_integer(counter):
                    inner = body.args[list[ir.SSAValue](condition.args).index(counter)]
                    low, high = self[inner]
                    self._note(inner, Range(low, max(low, min(high, self[bound].high - 1))))
            self._visit(body)
            ends = ir.terminator(body).operands
            return [_union(self[op.operands[place]], self[ends[place]]) for place in places]

        carried = [self[op.operands[place]] for place in places]
        for rounds in itertools.count(1):
            following = step(carried)
            if all(map(Range.is_within, following, carried)):
                break
            for n, (old, new) in enumerate(zip(carried, following, strict=True)):
                far = new if rounds < _ROUNDS else whole_range(op.types[places[n]].dtype)
                low = far.low if new.low < old.low else old.low
                carried[n] = Range(low, far.high if new.high > old.high else old.high)
        if following != carried:
            step(following)
