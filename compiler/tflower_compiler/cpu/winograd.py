"""Computes large float 3x3 convolutions with Winograd's F(2x2, 3x3) or F(4x4, 3x3).

Each patch of the image and each filter is evaluated at a few points, as polynomials are. There the
convolution is one matrix product for each point, with up to four times fewer multiplications, and
the results are interpolated back. An infinity in a patch makes all of that patch's results NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tflower_compiler import core, expr, ir
from tflower_compiler.core import Tensor, rewriting
from tflower_compiler.core.contractions import Contraction
from tflower_compiler.core.kernels import SCATTER, SET, Kernel, domain_of
from tflower_compiler.core.rewriting import points
from tflower_compiler.cpu.targets import VectorUnit
from tflower_compiler.expr import Expr

_TAPS = 3
_FEWEST_PRODUCTS = 20_000_000
_TRANSFORM_CYCLES = 12
"""For each vector of a patch, its trip through the cache included."""
_MEMORY_BYTES_PER_CYCLE = 6

# These points give about half the error of the usual 1 and 2.
_NEAR, _FAR = 5 / 8, 3 / 2

_Line = Sequence[Expr]


def _fma(factor: float, x: Expr, total: Expr) -> Expr:
    return expr.apply("fma", x, factor, total)


def _evaluate_two(d: _Line) -> list[Expr]:
    return [d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1]]


def _interpolate_two(m: _Line) -> list[Expr]:
    return [m[0] + m[1] + m[2], m[1] - m[2] + m[3]]


def _evaluate_four(d: _Line) -> list[Expr]:
    def outer(first: int) -> Expr:
        partial = _fma(-(_NEAR**2) - _FAR**2, d[first + 2], d[first + 4])
        return _fma((_NEAR * _FAR) ** 2, d[first], partial)

    def pair(point: float, other: float) -> list[Expr]:
        even, odd = _fma(-(other**2), d[2], d[4]), _fma(-(other**2), d[1], d[3])
        return [_fma(point, odd, even), _fma(-point, odd, even)]

    return [outer(0), *pair(_NEAR, _FAR), *pair(_FAR, _NEAR), outer(1)]


def _interpolate_four(m: _Line) -> list[Expr]:
    near_sum, near_gap, far_sum, far_gap = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return [
        m[0] + near_sum + far_sum,
        _fma(_NEAR, near_gap, _FAR * far_gap),
        _fma(_NEAR**2, near_sum, _FAR**2 * far_sum),
        _fma(_NEAR**3, near_gap, _fma(_FAR**3, far_gap, m[5])),
    ]


@dataclass(frozen=True)
class _Algorithm:
    """Gives `outputs` results along one axis, from the values at `points` and at infinity."""

    outputs: int
    points: tuple[float, ...]
    evaluate: Callable[[_Line], list[Expr]]
    interpolate: Callable[[_Line], list[Expr]]

    @property
    def size(self) -> int:
        return self.outputs + _TAPS - 1

    def transform_filters(self, weights: np.ndarray) -> np.ndarray:
        rows = [
            [p**power / math.prod(p - q for q in self.points if q != p) for power in range(_TAPS)]
            for p in self.points
        ]
        line = np.array([*rows, [0, 0, 1]])
        both_ways = np.kron(line, line).astype(weights.dtype)
        return np.tensordot(both_ways, weights.reshape(-1, *weights.shape[2:]), 1)


_ALGORITHMS = (
    _Algorithm(2, (0, 1, -1), _evaluate_two, _interpolate_two),
    _Algorithm(4, (0, _NEAR, -_NEAR, _FAR, -_FAR), _evaluate_four, _interpolate_four),
)


def _both_ways(
    transform: Callable[[_Line], list[Expr]], patch: Sequence[_Line], row: Expr, column: Expr
) -> Expr:
    """One element of the transformed `patch`. Unrolling `row` and `column` shares the work."""

    def chosen(index: Expr, line: _Line) -> Expr:
        value = line[-1]
        for number, item in enumerate(line[:-1]):
            value = expr.select(index.eq(number), item, value)
        return value

    return chosen(row, transform([chosen(column, transform(line)) for line in patch]))


def use_winograd(module: ir.Module, unit: VectorUnit) -> ir.Module:
    def rewrite(op: ir.Op, kernel: Kernel) -> ir.Value | None:
        contraction = Contraction.of(kernel)
        if contraction is None or not _is_plain_3x3(contraction):
            return None
        algorithm = min([None, *_ALGORITHMS], key=lambda way: _cycles(contraction, way, unit))
        if algorithm is None:
            return None
        # As a scatter the last step stays whole: fused into a reader, it would share nothing.
        [result] = op.types
        base = (
            ir.Value(op.operands[0])
            if op.name == SCATTER
            else core.empty(result.shape, result.dtype)
        )
        return _interpolated(contraction, algorithm, _products(contraction, algorithm)).emit(base)

    return rewriting.rewrite_kernels(module, rewrite)


def _is_plain_3x3(contraction: Contraction) -> bool:
    left, depth, rows = contraction.left, contraction.depth, contraction.rows
    if left.op != "load" or left.type is not expr.F32 or len(depth) != _TAPS or len(rows) < 2:
        return False
    strides = [expr.stride_along(left.args[0], axis) for axis in (*rows[-2:], *depth)]
    return (
        [axis.extent for axis in depth[:2]] == [_TAPS, _TAPS]
        and None not in strides
        and strides[2:] == [*strides[:2], 1]
        and not (contraction.is_depthwise or contraction.batches)
        and contraction.kernel.combine == SET
        and contraction.kernel.unique
        and contraction.kernel.size * points(depth) >= _FEWEST_PRODUCTS
        and rewriting.is_constant(contraction.right)
    )


def _patches(contraction: Contraction, algorithm: _Algorithm) -> list[int]:
    *batch, height, width = (axis.extent for axis in contraction.rows)
    return [*batch, -(-height // algorithm.outputs), -(-width // algorithm.outputs)]


def _cycles(contraction: Contraction, algorithm: _Algorithm | None, unit: VectorUnit) -> float:
    inputs, outputs = contraction.depth[-1].extent, contraction.column.extent
    taps, rows, transforms = _TAPS**2, points(contraction.rows), 0.0
    if algorithm is not None:
        taps, rows = algorithm.size**2, math.prod(_patches(contraction, algorithm))
        vectors = -(-inputs // unit.lanes) - (-outputs // unit.lanes)
        transforms = taps * rows * vectors * _TRANSFORM_CYCLES
    weights = taps * inputs * outputs
    return transforms + weights * (rows / (2 * unit.lanes) + 4 / _MEMORY_BYTES_PER_CYCLE)


def _products(contraction: Contraction, algorithm: _Algorithm) -> Tensor:
    """For each point of each patch, the product of the evaluated image and filters."""
    left, size, patches = contraction.left, algorithm.size, _patches(contraction, algorithm)
    *batch_axes, height, width = contraction.rows
    *taps, channel = contraction.depth

    def evaluated(row: Expr, column: Expr, *index: Expr) -> Expr:
        *batch, top, side, own_channel = index

        def pixel(y: Expr, x: Expr) -> Expr:
            axes = [*batch_axes, height, width, *taps, channel]
            values = [*batch, y, x, expr.ZERO, expr.ZERO, own_channel]
            position = expr.substitute(left.args[0], dict(zip(axes, values, strict=True)))
            is_inside = (y < height.extent + _TAPS - 1) & (x < width.extent + _TAPS - 1)
            return expr.select(is_inside, expr.load(left.data, left.type, position, is_inside), 0)

        y, x = top * algorithm.outputs, side * algorithm.outputs
        patch = [[pixel(y + down, x + right) for right in range(size)] for down in range(size)]
        return _both_ways(algorithm.evaluate, patch, row, column)

    image = core.compute([size, size, *patches, channel.extent], evaluated)
    image = core.view(image, [size * size, math.prod(patches), channel.extent])
    weights = rewriting.tabulate(
        contraction.right, [*contraction.depth, contraction.column]
    ).constant
    assert weights is not None
    filters = core.constant(algorithm.transform_filters(weights))

    def product(point: Expr, patch: Expr, output: Expr) -> Expr:
        return expr.reduce(
            expr.CONTRACT,
            [channel.extent],
            lambda k: image[point, patch, k] * filters[point, k, output],
        )

    outputs = contraction.column.extent
    products = core.compute([*image.shape[:2], outputs], product)
    return core.view(products, [size, size, *patches, outputs])


def _interpolated(contraction: Contraction, algorithm: _Algorithm, products: Tensor) -> Kernel:
    """The kernel with its tail, over the points of each patch."""
    step, size = algorithm.outputs, algorithm.size
    extents = (step, step, *products.shape[2:])
    row, column, *batch, top, side, output = domain_of(extents)
    *batch_axes, height, width = contraction.rows
    y, x = top * step + row, side * step + column
    is_inside = (y < height.extent) & (x < width.extent)
    axes, values = [*batch_axes, height, width, contraction.column], [*batch, y, x, output]
    marker = expr.local("sum", expr.F32)
    kernel = contraction.replaced(marker).rewritten(
        expr.substituter(dict(zip(axes, values, strict=True)))
    )
    patch = [[products[a, b, *batch, top, side, output] for b in range(size)] for a in range(size)]
    total = _both_ways(algorithm.interpolate, patch, row, column)

    def complete(node: Expr) -> Expr | None:
        if node.op == "load" and not node.variables.isdisjoint([row, column]):
            return expr.load(node.data, node.type, node.args[0], node.args[1] & is_inside)
        return total if node is marker else None

    kernel = kernel.rewritten(expr.rewriter(complete))
    return replace(kernel, extents=extents, valid=kernel.valid & is_inside)
