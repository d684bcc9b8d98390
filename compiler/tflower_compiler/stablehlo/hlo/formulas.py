"""Small elementwise formulas that StableHLO has no op for."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from tflower_compiler import ir
from tflower_compiler.stablehlo.hlo.values import (
    Operand,
    Value,
    bitcast_convert,
    ceil,
    clamp,
    complex_,
    convert,
    floor,
    imag,
    not_equal,
    real,
    select,
)

_Function = TypeVar("_Function", bound=Callable[..., Any])


def is_half(dtype: np.dtype) -> bool:
    """Whether `dtype` is float16 or bfloat16."""
    return ir.is_float(dtype) and dtype.itemsize == 2


def widened(function: _Function) -> _Function:
    """Makes a formula compute half-precision operands in f32, and round its results once."""

    @functools.wraps(function)
    def in_float32(*operands: Any, **options: Any) -> Any:
        halves = [x.dtype for x in operands if isinstance(x, ir.Value) and is_half(x.dtype)]
        if not halves:
            return function(*operands, **options)
        results = function(*(_retyped(x, halves[0], np.float32) for x in operands), **options)
        if isinstance(results, ir.Value):
            return _retyped(results, np.float32, halves[0])
        return [_retyped(result, np.float32, halves[0]) for result in results]

    return cast(_Function, in_float32)


def _retyped(x: Any, old: Any, new: Any) -> Any:
    return convert(x, new) if isinstance(x, ir.Value) and x.dtype == old else x


def is_nan(x: ir.Value) -> Value:
    return not_equal(x, x)


def truncate(x: Value) -> Value:
    """Rounds floats toward zero."""
    return select(x < 0, ceil(x), floor(x))


def to_integer(x: Value, dtype: DTypeLike) -> Value:
    """As `convert`, whose result the specification leaves open for NaN and beyond the limits."""
    limits, wide = np.iinfo(np.dtype(dtype).name), convert(x, np.float32) if is_half(x.dtype) else x
    highest = wide.dtype.type(limits.max)
    is_exact = int(highest) == limits.max
    inside = clamp(wide, limits.min, highest if is_exact else np.nextafter(highest, 0 * highest))
    result = convert(select(is_nan(wide), 0, inside), dtype)
    return result if is_exact else select(wide >= highest, limits.max, result)


def is_negative(x: ir.Value) -> Value:
    """A float's sign bit, which -0 has too."""
    return bitcast_convert(x, f"i{x.dtype.itemsize}") < 0


def copy_sign(magnitude: Value, sign: ir.Value) -> Value:
    return select(is_negative(sign), -abs(magnitude), abs(magnitude))


def conjugate(x: Value) -> Value:
    return complex_(real(x), -imag(x)) if x.dtype.kind == "c" else x


def polynomial(x: Value, coefficients: Any) -> Value:
    """Horner's rule, with the coefficient of the highest power first."""
    total: Operand = coefficients[0]
    for coefficient in coefficients[1:]:
        total = x * total + coefficient
    return cast(Value, total)


def order_key(x: ir.Value) -> Value:
    """An integer that orders floats as IEEE's totalOrder does. Other types are their own key."""
    if not ir.is_float(x.dtype):
        return Value(x.ssa)
    bits = bitcast_convert(x, f"i{x.dtype.itemsize}")
    return select(bits < 0, bits ^ np.iinfo(bits.dtype.name).max, bits)
