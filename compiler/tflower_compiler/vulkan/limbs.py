"""64-bit integers as pairs of 32-bit limbs, for a device that lacks `shader-int64`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from tflower_compiler import expr, ir
from tflower_compiler.core.kernels import Formula
from tflower_compiler.expr import F32, I32, I64, INDEX, U32, U64, Expr, Scalar
from tflower_compiler.loops import statements
from tflower_compiler.loops.taylor import is_nan

_WIDE = (I64, U64)
_DIVISION_ROUNDS = 4
"""Each finds 19 bits of the quotient, so four find all 64."""
_UNDERESTIMATE = 1 - 2.0**-20
"""Outweighs every rounding of an f32 quotient, and leaves each round 19 good bits."""


class Limbs(NamedTuple):
    """Both are `u32`, whatever the sign of the whole."""

    low: Expr
    high: Expr


def _constant(value: int) -> Limbs:
    return Limbs(expr.const(value, U32), expr.const(value >> 32, U32))


def _widened(x: Expr) -> Limbs:
    """For an integer of at most 32 bits."""
    high = expr.cast(x, I32) >> 31 if x.low < 0 else expr.ZERO
    return Limbs(expr.cast(x, U32), expr.cast(high, U32))


def _select(condition: Expr, a: Limbs, b: Limbs) -> Limbs:
    return Limbs(*map(functools.partial(expr.select, condition), a, b))


def _add(a: Limbs, b: Limbs) -> Limbs:
    low = a.low + b.low
    return Limbs(low, a.high + b.high + expr.cast(low < a.low, U32))


def _subtract(a: Limbs, b: Limbs) -> Limbs:
    return Limbs(a.low - b.low, a.high - b.high - expr.cast(a.low < b.low, U32))


def _multiply(a: Limbs, b: Limbs) -> Limbs:
    a0, a1, b0, b1 = a.low & 0xFFFF, a.low >> 16, b.low & 0xFFFF, b.low >> 16
    middle = a1 * b0 + (a0 * b0 >> 16)
    carried = a1 * b1 + (middle >> 16) + (((middle & 0xFFFF) + a0 * b1) >> 16)
    return Limbs(a.low * b.low, carried + a.low * b.high + a.high * b.low)


def _is_less(a: Limbs, b: Limbs, type_: Scalar) -> Expr:
    upper = I32 if type_.is_signed else U32
    is_below = expr.cast(a.high, upper) < expr.cast(b.high, upper)
    return is_below | (a.high.eq(b.high) & (a.low < b.low))


def _is_negative(x: Limbs, type_: Scalar) -> Expr:
    return expr.cast(x.high, I32) < 0 if type_.is_signed else expr.FALSE


def _negated_if(condition: Expr, x: Limbs) -> Limbs:
    return _select(condition, _subtract(_constant(0), x), x)


def _magnitude(x: Limbs, type_: Scalar) -> Limbs:
    return _negated_if(_is_negative(x, type_), x)


def _shift_left(x: Limbs, count: Expr) -> Limbs:
    """What crosses between the limbs moves in two steps, since a shift by 32 does nothing."""
    bits = count & 31
    near = Limbs(x.low << bits, (x.high << bits) | (x.low >> 1 >> (bits ^ 31)))
    return _select(count < 32, near, Limbs(expr.const(0, U32), near.low))


def _shift_right(x: Limbs, count: Expr, type_: Scalar) -> Limbs:
    bits, upper = count & 31, I32 if type_.is_signed else U32
    high = expr.cast(expr.cast(x.high, upper) >> expr.cast(bits, upper), U32)
    near = Limbs((x.low >> bits) | (x.high << 1 << (bits ^ 31)), high)
    return _select(count < 32, near, Limbs(high, -expr.cast(_is_negative(x, type_), U32)))


def _leading_zeros(x: Limbs) -> Limbs:
    low, high = (expr.apply("leading_zeros", limb) for limb in x)
    return _widened(expr.select(x.high.eq(0), low + 32, high))


def _to_float(x: Limbs, type_: Scalar) -> Expr:
    """Rounds once: the last of the 32 bits that convert says whether any below them is set."""
    size = _magnitude(x, type_)
    dropped = 32 - expr.apply("leading_zeros", size.high)
    is_inexact = _shift_left(size, 32 - dropped).low.ne(0)
    kept = _shift_right(size, dropped, U64).low | expr.cast(is_inexact, U32)
    rounded = expr.cast(kept, F32) * expr.bitcast((dropped + 127) << 23, F32)
    return expr.select(_is_negative(x, type_), -rounded, rounded)


def _truncated(x: Expr) -> Limbs:
    """For an f32 from 0 to below 2**64."""
    high = expr.cast(x * 2.0**-32, U32)
    return Limbs(expr.cast(x - expr.cast(high, F32) * 2.0**32, U32), high)


def _from_float(x: Expr, type_: Scalar) -> Limbs:
    whole = _negated_if(x < 0, _truncated(abs(x)))
    whole = _select(x <= float(type_.low), _constant(type_.low), whole)
    whole = _select(x >= float(type_.high + 1), _constant(type_.high), whole)
    return _select(is_nan(x), _constant(0), whole)


def _divide(a: Limbs, b: Limbs, type_: Scalar) -> tuple[Limbs, Limbs]:
    """The quotient and the remainder. Estimates that are never too large leave at most 1."""

    def roughly(x: Limbs) -> Expr:
        return expr.cast(x.high, F32) * 2.0**32 + expr.cast(x.low, F32)

    quotient, rest, divisor = _constant(0), _magnitude(a, type_), _magnitude(b, type_)
    reciprocal = _UNDERESTIMATE / roughly(divisor)
    for _ in range(_DIVISION_ROUNDS):
        estimate = _truncated(roughly(rest) * reciprocal)
        quotient, rest = _add(quotient, estimate), _subtract(rest, _multiply(estimate, divisor))
    is_done = _is_less(rest, divisor, U64)
    quotient = _add(quotient, _widened(~is_done))
    rest = _select(is_done, rest, _subtract(rest, divisor))
    is_negative = _is_negative(a, type_)
    differ_in_sign = is_negative ^ _is_negative(b, type_)
    return _negated_if(differ_in_sign, quotient), _negated_if(is_negative, rest)


def _limb_by_limb(op: str) -> Callable[..., Limbs]:
    return lambda _, a, b: Limbs(*map(functools.partial(expr.apply, op), a, b))


_ARITHMETIC: dict[str, Callable[..., Limbs]] = {
    "add": lambda _, a, b: _add(a, b),
    "sub": lambda _, a, b: _subtract(a, b),
    "mul": lambda _, a, b: _multiply(a, b),
    "div": lambda type_, a, b: _divide(a, b, type_)[0],
    "rem": lambda type_, a, b: _divide(a, b, type_)[1],
    "neg": lambda _, x: _negated_if(expr.TRUE, x),
    "abs": lambda type_, x: _magnitude(x, type_),
    "min": lambda type_, a, b: _select(_is_less(a, b, type_), a, b),
    "max": lambda type_, a, b: _select(_is_less(a, b, type_), b, a),
    **{op: _limb_by_limb(op) for op in ("and", "or", "xor")},
    "shl": lambda _, x, count: _shift_left(x, count.low),
    "shr": lambda type_, x, count: _shift_right(x, count.low, type_),
    "popcount": lambda _, x: _widened(
        expr.apply("popcount", x.low) + expr.apply("popcount", x.high)
    ),
    "leading_zeros": lambda _, x: _leading_zeros(x),
}
_COMPARISONS: dict[str, Callable[[Scalar, Limbs, Limbs], Expr]] = {
    "eq": lambda _, a, b: a.low.eq(b.low) & a.high.eq(b.high),
    "ne": lambda _, a, b: a.low.ne(b.low) | a.high.ne(b.high),
    "lt": lambda type_, a, b: _is_less(a, b, type_),
    "le": lambda type_, a, b: ~_is_less(b, a, type_),
}


class _Splitter:
    """Rewrites expressions, remembering its results between calls."""

    def __init__(self) -> None:
        self.narrow = functools.cache(self._narrow)
        self.limbs = functools.cache(self._limbs)

    def _narrow(self, node: Expr) -> Expr:
        """`node`, which is not wide itself, with nothing wide under it."""
        if not node.args or node.args[0].type not in _WIDE:
            return expr.rebuild(node, [self.narrow(arg) for arg in node.args])
        source, operands = node.args[0].type, [self.limbs(arg) for arg in node.args]
        if node.op != "cast":
            return _COMPARISONS[node.op](source, *operands)
        if node.type is F32:
            return _to_float(operands[0], source)
        held = I32 if node.type is INDEX else node.type
        # The clamp changes no value. It hands on the bounds, which index arithmetic relies on.
        bounds = max(node.low, held.low), min(node.high, held.high)
        return expr.cast(expr.clamp(expr.cast(operands[0].low, held), *bounds), node.type)

    def _limbs(self, node: Expr) -> Limbs:
        limbs = self._in_full(node)
        if I32.low <= node.low < 0 and node.high <= I32.high:
            return _widened(expr.cast(limbs.low, I32))
        return _widened(limbs.low) if node.low >= 0 and node.high <= U32.high else limbs

    def _in_full(self, node: Expr) -> Limbs:
        match node.op, node.args:
            case "const", _:
                return _constant(node.data)
            case "local", _:
                return Limbs(*(expr.local(f"{node.data}_{limb}", U32) for limb in Limbs._fields))
            case "load", _:
                position, valid = map(self.narrow, node.args)
                return Limbs(*(expr.load(node.data, U32, position * 2 + n, valid) for n in (0, 1)))
            case "select", [condition, if_true, if_false]:
                return _select(self.narrow(condition), self.limbs(if_true), self.limbs(if_false))
            case "cast", [x] if x.type in _WIDE:
                return self.limbs(x)
            case "cast", [x] if x.type is F32:
                return _from_float(self.narrow(x), node.type)
            case "cast", [x]:
                return _widened(self.narrow(x))
        return _ARITHMETIC[node.op](node.type, *map(self.limbs, node.args))

    def block(self, block: ir.Block) -> ir.Block:
        def body() -> None:
            for op in ir.body_ops(block):
                self._statement(op)

        return statements.block_of(body)

    def _statement(self, op: ir.Op) -> None:
        if op.name == statements.SET and op["local"].expression.type in _WIDE:
            local, value = (self.limbs(op[name].expression) for name in ("local", "value"))
            # Each new limb may depend on both old ones.
            waiting = expr.local(f"{local.high.data}_next", U32)
            statements.assign(waiting, value.high)
            statements.assign(local.low, value.low)
            statements.assign(local.high, waiting)
        else:
            attributes = {name: self._attribute(op[name]) for name in op.attribute_values}
            ir.emit_many(op.name, [], [], attributes, [self.block(inner) for inner in op.blocks])

    def _attribute(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._attribute(item) for item in value]
        return Formula(self.narrow(value.expression)) if isinstance(value, Formula) else value


def in_limbs(kernel: ir.Op) -> ir.Op:
    """A `loops.kernel` that does the same with no 64-bit integer. It must have no f64."""
    with ir.Builder().active():
        body = _Splitter().block(kernel.blocks[0])
    return ir.make_op(kernel.name, attributes=kernel.attribute_values, blocks=[body])
