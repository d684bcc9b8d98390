"""Inputs for tests."""

from __future__ import annotations

import math
import random
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from tflower_compiler import ir


def set_random_seed(seed: int = 0) -> None:
    """Seeds Python and NumPy, and TensorFlow and Keras if they are in use."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    if "tensorflow" in sys.modules:
        sys.modules["tensorflow"].random.set_seed(seed)
    for name in ("keras", "tf_keras"):
        if name in sys.modules:
            sys.modules[name].utils.set_random_seed(seed)


def uniform(
    shape: Sequence[int], dtype: Any = np.float32, low: float = -1.0, high: float = 1.0
) -> np.ndarray:
    """Random values from `low` to `high`, which integers include. `dtype` may be TensorFlow's."""
    dtype, shape = _numpy_type(dtype), tuple(shape)

    def draw(start: float, stop: float) -> np.ndarray:
        return np.asarray(np.random.uniform(start, stop, shape))  # noqa: NPY002

    if dtype.kind == "b":
        return np.asarray(draw(0, 1) < 0.5)
    if dtype.kind == "c":
        return np.asarray(draw(low, high) + 1j * draw(low, high), dtype)
    if ir.is_float(dtype):
        return draw(low, high).astype(dtype)
    return np.asarray(np.floor(draw(max(low, np.iinfo(dtype).min), high + 1))).astype(dtype)


def ndarange(shape: Sequence[int], dtype: Any = np.float32) -> np.ndarray:
    """0, 1, 2 and so on, in row-major order."""
    return np.arange(math.prod(shape)).astype(_numpy_type(dtype)).reshape(tuple(shape))


def _numpy_type(dtype: Any) -> np.dtype:
    return np.dtype(getattr(dtype, "as_numpy_dtype", dtype))
