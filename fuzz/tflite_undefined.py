"""The ops that LiteRT accepts and then cannot judge: it aborts, or what it gives is undefined.

docs/numerics.md says what tflower does with each. The files named here are in LiteRT's `kernels`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuzz.programs import Step
from fuzz.tflite_models import Value
from tflower_tflite.format.writer import Spec

QUANTIZED = ("int8", "uint8", "int16")
COMPARISONS = ("EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL")

_CAPPED = ("RELU6", "RELU_")
_PRODUCTS = ("BATCH_MATMUL", "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
_RELUS = ("RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1")
_RESCALING = (*_PRODUCTS, "ABS", "LEAKY_RELU", "MEAN", "MUL", "PRELU", "QUANTIZE", "SUM", *_RELUS)
_TABLES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "ELU": lambda x: np.where(x < 0, np.expm1(x), x),
    "EXP": np.exp,
    "GELU": lambda x: x / (1 + np.exp(-1.7 * x)),
    "LOG": np.log,
}
"""The functions that are tables for int16, near enough to tell their slopes."""


def why_undefined(step: Step, operands: Sequence[Value], result: Spec) -> str | None:
    first = operands[2 if step.op == "TRANSPOSE_CONV" else 0]
    if step.op == "REVERSE_V2" and first.array.size == 0:
        return "it crashes on an empty tensor"
    if "POOL" in step.op and not all(
        step.attributes.get(f"filter_{n}") for n in ("height", "width")
    ):
        return "a window needs a size"
    specs = [*(x.spec for x in operands), result]
    if any(spec.dtype in QUANTIZED and spec.scale is None for spec in specs):
        return "it takes a missing scale for 0, and divides by it"
    scales: list[Any] = [spec.scale for spec in specs]
    if step.op == "QUANTIZE" and first.spec.scale is None:
        is_far = np.abs(first.array).max(initial=0) >= 2**30 * scales[-1]
        return "it casts a float that no int32 holds" if is_far else None
    if not isinstance(scale := first.spec.scale, float):
        return None
    if step.op in COMPARISONS and np.max(scales[:2]) >= 1:
        return "comparisons.cc shifts right by a negative amount for a scale of 1 or more"
    is_capped = step.attributes.get("fused_activation_function", step.op).startswith(_CAPPED)
    if is_capped and scales[-1] < 6 / 2**31:
        return "the activation's bound overflows, and pooling.cc goes on without one"
    if step.op == "PRELU" and operands[1].spec.dtype == "int16":
        return "it reads int16 slopes as int8"
    if step.op in ("LOGISTIC", "TANH") and first.spec.dtype == "int16" and 3 * scale < 2**-43:
        return "activations.cc takes a multiplier of 0 for a power of two, and overflows"
    if step.op in _RESCALING and all(x.array.size for x in operands):
        factors = [np.max(each) for each in scales[:-1] if each is not None]
        has_long_sum = first.spec.dtype == "int16" and step.op in _PRODUCTS
        if np.prod(factors) / scales[-1] >= 2 ** (7 if has_long_sum else 29):
            return "MultiplyByQuantizedMultiplier in common.cc takes no such multiplier"
    is_product = step.op in (*_PRODUCTS, "FULLY_CONNECTED") and first.spec.dtype == "int16"
    if is_product and _largest_sum(step, first, operands[1]) >= 2**31 * (scales[-1] or np.inf):
        return "common.cc casts a rescaled sum that no int32 may hold"
    is_rescaled_join = step.op in ("CONCATENATION", "PACK") and first.spec.dtype == "uint8"
    if is_rescaled_join and max(scales[:-1]) * 255 >= 2**30 * scales[-1]:
        return "concatenation.h casts a float that no int32 may hold"
    is_byte_quotient = step.op == "FLOOR_DIV" and first.spec.dtype == "int8"
    if is_byte_quotient and np.any((first.array == -128) & (operands[1].array == -1)):
        return "it casts 128 to int8"
    if step.op == "REDUCE_PROD" and scale >= 2**7 * scales[-1] ** (1 / _factors(*operands)):
        return "MultiplyByQuantizedMultiplier in common.cc takes no such multiplier"
    if step.op in _TABLES and first.spec.dtype == "int16" and _is_steep(step, first, scales[-1]):
        return "common.h holds the slope of a table in 16 bits"
    if step.op in ("ADD", "SUB"):
        return _why_no_sum(step, operands, np.array(scales))
    if step.op in ("SOFTMAX", "LOG_SOFTMAX") and first.array.size:
        return _why_no_softmax(step, first, scale)
    return None


def _factors(x: Value, axes: Value) -> int:
    return max(math.prod(x.array.shape[axis] for axis in {*(axes.array % x.array.ndim).flat}), 1)


def _is_steep(step: Step, x: Value, result_scale: float) -> bool:
    """Whether an element lies between two entries that are about half of the range apart."""
    ends = ((x.array >> 7) + np.reshape([0, 1], [2] + [1] * x.array.ndim)) * 128 * x.spec.scale
    with np.errstate(all="ignore"):
        steps = np.nan_to_num(_TABLES[step.op](ends) / result_scale, nan=-(2**15))
    # Where float32 overflows, LiteRT's table falls from its highest entry to its lowest.
    if steps.max(initial=0) * max(result_scale, 1) > 1e36:
        return True
    return bool(np.any(np.ptp(np.clip(steps, -(2**15), 2**15), axis=0) > 0.9 * 2**15))


def _largest_sum(step: Step, x: Value, weights: Value) -> float:
    """A bound on the real value of a layer's results."""
    shape = weights.array.shape
    depth = max(shape[-2:], default=0) if step.op == "BATCH_MATMUL" else np.prod(shape[1:])
    sizes = (
        np.abs(each.array * 1.0).max(initial=0) * np.max(np.asarray(each.spec.scale))
        for each in (x, weights)
    )
    return float(depth * np.prod([*sizes]) + step.attributes.get("bias", {}).get("limit", 0))


def _why_no_sum(step: Step, operands: Sequence[Value], scales: np.ndarray) -> str | None:
    first, second = operands
    is_wide = first.spec.dtype == "int16"
    if scales[:2].max() >= scales[2] * 0.999 * 2 ** (14 if is_wide else 19):
        return "it aborts unless the multiplier of the result is below 1"
    powers = np.log2(scales)
    are_whole = np.allclose(powers, np.rint(powers), rtol=0, atol=2e-3)
    only_shifts = is_wide and are_whole and step.attributes.get("pot_scale_int16", True)
    if only_shifts and (first.array.shape != second.array.shape or np.ptp(powers) > 15):
        return "its kernel for powers of two neither broadcasts nor shifts by more than 15 bits"
    return None


def _why_no_softmax(step: Step, x: Value, scale: float) -> str | None:
    beta, is_wide = step.attributes.get("beta", 1), x.spec.dtype == "int16"
    if beta * scale <= 2**-25.9 and not is_wide:
        return "it aborts unless the multiplier of the input is above 1"
    exponents = x.reals * beta
    total = np.exp(exponents - exponents.max(-1, keepdims=True)).sum(-1).max()
    if total > (65000 if is_wide else 500 if step.op == "SOFTMAX" else 4000):
        return "softmax.h aborts, or overflows, on so large a sum of exponentials"
    return None
