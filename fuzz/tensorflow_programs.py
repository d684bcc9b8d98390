"""Random TensorFlow programs, as one of the fuzzer's kinds."""

from __future__ import annotations

import contextlib
import itertools
import random
from collections.abc import Sequence

from fuzz.kinds import Call, Trial
from fuzz.programs import Block, Step
from fuzz.rounding import Value
from fuzz.tensorflow_draft import REFUSALS
from fuzz.tensorflow_moves import draw_program
from fuzz.tensorflow_reference import Reference, Resize
from fuzz.tensorflow_tracing import trace
from tflower.internal import Tolerance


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
    has_state = any(step.op == "variable" for step in main.steps)
    return trial(main, [lambda size: size + 2, *[int] * (1 + has_state)])


def trial(main: Block, later_calls: Sequence[Resize]) -> Trial:
    """A later call that makes no sense is left out."""
    first = Reference({})
    calls, state = [_call(main, first)], first.state
    for number, resize in enumerate(later_calls, 1):
        with contextlib.suppress(*REFUSALS):
            reference = Reference(state, number, resize)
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
