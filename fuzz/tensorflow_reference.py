"""Runs a program op by op on TensorFlow's kernels, and bounds each value's rounding.

Besides `tensorflow_ops`, a program has these steps:

- `input`, `constant` and `variable` make seeded arrays. Any op can read a variable.
- `branch(choice, ...)` runs one of its regions: by a boolean, or by a number.
- `loop(trips, *carried)` runs `body(counter, *carried)` for each trip. One that `stops`
  also ends when its first value has no positive element, and one that `grows` may change shapes.
- `scan(rows, *carried)` runs `body(row, *carried)`, and stacks the first results.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from fuzz import rounding
from fuzz.kinds import InvalidProgram
from fuzz.programs import Block, Step
from fuzz.rounding import Value
from fuzz.tensorflow_ops import OPS, WRITES

_GRID = 0.25
_MOST_TRIPS = 40

Resize = Callable[[int], int]


def leaf(
    shape: Sequence[int],
    dtype: str,
    seed: int = 0,
    value: Any = None,
    below: Sequence[int] | None = None,
    distinct: bool = False,
    nonzero: bool = False,
    wide: bool = False,
    unknown: Sequence[int] = (),
    call: int = 0,
    resize: Resize = int,
) -> Value:
    """Small numbers, or `wide` ones of the whole type, or indices `below` sizes on the last axis.

    Each `call` has other numbers, and `resize` gives the sizes of its `unknown` axes.
    """
    shape = [resize(size) if axis in unknown else size for axis, size in enumerate(shape)]
    random, type_ = np.random.default_rng([seed, call]), np.dtype(tf.as_dtype(dtype).as_numpy_dtype)
    numbers: Any = random.integers(0 if type_.kind == "u" else -8, 9, shape)
    if nonzero:
        numbers = np.where(numbers == 0, 3, numbers)
    if value is not None:
        numbers = np.full(shape, value)
    elif below is not None:
        rows = random.choice(math.prod(below), math.prod(shape) // len(below), not distinct)
        numbers = np.stack(np.unravel_index(rows, below), -1).reshape(shape)
    elif wide:
        numbers = random.integers(np.iinfo(type_).min, np.iinfo(type_).max, shape, type_, True)
    elif type_.kind == "b":
        numbers = numbers > 0
    elif type_.kind not in "iu":
        numbers = numbers * _GRID
    return Value(np.asarray(numbers).astype(type_), grid=_GRID if value is None else 1)


def _apply(name: str, operands: Sequence[Value], attributes: Mapping[str, Any]) -> list[Value]:
    function, rule = OPS[name]
    if name in ("conv1d", "conv2d", "conv2d_transpose", "depthwise"):
        shape = operands[1].array.shape
        channels = operands[0].array.shape[-1]
        # TensorFlow refuses these too, unless it has returned early for an empty image.
        if 0 in (shape[:2] + shape[3:] if name == "depthwise" else (*shape, channels)):
            raise InvalidProgram("a filter is empty, or has channels that the image lacks")
        if name in ("conv1d", "conv2d") and (
            channels % shape[-2] or shape[-1] % (channels // shape[-2])
        ):
            raise InvalidProgram("the groups do not divide the channels")
    if name == "einsum":
        terms = zip(attributes["equation"].partition("->")[0].split(","), operands, strict=True)
        sizes = {pair for term, x in terms if "." not in term for pair in zip(term, x.array.shape)}
        if len(sizes) > len(dict(sizes)):
            # TensorFlow takes a size of 0 for one that it has not seen yet.
            raise InvalidProgram("an axis has two sizes")

    def run(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        results = function(*map(tf.constant, arrays), **attributes)
        return [np.array(result) for result in tf.nest.flatten(results)]

    def count() -> float:
        [counts] = run([np.ones(x.array.shape, "f") if x.is_float else x.array for x in operands])
        return float(counts.max(initial=0))

    return [rounding.bounded(rule, operands, y, count) for y in run([x.array for x in operands])]


def _require_types(new: Sequence[Value], old: Sequence[Value], grows: bool = False) -> None:
    for x, y in zip(new, old, strict=True):
        if x.array.dtype != y.array.dtype or not (grows or x.array.shape == y.array.shape):
            raise InvalidProgram("a value changes its type or shape")


def _has_positive(x: Value) -> bool:
    [signs] = _apply("greater", [x, Value(np.zeros((), x.array.dtype))], {})
    return bool(signs.array.any())


class Reference:
    """`values` has the latest value of each name, and `state` that of each variable."""

    def __init__(self, state: Mapping[str, Value], call: int = 0, resize: Resize = int) -> None:
        self.values: dict[str, Value] = {}
        self.state = dict(state)
        self._call, self._resize = call, resize

    def __getitem__(self, name: str) -> Value:
        return self.state[name] if name in self.state else self.values[name]

    def run(self, block: Block, arguments: Sequence[Value] = ()) -> list[Value]:
        self.values.update(zip(block.parameters, arguments, strict=True))
        for step in block.steps:
            self.execute(step)
        return [self[name] for name in block.results]

    def execute(self, step: Step) -> None:
        results = self._results(step, [self[name] for name in step.operands])
        self.values.update(zip(step.results, results, strict=True))

    def _results(self, step: Step, operands: list[Value]) -> list[Value]:
        if step.op == "input":
            return [leaf(**step.attributes, call=self._call, resize=self._resize)]
        if step.op == "constant":
            return [leaf(**step.attributes)]
        if step.op == "variable":
            return [self.state.setdefault(step.results[0], leaf(**step.attributes))]
        if step.op in WRITES:
            old = self.state[step.operands[0]]
            [new] = _apply(WRITES[step.op][0], operands[step.op == "assign" :], {})
            _require_types([operands[1] if len(operands) == 2 else new], [old])
            self.state[step.operands[0]] = new
            return []
        if step.regions:
            return getattr(self, f"_{step.op}")(*operands, **step.regions, **step.attributes)
        return _apply(step.op, operands, step.attributes)

    def _rehearse(self, block: Block, arguments: Sequence[Value] = ()) -> list[Value]:
        """Even a region that does not run must make sense."""
        state = dict(self.state)
        results = self.run(block, arguments)
        self.state = state
        return results

    def _branch(self, choice: Value, **regions: Block) -> list[Value]:
        blocks, number = list(regions.values()), int(choice.array.reshape(()))
        taken = blocks[number if 0 <= number < len(blocks) else -1]
        for block in blocks:
            if block is not taken:
                self._rehearse(block)
        return self.run(taken)

    def _loop(
        self, trips: Value, *initial: Value, body: Block, stops: bool = False, grows: bool = False
    ) -> list[Value]:
        carried, count = list(initial), int(trips.array.reshape(()))
        if count > _MOST_TRIPS:
            raise InvalidProgram("the loop is too long")
        _require_types(self._rehearse(body, [Value(np.array(0, "i")), *carried]), carried, grows)
        for counter in range(count):
            if stops and not _has_positive(carried[0]):
                break
            carried = self.run(body, [Value(np.array(counter, "i")), *carried])
            _require_types(carried, initial, grows)
        return carried

    def _scan(self, rows: Value, *initial: Value, body: Block) -> list[Value]:
        if not 0 < len(rows.array) <= _MOST_TRIPS:
            raise InvalidProgram("the loop is empty or too long")
        outputs, carried = [], list(initial)
        for row in _apply("unstack", [rows], {}):
            output, *carried = self.run(body, [row, *carried])
            _require_types(carried, initial)
            outputs.append(output)
        return [*_apply("stack", outputs, {"axis": 0}), *carried]
