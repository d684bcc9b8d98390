"""TFLite's builtins, in float and in int8, against LiteRT's default kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.ops.cases import Lite, floats, integers
from tflower_tflite.format.writer import ModelWriter, Spec

_SCALE = 0.02
_STEPS = 2
"""XNNPACK rescales in floats, and so is not exact."""
_WINDOW = {"padding": "SAME", "stride_w": 1, "stride_h": 1}

_Write = Callable[[ModelWriter, Any], Any]
"""Adds ops on an input, and gives their result."""


def _int8(*shape: int) -> np.ndarray:
    return integers(*shape, low=-127, high=128, dtype=np.int8)


def _float_case(write: _Write, shape: tuple[int, ...] = (56, 56, 64), n: int = 1) -> Lite:
    return Lite(n, lambda model, n: write(model, model.feed(floats(n, *shape))))


def _int8_case(write: _Write, shape: tuple[int, ...] = (56, 56, 64), n: int = 1) -> Lite:
    def build(model: ModelWriter, n: int) -> Any:
        return write(model, model.feed(_int8(n, *shape), scale=_SCALE))

    return Lite(n, build, steps=_STEPS)


def _op(builtin: str, *constants: Any, out: Spec | None = None, **options: Any) -> _Write:
    """`out` is the result's type if the input is quantized."""
    return lambda model, x: model.op(builtin, [x, *constants], x.spec.scale and out, **options)


def _twice(builtin: str, **options: Any) -> _Write:
    return lambda model, x: model.op(builtin, [x, x], **options)


def _weights(model: ModelWriter, x: Any, shape: tuple[int, ...], axis: int = 0) -> list[Any]:
    """And a bias. `axis` is that of the result's channels."""
    if not x.spec.scale:
        return [floats(*shape), floats(shape[axis])]
    scales = np.full(shape[axis], 1e-3)
    return [
        model.constant(_int8(*shape), scale=scales, axis=axis),
        model.constant(integers(shape[axis], high=99), scale=scales * _SCALE),
    ]


def _layer(builtin: str, *shape: int, axis: int = 0, **options: Any) -> _Write:
    return lambda model, x: model.op(builtin, [x, *_weights(model, x, shape, axis)], **options)


def _transposed(model: ModelWriter, x: Any) -> Any:
    weights, bias = _weights(model, x, (32, 3, 3, 64))
    operands = [[x.spec.shape[0], 112, 112, 32], weights, x, bias]
    result = Spec(x.spec.dtype, x.spec.scale)
    return model.op("TRANSPOSE_CONV", operands, result, padding="SAME", stride_w=2, stride_h=2)


def _hybrid(model: ModelWriter, x: Any) -> Any:
    return model.op("FULLY_CONNECTED", [x, model.constant(_int8(1024, 1024), scale=1e-3), None])


def _lstm(model: ModelWriter, x: Any) -> Any:
    matrices, biases = [floats(128, 128) / 16 for _ in range(8)], [floats(128) for _ in range(4)]
    states = [model.variable([x.spec.shape[0], 128]) for _ in range(2)]
    operands = [x, *matrices, None, None, None, *biases, None, None, *states]
    return model.op("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, fused_activation_function="TANH")


def _lookup(model: ModelWriter, n: int) -> Any:
    ids = model.feed(integers(n, high=10_000))
    return model.op("EMBEDDING_LOOKUP", [ids, floats(10_000, 64)], np.float32)


def _quantize(model: ModelWriter, n: int) -> Any:
    return model.op("QUANTIZE", [model.feed(floats(n, 56, 56, 64))], Spec(np.int8, 1 / 128))


def _pool(builtin: str) -> _Write:
    return _op(builtin, filter_width=3, filter_height=3, **_WINDOW)


_PROBABILITY = Spec(np.int8, 1 / 256, -128)
_BORDER = [[0, 0], [2, 2], [2, 2], [0, 0]]
_ROWS = ((1000,), 200)

_BOTH: dict[str, tuple[Any, ...]] = {
    "conv": (_layer("CONV_2D", 64, 3, 3, 64, **_WINDOW),),
    "depthwise": (_layer("DEPTHWISE_CONV_2D", 1, 3, 3, 64, axis=3, depth_multiplier=1, **_WINDOW),),
    "transpose_conv": (_transposed,),
    "dense": (_layer("FULLY_CONNECTED", 512, 512), (512,), 32),
    "average_pool": (_pool("AVERAGE_POOL_2D"),),
    "mul": (_twice("MUL"),),
    "hard_swish": (_op("HARD_SWISH"),),
    "logistic": (_op("LOGISTIC", out=_PROBABILITY),),
    "softmax": (_op("SOFTMAX", out=_PROBABILITY, beta=1.0), *_ROWS),
    "l2_norm": (_op("L2_NORMALIZATION", out=Spec(np.int8, 1 / 128)), *_ROWS),
    "mean": (_op("MEAN", [1, 2]),),
    "resize": (_op("RESIZE_BILINEAR", [112, 112], half_pixel_centers=True),),
    "transpose": (_op("TRANSPOSE", [0, 3, 1, 2]),),
}
_FLOAT: dict[str, tuple[Any, ...]] = {
    "gelu": (_op("GELU"),),
    "lstm": (_lstm, (50, 128)),
    "mirror_pad": (_op("MIRROR_PAD", _BORDER),),
}
_INT8: dict[str, tuple[Any, ...]] = {
    "add": (_twice("ADD"),),
    "batch_matmul": (
        lambda model, x: model.op("BATCH_MATMUL", [x, x], Spec(np.int8, 0.5), adj_y=True),
        (8, 128, 64),
    ),
    "max_pool": (_pool("MAX_POOL_2D"),),
    "leaky_relu": (_op("LEAKY_RELU", alpha=0.1),),
    "log_softmax": (_op("LOG_SOFTMAX", out=Spec(np.int8, 1 / 16, 127)), *_ROWS),
    "pad": (_op("PAD", _BORDER),),
    "concat": (_twice("CONCATENATION", axis=3),),
    "nearest": (_op("RESIZE_NEAREST_NEIGHBOR", [112, 112]),),
}

FAMILIES = {
    "tflite_float": {
        **{f"lite_{name}": _float_case(*row) for name, row in (_BOTH | _FLOAT).items()},
        "lite_quantize": Lite(1, _quantize, steps=_STEPS),
        "lite_embedding": Lite(5000, _lookup),
        # LiteRT rounds the input to 8 bits.
        "lite_hybrid": Lite(
            4, lambda model, n: _hybrid(model, model.feed(floats(n, 1024))), tolerance=0.02
        ),
    },
    "tflite_int8": {f"int8_{name}": _int8_case(*row) for name, row in (_BOTH | _INT8).items()},
}
