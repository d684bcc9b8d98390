"""StableHLO ops that make or rearrange tensors in ways known while compiling."""

from __future__ import annotations

import numpy as np

from tflower_compiler import core, expr, ir
from tflower_compiler.core import TO_CORE, Tensor
from tflower_compiler.core.size_values import tensor_of
from tflower_compiler.expr.size_ranges import Range
from tflower_compiler.expr.sizes import is_symbolic
from tflower_runtime.errors import InvalidModelError


@TO_CORE.lowers("stablehlo.constant", "arith.constant")
def constant(*, value: np.ndarray) -> Tensor:
    return core.constant(value)


@TO_CORE.lowers("stablehlo.iota")
def iota(*, iota_dimension: int, op: ir.Op) -> Tensor:
    result = Tensor(op.results[0])
    return core.compute(result.shape, lambda *i: expr.cast(i[iota_dimension], result.scalar))


@TO_CORE.lowers("stablehlo.reshape")
def reshape(x: Tensor, *, op: ir.Op) -> Tensor:
    return core.view(x, op.types[0].shape)


@TO_CORE.lowers("stablehlo.broadcast_in_dim")
def broadcast_in_dim(x: Tensor, *, broadcast_dimensions: tuple[int, ...], op: ir.Op) -> Tensor:
    shape = op.types[0].shape
    pairs = zip(x.shape, broadcast_dimensions)
    if len(broadcast_dimensions) != x.rank or any(
        n not in range(len(shape)) or size not in (1, shape[n]) for size, n in pairs
    ):
        raise InvalidModelError(f"cannot broadcast {x.type} to {shape}")
    return core.compute(shape, lambda *i: x.broadcast([i[axis] for axis in broadcast_dimensions]))


@TO_CORE.lowers("stablehlo.transpose")
def transpose(x: Tensor, *, permutation: tuple[int, ...]) -> Tensor:
    return core.transpose(x, permutation)


@TO_CORE.lowers("stablehlo.reverse")
def reverse(x: Tensor, *, dimensions: tuple[int, ...]) -> Tensor:
    starts = [size - 1 if axis in dimensions else 0 for axis, size in enumerate(x.shape)]
    steps = [-1 if axis in dimensions else 1 for axis in range(x.rank)]
    return core.strided(x, starts, steps, x.shape)


@TO_CORE.lowers("stablehlo.slice")
def slice_(
    x: Tensor,
    *,
    start_indices: tuple[int, ...],
    limit_indices: tuple[int, ...],
    strides: tuple[int, ...],
) -> Tensor:
    shape = [axis.length for axis in map(Range.between, start_indices, limit_indices, strides)]
    return core.strided(x, start_indices, strides, shape)


@TO_CORE.lowers("stablehlo.concatenate")
def concatenate(*parts: Tensor, dimension: int) -> Tensor:
    return core.concatenate(parts, dimension)


@TO_CORE.lowers("stablehlo.pad")
def pad(
    x: Tensor,
    filler: Tensor,
    *,
    edge_padding_low: tuple[int, ...],
    edge_padding_high: tuple[int, ...],
    interior_padding: tuple[int, ...],
) -> Tensor:
    return core.pad(x, filler[()], edge_padding_low, edge_padding_high, interior_padding)


@TO_CORE.lowers("stablehlo.get_dimension_size")
def get_dimension_size(x: Tensor, *, dimension: int) -> Tensor:
    size = x.shape[dimension]
    if is_symbolic(size):
        return tensor_of([size], ir.Type((), np.int32))
    return core.constant(size, np.int32)


@TO_CORE.lowers("stablehlo.optimization_barrier")
def optimization_barrier(*operands: Tensor) -> tuple[Tensor, ...]:
    return operands
