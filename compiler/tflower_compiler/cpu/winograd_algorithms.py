"""The transforms of Winograd's F(2, 3) and F(4, 3), for floats and, exactly, for integers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from tflower_compiler import expr
from tflower_compiler.core.contractions import Contraction, load_of
from tflower_compiler.expr import Expr

TAPS = 3

Line = Sequence[Expr]


def _scaled(factor: float, x: Expr, total: Expr) -> Expr:
    if abs(factor) == 1:
        return total + x if factor > 0 else total - x
    return expr.apply("fma", x, factor, total) if x.type.is_float else x * factor + total


@dataclass(frozen=True)
class Algorithm:
    """Gives some results along one axis from the values at 0, at each of ±`pairs` and at infinity.

    Whole filters need a `multiple` that clears their denominators, and the results are then that
    many times too large. `deferred` is the part of it that the value at infinity gets only when it
    is interpolated, which keeps the filters within 16 bits.
    """

    pairs: tuple[float, ...]
    multiple: int = 1
    deferred: int = 1

    @property
    def outputs(self) -> int:
        return 2 * len(self.pairs)

    @property
    def size(self) -> int:
        return self.outputs + TAPS - 1

    def evaluate(self, d: Line) -> list[Expr]:
        if len(self.pairs) == 1:
            return [d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1]]
        near, far = self.pairs

        def outer(first: int) -> Expr:
            partial = _scaled(-(near**2) - far**2, d[first + 2], d[first + 4])
            return _scaled((near * far) ** 2, d[first], partial)

        def pair(point: float, other: float) -> list[Expr]:
            even, odd = _scaled(-(other**2), d[2], d[4]), _scaled(-(other**2), d[1], d[3])
            return [_scaled(point, odd, even), _scaled(-point, odd, even)]

        return [outer(0), *pair(near, far), *pair(far, near), outer(1)]

    def interpolate(self, m: Line) -> list[Expr]:
        results = []
        for power in range(self.outputs):
            total = {0: m[0], self.outputs - 1: m[-1] * self.deferred}.get(power)
            for point, plus, minus in zip(self.pairs, m[1::2], m[2::2], strict=False):
                part, factor = plus - minus if power % 2 else plus + minus, point**power
                total = part * factor if total is None else _scaled(factor, part, total)
            assert total is not None
            results.append(total)
        return results

    def transform_filters(self, weights: np.ndarray) -> np.ndarray:
        """From float32 [3, 3, in, out] to [size * size, in, out]. 8-bit values stay exact."""
        both_ways = self._filter_matrix
        taps = weights.reshape(TAPS**2, *weights.shape[2:])
        filters = np.empty((len(both_ways), *taps.shape[1:]), np.float32)
        # For one large product BLAS would wake its threads, which then spin for a long time.
        np.matmul(both_ways, taps.swapaxes(0, 1), out=filters.swapaxes(0, 1))
        return filters

    @functools.cached_property
    def _filter_matrix(self) -> np.ndarray:
        points = [Fraction(0), *(sign * Fraction(p) for p in self.pairs for sign in (1, -1))]
        rows = [
            [p**power / math.prod(p - q for q in points if q != p) for power in range(TAPS)]
            for p in points
        ]
        line = np.array([*rows, [0, 0, Fraction(1, self.deferred)]]) * self.multiple
        return np.kron(line, line).astype(np.float32)

    @property
    def _spare_bits(self) -> int:
        """How many factors of two the square of `multiple` has."""
        return 2 * ((self.multiple & -self.multiple).bit_length() - 1)

    @property
    def largest_sum(self) -> int:
        """The largest integer result that is exact. Whatever comes before the division may wrap."""
        return expr.I32.high >> self._spare_bits

    def divided(self, total: Expr) -> Expr:
        """Takes `multiple` out again. Its odd part has an inverse modulo 2**32."""
        if self.multiple == 1:
            return total
        return total * pow(self.multiple**2 >> self._spare_bits, -1, 2**32) >> self._spare_bits


# The second one's points give about half the error of the usual 1 and 2.
FOR_FLOATS = (Algorithm((1,)), Algorithm((5 / 8, 3 / 2)))
FOR_INTEGERS = (Algorithm((1,), multiple=2), Algorithm((1, 2), multiple=24, deferred=4))


def both_ways(
    transform: Callable[[Line], list[Expr]], patch: Sequence[Line], row: Expr, column: Expr
) -> Expr:
    """One element of the transformed `patch`. Unrolling `row` and `column` shares the work."""

    def chosen(index: Expr, line: Line) -> Expr:
        value = line[-1]
        for number, item in enumerate(line[:-1]):
            value = expr.select(index.eq(number), item, value)
        return value

    return chosen(row, transform([chosen(column, transform(line)) for line in patch]))


def pixel_of(
    convolution: Contraction, batch: Line, y: Expr, x: Expr, channel: Expr, valid: Expr = expr.TRUE
) -> Expr:
    """An element of the padded image. The window of the result at (y, x) starts there."""
    left = load_of(convolution.left)
    axes = [*convolution.rows, *convolution.depth]
    values = [*batch, y, x, expr.ZERO, expr.ZERO, channel]
    position = expr.substitute(left.args[0], dict(zip(axes, values, strict=True)))
    return expr.load(left.data, left.type, position, valid)
