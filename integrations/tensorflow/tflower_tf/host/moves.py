"""Moving strings. Most ops run their own lowerings, on numbers that stand for the strings.

The few that a text model runs many times in each call are steps, which need no stage.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tflower_compiler import ir
from tflower_compiler.host import has_strings
from tflower_runtime.errors import InputError
from tflower_tf.host.key_index import KeyIndex
from tflower_tf.host.registry import HOST, scalar

_MOVES = """
    BatchToSpaceND BroadcastTo Concat DepthToSpace DynamicPartition DynamicStitch EnsureShape Fill
    Gather GatherNd GatherV2 MirrorPad OneHot Pad PadV2 ParallelDynamicStitch RaggedFillEmptyRows
    RaggedGather RaggedTensorToSparse RaggedTensorToTensor Reshape Reverse ReverseSequence ReverseV2
    Roll Select SelectV2 Slice SpaceToBatchND SpaceToDepth SparseConcat SparseFillEmptyRows
    SparseReorder SparseSlice SparseSplit SparseToDense Split SplitV Squeeze TensorScatterUpdate
    TensorStridedSliceUpdate Tile Transpose Unpack ZerosLike
"""
_MATCHES = "EditDistance ListDiff UniqueV2 UniqueWithCountsV2"

HOST.moves.update(f"tf.{name}" for name in _MOVES.split())
HOST.matches.update(f"tf.{name}" for name in _MATCHES.split())

runs = functools.partial(HOST.runs, when=has_strings)


def _fitting(move: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray:
    """NumPy refuses the shapes, axes and indices that TensorFlow does."""
    try:
        return move(*arguments)
    except (ValueError, IndexError) as error:
        raise InputError(str(error)) from None


@runs("tf.ExpandDims")
def expand_dims(x: np.ndarray, axis: np.ndarray) -> np.ndarray:
    return _fitting(np.expand_dims, x, scalar(axis, "the axis"))


@runs("tf.Pack")
def pack(*parts: np.ndarray, axis: int = 0) -> np.ndarray:
    # A loop over strings makes a vector of each, for which `stack` takes microseconds.
    return parts[0][np.newaxis] if len(parts) == 1 and not axis else _fitting(np.stack, parts, axis)


@runs("tf.ConcatV2")
def concat(parts: list[np.ndarray], axis: np.ndarray) -> np.ndarray:
    return _fitting(np.concatenate, parts, scalar(axis, "the axis"))


@runs("tf.StridedSlice")
def strided_slice(
    x: np.ndarray,
    begins: np.ndarray,
    ends: np.ndarray,
    steps: np.ndarray,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> np.ndarray:
    if not (begins.ndim == 1 and begins.shape == ends.shape == steps.shape):
        raise InputError("the begins, ends and strides must be vectors of one length")
    subscript: list[Any] = []
    for number, begin in enumerate(begins.tolist()):
        if (bit := 1 << number) & (ellipsis_mask | new_axis_mask):
            subscript.append(... if bit & ellipsis_mask else np.newaxis)
        elif bit & shrink_axis_mask:
            subscript.append(begin)
        else:
            end = None if bit & end_mask else ends.item(number)
            subscript.append(slice(None if bit & begin_mask else begin, end, steps.item(number)))
    # With an ellipsis, one element is an array too.
    return _fitting(x.__getitem__, (*subscript,) if ... in subscript else (*subscript, ...))


@runs("tf.Unique", "tf.UniqueWithCounts")
def unique(x: np.ndarray, *, op: ir.Op) -> list[np.ndarray]:
    if x.ndim != 1:
        raise InputError(f"it takes a vector, not the shape {x.shape}")
    # Of equal keys an index holds the last, so it is given them backwards.
    firsts = x.size - 1 - KeyIndex(x[::-1].copy()).find(x)
    is_first = firsts == np.arange(x.size)
    numbers = (np.cumsum(is_first) - 1)[firsts]
    counted = zip([numbers, np.bincount(numbers)], op.types[1:], strict=False)
    return [x[is_first], *(result.astype(type_.dtype) for result, type_ in counted)]


@runs("tf.Equal", "tf.NotEqual")
def equality(
    x: np.ndarray, y: np.ndarray, *, incompatible_shape_error: bool = True, op: ir.Op
) -> np.ndarray:
    is_negated = op.name == "tf.NotEqual"
    try:
        return np.asarray(np.not_equal(x, y) if is_negated else np.equal(x, y))
    except ValueError:
        if incompatible_shape_error:
            raise InputError(f"the shapes {x.shape} and {y.shape} do not broadcast") from None
        return np.array(is_negated)
