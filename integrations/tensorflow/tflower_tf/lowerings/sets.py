"""Unions, intersections, differences and sizes of the sets along the last axis of a tensor."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.arithmetic import require_numbers
from tflower_tf.lowerings.compaction import occurrences, positions, rows_at
from tflower_tf.lowerings.gathering import check_indices
from tflower_tf.lowerings.registry import lowers
from tflower_tf.lowerings.shapes import Integers
from tflower_tf.lowerings.sparse import check_order, left_aligned, offsets, require_sparse

_OPERATIONS: dict[str, Callable[[Value, Value], Value]] = {
    "a-b": lambda in_a, in_b: ~in_b,
    "b-a": lambda in_a, in_b: ~in_a,
    "intersection": hlo.and_,
    "union": hlo.or_,
}


class _Sets(NamedTuple):
    """A tensor of sets, with the flat position of its set for each member."""

    shape: ir.Shape
    owners: Value
    members: Value

    @classmethod
    def of_dense(cls, x: Value) -> _Sets:
        if x.rank < 2:
            raise InvalidModelError(f"{x.type} is no batch of sets")
        return cls(x.shape[:-1], positions(x.size) / max(x.shape[-1], 1), hlo.reshape(x, [x.size]))

    @classmethod
    def of_sparse(cls, indices: Value, values: Value, shape: ir.Shape, op: ir.Op) -> _Sets:
        require_sparse(indices, shape, values)
        if len(shape) < 2:
            raise InvalidModelError(f"a sparse tensor of {shape} is no batch of sets")
        if op.get("validate_indices", True):
            check_order(check_indices(indices, shape), shape)
        owners = offsets(hlo.slice_axis(indices, 1, 0, len(shape) - 1), shape[:-1])
        return cls(shape[:-1], hlo.convert(owners, np.int32), values)


def _sorted(sides: Sequence[_Sets]) -> tuple[Value, Value, Value, Value]:
    """The owners, the members and the numbers of their sides in order, and which are new."""
    require_numbers(*(side.members for side in sides))
    if any(side.shape != sides[0].shape for side in sides):
        raise InvalidModelError(f"the sets have the shapes {[side.shape for side in sides]}")

    def precedes(owner: Value, other_owner: Value, member: Value, other: Value, *_: Value) -> Value:
        return hlo.select(hlo.equal(owner, other_owner), member < other, owner < other_owner)

    parts = [
        (side.owners, side.members, hlo.full_like(side.owners, number))
        for number, side in enumerate(sides)
    ]
    owners, members, origins = hlo.sort([hlo.concatenate(x, 0) for x in zip(*parts)], precedes)
    before = positions(owners.size) - 1
    differs = (hlo.not_equal(x, rows_at(x, before)) for x in (owners, members))
    return owners, members, origins, (before < 0) | hlo.or_(*differs)


def _combined(a: _Sets, b: _Sets, op: ir.Op) -> list[Value]:
    operation = op["set_operation"].lower()
    if operation not in _OPERATIONS:
        raise InvalidModelError(f"{operation!r} is none of {', '.join(_OPERATIONS)}")
    owners, members, origins, is_new = _sorted([a, b])
    # The sort is stable, so a run of equals starts with those of `a`, and ends with those of `b`.
    here = positions(owners.size)
    is_end = rows_at(is_new, here + 1) | hlo.equal(here, owners.size - 1)
    ends = hlo.cumulative("minimum", hlo.select(is_end, here, owners.size), 0, reverse=True)
    is_kept = is_new & _OPERATIONS[operation](origins < 1, rows_at(origins, ends) > 0)
    return left_aligned(a.shape, owners, members, is_kept)


@lowers("tf.DenseToDenseSetOperation")
def dense_with_dense(a: Value, b: Value, *, op: ir.Op) -> list[Value]:
    return _combined(_Sets.of_dense(a), _Sets.of_dense(b), op)


@lowers("tf.DenseToSparseSetOperation")
def dense_with_sparse(
    a: Value, indices: Value, values: Value, shape: Integers, *, op: ir.Op
) -> list[Value]:
    return _combined(_Sets.of_dense(a), _Sets.of_sparse(indices, values, shape, op), op)


@lowers("tf.SparseToSparseSetOperation")
def sparse_with_sparse(
    a_indices: Value,
    a_values: Value,
    a_shape: Integers,
    b_indices: Value,
    b_values: Value,
    b_shape: Integers,
    *,
    op: ir.Op,
) -> list[Value]:
    a = _Sets.of_sparse(a_indices, a_values, a_shape, op)
    return _combined(a, _Sets.of_sparse(b_indices, b_values, b_shape, op), op)


@lowers("tf.SetSize")
def size(indices: Value, values: Value, shape: Integers, *, op: ir.Op) -> Value:
    sets = _Sets.of_sparse(indices, values, shape, op)
    owners, _, _, is_new = _sorted([sets])
    sizes = occurrences(hlo.select(is_new, owners, -1), math.prod(sets.shape))
    return hlo.reshape(sizes, sets.shape)
