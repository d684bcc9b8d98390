"""Elementwise TOSA ops."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from tflower_compiler import ir
from tflower_compiler.stablehlo import chlo, hlo
from tflower_compiler.stablehlo.from_tosa.table import lowers
from tflower_compiler.stablehlo.hlo import Value
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.to_core.elementwise import ignores_nan

_LOGIC: dict[str, Callable[..., Value]] = {
    "and": hlo.and_,
    "not": hlo.not_,
    "or": hlo.or_,
    "xor": hlo.xor,
}

_FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{f"tosa.{kind}_{op}": _LOGIC[op] for kind in ("bitwise", "logical") for op in _LOGIC},
    "tosa.abs": hlo.absolute,
    "tosa.add": hlo.add,
    "tosa.ceil": hlo.ceil,
    "tosa.clz": hlo.count_leading_zeros,
    "tosa.cos": hlo.cosine,
    "tosa.equal": hlo.equal,
    "tosa.erf": functools.partial(chlo.apply, "erf"),
    "tosa.exp": hlo.exponential,
    "tosa.floor": hlo.floor,
    # Other compilers know a loop that counts by `counter < bound`.
    "tosa.greater": lambda x, y: y < x,
    "tosa.greater_equal": lambda x, y: y <= x,
    "tosa.identity": lambda x: x,
    "tosa.intdiv": hlo.divide,
    "tosa.log": hlo.log,
    "tosa.logical_left_shift": hlo.shift_left,
    "tosa.logical_right_shift": hlo.shift_right_logical,
    "tosa.pow": hlo.power,
    "tosa.reciprocal": lambda x: 1 / x,
    "tosa.rsqrt": hlo.rsqrt,
    "tosa.select": hlo.select,
    "tosa.sigmoid": hlo.logistic,
    "tosa.sin": hlo.sine,
    "tosa.sub": hlo.subtract,
    "tosa.tanh": hlo.tanh,
    tosa.DIVIDE: hlo.divide,
    tosa.REMAINDER: hlo.remainder,
}


@lowers(*_FUNCTIONS)
def elementwise(*operands: Value, op: ir.Op) -> Value:
    return _FUNCTIONS[op.name](*operands)


def scalar(x: Value, dtype: DTypeLike) -> Value:
    """A zero point or a filler, which TOSA gives the shape [1]."""
    return hlo.convert(hlo.reshape(x, ()), dtype)


def saturated(x: Value, dtype: DTypeLike) -> Value:
    limits = np.iinfo(np.dtype(dtype).name)
    return hlo.convert(hlo.clamp(x, limits.min, limits.max), dtype)


def with_sign(dtype: np.dtype, is_unsigned: bool) -> np.dtype:
    """TOSA's types are signless, and an attribute says which are unsigned."""
    return np.dtype(f"u{dtype.itemsize}") if is_unsigned else dtype


@lowers("tosa.maximum", "tosa.minimum")
def extremum(x: Value, y: Value, *, op: ir.Op) -> Value:
    if ignores_nan(op):
        x, y = hlo.select(hlo.is_nan(x), y, x), hlo.select(hlo.is_nan(y), x, y)
    return hlo.BINARY[op.name.removeprefix("tosa.")](x, y)


@lowers("tosa.clamp")
def clamp(x: Value, *, min_val: float, max_val: float, op: ir.Op) -> Value:
    numbers = hlo.select(hlo.is_nan(x), min_val, x) if ignores_nan(op) else x
    return hlo.clamp(numbers, min_val, max_val)


@lowers("tosa.negate")
def negate(x: Value, input_zero_point: Value, output_zero_point: Value) -> Value:
    if ir.is_float(x.dtype) or x.dtype.itemsize >= 4:
        return -x
    offset = scalar(input_zero_point, np.int32) + scalar(output_zero_point, np.int32)
    return saturated(offset - hlo.convert(x, np.int32), x.dtype)


@lowers("tosa.arithmetic_right_shift")
def arithmetic_right_shift(x: Value, amounts: Value, *, op: ir.Op) -> Value:
    if not op["round"]:
        return x >> amounts
    last_lost = (x >> (hlo.maximum(amounts, 1) - 1)) & hlo.minimum(amounts, 1)
    return (x >> amounts) + last_lost


@lowers("tosa.mul")
def mul(x: Value, y: Value, shift: ir.Constant[int], *, op: ir.Op) -> Value:
    dtype = op.types[0].dtype
    if not shift:
        return hlo.convert(x, dtype) * hlo.convert(y, dtype)
    product = hlo.convert(x, np.int64) * hlo.convert(y, np.int64)
    return hlo.convert(((product >> (shift - 1)) + 1) >> 1, dtype)


@lowers("tosa.cast")
def cast(x: Value, *, input_unsigned: bool = False, op: ir.Op) -> Value:
    dtype = op.types[0].dtype
    if not ir.is_float(x.dtype) or dtype.kind not in "iu":
        return hlo.convert(hlo.convert(x, with_sign(x.dtype, input_unsigned)), dtype)
    return hlo.to_integer(hlo.round_nearest_even(x), dtype)


@lowers("tosa.table")
def table(x: Value, entries: Value) -> Value:
    wide = hlo.convert(x, np.int32)
    if x.dtype == np.int8:
        return hlo.take(entries, wide + 128)
    below, above = (hlo.convert(hlo.take(entries, (wide >> 7) + n), np.int32) for n in (256, 257))
    return (below << 7) + (above - below) * (wide & 127)
