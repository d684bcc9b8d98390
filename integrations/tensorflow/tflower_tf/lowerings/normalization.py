"""Biases, batch normalization and local response normalization, with their gradients."""

from __future__ import annotations

import math

import numpy as np

from tflower_compiler import ir
from tflower_compiler.expr.sizes import maximum
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value, Window
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.registry import lowers
from tflower_tf.lowerings.windows import has_channels_first


class _Channels:
    """Moves between an image and vectors that have one element for each of its channels."""

    def __init__(self, x: Value, op: ir.Op) -> None:
        self.shape = x.shape
        self.axis = hlo.normalize_axis(1 if has_channels_first(op) else -1, x.rank)
        self.samples = math.prod(n for axis, n in enumerate(x.shape) if axis != self.axis)

    def checked(self, vector: Value) -> Value:
        if vector.shape != (self.shape[self.axis],):
            raise InvalidModelError(f"{vector.type} does not go with the channels of {self.shape}")
        return vector

    def spread(self, vector: Value) -> Value:
        return hlo.broadcast_in_dim(self.checked(vector), self.shape, [self.axis])

    def sum(self, x: Value) -> Value:
        return hlo.reduce_sum(x, [axis for axis in range(x.rank) if axis != self.axis])

    def mean(self, x: Value) -> Value:
        return self.sum(x) / self.samples

    def moments(self, x: Value) -> tuple[Value, Value]:
        mean = self.mean(x)
        centered = x - self.spread(mean)
        return mean, self.mean(centered * centered)


@lowers("tf.BiasAdd", "tf.BiasAddV1")
def bias_add(x: Value, bias: Value, *, op: ir.Op) -> Value:
    return x + _Channels(x, op).spread(bias)


@lowers("tf.BiasAddGrad")
@hlo.widened
def bias_gradient(gradient: Value, *, op: ir.Op) -> Value:
    return _Channels(gradient, op).sum(gradient)


@lowers("tf.FusedBatchNorm", "tf.FusedBatchNormV2", "tf.FusedBatchNormV3")
def batch_norm(
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-4,
    exponential_avg_factor: float = 1.0,
    is_training: bool = True,
    op: ir.Op,
) -> list[Value]:
    """Also gives the moving moments, and for the gradient the moments that it used."""
    channels, wide = _Channels(x, op), hlo.convert(x, scale.dtype)
    moving = [mean, variance]
    if is_training:
        mean, variance = channels.moments(wide)
        samples, degrees = (
            hlo.as_value(count, np.float64)
            for count in (channels.samples, maximum(channels.samples - 1, 1))
        )
        unbiased = variance * hlo.convert(samples / degrees, variance.dtype)
        pairs = zip(moving, [mean, unbiased], strict=True)
        moving = [_blend(old, new, exponential_avg_factor) for old, new in pairs]
    factor = hlo.rsqrt(channels.checked(variance) + epsilon) * channels.checked(scale)
    y = (wide - channels.spread(mean)) * channels.spread(factor) + channels.spread(offset)
    workspace = hlo.full((), 0, scale.dtype)
    return [hlo.convert(y, x.dtype), *moving, mean, variance, workspace][: len(op.results)]


def _blend(old: Value, new: Value, weight: float) -> Value:
    """`old` may be empty where it has no weight."""
    return new if weight == 1 else old * (1 - weight) + new * weight


@lowers("tf.FusedBatchNormGrad", "tf.FusedBatchNormGradV2", "tf.FusedBatchNormGradV3")
def batch_norm_gradient(
    gradient: Value,
    x: Value,
    scale: Value,
    mean: Value,
    variance: Value,
    workspace: Value | None,
    *,
    epsilon: float = 1e-4,
    is_training: bool = True,
    op: ir.Op,
) -> list[Value]:
    """The gradients of `x`, the scale and the offset, and two results that hold nothing."""
    channels, gradient = _Channels(x, op), hlo.convert(gradient, scale.dtype)
    centered = hlo.convert(x, scale.dtype) - channels.spread(mean)
    inverse_deviation = hlo.rsqrt(variance + epsilon)
    total, covariance = channels.sum(gradient), channels.sum(gradient * centered)
    if is_training:
        slope = covariance * inverse_deviation * inverse_deviation / channels.samples
        gradient -= channels.spread(total / channels.samples) + centered * channels.spread(slope)
    x_gradient = hlo.convert(gradient * channels.spread(scale * inverse_deviation), x.dtype)
    nothing = hlo.full([0], 0, np.float32)
    return [x_gradient, covariance * inverse_deviation, total, nothing, nothing]


@lowers("tf.BatchNormWithGlobalNormalization")
def global_batch_norm(
    x: Value,
    mean: Value,
    variance: Value,
    offset: Value,
    scale: Value,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Value:
    """The batch normalization of the oldest frozen graphs."""
    factor = hlo.rsqrt(variance + variance_epsilon)
    return (x - mean) * (factor * scale if scale_after_normalization else factor) + offset


def _neighbours_sum(x: Value, op: ir.Op) -> Value:
    radius = op.get("depth_radius", 5)
    across_channels = Window(2 * radius + 1, before=radius, after=radius)
    return hlo.reduce_window("add", x, [*[Window(1)] * (x.rank - 1), across_channels])


def _response(x: Value, op: ir.Op) -> tuple[Value, Value]:
    """The norm of each element's neighbourhood, and the factor that it gives."""
    norm = _neighbours_sum(x * x, op) * op.get("alpha", 1.0) + op.get("bias", 1.0)
    beta = op.get("beta", 0.5)
    return norm, hlo.rsqrt(norm) if beta == 0.5 else hlo.power(norm, -beta)


@lowers("tf.LRN")
@hlo.widened
def local_response_norm(x: Value, *, op: ir.Op) -> Value:
    return x * _response(x, op)[1]


@lowers("tf.LRNGrad")
@hlo.widened
def local_response_gradient(
    gradient: Value, x: Value, y: Value, *, alpha: float = 1.0, beta: float = 0.5, op: ir.Op
) -> Value:
    norm, factor = _response(x, op)
    return gradient * factor - x * _neighbours_sum(gradient * y / norm, op) * (2 * alpha * beta)
