"""Forms of ops on symbolic sizes that do without the dynamic ops which few compilers take.

IREE, for one, has no `dynamic_reshape`, `dynamic_pad` or `dynamic_gather`, though it rewrites
some other ops to them. It slides no convolution along an axis of unknown size, and takes no update
of such a size. These forms come down to slices, plain products, and lookups at computed positions.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tflower_compiler import ir
from tflower_compiler.core import replaced
from tflower_compiler.expr.sizes import any_symbolic, is_at_most, maximum, same
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.dynamic_forms import without_padding
from tflower_compiler.stablehlo.expand.regions import vectorized
from tflower_compiler.stablehlo.hlo import Value
from tflower_compiler.stablehlo.hlo.dimensions import DotDimensions, GatherDimensions, other_axes


def form_of(op: ir.Op) -> Callable[..., Value] | None:
    """What to write for `op`, as a function of it and its operands."""
    if not ir.is_sized(op):
        return None
    name = op.name.removeprefix("stablehlo.")
    if name == "dot_general" and not _is_matrix_product(op):
        return _dot_general
    if name == "dynamic_update_slice":
        return lambda op, x, update, *starts: _updated(x, update, starts)
    if name == "reshape" and op.types[0].is_sized:
        return _reshape
    if name == "slice" and op["strides"][-1] > 1:
        return _slice_with_gaps
    if name == "gather" and not _is_look_up(op):
        return _gather
    if name == "concatenate" and _joins_single_slices(op):
        return lambda op, *parts: _selected(parts, op["dimension"])
    if name == "convolution" and _needs_slices(op):
        return _convolution
    if name == "pad" and not _is_plain_pad(op):
        return lambda op, x, filler: _pad(
            x, filler, op["edge_padding_low"], op["edge_padding_high"], op["interior_padding"]
        )
    if name == "reduce_window" and len(op.results) == 1:
        if any_symbolic(op["window_dimensions"]):
            return None
        if not _is_pooling(op):
            return _window_by_look_ups
        return _reduce_window if "padding" in op.attribute_values else None
    return None


def _joins_single_slices(op: ir.Op) -> bool:
    return all(same(ir.type_of(x).shape[op["dimension"]], 1) for x in op.operands)


def _selected(parts: Sequence[Value], axis: int) -> Value:
    """IREE would fuse a concatenation with such operands, and put those on its stack."""
    shape = replaced(parts[0].shape, axis, len(parts))
    joined, *others = (hlo.broadcast_in_dim(x, shape, range(len(shape))) for x in parts)
    for number, part in enumerate(others, 1):
        joined = hlo.select(hlo.equal(hlo.iota(shape, axis, np.int64), number), part, joined)
    return joined


def _look_up(x: Value, positions: Sequence[Value]) -> Value:
    """`x[*positions]`, for positions of one shape. The other axes must have fixed sizes."""
    rank, count = positions[0].rank, len(positions)
    indices = positions[0]
    if count > 1:
        columns = [hlo.broadcast_in_dim(p, (*p.shape, 1), range(rank)) for p in positions]
        indices = _selected(columns, rank)
    dimensions = GatherDimensions(
        offset_dims=range(rank, rank + x.rank - count),
        collapsed_slice_dims=range(count),
        start_index_map=range(count),
        index_vector_dim=rank,
    )
    # A lookup needs something to find, even if it has no positions.
    spare = [int(axis < count and not is_at_most(1, size)) for axis, size in enumerate(x.shape)]
    x = hlo.pad(x, 0, [0] * x.rank, spare) if any(spare) else x
    return hlo.gather(x, indices, dimensions, (1,) * count + x.shape[count:])


def _is_look_up(op: ir.Op) -> bool:
    numbers, rank = op["dimension_numbers"], len(ir.type_of(op.operands[1]).shape)
    is_plain = numbers.index_vector_dim == rank or len(numbers.start_index_map) > 1
    return is_plain and not numbers.operand_batching_dims and not ir.sized_attributes(op)


def _groups(old: ir.Shape, new: ir.Shape) -> Iterator[tuple[range, range]]:
    """The shortest runs of axes that hold the same elements in both shapes."""
    first = other_first = 0
    for end, other_end in itertools.product(range(1, len(old)), range(1, len(new))):
        is_later = end > first and other_end > other_first
        if is_later and same(math.prod(old[first:end]), math.prod(new[other_first:other_end])):
            yield range(first, end), range(other_first, other_end)
            first, other_first = end, other_end
    yield range(first, len(old)), range(other_first, len(new))


def _reshape(op: ir.Op, x: Value) -> Value:
    shape = op.types[0].shape
    axes: list[int] = []
    for axis, size in enumerate(shape):
        if len(axes) < x.rank and same(size, x.shape[len(axes)]):
            axes.append(axis)
    if len(axes) == x.rank:
        return hlo.broadcast_in_dim(x, shape, axes)
    old, new = x.shape, shape
    while min(len(old), len(new)) > 1 and not any_symbolic(old[-1:]) and same(old[-1], new[-1]):
        old, new = old[:-1], new[:-1]
    positions = []
    for old_axes, new_axes in _groups(old, new):
        flat = hlo.iota(new, new_axes[0], np.int64)
        for axis in new_axes[1:]:
            flat = flat * new[axis] + hlo.iota(new, axis, np.int64)
        digits = []
        for axis in reversed(old_axes[1:]):
            digits.append(hlo.remainder(flat, old[axis]))
            flat = hlo.divide(flat, old[axis])
        positions += [flat, *reversed(digits)]
    return _look_up(x, positions)


def _gather(op: ir.Op, x: Value, indices: Value) -> Value:
    """Every axis up to the last that is not a whole one of fixed size gets positions."""
    numbers, lengths = op["dimension_numbers"], op["slice_sizes"]
    shape = op.types[0].shape
    windows = dict(zip(numbers.window_axes(x.rank), numbers.offset_dims, strict=True))
    count, rank = x.rank, len(shape)
    while count > 1 and windows.get(count - 1) == rank - 1:
        size = x.shape[count - 1]
        if any_symbolic([size]) or not same(size, lengths[count - 1]):
            break
        count, rank = count - 1, rank - 1
    positions = []
    for axis, (start, step) in enumerate(_places(numbers, x.rank, indices, shape[:rank])[:count]):
        parts = [] if step is None else [step]
        parts += [] if start is None else [hlo.clamp(start, 0, x.shape[axis] - lengths[axis])]
        positions.append(sum(parts[1:], parts[0]) if parts else hlo.full(shape[:rank], 0, np.int64))
    return _look_up(x, positions)


def _places(
    numbers: GatherDimensions, rank: int, indices: Value, shape: ir.Shape
) -> list[tuple[Value | None, Value | None]]:
    """For each axis of a gather's operand: where the slices start, and the steps from there.

    Both have `shape`, which is that of the result without any number of its last slice axes.
    """
    vector_axis, batch_axes = numbers.index_vector_dim, other_axes(len(shape), numbers.offset_dims)
    of_indices = dict(zip(other_axes(indices.rank, [vector_axis]), batch_axes, strict=True))
    batching = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    counted = dict(zip(numbers.window_axes(rank), numbers.offset_dims, strict=True))
    counted |= {axis: of_indices[other] for axis, other in batching}
    steps = {axis: hlo.iota(shape, n, np.int64) for axis, n in counted.items() if n < len(shape)}
    wide, starts = hlo.convert(indices, np.int64), {}
    for number, axis in enumerate(numbers.start_index_map):
        start = wide
        if vector_axis < indices.rank:
            column = hlo.slice_axis(wide, vector_axis, number, number + 1)
            start = hlo.reduce_sum(column, [vector_axis])
        starts[axis] = hlo.broadcast_in_dim(start, shape, batch_axes)
    return [(starts.get(axis), steps.get(axis)) for axis in range(rank)]


def scatter_elements(op: ir.Op, x: Value, indices: Value, updates: Value) -> Value:
    """IREE scatters only rows of one index each. A spare element takes what falls outside."""
    numbers = op["scatter_dimension_numbers"].as_gather()
    offsets, is_inside = hlo.full(updates.shape, 0, np.int64), hlo.full(updates.shape, True, bool)
    for size, parts in zip(x.shape, _places(numbers, x.rank, indices, updates.shape), strict=True):
        position = sum((part for part in parts if part is not None), hlo.full_like(offsets, 0))
        offsets, is_inside = offsets * size + position, is_inside & (position >= 0)
        is_inside &= position < size
    targets = _reshaped(
        hlo.convert(hlo.select(is_inside, offsets, x.size), np.int32), [updates.size]
    )
    # It cannot compile updates that are all one number.
    updates = _reshaped(hlo.select(is_inside, updates, 0), [updates.size])
    if same(updates.size, 1):
        # It would make that a `dynamic_update_slice`.
        targets = hlo.pad(targets, hlo.constant(x.size, np.int32), [0], [1])
        updates = hlo.pad(updates, 0, [0], [1])
    flat = hlo.pad(_reshaped(x, [x.size]), 0, [0], [1])
    operands = [flat, hlo.broadcast_in_dim(targets, [updates.size, 1], [0]), updates]
    dimensions = hlo.ScatterDimensions((), [0], (), (), [0], 1)
    attributes = {"scatter_dimension_numbers": dimensions, "unique_indices": False}
    combiner = op.regions[0].detach_block(0)
    [result] = ir.emit_many(op.name, operands, [flat.type], attributes, [combiner])
    return _reshaped(_slice(Value(result.ssa), [0], [x.size], [1]), x.shape)


def _updated(x: Value, update: Value, starts: Sequence[Value]) -> Value:
    """Each element of `x`, or the one of `update` that lies over it."""
    count = x.rank
    while not any_symbolic([x.shape[count - 1]]) and same(
        x.shape[count - 1], update.shape[count - 1]
    ):
        count -= 1
    outer, positions, covered = x.shape[:count], [], []
    for axis, (whole, part) in enumerate(zip(outer, update.shape)):
        position = hlo.iota(outer, axis, np.int64)
        if not same(whole, part):
            position -= hlo.clamp(hlo.convert(starts[axis], np.int64), 0, whole - part)
            covered.append((position >= 0) & (position < part))
        positions.append(position)
    if not covered:
        return update
    is_covered = hlo.broadcast_in_dim(
        functools.reduce(operator.and_, covered), x.shape, range(count)
    )
    return hlo.select(is_covered, _look_up(update, positions), x)


def _is_matrix_product(op: ir.Op) -> bool:
    batch = len(op["dot_dimension_numbers"].lhs_batching_dimensions)
    is_plain = batch <= 1 and op["dot_dimension_numbers"] == _matrix_dimensions(batch)
    return is_plain and all(Value(x).rank == batch + 2 for x in op.operands)


def _matrix_dimensions(batch: int) -> DotDimensions:
    return DotDimensions(range(batch), range(batch), [batch + 1], [batch])


def _dot_general(op: ir.Op, lhs: Value, rhs: Value) -> Value:
    def merged(x: Value, *groups: Sequence[int]) -> Value:
        shape = [math.prod(x.shape[axis] for axis in group) for group in groups]
        order = [axis for group in groups for axis in group]
        return _reshaped(_transposed(x, order), shape if groups[0] else shape[1:])

    numbers, [result] = op["dot_dimension_numbers"], op.types
    batch, summed = numbers.lhs_batching_dimensions, numbers.lhs_contracting_dimensions
    lhs = merged(lhs, batch, other_axes(lhs.rank, [*batch, *summed]), summed)
    batch, summed = numbers.rhs_batching_dimensions, numbers.rhs_contracting_dimensions
    rhs = merged(rhs, batch, summed, other_axes(rhs.rank, [*batch, *summed]))
    product = hlo.dot_general(lhs, rhs, _matrix_dimensions(lhs.rank - 2), result.dtype)
    return _reshaped(product, result.shape)


def _transposed(x: Value, order: list[int]) -> Value:
    return x if order == sorted(order) else hlo.transpose(x, order)


def _reshaped(x: Value, shape: Sequence[int]) -> Value:
    return x if same(x.shape, shape) else hlo.emit("reshape", [x], shape, x.dtype)


def _is_plain_pad(op: ir.Op) -> bool:
    has_gaps = not all(same(gap, 0) for gap in op["interior_padding"])
    return not has_gaps and _only_adds(op["edge_padding_low"] + op["edge_padding_high"])


def _spread(x: Value, filler: Value, axis: int, step: int) -> Value:
    """IREE misplaces the elements of interior padding where a size is unknown."""
    length = maximum((x.shape[axis] - 1) * step + 1, 0)
    places, shape = hlo.iota([length], 0, np.int64), replaced(x.shape, axis, length)
    is_kept = hlo.broadcast_in_dim(hlo.equal(hlo.remainder(places, step), 0), shape, [axis])
    return hlo.select(is_kept, hlo.take(x, hlo.divide(places, step), axis), filler)


def _only_adds(amounts: Sequence[int]) -> bool:
    return not any_symbolic(amounts) and min(amounts) >= 0


def _pad(
    x: Value, filler: Value, before: Sequence[int], after: Sequence[int], interior: Sequence[int]
) -> Value:
    for axis, gap in enumerate(interior):
        x = x if same(gap, 0) else _spread(x, filler, axis, gap + 1)
    if _only_adds([*before, *after]):
        return hlo.pad(x, filler, before, after) if any([*before, *after]) else x
    limits = [low + size + high for low, size, high in zip(before, x.shape, after, strict=True)]
    lows, highs = ([maximum(amount, 0) for amount in side] for side in (before, after))
    if _only_adds([*lows, *highs]):
        x = _pad(x, filler, lows, highs, ())
    else:
        whole = [low + size + high for low, size, high in zip(lows, x.shape, highs, strict=True)]
        starts = [hlo.constant(low, np.int64) for low in lows]
        x = hlo.dynamic_update_slice(hlo.broadcast_to(filler, whole), x, starts)
    cuts = [low - amount for low, amount in zip(lows, before, strict=True)]
    return _slice(x, cuts, limits, [1] * x.rank)


def _slice(x: Value, starts: Sequence[int], shape: Sequence[int], strides: Sequence[int]) -> Value:
    """As `hlo.slice_`, for one that is known to fit though its symbols may not prove it."""
    limits = [start + (n - 1) * step + 1 for start, n, step in zip(starts, shape, strides)]
    bounds = {"start_indices": starts, "limit_indices": limits, "strides": strides}
    return hlo.emit("slice", [x], shape, x.dtype, **{key: tuple(n) for key, n in bounds.items()})


def _slice_with_gaps(op: ir.Op, x: Value) -> Value:
    """IREE cannot look up in rows with gaps, so the gaps come from a lookup too."""
    *starts, start = op["start_indices"]
    *strides, stride = op["strides"]
    *outer, length = op.types[0].shape
    picked = hlo.take(x, hlo.iota([length], 0, np.int64) * stride + start, -1)
    return _slice(picked, [*starts, 0], [*outer, length], [*strides, 1])


def _reduce_window(op: ir.Op, x: Value, initial: Value) -> Value:
    _, _, amounts, attributes = without_padding(op)
    operands, block = [_pad(x, initial, *amounts), initial], op.regions[0].detach_block(0)
    return Value(ir.emit_many(op.name, operands, op.types, attributes, [block])[0].ssa)


def _is_pooling(op: ir.Op) -> bool:
    window = op["window_dimensions"]
    is_dense = {*op.get("base_dilations", ()), *op.get("window_dilations", ())} <= {1}
    is_image = len(window) == 4 and window[0] == window[-1] == 1
    return is_dense and is_image and op.types[0].dtype == np.float32


def _window_by_look_ups(op: ir.Op, x: Value, initial: Value) -> Value:
    """IREE would merge the axes of slices that only meet elementwise, by copies on its stack."""
    lows, highs, gaps = without_padding(op)[2]
    x, shape, ones = (
        _pad(x, initial, [0] * x.rank, [0] * x.rank, gaps),
        op.types[0].shape,
        [1] * x.rank,
    )
    extents, strides = op["window_dimensions"], op.get("window_strides", ones)
    padded = [axis for axis in range(x.rank) if not same((lows[axis], highs[axis]), (0, 0))]
    moving = [n for n in range(x.rank) if any_symbolic([x.shape[n]]) or extents[n] * strides[n] > 1]
    outer = shape[: max(padded + moving) + 1]
    firsts = [hlo.iota(outer, n, np.int64) * strides[n] - lows[n] for n in range(len(outer))]
    total, combine = hlo.broadcast_to(initial, shape), vectorized(op.blocks[0])
    for corner in _corners(extents, op.get("window_dilations", ones)):
        positions = [first + step for first, step in zip(firsts, corner)]
        part = _look_up(x, positions)
        for axis in padded:
            is_inside = (positions[axis] >= 0) & (positions[axis] < x.shape[axis])
            part = hlo.select(
                hlo.broadcast_in_dim(is_inside, shape, range(len(outer))), part, initial
            )
        [total] = combine(total, part)
    return total


def _corners(extents: Sequence[int], dilations: Sequence[int]) -> Iterator[tuple[int, ...]]:
    return itertools.product(*(range(0, n * gap, gap) for n, gap in zip(extents, dilations)))


def _needs_slices(op: ir.Op) -> bool:
    sizes = zip(op["dimension_numbers"].output, op.types[0].shape, strict=True)
    is_unknown = any_symbolic(size for name, size in sizes if name not in "bf")
    is_unknown |= op["feature_group_count"] > 1
    is_plain = op["batch_group_count"] == 1 and not any(op.get("window_reversal", ()))
    return is_unknown and is_plain and not ir.type_of(op.operands[1]).is_sized


def _convolution(op: ir.Op, x: Value, kernel: Value) -> Value:
    """Each place of the kernel meets a slice of the image."""
    _, [filler], amounts, _ = without_padding(op)
    layouts, [result], groups = op["dimension_numbers"], op.types, op["feature_group_count"]
    spatial = [str(number) for number in range(x.rank - 2)]
    order = ["b", *spatial, "f"]
    x = _transposed(_pad(x, filler, *amounts), [list(layouts.input).index(n) for n in order])
    kernel = _transposed(kernel, [list(layouts.kernel).index(n) for n in [*spatial, "i", "o"]])
    *outer, _ = [result.shape[list(layouts.output).index(name)] for name in order]
    *extents, inputs, outputs = kernel.shape
    strides = [1, *op.get("window_strides", [1] * len(spatial)), 1]
    corners = _corners(extents, op.get("rhs_dilation", [1] * len(spatial)))
    parts = [_slice(x, [0, *corner, 0], [*outer, x.shape[-1]], strides) for corner in corners]
    matrix = hlo.reshape(kernel, [len(parts) * inputs, outputs])
    if inputs == 1 and outputs == groups:
        parts, matrix = (
            [hlo.convert(x, result.dtype) for x in parts],
            hlo.convert(matrix, result.dtype),
        )
        rows = [hlo.slice_axis(matrix, 0, number, number + 1) for number in range(len(parts))]
        total = functools.reduce(operator.add, map(operator.mul, parts, rows))
    else:
        products = [
            _group_product(parts, matrix, group, groups, result.dtype) for group in range(groups)
        ]
        total = hlo.concatenate(products, -1) if groups > 1 else products[0]
    return _transposed(total, [order.index(name) for name in layouts.output])


def _group_product(
    parts: Sequence[Value], matrix: Value, group: int, groups: int, dtype: np.dtype
) -> Value:
    """It widens only in the product: IREE cannot concatenate what a `convert` has widened."""

    def share(x: Value) -> Value:
        width = x.shape[-1] // groups
        return hlo.slice_axis(x, -1, group * width, (group + 1) * width) if groups > 1 else x

    patches = hlo.concatenate(list(map(share, parts)), -1)
    return hlo.dot_general(
        patches, share(matrix), DotDimensions([], [], [patches.rank - 1], [0]), dtype
    )
