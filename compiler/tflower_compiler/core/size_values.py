"""Computes the small integer tensors, such as shapes, whose elements are symbolic sizes."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tflower_compiler import expr, ir
from tflower_compiler.core import size_fractions, tensors
from tflower_compiler.core.kernels import MAP, SCATTER, SET, Kernel, inputs_of
from tflower_compiler.expr import Expr, sizes

_EXACT: dict[str, Callable[..., Any]] = {
    "neg": operator.neg,
    "abs": abs,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "min": sizes.minimum,
    "max": sizes.maximum,
    "div": lambda a, b: abs(a) // abs(b) * (1 if (a >= 0) == (b > 0) else -1),
    "rem": lambda a, b: abs(a) % abs(b) * (1 if a >= 0 else -1),
}
_COMPARISONS = {"eq": operator.eq, "ne": operator.ne, "lt": operator.lt, "le": operator.le}


@dataclass(frozen=True)
class _Open:
    """A truth value that takes a guard to settle, which is spared if nothing depends on it."""

    settle: Callable[[], Any]

    def __bool__(self) -> bool:
        return bool(self.settle())


class _Untold(Exception):
    """Only a run can tell a value: a float that no polynomial says, or a comparison of counts."""


def follows_from_sizes(value: ir.Value, with_floats: bool = False) -> bool:
    """Whether integer arithmetic makes `value` of symbolic sizes. Asking adds no guard."""
    kinds = "biuf" if with_floats else "biu"
    pending, has_sizes = [value.ssa], False
    seen: set[ir.SSAValue] = set()
    while pending:
        ssa = pending.pop()
        op, type_ = ssa.owner, ir.type_of(ssa)
        if not isinstance(op, ir.Op) or op.has_effects:
            return False
        if not type_.is_static or type_.is_sized or type_.dtype.kind not in kinds:
            return False
        has_sizes |= op.name == ir.SIZES
        pending += [operand for operand in op.inputs if operand not in seen]
        seen.update(op.inputs)
    return has_sizes


def run_on_sizes(block: ir.Block, arguments: Sequence[np.ndarray]) -> list[np.ndarray] | None:
    """Arrays of Python objects, or None if `block` has control flow or a check, or rounds."""
    pairs = zip(block.args, arguments, strict=True)
    values: dict[ir.SSAValue, np.ndarray] = {x: array.astype(object) for x, array in pairs}
    for op in ir.body_ops(block):
        if op.name == tensors.CONSTANT:
            result = ir.weights.contents_of(op["value"]).astype(object)
        elif op.name == tensors.EMPTY:
            result = np.zeros(op.types[0].shape, object)
        elif op.name == tensors.VIEW and op.types[0].dtype == ir.type_of(op.operands[0]).dtype:
            result = values[op.operands[0]].reshape(op.types[0].shape)
        elif op.name in (MAP, SCATTER):
            try:
                result = _run_kernel(op, values)
            except _Untold:
                return None
        else:
            return None
        values[op.results[0]] = result
    return [values[operand] for operand in ir.terminator(block).operands]


def _run_kernel(op: ir.Op, values: Mapping[Any, np.ndarray]) -> np.ndarray:
    kernel, shape = Kernel.of(op), op.types[0].shape
    sources = {name: values[operand].ravel() for name, operand in inputs_of(op).items()}
    result = np.zeros(shape, object) if op.name == MAP else values[op.operands[0]].copy()
    for point in _points(kernel.domain):
        value, position, valid = (_value(part, point, sources) for part in kernel.expressions)
        if valid:
            old = result.flat[position]
            combined = kernel.combine == SET or _apply(
                kernel.combine, kernel.value.type, old, value
            )
            result.flat[position] = value if kernel.combine == SET else combined
    return result


def _points(variables: Sequence[Expr]) -> list[dict[Expr, int]]:
    ranges = (range(variable.extent) for variable in variables)
    return [dict(zip(variables, point)) for point in itertools.product(*ranges)]


def _value(node: Expr, point: Mapping[Expr, int], sources: Mapping[str, np.ndarray]) -> Any:
    def of(part: Expr) -> Any:
        return _value(part, point, sources)

    match node.op:
        case "const":
            return node.data
        case "var":
            return point[node]
        case "affine":
            return sum((of(x) * factor for x, factor in zip(node.args, node.data)), node.data[-1])
        case "floordiv" | "mod":
            return divmod(of(node.args[0]), node.data)[node.op == "mod"]
        case "load":
            return sources[node.data][of(node.args[0])] if of(node.args[1]) else 0
        case "select":
            return of(node.args[1] if of(node.args[0]) else node.args[2])
        case "reduce":
            kind, (body, *bound) = expr.REDUCTIONS[node.data], node.args
            first, *rest = (_value(body, {**point, **at}, sources) for at in _points(bound))
            for term in rest:
                first = _apply(kind, node.type, first, term)
            return first
    args, type_ = list(map(of, node.args)), node.args[0].type
    if node.op not in ("cast", "bitcast"):
        return _apply(node.op, type_, *args)
    return _converted(node, args[0])


def _converted(node: Expr, value: Any) -> Any:
    """What a cast or a bitcast makes of `value`."""
    old, new = node.args[0].type, node.type
    if _is_symbolic(value) and (node.op == "cast" or not (old.is_float or new.is_float)):
        if new is expr.BOOL:
            return _apply("ne", old, value, 0)
        result = size_fractions.converted(value, new)
        if result is not None and (new.is_float or _holds(new, result)):
            return result
        if new.is_float:
            raise _Untold
    convert = expr.cast if node.op == "cast" else expr.bitcast
    [result] = expr.evaluate([convert(expr.const(_number(value), old), new)], [], {})
    return result.item()


def _is_symbolic(value: Any) -> bool:
    return sizes.is_symbolic(value) or isinstance(value, size_fractions.Fraction)


def _holds(type_: expr.Scalar, size: int) -> bool:
    return type_.low <= size <= type_.high


def _number(value: Any) -> Any:
    if isinstance(value, _Open):
        return bool(value)
    return float(value) if _is_symbolic(value) else value


def _apply(op: str, type_: expr.Scalar, *args: Any) -> Any:
    if type_ is expr.BOOL and any(isinstance(arg, _Open) for arg in args):
        settled = [bool(arg) for arg in args if not isinstance(arg, _Open)]
        if (op, settled) in (("and", [False]), ("or", [True])):
            return settled[0]
        return _Open(lambda: _apply(op, type_, *map(bool, args)))
    if type_.is_float and any(map(_is_symbolic, args)):
        if op in _COMPARISONS and (dividends := size_fractions.over_one_divisor(*args)):
            return _compare(op, *dividends)
        if (result := size_fractions.apply(op, type_, *args)) is not None:
            return result
        raise _Untold
    elif sizes.any_symbolic(args):
        if op in _COMPARISONS:
            return _compare(op, *args)
        if op in _EXACT and _holds(type_, result := _EXACT[op](*args)):
            return result
    numbers = [np.array(_number(arg), type_.dtype) for arg in args]
    with expr.arithmetic():
        return np.asarray(expr.OPERATIONS[op](*numbers)).item()


def _compare(op: str, left: int, right: int) -> Any:
    """Where the ranges of the symbols settle it, a plain truth value."""
    signs = {-1, 0, 1}
    for least, (a, b), sign in itertools.product([0, 1], [(left, right)], [1, -1]):
        if sizes.is_at_most(least, (a - b) * sign):
            signs -= {-sign, *([0] * least)}
    outcomes = {_COMPARISONS[op](sign, 0) for sign in signs}
    if len(outcomes) == 1:
        return outcomes.pop()
    if sizes.counts_in([left, right]):
        raise _Untold
    return _Open(lambda: _COMPARISONS[op](left, right))


def tensor_of(values: Sequence[int], type_: ir.Type) -> tensors.Tensor:
    """The tensor that holds `values` when the code runs."""
    scalar = expr.scalar_of(type_.dtype)

    def element(position: Expr) -> Expr:
        result = expr.const(values[-1], scalar)
        for number, value in enumerate(values[:-1]):
            result = expr.select(position.eq(number), expr.const(value, scalar), result)
        return result

    return tensors.view(tensors.compute([math.prod(type_.shape)], element), type_.shape)
