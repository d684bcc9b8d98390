"""What all recurrent layers share: the loop over time, and its two directions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tflite.lowerings.quantized import ACTIVATION_RANGES

Step = Callable[..., Sequence[Value]]
"""Takes one time step's input and the states, and gives the new states. The first is its output."""


def activate(x: Value, activation: str) -> Value:
    """Unlike the fused activations of other ops, these keep infinity, and the ReLUs drop NaN."""
    if activation == "SIGN_BIT":
        return hlo.convert(hlo.is_negative(x), x.dtype)
    if activation in ACTIVATION_RANGES:
        low, high = ACTIVATION_RANGES[activation]
        return hlo.minimum(hlo.select(x > low, x, low), high)
    return hlo.tanh(x) if activation == "TANH" else x


def split(x: Value, count: int) -> list[Value]:
    """Equal parts of the last axis."""
    size = x.shape[-1] // count
    return [hlo.slice_axis(x, -1, part * size, (part + 1) * size) for part in range(count)]


def projection(
    project: Callable[[Value], Value], x: Value
) -> tuple[Value, Callable[[Value], Value]]:
    """The inputs for `recur`, and what a step has yet to do to its part of them.

    One product for all steps is faster, but its result is the layer's largest tensor.
    """
    return (x, project) if ir.weights.is_saving_space() else (project(x), lambda part: part)


def recur(
    step: Step, inputs: Value, states: Sequence[Value], time_major: bool, backward: bool = False
) -> list[Value]:
    """The output of every step, then the last states. `inputs` of rank 2 are a single step."""
    if inputs.rank not in (2, 3):
        raise InvalidModelError(f"its input has rank {inputs.rank}")
    time_axis = 0 if time_major else 1
    # The state has room for one size of batch.
    batch = int(inputs.shape[1 - time_axis if inputs.rank == 3 else 0])
    if not batch or any(state.size % batch for state in states):
        raise InvalidModelError(f"its state {states[0].type} does not fit a batch of {batch}")
    initial = [hlo.reshape(state, [batch, -1]) for state in states]
    if inputs.rank == 2:
        final = step(inputs, *initial)
        outputs = final[0]
    else:
        outputs, *final = _loop(step, hlo.move_axis(inputs, time_axis, 0), initial, backward)
        outputs = hlo.move_axis(outputs, 0, time_axis)
    return [outputs, *(hlo.reshape(new, old.shape) for new, old in zip(final, states))]


def _loop(step: Step, inputs: Value, initial: Sequence[Value], backward: bool) -> list[Value]:
    length = inputs.shape[0]

    def advance(count: Value, outputs: Value, *states: Value) -> list[Value]:
        time = length - 1 - count if backward else count
        updated = step(hlo.take(inputs, time), *states)
        outputs = hlo.dynamic_update_slice(outputs, hlo.expand_dims(updated[0], 0), [time, 0, 0])
        return [outputs, *updated]

    outputs = hlo.full([length, *initial[0].shape], 0, initial[0].dtype)
    return hlo.for_loop(length, [outputs, *initial], advance)


def both_directions(forward: list[Value], backward: list[Value], merge: bool) -> list[Value]:
    """The results of a bidirectional layer, from those of `recur`."""
    outputs = [forward[0], backward[0]]
    return [*([hlo.concatenate(outputs, -1)] if merge else outputs), *forward[1:], *backward[1:]]
