"""TOSA ops that make or rearrange tensors, its arithmetic on shapes, and its control flow."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable

import numpy as np

from tflower_compiler import core, ir
from tflower_compiler.expr import sizes
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.from_tosa.elementwise import scalar
from tflower_compiler.stablehlo.from_tosa.table import lowers
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError

Sizes = ir.Constant[tuple[int, ...]]

_ON_SIZES: dict[str, Callable[[int, int], int]] = {
    "tosa.add_shape": operator.add,
    "tosa.div_ceil_shape": lambda size, divisor: -(-size // divisor),
    "tosa.div_floor_shape": operator.floordiv,
    "tosa.max_shape": sizes.maximum,
    "tosa.min_shape": sizes.minimum,
    "tosa.mod_shape": operator.mod,
    "tosa.mul_shape": operator.mul,
    "tosa.sub_shape": operator.sub,
}


@lowers("tosa.const", "tosa.const_shape")
def const(*, values: np.ndarray | ir.Dense) -> Value:
    return hlo.constant(values.array if isinstance(values, ir.Dense) else values)


@lowers(ir.weights.UNPACK)
def unpack_bits(stored: Value, *, bits: int, op: ir.Op) -> Value:
    """Each element moves to the top of its byte, and down again with or without its sign."""
    [type_], count = op.types, 8 // bits
    flat = hlo.reshape(hlo.convert(stored, np.int8), [stored.size])
    spread = hlo.broadcast_in_dim(flat, [stored.size, count], [0])
    raised = spread << np.arange(8 - bits, -1, -bits)
    down = hlo.shift_right_arithmetic if type_.dtype.kind == "i" else hlo.shift_right_logical
    return hlo.reshape(hlo.convert(down(raised, 8 - bits), type_.dtype), type_.shape)


@lowers("tosa.dim")
def dim(x: Value, *, axis: int) -> Value:
    return hlo.constant([x.shape[hlo.normalize_axis(axis, x.rank)]], np.int64)


@lowers(*_ON_SIZES)
def on_shapes(first: Sizes, second: Sizes, *, op: ir.Op) -> Value:
    divides = op.name.startswith(("tosa.div", "tosa.mod"))
    if len(first) != len(second) or (divides and not all(size > 0 for size in second)):
        raise InvalidModelError(f"it does not take the shapes {first} and {second}")
    return hlo.constant(list(map(_ON_SIZES[op.name], first, second)), np.int64)


@lowers("tosa.concat_shape")
def concat_shape(*parts: Sizes) -> Value:
    return hlo.constant(list(itertools.chain(*parts)), np.int64)


@lowers("tosa.reshape")
def reshape(x: Value, shape: Sizes) -> Value:
    return hlo.reshape(x, shape)


@lowers("tosa.transpose")
def transpose(x: Value, *, perms: Iterable[int]) -> Value:
    return hlo.transpose(x, list(perms))


@lowers("tosa.reverse")
def reverse(x: Value, *, axis: int) -> Value:
    return hlo.reverse(x, [axis])


@lowers("tosa.slice")
def slice_(x: Value, starts: Sizes, counts: Sizes) -> Value:
    """MLIR writes -1 for the rest of an axis."""
    axes = zip(x.shape, starts, counts, strict=True)
    limits = [whole if sizes.same(count, -1) else start + count for whole, start, count in axes]
    return hlo.slice_(x, starts, limits)


@lowers("tosa.tile")
def tile(x: Value, multiples: Sizes) -> Value:
    spread: list[int] = []
    axes = []
    for count, size in zip(multiples, x.shape, strict=True):
        is_plain = sizes.same(count, 1) or sizes.same(size, 1)
        spread += [count * size] if is_plain else [count, size]
        axes.append(len(spread) - 1)
    shape = list(map(operator.mul, multiples, x.shape))
    return hlo.reshape(hlo.broadcast_in_dim(x, spread, axes), shape)


@lowers("tosa.concat")
def concat(*parts: Value, axis: int) -> Value:
    return hlo.concatenate(parts, axis)


@lowers("tosa.pad")
def pad(x: Value, amounts: Sizes, filler: Value) -> Value:
    return hlo.pad(x, scalar(filler, x.dtype), amounts[::2], amounts[1::2])


@lowers("tosa.gather")
def gather(values: Value, indices: Value) -> Value:
    if not sizes.same(values.shape[0], 1):
        return hlo.take(values, indices, 1, batch_rank=1)
    table, rows = (hlo.reshape(part, part.shape[1:]) for part in (values, indices))
    return hlo.expand_dims(hlo.take(table, rows), 0)


@lowers("tosa.scatter")
def scatter(values: Value, indices: Value, updates: Value) -> Value:
    places = hlo.stack([hlo.iota(indices.shape, 0, indices.dtype), indices], -1)
    dimensions = hlo.ScatterDimensions(
        update_window_dims=[2],
        inserted_window_dims=[0, 1],
        scatter_dims_to_operand_dims=[0, 1],
        index_vector_dim=2,
    )
    return hlo.scatter(values, places, updates, dimensions)


@lowers("tosa.cond_if")
def cond_if(condition: Value, *inputs: Value, op: ir.Op) -> list[Value]:
    return hlo.if_(condition, *(functools.partial(core.inliner(x), *inputs) for x in op.blocks))


@lowers("tosa.while_loop")
def while_loop(*initial: Value, op: ir.Op) -> list[Value]:
    condition, step = map(core.inliner, op.blocks)
    return hlo.while_loop(initial, lambda *carried: condition(*carried)[0], step)
