"""Tensors as the lowerings to TOSA see them: signed, with the quantization of the source.

TOSA computes on signed integers only, so uint8 values and their zero points are moved down by 128
on the way into a lowering, and back up on the way out. The folder cancels these between two ops.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from tflower_compiler import ir
from tflower_compiler.tosa import ops as tosa
from tflower_runtime.errors import InvalidModelError

UNSIGNED_OFFSET = 128


@dataclass(frozen=True)
class Encoding:
    """How the elements of a tensor stand for numbers."""

    declared: ir.Type

    @property
    def is_unsigned(self) -> bool:
        return self.declared.dtype == np.uint8

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.int8) if self.is_unsigned else self.declared.dtype

    @property
    def is_quantized(self) -> bool:
        """Wider integers are plain numbers, even where a converter left a scale on them."""
        is_narrow = self.dtype in (np.int8, np.int16)
        return is_narrow and self.declared.quantization is not None

    @property
    def scales(self) -> np.ndarray:
        """In float32, as LiteRT holds them. It combines them into multipliers in float64.

        A channel whose weights are all zero may have the scale zero.
        """
        if self.declared.quantization is None:
            raise ir.Declined(f"its {self.declared.dtype} tensors must be quantized")
        scales = np.array(self.declared.quantization.scales, np.float32)
        if not (np.all(np.isfinite(scales) & (scales >= 0)) and scales.any()):
            raise InvalidModelError("a quantized tensor's scale must be a positive number")
        return scales

    @property
    def zero_points(self) -> np.ndarray:
        quantization = self.declared.quantization
        stored = np.array(quantization.zero_points if quantization else [0], np.int64)
        return stored - UNSIGNED_OFFSET * self.is_unsigned

    @property
    def scale(self) -> float:
        if len(self.scales) != 1:
            raise ir.Declined("it takes one scale for the whole tensor")
        return float(self.scales[0])

    @property
    def zero_point(self) -> int:
        """What stands for 0, in any tensor."""
        zero_point, *others = set(self.zero_points.tolist())
        if others:
            raise ir.Declined("it takes one zero point for the whole tensor")
        return int(zero_point) if self.is_quantized or self.is_unsigned else 0

    @property
    def stored_zero(self) -> int:
        """The zero point, for a lowering that needs it as an element. MLIR's types allow any."""
        if self.is_quantized and not self.low <= self.zero_point <= self.high:
            raise InvalidModelError(f"the zero point of {self.declared} is out of range")
        return self.zero_point

    @property
    def low(self) -> int:
        return int(np.iinfo(self.dtype).min)

    @property
    def high(self) -> int:
        return int(np.iinfo(self.dtype).max)

    def along_axis(self, values: np.ndarray, shape: ir.Shape) -> np.ndarray:
        """Scales or zero points, shaped to broadcast against a tensor of `shape`."""
        axis = self.declared.quantization.axis if self.declared.quantization else None
        if values.size == 1 or axis is None:
            return values.reshape([1] * len(shape))
        if shape[axis : axis + 1] != values.shape:
            raise InvalidModelError(f"{values.size} scales do not fit axis {axis} of {shape}")
        return values.reshape([-1 if n == axis else 1 for n in range(len(shape))])

    def agrees_with(self, other: Encoding) -> bool:
        """Whether the same stored value means the same number in both."""
        mine, theirs = self.declared, other.declared
        return mine.dtype == theirs.dtype and (
            not self.is_quantized or mine.quantization == theirs.quantization
        )


class Operand(tosa.Value):
    """A converted operand, with its `encoding`."""

    __slots__ = ("encoding",)
    encoding: Encoding

    @classmethod
    def adopt(cls, value: ir.Value, declared: ir.Type) -> Self:
        signed = tosa.to_signed(value) if value.dtype == np.uint8 else value
        operand = cls(signed.ssa)
        operand.encoding = Encoding(declared)
        return operand

    def holding(self, value: ir.Value) -> Operand:
        """An operand that stores `value`, with this operand's quantization."""
        return Operand.adopt(value, self.encoding.declared)

    @property
    def is_quantized(self) -> bool:
        return self.encoding.is_quantized

    @property
    def scale(self) -> float:
        return self.encoding.scale

    @property
    def zero_point(self) -> int:
        return self.encoding.zero_point

    def centered(self) -> tosa.Value:
        """The distance from the zero point, as i32."""
        return tosa.cast(self, np.int32) - self.zero_point


def all_quantized(*tensors: Operand | Encoding) -> bool:
    """Whether these tensors are quantized. It is an error for only some of them to be."""
    encodings = [each.encoding if isinstance(each, Operand) else each for each in tensors]
    quantized = [encoding.is_quantized for encoding in encodings]
    if any(quantized) and any(ir.is_float(encoding.dtype) for encoding in encodings):
        listed = ", ".join(str(encoding.declared.dtype) for encoding in encodings)
        raise InvalidModelError(f"it mixes quantized and float tensors ({listed})")
    if any(quantized) != all(quantized):
        raise ir.Declined("only some of its tensors are quantized")
    if not any(quantized) and any(encoding.is_unsigned for encoding in encodings):
        raise ir.Declined("TOSA has no unsigned arithmetic")
    return all(quantized)
