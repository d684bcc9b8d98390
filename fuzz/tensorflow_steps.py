"""Ways to go on from a value `x` with a few plain ops. The reference refuses what does not fit."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from fuzz.tensorflow_draft import Draft, Name

Move = Callable[[Draft, Name], object]

DTYPES = [
    *["float32"] * 12,
    *["int32"] * 4,
    *["int64", "int8", "uint8", "bool"] * 2,
    *["float16", "bfloat16", "float64", "int16", "uint16", "uint32", "uint64"],
]


def _axis(draft: Draft, x: Name) -> int:
    return draft.chance.randrange(x.rank)


def _axes(draft: Draft, x: Name) -> list[int]:
    return draft.chance.sample(range(x.rank), draft.chance.randint(1, x.rank))


def _with(shape: list[int], axis: int, size: int) -> list[int]:
    return [*shape[:axis], size, *shape[axis + 1 :]]


def _narrower(draft: Draft, shape: list[int]) -> list[int]:
    """A shape that broadcasts to `shape`."""
    if draft.maybe(0.4):
        return shape
    kept = shape[draft.chance.randint(0, len(shape)) :]
    return [1 if draft.maybe(0.3) else size for size in kept]


def _partner(draft: Draft, x: Name) -> Name:
    shape = _narrower(draft, x.shape)
    if draft.maybe(0.15):
        shape = [draft.one_of(2, 3, 5, 8) if size == 1 else size for size in [1, *x.shape]]
        shape = _narrower(draft, shape)
    return draft.operand(shape, x.dtype)


def _indices(draft: Draft, shape: list[int], size: int) -> Name:
    """Integers below `size`: given, or computed from some value, such as a loop's counter."""
    if draft.maybe(0.6 if draft.depth else 0.25):
        source = draft.pick(lambda y: y.dtype == "int32" or not draft.depth)
        limit = draft.leaf([], "int32", "constant", value=size)
        return draft.emit("floormod", draft.fitted(source, shape, "int32"), limit)
    return draft.leaf(shape, draft.one_of("int32", "int32", "int64"), below=[size])


def unary(draft: Draft, x: Name) -> Name:
    names = "negative abs relu square sign invert invert zeros_like identity"
    if x.is_float:
        names = "negative abs relu relu relu6 square sign floor ceil round tanh sigmoid sin erf exp"
        names += " softplus elu leaky_relu softmax softmax log sqrt rsqrt"
    op = "logical_not" if x.dtype == "bool" else draft.one_of(*names.split())
    if op in ("log", "sqrt", "rsqrt"):
        x = draft.emit("add", draft.emit("abs", x), draft.leaf([], x.dtype, "constant", value=1))
    return draft.emit(op, x)


def binary(draft: Draft, x: Name) -> Name:
    names = ["add", "add", "subtract", "multiply", "multiply", "maximum", "minimum"]
    if x.dtype == "bool":
        names = ["logical_and", "logical_or", "not_equal"]
    elif not x.is_float:
        names += ["bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"]
    return draft.emit(draft.one_of(*names), *draft.chance.sample([x, _partner(draft, x)], 2))


def divide(draft: Draft, x: Name) -> Name:
    op = draft.one_of("floordiv", "floormod", "truncatemod", *["divide"] * 3 * x.is_float)
    return draft.emit(op, x, draft.leaf(_narrower(draft, x.shape), x.dtype, nonzero=True))


