"""MLIR's own ops on numbers and shapes, which other tools put between those of StableHLO.

A number is a tensor without axes here, and an `index` an i64. The integers of `arith` have no sign:
each op says how it reads them.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from xdsl.rewriter import Rewriter

from tflower_compiler import ir
from tflower_compiler.ir import Constant
from tflower_compiler.ir.definitions import PREDICATES
from tflower_compiler.ir.types import ELEMENTS
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_compiler.stablehlo.refine.table import PATTERNS
from tflower_runtime.errors import InvalidModelError

_NUMBERS = ELEMENTS | {"index": np.dtype(np.int64)}


def numbers_as_tensors(module: ir.Module) -> None:
    """Changes `module` in place."""
    for op in module.walk():
        arguments = [x for region in op.regions for block in region.blocks for x in block.args]
        for value in [*op.results, *arguments]:
            if not isinstance(type_ := value.type, ir.Type):
                if (dtype := _NUMBERS.get(str(type_).removeprefix("s"))) is not None:
                    Rewriter.replace_value_with_new_type(value, ir.Type((), dtype))
            elif type_.special == "index":
                plain = ir.Type(type_.shape_if_ranked, type_.dtype)
                Rewriter.replace_value_with_new_type(value, plain)
        if isinstance(op, ir.Op) and op.name == "arith.constant" and len(op.results) == 1:
            if op.constant is not None:
                ir.set_attribute(op, "value", op.constant)
            elif isinstance(number := op["value"], int | float | np.number):
                ir.set_attribute(op, "value", np.array(number).astype(op.types[0].dtype))


def _signed(x: Value) -> Value:
    """An i1 is 0 or -1."""
    return -hlo.convert(x, np.int8) if x.dtype == bool else x


def _unsigned(x: Value) -> Value:
    return hlo.convert(x, f"u{x.dtype.itemsize}")


def _as_it_is(x: Value) -> Value:
    return x


def _floor_divide(x: Value, y: Value) -> Value:
    rest = hlo.remainder(x, y)
    return x / y - hlo.convert(hlo.not_equal(rest, 0) & ((rest ^ y) < 0), x.dtype)


def _ceil_divide(x: Value, y: Value) -> Value:
    return _floor_divide(x, y) + hlo.convert(hlo.not_equal(hlo.remainder(x, y), 0), x.dtype)


def _skipping_nan(choose: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda x, y: choose(hlo.select(hlo.is_nan(x), y, x), hlo.select(hlo.is_nan(y), x, y))


_BINARY: dict[Callable[[Value], Value], dict[str, Callable[[Value, Value], Value]]] = {
    _signed: {
        "addi": hlo.add,
        "ceildivsi": _ceil_divide,
        "divsi": hlo.divide,
        "floordivsi": _floor_divide,
        "maxsi": hlo.maximum,
        "minsi": hlo.minimum,
        "muli": hlo.multiply,
        "remsi": hlo.remainder,
        "shli": hlo.shift_left,
        "shrsi": hlo.shift_right_arithmetic,
        "subi": hlo.subtract,
    },
    _unsigned: {
        "ceildivui": _ceil_divide,
        "divui": hlo.divide,
        "maxui": hlo.maximum,
        "minui": hlo.minimum,
        "remui": hlo.remainder,
        "shrui": hlo.shift_right_logical,
    },
    _as_it_is: {
        "addf": hlo.add,
        "andi": hlo.and_,
        "divf": hlo.divide,
        "maximumf": hlo.maximum,
        "maxnumf": _skipping_nan(hlo.maximum),
        "minimumf": hlo.minimum,
        "minnumf": _skipping_nan(hlo.minimum),
        "mulf": hlo.multiply,
        "ori": hlo.or_,
        "remf": hlo.remainder,
        "subf": hlo.subtract,
        "xori": hlo.xor,
    },
}
_CASTS: dict[Callable[[Value], Value], tuple[str, ...]] = {
    _signed: ("extsi", "index_cast", "sitofp", "trunci"),
    _unsigned: ("extui", "index_castui", "uitofp"),
    _as_it_is: ("extf", "fptosi", "truncf"),
}
"""In both tables, the keys say how the ops read their operands."""


def _as_result(x: Value, op: ir.Op) -> Value:
    """An i1 keeps the lowest bit, as any narrower integer does."""
    dtype = op.types[0].dtype
    return hlo.convert(x & 1 if dtype.kind == "b" and x.dtype.kind in "iu" else x, dtype)


def _binary(read: Callable[[Value], Value], compute: Callable[..., Value]) -> Callable[..., Value]:
    def lowering(x: Value, y: Value, *, op: ir.Op) -> Value:
        return _as_result(compute(read(x), read(y)), op)

    return lowering


def _cast(read: Callable[[Value], Value]) -> Callable[..., Value]:
    def lowering(x: Value, *, op: ir.Op, roundingmode: int = 0) -> Value:
        if roundingmode:
            raise ir.Declined("it can only round to the nearest, with halves to even")
        return _as_result(read(x), op)

    return lowering


for _read, _functions in _BINARY.items():
    for _name, _compute in _functions.items():
        PATTERNS.lowers(f"arith.{_name}")(_binary(_read, _compute))
for _read, _names in _CASTS.items():
    PATTERNS.lowers(*(f"arith.{name}" for name in _names))(_cast(_read))


@PATTERNS.lowers("arith.fptoui")
def to_unsigned(x: Value, *, op: ir.Op) -> Value:
    return _as_result(hlo.convert(x, f"u{op.types[0].dtype.itemsize}"), op)


@PATTERNS.lowers("arith.bitcast")
def bitcast(x: Value, *, op: ir.Op) -> Value:
    return hlo.bitcast_convert(x, op.types[0].dtype)


@PATTERNS.lowers("arith.negf")
def negate(x: Value) -> Value:
    return -x


@PATTERNS.lowers("arith.select")
def select(condition: Value, if_true: Value, if_false: Value) -> Value:
    return hlo.select(condition, if_true, if_false)


def _predicate(op: ir.Op, number: int) -> str:
    if number not in range(len(PREDICATES[op.name])):
        raise InvalidModelError(f"there is no predicate {number}")
    return PREDICATES[op.name][number]


@PATTERNS.lowers("arith.cmpi")
def compare_integers(x: Value, y: Value, *, predicate: int, op: ir.Op) -> Value:
    name = _predicate(op, predicate)
    read = _unsigned if name.startswith("u") else _signed
    return hlo.compare(read(x), read(y), name[-2:].upper())


@PATTERNS.lowers("arith.cmpf")
def compare_floats(x: Value, y: Value, *, predicate: int, op: ir.Op) -> Value:
    """Beside a NaN, the predicates that start with `o` fail, and those with `u` hold."""
    name, has_nan = _predicate(op, predicate), hlo.is_nan(x) | hlo.is_nan(y)
    if name in ("false", "true"):
        return hlo.full_like(has_nan, name == "true")
    if name in ("ord", "uno"):
        return has_nan if name == "uno" else ~has_nan
    return hlo.select(has_nan, name.startswith("u"), hlo.compare(x, y, name[1:].upper()))


@PATTERNS.lowers("tensor.cast")
def cast(x: Value, *, op: ir.Op) -> Value:
    sizes = op.types[0].shape if op.types[0].is_ranked else x.shape
    pairs = zip(sizes, x.shape, strict=False)
    if len(sizes) != x.rank or any(size != ir.UNKNOWN and size != own for size, own in pairs):
        raise InvalidModelError(f"{x.type} is no {op.types[0]}")
    return x


@PATTERNS.lowers("tensor.dim")
def dimension(x: Value, axis: Constant[int]) -> Value:
    if axis not in range(x.rank):
        raise InvalidModelError(f"{x.type} has no axis {axis}")
    return hlo.constant(x.shape[axis], np.int64)


@PATTERNS.lowers("shape.shape_of")
def shape_of(x: Value) -> Value:
    return hlo.constant(list(x.shape), np.int64)


@PATTERNS.lowers("tensor.extract")
def extract(x: Value, *indices: Value) -> Value:
    if len(indices) != x.rank:
        raise InvalidModelError(f"{x.type} takes {x.rank} indices, not {len(indices)}")
    return hlo.reshape(hlo.dynamic_slice(x, indices, [1] * x.rank), ()) if indices else x


@PATTERNS.lowers("tensor.from_elements")
def from_elements(*elements: Value, op: ir.Op) -> Value:
    [type_] = op.types
    if not type_.is_static or len(elements) != type_.size:
        raise InvalidModelError(f"{len(elements)} elements do not make a {type_}")
    if not elements:
        return hlo.full(type_.shape, 0, type_.dtype)
    return hlo.reshape(hlo.stack(elements), type_.shape)
