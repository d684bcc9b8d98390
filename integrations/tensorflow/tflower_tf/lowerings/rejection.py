"""Gamma, Poisson and binomial samples, for which each element draws until it accepts."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.chlo.gamma import log_gamma
from tflower_compiler.stablehlo.expand.random_bits import normal_floats, unit_floats
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.distributions import RESERVED_PER_SAMPLE, Stream

_RESERVED_FOR_INVERSION = 42
"""How many blocks TensorFlow keeps for a binomial sample with a small mean."""

_Transform = Callable[[Value, np.dtype], Value]


def _sample_numbers(shape: Sequence[int], parameters: int) -> Value:
    """Each element's turn in TensorFlow, which draws all samples for one parameter together."""
    grid = [math.prod(shape) // max(parameters, 1), parameters]
    return hlo.reshape(hlo.iota(grid, 1, np.uint64) * grid[0] + hlo.iota(grid, 0, np.uint64), shape)


class _Draws:
    """What each element has drawn, as the values that a loop carries.

    As in TensorFlow, each kind of sample takes a whole block from the element's stretch of the
    stream when it has run out, and uses that block back to front.
    """

    def __init__(self, stream: Stream, dtype: np.dtype, state: Sequence[Value]) -> None:
        self._stream, self._dtype, self.state = stream, dtype, list(state)

    @staticmethod
    def initial_state(shape: Sequence[int], parameters: int, kinds: int) -> list[Value]:
        """The next free block, then for each kind the block in use and how much of it is used."""
        start = _sample_numbers(shape, parameters) * RESERVED_PER_SAMPLE
        return [start, *[start, hlo.full(shape, 0, np.int32)] * kinds]

    def take(self, kind: int, transform: _Transform, is_wanted: Value) -> Value:
        """The next sample. Elements that do not want it will get it again."""
        free, (block, used) = self.state[0], self.state[2 * kind + 1 : 2 * kind + 3]
        is_spent = hlo.equal(used, 0)
        block = hlo.select(is_spent, free, block)
        samples = transform(self._stream.blocks(block), self._dtype)
        size = samples.shape[-1]
        self.state[0] = free + hlo.convert(is_spent & is_wanted, np.uint64)
        following = hlo.remainder(used + hlo.convert(is_wanted, np.int32), size)
        self.state[2 * kind + 1 : 2 * kind + 3] = block, following
        return hlo.take_in_rows(samples, size - 1 - used)


def _until_accepted(
    is_open: Value, carried: Sequence[Value], attempt: hlo.Body
) -> tuple[Value, ...]:
    """`attempt(is_open, *carried)` gives where to try again, then the new values to carry."""
    loop = hlo.while_loop([is_open, *carried], lambda mask, *_: hlo.reduce_any(mask), attempt)
    return tuple(loop[1:])


def _spread(parameters: Value, shape: Sequence[int], dtype: np.dtype) -> Value:
    if tuple(shape[len(shape) - parameters.rank :]) != parameters.shape:
        raise InvalidModelError(f"the shape {tuple(shape)} does not end with {parameters.shape}")
    return hlo.broadcast_to(hlo.convert(parameters, dtype), shape)


def gamma(stream: Stream, shape: Sequence[int], dtype: np.dtype, alphas: Value) -> Value:
    """Marsaglia and Tsang's method. An alpha below 1 is raised by 1, and the sample scaled back."""
    wide, normal, uniform = np.dtype(np.float64), 0, 1
    alpha = _spread(alphas, shape, wide)
    scale = hlo.select(alpha < 1, alpha + 2 / 3, alpha - 1 / 3)
    is_exponential = abs(alpha - 1) < np.finfo(wide).eps

    def attempt(is_open: Value, sample: Value, *state: Value) -> list[Value]:
        draws = _Draws(stream, wide, state)
        x = draws.take(normal, normal_floats, is_open)
        root = 1 + x / (3 * hlo.sqrt(scale))
        cube = root * root * root
        u = draws.take(uniform, unit_floats, is_open & (root > 0))
        accepts = (root > 0) & (hlo.log(u) < x * x * 0.5 + scale * (1 - cube + hlo.log(cube)))
        return [is_open & ~accepts, hlo.select(is_open, scale * cube, sample), *draws.state]

    is_open = ~is_exponential & (scale > 0) & hlo.is_finite(scale)
    initial = [hlo.select(scale > 0, scale, np.nan), *_Draws.initial_state(shape, alphas.size, 2)]
    sample, *state = _until_accepted(is_open, initial, attempt)
    u = _Draws(stream, wide, state).take(uniform, unit_floats, is_open)
    sample = hlo.select(alpha < 1, sample * hlo.power(u, 1 / alpha), sample)
    return hlo.convert(hlo.select(is_exponential, -hlo.log(1 - u), sample), dtype)


def _pair(stream: Stream, blocks: Value) -> list[Value]:
    """The two uniform float64 of each block, in the order in which TensorFlow uses them."""
    both = unit_floats(stream.blocks(blocks), np.float64)
    return [hlo.take(both, number, -1) for number in (1, 0)]


def _by_waiting(
    stream: Stream,
    blocks: Value,
    is_open: Value,
    start: Value,
    advance: Callable[[Value, Value], tuple[Value, Value]],
) -> Value:
    """Counts all draws but the last. `advance(total, u)` gives a total, and whether it ends."""

    def attempt(is_open: Value, count: Value, total: Value, round_: Value) -> list[Value]:
        for u in _pair(stream, blocks + round_):
            total, ends = advance(total, u)
            is_open &= ~ends
            count += hlo.convert(is_open, np.int32)
        return [is_open, count, total, round_ + 1]

    initial = [hlo.full(start.shape, 0, np.int32), start, hlo.constant(0, np.uint64)]
    return hlo.convert(_until_accepted(is_open, initial, attempt)[0], start.dtype)


def _by_rejection(
    stream: Stream,
    blocks: Value,
    is_open: Value,
    others: Value,
    propose: Callable[[Value, Value], tuple[Value, Value]],
) -> Value:
    """`others`, but where `is_open` the first sample that `propose(u, v)` gives and accepts."""

    def attempt(is_open: Value, sample: Value, round_: Value) -> list[Value]:
        proposed, accepts = propose(*_pair(stream, blocks + round_))
        return [is_open & ~accepts, hlo.select(is_open, proposed, sample), round_ + 1]

    return _until_accepted(is_open, [others, hlo.constant(0, np.uint64)], attempt)[0]


def poisson(stream: Stream, shape: Sequence[int], dtype: np.dtype, rates: Value) -> Value:
    """Knuth's product of uniforms for a rate below 10, else Hörmann's transformed rejection."""
    rate = _spread(rates, shape, np.dtype(np.float64))
    is_small, bar = rate < 10, hlo.exponential(-rate)
    b = 0.931 + 2.53 * hlo.sqrt(rate)
    a = -0.059 + 0.02483 * b

    def multiply(product: Value, u: Value) -> tuple[Value, Value]:
        product *= u
        return product, product <= bar

    def propose(u: Value, v: Value) -> tuple[Value, Value]:
        margin = 0.5 - abs(u - 0.5)
        k = hlo.floor((2 * a / margin + b) * (u - 0.5) + rate + 0.43)
        is_squeezed = (margin >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2))
        is_hopeless = (k < 0) | ((margin < 0.013) & (v > margin))
        height = hlo.log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b))
        is_under = height <= k * hlo.log(rate) - rate - log_gamma(k + 1)
        return k, is_squeezed | (~is_hopeless & is_under)

    blocks = _sample_numbers(shape, rates.size) * RESERVED_PER_SAMPLE
    count = _by_waiting(stream, blocks, is_small, hlo.full_like(rate, 1), multiply)
    count, is_large = hlo.select(is_small, count, rate), ~is_small & hlo.is_finite(rate)
    return hlo.convert(_by_rejection(stream, blocks, is_large, count, propose), dtype)


