"""Builds expressions, folding constants and dropping what the bounds prove idle.

Nothing here changes a floating-point result, not even the sign of a zero.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tflower_compiler.expr import sizes
from tflower_compiler.expr.indices import linear
from tflower_compiler.expr.nodes import FALSE, TRUE, Expr, Operand, const, node, terms_of
from tflower_compiler.expr.scalars import (
    BF16,
    BOOL,
    COMPARISONS,
    F16,
    F32,
    INDEX,
    OPERATIONS,
    Scalar,
    convert,
    identity_of,
    scalar_of,
)
from tflower_compiler.expr.size_bounds import span
from tflower_compiler.expr.subnormals import arithmetic
from tflower_runtime.errors import Misfit

_COMMUTATIVE = frozenset(["add", "mul", "min", "max", "and", "or", "xor", "eq", "ne"])
ON_BOOLEANS = {"add": "or", "max": "or", "mul": "and", "min": "and"}
_NEUTRAL = {"add": -0.0, "sub": 0.0, "mul": 1.0, "div": 1.0, "min": math.inf, "max": -math.inf}
_OUTCOMES = {
    op: {sign: bool(compare(sign, 0)) for sign in (-1, 0, 1)} for op, compare in COMPARISONS.items()
}
"""Of each comparison, by the sign of the difference of its operands."""
_MONOTONIC: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "min": min,
    "max": max,
    "shl": operator.lshift,
    "shr": operator.rshift,
}


def _typed(operands: tuple[Any, ...], default: Scalar = INDEX) -> tuple[Expr, ...]:
    """Turns plain numbers into constants of the type that the other operands have."""
    first = getattr(operands[0], "type", None)
    for operand in operands:
        if type(operand) is not Expr or operand.type is not first:
            break
    else:
        return operands
    types = [operand.type for operand in operands if isinstance(operand, Expr)]
    type_ = types[0] if types else default
    if types.count(type_) < len(types):
        raise Misfit(f"operands of different types: {types}")
    return tuple(item if isinstance(item, Expr) else const(item, type_) for item in operands)


def _folded(function: Callable[..., Any], constants: Sequence[Expr], result: Scalar) -> Expr:
    numbers = [np.array(constant.data, constant.type.dtype) for constant in constants]
    # Most constants are indices, for which the float mode is not worth setting.
    with arithmetic() if constants[0].type.is_float else np.errstate(all="ignore"):
        try:
            value = function(*numbers)
        except TypeError as error:
            # A model can ask for this, as for the xor of two floats.
            raise Misfit(f"the operation does not take {constants[0].type}") from error
    return const(value, result)


def apply(op: str, *operands: Operand) -> Expr:
    """One of `OPERATIONS` on operands of one type."""
    args = _typed(operands)
    type_ = args[0].type
    result = BOOL if op in COMPARISONS else type_
    if type_ is INDEX and (index := _apply_to_indices(op, args)) is not None:
        return index
    if type_ is F16 or type_ is BF16:
        return cast(apply(op, *(cast(arg, F32) for arg in args)), result)
    if type_ is BOOL:
        op = ON_BOOLEANS.get(op, op)
    if args[0].op == "const" and all(arg.op == "const" for arg in args):
        return _folded(OPERATIONS[op], args, result)
    if len(args) != 2:
        return node(op, result, args)
    left, right = args
    if left.op == "const" and op in _COMMUTATIVE:
        left, right = right, left
    if type_.is_float:
        return left if _is_neutral(op, right) else node(op, result, (left, right))
    simpler = _simplify_integer(op, left, right)
    if simpler is not None:
        return simpler
    return node(op, result, (left, right), None, _binary_bounds(op, left, right))


def _apply_to_indices(op: str, args: tuple[Expr, ...]) -> Expr | None:
    if op == "neg":
        return linear([(args[0], -1)])
    if op in ("add", "sub"):
        return linear([(args[0], 1), (args[1], 1 if op == "add" else -1)])
    if op == "mul":
        for factor, other in (args, args[::-1]):
            if factor.op in ("const", "affine") and not factor.args:
                return linear([(other, terms_of(factor)[1])])
    return None


def _is_neutral(op: str, right: Expr) -> bool:
    return right.op == "const" and op in _NEUTRAL and right.data.hex() == _NEUTRAL[op].hex()


def _simplify_integer(op: str, left: Expr, right: Expr) -> Expr | None:
    if (
        op == "ne"
        and left.op == "cast"
        and left.args[0].type is BOOL
        and right.high == right.low == 0
    ):
        return left.args[0]
    if op in COMPARISONS:
        return _decide(op, left, right)
    if op in ("min", "max"):
        is_below = _decide("le", left, right) is TRUE
        if is_below or _decide("le", right, left) is TRUE:
            return left if is_below == (op == "min") else right
    if op in ("and", "or") and left is right:
        return left
    if right.op != "const":
        return None
    if right.data == (1 if op == "div" else identity_of(op, left.type)) and op != "rem":
        return left if op in _COMMUTATIVE or op in ("sub", "div", "shl", "shr") else None
    if (op in ("mul", "and") and right.data == 0) or (op == "or" and right is TRUE):
        return right
    if op == "sub":
        return apply("add", left, apply("neg", right))
    if op == left.op and op in ("add", "xor", "min", "max") and left.args[1].op == "const":
        return apply(op, left.args[0], apply(op, left.args[1], right))
    return None


def _decide(op: str, left: Expr, right: Expr) -> Expr | None:
    low, high = left.low - right.high, left.high - right.low
    if left.type is INDEX and (left.is_sized or right.is_sized):
        least, most = span(linear([(left, 1), (right, -1)]))
        low = next((end for end in (1, 0) if sizes.is_at_most(end, least)), -1)
        high = next((end for end in (-1, 0) if sizes.is_at_most(most, end)), 1)
    elif left.type is INDEX and left.variables & right.variables:
        difference = linear([(left, 1), (right, -1)])
        low, high = max(low, difference.low), min(high, difference.high)
    if op in ("eq", "ne") and low <= 0 <= high and low != high:
        return None
    lowest, highest = (_OUTCOMES[op][(end > 0) - (end < 0)] for end in (low, high))
    return None if lowest != highest else TRUE if lowest else FALSE


def _binary_bounds(op: str, left: Expr, right: Expr) -> tuple[int, int] | None:
    if op == "and" and right.low >= 0:
        return 0, right.high
    if op in ("shl", "shr") and not (right.low >= 0 and right.high < left.type.bits):
        # A processor takes only the low bits of the amount.
        return (min(left.low, 0), max(left.high, 0)) if op == "shr" else None
    if op not in _MONOTONIC:
        return None
    corners = itertools.product((left.low, left.high), (right.low, right.high))
    ends = list(itertools.starmap(_MONOTONIC[op], corners))
    return min(ends), max(ends)


def select(condition: Expr, if_true: Operand, if_false: Operand) -> Expr:
    """Both sides may be computed, so a load that can leave its tensor needs its own validity."""
    first, second = _typed((if_true, if_false))
    if condition.op == "const" or first is second:
        return first if condition is TRUE else second
    bounds = min(first.low, second.low), max(first.high, second.high)
    return node("select", first.type, (condition, first, second), bounds=bounds)


def cast(value: Expr, dtype: Scalar | DTypeLike) -> Expr:
    """See `scalars.convert`. Half-precision types convert by way of f32."""
    source, target = value.type, scalar_of(dtype)
    if source is target:
        return value
    if target is BOOL:
        return apply("ne", value, 0)
    if value.op == "const":
        return _folded(lambda number: convert(number, target), [value], target)
    if {source, target} & {F16, BF16} and F32 not in (source, target):
        return cast(cast(value, F32), target)
    if value.op == "cast" and _is_exact(value):
        return cast(value.args[0], target)
    bounds = None if source.is_float or target.is_float else (value.low, value.high)
    return node("cast", target, (value,), bounds=bounds)


def _is_exact(conversion: Expr) -> bool:
    [inner], type_ = conversion.args, conversion.type
    if inner.type.is_float or type_.is_float:
        return False
    return type_.low <= inner.low and inner.high <= type_.high


def bitcast(value: Expr, dtype: Scalar | DTypeLike) -> Expr:
    """The same bits as another type of the same width."""
    target = scalar_of(dtype)
    if value.type is target or not (value.type.is_float or target.is_float):
        return cast(value, target)
    return node("bitcast", target, (value,))


def minimum(left: Operand, right: Operand) -> Expr:
    return apply("min", left, right)


def maximum(left: Operand, right: Operand) -> Expr:
    return apply("max", left, right)


def clamp(value: Expr, low: Operand, high: Operand) -> Expr:
    return minimum(maximum(value, low), high)


def all_of(conditions: Iterable[Expr]) -> Expr:
    return functools.reduce(functools.partial(apply, "and"), conditions, TRUE)
