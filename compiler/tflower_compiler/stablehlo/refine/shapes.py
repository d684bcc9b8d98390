"""The shapes of the results of each op.

The sizes that an op takes as operands mostly follow from the shapes of the inputs, and so have
folded by now. Any others end a stage.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tflower_compiler import core, ir
from tflower_compiler.ir import Constant
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.expand import shorthands
from tflower_compiler.stablehlo.hlo import Value
from tflower_compiler.stablehlo.hlo.dimensions import other_axes
from tflower_compiler.stablehlo.refine.quantized import for_region
from tflower_compiler.stablehlo.refine.table import ELEMENTWISE, Integers, refines
from tflower_compiler.stablehlo.to_core.reductions import windows_of
from tflower_runtime.errors import InvalidModelError

_SHAPED_LIKE_OPERANDS = {
    "batch_norm_grad": (0, 1, 1),
    "batch_norm_inference": (0,),
    "batch_norm_training": (0, 1, 1),
    "cholesky": (0,),
    "dynamic_update_slice": (0,),
    "map": (0,),
    "optimization_barrier": None,
    "reverse": (0,),
    "scatter": None,
    "select_and_scatter": (0,),
    "sort": None,
    "triangular_solve": (1,),
}
"""For each result, the operand whose shape it has. None stands for the operands in their order."""


def _settled(
    op: ir.Op, operands: Sequence[Value], shapes: Sequence[Sequence[int]], **attributes: Any
) -> list[ir.Value]:
    """The StableHLO op that `op` stands for, with results of these shapes."""
    name = op.name.replace("xla.", "stablehlo.").replace("dynamic_conv", "convolution")
    types = [ir.Type(shape, declared.dtype) for declared, shape in zip(op.types, shapes)]
    blocks = [
        hlo.region([ir.type_of(x).with_quantization(None) for x in block.args], core.inliner(block))
        for block in op.blocks
    ]
    attributes = ir.attributes_for(name, op.attribute_values | attributes)
    return ir.emit_many(name, operands, types, attributes, blocks)


def _sizes(shape: tuple[int, ...]) -> tuple[int, ...]:
    if any(size < 0 for size in shape):
        raise InvalidModelError(f"{list(shape)} is not a shape")
    return shape


@refines(*ELEMENTWISE)
def elementwise(*operands: Value, op: ir.Op) -> list[ir.Value]:
    """`select` and `clamp` also take scalars."""
    shapes = [x.shape for x in operands if x.rank]
    if any(shape != shapes[0] for shape in shapes):
        raise InvalidModelError(f"its operands {list(operands)} differ in shape")
    return _settled(op, operands, shapes[:1] or [()])


@refines(*_SHAPED_LIKE_OPERANDS)
def shaped_like_operands(*operands: Value, op: ir.Op) -> list[ir.Value]:
    positions = _SHAPED_LIKE_OPERANDS[op.name.removeprefix("xla.")] or range(len(op.results))
    return _settled(op, operands, [operands[position].shape for position in positions])


@refines("broadcast_in_dim", "dynamic_slice", "iota", "reshape", "rng_bit_generator")
def shaped_as_declared(*operands: Value, op: ir.Op) -> list[ir.Value]:
    if not all(type_.is_static for type_ in op.types):
        raise InvalidModelError("its results must have static shapes")
    return _settled(op, operands, [type_.shape for type_ in op.types])


@refines("constant")
def constant(*, op: ir.Op) -> Value:
    return hlo.constant(op.constant)


@refines("slice")
def slice_(x: Value, *, op: ir.Op) -> Value:
    return hlo.slice_(x, op["start_indices"], op["limit_indices"], op["strides"])


@refines("set_dimension_size")
def set_dimension_size(x: Value, size: Constant[int], *, dimension: int) -> Value:
    """What lay beyond the old size may be anything."""
    return hlo.pad_axis(x, 0, dimension, 0, size - x.shape[dimension])


refines("einsum", "unary_einsum")(shorthands.einsum)
refines("torch_index_select")(shorthands.torch_index_select)


@refines("get_dimension_size")
def get_dimension_size(x: Value, *, dimension: int) -> Value:
    return hlo.constant(x.shape[dimension], np.int32)


@refines("bitcast_convert")
def bitcast_convert(x: Value, *, op: ir.Op) -> Value:
    return hlo.bitcast_convert(x, op.types[0].dtype)


@refines("transpose")
def transpose(x: Value, *, permutation: tuple[int, ...]) -> Value:
    return hlo.transpose(x, permutation)


@refines("broadcast")
def broadcast(x: Value, *, broadcast_sizes: tuple[int, ...]) -> Value:
    return hlo.broadcast_to(x, (*broadcast_sizes, *x.shape))


@refines("concatenate")
def concatenate(*parts: Value, dimension: int) -> Value:
    return hlo.concatenate(parts, dimension)


@refines("pad")
def pad(x: Value, filler: Value, *, op: ir.Op) -> Value:
    amounts = op["edge_padding_low"], op["edge_padding_high"], op["interior_padding"]
    return hlo.pad(x, filler, *amounts)


@refines("dynamic_pad")
def dynamic_pad(
    x: Value, filler: Value, before: Integers, after: Integers, interior: Integers
) -> Value:
    return hlo.pad(x, filler, before, after, interior)


@refines("dynamic_reshape")
def dynamic_reshape(x: Value, shape: Integers) -> Value:
    return hlo.reshape(x, _sizes(shape))


@refines("dynamic_broadcast_in_dim")
def dynamic_broadcast(x: Value, shape: Integers, *, broadcast_dimensions: tuple[int, ...]) -> Value:
    return hlo.broadcast_in_dim(x, _sizes(shape), broadcast_dimensions)


@refines("dynamic_iota")
def dynamic_iota(shape: Integers, *, iota_dimension: int, op: ir.Op) -> Value:
    return hlo.iota(_sizes(shape), iota_dimension, op.types[0].dtype)


@refines("real_dynamic_slice")
def real_dynamic_slice(
    x: Value, starts: Value, limits: Value, strides: Integers, *, op: ir.Op
) -> Value:
    """JAX writes `dynamic_slice` with limits that are the starts plus the sizes."""
    _, first, last, _ = op.operands
    summed, corner = last.owner, [hlo.slice_axis(starts, 0, n, n + 1) for n in range(x.rank)]
    if op.types[0].is_static and set(strides) == {1}:
        return hlo.dynamic_slice(x, corner, op.types[0].shape)
    if isinstance(summed, ir.Op) and summed.name == "stablehlo.add" and first in summed.operands:
        [sizes] = ir.current_conversion().converted([summed.operands[summed.operands[0] is first]])
        if set(strides) == {1}:
            return hlo.dynamic_slice(x, corner, ir.require_sizes(sizes, "its size").tolist())
    bounds = (ir.require_sizes(bound, "its range").tolist() for bound in (starts, limits))
    return hlo.slice_(x, next(bounds), next(bounds), strides)


@refines("gather")
def gather(
    x: Value,
    indices: Value,
    *,
    dimension_numbers: hlo.GatherDimensions,
    slice_sizes: tuple[int, ...],
) -> Value:
    return hlo.gather(x, indices, dimension_numbers, slice_sizes)


@refines("dynamic_gather")
def dynamic_gather(
    x: Value, indices: Value, sizes: Integers, *, dimension_numbers: hlo.GatherDimensions
) -> Value:
    return hlo.gather(x, indices, dimension_numbers, _sizes(sizes))


@refines("reduce")
def reduce(*operands: Value, dimensions: tuple[int, ...], op: ir.Op) -> list[ir.Value]:
    x = operands[0]
    shape = [x.shape[axis] for axis in other_axes(x.rank, dimensions)]
    return _settled(op, for_region(operands, op), [shape] * len(op.results))


@refines("reduce_window")
def reduce_window(
    *operands: Value, window_dimensions: tuple[int, ...], op: ir.Op
) -> list[ir.Value]:
    windows = windows_of(op, window_dimensions, "window_dilations", "base_dilations")
    shape = [window.count(size) for window, size in zip(windows, operands[0].shape, strict=True)]
    return _settled(op, for_region(operands, op), [shape] * len(op.results))


@refines("dot_general")
def dot_general(
    lhs: Value, rhs: Value, *, dot_dimension_numbers: hlo.DotDimensions, op: ir.Op
) -> Value:
    return hlo.dot_general(lhs, rhs, dot_dimension_numbers, op.types[0].dtype)


@refines("dot")
def dot(lhs: Value, rhs: Value, *, op: ir.Op) -> list[ir.Value]:
    return _settled(op, [lhs, rhs], [(*lhs.shape[:-1], *rhs.shape[1:])])


@refines("convolution", "dynamic_conv")
def convolution(
    x: Value,
    kernel: Value,
    padding: Integers | None,
    *,
    dimension_numbers: hlo.ConvDimensions,
    batch_group_count: int = 1,
    op: ir.Op,
) -> list[ir.Value]:
    image = dict(zip(dimension_numbers.input, x.shape, strict=True))
    weights = dict(zip(dimension_numbers.kernel, kernel.shape, strict=True))
    spatial = [str(axis) for axis in range(x.rank - 2)]
    given = {} if padding is None else {"padding": hlo.padding_attribute(padding)}
    padded = ir.make_op(op.name, attributes=op.attribute_values | given)
    windows = windows_of(
        padded, [weights[axis] for axis in spatial], "rhs_dilation", "lhs_dilation"
    )
    sizes = {axis: window.count(image[axis]) for axis, window in zip(spatial, windows)}
    sizes |= {"b": image["b"] // batch_group_count, "f": weights["o"]}
    return _settled(op, [x, kernel], [[sizes[axis] for axis in dimension_numbers.output]], **given)


@refines("fft")
def fft(x: Value, *, fft_type: ir.Case, fft_length: tuple[int, ...]) -> Value:
    return hlo.fft(x, fft_type.value, fft_length)
