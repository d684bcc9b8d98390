"""Complex ops as ops on real and imaginary parts. Only `real`, `imag` and `complex` are left."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.chlo.elementary import cosh, sinh
from tflower_compiler.stablehlo.expand.regions import partwise_combiner
from tflower_compiler.stablehlo.expand.table import expands
from tflower_compiler.stablehlo.hlo import Value

Pair = tuple[Value, Value]

_PARTWISE = [
    "add",
    "broadcast_in_dim",
    "concatenate",
    "dynamic_slice",
    "dynamic_update_slice",
    "gather",
    "negate",
    "pad",
    "reshape",
    "reverse",
    "select",
    "slice",
    "subtract",
    "transpose",
]


def _is_complex(op: ir.Op) -> bool:
    return any(ir.type_of(value).dtype.kind == "c" for value in (*op.operands, *op.results))


def _parts(z: Value) -> Pair:
    return hlo.real(z), hlo.imag(z)


def _on_reals(op: ir.Op, operands: list[Value], combiner: str | None = None) -> Value:
    """`op` again, with real operands and a real result."""
    dtype = np.finfo(op.types[0].dtype).dtype

    def combine(old: Value, new: Value) -> list[Value]:
        return [new if combiner == "set" else hlo.emit(str(combiner), [old, new], (), dtype)]

    blocks = [hlo.region([ir.Type((), dtype)] * 2, combine)] if combiner else []
    types = [ir.Type(op.types[0].shape, dtype)]
    return Value(ir.emit_many(op.name, operands, types, op.attribute_values, blocks)[0].ssa)


def _combines_partwise(op: ir.Op) -> bool:
    return partwise_combiner(op.blocks[0]) is not None


@expands("reduce", "reduce_window", "scatter", when=_combines_partwise)
@expands(*_PARTWISE, when=_is_complex)
def partwise(*operands: Value, op: ir.Op) -> Value:
    combiner = partwise_combiner(op.blocks[0]) if op.regions else None
    parts = [
        _on_reals(op, [part(x) if x.dtype.kind == "c" else x for x in operands], combiner)
        for part in (hlo.real, hlo.imag)
    ]
    return hlo.complex_(*parts)


@expands("multiply", "dot", "dot_general", "convolution", when=_is_complex)
def product(x: Value, y: Value, *, op: ir.Op) -> Value:
    (a, b), (c, d) = _parts(x), _parts(y)
    ac, bd, ad, bc = (_on_reals(op, [*pair]) for pair in ((a, c), (b, d), (a, d), (b, c)))
    return hlo.complex_(ac - bd, ad + bc)


@expands("iota", when=_is_complex)
def iota(*, op: ir.Op) -> Value:
    return hlo.complex_(_on_reals(op, []), 0)


@expands("convert", when=_is_complex)
def convert(x: Value, *, op: ir.Op) -> Value:
    dtype = op.types[0].dtype
    if dtype.kind != "c":
        return hlo.convert(hlo.real(x), dtype)
    return hlo.complex_(*(hlo.convert(part, np.finfo(dtype).dtype) for part in _parts(x)))


@expands("compare", when=_is_complex)
def compare(x: Value, y: Value, *, comparison_direction: ir.Case) -> Value:
    """The real parts decide the order, unless they are equal."""
    (a, b), (c, d), direction = _parts(x), _parts(y), comparison_direction.value
    return hlo.select(hlo.equal(a, c), hlo.compare(b, d, direction), hlo.compare(a, c, direction))


def _magnitude(a: Value, b: Value) -> Value:
    """Never overflows on the way."""
    large, small = hlo.maximum(abs(a), abs(b)), hlo.minimum(abs(a), abs(b))
    ratio = hlo.select(hlo.equal(large, 0), 0, small / large)
    is_infinite = hlo.equal(abs(a), np.inf) | hlo.equal(abs(b), np.inf)
    return hlo.select(is_infinite, np.inf, large * hlo.sqrt(1 + ratio * ratio))


def _divide(a: Value, b: Value, c: Value, d: Value) -> Pair:
    """Scales the divisor to about 1 first, so that its square is finite."""
    scale = hlo.maximum(abs(c), abs(d))
    c, d = c / scale, d / scale
    norm = (c * c + d * d) * scale
    return (a * c + b * d) / norm, (b * c - a * d) / norm


def _exponential(a: Value, b: Value) -> Pair:
    length = hlo.exponential(a)
    return length * hlo.cosine(b), hlo.select(hlo.equal(b, 0), b, length * hlo.sine(b))


def _exponential_minus_one(a: Value, b: Value) -> Pair:
    half_sine = hlo.sine(b * 0.5)
    real = hlo.exponential_minus_one(a) * hlo.cosine(b) - 2 * half_sine * half_sine
    return real, _exponential(a, b)[1]


def _log(a: Value, b: Value) -> Pair:
    return hlo.log(_magnitude(a, b)), hlo.atan2(b, a)


def _log_plus_one(a: Value, b: Value) -> Pair:
    real, imaginary = _log(a + 1, b)
    near_zero = hlo.log_plus_one(a * (a + 2) + b * b) * 0.5
    return hlo.select(abs(a) + abs(b) < 0.5, near_zero, real), imaginary


def _sqrt(a: Value, b: Value) -> Pair:
    large = hlo.sqrt(_magnitude(a, b) * 0.5 + abs(a) * 0.5)
    small = hlo.select(hlo.equal(large, 0), 0, abs(b) / large * 0.5)
    return hlo.select(a < 0, small, large), hlo.copy_sign(hlo.select(a < 0, large, small), b)


def _reciprocal(a: Value, b: Value) -> Pair:
    return _divide(hlo.full_like(a, 1), hlo.full_like(a, 0), a, b)


def _power(a: Value, b: Value, c: Value, d: Value) -> Pair:
    length, angle = _log(a, b)
    real, imaginary = _exponential(c * length - d * angle, c * angle + d * length)
    vanishes = hlo.equal(a, 0) & hlo.equal(b, 0) & (c > 0)
    return hlo.select(vanishes, 0, real), hlo.select(vanishes, 0, imaginary)


def _tanh(a: Value, b: Value) -> Pair:
    """Kahan's form, divided through by cosh²(a) so that it cannot overflow."""
    slope, decay, cosine = hlo.tanh(a), 1 / cosh(a), hlo.cosine(b)
    norm = slope * slope + (cosine * decay) * (cosine * decay)
    return slope / norm, hlo.sine(b) * cosine * decay * decay / norm


