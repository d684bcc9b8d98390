"""What TOSA 1.0 can say: the types of its integer and float profiles, within the 8K level."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tflower_compiler import ir
from tflower_compiler.expr.sizes import counts_in, same, typical

MAX_RANK = 6
"""The highest rank of a tensor in the 8K level of TOSA's specification."""
MAX_WINDOW = 8192
"""That level's limit on kernels, strides and padding."""
MAX_OPERANDS = 64
"""That level's limit on a list of tensors."""

_LIMITS_SHAPES = ContextVar("limits_shapes", default=True)

_FLOATS = ("f16", "f32")
_NARROW = ("i8", "i16")
_INTEGERS = (*_NARROW, "i32")
_NUMBERS = (*_INTEGERS, *_FLOATS)

_OPS_BY_ELEMENTS = {
    _FLOATS: "ceil cos erf exp floor log pow reciprocal reduce_product rsqrt sigmoid sin tanh",
    ("f32",): "fft2d rfft2d",
    ("i1",): "logical_and logical_not logical_or logical_xor reduce_all reduce_any",
    ("i32",): "clz intdiv",
    ("i32", *_FLOATS): "abs add equal greater greater_equal maximum minimum reduce_sum sub",
    _NARROW: "table",
    (*_NARROW, *_FLOATS): (
        "argmax avg_pool2d clamp conv2d conv3d depthwise_conv2d matmul max_pool2d resize "
        "transpose_conv2d"
    ),
    _INTEGERS: (
        "arithmetic_right_shift bitwise_and bitwise_not bitwise_or bitwise_xor "
        "logical_left_shift logical_right_shift"
    ),
    _NUMBERS: "gather mul negate reduce_max reduce_min scatter",
    ("i1", *_NUMBERS): "cast concat pad reshape reverse select slice tile transpose",
    ("i48", "ui8", "ui16", *_INTEGERS): "rescale",
    ("i1", "i4", "i48", "ui8", "ui16", *_NUMBERS): "const custom identity",
}

ELEMENTS = {
    f"tosa.{name}": elements
    for elements, names in _OPS_BY_ELEMENTS.items()
    for name in names.split()
}
"""The element types that each op takes. Unsigned ones stand for the signless type of their bits."""


@contextmanager
def any_shapes() -> Iterator[None]:
    """Inside, ops may be built on empty tensors, on those of any rank, and with any window."""
    token = _LIMITS_SHAPES.set(False)
    try:
        yield
    finally:
        _LIMITS_SHAPES.reset(token)


def element_name(type_: ir.Type) -> str:
    return type_.special or ir.ELEMENT_NAMES.get(type_.dtype) or str(type_.dtype)


def _largest_window(name: str, operands: Sequence[ir.Type], attributes: Mapping[str, Any]) -> int:
    """Of the kernels with their dilations, the strides and the padding."""
    if "stride" not in attributes:
        return 0
    if "kernel" in attributes:
        kernel = attributes["kernel"]
    else:
        kernel = (
            operands[1].shape[:2] if name == "tosa.depthwise_conv2d" else operands[1].shape[1:-1]
        )
    dilations = attributes.get("dilation", [1] * len(kernel))
    padding = attributes.get("pad") or attributes.get("out_pad", ())
    extents = [size * dilation for size, dilation in zip(kernel, dilations, strict=True)]
    return max(int(typical(size)) for size in (*extents, *attributes["stride"], *padding))


def why_not(
    name: str,
    operands: Sequence[ir.Type],
    results: Sequence[ir.Type],
    attributes: Mapping[str, Any] | None = None,
) -> str | None:
    """The reason why TOSA has no op `name` of these types and attributes, or None if it has."""
    tensors = [type_ for type_ in (*operands, *results) if type_.special != "!tosa.shape"]
    for type_ in tensors if _LIMITS_SHAPES.get() else ():
        if not type_.is_ranked:
            return "TOSA needs to know the rank of a tensor"
        if len(type_.shape) > MAX_RANK:
            return f"TOSA has no tensors of rank {len(type_.shape)}"
        if any(size == 0 for size in type_.shape if not _may_be_zero(size, name, results)):
            return "TOSA has no empty tensors"
    if _LIMITS_SHAPES.get() and _largest_window(name, operands, attributes or {}) > MAX_WINDOW:
        return f"TOSA has no windows or strides over {MAX_WINDOW}"
    if name in ("tosa.cast", "tosa.custom", "tosa.select") or name not in ELEMENTS:
        checked = tensors
    else:
        checked = tensors[:1]
    for element in map(element_name, checked):
        if element not in ELEMENTS.get(name, ELEMENTS["tosa.const"]):
            return f"{name} does not take {element}"
    return None


def _may_be_zero(size: int, name: str, results: Sequence[ir.Type]) -> bool:
    """Code that counts is never exported. Only products and windows of nothing are a case apart."""
    if not counts_in([size]):
        return False
    is_summing = any(word in name for word in ("argmax", "matmul", "conv", "pool"))
    return not is_summing or any(same(size, kept) for kept in results[0].shape)
