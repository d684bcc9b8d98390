"""Finds the ops that TOSA has and StableHLO spells out: pools, arg-max, resizes and the like.

These are simplifications. Each is tried at the last op of its formula, before that is lowered.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tflower_compiler import ir
from tflower_compiler.core import Window, replaced
from tflower_compiler.expr.sizes import any_symbolic, same
from tflower_compiler.stablehlo import chlo, hlo
from tflower_compiler.stablehlo.canonicalize import FOLDER
from tflower_compiler.stablehlo.expand.fourier import whole_spectrum
from tflower_compiler.stablehlo.to_core.reductions import combiner_of, windows_of
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.from_stablehlo import resizing
from tflower_compiler.tosa.from_stablehlo.bits import is_negative
from tflower_compiler.tosa.from_stablehlo.operands import without_repeats
from tflower_compiler.tosa.from_stablehlo.reductions import has_short_padding
from tflower_compiler.tosa.ops import Value
from tflower_compiler.tosa.ops.profiles import MAX_WINDOW

IDIOMS = ir.Patterns()


def _require(holds: object) -> None:
    if not holds:
        raise ir.Declined("")


def _op(x: ir.Value, name: str) -> ir.Op:
    """The `stablehlo.<name>` that made `x`."""
    if x.producer is None or x.producer.name != f"stablehlo.{name}":
        raise ir.Declined("")
    return x.producer


def _from(x: ir.Value, name: str) -> list[Value]:
    return list(map(Value, _op(x, name).operands))


def _compared(x: Value, *directions: str) -> list[Value]:
    comparison = _op(x, "compare")
    order = comparison.get("compare_type")
    _require(comparison["comparison_direction"].value in directions)
    _require(order is None or order.value != "TOTALORDER")
    return _from(x, "compare")


def _fixed(x: Value) -> np.ndarray:
    """A constant or a broadcast of one, with one element where it does not change."""
    if x.constant is not None:
        return without_repeats(x.constant)
    [source], axes = (
        _from(x, "broadcast_in_dim"),
        _op(x, "broadcast_in_dim")["broadcast_dimensions"],
    )
    _require(list(axes) == sorted(axes))
    return np.expand_dims(_fixed(source), tuple(set(range(x.rank)) - set(axes)))


def _is_number(x: Value, number: float) -> bool:
    return bool((_fixed(x) == number).all())


@IDIOMS.lowers("stablehlo.divide")
def average_pool(total: Value, areas: Value) -> Value:
    """A sum over windows, divided by how many of each one's elements are no padding."""
    pool, (x, initial) = _op(total, "reduce_window"), _from(total, "reduce_window")[:2]
    _require(combiner_of(pool.blocks[0]) == "add" and _is_number(initial, 0))
    _require(x.rank == 4 and ir.is_float(x.dtype) and not same(x.size, 0))
    first, *windows, last = windows_of(
        pool, pool["window_dimensions"], "window_dilations", "base_dilations"
    )
    _require(first == last == Window(1))
    counts = []
    for window, size in zip(windows, x.shape[1:3], strict=True):
        _require(window.dilation == window.spread == 1 and has_short_padding(window))
        if same((window.before, window.after), (0, 0)) and not any_symbolic([window.size]):
            counts.append(np.array([window.size]))
            continue
        _require(not any_symbolic([size, window.size]))
        starts = np.arange(window.count(size)) * window.stride - window.before
        counts.append(np.minimum(starts + window.size, size) - np.maximum(starts, 0))
    _require((_fixed(areas) == np.outer(*counts)[:, :, None]).all())
    return tosa.avg_pool2d(x, windows)


def _has_no_nan(x: Value) -> bool:
    """Whether `x` is the choice between a number and what is above it, or below it."""
    condition, chosen, bound = _from(x, "select")
    left, _ = _compared(condition, "GT", "LT")
    return left.ssa is chosen.ssa and not np.isnan(_fixed(bound)).any()


def _counts_along(x: Value, axis: int) -> bool:
    if x.producer and x.producer.name == "stablehlo.iota":
        return bool(x.producer["iota_dimension"] == axis)
    numbers = _fixed(x)
    expected = replaced([1] * x.rank, axis, x.shape[axis])
    return numbers.shape == expected and np.array_equal(numbers.flat, range(numbers.size))


