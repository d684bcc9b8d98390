"""The types of expressions, and what each scalar operation means, in NumPy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from tflower_runtime.errors import Misfit


@dataclass(frozen=True, eq=False, repr=False)
class Scalar:
    """An element type. `kind` is bool, signed, unsigned, float or index."""

    name: str
    kind: str
    dtype: np.dtype
    is_float: bool
    bits: int
    low: int
    high: int

    def __repr__(self) -> str:
        return self.name

    @property
    def is_signed(self) -> bool:
        return self.kind in ("signed", "index")

    @property
    def size(self) -> int:
        return self.dtype.itemsize


SCALARS: dict[str, Scalar] = {}


def _declare(name: str, kind: str, dtype: DTypeLike) -> Scalar:
    dtype = np.dtype(dtype)
    if kind in ("bool", "float"):
        low, high = 0, int(kind == "bool")
    else:
        low, high = int(np.iinfo(dtype.name).min), int(np.iinfo(dtype.name).max)
    bits = 1 if kind == "bool" else 8 * dtype.itemsize
    SCALARS[name] = Scalar(name, kind, dtype, kind == "float", bits, low, high)
    return SCALARS[name]


BOOL = _declare("b1", "bool", bool)
I8, I16, I32, I64 = (_declare(f"s{bits}", "signed", f"int{bits}") for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (_declare(f"u{bits}", "unsigned", f"uint{bits}") for bits in (8, 16, 32, 64))
F16, F32, F64 = (_declare(f"f{bits}", "float", f"float{bits}") for bits in (16, 32, 64))
BF16 = _declare("bf16", "float", ml_dtypes.bfloat16)
_BY_DTYPE = {scalar.dtype: scalar for scalar in SCALARS.values()}

INDEX = _declare("index", "index", np.int64)
"""Positions in tensors. They never overflow, so they follow the algebra of whole numbers."""


def scalar_of(dtype: Scalar | DTypeLike) -> Scalar:
    scalar = dtype if isinstance(dtype, Scalar) else _BY_DTYPE.get(np.dtype(dtype))
    if scalar is None:
        raise Misfit("it takes only booleans and real numbers")
    return scalar


def convert(values: Any, target: Scalar) -> Any:
    """A cast. Integers wrap; floats truncate and saturate, with NaN becoming 0."""
    if not scalar_of(values.dtype).is_float or target.is_float or target is BOOL:
        if target in (F16, BF16):
            values = values.astype(np.float32)
        return values.astype(target.dtype)
    wide = np.nan_to_num(values.astype(np.float64))
    is_above = wide >= float(target.high)
    inside = np.where(is_above, 0, np.maximum(wide, target.low)).astype(target.dtype)
    return np.where(is_above, target.dtype.type(target.high), inside)


def _divide(a: Any, b: Any) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _unsigned(x: Any) -> Any:
    return x.astype(f"u{x.dtype.itemsize}")


def _leading_zeros(x: Any) -> Any:
    smeared = _unsigned(x)
    for step in range((8 * x.dtype.itemsize).bit_length() - 1):
        smeared = smeared | (smeared >> (1 << step))
    return np.bitwise_count(~smeared).astype(x.dtype)


def _packed_dot(left: DTypeLike, right: DTypeLike) -> Callable[[Any, Any], Any]:
    def dot(a: Any, b: Any) -> Any:
        parts = np.array(a)[..., None].view(left), np.array(b)[..., None].view(right)
        return (parts[0].astype(np.int32) * parts[1]).sum(axis=-1, dtype=np.int32)

    return dot


def _widened_bytes(first: int) -> Callable[[Any, Any], Any]:
    def widened(word: Any, pair: Any) -> Any:
        chosen = np.array(word)[..., None].view(np.int8)[..., first::2]
        return (np.array(pair)[..., None].view(np.int16) + chosen).view(np.int32)[..., 0]

    return widened


PACKED_DOTS = {
    "dot_s16": (I16, I16),
    "dot_u8s8": (U8, I8),
    "dot_s8": (I8, I8),
}
"""Ops that read two s32 words as small vectors of these types, and give their dot product."""

COMPARISONS = {"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal}

OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    # Integer division truncates. Its divisor is never zero, and its quotient always fits.
    "div": _divide,
    "rem": np.fmod,
    "neg": np.negative,
    "abs": np.abs,
    # Both pass NaN on.
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    # The amount is less than the width. `shr` keeps the sign of a signed type.
    "shl": np.left_shift,
    "shr": np.right_shift,
    "popcount": lambda x: np.bitwise_count(_unsigned(x)).astype(x.dtype),
    "leading_zeros": _leading_zeros,
    "floor": np.floor,
    "ceil": np.ceil,
    "round_even": np.rint,
    "sqrt": np.sqrt,
    "cbrt": np.cbrt,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "logistic": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),
    "tanh": np.tanh,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "pow": np.power,
    "atan2": np.arctan2,
    # `a * b + c`, rounded once or twice as the target likes.
    "fma": lambda a, b, c: (a.astype(np.float64) * b + c).astype(a.dtype),
    # `(a * b + nudge) >> 31` on s32, without overflow in between. `b` and `nudge` are >= 0.
    "mul_high": lambda a, b, nudge: ((a.astype(np.int64) * b + nudge) >> 31).astype(np.int32),
    # The upper word of `a * b` plus the number that has these two words, all on s32.
    "mul_add_high": lambda a, b, low, high: (
        (a.astype(np.int64) * b + _unsigned(low) >> 32).astype(np.int32) + high
    ),
    # Adds the signed bytes 0 and 2, or 1 and 3, of one s32 to the two halves of another.
    "even_bytes": _widened_bytes(0),
    "odd_bytes": _widened_bytes(1),
    **{name: _packed_dot(left.dtype, right.dtype) for name, (left, right) in PACKED_DOTS.items()},
    **COMPARISONS,
}

CONTRACT = "contract"
"""A sum of products that is worth a register tile: a matrix product or a convolution."""
DIRECT = "direct"
"""As `CONTRACT`, but the error of each sum may depend only on its own terms."""
COARSE = "coarse"
"""As `CONTRACT`, with integer weights. It may round its inputs, though less than LiteRT does."""
CONTRACTIONS = (CONTRACT, DIRECT, COARSE)

REDUCTIONS = {
    **{op: op for op in ("add", "mul", "min", "max", "and", "or", "xor")},
    **dict.fromkeys(CONTRACTIONS, "add"),
}
"""Each kind of reduction, and the operation that it combines with."""


def identity_of(op: str, type_: Scalar) -> float:
    """The result of reducing nothing with `op`."""
    if op in ("min", "max") and type_.is_float:
        return np.inf if op == "min" else -np.inf
    all_ones = -1 if type_.is_signed else type_.high
    return {"mul": 1, "min": type_.high, "max": type_.low, "and": all_ones}.get(op, 0)