def compare(draft: Draft, x: Name) -> Name:
    op = draft.one_of("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
    return draft.emit(op, x, _partner(draft, x))


def select(draft: Draft, x: Name) -> Name:
    if draft.maybe(0.15):
        return draft.emit("add_n", x, *(draft.operand(x.shape, x.dtype) for _ in range(2)))
    mask = compare(draft, x) if draft.maybe() else draft.operand(_narrower(draft, x.shape), "bool")
    return draft.emit("where", mask, *draft.chance.sample([x, _partner(draft, x)], 2))


def cast(draft: Draft, x: Name) -> Name:
    if "int" in x.dtype and draft.maybe(0.15):
        return draft.emit("bitcast", x, type=draft.one_of("int8", "uint16", "int32", "int64"))
    return draft.emit("cast", x, dtype=draft.one_of(*DTYPES))


def transpose(draft: Draft, x: Name) -> Name:
    return draft.emit("transpose", x, perm=draft.chance.sample(range(x.rank), max(x.rank, 2)))


def reshape(draft: Draft, x: Name) -> Name:
    if draft.maybe(0.2):
        return draft.emit("expand_dims", x, axis=draft.chance.randint(-1, x.rank))
    if 1 in x.shape and draft.maybe(0.2):
        return draft.emit("squeeze", x, axis=x.shape.index(1))
    shape = x.shape[: draft.chance.randint(0, x.rank)]
    rest = math.prod(x.shape[len(shape) :])
    for _ in range(draft.one_of(0, 1, 1, 2, 3)):
        shape.append(draft.one_of(*(n for n in range(1, 70) if rest % n == 0)))
        rest //= shape[-1]
    shape.append(-1 if all(shape) else rest)
    if draft.maybe(0.3):
        draft.chance.shuffle(shape)
    return draft.emit("reshape", x, shape=shape)


def _range(draft: Draft, size: int) -> list[int]:
    """A start, a stop and a step that mostly take something."""
    step = draft.one_of(1, 1, 1, 1, 2, 2, 3, -1, -1, -2)
    start, stop = draft.chance.randint(0, size // 2), draft.chance.randint(size // 2, size + 2)
    return [start, stop, step] if step > 0 else [stop, start - size - 1, step]


def subscript(draft: Draft, x: Name) -> Name:
    index: list[Any] = []
    for size in x.shape[: draft.chance.randint(1, x.rank)]:
        element = draft.chance.randint(-size, max(size - 1, 0))
        index += draft.one_of(*[[_range(draft, size)]] * 5, *[[[None]]] * 2, [element])
    if draft.maybe(0.15):
        index.insert(draft.chance.randint(0, len(index)), draft.one_of(None, []))
    return draft.emit("subscript", x, index=index)


def window(draft: Draft, x: Name) -> Name:
    axis = _axis(draft, x)
    size = draft.chance.randint(1, x.shape[axis])
    start = draft.fitted(_indices(draft, [], x.shape[axis] - size + 1), [], "int32")
    return draft.emit("window", x, start, axis=axis, size=size)


def pad(draft: Draft, x: Name) -> Name:
    paddings = [[draft.one_of(0, 0, 0, 1, 1, 2, 3) for _ in range(2)] for _ in x.shape]
    options = draft.one_of(
        {}, {}, {"constant_values": 1}, {"mode": "REFLECT"}, {"mode": "SYMMETRIC"}
    )
    if "mode" in options:
        paddings = [[min(n, max(size - 1, 0)) for n in p] for p, size in zip(paddings, x.shape)]
    return draft.emit("pad", x, paddings=paddings, **options)


def join(draft: Draft, x: Name) -> Name:
    op = draft.one_of("concat", "concat", "stack") if x.rank else "stack"
    axis, parts = draft.chance.randrange(x.rank + (op == "stack")), [x]
    for _ in range(draft.one_of(1, 1, 1, 2, 3)):
        is_other = op == "concat" and draft.maybe()
        shape = _with(x.shape, axis, draft.size()) if is_other else x.shape
        parts.insert(draft.chance.randint(0, len(parts)), draft.operand(shape, x.dtype))
    return draft.emit(op, *parts, axis=axis)


def split(draft: Draft, x: Name) -> object:
    axis = _axis(draft, x)
    if 0 < (size := x.shape[axis]) <= 3 and draft.maybe():
        return draft.emit_many("unstack", [x], size, num=size, axis=axis)
    sizes = draft.one_of(2, [draft.chance.randint(0, size), -1])
    return draft.emit_many("split", [x], 2, num_or_size_splits=sizes, axis=axis)


def repeat(draft: Draft, x: Name) -> Name:
    counts = [draft.one_of(1, 1, 1, 2, 2, 3) for _ in x.shape]
    if draft.maybe(0.3):
        shape = [draft.size() if size == 1 else size for size in [1, *x.shape][draft.maybe() :]]
        return draft.emit("broadcast_to", x, shape=shape)
    if draft.maybe(0.3):
        return draft.emit("repeat", x, repeats=draft.one_of(2, 3), axis=_axis(draft, x))
    return draft.emit("tile", x, multiples=counts)


def rearrange(draft: Draft, x: Name) -> Name:
    axes = _axes(draft, x)
    op, options = draft.one_of(
        *[("reverse", {"axis": axes})] * 4,
        *[("roll", {"shift": [draft.chance.randint(-5, 5) for _ in axes], "axis": axes})] * 3,
        *[("cumsum", {"axis": axes[0], "exclusive": draft.maybe(), "reverse": draft.maybe()})] * 2,
        ("band_part", {"num_lower": draft.one_of(-1, 0, 1), "num_upper": draft.one_of(-1, 0, 1)}),
    )
    return draft.emit(op, x, **options)


def order(draft: Draft, x: Name) -> Name:
    if draft.maybe():
        return draft.emit("largest", x, k=draft.chance.randint(0, min(x.shape[-1], 5)))
    return draft.emit(draft.one_of("sort", "argsort"), x, axis=_axis(draft, x))


def gather(draft: Draft, x: Name) -> Name:
    axis, shape = _axis(draft, x), [draft.size() for _ in range(draft.one_of(0, 1, 1, 2))]
    if draft.maybe(0.25):
        indices = draft.leaf([*shape, axis + 1], "int32", below=x.shape[: axis + 1])
        return draft.emit("gather_nd", x, indices)
    batch = draft.one_of(0, 0, draft.chance.randint(0, axis))
    indices = _indices(draft, x.shape[:batch] + shape, x.shape[axis])
    return draft.emit("gather", x, indices, axis=axis, batch_dims=batch)


def rows_and_updates(draft: Draft, x: Name, distinct: bool) -> tuple[Name, Name]:
    depth = draft.one_of(1, draft.chance.randint(1, x.rank))
    count = min(draft.size(), math.prod(x.shape[:depth])) if distinct else draft.size()
    if depth == 1 and draft.maybe(0.4):
        count = 1 if distinct else count
        indices = _indices(draft, [count, 1], x.shape[0])
    else:
        indices = draft.leaf([count, depth], "int32", below=x.shape[:depth], distinct=distinct)
    if draft.maybe(0.3):
        others = draft.leaf([count, depth], "int32", below=x.shape[:depth])
        return indices, draft.emit("gather_nd", x, others)
    return indices, draft.operand([count, *x.shape[depth:]], x.dtype)


def scatter(draft: Draft, x: Name) -> Name:
    op = draft.one_of(*["scatter_update", "scatter_add"] * 3, "scatter_max", "scatter_min")
    return draft.emit(op, x, *rows_and_updates(draft, x, op == "scatter_update"))


def set_slice(draft: Draft, x: Name) -> Name:
    index = [_range(draft, size) for size in x.shape[: draft.chance.randint(1, x.rank)]]
    shape = [len(range(size)[slice(*part)]) for size, part in zip(x.shape, index)]
    return draft.emit(
        "set_slice", x, draft.operand(shape + x.shape[len(index) :], x.dtype), index=index
    )


def reduce(draft: Draft, x: Name) -> Name:
    if draft.maybe(0.15):
        return draft.emit(draft.one_of("argmax", "argmin"), x, axis=_axis(draft, x))
    names = ["sum", "sum", "sum", "max", "max", "min", "mean" if x.is_float else "prod"]
    op = draft.one_of("any", "all") if x.dtype == "bool" else draft.one_of(*names)
    return draft.emit(f"reduce_{op}", x, axis=_axes(draft, x), keepdims=draft.maybe())


def normalize(draft: Draft, x: Name) -> Name:
    op = draft.one_of("reduce_sum", "reduce_max", "reduce_mean")
    return draft.emit("subtract", x, draft.emit(op, x, axis=_axes(draft, x), keepdims=True))


def by_position(draft: Draft, x: Name) -> Name:
    axis, count = _axis(draft, x), draft.size()
    if draft.maybe(0.4):
        ids = _indices(draft, x.shape[: axis + 1], count)
        return draft.emit("segment_sum", x, ids, num_segments=count)
    positions = draft.emit(draft.one_of("positions", "positions", "size_of"), x, axis=-1)
    if draft.maybe(0.3):
        return draft.emit("one_hot", positions, depth=count, axis=draft.one_of(0, -1))
    return draft.emit(
        draft.one_of("add", "multiply"), x, draft.fitted(positions, positions.shape, x.dtype)
    )


def mask(draft: Draft, x: Name) -> Name:
    axis = _axis(draft, x)
    return draft.emit("boolean_mask", x, draft.leaf([x.shape[axis]], "bool", "input"), axis=axis)


def matmul(draft: Draft, x: Name) -> Name:
    flips = {"transpose_a": draft.maybe(0.25), "transpose_b": draft.maybe(0.3)}
    depth = x.shape[-1 - flips["transpose_a"]]
    matrix = [depth, draft.one_of(depth, draft.size(), draft.size())]
    batch = _narrower(draft, x.shape[:-2]) if draft.maybe() else []
    y = draft.operand(batch + (matrix[::-1] if flips["transpose_b"] else matrix), x.dtype)
    return draft.emit("matmul", x, y, **{key: True for key in flips if flips[key]})


def einsum(draft: Draft, x: Name) -> Name:
    sizes = dict(zip("abcde", x.shape))
    left = list(sizes)
    sizes |= {letter: draft.size() for letter in "yz"[: draft.one_of(0, 1, 1, 2)]}
    right = [letter for letter in sizes if letter not in left or draft.maybe(0.6)]
    shared = set(left) & set(right)
    result = [letter for letter in sizes if draft.maybe(0.3 if letter in shared else 0.9)]
    draft.chance.shuffle(right)
    draft.chance.shuffle(result)
    y = draft.operand([sizes[letter] for letter in right], x.dtype)
    return draft.emit(
        "einsum", x, y, equation="{},{}->{}".format(*map("".join, (left, right, result)))
    )


def multiply_bytes(draft: Draft, x: Name) -> Name:
    """Integers that are known to be narrow go through the packed dot products."""

    def widened(y: Name) -> Name:
        return draft.emit("cast", y, dtype="int32")

    x = widened(draft.fitted(x, x.shape, draft.one_of("int8", "int8", "uint8", "int16")))
    if draft.maybe(0.3):
        x = draft.emit("subtract", x, draft.leaf([], "int32", "constant"))
    taps = [draft.one_of(1, 2, 3) for _ in range(2 * (x.rank == 4))]
    w = widened(draft.leaf([*taps, x.shape[-1], draft.size()], "int8", wide=True))
    if taps:
        return draft.emit("conv2d", x, w, strides=draft.one_of(1, 2), padding="SAME")
    return draft.emit("matmul", x, w)


def convolve(draft: Draft, x: Name) -> Name:
    rank, channels = x.rank - 2, x.shape[-1]
    taps = draft.one_of([1] * rank, [3] * rank, [draft.one_of(1, 2, 3, 5) for _ in range(rank)])
    steps = [draft.one_of(1, 1, 2, 2, 3) for _ in range(rank)]
    options = {"padding": draft.one_of("SAME", "SAME", "VALID")}
    outputs = draft.one_of(channels, draft.size(), draft.size())

    def weights(*sizes: int) -> Name:
        return draft.leaf(taps + list(sizes), x.dtype, draft.one_of(*["constant"] * 4, "input"))

    if rank < 2:
        return draft.emit("conv1d", x, weights(channels, outputs), stride=steps[0], **options)
    if rank > 2:
        w = weights(channels, outputs)
        return draft.emit("conv3d", x, w, strides=[1, *steps, 1], **options)
    if draft.maybe(0.15):
        spans = [1] * 2 if options["padding"] == "SAME" else taps
        size = [(n - 1) * step + span for n, step, span in zip(x.shape[1:], steps, spans)]
        w = weights(outputs, channels)
        return draft.emit("conv2d_transpose", x, w, size=size, strides=steps, **options)
    if draft.maybe(0.2):
        options["dilations"], steps = [draft.one_of(1, 2, 3) for _ in taps], [1, 1]
    if draft.maybe(0.3):
        w = weights(channels, draft.one_of(1, 1, 1, 2, 3))
        return draft.emit("depthwise", x, w, stride=steps[0], **options)
    if draft.maybe(0.2):
        edges = [[draft.one_of(0, 1, 2, 3) for _ in range(2)] for _ in taps]
        options["padding"] = [[0, 0], *edges, [0, 0]]
    groups = draft.one_of(*[1] * 6, *(n for n in (2, 3, 4) if channels % n == 0))
    w = weights(channels // groups, max(outputs // groups, 1) * groups)
    return draft.emit("conv2d", x, w, strides=draft.one_of([1, 1], steps), **options)


def pool(draft: Draft, x: Name) -> Name:
    if draft.maybe(0.15):
        return draft.emit(draft.one_of("depth_to_space", "space_to_depth"), x, block_size=2)
    if draft.maybe(0.15):
        return draft.emit("resize", x, size=[draft.one_of(2 * n, n + 3) for n in x.shape[1:3]])
    ksize, strides = ([draft.one_of(1, 2, 2, 3) for _ in range(2)] for _ in range(2))
    op, padding = draft.one_of("max_pool2d", "avg_pool2d"), draft.one_of("SAME", "VALID")
    return draft.emit(op, x, ksize=ksize, strides=strides, padding=padding)


def per_channel(draft: Draft, x: Name) -> Name:
    """A bias, a batch norm's scale, or a gate that is known only at run time."""
    if draft.maybe(0.25):
        gate = draft.leaf([x.shape[0], *[1] * (x.rank - 2), x.shape[-1]], x.dtype, "input")
        return draft.emit("multiply", x, gate)
    op = draft.one_of("bias_add", "add", "subtract", "multiply", "multiply")
    return draft.emit(op, x, draft.leaf(x.shape[-1:], x.dtype, "constant"))
