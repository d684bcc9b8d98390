"""Ops that make or rearrange tensors in ways known while compiling."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tflower_compiler import ir
from tflower_compiler.core import replaced
from tflower_compiler.expr.sizes import bounds, is_symbolic, maximum, same
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.from_stablehlo.operands import Moved, compact, expanded, lowers
from tflower_compiler.tosa.ops import Value

_LONGEST_RANGE = 256
"""A range of unknown length is made of digits in this base. A judgement: four serve any length."""


def _slice(x: Value, starts: Sequence[int], sizes: Sequence[int]) -> Value:
    """As `tosa.slice_`, for bounds that are known to fit, and so need no guards."""
    if same(tuple(sizes), x.shape):
        return x
    operands = [x, tosa.shape_constant(starts), tosa.shape_constant(sizes)]
    return tosa.emit("slice", operands, x.type.with_shape(sizes))


def part(x: Value, axis: int, start: int, size: int) -> Value:
    return _slice(x, replaced([0] * x.rank, axis, start), replaced(x.shape, axis, size))


def _extended(x: Value, amounts: Sequence[Sequence[int]], filler: Value) -> Value:
    flat = [amount for pair in amounts for amount in pair]
    if all(same(amount, 0) for amount in flat):
        return x
    shape = [size + sum(pair) for size, pair in zip(x.shape, amounts, strict=True)]
    operands = [x, tosa.shape_constant(flat), tosa.reshape(filler, [1])]
    return tosa.emit("pad", operands, x.type.with_shape(shape))


def _extended_after(x: Value, axis: int, amount: int, filler: Value) -> Value:
    return _extended(x, replaced([(0, 0)] * x.rank, axis, (0, amount)), filler)


def strided(
    x: Value, starts: Sequence[int], strides: Sequence[int], counts: Sequence[int]
) -> Value:
    """TOSA has no strides, so each step becomes a row, of which the first element is taken."""
    reaches = [(count - 1) * stride + 1 for count, stride in zip(counts, strides, strict=True)]
    for axis, (start, stride, count) in enumerate(zip(starts, strides, counts, strict=True)):
        has_room = not is_symbolic(spare := x.shape[axis] - start - count * stride) and spare >= 0
        if has_room and not same(count, 1):
            reaches[axis] = count * stride
    x = _slice(x, starts, reaches)
    for axis, (stride, count) in enumerate(zip(strides, counts, strict=True)):
        if stride > 1 and not same(count, 1):
            shape, missing = x.shape, count * stride - x.shape[axis]
            whole = _extended_after(x, axis, missing, tosa.constant(0, x.dtype))
            rows = tosa.reshape(whole, [*shape[:axis], count, stride, *shape[axis + 1 :]])
            x = tosa.reshape(part(rows, axis + 1, 0, 1), replaced(shape, axis, count))
    return x


def padded(
    x: Value, filler: Value, before: Sequence[int], after: Sequence[int], gaps: Sequence[int]
) -> Value:
    """As StableHLO's `pad`, in which negative amounts crop."""
    axes = list(zip(x.shape, before, after, gaps, strict=True))
    shape = [low + size + maximum(size - 1, 0) * gap + high for size, low, high, gap in axes]
    if any(same(size, 0) for size in x.shape):
        return expanded(filler, shape)
    if filler.constant is None:
        # TOSA pads only with a constant.
        masks = tosa.full(x.shape, True, bool), tosa.constant(False)
        numbers = padded(x, tosa.constant(0, x.dtype), before, after, gaps)
        return tosa.select(padded(*masks, before, after, gaps), numbers, filler)
    ends = list(after)
    for axis, (size, _, _, gap) in enumerate(axes):
        if gap:
            rows = tosa.reshape(x, [*x.shape[: axis + 1], 1, *x.shape[axis + 1 :]])
            spread = _extended_after(rows, axis + 1, gap, filler)
            x = tosa.reshape(spread, replaced(x.shape, axis, size * (gap + 1)))
            ends[axis] -= gap
    amounts = [(maximum(low, 0), maximum(high, 0)) for low, high in zip(before, ends, strict=True)]
    return _slice(_extended(x, amounts, filler), [maximum(-low, 0) for low in before], shape)


def counting(count: int, most: int | None = None) -> Value:
    """The i32 numbers below `count`, which is at most `most`."""
    if not is_symbolic(count):
        return tosa.constant(np.arange(count), np.int32)
    most = min(bounds(count)[1], np.iinfo(np.int32).max) if most is None else most
    digits = counting(min(most, _LONGEST_RANGE))
    if most <= _LONGEST_RANGE:
        return part(digits, 0, 0, count)
    rows = (count + _LONGEST_RANGE - 1) // _LONGEST_RANGE
    firsts = counting(rows, -(-most // _LONGEST_RANGE)) * _LONGEST_RANGE
    numbers = tosa.reshape(firsts, [rows, 1]) + digits
    return part(tosa.reshape(numbers, [numbers.size]), 0, 0, count)


def counting_along(shape: Sequence[int], axis: int) -> Value:
    """The index on `axis`, in a tensor that broadcasts to `shape`."""
    return tosa.reshape(counting(shape[axis]), replaced([1] * len(shape), axis, shape[axis]))


@lowers("constant")
def constant(*, value: np.ndarray) -> Value:
    return tosa.constant(value)


@lowers("iota")
def iota(*, iota_dimension: int, op: ir.Op) -> Value:
    return counting_along(op.types[0].shape, iota_dimension)


@lowers("get_dimension_size")
def get_dimension_size(x: Value, *, dimension: int) -> Value:
    return tosa.constant(x.shape[dimension], np.int32)


@lowers("optimization_barrier")
def optimization_barrier(*operands: Value) -> tuple[Value, ...]:
    return operands


@lowers("reshape")
def reshape(x: Moved, *, op: ir.Op) -> Value:
    source = compact(x)
    return tosa.reshape(source, ()) if same(source.size, 1) else tosa.reshape(x, op.types[0].shape)


@lowers("transpose")
def transpose(x: Moved, *, permutation: tuple[int, ...]) -> Value:
    return tosa.transpose(compact(x), permutation)


@lowers("broadcast_in_dim")
def broadcast_in_dim(x: Moved, *, broadcast_dimensions: tuple[int, ...], op: ir.Op) -> Value:
    source = compact(x)
    sizes = dict(zip(broadcast_dimensions, source.shape, strict=True))
    ordered = tosa.transpose(source, sorted(range(x.rank), key=broadcast_dimensions.__getitem__))
    return tosa.reshape(ordered, [sizes.get(axis, 1) for axis in range(len(op.types[0].shape))])


@lowers("reverse")
def reverse(x: Moved, *, dimensions: tuple[int, ...]) -> Value:
    return reversed_along(x, dimensions)


def reversed_along(x: Value, axes: Sequence[int]) -> Value:
    for axis in axes:
        x = x if same(x.shape[axis], 1) else tosa.reverse(x, axis)
    return x


@lowers("slice")
def slice_(
    x: Moved, *, start_indices: tuple[int, ...], strides: tuple[int, ...], op: ir.Op
) -> Value:
    return strided(x, start_indices, strides, op.types[0].shape)


@lowers("concatenate")
def concatenate(*parts: Moved, dimension: int) -> Value:
    return tosa.concatenate(parts, dimension)


@lowers("pad")
def pad(x: Moved, filler: Moved, *, op: ir.Op) -> Value:
    before, after = op["edge_padding_low"], op["edge_padding_high"]
    return padded(x, filler, before, after, op["interior_padding"])
