"""Random ops. With seeds, they give the numbers that LiteRT does, call after call."""

from __future__ import annotations

import math

import numpy as np

from tflower_compiler import ir
from tflower_compiler.ir import Constant
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.expand import random_bits
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings import distributions
from tflower_tf.lowerings.random_ops import continued_stream
from tflower_tflite.general.registry import lowers

_WORDS_PER_BLOCK = 4
_DISTRIBUTIONS = {
    "tfl.random_standard_normal": distributions.normal,
    "tfl.random_uniform": distributions.uniform,
}


@lowers(*_DISTRIBUTIONS)
def sample(shape: Constant[tuple[int, ...]], *, op: ir.Op) -> Value:
    """Unlike TensorFlow, LiteRT skips no part of the stream between calls."""
    stream = continued_stream(op, -(-math.prod(shape) // _WORDS_PER_BLOCK))
    return _DISTRIBUTIONS[op.name](stream, shape, op.types[0].dtype)


@lowers("tfl.multinomial")
def multinomial(logits: Value, count: Constant[int], *, op: ir.Op) -> Value:
    words = 2 * math.ceil(count / _WORDS_PER_BLOCK) * _WORDS_PER_BLOCK
    reserved = math.prod(logits.shape[:1]) * words * distributions.RESERVED_PER_SAMPLE
    return distributions.categories(
        continued_stream(op, reserved), logits, count, op.types[0].dtype
    )


@lowers("vhlo.rng_bit_generator_v1")
def rng_bit_generator(state: Value, *, algorithm: str, op: ir.Op) -> list[Value]:
    """The state is the key, then the counter. The words come in the order of their counters."""
    output = op.types[1]
    if state.shape not in ((2,), (3,)) or not output.is_static or output.dtype.itemsize < 4:
        raise InvalidModelError(f"cannot draw {output} from the state {state.type}")
    key, counter, *rest = (hlo.take(state, position) for position in range(state.size))
    count = output.nbytes // 4
    blocks = math.ceil(count / (2 if algorithm == "THREEFRY" else _WORDS_PER_BLOCK))
    counters = counter + hlo.iota([blocks], 0, np.uint64)
    if algorithm == "THREEFRY":
        words = hlo.stack(random_bits.threefry(key, counters), 1)
    else:
        words = hlo.philox(key, [counters, rest[0] if rest else key])
    words = hlo.slice_axis(hlo.reshape(words, [words.size]), 0, 0, count)
    words = hlo.reshape(words, [*output.shape, 2] if output.dtype.itemsize == 8 else output.shape)
    return [hlo.stack([key, counter + blocks, *rest]), hlo.bitcast_convert(words, output.dtype)]