def _is_spread_back(spread: Value, axis: int) -> bool:
    """Whether `spread` repeats a reduction along the `axis` that it reduced, which it kept."""
    [kept], broadcast = _from(spread, "broadcast_in_dim"), _op(spread, "broadcast_in_dim")
    is_in_place = tuple(broadcast["broadcast_dimensions"]) == tuple(range(spread.rank))
    return is_in_place and same(kept.shape, replaced(spread.shape, axis, 1))


@IDIOMS.lowers("stablehlo.reduce")
def position_of_extreme(*operands: Value, dimensions: tuple[int, ...], op: ir.Op) -> Value:
    """The least of the positions at which a tensor equals its maximum or its minimum."""
    _require(len(dimensions) == 1 and combiner_of(op.blocks[0]) == "min")
    (positions, initial), [axis] = operands, dimensions
    is_best, numbers, others = _from(positions, "select")
    x, spread = _compared(is_best, "EQ")
    _require(positions.dtype == np.int32 and not any_symbolic([length := x.shape[axis]]))
    _require(_counts_along(numbers, axis) and min(_fixed(others).min(), _fixed(initial)) >= length)
    _require(_is_spread_back(spread, axis))
    best = _from(_from(spread, "broadcast_in_dim")[0], "reshape")[0]
    source, start = _from(best, "reduce")[:2]
    kind = combiner_of(_op(best, "reduce").blocks[0])
    _require(source.ssa is x.ssa and tuple(_op(best, "reduce")["dimensions"]) == (axis,))
    _require(kind in ("max", "min") and (x.dtype in (np.int8, np.int16) or _has_no_nan(x)))
    neutral = hlo.identity(f"{kind}imum", x.dtype).constant
    _require(neutral is not None and _is_number(start, neutral.item()))
    return tosa.argmax(x if kind == "max" else -x if ir.is_float(x.dtype) else ~x, axis)


def _lookup(x: Value) -> tuple[Value, int, np.ndarray]:
    """The images, the axis and the indices of a lookup of rows or columns."""
    images, indices = _from(x, "gather")
    axis = resizing.image_axis(images, _op(x, "gather")["dimension_numbers"], x.shape)
    if axis is None or indices.constant is None or any_symbolic(images.shape[1:3]):
        raise ir.Declined("")
    return images, axis, np.clip(indices.constant.ravel(), 0, images.shape[axis] - 1)


@IDIOMS.lowers("stablehlo.add")
def interpolation(low: Value, rise: Value) -> Value | None:
    """`low + (high - low) * fractions`, for the pixels on both sides of each sample."""
    difference, fractions = _from(rise, "multiply")
    high, again = _from(difference, "subtract")
    (images, axis, below), (others, other_axis, above) = _lookup(low), _lookup(high)
    shares = _fixed(fractions)
    _require(again.ssa is low.ssa and others.ssa is images.ssa and other_axis == axis)
    _require(ir.is_float(low.dtype) and shares.size == shares.shape[axis])
    _require(np.isin(above - below, (0, 1)).all() and ((shares >= 0) & (shares <= 1)).all())
    return resizing.interpolating(images, axis, below + (above - below) * shares.ravel())


