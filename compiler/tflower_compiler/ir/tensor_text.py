"""Tensor types and the elements of literals, from the pieces of text that the parser has read."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tflower_compiler.ir import tensorflow_syntax
from tflower_compiler.ir.attributes import Dense, Literal
from tflower_compiler.ir.types import (
    ELEMENTS,
    SPECIAL_ELEMENTS,
    STRING,
    Quantization,
    Type,
    is_float,
)

_QUANTIZED = re.compile(
    r"!quant\.uniform<s?(?P<sign>[iu])i?(?P<bits>\d+)(<(?P<low>-?\d+):(?P<high>-?\d+)>)?"
    r":(?P<expressed>bf16|f16|f32|f64)(:(?P<axis>\d+))?,\{?(?P<pairs>[^{}]*)\}?>"
)
"""Such a type without its spaces."""
_ODD_WIDTHS = {"i2": 2, "i4": 4, "ui4": 4, "i48": 48}
"""The bits of the element types that are held in a wider dtype."""


def _quantization(match: re.Match[str], rank: int | None) -> Quantization:
    """Old converters gave a bias the quantized dimension of its weights."""
    pairs = [pair.partition(":") for pair in match["pairs"].split(",")]
    return Quantization(
        scales=tuple(float(_element(scale, np.dtype(float))) for scale, _, _ in pairs),
        zero_points=tuple(int(zero_point or 0) for _, _, zero_point in pairs),
        axis=None if match["axis"] is None else 0 if rank == 1 else int(match["axis"]),
        limits=(int(match["low"]), int(match["high"])) if match["low"] else None,
        expressed=ELEMENTS[match["expressed"]],
    )


def tensor_type(shape: Sequence[int] | None, element: str) -> Type:
    quantization = None
    element = tensorflow_syntax.QUANTIZED_ELEMENTS.get(element, element)
    if match := _QUANTIZED.fullmatch("".join(element.split())):
        quantization = _quantization(match, None if shape is None else len(shape))
        element = ("ui" if match["sign"] == "u" else "i") + match["bits"]
    element = element.removeprefix("s")
    if element in ELEMENTS:
        return Type(shape, ELEMENTS[element], quantization)
    special = element.partition("<")[0]
    if special not in SPECIAL_ELEMENTS:
        raise ValueError(f"unknown element type {element}")
    return Type.of_special(special, shape).with_quantization(quantization)


def _element(item: Any, dtype: np.dtype) -> Any:
    """An element of a dense literal: a tuple is complex, and hexadecimal gives a float's bits."""
    if isinstance(item, tuple):
        part = np.finfo(dtype).dtype
        return complex(_element(item[0], part), _element(item[1], part))
    if isinstance(item, bytes) != (dtype == STRING):
        raise ValueError(f"{item!r} is not a value of type {dtype}")
    if isinstance(item, bytes):
        return item
    if item in ("true", "false"):
        return item == "true"
    if not is_float(dtype):
        return int(item, 16 if "x" in item else 10)
    if item.startswith("0x"):
        return np.array(int(item, 16), f"u{dtype.itemsize}").view(dtype)[()]
    return float(item)


def raw_elements(content: bytes, type_: Type) -> np.ndarray:
    """Each element fills whole bytes, but older versions of MLIR pack booleans into bits."""
    raw = np.frombuffer(content, np.uint8)
    if type_.dtype == bool:
        is_packed = raw.size == -(-type_.size // 8)
        return (np.unpackbits(raw, count=type_.size, bitorder="little") if is_packed else raw) != 0
    if type_.special not in _ODD_WIDTHS:
        return raw.view(type_.dtype)
    bits, size = _ODD_WIDTHS[type_.special], type_.dtype.itemsize
    rows = raw.reshape(-1, -(-bits // 8))
    wide = np.pad(rows, [(0, 0), (0, size - rows.shape[1])]).view(type_.dtype).ravel()
    return (wide << (8 * size - bits)) >> (8 * size - bits)


def elements(content: Any, type_: Type) -> np.ndarray:
    if isinstance(content, bytes) and type_.dtype != STRING:
        return raw_elements(bytes.fromhex(content[2:].decode()), type_)
    items = content if isinstance(content, list) else [content]
    values = [_element(item, type_.dtype) for item in items]
    if type_.dtype.kind == "i":
        # MLIR's integers have no sign, so a literal may give the bits of a negative one.
        span = 1 << _ODD_WIDTHS.get(type_.special or "", 8 * type_.dtype.itemsize)
        values = [value - span if span // 2 <= value < span else value for value in values]
    return np.array(values, type_.dtype)


def tensor_literal(flat: np.ndarray, type_: Type, may_repeat: bool) -> Literal:
    if flat.size == 1 and may_repeat:
        array = np.broadcast_to(flat.reshape(()), type_.shape)
    else:
        array = flat.reshape(type_.shape)
    return Literal(array if type_ == Type.of(array) else Dense(array, type_))
