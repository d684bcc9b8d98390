"""The counter-based generators of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3"."""

from __future__ import annotations

import math
from collections.abc import Sequence

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.expand.table import expands
from tflower_compiler.stablehlo.hlo import Value, routines

_THREEFRY_PARITY = 0x1BD11BDA
_THREEFRY_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
"""These and the parity define Threefry2x32, from Salmon et al., 2011."""


def split_words(x: Value) -> list[Value]:
    """The low and the high uint32 of a uint64."""
    return [hlo.convert(word, np.uint32) for word in (x, hlo.shift_right_logical(x, 32))]


def join_words(low: Value, high: Value) -> Value:
    return hlo.convert(low, np.uint64) | hlo.shift_left(hlo.convert(high, np.uint64), 32)


def advance(counter: Sequence[Value], steps: hlo.Operand) -> list[Value]:
    """Adds to a 128-bit counter, held as its low and its high uint64."""
    low = counter[0] + steps
    return [low, counter[1] + hlo.convert(low < counter[0], np.uint64)]


@expands(routines.PHILOX)
def philox(key: Value, *counter: Value) -> Value:
    keys = split_words(key)

    def mix(number: Value, *words: Value) -> list[Value]:
        # IREE cannot compile a `convert` from a loop's counter to an unsigned type.
        rounds = hlo.bitcast_convert(number, np.uint32)
        mixed = []
        for half, source in enumerate((2, 0)):
            multiplier = routines.PHILOX_MULTIPLIERS[source // 2]
            low, high = split_words(hlo.convert(words[source], np.uint64) * multiplier)
            round_key = keys[half] + rounds * routines.PHILOX_KEY_STEPS[half]
            mixed += [high ^ words[2 * half + 1] ^ round_key, low]
        return mixed

    words = [*split_words(counter[0]), *split_words(counter[1])]
    return hlo.stack(hlo.for_loop(routines.PHILOX_ROUNDS, words, mix), -1)


def threefry(key: Value, counter: Value) -> list[Value]:
    """Threefry2x32-20 of each uint64 counter: two uint32."""
    keys = split_words(key)
    keys.append(keys[0] ^ keys[1] ^ _THREEFRY_PARITY)
    x, y = (word + part for word, part in zip(split_words(counter), keys, strict=False))
    for group in range(1, 6):
        for turn in _THREEFRY_ROTATIONS[(group - 1) % 2]:
            x += y
            y = x ^ (hlo.shift_left(y, turn) | hlo.shift_right_logical(y, 32 - turn))
        x, y = x + keys[group % 3], y + (keys[(group + 1) % 3] + group)
    return [x, y]


def _blocks_for(count: int, is_wide: bool) -> int:
    return -(-count // (2 if is_wide else 4))


def philox_bits(key: Value, counter: Sequence[Value], count: int, is_wide: bool) -> Value:
    """The first `count` uint32, or uint64 if `is_wide`, of the stream that starts at `counter`."""
    blocks = _blocks_for(count, is_wide)
    words = hlo.philox(key, advance(counter, hlo.iota([blocks], 0, np.uint64)))
    if is_wide:
        words = join_words(*(hlo.slice_axis(words, 1, first, 4, 2) for first in (0, 1)))
    return hlo.slice_axis(hlo.reshape(words, [words.size]), 0, 0, count)


def _threefry_bits(key: Value, counter: Value, shape: ir.Shape, is_wide: bool) -> tuple[Value, int]:
    """The bits, and how many counters they took. As in XLA, one axis holds each counter's pair."""
    sizes = list(shape or [1])
    if is_wide:
        count = math.prod(sizes)
        return join_words(*threefry(key, counter + hlo.iota([count], 0, np.uint64))), count
    # Unlike `==`, an order is guarded if the size is symbolic.
    even_axes = [axis for axis, size in enumerate(sizes) if size % 2 < 1]
    axis = even_axes[0] if even_axes else max(range(len(sizes)), key=sizes.__getitem__)
    outer, length, inner = math.prod(sizes[:axis]), sizes[axis], math.prod(sizes[axis + 1 :])
    pairs = (length + 1) // 2
    count = outer * pairs * inner
    words = threefry(key, counter + hlo.iota([count], 0, np.uint64))
    paired = hlo.stack([hlo.reshape(word, [outer, pairs, inner]) for word in words], 2)
    return hlo.slice_axis(hlo.reshape(paired, [outer, 2 * pairs, inner]), 1, 0, length), count


def _evens_and_odds(x: Value) -> list[Value]:
    return [hlo.slice_axis(x, -1, first, x.shape[-1], 2) for first in (0, 1)]


def unit_floats(words: Value, dtype: DTypeLike) -> Value:
    """Words as the mantissas of numbers in [0, 1). A float64 takes two, the high one first."""
    dtype = np.dtype(dtype)
    if dtype == np.float64:
        words = join_words(*reversed(_evens_and_odds(words)))
    raw = f"u{dtype.itemsize}"
    mantissas = hlo.convert(words, raw) & (1 << ml_dtypes.finfo(dtype).nmant) - 1
    return hlo.bitcast_convert(mantissas | np.ones((), dtype).view(raw), dtype) - 1


def normal_floats(words: Value, dtype: DTypeLike) -> Value:
    """Box and Muller's transform of each pair of `unit_floats`."""
    uniforms = unit_floats(words, np.float64 if dtype == np.float64 else np.float32)
    closeness, turns = _evens_and_odds(uniforms)
    radius = hlo.sqrt(hlo.log(hlo.maximum(closeness, 1e-7)) * -2)
    angle = turns * (2 * math.pi)
    pairs = hlo.stack([hlo.sine(angle) * radius, hlo.cosine(angle) * radius], -1)
    return hlo.reshape(pairs, uniforms.shape)


@expands("rng_bit_generator")
def rng_bit_generator(state: Value, *, rng_algorithm: ir.Case, op: ir.Op) -> list[Value]:
    """The state is the key, then the counter. A short Philox counter has the key as its top.

    Four words of 32 bits are as IREE reads them: the key's low one comes first, the counter's last.
    """
    output = op.types[1]
    is_wide = output.dtype.itemsize == 8
    is_paired = state.dtype.itemsize == 4 and state.size == 4
    words = hlo.convert(state, np.uint32 if is_paired else np.uint64)
    if is_paired:
        words = join_words(hlo.take(words, [0, 3]), hlo.take(words, [1, 2]))
    key, *counter = (hlo.take(words, n) for n in range(words.size))
    if rng_algorithm.value == "THREE_FRY":
        bits, used = _threefry_bits(key, counter[0], output.shape, is_wide)
        following = [counter[0] + used, *counter[1:]]
    else:
        whole = [*counter, key][:2]
        bits = philox_bits(key, whole, output.size, is_wide)
        following = advance(whole, _blocks_for(output.size, is_wide))[: len(counter)]
    bits = hlo.convert(hlo.reshape(bits, output.shape), f"u{output.dtype.itemsize}")
    words = hlo.stack([key, *following])
    if is_paired:
        words = hlo.take(hlo.concatenate(split_words(words), 0), [0, 2, 3, 1])
    return [hlo.convert(words, state.dtype), hlo.bitcast_convert(bits, output.dtype)]
