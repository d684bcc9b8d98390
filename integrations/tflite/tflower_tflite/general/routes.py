"""The builtins that are a TensorFlow op under another name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_tf.lowerings.reductions import finite_limit
from tflower_tflite.general import extremes
from tflower_tflite.general.registry import (
    StoredTensor,
    fused,
    lowered,
    lowered_many,
    lowers,
    require_floats,
    require_real,
)


@dataclass(frozen=True)
class Route:
    """A `tf` op with the same operands. `renamed` gives its names for attributes that differ."""

    target: str
    renamed: Mapping[str, str] = field(default_factory=dict)
    fixed: Mapping[str, Any] = field(default_factory=dict)

    def attributes(self, op: ir.Op) -> dict[str, Any]:
        given = {self.renamed.get(key, key): value for key, value in op.attribute_values.items()}
        return {**given, **self.fixed}


def _routes(targets: Mapping[str, str | Route]) -> dict[str, Route]:
    return {
        f"tfl.{name}": Route(target) if isinstance(target, str) else target
        for name, target in targets.items()
    }


MOVING = _routes(
    {
        "batch_to_space_nd": "tf.BatchToSpaceND",
        "bitcast": "tf.Bitcast",
        "bitwise_xor": "tf.BitwiseXor",
        "broadcast_args": "tf.BroadcastArgs",
        "broadcast_to": "tf.BroadcastTo",
        "depth_to_space": "tf.DepthToSpace",
        "expand_dims": "tf.ExpandDims",
        "fill": "tf.Fill",
        "gather_nd": "tf.GatherNd",
        "matrix_diag": "tf.MatrixDiag",
        "matrix_set_diag": "tf.MatrixSetDiag",
        "mirror_pad": "tf.MirrorPad",
        "one_hot": "tf.OneHot",
        "pack": "tf.Pack",
        "padv2": "tf.PadV2",
        "rank": "tf.Rank",
        "reshape": "tf.Reshape",
        "reverse_sequence": "tf.ReverseSequence",
        "reverse_v2": "tf.ReverseV2",
        "right_shift": "tf.RightShift",
        "scatter_nd": "tf.ScatterNd",
        "select_v2": "tf.SelectV2",
        "shape": "tf.Shape",
        "slice": "tf.Slice",
        "space_to_depth": "tf.SpaceToDepth",
        "sparse_to_dense": Route("tf.SparseToDense", fixed={"validate_indices": False}),
        "split": Route("tf.Split", {"num_splits": "num_split"}),
        "split_v": Route("tf.SplitV", {"num_splits": "num_split"}),
        "squeeze": "tf.Squeeze",
        "tile": "tf.Tile",
        "topk_v2": "tf.TopKV2",
        "unique": "tf.Unique",
        "unpack": "tf.Unpack",
        "where": "tf.Where",
        "zeros_like": "tf.ZerosLike",
    }
)
"""These treat a quantized tensor as the integers that it stores."""

PADDING = _routes({"pad": "tf.Pad", "space_to_batch_nd": "tf.SpaceToBatchND"})
"""These fill with the zero point."""

COMPUTING = _routes(
    {
        "abs": "tf.Abs",
        "add": "tf.AddV2",
        "add_n": "tf.AddN",
        "batch_matmul": "tf.BatchMatMulV2",
        "bucketize": "tf.Bucketize",
        "ceil": "tf.Ceil",
        "complex_abs": "tf.ComplexAbs",
        "cumsum": "tf.Cumsum",
        "div": "tf.Div",
        "equal": "tf.Equal",
        "floor": "tf.Floor",
        "floor_div": "tf.FloorDiv",
        "floor_mod": "tf.FloorMod",
        "greater": "tf.Greater",
        "greater_equal": "tf.GreaterEqual",
        "imag": "tf.Imag",
        "less": "tf.Less",
        "less_equal": "tf.LessEqual",
        "logical_and": "tf.LogicalAnd",
        "logical_not": "tf.LogicalNot",
        "logical_or": "tf.LogicalOr",
        "mul": "tf.Mul",
        "neg": "tf.Neg",
        "not_equal": "tf.NotEqual",
        "pow": "tf.Pow",
        "range": "tf.Range",
        "real": "tf.Real",
        "relu": "tf.Relu",
        "relu6": "tf.Relu6",
        "round": "tf.Round",
        "segment_sum": "tf.SegmentSum",
        "sign": "tf.Sign",
        "square": "tf.Square",
        "squared_difference": "tf.SquaredDifference",
        "sub": "tf.Sub",
        "unsorted_segment_max": "tf.UnsortedSegmentMax",
        "unsorted_segment_min": "tf.UnsortedSegmentMin",
        "unsorted_segment_prod": "tf.UnsortedSegmentProd",
        "unsorted_segment_sum": "tf.UnsortedSegmentSum",
    }
)
"""These are the `tf` op only where nothing is quantized."""

ON_FLOATS = _routes(
    {
        "atan2": "tf.Atan2",
        "cos": "tf.Cos",
        "elu": "tf.Elu",
        "exp": "tf.Exp",
        "leaky_relu": "tf.LeakyRelu",
        "local_response_normalization": Route("tf.LRN", {"radius": "depth_radius"}),
        "log": "tf.Log",
        "log_softmax": "tf.LogSoftmax",
        "logistic": "tf.Sigmoid",
        "resize_bilinear": "tf.ResizeBilinear",
        "rfft2d": "tf.RFFT2D",
        "rsqrt": "tf.Rsqrt",
        "sin": "tf.Sin",
        "sqrt": "tf.Sqrt",
        "tanh": "tf.Tanh",
    }
)

REDUCING = _routes(
    {
        "mean": "tf.Mean",
        "reduce_all": "tf.All",
        "reduce_any": "tf.Any",
        "reduce_max": "tf.Max",
        "reduce_min": "tf.Min",
        "reduce_prod": "tf.Prod",
        "sum": "tf.Sum",
    }
)
_EXTREMES = {"tfl.reduce_max": "maximum", "tfl.reduce_min": "minimum"}
_SEGMENT_EXTREMES = {"tfl.unsorted_segment_max": "maximum", "tfl.unsorted_segment_min": "minimum"}
_FINITE = ("tfl.add", "tfl.add_n", "tfl.div", "tfl.mul", "tfl.sub")


def _follow(route: Route, operands: Sequence[hlo.Value], op: ir.Op) -> list[hlo.Value]:
    dtypes = [type_.dtype for type_ in op.types]
    return lowered_many(route.target, operands, dtypes, **route.attributes(op))


@lowers(*MOVING)
def move(*operands: StoredTensor, op: ir.Op) -> list[hlo.Value]:
    return _follow(MOVING[op.name], operands, op)


@lowers("tfl.cast")
def cast(x: StoredTensor, *, packed_bits: int | None = None, op: ir.Op) -> hlo.Value:
    """In LiteRT floats saturate, and NaN becomes the largest integer."""
    if packed_bits:
        raise ir.Declined(f"{x.dtype} does not convert to {packed_bits} bits")
    dtype = op.types[0].dtype
    if ir.is_float(x.dtype) and dtype.kind in "iu":
        return hlo.select(hlo.equal(x, x), hlo.convert(x, dtype), np.iinfo(dtype).max)
    return lowered("tf.Cast", [x], dtype)


@lowers("tfl.range", benefit=2)
def float_range(
    start: ir.SizeArray, limit: StoredTensor, delta: ir.Constant[np.ndarray]
) -> hlo.Value:
    """LiteRT adds the step again and again, so its rounding errors pile up.

    Whole numbers have none, as far as their type holds them all.
    """
    if not ir.is_float(delta.dtype):
        raise ir.Declined("")
    start = start.astype(delta.dtype)
    exact = lowered("tf.Range", [hlo.constant(start), limit, hlo.constant(delta)], start.dtype)
    ir.limits.check_shape(exact.shape, "its result")
    if exact.type.is_sized and start % 1 == delta % 1 == 0:
        largest = abs(int(start.item())) + abs(int(delta.item())) * exact.size
        if largest <= 2 ** np.finfo(start.dtype).nmant:
            return exact
    steps = np.full(exact.shape, delta.item(), start.dtype)
    steps[:1] = start.item()
    return hlo.constant(np.cumsum(steps))


@lowers(*PADDING)
def pad(x: StoredTensor, *amounts: StoredTensor, op: ir.Op) -> hlo.Value:
    quantization = op.types[0].quantization
    if quantization is None:
        return _follow(PADDING[op.name], [x, *amounts], op)[0]
    [padded] = _follow(PADDING[op.name], [x - quantization.zero_point, *amounts], op)
    return padded + quantization.zero_point


@lowers(*COMPUTING)
def compute(
    *operands: StoredTensor, fused_activation_function: str = "NONE", op: ir.Op
) -> hlo.Value:
    require_real(*operands)
    values: list[hlo.Value] = list(operands)
    if combiner := _SEGMENT_EXTREMES.get(op.name):
        values[0] = extremes.beating(combiner, values[0], finite_limit(combiner, values[0].dtype))
    [result] = _follow(COMPUTING[op.name], values, op)
    return fused(result, fused_activation_function) if op.name in _FINITE else result


@lowers(*ON_FLOATS)
def compute_floats(x: StoredTensor, *operands: StoredTensor, op: ir.Op) -> hlo.Value:
    require_floats(x)
    return _follow(ON_FLOATS[op.name], [x, *operands], op)[0]


@lowers(*REDUCING)
def reduce(x: StoredTensor, axes: StoredTensor, *, op: ir.Op) -> hlo.Value:
    """LiteRT ignores the axes of a scalar, and starts an extreme from the type's finite limit."""
    if op.name not in _EXTREMES:
        require_real(x)
    values: hlo.Value = x
    is_finite = op.name in _EXTREMES and ir.is_float(x.dtype)
    if is_finite and x.size and x.rank:
        reduced = {axis % x.rank for axis in ir.require_constant(axes, "its axes").flat}
        first = hlo.reshape(hlo.slice_axis(hlo.reshape(x, [x.size]), 0, 0, 1), ())
        start = first if len(reduced) == x.rank else finite_limit(_EXTREMES[op.name], x.dtype)
        values = extremes.beating(_EXTREMES[op.name], x, start)
    [result] = _follow(REDUCING[op.name], [values, axes], op) if x.rank else [x]
    if not is_finite or x.size:
        return result
    return hlo.broadcast_to(finite_limit(_EXTREMES[op.name], x.dtype), result.shape)