def _repeats(x: Value, shape: Sequence[int]) -> Value | None:
    """`x` in `shape`, if it is images in which each row or each column comes several times."""
    if x.producer is None or x.producer.name != "stablehlo.broadcast_in_dim":
        return None
    source, axes = Value(x.producer.operands[0]), x.producer["broadcast_dimensions"]
    sizes = dict(zip(axes, source.shape, strict=True))
    grown = [axis for axis, size in enumerate(x.shape) if not same(size, sizes.get(axis, 1))]
    if (
        len(grown) != 1
        or list(axes) != sorted(axes)
        or any_symbolic([*shape[1:], x.shape[grown[0]]])
    ):
        return None
    count, inner = x.shape[grown[0]], math.prod(x.shape[grown[0] + 1 :])
    for axis in (1, 2):
        if same(inner, math.prod(shape[axis + 1 :])) and shape[axis] % count == 0:
            small = replaced(shape, axis, shape[axis] // count)
            is_reshaped = source.producer and source.producer.name == "stablehlo.reshape"
            earlier = _repeats(_from(source, "reshape")[0] if is_reshaped else source, small)
            images = Value(hlo.reshape(source, small).ssa) if earlier is None else earlier
            return resizing.repeating(images, axis, np.arange(shape[axis]) // count)
    return None


@IDIOMS.lowers("stablehlo.reshape")
def upsampling(x: Value, *, op: ir.Op) -> Value | None:
    shape = op.types[0].shape
    is_image = len(shape) == 4 and x.rank > 4 and not same(x.size, 0)
    return _repeats(x, shape) if is_image and ir.is_float(x.dtype) else None


@IDIOMS.lowers("stablehlo.compare")
def sign_bit(bits: Value, zero: Value, *, comparison_direction: ir.Case) -> Value:
    [x] = _from(bits, "bitcast_convert")
    _require(comparison_direction.value == "LT" and bits.dtype.kind == "i" and _is_number(zero, 0))
    _require(ir.is_float(x.dtype) and x.dtype.itemsize == bits.dtype.itemsize)
    return is_negative(x)


@IDIOMS.lowers("stablehlo.select")
def index_from_the_end(is_below: Value, moved: Value, other: Value) -> ir.Value:
    """Adds the size only to negative indices, so that the sum's range shows it to fit in i32."""
    (x, zero), (index, size) = _compared(is_below, "LT"), _from(moved, "add")
    _require(x.dtype == np.int64 and index.ssa is x.ssa and _is_number(zero, 0))
    return hlo.select(is_below, hlo.add(hlo.minimum(x, 0), size), other)


def _is_like(x: ir.SSAValue, model: ir.SSAValue, found: dict[ir.SSAValue, ir.SSAValue]) -> bool:
    """Whether the ops behind `x` are those behind `model`. `found` pairs the values seen so far."""
    if found.get(model) is x:
        return True
    op, wanted = ir.Value(x).producer, ir.Value(model).producer
    if op is None or wanted is None or (op.name, op.types) != (wanted.name, wanted.types):
        return False
    found[model] = x
    if op.constant is not None and wanted.constant is not None:
        return np.array_equal(without_repeats(op.constant), without_repeats(wanted.constant))
    pairs = zip(op.operands, wanted.operands, strict=True)
    return op.attributes == wanted.attributes and all(_is_like(*pair, found) for pair in pairs)


@IDIOMS.lowers("stablehlo.select")
def error_function(is_below: Value, negative: Value, positive: Value) -> Value:
    """The formula that CHLO's `erf` is lowered to."""
    _op(_from(positive, "negate")[0], "exponential_minus_one")
    x, _ = _compared(is_below, "LT")
    conversion = ir.Conversion(ir.Rules(ir.Patterns(), ["stablehlo"], FOLDER), ir.make_module([]))
    conversion.expect([x.type])
    with conversion.active():
        model = ir.build_block(
            [x.type], lambda y: [chlo.apply("erf", hlo.Value(y.ssa))], "func.return"
        )
    last = _op(Value(ir.terminator(model).operands[0]), "select")
    pairs = zip((is_below, negative, positive), last.operands, strict=True)
    found: dict[ir.SSAValue, ir.SSAValue] = {model.args[0]: x.ssa}
    _require(all(_is_like(value.ssa, wanted, found) for value, wanted in pairs))
    return tosa.emit("erf", [x], x.type)


@IDIOMS.lowers("stablehlo.fft")
def fourier(x: hlo.Value, *, fft_type: ir.Case, fft_length: tuple[int, ...], op: ir.Op) -> ir.Value:
    """TOSA transforms two axes whose lengths are powers of two. Others become matrix products."""
    [result], kind = op.types, fft_type.value
    _require(not any_symbolic(fft_length) and x.dtype in (np.float32, np.complex64))
    _require(all(int(length).bit_count() == 1 and length <= MAX_WINDOW for length in fft_length))
    _require(len(fft_length) <= 1 + (kind != "IRFFT") and not same(x.size, 0))
    x = whole_spectrum(x, fft_length[-1]) if kind == "IRFFT" else x
    batch, (rows, columns) = math.prod(x.shape[: -len(fft_length)]), (1, *fft_length)[-2:]
    parts = [x] if kind == "RFFT" else [hlo.real(x), hlo.imag(x)]
    planes = [hlo.reshape(part, [batch, rows, columns]) for part in parts]
    types = [ir.Type([batch, rows, result.shape[-1]], np.float32)] * 2
    if kind == "RFFT":
        transformed = ir.emit_many("tosa.rfft2d", planes, types)
    else:
        transformed = ir.emit_many("tosa.fft2d", planes, types, {"inverse": kind != "FFT"})
    scale = 1 / (rows * columns) if kind.startswith("I") else 1
    real, imaginary = (hlo.reshape(part, result.shape) * scale for part in transformed)
    return real if kind == "IRFFT" else hlo.complex_(real, imaginary)
