"""CHLO's products: the high half of one, and those of ragged groups."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError


def multiply_high(x: Value, y: Value) -> Value:
    """The upper half of the whole product of two integers."""
    if x.dtype.kind not in "iu":
        raise InvalidModelError(f"{x.type} does not hold integers")
    size = x.dtype.itemsize
    if size < 8:
        wide = f"{x.dtype.kind}{2 * size}"
        return hlo.convert((hlo.convert(x, wide) * hlo.convert(y, wide)) >> 8 * size, x.dtype)

    def upper(word: Value) -> Value:
        return word >> 32 if x.dtype.kind == "i" else hlo.shift_right_logical(word, 32)

    # The lower words have no sign. No partial sum leaves 64 bits.
    x_low, y_low = x & 2**32 - 1, y & 2**32 - 1
    middle = upper(x) * y_low + hlo.shift_right_logical(x_low * y_low, 32)
    return upper(x) * upper(y) + upper(middle) + upper(x_low * upper(y) + (middle & 2**32 - 1))


def _membership(group_sizes: Value, shape: ir.Shape, outer: Sequence[int], axis: int) -> Value:
    """Whether each element of `shape` is in each group, with the groups as a new first axis.

    `group_sizes` may have a list for each index of the `outer` axes.
    """
    sizes, spread = hlo.convert(group_sizes, np.int64), [group_sizes.shape[-1], *shape]
    axes = [0] if sizes.rank == 1 else [*(n + 1 for n in outer), 0]
    ends = hlo.cumulative("add", sizes, -1)
    first, end = (hlo.broadcast_in_dim(bound, spread, axes) for bound in (ends - sizes, ends))
    places = hlo.iota(spread, axis + 1, np.int64)
    return (first <= places) & (places < end)


def ragged_dot(
    lhs: Value,
    rhs: Value,
    group_sizes: Value,
    *,
    ragged_dot_dimension_numbers: hlo.RaggedDotDimensions,
    op: ir.Op,
) -> Value:
    """Multiplies for every group, and keeps the group's part. What lies in none gives zero."""
    numbers, dtype = ragged_dot_dimension_numbers, op.types[0].dtype
    batch, summed = numbers.lhs_batching_dimensions, numbers.lhs_contracting_dimensions
    right_batch, right_summed = numbers.rhs_batching_dimensions, numbers.rhs_contracting_dimensions
    if len(numbers.lhs_ragged_dimensions) != 1 or group_sizes.rank == 0:
        raise InvalidModelError("it needs one ragged dimension, and a list of sizes for it")
    [ragged] = numbers.lhs_ragged_dimensions
    if len(numbers.rhs_group_dimensions) != (ragged not in (*batch, *summed)):
        raise InvalidModelError("the right side has groups just where the left has ragged rows")
    plain = hlo.DotDimensions(batch, right_batch, summed, right_summed)
    if ragged in batch:
        return hlo.dot_general(lhs, rhs, plain, dtype)
    if ragged in summed:
        count = summed.index(ragged)

        def by_group(x: Value, outer: Sequence[int], axes: Sequence[int]) -> Value:
            is_member = _membership(group_sizes, x.shape, [*outer, *axes[:count]], axes[count])
            return hlo.select(is_member, x, 0)

        sides = by_group(lhs, batch, summed), by_group(rhs, right_batch, right_summed)
        moved = ([n + 1 for n in axes] for axes in vars(plain).values())
        dimensions = hlo.DotDimensions([0, *next(moved)], [0, *next(moved)], *moved)
        return hlo.dot_general(*sides, dimensions, dtype)
    rows, columns = plain.free_axes(lhs.rank, rhs.rank)
    place = len(batch) + len(rows) + columns.index(numbers.rhs_group_dimensions[0])
    products = hlo.move_axis(hlo.dot_general(lhs, rhs, plain, dtype), place, 0)
    axis = len(batch) + rows.index(ragged)
    is_member = _membership(group_sizes, products.shape[1:], range(axis), axis)
    return hlo.reduce_sum(hlo.select(is_member, products, 0), [0])
