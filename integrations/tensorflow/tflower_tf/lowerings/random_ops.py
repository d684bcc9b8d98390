"""Random ops. They differ in where their stream starts, and share their distributions."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Collection

import numpy as np

from tflower_compiler import ir
from tflower_compiler.ir import Constant
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.expand import random_bits
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime import entropy
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings import distributions, rejection
from tflower_tf.lowerings.distributions import RESERVED_PER_SAMPLE, Stream
from tflower_tf.lowerings.handles import Variable
from tflower_tf.lowerings.registry import lowers
from tflower_tf.lowerings.shapes import Integers

_Sampler = Callable[..., Value]

_PHILOX, _AUTO_SELECT = 1, 3
"""TensorFlow's numbers for these two algorithms."""
_COUNTER = "/random_counter_"
_SCRAMBLING_KEY = 0x02461E29_3EC8F720
"""The fixed key with which TensorFlow's stateless ops turn a seed into a key and a counter."""

_FROM_SEED: dict[str, _Sampler] = {
    "tf.StatelessRandomBinomial": rejection.binomial,
    "tf.StatelessRandomGammaV2": rejection.gamma,
    "tf.StatelessRandomNormal": distributions.normal,
    "tf.StatelessRandomPoisson": rejection.poisson,
    "tf.StatelessRandomUniform": distributions.uniform,
    "tf.StatelessRandomUniformFullInt": distributions.full_integers,
    "tf.StatelessRandomUniformInt": distributions.integers,
    "tf.StatelessTruncatedNormal": distributions.truncated_normal,
}
_FROM_KEY: dict[str, _Sampler] = {
    "tf.StatelessRandomGammaV3": rejection.gamma,
    "tf.StatelessRandomNormalV2": distributions.normal,
    "tf.StatelessRandomUniformFullIntV2": distributions.full_integers,
    "tf.StatelessRandomUniformIntV2": distributions.integers,
    "tf.StatelessRandomUniformV2": distributions.uniform,
    "tf.StatelessTruncatedNormalV2": distributions.truncated_normal,
}
_FROM_GENERATOR: dict[str, _Sampler] = {
    "tf.StatefulStandardNormalV2": distributions.normal,
    "tf.StatefulTruncatedNormal": distributions.truncated_normal,
    "tf.StatefulUniform": distributions.uniform,
    "tf.StatefulUniformFullInt": distributions.full_integers,
    "tf.StatefulUniformInt": distributions.integers,
}
_FROM_COUNTER: dict[str, _Sampler] = {
    "tf.RandomStandardNormal": distributions.normal,
    "tf.RandomUniform": distributions.uniform,
    "tf.RandomUniformInt": distributions.integers,
    "tf.TruncatedNormal": distributions.truncated_normal,
}
_FOR_EACH_PARAMETER: dict[str, _Sampler] = {
    "tf.RandomGamma": rejection.gamma,
    "tf.RandomPoissonV2": rejection.poisson,
}
_STATEFUL = {*_FROM_COUNTER, *_FOR_EACH_PARAMETER, "tf.Multinomial", "tf.RandomShuffle"}

ir.declare_effects(*_STATEFUL, *_FROM_GENERATOR, "tf.RngReadAndSkip")


def _words(x: Value, count: int) -> list[Value]:
    if x.rank != 1 or x.size < count:
        raise InvalidModelError(f"{x.type} is no seed, key or counter of {count} numbers")
    return [hlo.take(hlo.convert(x, np.uint64), position) for position in range(count)]


def _require_philox(algorithm: int) -> None:
    if algorithm not in (_PHILOX, _AUTO_SELECT):
        raise ir.Declined("its algorithm is not Philox")


def _seeded(seed: Value) -> Stream:
    """Philox itself scrambles the seed, so that it does not matter which half varies."""
    mixed = hlo.philox(hlo.constant(_SCRAMBLING_KEY, np.uint64), _words(seed, 2))
    key, top = (
        random_bits.join_words(hlo.take(mixed, low), hlo.take(mixed, low + 1)) for low in (0, 2)
    )
    return Stream(key, [hlo.full_like(top, 0), top])


def _keyed(key: Value, counter: Value, algorithm: int) -> Stream:
    _require_philox(algorithm)
    return Stream(_words(key, 1)[0], _words(counter, 2))


@lowers("tf.StatelessRandomGetAlg")
def algorithm_of_device() -> Value:
    return hlo.constant(_PHILOX, np.int32)


@lowers("tf.StatelessRandomGetKeyCounter", "tf.StatelessRandomGetKeyCounterAlg")
def key_and_counter(seed: Value, *, op: ir.Op) -> list[Value]:
    key, counter = _seeded(seed)
    return [hlo.stack([key]), hlo.stack(counter), algorithm_of_device()][: len(op.results)]


@lowers(*_FROM_SEED)
def sample_from_seed(shape: Integers, seed: Value, *parameters: Value, op: ir.Op) -> Value:
    return _FROM_SEED[op.name](_seeded(seed), shape, op.types[0].dtype, *parameters)


