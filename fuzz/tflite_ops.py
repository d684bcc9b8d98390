"""Random ops that compute on elements, or move them. Each takes up a value `x`.

They try any type of element, and leave it to LiteRT to refuse those that it has no kernel for.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fuzz.tflite_graphs import Graph, require
from fuzz.tflite_undefined import COMPARISONS, QUANTIZED

_UNARY = [
    "ABS", "CEIL", "COS", "ELU", "EXP", "FLOOR", "GELU", "HARD_SWISH", "L2_NORMALIZATION",
    "LEAKY_RELU", "LOG", "LOGISTIC", "LOG_SOFTMAX", "NEG", "RELU", "RELU6", "RELU_0_TO_1",
    "RELU_N1_TO_1", "ROUND", "RSQRT", "SIGN", "SIN", "SOFTMAX", "SOFTMAX", "SOFTMAX", "SQRT",
    "SQUARE", "TANH",
]  # fmt: skip
_FUSING = ["ADD", "ADD", "ADD", "MUL", "MUL", "SUB", "SUB", "DIV"]
_ON_STORED_VALUES = ["FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM"]
_BOOL = {"dtype": "bool"}

_FIXED_ENCODINGS = {
    "L2_NORMALIZATION": (2.0**-7, 0),
    "LOGISTIC": (2.0**-8, -128),
    "LOG_SOFTMAX": (2.0**-4, 127),
    "SOFTMAX": (2.0**-8, -128),
    "TANH": (2.0**-7, 0),
}
"""For int8. The int16 results of these ops have the scale 2**-15."""


def unary(g: Graph, x: str) -> str:
    dtype = g.dtype(x)
    if dtype == "bool":
        return g.op("LOGICAL_NOT", x)
    op = g.rng.choice(_UNARY)
    options_of: dict[str, dict[str, Any]] = {
        "GELU": {"approximate": g.chance(0.5)},
        "LEAKY_RELU": {"alpha": g.rng.choice([0.01, 0.2, 0.5, 1.7, -0.3, 0.0])},
        "SOFTMAX": {"beta": g.rng.choice([1.0, 1.0, 0.3, 2.5])},
    }
    options = options_of.get(op, {})
    require(g.shape(x) or op not in ("L2_NORMALIZATION", "LOG_SOFTMAX", "SOFTMAX"))
    if op in ("LOG", "RSQRT", "SQRT"):
        x = g.op("RELU" if g.is_quantized(x) else "ABS", x)
    if op in _FIXED_ENCODINGS and g.is_quantized(x):
        scale, zero_point = (2.0**-15, 0) if dtype == "int16" else _FIXED_ENCODINGS[op]
        zero_point += 128 * (dtype == "uint8")
        options["to"] = {"dtype": dtype, "scale": scale, "zero_point": zero_point}
    return g.calibrated(op, x, **options)


def binary(g: Graph, x: str) -> str:
    op = g.rng.choice([*_FUSING * 2, *_ON_STORED_VALUES, "SQUARED_DIFFERENCE", "PRELU"])
    shape = g.broadcastable(g.shape(x))
    if g.dtype(x) == "bool":
        return g.op(g.rng.choice(["LOGICAL_AND", "LOGICAL_OR"]), x, g.like(x, shape))
    if (op, g.dtype(x)) == ("PRELU", "int16"):
        return g.calibrated(op, x, g.leaf(shape, 0.8, dtype="int8", scale=g.magnitude(-3, -1)))
    if g.chance(0.05) and not g.is_quantized(x):
        return g.op("ADD_N", x, *(g.like(x, g.shape(x)) for _ in range(g.rng.randint(1, 3))))
    y = g.like(x, shape, shares_encoding=op in _ON_STORED_VALUES and not g.is_odd())
    operands = g.rng.sample([x, y], 2)
    if op in _ON_STORED_VALUES:
        return g.moved(op, *operands)
    options: dict[str, Any] = dict(g.activation()) if op in _FUSING else {}
    if op in ("ADD", "SUB") and g.dtype(x) == "int16":
        options["pot_scale_int16"] = g.chance(0.3)
    return g.calibrated(op, *operands, **options)


def compare(g: Graph, x: str) -> str:
    y = g.like(x, g.broadcastable(g.shape(x)))
    return g.op(g.rng.choice(COMPARISONS), *g.rng.sample([x, y], 2), to=_BOOL)


def select(g: Graph, x: str) -> str:
    flags = compare(g, x) if g.chance(0.5) else g.leaf(g.broadcastable(g.shape(x)), 0.2, **_BOOL)
    y = g.like(x, g.broadcastable(g.shape(x)), shares_encoding=True)
    is_plain = g.shape(flags) == g.shape(x) == g.shape(y)
    return g.op("SELECT" if is_plain else "SELECT_V2", flags, *g.rng.sample([x, y], 2))


def convert(g: Graph, x: str) -> str:
    if g.is_quantized(x) and g.chance(0.4):
        return g.op("DEQUANTIZE", x, to={"dtype": "float32"})
    if g.is_quantized(x) or (g.dtype(x) == "float32" and g.chance(0.7)):
        return g.op("QUANTIZE", x, to=g.encoding(g.rng.choice(QUANTIZED), g[x].reals))
    return g.op("CAST", x, to={"dtype": g.rng.choice(["bool", "float32", "int32", "int64"])})


def reduce(g: Graph, x: str) -> str:
    axes = g.literal([g.axis(x) for _ in range(g.rng.choice([1, 1, 1, 2, 2, 3]))])
    keep_dims = g.chance(0.5)
    if g.dtype(x) == "bool":
        return g.op(g.rng.choice(["REDUCE_ALL", "REDUCE_ANY"]), x, axes, keep_dims=keep_dims)
    if g.chance(0.3):
        return g.moved(g.rng.choice(["REDUCE_MAX", "REDUCE_MIN"]), x, axes, keep_dims=keep_dims)
    op = g.rng.choice(["MEAN"] * 4 + ["SUM"] * 3 + ["REDUCE_PROD"])
    return g.calibrated(op, x, axes, keep_dims=keep_dims)


def search(g: Graph, x: str) -> str:
    axis = g.axis(x)
    if g.chance(0.3):
        return g.op("CUMSUM", x, g.literal(axis), exclusive=g.chance(0.5), reverse=g.chance(0.5))
    require(g.shape(x)[axis])
    op = g.rng.choice(["ARG_MAX", "ARG_MIN"])
    # The schema's number for int32.
    return g.op(op, x, g.literal(axis), output_type=2, to={"dtype": "int32"})


def reshape(g: Graph, x: str) -> str:
    size = g[x].array.size
    if g.chance(0.25):
        return g.op("SQUEEZE", x) if 1 in g.shape(x) else g.op("EXPAND_DIMS", x, g.literal(-1))
    shape = g.factors(size, g.rng.randint(1, 5))
    if size and g.chance(0.3):
        shape[g.rng.randrange(len(shape))] = -1
    return g.moved("RESHAPE", x, g.literal(shape))


def transpose(g: Graph, x: str) -> str:
    rank = len(g.shape(x))
    if g.chance(0.2):
        return g.op("REVERSE_V2", x, g.literal([g.axis(x)]))
    require(rank > 1)
    return g.moved("TRANSPOSE", x, g.literal(g.rng.sample(range(rank), rank)))


def slice_(g: Graph, x: str) -> str:
    shape = g.shape(x)
    require(shape and 0 not in shape)
    if g.chance(0.4):
        starts = [g.rng.choice([0, g.rng.randrange(size)]) for size in shape]
        sizes = [
            g.rng.choice([-1, g.rng.randint(g.chance(0.8), size - start)])
            for size, start in zip(shape, starts, strict=True)
        ]
        return g.moved("SLICE", x, g.literal(starts), g.literal(sizes))
    bounds = []
    for size in shape:
        ends = sorted(g.rng.sample(range(size + 2), 2))
        stride = g.rng.choice([1, 1, 1, 2, 3, -1, -2])
        start, stop = (n - size * (n < size and g.chance(0.3)) for n in ends)
        bounds.append([start, stop, stride] if stride > 0 else [stop, start, stride])
    masks = {f"{side}_mask": g.rng.getrandbits(len(shape)) for side in ("begin", "end")}
    if g.chance(0.3):
        axis = g.rng.randrange(len(shape))
        start = g.rng.randrange(-shape[axis], shape[axis])
        bounds[axis] = [start, start + 1, 1]
        masks = {name: mask & ~(1 << axis) for name, mask in masks.items()}
        masks["shrink_axis_mask"] = 1 << axis
    return g.op("STRIDED_SLICE", x, *map(g.literal, np.transpose(bounds).tolist()), **masks)


def pad(g: Graph, x: str) -> str:
    require(g.shape(x))
    widths = [[g.rng.choice([0, 0, 1, 1, 2, 3]) for _ in range(2)] for _ in g.shape(x)]
    match g.rng.choice(["PAD", "PAD", "PADV2", "MIRROR_PAD"]):
        case "PADV2":
            return g.op("PADV2", x, g.literal(widths), g.like(x, [], shares_encoding=True))
        case "MIRROR_PAD":
            mode = g.rng.choice(["REFLECT", "SYMMETRIC"])
            most = np.array(g.shape(x))[:, None] - (mode == "REFLECT")
            require(most.min() >= 0)
            return g.moved("MIRROR_PAD", x, g.literal(np.minimum(widths, most).tolist()), mode=mode)
    return g.moved("PAD", x, g.literal(widths))


def join(g: Graph, x: str) -> str:
    axis, parts, is_stack = g.axis(x), [x], g.chance(0.25)
    for _ in range(g.rng.choice([0, 1, 1, 1, 2, 3])):
        shape = g.shape(x)
        if not is_stack and g.chance(0.6):
            shape[axis] = 0 if g.chance(0.1) else g.size()
        parts.append(g.like(x, shape, shares_encoding=is_stack or g.dtype(x) != "uint8"))
    g.rng.shuffle(parts)
    if is_stack:
        return g.op("PACK", *parts, axis=axis, values_count=len(parts))
    return g.op("CONCATENATION", *parts, axis=axis)


def split(g: Graph, x: str) -> str:
    axis = g.axis(x)
    size = g.shape(x)[axis]
    if 0 < size <= 3:
        return g.add("UNPACK", [x], size, axis=axis, num=size)[-1]
    if size % 2 == 0 and g.chance(0.5):
        return g.add("SPLIT", [g.literal(axis), x], 2, num_splits=2)[-1]
    sizes = g.literal(g.rng.sample([g.rng.randint(0, size), -1], 2))
    return g.add("SPLIT_V", [x, sizes, g.literal(axis)], 2, num_splits=2)[-1]


def repeat(g: Graph, x: str) -> str:
    shape = g.shape(x)
    if shape and g.chance(0.5):
        return g.op("TILE", x, g.literal([g.rng.choice([1, 1, 2, 3]) for _ in shape]))
    larger = [g.rng.randint(1, 3) if size == 1 else size for size in [1, *shape]]
    return g.op("BROADCAST_TO", x, g.literal(larger))


def gather(g: Graph, x: str) -> str:
    axis = g.axis(x)
    require(math.prod(g.shape(x)))
    shape = [g.rng.randint(1, 5) for _ in range(g.rng.randint(0, 2))]
    if g.chance(0.3):
        sizes = g.shape(x)[: axis + 1 or None]
        points = g.leaf([*shape, len(sizes)], 0.5, dtype="int32", bounds=[0, min(sizes) - 1])
        return g.op("GATHER_ND", x, points)
    indices = g.leaf(shape, 0.5, dtype="int32", bounds=[0, g.shape(x)[axis] - 1])
    return g.moved("GATHER", x, indices, axis=axis)


def update(g: Graph, x: str) -> str:
    shape = g.shape(x)
    require(shape and 0 not in shape)
    part = g.like(x, [g.rng.choice([n, g.rng.randint(1, n)]) for n in shape], shares_encoding=True)
    starts = g.leaf([len(shape)], 0.4, dtype="int32", bounds=[-1, 4])
    return g.op("DYNAMIC_UPDATE_SLICE", x, part, starts)
