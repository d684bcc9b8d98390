"""Ops that read or change a tensor's shape, and ops that compute with shapes."""

from __future__ import annotations

import math

import numpy as np

from tflower_compiler import ir
from tflower_compiler.core.size_values import follows_from_sizes
from tflower_compiler.expr.sizes import any_symbolic, counts_in, same
from tflower_compiler.ir import Constant
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.handles import fixed_contents
from tflower_tf.lowerings.registry import lowers

Integers = Constant[tuple[int, ...]]


def checked_shape(shape: tuple[int, ...]) -> ir.Shape:
    """A shape that a tensor of the model gave."""
    if any(size < 0 for size in shape):
        raise InvalidModelError(f"the shape {shape} has a negative size")
    return shape


@lowers("tf.Shape", "tf.ShapeN")
def shape_of(*values: Value, op: ir.Op) -> list[Value]:
    return [hlo.constant(x.shape, op.types[0].dtype) for x in values]


@lowers("tf.Size")
def size_of(x: Value, *, op: ir.Op) -> Value:
    return hlo.constant(x.size, op.types[0].dtype)


@lowers("tf.Rank")
def rank_of(x: Value) -> Value:
    return hlo.constant(x.rank, np.int32)


@lowers("tf.EnsureShape")
def ensure_shape(x: Value, *, shape: ir.Type) -> Value:
    if shape.is_ranked:
        sizes_fit = all(wanted in (ir.UNKNOWN, size) for wanted, size in zip(shape.shape, x.shape))
        fits = sizes_fit and x.rank == len(shape.shape)
        hlo.check(hlo.constant(fits), f"the shape {x.shape} is not the expected {shape.shape}")
    return x


