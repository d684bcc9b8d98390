"""TOSA ops that make or rearrange tensors. None of them can leave its operand."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from tflower_compiler import core, ir
from tflower_compiler.core import TO_CORE, Tensor
from tflower_compiler.expr import Expr

Sizes = ir.Constant[tuple[int, ...]]


@TO_CORE.lowers("tosa.const", "tosa.const_shape")
def const(*, values: np.ndarray | ir.Dense) -> Tensor:
    return core.constant(values.array if isinstance(values, ir.Dense) else values)


@TO_CORE.lowers("tosa.identity")
def identity(x: Tensor) -> Tensor:
    return x


@TO_CORE.lowers("tosa.reshape")
def reshape(x: Tensor, shape: Sizes) -> Tensor:
    rest = -math.prod(shape)
    return core.view(x, [x.size // rest if size == -1 else size for size in shape])


@TO_CORE.lowers("tosa.transpose")
def transpose(x: Tensor, *, perms: Iterable[int]) -> Tensor:
    return core.transpose(x, list(perms))


@TO_CORE.lowers("tosa.reverse")
def reverse(x: Tensor, *, axis: int) -> Tensor:
    starts = core.replaced([0] * x.rank, axis, x.shape[axis] - 1)
    return core.strided(x, starts, core.replaced([1] * x.rank, axis, -1), x.shape)


@TO_CORE.lowers("tosa.slice")
def slice_(x: Tensor, starts: Sizes, sizes: Sizes) -> Tensor:
    """MLIR writes -1 for the rest of an axis."""
    axes = zip(x.shape, starts, sizes, strict=True)
    counts = [whole - start if size == -1 else size for whole, start, size in axes]
    return core.strided(x, starts, [1] * x.rank, counts)


@TO_CORE.lowers("tosa.tile")
def tile(x: Tensor, multiples: Sizes) -> Tensor:
    # With an axis of its own for each repeat, no index needs a remainder.
    pairs = list(zip(multiples, x.shape, strict=True))
    tiled = core.compute([size for pair in pairs for size in pair], lambda *index: x[index[1::2]])
    return core.view(tiled, [count * size for count, size in pairs])


@TO_CORE.lowers("tosa.concat")
def concat(*parts: Tensor, axis: int) -> Tensor:
    return core.concatenate(parts, int(axis))


@TO_CORE.lowers("tosa.pad")
def pad(x: Tensor, amounts: Sizes, filler: Tensor) -> Tensor:
    return core.pad(x, filler[0], amounts[::2], amounts[1::2])


@TO_CORE.lowers("tosa.gather")
def gather(values: Tensor, indices: Tensor) -> Tensor:
    def element(batch: Expr, number: Expr, column: Expr) -> Expr:
        row = core.clamped_index(indices[batch, number], values.shape[1] - 1)
        return values[batch, row, column]

    return core.compute([*indices.shape, values.shape[2]], element)


@TO_CORE.lowers("tosa.scatter")
def scatter(values: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    def update(batch: Expr, number: Expr, column: Expr) -> core.Update:
        row = core.clamped_index(indices[batch, number], values.shape[1] - 1)
        return core.Update([batch, row, column], updates[batch, number, column])

    return core.scatter(values, updates.shape, update, unique=False)
