"""The one tensor type that every level uses, and how it prints."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike
from xdsl.ir import TypeAttribute

from tflower_compiler.expr.sizes import any_symbolic, whole
from tflower_compiler.ir.quick_nodes import Plain
from tflower_runtime.elements import BFLOAT16, STRING, UNKNOWN, Shape
from tflower_runtime.elements import is_float as is_float
from tflower_runtime.errors import Misfit

if TYPE_CHECKING:
    from xdsl.printer import Printer

ELEMENTS: dict[str, np.dtype] = {
    "i1": np.dtype(bool),
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "bf16": BFLOAT16,
    "complex<f32>": np.dtype(np.complex64),
    "complex<f64>": np.dtype(np.complex128),
    "!tf_type.string": STRING,
}
ELEMENT_NAMES = {dtype: name for name, dtype in ELEMENTS.items()}

SPECIAL_ELEMENTS: dict[str, np.dtype] = {
    "i2": np.dtype(np.int8),
    "i4": np.dtype(np.int8),
    "ui4": np.dtype(np.uint8),
    "i48": np.dtype(np.int64),
    "index": np.dtype(np.int64),
    "!stablehlo.token": np.dtype(bool),
    "!tosa.shape": np.dtype(np.int64),
    "!tf_type.resource": STRING,
    "!tf_type.variant": STRING,
    "none": STRING,
}
"""Elements that NumPy has no type for, and the type that holds their values."""


@dataclass(frozen=True)
class Quantization:
    """`real = scale * (stored - zero_point)`, for a whole tensor or for each index of `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None
    limits: tuple[int, int] | None = None
    """Of what is stored, if they are narrower than its type's. Only StableHLO heeds them."""
    expressed: np.dtype = ELEMENTS["f32"]
    """The type of the real values."""

    @property
    def scale(self) -> float:
        [scale] = self.scales
        return scale

    @property
    def zero_point(self) -> int:
        [zero_point] = self.zero_points
        return zero_point

    def text(self, storage: str) -> str:
        pairs = ",".join(
            np.format_float_scientific(scale, trim="0") + (f":{zero_point}" if zero_point else "")
            for scale, zero_point in zip(self.scales, self.zero_points, strict=True)
        )
        limits = "<{}:{}>".format(*self.limits) if self.limits else ""
        types = f"{storage.replace('ui', 'u')}{limits}:{ELEMENT_NAMES[self.expressed]}"
        if self.axis is None:
            return f"!quant.uniform<{types}, {pairs}>"
        return f"!quant.uniform<{types}:{self.axis}, {{{pairs}}}>"


class Type(Plain[tuple[Any, ...]], TypeAttribute):
    """A tensor type, held as plain Python values because passes read it constantly.

    `shape` is None for an unknown rank. `special` names one of `SPECIAL_ELEMENTS`.
    """

    name = "tensor"

    shape_if_ranked: Shape | None
    is_ranked: bool
    is_static: bool
    dtype: np.dtype
    quantization: Quantization | None
    special: str | None

    def __init__(
        self,
        shape: Iterable[int] | None,
        dtype: DTypeLike,
        quantization: Quantization | None = None,
        special: str | None = None,
    ) -> None:
        dims = None if shape is None else tuple(map(whole, shape))
        dtype = np.dtype(dtype)
        # The class is frozen.
        vars(self).update(
            data=(dims, dtype, quantization, special),
            shape_if_ranked=dims,
            is_ranked=dims is not None,
            is_static=dims is not None and UNKNOWN not in dims,
            dtype=dtype,
            quantization=quantization,
            special=special,
        )

    @classmethod
    def of(cls, array: np.ndarray) -> Type:
        return cls(array.shape, array.dtype)

    @classmethod
    def of_special(cls, name: str, shape: Iterable[int] | None = ()) -> Type:
        return cls(shape, SPECIAL_ELEMENTS[name], special=name)

    @property
    def is_sized(self) -> bool:
        """Whether a dimension is symbolic. Such a type counts as static."""
        return any_symbolic(self.data[0] or ())

    @property
    def shape(self) -> Shape:
        if self.shape_if_ranked is None:
            raise Misfit(f"{self} has no known rank")
        return self.shape_if_ranked

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def with_shape(self, shape: Iterable[int] | None) -> Type:
        return Type(shape, *self.data[1:])

    def with_quantization(self, quantization: Quantization | None) -> Type:
        return Type(self.data[0], self.dtype, quantization, self.special)

    def __str__(self) -> str:
        if self.special in ("none", "!stablehlo.token"):
            return self.special
        if self.special == "!tosa.shape":
            return f"!tosa.shape<{self.size}>"
        element = self.special or ELEMENT_NAMES.get(self.dtype, str(self.dtype))
        if self.quantization:
            element = self.quantization.text(element)
        if not self.is_ranked:
            return f"tensor<*x{element}>"
        dims = "".join("?x" if size == UNKNOWN else f"{size}x" for size in self.shape)
        return f"tensor<{dims}{element}>"

    __repr__ = __str__

    def print_builtin(self, printer: Printer) -> None:
        printer.print_string(str(self))


NONE = Type.of_special("none")
"""The type of an optional operand that was left out."""
