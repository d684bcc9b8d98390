"""A TensorFlow program while it is drawn. Each step runs at once, so only valid ones stay."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from fuzz.kinds import InvalidProgram
from fuzz.programs import Block, Step
from fuzz.rounding import Value
from fuzz.tensorflow_reference import Reference

REFUSALS = (InvalidProgram, tf.errors.OpError, ValueError, TypeError, IndexError, ZeroDivisionError)
"""How the reference, or a choice among nothing, says that a step does not fit its operands."""

_SIZES = [
    0, *[1, 2, 3] * 6, *[4, 5, 6, 7, 8] * 3, 9, 12, 15, 16, 16, 17, 24, 31, 32, 33, 64, 67, 130,
]  # fmt: skip
_HIGHEST_RANK = 5


class Name(NamedTuple):
    """A value of the program, with its type in the first call."""

    text: str
    shape: list[int]
    dtype: str

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype


class Draft:
    """New tensors have up to `room` elements. Inputs leave axes of the `unknown` size open."""

    def __init__(self, chance: random.Random, room: int, unknown: int | None) -> None:
        self.chance, self.room, self._unknown = chance, room, unknown
        self.reference = Reference({})
        self.visible: list[Name] = []
        self.variables: list[Name] = []
        self.depth = 0
        self._sources: list[Step] = []
        self._steps: list[Step] = []
        self._numbers = itertools.count()

    def maybe(self, probability: float = 0.5) -> bool:
        return self.chance.random() < probability

    def one_of(self, *choices: Any) -> Any:
        return self.chance.choice(choices)

    def size(self) -> int:
        return self.chance.choice(_SIZES)

    def shape(self, rank: int) -> list[int]:
        shapes = ([self.size() for _ in range(rank)] for _ in range(12))
        fitting = (shape for shape in shapes if math.prod(n or 1 for n in shape) <= self.room)
        return next(fitting, [self.one_of(1, 2, 3) for _ in range(rank)])

    def pick(self, fits: Callable[[Name], bool] = lambda x: True) -> Name:
        """A value in scope, most often a recent one."""
        names = [x for x in self.visible if fits(x)]
        return names[-1] if self.maybe(0.6) else self.chance.choice(names)

    def leaf(self, shape: Sequence[int], dtype: str, op: str | None = None, **options: Any) -> Name:
        """An input or a constant, unless `op` says which. Later steps do not start from it."""
        if math.prod(shape) > 8 * self.room:
            raise InvalidProgram("too large")
        op = op or self.one_of("input", "constant")
        attributes = {"shape": list(shape), "dtype": dtype, **options}
        if "value" not in options:
            attributes["seed"] = self.chance.randrange(1000)
        if op == "input" and self._unknown in shape:
            attributes["unknown"] = [axis for axis, n in enumerate(shape) if n == self._unknown]
        step = Step((f"{op[0]}{next(self._numbers)}",), op, (), attributes)
        self.reference.execute(step)
        (self._steps if op == "constant" else self._sources).append(step)
        return self._name(step.results[0])

    def operand(self, shape: Sequence[int], dtype: str) -> Name:
        """A value of this type: one that there is, one made from another, or a new one."""
        same = [x for x in self.visible if (x.shape, x.dtype) == (list(shape), dtype)]
        if same and self.maybe(0.6):
            return self.chance.choice(same)
        if self.maybe(0.15):
            return self.fitted(self.chance.choice(self.visible), shape, dtype)
        return self.leaf(shape, dtype)

    def fitted(self, x: Name, shape: Sequence[int], dtype: str) -> Name:
        if x.dtype != dtype:
            x = self.emit("cast", x, dtype=dtype)
        return x if x.shape == list(shape) else self.emit("refill", x, shape=list(shape))

    def emit(self, op: str, *operands: Name, **attributes: Any) -> Name:
        return self.emit_many(op, operands, 1, **attributes)[0]

    def emit_many(
        self, op: str, operands: Sequence[Name], count: int, **options: Any
    ) -> list[Name]:
        regions = {key: item for key, item in options.items() if isinstance(item, Block)}
        attributes = {key: item for key, item in options.items() if key not in regions}
        texts = tuple(f"t{next(self._numbers)}" for _ in range(count))
        step = Step(texts, op, tuple(x.text for x in operands), attributes, regions)
        self.reference.execute(step)
        results = list(map(self._name, texts))
        if any(y.rank > _HIGHEST_RANK or math.prod(y.shape) > 8 * self.room for y in results):
            raise InvalidProgram("too large")
        self._steps.append(step)
        self.visible += results
        return results

    def attempt(self, move: Callable[[], object]) -> bool:
        """Undoes `move` if any part of it is refused."""
        lists: list[list[Any]] = [self._sources, self._steps, self.visible, self.variables]
        lengths, state = list(map(len, lists)), dict(self.reference.state)
        try:
            move()
        except REFUSALS:
            for items, length in zip(lists, lengths):
                del items[length:]
            self.reference.state = state
            return False
        return True

    def region(self, arguments: Sequence[Value], draw: Callable[..., Sequence[Name]]) -> Block:
        """What `draw` emits, given the parameters. Its writes to variables are undone."""
        outer = self._steps, self.visible, dict(self.reference.state)
        texts = tuple(f"p{next(self._numbers)}" for _ in arguments)
        self.reference.values.update(zip(texts, arguments))
        parameters = list(map(self._name, texts))
        self._steps, self.visible = [], [*self.visible, *parameters]
        self.depth += 1
        try:
            results = draw(*parameters)
            return Block(tuple(self._steps), tuple(y.text for y in results), texts)
        finally:
            self._steps, self.visible, self.reference.state = outer
            self.depth -= 1

    def finish(self) -> Block:
        """The program, which returns what nothing reads, and now and then what something does."""
        steps = (*self._sources, *self._steps)
        read = {text for step in Block(steps, ()).walk() for text in step.operands}
        results = [x.text for x in self.visible if x.text not in read or self.maybe(0.06)]
        return Block(steps, tuple(results or [self.visible[-1].text]))

    def _name(self, text: str) -> Name:
        array = self.reference[text].array
        return Name(text, list(array.shape), array.dtype.name)
