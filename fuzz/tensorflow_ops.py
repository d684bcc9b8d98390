"""The ops of random TensorFlow programs, grouped by how they round.

Each is a function of tensors that works both eagerly, for the reference, and in a trace.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from fuzz import rounding
from fuzz.kinds import InvalidProgram

Tensor = Any


class Op(NamedTuple):
    function: Callable[..., Any]
    rule: rounding.Rule


def _subscript(index: Sequence[Any]) -> tuple[Any, ...]:
    """A list stands for a slice, and the empty one for an ellipsis."""
    return tuple((slice(*part) if part else ...) if type(part) is list else part for part in index)


def _set_slice(x: Tensor, part: Tensor, index: Sequence[Sequence[int]]) -> Tensor:
    begin, end, strides = zip(*index)
    return tf.raw_ops.TensorStridedSliceUpdate(
        input=x, begin=begin, end=end, strides=strides, value=part
    )


def _window(x: Tensor, start: Tensor, axis: int, size: int) -> Tensor:
    is_axis = np.arange(x.shape.rank) == axis
    return tf.slice(x, start * is_axis.astype(np.int32), np.where(is_axis, size, -1).tolist())


def _refill(x: Tensor, shape: Sequence[int]) -> Tensor:
    """The elements of `x`, repeated or cut off to fill `shape`."""
    count = int(np.prod(shape))
    return tf.reshape(tf.tile(tf.reshape(x, [-1]), [-(-count // tf.size(x))])[:count], shape)


def _scatter_update(x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    if tf.executing_eagerly():
        rows = np.reshape(indices, [-1, indices.shape[-1]])
        if len(np.unique(rows, axis=0)) < len(rows):
            raise InvalidProgram("TensorFlow leaves open which of two updates wins")
    return tf.tensor_scatter_nd_update(x, indices, updates)


def _division(function: Callable[..., Any]) -> Callable[..., Any]:
    def divide(x: Tensor, y: Tensor) -> Tensor:
        if tf.executing_eagerly():
            overflows = x.dtype.is_integer and np.any(y.numpy() == -1) and x.dtype.min in x.numpy()
            if overflows or not np.all(y.numpy()):
                raise InvalidProgram("the quotient is not defined")
        return function(x, y)

    return divide


def _conv3d(x: Tensor, w: Tensor, strides: Sequence[int], padding: str) -> Tensor:
    if tf.executing_eagerly():
        spare = (np.array(x.shape[1:-1]) - 1) % strides[1:-1] + 1 - w.shape[:-2]
        if padding == "SAME" and spare.max() > 1:
            raise InvalidProgram("TensorFlow's Eigen kernel pads by a negative amount")
        if x.shape[-1] != w.shape[-2]:
            raise InvalidProgram("the channels differ, which goes unnoticed in an empty image")
    return tf.nn.conv3d(x, w, strides, padding)


def _depthwise(x: Tensor, w: Tensor, stride: int = 1, **options: Any) -> Tensor:
    return tf.nn.depthwise_conv2d(x, w, [1, stride, stride, 1], **options)


def _transposed(x: Tensor, w: Tensor, size: Sequence[int], **options: Any) -> Tensor:
    return tf.nn.conv2d_transpose(x, w, [tf.shape(x)[0], *size, w.shape[2]], **options)


def _named(module: Any, names: str) -> dict[str, Callable[..., Any]]:
    return {name: getattr(module, name) for name in names.split()}


_FUNCTIONS: dict[rounding.Rule, dict[str, Callable[..., Any]]] = {
    rounding.moving: {
        **_named(tf, "identity transpose reshape expand_dims squeeze tile reverse roll pad"),
        **_named(tf, "broadcast_to gather gather_nd boolean_mask where split unstack sort"),
        **_named(tf, "maximum minimum negative abs reduce_max reduce_min zeros_like repeat"),
        **_named(tf, "clip_by_value reverse_sequence"),
        **_named(tf.nn, "relu relu6 max_pool2d depth_to_space space_to_depth"),
        "band_part": tf.linalg.band_part,
        "concat": lambda *parts, axis: tf.concat(parts, axis),
        "stack": lambda *parts, axis: tf.stack(parts, axis),
        "subscript": lambda x, index: x[_subscript(index)],
        "set_slice": _set_slice,
        "window": _window,
        "refill": _refill,
        "largest": lambda x, k: tf.math.top_k(x, k).values,
        "resize": lambda x, size: tf.image.resize(x, size, "nearest"),
        "scatter_update": _scatter_update,
        "scatter_max": tf.tensor_scatter_nd_max,
        "scatter_min": tf.tensor_scatter_nd_min,
    },
    rounding.jumping: {
        **_named(tf, "equal not_equal less less_equal greater greater_equal argmax argmin"),
        **_named(tf.math, "floor ceil round sign count_nonzero"),
        "floordiv": _division(tf.math.floordiv),
        "floormod": _division(tf.math.floormod),
        "truncatemod": _division(tf.truncatemod),
        "size_of": lambda x, axis: tf.shape(x)[axis],
        "positions": lambda x, axis: tf.range(tf.shape(x)[axis]),
    },
    rounding.integral: {
        **_named(tf, "logical_and logical_or logical_not reduce_any reduce_all reduce_prod"),
        **_named(tf, "argsort bitcast"),
        **_named(tf.bitwise, "bitwise_and bitwise_or bitwise_xor invert left_shift right_shift"),
        "one_hot": lambda x, depth, axis: tf.one_hot(x, depth, 1, 0, axis),
    },
    rounding.converting: {"cast": tf.cast},
    rounding.adding: {
        **_named(tf, "add subtract"),
        "add_n": lambda *terms: tf.add_n(terms),
        "bias_add": tf.nn.bias_add,
    },
    rounding.summing: {
        **_named(tf, "reduce_sum cumsum"),
        "scatter_add": tf.tensor_scatter_nd_add,
        "segment_sum": tf.math.unsorted_segment_sum,
    },
    rounding.averaging: {
        "reduce_mean": tf.reduce_mean,
        "avg_pool2d": tf.nn.avg_pool2d,
    },
    rounding.multiplying: _named(tf, "multiply square"),
    rounding.contracting: {
        **_named(tf, "matmul"),
        **_named(tf.nn, "conv1d conv2d"),
        "conv3d": _conv3d,
        "einsum": lambda x, y, equation: tf.einsum(equation, x, y),
        "depthwise": _depthwise,
        "conv2d_transpose": _transposed,
    },
    rounding.dividing: {"divide": tf.realdiv},
    rounding.gentle: {
        **_named(tf.math, "tanh sigmoid sin erf softplus"),
        **_named(tf.nn, "elu leaky_relu softmax"),
    },
    rounding.exponential: {"exp": tf.exp},
    rounding.singular: _named(tf.math, "log sqrt rsqrt"),
}

OPS = {
    name: Op(function, rule)
    for rule, functions in _FUNCTIONS.items()
    for name, function in functions.items()
}

WRITES = {
    "assign": ("identity", "assign"),
    "assign_add": ("add", "assign_add"),
    "assign_sub": ("subtract", "assign_sub"),
    "assign_rows": ("scatter_update", "scatter_nd_update"),
    "add_to_rows": ("scatter_add", "scatter_nd_add"),
}
"""For each way to write a variable: the op that gives its new value, and its own method."""
