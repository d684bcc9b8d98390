"""What a row of a table says, and the inputs that rows share.

A table is a module of this folder whose name ends in `_cases`. Its `FAMILIES` maps each family's
name to its cases by name. A case is raced at its size `n`, and at ten times that.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from tflower_tflite.format.writer import ModelWriter

_random = np.random.default_rng()
_VOCABULARY = 20_000


class Contest(NamedTuple):
    source: Any
    """For `tflower.compile`."""
    inputs: Sequence[np.ndarray]
    peer: Callable[[], Any]
    """Calls the framework on those inputs."""


@dataclass(frozen=True)
class Case:
    n: int
    _: KW_ONLY
    tolerance: float = 1e-4
    """For floats, as a share of a result's largest value."""
    steps: int = 0
    """By how much integers may differ."""
    view: Callable[..., Any] | None = None
    """Turns results that the op does not fix, such as signs of vectors, into what it does fix."""

    def contest(self, n: int) -> Contest:
        raise NotImplementedError


@dataclass(frozen=True)
class Tf(Case):
    """A function of TensorFlow, and its inputs for a size."""

    inputs: Callable[[int], Sequence[np.ndarray]]
    function: Callable[..., Any]

    def contest(self, n: int) -> Contest:
        inputs = self.inputs(n)
        tensors = [tf.constant(x) for x in inputs]
        specs = [tf.TensorSpec.from_tensor(x) for x in tensors]
        function = tf.function(lambda *xs: self.function(*xs), specs, autograph=False)
        return Contest(function, inputs, functools.partial(function, *tensors))


@dataclass(frozen=True)
class Lite(Case):
    """Writes a TFLite model for a size, and gives its result or a list of them."""

    write: Callable[[ModelWriter, int], Any]

    def contest(self, n: int) -> Contest:
        model = ModelWriter()
        results = self.write(model, n)
        content = model.finish(*(results if isinstance(results, list) else [results]))
        litert = Interpreter(model_content=content, num_threads=1)
        litert.allocate_tensors()

        def peer() -> list[np.ndarray]:
            for index, sample in zip(model.table.inputs, model.samples, strict=True):
                litert.set_tensor(index, sample)
            litert.invoke()
            return [litert.get_tensor(index) for index in model.table.outputs]

        return Contest(content, model.samples, peer)


def reseed() -> None:
    _random.bit_generator.state = np.random.PCG64(0).state


def floats(*shape: int, low: float = -1, high: float = 1, dtype: Any = np.float32) -> np.ndarray:
    return _random.uniform(low, high, shape).astype(dtype)


def integers(*shape: int, high: int, low: int = 0, dtype: Any = np.int32) -> np.ndarray:
    return _random.integers(low, high, shape, dtype)


def side(elements: int) -> int:
    """Of a square that has about so many elements."""
    return math.isqrt(elements)


def strings(items: Sequence[bytes]) -> np.ndarray:
    return np.array(items, object)


@functools.cache
def vocabulary() -> list[bytes]:
    """Distinct words of 2 to 12 letters."""
    random = np.random.default_rng(0)
    letters = random.integers(ord("a"), ord("z") + 1, (_VOCABULARY, 12), np.uint8)
    lengths = random.integers(2, 13, _VOCABULARY)
    return list(dict.fromkeys(row[:length].tobytes() for row, length in zip(letters, lengths)))


def words(count: int) -> np.ndarray:
    """Each is an object of its own, as after reading a file, so none has a cached hash."""
    known = vocabulary()
    return strings(b" ".join(known[i] for i in integers(count, high=len(known))).split())


def sentences(count: int, length: int = 20) -> np.ndarray:
    rows = words(count * length).reshape(count, length)
    return strings([b" ".join(row).capitalize() + b"." for row in rows])