@lowers(*_FROM_KEY)
def sample_from_key(
    shape: Integers, key: Value, counter: Value, algorithm: Constant[int], *rest: Value, op: ir.Op
) -> Value:
    return _FROM_KEY[op.name](_keyed(key, counter, algorithm), shape, op.types[0].dtype, *rest)


@lowers("tf.StatelessMultinomial")
def stateless_multinomial(logits: Value, count: Constant[int], seed: Value, *, op: ir.Op) -> Value:
    return distributions.categories(_seeded(seed), logits, count, op.types[0].dtype)


@lowers("tf.StatelessShuffle")
def stateless_shuffle(x: Value, key: Value, counter: Value, algorithm: Constant[int]) -> Value:
    return distributions.shuffled(_keyed(key, counter, algorithm), x)


@lowers("tf.RngReadAndSkip", "tf.RngSkip")
def read_and_skip(generator: Variable, algorithm: Constant[int], samples: Value) -> Value:
    """A generator's state is its counter, then its key."""
    _require_philox(algorithm)
    state = generator.read()
    steps = hlo.convert(hlo.reshape(samples, ()), np.uint64) * RESERVED_PER_SAMPLE
    counter = hlo.convert(hlo.stack(random_bits.advance(_words(state, 2), steps)), state.dtype)
    generator.write(hlo.dynamic_update_slice(state, counter, [0]))
    return state


@lowers(*_FROM_GENERATOR)
def sample_from_generator(
    generator: Variable, algorithm: Constant[int], shape: Integers, *parameters: Value, op: ir.Op
) -> Value:
    *counter, key = _words(read_and_skip(generator, algorithm, hlo.constant(math.prod(shape))), 3)
    return _FROM_GENERATOR[op.name](Stream(key, counter), shape, op.types[0].dtype, *parameters)


def declare_counters(
    module: ir.Module, names: Collection[str] = _STATEFUL, scope: str = ""
) -> None:
    """Gives each stateful random op a variable, which holds how far its stream has been used.

    `scope` starts their names, which keeps them apart from those of the source's other modules.
    """
    for function_name, function in ir.functions(module).items():
        ops = [op for op in ir.walk(function) if _lacks_counter(op, names)]
        for number, op in enumerate(ops):
            place = f"{scope}{function_name}/{op.node}"
            initial: np.ndarray
            if any(_seeds(op)):
                name, initial = f"{place}{_COUNTER}{number}", np.zeros((), np.uint64)
            else:
                name, initial = entropy.variable_name(place, number), entropy.ZEROS
            ir.set_attribute(op, "counter", name)
            module.body.block.insert_op_before(ir.variables.declare(name, initial), function)


def _seeds(op: ir.Op) -> tuple[int, int]:
    return op.get("seed", 0), op.get("seed2", 0)


def _lacks_counter(op: ir.Op, names: Collection[str]) -> bool:
    """In a file, an op without seeds may have the kind of counter that is for ops with seeds."""
    counter = op.get("counter")
    if isinstance(counter, str):
        return not any(_seeds(op)) and _COUNTER in counter
    return op.name in names


def continued_stream(op: ir.Op, blocks: int) -> Stream:
    """Reserves `blocks` of the op's own stream."""
    name = op.get("counter")
    if name is None:
        raise ir.Declined("it has no variable for its counter")
    if any(_seeds(op)):
        key, top = (hlo.constant(int(seed) % 2**64, np.uint64) for seed in _seeds(op))
        counter = Variable(name, key.type)
        used = counter.read()
        counter.write(used + blocks)
        return Stream(key, [used, top])
    counter = Variable(name, ir.Type.of(entropy.ZEROS))
    state = counter.read()
    counter.write(state + hlo.constant([0, blocks], np.uint64))
    key, used = _words(state, 2)
    # In exported text the variables stay zeros, so there only their names keep the streams apart.
    return Stream(key, [used, hlo.constant(zlib.crc32(name.encode()), np.uint64)])


@lowers(*_FROM_COUNTER)
def sample(shape: Integers, *parameters: Value, op: ir.Op) -> Value:
    stream = continued_stream(op, math.prod(shape) * RESERVED_PER_SAMPLE)
    return _FROM_COUNTER[op.name](stream, shape, op.types[0].dtype, *parameters)


@lowers(*_FOR_EACH_PARAMETER)
def sample_for_each(shape: Integers, parameters: Value, *, op: ir.Op) -> Value:
    whole = (*shape, *parameters.shape)
    stream = continued_stream(op, math.prod(whole) * RESERVED_PER_SAMPLE)
    return _FOR_EACH_PARAMETER[op.name](stream, whole, op.types[0].dtype, parameters)


@lowers("tf.Multinomial")
def multinomial(logits: Value, count: Constant[int], *, op: ir.Op) -> Value:
    words = 2 * 4 * math.ceil(count / 4)
    stream = continued_stream(op, math.prod(logits.shape[:1]) * words * RESERVED_PER_SAMPLE)
    return distributions.categories(stream, logits, count, op.types[0].dtype)


@lowers("tf.RandomShuffle")
def shuffle(x: Value, *, op: ir.Op) -> Value:
    swaps = max(math.prod(x.shape[:1]) - 1, 0)
    return distributions.shuffled(continued_stream(op, math.ceil(swaps / 4)), x)
