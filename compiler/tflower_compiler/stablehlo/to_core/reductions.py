"""StableHLO's reductions, products and convolutions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tflower_compiler import core, expr, ir
from tflower_compiler.core import TO_CORE, Tensor, Window
from tflower_compiler.expr import Expr
from tflower_compiler.stablehlo.hlo import COMBINERS
from tflower_compiler.stablehlo.hlo.dimensions import ConvDimensions, DotDimensions, other_axes
from tflower_runtime.errors import InvalidModelError

_ORDERED_COMBINERS = {"subtract": "sub", "divide": "div"}


def combiner_of(block: ir.Block, ordered: bool = False) -> str:
    """The one operation that a region of two scalars does. `ordered` admits those for scatters."""
    ops, results = ir.body_ops(block), list(ir.terminator(block).operands)
    if ordered and results == list(block.args[1:]):
        return core.SET
    if len(ops) == 1 and results == list(ops[0].results):
        name, operands = ops[0].name.removeprefix("stablehlo."), tuple(ops[0].operands)
        if name in COMBINERS and set(operands) == set(block.args):
            return COMBINERS[name]
        if ordered and name in _ORDERED_COMBINERS and operands == block.args:
            return _ORDERED_COMBINERS[name]
    raise ir.Declined("its region is not one plain operation")


def _merged(*parts: tuple[Sequence[int], Sequence[Expr]]) -> list[Expr]:
    """One index from several (axes, their indices)."""
    by_axis = {axis: i for axes, index in parts for axis, i in zip(axes, index, strict=True)}
    return [by_axis[axis] for axis in range(len(by_axis))]


def _with_initial(kind: str, total: Tensor, initial: Tensor) -> Tensor:
    first = initial[()]
    if first.is_const and first.data == expr.identity_of(kind, first.type):
        return total
    return core.elementwise(lambda element: expr.apply(kind, first, element), total)


@TO_CORE.lowers("stablehlo.reduce")
def reduce(*operands: Tensor, dimensions: tuple[int, ...], op: ir.Op) -> Tensor:
    kind = combiner_of(op.blocks[0])
    x, initial = operands
    kept, reduced = other_axes(x.rank, dimensions), sorted(dimensions)

    def element(*index: Expr) -> Expr:
        extents = [x.shape[axis] for axis in reduced]
        return expr.reduce(kind, extents, lambda *k: x[_merged((kept, index), (reduced, k))])

    return _with_initial(kind, core.compute([x.shape[axis] for axis in kept], element), initial)


def windows_of(op: ir.Op, sizes: Sequence[int], dilation: str, spread: str) -> list[Window]:
    """Reads the window attributes of `op`, given its names for the two dilations."""
    ones = (1,) * len(sizes)
    padding = np.array(op.get("padding", [0, 0] * len(sizes)), object).reshape(-1, 2).tolist()
    steps = [op.get(name) or ones for name in ("window_strides", dilation, spread)]
    return [
        Window(size, stride, gap, before, after, input_gap)
        for size, stride, gap, input_gap, (before, after) in zip(
            sizes, *steps, padding, strict=True
        )
    ]


@TO_CORE.lowers("stablehlo.reduce_window")
def reduce_window(*operands: Tensor, window_dimensions: tuple[int, ...], op: ir.Op) -> Tensor:
    kind = combiner_of(op.blocks[0])
    x, initial = operands
    windows = windows_of(op, window_dimensions, "window_dilations", "base_dilations")
    return _with_initial(kind, core.pool(kind, x, windows, initial[()]), initial)


def _product(a: Expr, b: Expr, result: expr.Scalar) -> Expr:
    """Half-precision products are summed in f32."""
    wide = expr.F32 if result in (expr.F16, expr.BF16) else result
    return expr.cast(a, wide) * expr.cast(b, wide)


def _narrowed(x: Tensor, result: expr.Scalar) -> Tensor:
    return x if x.scalar is result else core.elementwise(lambda e: expr.cast(e, result), x)


@TO_CORE.lowers("stablehlo.dot_general")
def dot_general(
    lhs: Tensor, rhs: Tensor, *, dot_dimension_numbers: DotDimensions, op: ir.Op
) -> Tensor:
    axes, result = dot_dimension_numbers, Tensor(op.results[0]).scalar
    left = (*axes.lhs_batching_dimensions, *axes.lhs_contracting_dimensions)
    right = (*axes.rhs_batching_dimensions, *axes.rhs_contracting_dimensions)
    if [lhs.shape[axis] for axis in left] != [rhs.shape[axis] for axis in right]:
        raise InvalidModelError(f"cannot multiply {lhs.type} by {rhs.type}")
    left_free, right_free = axes.free_axes(lhs.rank, rhs.rank)
    batch_rank = len(axes.lhs_batching_dimensions)
    extents = [lhs.shape[axis] for axis in axes.lhs_contracting_dimensions]

    def element(*index: Expr) -> Expr:
        batch, free = index[:batch_rank], index[batch_rank:]
        rows, columns = free[: len(left_free)], free[len(left_free) :]

        def term(*k: Expr) -> Expr:
            a = lhs[_merged((left, (*batch, *k)), (left_free, rows))]
            b = rhs[_merged((right, (*batch, *k)), (right_free, columns))]
            return _product(a, b, result)

        return expr.reduce(expr.CONTRACT, extents, term)

    return _narrowed(core.compute(axes.result_shape(lhs.shape, rhs.shape), element), result)


@TO_CORE.lowers("stablehlo.dot")
def dot(lhs: Tensor, rhs: Tensor, *, op: ir.Op) -> Tensor:
    axes = DotDimensions(lhs_contracting_dimensions=[lhs.rank - 1], rhs_contracting_dimensions=[0])
    return dot_general(lhs, rhs, dot_dimension_numbers=axes, op=op)


@TO_CORE.lowers("stablehlo.convolution")
def convolution(
    x: Tensor,
    kernel: Tensor,
    *,
    dimension_numbers: ConvDimensions,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    window_reversal: tuple[bool, ...] = (),
    precision_config: Sequence[ir.Case] = (),
    op: ir.Op,
) -> Tensor:
    layouts, result = dimension_numbers, Tensor(op.results[0]).scalar
    usual = ConvDimensions.channels_last(x.rank - 2)
    image = core.transpose(x, [layouts.input.index(axis) for axis in usual.input])
    order = [layouts.kernel.index(axis) for axis in usual.kernel]
    *sizes, inputs, outputs = (kernel.shape[axis] for axis in order)
    if batch_group_count > 1:
        # Groups of the batch become groups of the channels.
        batch, *spatial, channels = image.shape
        split = core.view(
            image, [batch_group_count, batch // batch_group_count, *spatial, channels]
        )
        moved = core.transpose(split, [*range(1, x.rank), 0, x.rank])
        image = core.view(moved, [*moved.shape[:-2], batch_group_count * channels])
    groups = feature_group_count * batch_group_count
    if image.shape[-1] != inputs * groups:
        raise InvalidModelError(f"cannot convolve {x.type} with {kernel.type}")
    flips = window_reversal or [False] * len(sizes)

    def product(value: Expr, taps: Sequence[Expr], channel: Expr, output: Expr) -> Expr:
        turned = [n - 1 - k if flip else k for k, n, flip in zip(taps, sizes, flips, strict=True)]
        return _product(value, kernel[_merged((order, (*turned, channel, output)))], result)

    windows = windows_of(op, sizes, "rhs_dilation", "lhs_dilation")
    is_strict = result.is_float and any(case.value == "HIGHEST" for case in precision_config)
    weights = core.Filter(outputs, product, groups, expr.DIRECT if is_strict else expr.CONTRACT)
    total = _narrowed(core.convolve(image, weights, windows, expr.const(0, x.scalar)), result)
    return core.transpose(total, [usual.output.index(axis) for axis in layouts.output])
