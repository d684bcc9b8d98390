"""A model's inputs, the result that LiteRT's plain kernels give, and how near others come to it."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import engines, models

_FLOAT_TOLERANCE = 1e-3

_QUANTIZED_PEER_TOLERANCE = 0.12
"""The peers rescale in float, and a deep model amplifies each step of difference. The int8 models'
results for another input are further off than this."""


class Expected(NamedTuple):
    outputs: Sequence[np.ndarray]
    zero_points: Sequence[int]
    tolerance: float
    """For tflower, as a fraction of an output's largest value. It is 0 for an integer model."""

    @property
    def peer_tolerance(self) -> float:
        is_float = self.tolerance == _FLOAT_TOLERANCE
        return _FLOAT_TOLERANCE if is_float else max(self.tolerance, _QUANTIZED_PEER_TOLERANCE)

    def deviation(self, result: Any) -> float:
        """The worst error in `result`, as a fraction of its output's largest value."""
        arrays = [result] if isinstance(result, np.ndarray) else result
        if [x.shape for x in arrays] != [x.shape for x in self.outputs]:
            return math.inf
        return max(map(_deviation, arrays, self.outputs, self.zero_points))


def _deviation(array: np.ndarray, expected: np.ndarray, zero_point: int) -> float:
    expected = expected.astype(np.float64)
    error = float(np.abs(array - expected).max(initial=0))
    largest = float(np.abs(expected - zero_point).max(initial=0))
    return math.inf if math.isnan(error) else error / (largest or 1)


def inputs_for(path: Path) -> list[np.ndarray]:
    """Seeded values: any byte for a quantized input, else from the range that the model expects."""
    recipe = models.RECIPES.get(path.stem)
    low, high = recipe.input_range if recipe else (-1, 1)
    random = np.random.default_rng(0)
    arrays = []
    for details in engines.interpreter(path).get_input_details():
        shape, dtype = details["shape"], np.dtype(details["dtype"])
        is_bytes = dtype.itemsize == 1
        values = random.integers(0, 256, shape) if is_bytes else random.uniform(low, high, shape)
        arrays.append(values.astype(dtype))
    return arrays


def expected_of(name: str) -> Expected:
    """What a first call on `inputs_for` the model must give. It is worked out once, and kept."""
    path = models.kept(f"{models.key(name)}.expected.npz", lambda path: _write(name, path))
    with np.load(path) as arrays:
        zero_points = arrays["zero_points"].tolist()
        outputs = [arrays[f"arr_{number}"] for number in range(len(zero_points))]
        return Expected(outputs, zero_points, float(arrays["tolerance"]))


def with_real_weights(path: Path, folder: Path) -> Path:
    """A file in `folder` in which dynamic-range and blockwise weights have their real values."""
    from tflower_tflite import real_weights
    from tflower_tflite.format.flatbuffer import open_file

    expanded = folder / path.name
    expanded.write_bytes(real_weights.with_real_weights(open_file(path)).content)
    return expanded


def _write(name: str, destination: Path) -> None:
    from tflower.internal import Source
    from tflower_tools.numerics import TOLERANCES, Numerics, numerics_of

    path = models.tflite_file(name)
    entry = Source.of(path).read().default
    assert entry is not None and entry.graph is not None
    numerics = numerics_of(entry.graph.module)
    # The reference kernels define quantized rounding, but take minutes over a large float model.
    is_float = numerics in (Numerics.FLOAT, Numerics.DYNAMIC_RANGE)
    resolver = "BUILTIN_WITHOUT_DEFAULT_DELEGATES" if is_float else "BUILTIN_REF"
    with tempfile.TemporaryDirectory() as folder:
        real = with_real_weights(path, Path(folder))
        outputs = engines.litert(real, 1, resolver)(*inputs_for(path))
    zero_points = [
        port["quantization"][1] for port in engines.interpreter(path).get_output_details()
    ]
    tolerance = TOLERANCES[numerics]
    if numerics is Numerics.DYNAMIC_RANGE:
        # Such a layer must come as close to its real-valued result as LiteRT's own kernels do.
        rounded = engines.litert(path, 1)(*inputs_for(path))
        tolerance = max(tolerance, Expected(outputs, zero_points, 0).deviation(rounded))
    np.savez(destination, *outputs, zero_points=zero_points, tolerance=tolerance)