@lowers("tf.Reshape")
def reshape(x: Value, shape: Integers) -> Value:
    given, wanted = ([n for n in sizes if counts_in([n])] for sizes in (x.shape, shape))
    if wanted and same(given, wanted) and shape.count(-1) == 1:
        # Counts that stay are left out of the division, so that they may be 0.
        others = ([n for n in sizes if not counts_in([n])] for sizes in (x.shape, shape))
        total, rest = map(math.prod, others)
        shape = tuple(total // -rest if size == -1 and rest else size for size in shape)
    if shape.count(-1) == 1 and 0 in shape and x.size == 0:
        # TensorFlow leaves the zeros on both sides out of the division.
        missing = math.prod(filter(None, x.shape)) // -math.prod(filter(None, shape))
        shape = tuple(missing if size == -1 else size for size in shape)
    return hlo.reshape(x, shape)


@lowers("tf.ExpandDims")
def expand_dims(x: Value, axis: Constant[int]) -> Value:
    return hlo.expand_dims(x, axis)


@lowers("tf.Squeeze")
def squeeze(x: Value, *, squeeze_dims: tuple[int, ...] = ()) -> Value:
    axes = {hlo.normalize_axis(axis, x.rank) for axis in squeeze_dims}
    axes = axes or {axis for axis, size in enumerate(x.shape) if size == 1}
    if any(x.shape[axis] != 1 for axis in axes):
        raise InvalidModelError(f"cannot squeeze the axes {tuple(squeeze_dims)} of {x.type}")
    return hlo.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


@lowers("tf.Transpose")
def transpose(x: Value, permutation: Integers) -> Value:
    return hlo.transpose(x, permutation)


@lowers("tf.ConjugateTranspose")
def conjugate_transpose(x: Value, permutation: Integers) -> Value:
    return hlo.transpose(hlo.conjugate(x), permutation)


@lowers("tf.BroadcastTo")
def broadcast_to(x: Value, shape: Integers) -> Value:
    return hlo.broadcast_to(x, checked_shape(shape))


@lowers("tf.BroadcastArgs")
def broadcast_shape(first: Value, second: Value) -> Value:
    if follows_from_sizes(first) or follows_from_sizes(second):
        # The selection below would guard each size against being 1.
        shapes = [x.tolist() for x in map(fixed_contents, (first, second)) if x is not None]
        if len(shapes) == 2 and first.rank == second.rank == 1:
            return hlo.constant(hlo.common_shape(*shapes), first.dtype)
    rank = max(first.size, second.size)
    first, second = (hlo.pad(shape, 1, [rank - shape.size], [0]) for shape in (first, second))
    agree = hlo.equal(first, second) | hlo.equal(first, 1) | hlo.equal(second, 1)
    hlo.check(agree, "the shapes do not broadcast")
    return hlo.select(hlo.equal(first, 1), second, first)


def _is_only_summed(axes: ir.SSAValue) -> bool:
    """Whether `axes` are only those of sums whose results get a shape anew."""
    sums = [use.operation for use in axes.uses]
    readers = [use.operation for op in sums for result in op.results for use in result.uses]
    is_summed = all(op.name == "tf.Sum" and op.operands[0] is not axes for op in sums)
    return is_summed and all(op.name == "tf.Reshape" for op in readers)


@lowers("tf.BroadcastGradientArgs")
def broadcast_axes(first: Integers, second: Integers, *, op: ir.Op) -> list[Value]:
    """The axes along which each operand's gradient is summed."""
    rank = len(common := hlo.common_shape(checked_shape(first), checked_shape(second)))
    # To sum an axis of 1 changes nothing, so a symbolic size needs no guard against being 1.
    is_free = any_symbolic(first + second) and all(map(_is_only_summed, op.results))

    def summed(shape: ir.Shape) -> list[int]:
        padded = (1,) * (rank - len(shape)) + shape
        if is_free and all(same(size, 1) or same(size, n) for size, n in zip(padded, common)):
            return [axis for axis, size in enumerate(padded) if same(size, 1)]
        return [axis for axis, size in enumerate(padded) if size == 1 and first != second]

    return [hlo.constant(summed(shape), op.types[0].dtype) for shape in (first, second)]


@lowers("tf.ConcatOffset")
def concat_offset(axis: Constant[int], *shapes: Value) -> list[Value]:
    rank = shapes[0].size
    is_axis = hlo.constant(np.arange(rank) == hlo.normalize_axis(axis, rank))
    offsets = [hlo.full_like(shapes[0], 0)]
    for shape in shapes[:-1]:
        offsets.append(offsets[-1] + hlo.select(is_axis, shape, 0))
    return offsets


@lowers("tf.UnravelIndex")
def unravel_index(indices: Value, shape: Value) -> Value:
    hlo.check(shape > 0, "the sizes must be positive")
    hlo.check(indices < hlo.reduce_product(shape), "an index is out of range")
    coordinates: list[Value] = []
    for axis in reversed(range(shape.size)):
        size = hlo.reshape(hlo.slice_axis(shape, 0, axis, axis + 1), ())
        coordinates.insert(0, hlo.remainder(indices, size))
        indices = indices / size
    return hlo.stack(coordinates)


@lowers("tf.DataFormatDimMap")
def map_axes(axes: Value, *, src_format: str = "NHWC", dst_format: str = "NCHW") -> Value:
    rank = len(src_format)
    table = hlo.constant(_positions(src_format, dst_format), axes.dtype)
    hlo.check((axes >= -rank) & (axes < rank), f"an axis is out of range for rank {rank}")
    return hlo.take(table, hlo.remainder(axes + rank, rank))


@lowers("tf.DataFormatVecPermute")
def permute_sizes(x: Value, *, src_format: str = "NHWC", dst_format: str = "NCHW") -> Value:
    if x.shape[:1] == (len(src_format) - 2,):
        src_format, dst_format = (
            name.replace("N", "").replace("C", "") for name in (src_format, dst_format)
        )
    if x.shape[:1] != (len(src_format),):
        raise InvalidModelError(f"{x.type} does not have the format {src_format}")
    return hlo.take(x, _positions(dst_format, src_format))


def _positions(letters: str, layout: str) -> list[int]:
    if sorted(letters) != sorted(layout):
        raise InvalidModelError(f"the formats {letters} and {layout} have different axes")
    return [layout.index(letter) for letter in letters]
