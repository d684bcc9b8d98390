"""Error functions and Bessel functions, as polynomials fitted to each type's precision."""

from __future__ import annotations

import functools
import math
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value

_Curve = Callable[[float], float]

_HIGHEST_DEGREE = 48
"""The degree at which curves are interpolated, before the terms that do not show are dropped.

A judgement: it only has to exceed the degree that float64 needs.
"""
_NOISE = 1e-15
"""The relative error of the curves below, a few roundings in float64. No fit should chase it."""
_LONGEST_CHAIN = 20
"""A longer polynomial is summed as four, which do not wait for each other.

A judgement: a processor overlaps the steps of neighbouring vectors only while they are few.
"""


@functools.cache
def _coefficients(curve: _Curve, low: float, high: float, dtype: np.dtype) -> list[float]:
    """Interpolates at Chebyshev's points, and drops the terms that `dtype` cannot show."""

    def on_unit_interval(points: np.ndarray) -> Any:
        return np.array([curve(low + (point + 1) * (high - low) / 2) for point in points])

    series = chebyshev.chebinterpolate(on_unit_interval, _HIGHEST_DEGREE)
    is_lost = abs(series) < max(float(np.finfo(dtype).eps) / 4, _NOISE) * abs(series[0])
    length = np.argmax(np.append(is_lost[:-1] & is_lost[1:], True))
    return [float(term) for term in chebyshev.cheb2poly(series[:length])[::-1]]


def _fitted(curve: _Curve, x: Value, low: float, high: float) -> Value:
    """`curve(x)`, for a curve that is smooth from `low` to `high`."""
    return _series(_coefficients(curve, low, high, x.dtype), x, low, high)


def _series(terms: list[float], x: Value, low: float, high: float) -> Value:
    unit = x * (2 / (high - low)) - (high + low) / (high - low)
    if len(terms) <= _LONGEST_CHAIN:
        return hlo.polynomial(unit, terms)
    fourth = (square := unit * unit) * square
    strands = [hlo.polynomial(fourth, terms[::-1][power::4][::-1]) for power in range(4)]
    return hlo.polynomial(unit, strands[::-1])


def _erfc_decay(x: float) -> float:
    return (math.log1p(-math.erf(x)) if x < 0.5 else math.log(math.erfc(x))) / x


@functools.cache
def _erf_terms(reach: float, degree: int) -> list[float]:
    """Fits `_erfc_decay` by least squares, as closely at each point as erf can tell there."""
    points = chebyshev.chebpts1(16 * degree)
    sizes = (points + 1) * reach / 2
    weights = np.array([x * math.erfc(x) / math.erf(x) for x in sizes]) + 1e-9
    basis = chebyshev.chebvander(points, degree) * weights[:, None]
    wanted, series = weights * [*map(_erfc_decay, sizes)], np.zeros(degree + 1)
    # A second round corrects the roundings of the first.
    for _ in range(2):
        series += np.linalg.lstsq(basis, wanted - basis @ series, rcond=1e-30)[0]
    return [float(term) for term in chebyshev.cheb2poly(series)[::-1]]


@hlo.widened
def erf(x: Value) -> Value:
    # From `reach` on it rounds to 1. A higher degree gains nothing over the roundings.
    reach, degree = (4, 7) if x.dtype == np.float32 else (6, 22)
    size = hlo.minimum(abs(x), reach)
    decay = _series(_erf_terms(reach, degree), size, 0, reach)
    magnitude = -hlo.exponential_minus_one(size * decay)
    return hlo.select(x < 0, -magnitude, magnitude)


_ERFC_KNEE = 4
"""The x that `erfc` maps to the middle of its fitted interval.

A judgement: any positive number is right, and decides only how many terms the fit needs.
"""


def _scaled_erfc(nearness: float) -> float:
    """exp(x²) erfc(x) / nearness, where nearness = knee / (x + knee)."""
    x = _ERFC_KNEE / nearness - _ERFC_KNEE
    if x < 2:
        return math.exp(x * x) * math.erfc(x) / nearness
    fraction = x
    for depth in range(200, 0, -1):
        fraction = x + depth / 2 / fraction
    return 1 / (math.sqrt(math.pi) * fraction * nearness)


@hlo.widened
def erfc(x: Value) -> Value:
    nearness = _ERFC_KNEE / (abs(x) + _ERFC_KNEE)
    # From 10.2 on a float32 result rounds to 0, whatever the polynomial gives.
    least = _ERFC_KNEE / (10.2 + _ERFC_KNEE) if x.dtype == np.float32 else 0
    tail = _fitted(_scaled_erfc, nearness, least, 1) * nearness * hlo.exponential(-(x * x))
    return hlo.select(x < 0, 2 - tail, tail)


def _central_slope(depth: float) -> float:
    """erfinv(x) / x, where depth = -log(1 - x²)."""
    x = math.sqrt(-math.expm1(-depth))
    quantile = -statistics.NormalDist().inv_cdf(math.exp(-depth) / (2 + 2 * x))
    # A Newton step restores the digits that a tail probability near 1/2 loses.
    root = quantile / math.sqrt(2)
    if x < 0.5:
        root -= (math.erf(root) - x) * math.sqrt(math.pi) / 2 * math.exp(root * root)
    return root / x


def _tail_slope(log_depth: float) -> float:
    return _central_slope(math.exp(log_depth)) * math.exp(-log_depth / 2)


def _erf_inverse(x: Value, one_minus_square: Value) -> Value:
    depth, knee = -hlo.log(one_minus_square), 4
    deepest = -math.log(np.finfo(x.dtype).tiny)
    tail = _fitted(_tail_slope, hlo.log(depth), math.log(knee), math.log(deepest)) * hlo.sqrt(depth)
    slope = hlo.select(depth < knee, _fitted(_central_slope, depth, 0, knee), tail)
    return x * hlo.select(hlo.equal(one_minus_square, 0), np.inf, slope)


@hlo.widened
def erf_inverse(x: Value) -> Value:
    return _erf_inverse(x, (1 - x) * (1 + x))


@hlo.widened
def normal_quantile(p: Value) -> Value:
    return _erf_inverse(p * 2 - 1, p * (1 - p) * 4) * math.sqrt(2)


def _bessel_integral(x: float, order: int) -> float:
    """exp(-x) I(x) / x^order for orders 0 and 1, by Poisson's integral and the midpoint rule."""
    count = 32 + int(8 * math.sqrt(x))
    angles = (np.arange(count) + 0.5) * (math.pi / count)
    return float(np.mean(np.exp(-2 * x * np.sin(angles / 2) ** 2) * np.sin(angles) ** (2 * order)))


def _scaled_bessel(order: int) -> Callable[[Value], Value]:
    knee = 8

    def near(x: float) -> float:
        return _bessel_integral(x, order) * (1 + x) ** order

    def far(inverse: float) -> float:
        return _bessel_integral(1 / inverse, order) / inverse ** (order + 0.5)

    @hlo.widened
    def bessel(x: Value) -> Value:
        size = abs(x)
        small = _fitted(near, size, 0, knee)
        large = _fitted(far, 1 / size, 0, 1 / knee) * hlo.rsqrt(size)
        if order:
            small, large = small * x / (1 + size), hlo.copy_sign(large, x)
        return hlo.select(size < knee, small, large)

    return bessel


bessel_i0e = _scaled_bessel(0)
bessel_i1e = _scaled_bessel(1)
