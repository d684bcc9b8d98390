"""Equivalent forms of the ops whose corner cases other compilers get wrong.

IREE, for one, computes a power as exp(y·log x), loses the digits of a small negative angle, and
scatters outside its buffers. Each form keeps such operands from the op, and settles them itself.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np
from xdsl.rewriter import InsertPoint, Rewriter

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.canonicalize import FOLDER
from tflower_compiler.stablehlo.hlo import Value
from tflower_compiler.stablehlo.portable_loops import add_barrier_after
from tflower_compiler.stablehlo.portable_sizes import form_of, scatter_elements

_LOOKUPS = ("stablehlo.gather", "stablehlo.reverse")
_CONVERT = "stablehlo.convert"
_MOVES = (_CONVERT, "stablehlo.reshape", "stablehlo.transpose")
_PRODUCTS = ("stablehlo.convolution", "stablehlo.dot", "stablehlo.dot_general")
_SUMS = ("stablehlo.add", "stablehlo.subtract")
_EXACT = "ceil clamp divide floor multiply round_nearest_afz round_nearest_even select"
_ROUNDING = {*_MOVES, *_SUMS, *(f"stablehlo.{name}" for name in _EXACT.split())}
"""The float ops on the way to an integer, whose results IEEE 754 leaves no choice about."""


def _with_sign_of(sign: Value, x: Value) -> Value:
    return hlo.select(hlo.is_negative(sign), -x, x)


def _power(x: Value, y: Value) -> Value:
    is_one = hlo.equal(y, 0) | hlo.equal(x, 1) | (hlo.equal(x, -1) & ~hlo.is_nan(y))
    size = hlo.select(is_one, 1, hlo.power(abs(x), y))
    is_whole = hlo.equal(hlo.floor(y), y)
    is_odd = is_whole & hlo.not_equal(hlo.floor(y * 0.5) * 2, y)
    is_undefined = (x < 0) & (x > -math.inf) & ~is_whole
    return hlo.select(is_undefined, math.nan, hlo.select(is_odd, _with_sign_of(x, size), size))


def _atan2(y: Value, x: Value) -> Value:
    rise, run = abs(y), abs(x)
    diagonal = hlo.select(hlo.equal(run, 0), hlo.full_like(x, 0), math.pi / 4)
    angle = hlo.select(hlo.equal(rise, run), diagonal, hlo.atan2(rise, run))
    return _with_sign_of(y, hlo.select(hlo.is_negative(x), math.pi - angle, angle))


_FLOAT_FORMS: dict[str, Callable[..., Value]] = {
    "stablehlo.atan2": _atan2,
    "stablehlo.power": _power,
    "stablehlo.sine": lambda x: _with_sign_of(x, hlo.sine(abs(x))),
    "stablehlo.tan": lambda x: _with_sign_of(x, hlo.tan(abs(x))),
}


def _scatter(op: ir.Op, x: Value, indices: Value, updates: Value) -> Value:
    """Margins as wide as a window take the updates that fall outside."""
    dimensions = op["scatter_dimension_numbers"]
    indexed = dimensions.scatter_dims_to_operand_dims
    windows = dict(zip(dimensions.as_gather().window_axes(x.rank), dimensions.update_window_dims))
    widths = [updates.shape[windows[axis]] for axis in indexed if axis in windows]
    margin = max(widths, default=1)
    margins = [margin * (axis in indexed) for axis in range(x.rank)]
    padded = hlo.pad(x, 0, margins, margins)
    axes = range(indices.rank)
    along_vector = [len(indexed) if axis == dimensions.index_vector_dim else 1 for axis in axes]
    sizes = hlo.reshape(hlo.constant([x.shape[axis] for axis in indexed], np.int64), along_vector)
    starts = hlo.clamp(hlo.convert(indices, np.int64), -margin, sizes) + margin
    attributes = op.attribute_values | {"unique_indices": False}
    combiner = op.regions[0].detach_block(0)
    [result] = ir.emit_many(
        op.name, [padded, starts, updates], [padded.type], attributes, [combiner]
    )
    return hlo.slice_(result, margins, [margin + size for margin, size in zip(margins, x.shape)])


def _has_narrow_groups(op: ir.Op) -> bool:
    """Whether `op` is a grouped convolution whose kernel comes in another type than its result."""
    if op.name != "stablehlo.convolution" or op.get("feature_group_count", 1) == 1:
        return False
    kernel = Value(op.operands[1])
    while kernel.dtype == op.types[0].dtype and kernel.producer and kernel.producer.name in _MOVES:
        kernel = Value(kernel.producer.operands[0])
    return kernel.dtype != op.types[0].dtype


def _widened_first(op: ir.Op, x: Value, kernel: Value) -> Value:
    """IREE takes a depthwise kernel's bytes for the result's type, even from behind a `convert`."""
    x, kernel = (hlo.convert(side, op.types[0].dtype) for side in (x, kernel))
    if kernel.constant is None:
        kernel = hlo.emit("optimization_barrier", [kernel], kernel.shape, kernel.dtype)
    return Value(ir.emit_many(op.name, [x, kernel], op.types, op.attribute_values)[0].ssa)


def _is_view(x: Value) -> bool:
    while x.producer and x.producer.name == "stablehlo.reshape":
        x = Value(x.producer.operands[0])
    return x.producer is not None and x.producer.name.endswith((".slice", ".dynamic_slice"))


def _behind_barrier(op: ir.Op, x: Value, *others: Value) -> Value:
    """IREE cannot compile a lookup in a slice that it has fused with it."""
    x = hlo.emit("optimization_barrier", [x], x.shape, x.dtype)
    return Value(ir.emit_many(op.name, [x, *others], op.types, op.attribute_values)[0].ssa)


def _has_unsigned_factor(op: ir.Op) -> bool:
    """Whether a product widens one, or takes one that has just been widened."""
    factors = list(map(Value, op.operands))
    converts = [x.producer for x in factors if x.producer and x.producer.name.endswith(".convert")]
    factors += [Value(convert.operands[0]) for convert in converts]
    return any(x.dtype.kind == "u" and x.dtype != op.types[0].dtype for x in factors)


def _widened_apart(op: ir.Op, *factors: Value) -> Value:
    """IREE fuses the widening into the product, and there takes the numbers for signed."""
    dtype = op.types[0].dtype
    wide = [
        hlo.emit("optimization_barrier", [hlo.convert(x, dtype)], x.shape, dtype) for x in factors
    ]
    return Value(ir.emit_many(op.name, wide, op.types, op.attribute_values)[0].ssa)


def _counting_truths(op: ir.Op, *factors: Value) -> Value:
    wide = [hlo.convert(x, np.int32) for x in factors]
    types = [ir.Type(op.types[0].shape, np.int32)]
    return Value(ir.emit_many(op.name, wide, types, op.attribute_values)[0].ssa) > 0


def _avoid_sums_of_truths(function: ir.Function) -> None:
    """The sum of two i1 is their `or`. IREE lets it wrap."""
    for op in list(ir.walk(function)):
        if op.name == "stablehlo.add" and op.types[0].dtype.kind == "b":
            ir.replace_op(op, ir.make_op("stablehlo.or", op.operands, op.types, node=op.node))
        elif op.name in _PRODUCTS and op.types[0].dtype.kind == "b":
            _replace(op, functools.partial(_counting_truths, op))


def _products_that_must_round(function: ir.Function) -> list[ir.Op]:
    """The float products in the sums that integers are made of.

    IREE would fuse each with its sum, which next to a half gives another integer.
    """
    pending = [
        op for op in ir.walk(function) if op.name == _CONVERT and op.types[0].dtype.kind in "iu"
    ]
    seen, products = set(pending), dict[ir.Op, None]()
    while pending:
        op = pending.pop()
        for x in map(Value, op.operands):
            source = x.producer
            if source is None or source.name not in _ROUNDING or not ir.is_float(x.dtype):
                continue
            if source.name == "stablehlo.multiply" and op.name in _SUMS and not x.type.is_sized:
                products[source] = None
            pending += [] if source in seen else [source]
            seen.add(source)
    return list(products)


def use_portable_forms(function: ir.Function) -> None:
    """Rewrites `function`, whose ops have been expanded, in place."""
    _avoid_sums_of_truths(function)
    for product in _products_that_must_round(function):
        add_barrier_after(product)
    for op in list(ir.walk(function)):
        if op.name in _FLOAT_FORMS and ir.is_float(op.types[0].dtype):
            _replace(op, _FLOAT_FORMS[op.name])
        elif op.name == "stablehlo.scatter" and ir.is_sized(op):
            _replace(op, functools.partial(scatter_elements, op), folder=None)
        elif op.name == "stablehlo.scatter":
            _replace(op, functools.partial(_scatter, op))
        elif ir.is_sized(op):
            continue  # IREE loses an unknown size at a barrier.
        elif _has_narrow_groups(op):
            _replace(op, functools.partial(_widened_first, op))
        elif op.name in _LOOKUPS and _is_view(Value(op.operands[0])):
            _replace(op, functools.partial(_behind_barrier, op))
        elif op.name == "stablehlo.dot_general" and _has_unsigned_factor(op):
            _replace(op, functools.partial(_widened_apart, op))
        elif op.name == "stablehlo.slice" and max(op["strides"][-1:], default=1) > 1:
            # It may fuse any later lookup with this, and cannot gather from rows with gaps.
            add_barrier_after(op)
    while forms := [(op, form) for op in ir.walk(function) if (form := form_of(op))]:
        for op, form in forms:
            # Simplifying would bring back the reshapes that these forms avoid.
            _replace(op, functools.partial(form, op), folder=None)


def _replace(op: ir.Op, form: Callable[..., Value], folder: ir.Folder | None = FOLDER) -> None:
    # With the forms as its patterns, a conversion would find each op again in its own form.
    rules = ir.Rules(ir.Patterns(), ["stablehlo"], folder, keeps_compression=True)
    conversion = ir.Conversion(rules, ir.make_module([]))
    conversion.expect([*map(ir.type_of, op.operands), *op.types])
    with conversion.active() as builder:
        result = form(*map(Value, op.operands))
    Rewriter.inline_block(builder.block, InsertPoint.before(op))
    Rewriter.replace_op(op, [], [result.ssa])
