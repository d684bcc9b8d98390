"""Ops that join, split, repeat, rotate and reverse tensors along their axes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from tflower_compiler import ir
from tflower_compiler.expr.sizes import is_symbolic, same
from tflower_compiler.ir import Constant
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.registry import lowers
from tflower_tf.lowerings.shapes import Integers, checked_shape


@lowers("tf.ConcatV2")
def concat(parts: list[Value], axis: Constant[int]) -> Value:
    return hlo.concatenate(parts, axis)


@lowers("tf.Concat")
def concat_with_axis_first(axis: Constant[int], parts: list[Value]) -> Value:
    return hlo.concatenate(parts, axis)


@lowers("tf.ParallelConcat")
def concat_rows(*parts: Value) -> Value:
    return hlo.concatenate(parts, 0)


@lowers("tf.Pack")
def pack(*parts: Value, axis: int = 0) -> Value:
    return hlo.stack(parts, axis)


def _pieces(x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    if any(size < 0 for size in sizes) or sum(sizes) != x.shape[axis]:
        raise InvalidModelError(f"cannot split axis {axis} of {x.type} into {list(sizes)}")
    edges = itertools.accumulate(sizes, initial=0)
    return [hlo.slice_axis(x, axis, start, limit) for start, limit in itertools.pairwise(edges)]


@lowers("tf.Unpack")
def unpack(x: Value, *, axis: int = 0, op: ir.Op) -> list[Value]:
    axis = hlo.normalize_axis(axis, x.rank)
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    return [hlo.reshape(piece, shape) for piece in _pieces(x, axis, [1] * len(op.results))]


@lowers("tf.Split")
def split(axis: Constant[int], x: Value, *, op: ir.Op) -> list[Value]:
    axis, count = hlo.normalize_axis(axis, x.rank), len(op.results)
    return _pieces(x, axis, [x.shape[axis] // count] * count)


@lowers("tf.SplitV")
def split_unevenly(x: Value, sizes: Integers, axis: Constant[int]) -> list[Value]:
    axis = hlo.normalize_axis(axis, x.rank)
    rest = x.shape[axis] - sum(size for size in sizes if size != -1)
    return _pieces(x, axis, [rest if size == -1 else size for size in sizes])


@lowers("tf.Tile")
def tile(x: Value, multiples: Integers) -> Value:
    if len(multiples) != x.rank:
        raise InvalidModelError(f"cannot tile {x.type} by {multiples}")
    # Each repeated axis gets another in front of it, along which `x` is broadcast.
    shape: list[int] = []
    axes = []
    for multiple, size in zip(checked_shape(multiples), x.shape, strict=True):
        shape += [size] if same(multiple, 1) else [multiple, size]
        axes.append(len(shape) - 1)
    tiled = [multiple * size for multiple, size in zip(multiples, x.shape, strict=True)]
    return hlo.reshape(hlo.broadcast_in_dim(x, shape, axes), tiled)


@lowers("tf.Roll")
def roll(x: Value, shifts: Value, axes: Integers) -> Value:
    if shifts.size != len(axes):
        raise InvalidModelError(f"{shifts.size} shifts do not go with {len(axes)} axes")
    shifts = hlo.reshape(shifts, [len(axes)])
    for number, axis in enumerate(axes if x.size else ()):
        axis = hlo.normalize_axis(axis, x.rank)
        x = _roll_axis(x, hlo.slice_axis(shifts, 0, number, number + 1), axis)
    return x


def _roll_axis(x: Value, shift: Value, axis: int) -> Value:
    size = x.shape[axis]
    if (amount := ir.known(shift)) is not None and not is_symbolic(size):
        cut = -amount.item() % size
        return hlo.concatenate(_pieces(x, axis, [cut, size - cut])[::-1], axis)
    sources = hlo.iota([size], 0, shift.dtype) + (size - hlo.remainder(shift, size))
    return hlo.take(x, hlo.remainder(sources, size), axis)


@lowers("tf.ReverseV2")
def reverse(x: Value, axes: Integers) -> Value:
    if len({hlo.normalize_axis(axis, x.rank) for axis in axes}) != len(axes):
        raise InvalidModelError(f"the axes {axes} name one twice")
    return hlo.reverse(x, axes)


@lowers("tf.Reverse")
def reverse_flagged(x: Value, flags: Integers) -> Value:
    return hlo.reverse(x, [axis for axis, is_reversed in enumerate(flags) if is_reversed])


@lowers("tf.ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, seq_dim: int, batch_dim: int = 0) -> Value:
    sequence, batch = hlo.normalize_axis(seq_dim, x.rank), hlo.normalize_axis(batch_dim, x.rank)
    if sequence == batch or lengths.shape != (x.shape[batch],):
        raise InvalidModelError(f"{lengths.type} does not give a length for each row of {x.type}")
    size = x.shape[sequence]
    hlo.check((lengths >= 0) & (lengths <= size), f"a length is not in [0, {size}]")
    if x.size == 0:
        return x
    order = [batch, sequence, *(axis for axis in range(x.rank) if axis not in (batch, sequence))]
    steps, lengths = hlo.iota([lengths.size, size], 1, lengths.dtype), hlo.expand_dims(lengths, 1)
    sources = hlo.select(steps < lengths, lengths - 1 - steps, steps)
    turned = hlo.take(hlo.transpose(x, order), sources, axis=1, batch_rank=1)
    return hlo.transpose(turned, np.argsort(order).tolist())
