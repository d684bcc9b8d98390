"""StableHLO ops that combine many elements into one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tflower_compiler import expr, ir
from tflower_compiler.core import Window
from tflower_compiler.expr.sizes import any_symbolic, whole
from tflower_compiler.stablehlo.hlo.control import region
from tflower_compiler.stablehlo.hlo.dimensions import (
    ConvDimensions,
    DotDimensions,
    ScatterDimensions,
    other_axes,
)
from tflower_compiler.stablehlo.hlo.shapes import normalize_axis, reshape
from tflower_compiler.stablehlo.hlo.values import Value, broadcast_to, common_shape, emit, full
from tflower_runtime.errors import InvalidModelError

COMBINERS = {
    "add": "add",
    "multiply": "mul",
    "maximum": "max",
    "minimum": "min",
    "and": "and",
    "or": "or",
    "xor": "xor",
}
"""The StableHLO ops that reduce in any order, and their names in expressions."""


def identity(combiner: str, dtype: np.dtype) -> Value:
    """What reducing nothing gives."""
    scalar = expr.F32 if dtype.kind == "c" else expr.scalar_of(dtype)
    return full((), expr.identity_of(COMBINERS[combiner], scalar), dtype)


def _combining(
    name: str, operands: Sequence[ir.Value], shape: Sequence[int], combiner: str, **attributes: Any
) -> Value:
    dtype = operands[0].dtype

    def combine(old: Value, new: Value) -> list[Value]:
        return [new if combiner == "set" else emit(combiner, [old, new], (), dtype)]

    body = region([ir.Type((), dtype)] * 2, combine)
    types = [ir.Type(shape, dtype)]
    return Value(ir.emit_many(f"stablehlo.{name}", operands, types, attributes, [body])[0].ssa)


def reduce(
    combiner: str, x: ir.Value, axes: Sequence[int] | None = None, keep_dims: bool = False
) -> Value:
    """Combines along `axes`, or along all, with one of `COMBINERS`."""
    chosen = range(x.rank) if axes is None else {normalize_axis(axis, x.rank) for axis in axes}
    dimensions = tuple(sorted(chosen))
    if not dimensions:
        return Value(x.ssa)
    shape = [x.shape[axis] for axis in other_axes(x.rank, dimensions)]
    operands = [x, identity(combiner, x.dtype)]
    result = _combining("reduce", operands, shape, combiner, dimensions=dimensions)
    kept = [1 if axis in dimensions else size for axis, size in enumerate(x.shape)]
    return reshape(result, kept) if keep_dims else result


def _reducer(combiner: str) -> Callable[..., Value]:
    return lambda x, axes=None, keep_dims=False: reduce(combiner, x, axes, keep_dims)


reduce_sum = _reducer("add")
reduce_product = _reducer("multiply")
reduce_max = _reducer("maximum")
reduce_min = _reducer("minimum")
reduce_all = _reducer("and")
reduce_any = _reducer("or")


def padding_attribute(amounts: tuple[int, ...]) -> np.ndarray | tuple[int, ...]:
    """A pair for each axis. No array holds symbolic sizes, so those stay one flat tuple."""
    return amounts if any_symbolic(amounts) else np.array(amounts, np.int64).reshape(-1, 2)


def _padding(windows: Sequence[Window]) -> np.ndarray | tuple[int, ...]:
    return padding_attribute(tuple(n for window in windows for n in (window.before, window.after)))


def window_attributes(windows: Sequence[Window]) -> dict[str, Any]:
    return {
        "window_dimensions": tuple(whole(window.size) for window in windows),
        "window_strides": tuple(int(window.stride) for window in windows),
        "base_dilations": tuple(int(window.spread) for window in windows),
        "window_dilations": tuple(int(window.dilation) for window in windows),
        "padding": _padding(windows),
    }


def reduce_window(
    combiner: str, x: ir.Value, windows: Sequence[Window], initial: ir.Value | None = None
) -> Value:
    """Pools with one `Window` for every axis. Padding holds `initial`, or else takes no part."""
    shape = [window.count(size) for window, size in zip(windows, x.shape, strict=True)]
    operands = [x, identity(combiner, x.dtype) if initial is None else initial]
    return _combining("reduce_window", operands, shape, combiner, **window_attributes(windows))


def scatter(
    x: ir.Value,
    indices: ir.Value,
    updates: ir.Value,
    dimensions: ScatterDimensions,
    combiner: str = "set",
    unique: bool = False,
) -> Value:
    """`combiner` is `set`, `subtract`, `divide` or one of `COMBINERS`.

    Updates take effect in order. Those that fall outside `x` are dropped.
    """
    attributes = {"scatter_dimension_numbers": dimensions, "unique_indices": unique}
    return _combining("scatter", [x, indices, updates], x.shape, combiner, **attributes)


def dot_general(
    lhs: ir.Value, rhs: ir.Value, dimensions: DotDimensions, dtype: DTypeLike | None = None
) -> Value:
    """The result has the batch axes, then the free axes of `lhs`, then those of `rhs`."""
    left = (*dimensions.lhs_batching_dimensions, *dimensions.lhs_contracting_dimensions)
    right = (*dimensions.rhs_batching_dimensions, *dimensions.rhs_contracting_dimensions)
    if [lhs.shape[axis] for axis in left] != [rhs.shape[axis] for axis in right]:
        raise InvalidModelError(f"cannot multiply {lhs.type} by {rhs.type}")
    shape = dimensions.result_shape(lhs.shape, rhs.shape)
    result_dtype = lhs.dtype if dtype is None else dtype
    return emit("dot_general", [lhs, rhs], shape, result_dtype, dot_dimension_numbers=dimensions)


def matmul(
    lhs: ir.Value, rhs: ir.Value, transpose_lhs: bool = False, transpose_rhs: bool = False
) -> Value:
    """Multiplies the last two axes, and broadcasts the others."""
    if min(lhs.rank, rhs.rank) < 2:
        raise InvalidModelError(f"cannot multiply {lhs.type} by {rhs.type}")
    batch: ir.Shape = ()
    if rhs.rank > 2:
        batch = common_shape(lhs.shape[:-2], rhs.shape[:-2])
        lhs, rhs = (broadcast_to(side, (*batch, *side.shape[-2:])) for side in (lhs, rhs))
    left, right = lhs.rank - 1 - transpose_lhs, rhs.rank - 2 + transpose_rhs
    axes = range(len(batch))
    return dot_general(lhs, rhs, DotDimensions(axes, axes, [left], [right]))


def convolution(
    x: ir.Value,
    kernel: ir.Value,
    windows: Sequence[Window],
    dimensions: ConvDimensions | None = None,
    feature_groups: int = 1,
    dtype: DTypeLike | None = None,
    **attributes: Any,
) -> Value:
    """One `Window` for each spatial axis. The layouts default to channels last."""
    dimensions = dimensions or ConvDimensions.channels_last(len(windows))
    image = dict(zip(dimensions.input, x.shape, strict=False))
    weights = dict(zip(dimensions.kernel, kernel.shape, strict=False))
    if {x.rank, kernel.rank} != {len(windows) + 2} or image["f"] != weights["i"] * feature_groups:
        raise InvalidModelError(f"cannot convolve {x.type} with {kernel.type}")
    sizes = {str(n): window.count(image[str(n)]) for n, window in enumerate(windows)}
    sizes |= {"b": image["b"], "f": weights["o"]}
    return emit(
        "convolution",
        [x, kernel],
        [sizes[axis] for axis in dimensions.output],
        x.dtype if dtype is None else dtype,
        dimension_numbers=dimensions,
        window_strides=tuple(int(window.stride) for window in windows),
        padding=_padding(windows),
        lhs_dilation=tuple(int(window.spread) for window in windows),
        rhs_dilation=tuple(int(window.dilation) for window in windows),
        feature_group_count=int(feature_groups),
        batch_group_count=1,
        **attributes,
    )
