"""Padding with a constant, or with a tensor's own mirror image."""

from __future__ import annotations

import numpy as np

from tflower_compiler import ir
from tflower_compiler.expr.sizes import same
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.filling import zeros
from tflower_tf.lowerings.registry import lowers

_MIRROR_OFFSETS = {"REFLECT": 1, "SYMMETRIC": 0}
"""How far inside the edge each mode's mirror image starts."""


def amounts(paddings: np.ndarray, rank: int) -> tuple[list[int], list[int]]:
    """What goes before each axis and what goes after it."""
    if paddings.shape != (rank, 2) or (paddings < 0).any():
        raise InvalidModelError(f"{paddings.tolist()} is not a pair of sizes for {rank} axes")
    return paddings[:, 0].tolist(), paddings[:, 1].tolist()


@lowers("tf.Pad", "tf.PadV2")
def pad(x: Value, paddings: ir.SizeArray, filler: Value | None) -> Value:
    filler = zeros((), x.dtype) if filler is None else hlo.reshape(filler, ())
    return hlo.pad(x, filler, *amounts(paddings, x.rank))


def _mirror_offset(mode: str) -> int:
    if mode not in _MIRROR_OFFSETS:
        raise InvalidModelError(f"{mode!r} is not a mode of mirror padding")
    return _MIRROR_OFFSETS[mode]


def _mirrored(x: Value, axis: int, start: int, count: int) -> Value:
    return hlo.reverse(hlo.slice_axis(x, axis, start, start + count), [axis])


@lowers("tf.MirrorPad")
def mirror_pad(x: Value, paddings: ir.SizeArray, *, mode: str) -> Value:
    offset = _mirror_offset(mode)
    for axis, (before, after) in enumerate(zip(*amounts(paddings, x.rank), strict=True)):
        room = x.shape[axis] - offset
        if same((before, after), (0, 0)):
            continue
        if before > room or after > room:
            raise InvalidModelError(f"axis {axis} of {x.type} is too short for {mode} padding")
        head, tail = _mirrored(x, axis, offset, before), _mirrored(x, axis, room - after, after)
        x = hlo.concatenate([head, x, tail], axis)
    return x


@lowers("tf.MirrorPadGrad")
def mirror_pad_gradient(gradient: Value, paddings: ir.SizeArray, *, mode: str) -> Value:
    """Folds each margin back onto the elements that it mirrored."""
    offset = _mirror_offset(mode)
    for axis, (before, after) in enumerate(zip(*amounts(paddings, gradient.rank), strict=True)):
        size = gradient.shape[axis] - before - after
        total = hlo.slice_axis(gradient, axis, before, before + size)
        margins = [(0, before, offset), (before + size, after, size - offset - after)]
        for start, count, target in margins:
            if not same(count, 0):
                margin = _mirrored(gradient, axis, start, count)
                total += hlo.pad_axis(margin, 0, axis, target, size - target - count)
        gradient = total
    return gradient