def binomial(
    stream: Stream, shape: Sequence[int], dtype: np.dtype, counts: Value, chances: Value
) -> Value:
    """Adds up waiting times for a mean below 10, else takes Hörmann's transformed rejection."""
    wide = np.dtype(np.float64)
    counts, chances = hlo.broadcast_all(counts, chances)
    rarer = hlo.minimum(chances, 1 - chances)
    n, p = _spread(counts, shape, wide), _spread(rarer, shape, wide)
    is_small = _spread(counts * rarer, shape, wide) < 10
    deviation = hlo.sqrt(n * p * (1 - p))
    b = 1.15 + 2.53 * deviation
    a = -0.0873 + 0.0248 * b + 0.01 * p

    def log_weight(k: Value) -> Value:
        return k * hlo.log(p / (1 - p)) - log_gamma(k + 1) - log_gamma(n - k + 1)

    at_mode, log_miss = log_weight(hlo.floor((n + 1) * p)), hlo.log_plus_one(-p)

    def wait(waited: Value, u: Value) -> tuple[Value, Value]:
        waited += hlo.ceil(hlo.log(u) / log_miss)
        return waited, waited > n

    def propose(u: Value, v: Value) -> tuple[Value, Value]:
        margin = 0.5 - abs(u - 0.5)
        k = hlo.floor((2 * a / margin + b) * (u - 0.5) + (n * p + 0.5))
        height = hlo.log(v * (2.83 + 5.1 / b) * deviation / (a / (margin * margin) + b))
        is_under = (k >= 0) & (k <= n) & (height <= log_weight(k) - at_mode)
        return k, is_under | ((margin >= 0.07) & (v <= 0.92 - 4.2 / b))

    numbers, is_open = _sample_numbers(shape, counts.size), (n > 0) & (p > 0) & hlo.is_finite(n)
    blocks = numbers * _RESERVED_FOR_INVERSION
    sample = _by_waiting(stream, blocks, is_open & is_small, hlo.full_like(n, 0), wait)
    sample, blocks = hlo.select(hlo.is_finite(n * p), sample, np.nan), numbers * RESERVED_PER_SAMPLE
    sample = _by_rejection(stream, blocks, is_open & ~is_small, sample, propose)
    is_mirrored = (_spread(chances, shape, wide) > 0.5) & (n > 0)
    return hlo.convert(hlo.select(is_mirrored, n - sample, sample), dtype)