def _tan(a: Value, b: Value) -> Pair:
    imaginary, real = _tanh(b, a)
    return real, imaginary


def _logistic(a: Value, b: Value) -> Pair:
    real, imaginary = _tanh(a * 0.5, b * 0.5)
    return real * 0.5 + 0.5, imaginary * 0.5


def _sign(a: Value, b: Value) -> Pair:
    length = _magnitude(a, b)
    length = hlo.select(hlo.equal(length, 0), 1, length)
    return a / length, b / length


def _atan2(a: Value, b: Value, c: Value, d: Value) -> Pair:
    """-i log((x + iy) / sqrt(x² + y²)), for y = a + ib and x = c + id."""
    length = _sqrt(c * c - d * d + a * a - b * b, (a * b + c * d) * 2)
    real, imaginary = _log(*_divide(c - b, d + a, *length))
    return imaginary, -real


_FORMULAS: dict[str, Callable[..., Pair]] = {
    "atan2": _atan2,
    "cbrt": lambda a, b: _power(a, b, hlo.full_like(a, 1 / 3), hlo.full_like(a, 0)),
    "cosine": lambda a, b: (hlo.cosine(a) * cosh(b), -hlo.sine(a) * sinh(b)),
    "divide": _divide,
    "exponential": _exponential,
    "exponential_minus_one": _exponential_minus_one,
    "log": _log,
    "log_plus_one": _log_plus_one,
    "logistic": _logistic,
    "power": _power,
    "rsqrt": lambda a, b: _reciprocal(*_sqrt(a, b)),
    "sign": _sign,
    "sine": lambda a, b: (hlo.sine(a) * cosh(b), hlo.cosine(a) * sinh(b)),
    "sqrt": _sqrt,
    "tan": _tan,
    "tanh": _tanh,
}


@expands(*_FORMULAS, when=_is_complex)
def function(*operands: Value, op: ir.Op) -> Value:
    formula = _FORMULAS[op.name.removeprefix("stablehlo.")]
    return hlo.complex_(*formula(*(part for z in operands for part in _parts(z))))


@expands("abs", when=_is_complex)
def absolute(z: Value) -> Value:
    return _magnitude(*_parts(z))


@expands("maximum", "minimum", when=_is_complex)
def extreme(x: Value, y: Value, *, op: ir.Op) -> Value:
    return hlo.select(x >= y if op.name == "stablehlo.maximum" else x <= y, x, y)


@expands("clamp", when=_is_complex)
def clamp(low: Value, x: Value, high: Value) -> Value:
    return hlo.minimum(hlo.maximum(x, low), high)
