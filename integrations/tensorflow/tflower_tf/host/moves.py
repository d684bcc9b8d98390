"""Moving strings. Most ops run their own lowerings, on numbers that stand for the strings.

The few that a text model runs many times in each call are steps, which need no stage.
"""

from __future__ import annotations

import contextlib
import functools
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


class _Fitting(contextlib.AbstractContextManager[None]):
    """NumPy refuses the shapes, axes and indices that TensorFlow does."""

    def __exit__(self, _: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, ValueError | IndexError):
            raise InputError(str(error)) from None


@runs("tf.ExpandDims")
def expand_dims(x: np.ndarray, axis: np.ndarray) -> np.ndarray:
    with _Fitting():
        return np.expand_dims(x, scalar(axis, "the axis"))


@runs("tf.Pack")
def pack(*parts: np.ndarray, axis: int = 0) -> np.ndarray:
    with _Fitting():
        return np.stack(parts, axis)


@runs("tf.ConcatV2")
def concat(parts: list[np.ndarray], axis: np.ndarray) -> np.ndarray:
    with _Fitting():
        joined: np.ndarray = np.concatenate(parts, scalar(axis, "the axis"))
    return joined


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
    def part(bit: int, begin: int, end: int, step: int) -> Any:
        if bit & (ellipsis_mask | new_axis_mask):
            return ... if bit & ellipsis_mask else np.newaxis
        if bit & shrink_axis_mask:
            return begin
        return slice(None if bit & begin_mask else begin, None if bit & end_mask else end, step)

    with _Fitting():
        bounds = zip(*(vector.ravel().tolist() for vector in (begins, ends, steps)), strict=True)
        subscript = [part(1 << position, *bound) for position, bound in enumerate(bounds)]
        # With an ellipsis, one element is an array too.
        return x[(*subscript, *[...] * (... not in subscript))]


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
