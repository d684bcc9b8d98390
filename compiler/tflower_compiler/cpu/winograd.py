"""Computes large 3x3 convolutions with Winograd's F(2x2, 3x3) or F(4x4, 3x3).

Each patch of the image and each filter is evaluated at a few points, as polynomials are. There the
convolution is one matrix product for each point, with up to four times fewer multiplications, and
the results are interpolated back. The rounding errors of a patch mix, so `winograd_outliers` sums
the uneven ones again, and a convolution of the kind `expr.DIRECT` is left as it is.

8-bit values become 16-bit ones on the way, and the sums are exact. That pays most where the dot
product takes 16-bit operands anyway. Arm's takes only bytes.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from tflower_compiler import core, expr, ir
from tflower_compiler.core import Tensor, rewriting, weights
from tflower_compiler.core.contractions import Contraction, load_of
from tflower_compiler.core.kernels import SCATTER, SET, Kernel, domain_of
from tflower_compiler.core.rewriting import points
from tflower_compiler.cpu.compressed_products import may_expand
from tflower_compiler.cpu.targets import VectorUnit
from tflower_compiler.cpu.winograd_algorithms import (
    FOR_FLOATS,
    FOR_INTEGERS,
    TAPS,
    Algorithm,
    both_ways,
    pixel_of,
)
from tflower_compiler.cpu.winograd_outliers import block_energies, direct_sums
from tflower_compiler.expr import F32, I16, I32, Expr
from tflower_compiler.expr.sizes import hint, is_at_most

_FEWEST_PRODUCTS = 20_000_000
"""A convolution with fewer multiplications stays direct.

