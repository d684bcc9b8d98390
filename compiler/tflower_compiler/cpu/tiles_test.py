"""The width of a panel, on which the sharing of packed weights rests."""

from dataclasses import replace

import numpy as np
import pytest

from tflower_compiler import ir, pipeline
from tflower_compiler.cpu import targets
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.tracing import trace_module


@pytest.mark.parametrize("shape", [(2560, 32), (96, 200)], ids=str)
@pytest.mark.parametrize("unit", [targets.AVX512, targets.AVX2, targets.NEON], ids=lambda x: x.name)
def test_any_number_of_rows_reads_one_form(unit, shape):
    weights = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    backend = pipeline.CpuBackend(1, replace(targets.host_target(), unit=unit))

    def compiled(rows):
        types = [ir.Type([rows, shape[0]], np.float32)]
        return backend.compile(
            trace_module(lambda x: [hlo.matmul(x, hlo.constant(weights))], types)
        )

    executables = list(map(compiled, (1, 19, 5000)))
    assert len(backend.weights.names()) == 1, executables
