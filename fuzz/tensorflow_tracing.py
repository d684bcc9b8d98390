"""Turns a program into a `tf.Module`. `tensorflow_reference` says what the steps mean."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from fuzz.programs import Block, Step
from fuzz.tensorflow_ops import OPS, WRITES, Tensor
from fuzz.tensorflow_reference import leaf

Scope = Mapping[str, Tensor]


def trace(main: Block, types: Mapping[str, Any]) -> tf.Module:
    """`types` has the element type of each value, which a scan needs ahead of its body."""
    module = tf.Module()
    inputs = {step.results[0]: step.attributes for step in main.steps if step.op == "input"}
    module.state = {
        step.results[0]: tf.Variable(leaf(**step.attributes).array)
        for step in main.steps
        if step.op == "variable"
    }

    def function(*arguments: Tensor) -> list[Tensor]:
        return _Tracer(types).run(main, {**module.state, **dict(zip(inputs, arguments))})

    signature = [_spec(**attributes) for attributes in inputs.values()]
    module.main = tf.function(function, input_signature=signature, autograph=False)
    module.main.get_concrete_function()
    return module


def _spec(shape: Sequence[int], dtype: str, unknown: Sequence[int] = (), **others: Any) -> Any:
    return tf.TensorSpec([None if axis in unknown else n for axis, n in enumerate(shape)], dtype)


class _Tracer:
    def __init__(self, types: Mapping[str, Any]) -> None:
        self._types = types

    def run(self, block: Block, outer: Scope, *arguments: Tensor) -> list[Tensor]:
        scope = {**outer, **dict(zip(block.parameters, arguments, strict=True))}
        for step in block.steps:
            if step.op not in ("input", "variable"):
                scope.update(zip(step.results, self._results(step, scope), strict=True))
        return [tf.convert_to_tensor(scope[name]) for name in block.results]

    def _results(self, step: Step, scope: Scope) -> list[Tensor]:
        operands = [scope[name] for name in step.operands]
        if step.op == "constant":
            return [tf.constant(leaf(**step.attributes).array)]
        if step.op in WRITES:
            getattr(operands[0], WRITES[step.op][1])(*operands[1:])
            return []
        # Gathering from a variable is an op of its own.
        if step.op != "gather":
            operands = list(map(tf.convert_to_tensor, operands))
        if step.regions:
            run: dict[str, Any] = {
                key: functools.partial(self.run, b, scope) for key, b in step.regions.items()
            }
            if step.op == "branch":
                return _branch(operands[0], list(run.values()))
            if step.op == "scan":
                return _scan(*operands, dtype=self._types[step.results[0]], **run)
            return _loop(*operands, **run | dict(step.attributes))
        return tf.nest.flatten(OPS[step.op].function(*operands, **step.attributes))


def _branch(choice: Tensor, regions: Sequence[Any]) -> list[Tensor]:
    if choice.dtype == tf.bool:
        return tf.nest.flatten(tf.cond(choice, regions[1], regions[0]))
    return tf.nest.flatten(tf.switch_case(choice, regions))


def _shaped_like(results: Sequence[Tensor], carried: Sequence[Tensor]) -> list[Tensor]:
    """TensorFlow wants to know as much of a loop's results as of its operands."""
    return [
        new if new.shape.is_subtype_of(old.shape) else tf.ensure_shape(new, old.shape)
        for new, old in zip(results, carried, strict=True)
    ]


def _loop(
    trips: Tensor, *initial: Tensor, body: Any, stops: bool = False, grows: bool = False
) -> list[Tensor]:
    def condition(counter: Tensor, *carried: Tensor) -> Tensor:
        return (counter < trips) & tf.reduce_any(carried[0] > 0) if stops else counter < trips

    def step(counter: Tensor, *carried: Tensor) -> list[Tensor]:
        return [counter + 1, *_shaped_like(body(counter, *carried), carried)]

    start = [tf.constant(0), *initial]
    invariants = [tf.TensorShape([None] * x.shape.rank) for x in start] if grows else None
    return tf.while_loop(condition, step, start, invariants)[1:]


def _scan(rows: Tensor, *initial: Tensor, body: Any, dtype: Any) -> list[Tensor]:
    count = tf.shape(rows)[0]

    def step(counter: Tensor, outputs: Any, *carried: Tensor) -> list[Tensor]:
        output, *results = body(rows[counter], *carried)
        return [counter + 1, outputs.write(counter, output), *_shaped_like(results, carried)]

    start = [0, tf.TensorArray(dtype, count), *initial]
    _, outputs, *carried = tf.while_loop(lambda counter, *rest: counter < count, step, start)
    return [outputs.stack(), *carried]
