"""Random TensorFlow programs with all the unknown dimensions that they allow, at many sizes."""

from __future__ import annotations

import contextlib
import functools
import itertools
import random
from dataclasses import replace

from fuzz import rounding
from fuzz.kinds import Trial
from fuzz.programs import Block, Step
from fuzz.tensorflow_draft import REFUSALS
from fuzz.tensorflow_moves import draw_program
from fuzz.tensorflow_programs import trial
from fuzz.tensorflow_reference import Reference

_SIZES = [1, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 23, 33, 64, 67]
"""Around the tiles and vectors of every unit."""
_RANDOM_CALLS = 5
_MOST_GROWTH = 4
"""A size of over 4 grows at most so many times, which keeps a tensor of high rank small enough."""


def generate(seed: int) -> Block:
    for attempt in itertools.count():
        with contextlib.suppress(*REFUSALS):
            main = _opened(draw_program(random.Random(f"sizes {seed} {attempt}")))
            if any(step.attributes.get("unknown") for step in main.steps):
                build(main)
                break
    return main


def build(main: Block) -> Trial:
    """The second call decides what general code is compiled for. Later ones try its guards."""
    randoms = [functools.partial(_random_size, call) for call in range(_RANDOM_CALLS)]
    with rounding.in_general_code():
        return trial(main, [lambda size: size + 1, *randoms, lambda _: 1, lambda _: 0, int])


def _random_size(call: int, size: int) -> int:
    """Axes of one size stay equal."""
    fitting = [new for new in _SIZES if new <= _MOST_GROWTH * max(size, _MOST_GROWTH)]
    return random.Random(f"{call} {size}").choice(fitting)


def _opened(main: Block) -> Block:
    """Makes the inputs' axes unknown, one size after another, where the program still runs."""
    inputs = [step for step in main.steps if step.op == "input"]
    for size in sorted({size for step in inputs for size in step.attributes["shape"]}):
        wider = replace(main, steps=tuple(_with_unknown(step, size) for step in main.steps))
        with contextlib.suppress(*REFUSALS):
            Reference({}, 0, lambda old: old + 1).run(wider)
            main = wider
    return main


def _with_unknown(step: Step, size: int) -> Step:
    if step.op != "input":
        return step
    axes = [axis for axis, other in enumerate(step.attributes["shape"]) if other == size]
    unknown = sorted({*step.attributes.get("unknown", ()), *axes})
    return replace(step, attributes={**step.attributes, "unknown": unknown}) if unknown else step