A judgement: it takes under a millisecond, and the transforms' kernels are slow to compile.
"""
_GROWTH_OF_IMAGES = 4
"""An image of symbolic size counts so many times. A judgement: the larger calls take the time."""
_LARGEST_FLOAT_TAP = 2.0**120
"""Transformed filters are then finite: float32 ends at 2^128, and the gain is under 2^8."""
_TRANSFORM_CYCLES = 8
"""To transform one vector of a patch, with its trip through the cache. Measured on a Zen 5."""
_MEMORY_BYTES_PER_CYCLE = 6
"""How fast one core reads weights from main memory. An estimate: 18 GB a second at 3 GHz."""


def use_winograd(module: ir.Module, unit: VectorUnit) -> ir.Module:
    def rewrite(op: ir.Op, kernel: Kernel) -> ir.Value | None:
        contraction = Contraction.of(kernel)
        if contraction is None or contraction.node.data == expr.DIRECT:
            return None
        if not _is_plain_3x3(contraction) or not may_expand(contraction, unit):
            return None
        ways = [None, *_algorithms(contraction, unit)]
        ways.sort(key=lambda way: _cycles(contraction, way, unit))
        if unit.trial is not None:
            patch = unit.trial.patch
            ways.sort(key=lambda way: patch != (way.outputs if way else 1))
        for algorithm in ways:
            if algorithm is None:
                break
            taps = _taps(contraction)
            if (filters := _filters(contraction, algorithm, taps)) is None:
                continue
            # As a scatter the last step stays whole: fused into a reader, it would share nothing.
            [result] = op.types
            base = (
                ir.Value(op.operands[0])
                if op.name == SCATTER
                else core.empty(result.shape, result.dtype)
            )
            if contraction.node.type is I32:
                return _convolved(contraction, algorithm, filters).emit(base)
            # This comes first, while the image is still in the cache.
            energies = block_energies(contraction, weights.measured(taps, _largest_by_input))
            done = _convolved(contraction, algorithm, filters).emit(base)
            return direct_sums(contraction, energies).emit(done)
        return None

    return rewriting.rewrite_kernels(module, rewrite)


def _algorithms(contraction: Contraction, unit: VectorUnit) -> tuple[Algorithm, ...]:
    (left, _), load = contraction.left_and_offset, load_of(contraction.left)
    if left is load and load.type is F32:
        return FOR_FLOATS if contraction.kernel.valid is expr.TRUE else ()
    is_bytes = load.type in (expr.I8, expr.U8) and left is expr.cast(load, I32)
    return FOR_INTEGERS if is_bytes and unit.dot != "dot_s8" else ()


def _taps(contraction: Contraction) -> Tensor:
    """The weights as float32 [3, 3, in, out]."""
    axes = [*contraction.depth, contraction.column]
    return rewriting.tabulate(expr.cast(contraction.right, F32), axes)


def _filters(contraction: Contraction, algorithm: Algorithm, taps: Tensor) -> Tensor | None:
    """The transformed `taps`, or None if they or their sums would overflow."""
    if contraction.node.type is F32:
        fits = weights.measured(taps, _largest_by_input).max() < _LARGEST_FLOAT_TAP
    else:
        fits = weights.measured(taps, _is_exact, algorithm, load_of(contraction.left).type)
    type_ = ir.Type((algorithm.size**2, *taps.shape[2:]), _operand_type(contraction).dtype)
    transform = algorithm.transform_filters
    return weights.transformed(taps, repr(algorithm), transform, type_) if fits else None


def _largest_by_input(taps: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(taps).max(axis=(0, 1, 3)))


def _is_exact(taps: np.ndarray, algorithm: Algorithm, pixels: expr.Scalar) -> bool:
    """Whether the filters fit 16 bits, and their sums over `pixels` 32."""
    heaviest = np.abs(taps).sum(axis=(0, 1, 2), dtype=np.float64).max()
    if heaviest * max(-pixels.low, pixels.high) > algorithm.largest_sum:
        return False
    return bool(np.abs(algorithm.transform_filters(taps)).max() <= I16.high)


def _is_plain_3x3(contraction: Contraction) -> bool:
    # A depthwise one that is packed already has several loads on its left.
    if contraction.is_depthwise or contraction.batches:
        return False
    left, depth, rows = load_of(contraction.left), contraction.depth, contraction.rows
    if left.args[1] is not expr.TRUE or len(depth) != TAPS or len(rows) < 2:
        return False
    margin = _GROWTH_OF_IMAGES if any(axis.is_sized for axis in rows[-2:]) else 1
    strides = [expr.stride_along(left.args[0], axis) for axis in (*rows[-2:], *depth)]
    return (
        [axis.extent for axis in depth[:2]] == [TAPS, TAPS]
        and None not in strides
        and strides[2:] == [*strides[:2], 1]
        and contraction.kernel.combine == SET
        and contraction.kernel.unique
        and rewriting.is_constant(contraction.right)
        and not contraction.right.is_sized
        and all(is_at_most(1, axis.extent) for axis in rows[-2:])
        and hint(contraction.kernel.size * points(depth)) * margin >= _FEWEST_PRODUCTS
    )


def _patches(contraction: Contraction, algorithm: Algorithm) -> list[int]:
    *batch, height, width = (axis.extent for axis in contraction.rows)
    return [*batch, -(-height // algorithm.outputs), -(-width // algorithm.outputs)]


def _cycles(contraction: Contraction, algorithm: Algorithm | None, unit: VectorUnit) -> float:
    inputs, outputs = contraction.depth[-1].extent, contraction.column.extent
    taps, rows, transforms = TAPS**2, hint(points(contraction.rows)), 0.0
    size, per_cycle = _operand_type(contraction).size, 2 * unit.lanes
    if contraction.node.type is I32 and unit.dot_accumulates:
        size = size if algorithm else 1
        per_cycle *= I32.size // size
    if algorithm is not None:
        taps, rows = algorithm.size**2, hint(math.prod(_patches(contraction, algorithm)))
        vectors = -(-inputs * size // unit.bytes) - (-outputs // unit.lanes)
        transforms = taps * rows * vectors * _TRANSFORM_CYCLES
    # The next panel of weights is prefetched during the arithmetic on this one.
    per_weight = max(rows / per_cycle, size / _MEMORY_BYTES_PER_CYCLE)
    return transforms + taps * inputs * outputs * per_weight


def _operand_type(contraction: Contraction) -> expr.Scalar:
    return F32 if contraction.node.type is F32 else I16


def _products(contraction: Contraction, algorithm: Algorithm, filters: Tensor) -> Tensor:
    """For each point of each patch, the product of the evaluated image and filters."""
    size = algorithm.size
    patches, total = _patches(contraction, algorithm), contraction.node.type
    *_, height, width = contraction.rows
    channel = contraction.depth[-1]

    def evaluated(row: Expr, column: Expr, *index: Expr) -> Expr:
        *batch, top, side, own_channel = index

        def pixel(y: Expr, x: Expr) -> Expr:
            is_inside = (y < height.extent + TAPS - 1) & (x < width.extent + TAPS - 1)
            if height.is_sized or width.is_sized:
                # Inside their ranges, these need no division when padding is fused in.
                y, x = (
                    expr.minimum(at, n.extent + TAPS - 2) for at, n in ((y, height), (x, width))
                )
                value = pixel_of(contraction, batch, y, x, own_channel)
            else:
                value = pixel_of(contraction, batch, y, x, own_channel, is_inside)
            return expr.select(is_inside, expr.cast(value, _operand_type(contraction)), 0)

        y, x = top * algorithm.outputs, side * algorithm.outputs
        patch = [[pixel(y + down, x + right) for right in range(size)] for down in range(size)]
        return both_ways(algorithm.evaluate, patch, row, column)

    image = core.compute([size, size, *patches, channel.extent], evaluated)
    image = core.view(image, [size * size, math.prod(patches), channel.extent])

    def product(point: Expr, patch: Expr, output: Expr) -> Expr:
        return expr.reduce(
            expr.CONTRACT,
            [channel.extent],
            lambda k: (
                expr.cast(image[point, patch, k], total)
                * expr.cast(filters[point, k, output], total)
            ),
        )

    outputs = contraction.column.extent
    products = core.compute([*image.shape[:2], outputs], product)
    return core.view(products, [size, size, *patches, outputs])


def _convolved(contraction: Contraction, algorithm: Algorithm, filters: Tensor) -> Kernel:
    """The kernel with its tail, as an interpolation of the products of each patch."""
    products = _products(contraction, algorithm, filters)
    step, size = algorithm.outputs, algorithm.size
    extents = (step, step, *products.shape[2:])
    row, column, *batch, top, side, output = domain_of(extents)
    *batch_axes, height, width = contraction.rows
    y, x = top * step + row, side * step + column
    is_inside = (y < height.extent) & (x < width.extent)
    axes, values = [*batch_axes, height, width, contraction.column], [*batch, y, x, output]
    marker = expr.local("sum", contraction.node.type)
    offset = contraction.left_and_offset[1]
    kernel = contraction.replaced(
        marker + contraction.offset_sum(offset) if offset else marker
    ).rewritten(expr.substituter(dict(zip(axes, values, strict=True))))
    patch = [[products[a, b, *batch, top, side, output] for b in range(size)] for a in range(size)]
    total = algorithm.divided(both_ways(algorithm.interpolate, patch, row, column))

    def complete(node: Expr) -> Expr | None:
        if node.op == "load" and not node.variables.isdisjoint([row, column]):
            return expr.load(node.data, node.type, node.args[0], node.args[1] & is_inside)
        return total if node is marker else None

    kernel = kernel.rewritten(expr.rewriter(complete))
    return replace(kernel, extents=extents, valid=kernel.valid & is_inside)
