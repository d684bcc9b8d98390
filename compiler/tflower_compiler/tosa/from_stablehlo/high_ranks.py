"""Simplifications that give an op of more axes than TOSA has the same work on fewer.

The reshapes on both sides then meet those of the neighbouring ops, and cancel.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from tflower_compiler import ir
from tflower_compiler.core import replaced
from tflower_compiler.expr.sizes import same
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.from_stablehlo.operands import expanded
from tflower_compiler.tosa.ops import Value
from tflower_compiler.tosa.ops.profiles import MAX_RANK

SIMPLIFICATIONS = ir.Patterns()

_ELEMENTWISE = """
    abs add arithmetic_right_shift bitwise_and bitwise_not bitwise_or bitwise_xor cast ceil clamp
    clz cos equal erf exp floor greater greater_equal intdiv log logical_and logical_left_shift
    logical_not logical_or logical_right_shift logical_xor maximum minimum mul negate pow
    reciprocal rescale rsqrt select sigmoid sin sub table tanh
"""
_ALONG_AXIS = """
    argmax concat reduce_all reduce_any reduce_max reduce_min reduce_product reduce_sum reverse
"""


def _names(words: str) -> list[str]:
    return [f"tosa.{word}" for word in words.split()]


def _around(shape: Sequence[int], axis: int) -> list[int]:
    return [math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])]


def _entries(shape: Value) -> list[int]:
    op = shape.producer
    if op and op.name == ir.SIZES:
        return list(op["values"])
    return list(map(int, ir.require_constant(shape, "a shape")))


@SIMPLIFICATIONS.lowers(*_names(_ELEMENTWISE), tosa.DIVIDE, tosa.REMAINDER, tosa.SCALE)
def elementwise(*operands: Value, op: ir.Op) -> Value | None:
    """The last axis stays, since a scale may go with it."""
    [result] = op.types
    if (rank := len(result.shape_if_ranked or ())) <= MAX_RANK:
        return None
    shape = _around(result.shape, rank - 1)[:2]

    def flat(x: Value) -> Value:
        if x.rank < rank:
            return x
        is_one = same(x.size, 1)
        return tosa.reshape(x, [1, 1]) if is_one else tosa.reshape(expanded(x, result.shape), shape)

    inputs = list(map(flat, operands))
    computed = tosa.emit(op.name, inputs, result.with_shape(shape), **op.attribute_values)
    return tosa.reshape(computed, result.shape)


@SIMPLIFICATIONS.lowers(*_names(_ALONG_AXIS))
def along_axis(*operands: Value, axis: int, op: ir.Op) -> Value | None:
    if operands[0].rank <= MAX_RANK:
        return None
    [result], inputs = op.types, [tosa.reshape(x, _around(x.shape, axis)) for x in operands]
    shape = inputs[0].shape[::2] if op.name == "tosa.argmax" else _around(result.shape, axis)
    attributes = op.attribute_values | {"axis": np.int32(1)}
    computed = tosa.emit(op.name, inputs, result.with_shape(shape), **attributes)
    return tosa.reshape(computed, result.shape)


@SIMPLIFICATIONS.lowers("tosa.pad", "tosa.slice", "tosa.tile")
def axis_by_axis(x: Value, amounts: Value, *others: Value, op: ir.Op) -> Value | None:
    if x.rank <= MAX_RANK:
        return None
    entries = _entries(amounts)
    for axis, size in enumerate(op.types[0].shape):
        if same(size, x.shape[axis]):
            continue
        outer, _, inner = shape = _around(x.shape, axis)
        if op.name == "tosa.pad":
            lists = [[0, 0, *entries[2 * axis : 2 * axis + 2], 0, 0]]
        elif op.name == "tosa.slice":
            lists, others = [[0, entries[axis], 0], [outer, size, inner]], ()
        else:
            lists = [[1, entries[axis], 1]]
        inputs = [tosa.reshape(x, shape), *map(tosa.shape_constant, lists), *others]
        moved = tosa.emit(op.name, inputs, x.type.with_shape([outer, size, inner]))
        x = tosa.reshape(moved, replaced(x.shape, axis, size))
    return x


@SIMPLIFICATIONS.lowers("tosa.transpose")
def transpose(x: Value, *, perms: Iterable[int], op: ir.Op) -> Value | None:
    """Axes that stay together become one. If too many are left, they move one at a time."""
    if x.rank <= MAX_RANK:
        return None
    wanted = [axis for axis in perms if not same(x.shape[axis], 1)]
    ranks = [sorted(wanted).index(axis) for axis in wanted]
    together = itertools.groupby(enumerate(wanted), lambda pair: ranks[pair[0]] - pair[0])
    runs = [tuple(axis for _, axis in run) for _, run in together]
    order = sorted(runs)

    def size(*groups: Sequence[int]) -> int:
        return math.prod(x.shape[axis] for group in groups for axis in group)

    moved = tosa.reshape(x, list(map(size, order)))
    if len(runs) <= MAX_RANK:
        return tosa.reshape(tosa.transpose(moved, list(map(order.index, runs))), op.types[0].shape)
    for place, run in enumerate(runs):
        at = order.index(run)
        shape = size(*order[:place]), size(*order[place:at]), size(run), size(*order[at + 1 :])
        moved = tosa.transpose(tosa.reshape(moved, shape), [0, 2, 1, 3])
        order.insert(place, order.pop(at))
    return tosa.reshape(moved, op.types[0].shape)
