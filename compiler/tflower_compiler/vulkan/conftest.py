"""Runs `core` on the default device, scheduled for each kind of processor."""

import dataclasses

import numpy as np
import pytest

from tflower_compiler import core, ir, pipeline
from tflower_compiler.vulkan.targets import PROCESSORS


class Runner:
    """Builds a function of tensors, and runs it."""

    def __init__(self, processor):
        self.backend = pipeline.VulkanBackend()
        self.attributes = {}
        self.restrict(processor=processor)

    def restrict(self, **limits):
        device = self.backend.device
        device.target = dataclasses.replace(device.target, **limits)

    def module(self, function, arrays):
        return self._module(function, list(map(ir.Type.of, arrays)))

    def general(self, function, *types):
        """The code for inputs whose sizes are symbols."""
        return self.backend.compile(self._module(function, types))

    def _module(self, function, types):
        def body(*arguments):
            results = function(*(core.Tensor(argument.ssa) for argument in arguments))
            return results if isinstance(results, list) else [results]

        with ir.Builder().active():
            block = ir.build_block(types, body, "func.return")
        return ir.make_module([ir.make_function("main", block, self.attributes)])

    def __call__(self, function, *arrays):
        arrays = [np.asarray(array, order="C") for array in arrays]
        results = self.backend.compile(self.module(function, arrays)).run(arrays, {})
        return results[0] if len(results) == 1 else results

    def each(self, functions, *arrays):
        """The result of each scalar function on the elements of `arrays`."""
        return self(lambda *x: [core.elementwise(function, *x) for function in functions], *arrays)


@pytest.fixture(params=PROCESSORS)
def run(request):
    """Small kernels get the schedules of large ones, which the e2e suites seldom reach."""
    return Runner(dataclasses.replace(PROCESSORS[request.param], least_tuned_steps=0))
