"""The table of lowerings, and the forms in which they take operands and give results.

TOSA moves signed integers of any width, but does arithmetic only on i32. So a lowering names the
form that it wants, and `as_declared` brings its result back to the op's own type and shape.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from tflower_compiler import ir
from tflower_compiler.expr.sizes import same
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.ops import Value

_Function = TypeVar("_Function", bound=Callable[..., Any])

PATTERNS = ir.Patterns()

_BROADCASTS = "broadcasts"
"""A key for a conversion's notes: what each result of `expanded` repeats."""


def lowers(*names: str, benefit: int = 1) -> Callable[[_Function], _Function]:
    return PATTERNS.lowers(*(f"stablehlo.{name}" for name in names), benefit=benefit)


def offset(dtype: np.dtype) -> int:
    """How far below its value `signed` puts an element."""
    return 1 << 8 * dtype.itemsize - 1 if dtype.kind == "u" else 0


def signed(x: ir.Value) -> Value:
    """Unsigned integers moved down into the signed type of their width, which keeps their order."""
    return tosa.to_signed(x) if x.dtype.kind == "u" else Value(x.ssa)


def widened(x: Value, dtype: np.dtype) -> Value:
    """The true values in i32, of `signed` integers of `dtype`."""
    return tosa.cast(x, np.int32) + offset(dtype) if dtype.kind in "iu" else x


def narrowed(x: Value, dtype: np.dtype) -> Value:
    """The inverse of `widened`, which wraps."""
    return tosa.cast(x ^ offset(dtype) if dtype.kind == "u" else x, f"i{dtype.itemsize}")


def without_repeats(array: np.ndarray) -> np.ndarray:
    """`array` with one element on each axis along which it does not change."""
    array = array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
    for axis in () if ir.weights.is_weight(array) else range(array.ndim):
        first = array[(slice(None),) * axis + (slice(1),)]
        if array.tobytes() == np.broadcast_to(first, array.shape).tobytes():
            array = first
    return array


def compact(x: Value) -> Value:
    """What `x` is a broadcast of, since TOSA's elementwise ops broadcast by themselves."""
    if (array := x.constant) is not None:
        small = without_repeats(array)
        return x if small.shape == array.shape else tosa.constant(small)
    source: Value = ir.current_conversion().notes.get(_BROADCASTS, {}).get(x.ssa, x)
    return source


def expanded(x: Value, shape: Sequence[int]) -> Value:
    """`x` broadcast to `shape`, in a way that `compact` undoes."""
    source = tosa.with_rank(compact(x), len(shape))
    if same(x.shape, tuple(shape)):
        return x
    pairs = zip(source.shape, shape, strict=True)
    multiples = [1 if same(size, wanted) else wanted // size for size, wanted in pairs]
    result = tosa.emit("tile", [source, tosa.shape_constant(multiples)], x.type.with_shape(shape))
    ir.current_conversion().notes.setdefault(_BROADCASTS, {})[result.ssa] = source
    return result


def number_in(x: Value) -> Any:
    """The one element of a `compact` constant, or None."""
    return x.constant.flat[0] if x.constant is not None and x.size == 1 else None


class Moved(Value):
    """An operand that is only moved or compared, as `signed`."""

    __slots__ = ()

    @classmethod
    def adopt(cls, value: ir.Value, declared: ir.Type) -> Self:
        return cls(signed(value).ssa)


class Wide(Value):
    """An operand of arithmetic, with integers as i32."""

    __slots__ = ()

    @classmethod
    def adopt(cls, value: ir.Value, declared: ir.Type) -> Self:
        return cls(widened(signed(value), value.dtype).ssa)


class Number(Value):
    """As `Wide`, and `compact`, for an elementwise op."""

    __slots__ = ()

    @classmethod
    def adopt(cls, value: ir.Value, declared: ir.Type) -> Self:
        return cls(widened(compact(signed(value)), value.dtype).ssa)


def as_declared(result: ir.Value, declared: ir.Type) -> Value:
    """A result in any of the three forms, or a float of another width, as `declared`."""
    x, dtype = Value(result.ssa), declared.dtype
    if x.dtype != dtype and ir.is_float(dtype):
        x = tosa.cast(x, dtype)
    elif x.dtype != dtype and x.dtype == np.int32:
        x = narrowed(x, dtype)
    x = x if same(x.shape, declared.shape) else expanded(x, declared.shape)
    return x if x.dtype == dtype else tosa.to_unsigned(x)
