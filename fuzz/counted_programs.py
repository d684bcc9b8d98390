"""The programs of the kind `sizes`, with each unknown dimension given as data instead."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import tensorflow as tf

from fuzz import sized_programs
from fuzz.kinds import Call, Trial
from fuzz.programs import Block

generate = sized_programs.generate


def build(main: Block) -> Trial:
    """Inputs are padded to one shape, and one more for each size says how much of them counts."""
    sized = sized_programs.build(main)
    inputs = [step.attributes for step in main.steps if step.op == "input"]
    open_axes = [{axis: x["shape"][axis] for axis in x.get("unknown", ())} for x in inputs]
    places = {size: (n, axis) for n, axes in enumerate(open_axes) for axis, size in axes.items()}
    arguments = zip(*(call.arguments for call in sized.calls), strict=True)
    shapes = [np.max([x.shape for x in arrays], 0).astype(int) for arrays in arguments]

    def function(*given: tf.Tensor) -> list[tf.Tensor]:
        tensors, counts = list(given[: len(inputs)]), dict(zip(places, given[len(inputs) :]))
        for number, axes in enumerate(open_axes):
            for axis, size in axes.items():
                tensors[number] = tf.gather(tensors[number], tf.range(counts[size]), axis=axis)
        results: list[tf.Tensor] = sized.source.main.python_function(*tensors)
        return results

    def padded(call: Call) -> Call:
        arrays = [np.zeros(shape, x.dtype) for shape, x in zip(shapes, call.arguments)]
        for array, x in zip(arrays, call.arguments):
            array[tuple(map(slice, x.shape))] = x
        counts = [np.array(call.arguments[n].shape[axis], np.int32) for n, axis in places.values()]
        return replace(call, arguments=[*arrays, *counts])

    calls, module = list(map(padded, sized.calls)), tf.Module()
    signature = [tf.TensorSpec(x.shape, x.dtype) for x in calls[0].arguments]
    module.state = sized.source.state
    module.main = tf.function(function, input_signature=signature, autograph=False)
    module.main.get_concrete_function()
    return replace(sized, source=module, calls=calls)
