"""Random TensorFlow programs, as one of the fuzzer's kinds."""

from __future__ import annotations

import contextlib
import itertools
import random

from fuzz.kinds import Call, Trial
from fuzz.programs import Block, Step
from fuzz.rounding import Value
from fuzz.tensorflow_draft import REFUSALS
from fuzz.tensorflow_moves import draw_program
from fuzz.tensorflow_reference import Reference
from fuzz.tensorflow_tracing import trace
from tflower.internal import Tolerance

_LATER_CALLS = [(1, 2), (2, 0), (3, 0)]
"""Each one's number, and by how much its unknown axes grow. One that makes no sense is left out."""


def generate(seed: int) -> Block:
    """Where a size is unknown, tracing refuses a few programs that run op by op."""
    for attempt in itertools.count():
        with contextlib.suppress(*REFUSALS):
            main = draw_program(random.Random(f"{seed} {attempt}"))
            if any(map(_hides_a_size, main.walk())):
                build(main)
            break
    return main


def _hides_a_size(step: Step) -> bool:
    return step.op == "boolean_mask" or not {"unknown", "grows"}.isdisjoint(step.attributes)


def build(main: Block) -> Trial:
    first = Reference({})
    calls, state = [_call(main, first)], first.state
    for number, growth in _LATER_CALLS[: 3 if state else 2]:
        with contextlib.suppress(*REFUSALS):
            reference = Reference(state, number, growth)
            calls.append(_call(main, reference))
            state = reference.state
    arrays = {name: value.array for name, value in first.values.items()}
    stand_ins = {
        name: {"shape": list(arrays[name].shape), "dtype": arrays[name].dtype.name, "seed": seed}
        for seed, step in enumerate(main.steps)
        for name in step.results
    }
    return Trial(trace(main, {name: x.dtype for name, x in arrays.items()}), calls, stand_ins)


def _call(main: Block, reference: Reference) -> Call:
    results: list[Value] = reference.run(main)
    arguments = [reference[step.results[0]].array for step in main.steps if step.op == "input"]
    return Call(arguments, [y.array for y in results], [Tolerance(atol=y.error) for y in results])
