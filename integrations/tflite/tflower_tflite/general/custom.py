"""Hands each custom op that we know to a lowering of its own, named `custom:NAME`."""

from __future__ import annotations

import math
import struct
from typing import Any

import numpy as np
from flatbuffers import flexbuffers
from numpy.typing import DTypeLike

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_runtime.errors import InvalidModelError
from tflower_tflite.general.registry import PATTERNS, StoredTensor, lowered, lowers

_SMALLEST_TOLERANCE = 0.1
"""With a lower tolerance, LiteRT's NumericVerify measures the error and never fails."""

_LARGEST_INTEGER = 2**31 - 1
"""Kernels read their integer options as int32."""


def _read_map(options: bytes) -> dict[str, Any]:
    try:
        return dict(flexbuffers.Loads(options).items())
    except (AttributeError, IndexError, KeyError, TypeError, ValueError, struct.error):
        raise InvalidModelError("its options are not a FlexBuffer map") from None


def read_numbers(options: bytes) -> dict[str, float]:
    """The entries of a FlexBuffer map that are numbers or booleans."""
    entries = _read_map(options).items()
    return {key: value for key, value in entries if isinstance(value, int | float)}


class Options:
    """A FlexBuffer map whose entries are checked as they are asked for."""

    def __init__(self, options: bytes) -> None:
        self._entries = _read_map(options)

    def _entry(self, name: str) -> Any:
        if name not in self._entries:
            raise InvalidModelError(f"its option {name} is missing")
        return self._entries[name]

    def integer(self, name: str, low: int = 0, high: int = _LARGEST_INTEGER) -> int:
        value = self._entry(name)
        if not _is_within(value, low, high):
            raise InvalidModelError(
                f"{name} must be an integer from {low} to {high}, not {value!r}"
            )
        return int(value)

    def integers(self, name: str, low: int, high: int) -> list[int]:
        values = self._entry(name)
        is_list = isinstance(values, list) and len(values) > 0
        if not is_list or not all(_is_within(value, low, high) for value in values):
            raise InvalidModelError(f"{name} must be a list of integers from {low} to {high}")
        return list(values)

    def number(self, name: str, above: float = -math.inf) -> float:
        value = self._entry(name)
        if not isinstance(value, int | float) or not above < value < math.inf:
            raise InvalidModelError(f"{name} must be a finite number above {above}, not {value!r}")
        return float(value)

    def choice(self, name: str, *choices: str) -> str:
        """The first of `choices` is the default."""
        value = self._entries.get(name, choices[0])
        if value not in choices:
            raise ir.Declined(f"{name} must be one of {', '.join(choices)}, not {value!r}")
        return str(value)

    def flag(self, name: str) -> bool:
        return bool(self.integer(name, 0, 1))


def _is_within(value: Any, low: int, high: int) -> bool:
    return isinstance(value, int) and low <= value <= high


def require_tensors(dtype: DTypeLike, *operands: ir.Value, rank: int | None = None) -> None:
    """Refuses operands of another `dtype` or `rank`. Without a `rank`, it refuses scalars."""
    for x in operands:
        if x.dtype != dtype or (x.rank == 0 if rank is None else x.rank != rank):
            wanted = "at least 1" if rank is None else rank
            raise InvalidModelError(f"it takes {np.dtype(dtype)} of rank {wanted}, not {x.type}")


@PATTERNS.lowers("tfl.custom", benefit=2)
def custom(
    *operands: Any, custom_code: str, custom_option: bytes | str = b"", op: ir.Op
) -> list[ir.Value]:
    name, node = f"custom:{custom_code}", ir.current_builder().node
    if name not in PATTERNS:
        raise ir.NestedFailure([ir.Failure(name, node, "register it with tflower.custom_op")])
    # MLIR text does not tell bytes from a string.
    options = custom_option.encode() if isinstance(custom_option, str) else custom_option
    source = ir.make_op(name, op.operands, op.types, op.attribute_values | {"options": options})
    try:
        return ir.current_conversion().lower(source, operands)
    except ir.Declined as declined:
        # The kinds of refusal that a later stage may cure must reach the driver as they are.
        if type(declined) is not ir.Declined:
            raise
        raise ir.NestedFailure([ir.Failure(name, node, str(declined))]) from None
    finally:
        source.drop_all_references()


@lowers("custom:AudioSpectrogram", "custom:Mfcc")
def audio(*operands: ir.Value, options: bytes, op: ir.Op) -> ir.Value:
    """LiteRT ships these two copies of TensorFlow's ops."""
    name = op.name.replace("custom:", "tf.")
    return lowered(name, operands, np.float32, **read_numbers(options))


@lowers("custom:AudioMicrofrontend")
def microfrontend(audio: ir.Value, *, options: bytes, op: ir.Op) -> ir.Value:
    """The converter writes no `out_float`, and leaves the result the type of TensorFlow's."""
    given, dtype = read_numbers(options), op.types[0].dtype
    if "out_float" in given:
        dtype = np.dtype(np.float32 if given["out_float"] else np.int32)
    return lowered("tf.AudioMicrofrontend", [audio], dtype, **given)


@lowers("custom:NumericVerify")
def numeric_verify(x: StoredTensor, expected: hlo.Value, *, options: bytes) -> hlo.Value:
    """The quantization debugger's op: the error of `x`, which may be held to a number of steps."""
    given, error = read_numbers(options), x.real() - hlo.reshape(expected, x.shape)
    tolerance = given.get("tolerance", 0)
    if given.get("log_if_failed") and tolerance >= _SMALLEST_TOLERANCE:
        limit = np.float32(tolerance) * x.scale if x.is_quantized else 0
        hlo.check(~(abs(error) > limit), f"a quantized value is off by over {tolerance:g} steps")
    return error
