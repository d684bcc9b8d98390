"""Replaces the rescales of one or two 8-bit values by one linear formula with the same results.

A quantized addition rescales each side and then their sum, with 64-bit products. Its inputs have
only 65,536 combinations, so a cheaper formula can be fitted, and tried on every one of them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tflower_compiler import expr, ir
from tflower_compiler.core import rewriting, tensors
from tflower_compiler.core.kernels import Kernel
from tflower_compiler.expr import I32, Expr
from tflower_compiler.expr.sizes import typical

_MOST_VALUES = 256
"""An input may take as many values as a byte has, so that every pair can be tried."""
_DIGIT_BITS = 15
"""A slope has two digits, each of which fits a signed half of a word."""
_LONGEST_SHIFT = 20
"""The most fractional bits of a slope's upper digit.

An offset of a few hundred steps, shifted so far, still fits 32 bits.
"""
_FEWEST_ELEMENTS = 1024
"""Smaller kernels keep their rescales.

A judgement: they would not repay a fit over 65,536 inputs.
"""

_Slopes = dict[Expr, float]


@ir.register_pass("cpu-fit-rescales")
def fit_rescales(module: ir.Module) -> ir.Module:
    """Replace the rescales of one or two 8-bit values by a cheaper formula that equals them."""

    def rewrite(op: ir.Op, kernel: Kernel) -> Kernel | None:
        if typical(kernel.size) < _FEWEST_ELEMENTS:
            return None
        fitted = kernel.rewritten(expr.rewriter(_fit_clamp))
        return None if fitted == kernel else fitted

    return rewriting.rewrite_kernels(module, rewrite)


def lift_lines(module: ir.Module) -> ir.Module:
    """Has kernels load the numbers of their fitted lines, which differ in each layer and model.

    Those of one shape then share their code. Any later pass would fold the loads again.
    """

    def rewrite(op: ir.Op) -> ir.Value:
        kernel = rewriting.read_kernel(op)
        nodes = _line_steps(kernel.value)
        table = tensors.constant(np.array([node.args[1].data for node in nodes], np.int32)).ssa
        loads = {node: expr.load(table, I32, expr.const(n)) for n, node in enumerate(nodes)}
        done: dict[Expr, Expr] = {}
        for node in expr.walk(kernel.value):
            args = [done[arg] for arg in node.args]
            done[node] = expr.rebuild(node, [args[0], loads[node]] if node in loads else args)
        return rewriting.emit_like(op, replace(kernel, value=done[kernel.value]))

    for op in rewriting.kernel_ops(module):
        value = op["value"].expression
        if not value.type.is_float and _line_steps(value):
            rewriting.replace_with(op, functools.partial(rewrite, op))
    return module


def _line_steps(value: Expr) -> list[Expr]:
    """The nodes of `_Line.at` whose second operands are its slopes and offsets."""

    def is_slope(node: Expr) -> bool:
        return node.op == "dot_s16" and node.args[1].is_const

    def is_offset(node: Expr) -> bool:
        if node.op != "add" or not node.args[1].is_const:
            return False
        total = node.args[0]
        return is_slope(total) or (total.op == "add" and is_slope(total.args[1]))

    return [node for node in expr.walk(value) if is_slope(node) or is_offset(node)]


def _fit_clamp(node: Expr) -> Expr | None:
    if node.op != "min" or node.type is not I32 or node.args[0].op != "max":
        return None
    (value, low), high = node.args[0].args, node.args[1]
    slopes = _slopes(value) if low.is_const and high.is_const else None
    if not slopes or len(slopes) > 2:
        return None
    inputs = list(slopes)
    variables = expr.fresh_variables(x.high - x.low + 1 for x in inputs)
    digits = [expr.cast(variable, I32) for variable in variables]
    stand_ins = {x: digit + x.low for x, digit in zip(inputs, digits, strict=True)}
    closed = expr.replaced(node, stand_ins)
    if not any(inner.op == "mul_high" for inner in expr.walk(closed)):
        return None
    [table] = expr.evaluate([closed], variables, {})
    line = _Line.through(table, list(slopes.values()), low.data)
    if line is None:
        return None
    [results] = expr.evaluate([expr.clamp(line.at(digits), low, high)], variables, {})
    is_exact = np.array_equal(results, table)
    return expr.clamp(line.at([x - x.low for x in inputs]), low, high) if is_exact else None


def _factors(node: Expr) -> Sequence[float] | None:
    """How much `node` grows with each of its first operands, if it is linear but for rounding."""
    if node.op in ("add", "sub"):
        return 1, 1 if node.op == "add" else -1
    if not node.args[1:] or not all(arg.is_const for arg in node.args[1:]):
        return None
    number = node.args[1].data
    match node.op:
        case "mul":
            return (number,)
        case "mul_high":
            return (number / 2**31,)
        case "shl" | "shr":
            return (2.0 ** (number if node.op == "shl" else -number),)
    return None


def _slopes(root: Expr) -> _Slopes | None:
    """The slope of `root` along each of its inputs, if all of those have few values."""

    @functools.cache
    def visit(node: Expr) -> _Slopes | None:
        if node.is_const:
            return {}
        if (factors := _factors(node)) is None:
            return {node: 1.0} if 0 < node.high - node.low < _MOST_VALUES else None
        total: _Slopes = {}
        for arg, factor in zip(node.args, factors, strict=False):
            if (slopes := visit(arg)) is None:
                return None
            total |= {x: total.get(x, 0) + slope * factor for x, slope in slopes.items()}
        return total

    return visit(root)


class _Line:
    """`(sum(slope * input) + offset) >> (shift + _DIGIT_BITS)`, computed digit by digit."""

    def __init__(self, slopes: Sequence[int], offset: int, shift: int) -> None:
        self._slopes, self._offset, self._shift = slopes, offset, shift

    @classmethod
    def through(cls, table: np.ndarray, slopes: list[float], low: int) -> _Line | None:
        """The line with the smallest offset that reaches every entry of `table` above `low`."""
        shift = min(_DIGIT_BITS - math.frexp(max(map(abs, slopes)))[1], _LONGEST_SHIFT)
        if shift < 0:
            return None
        whole = [int(slope * 2 ** (shift + _DIGIT_BITS)) for slope in slopes]
        axes: tuple[np.ndarray, ...] = np.indices(table.shape, sparse=True)
        rises = sum(axis * slope for axis, slope in zip(axes, whole, strict=True))
        gaps = ((table.astype(np.int64) << shift + _DIGIT_BITS) - rises)[table > low]
        return cls(whole, int(gaps.max()), shift) if gaps.size else None

    def at(self, inputs: Sequence[Expr]) -> Expr:
        """`inputs` count from zero."""
        word, whole = inputs[0], self._offset
        if len(inputs) > 1:
            # The upper half may have a sign, which saves moving it.
            high = inputs[1]
            if high.op == "add" and high.args[1].is_const and abs(high.args[1].data) < _MOST_VALUES:
                high, whole = high.args[0], whole + high.args[1].data * self._slopes[1]
            word += high << 16

        def digit(numbers: Sequence[int]) -> tuple[Expr, int]:
            *slopes, offset = numbers
            packed = sum((slope & 0xFFFF) << 16 * half for half, slope in enumerate(slopes))
            return expr.apply("dot_s16", word, packed), offset

        pairs = [divmod(number, 1 << _DIGIT_BITS) for number in (*self._slopes, whole)]
        (upper, first), (lower, second) = map(digit, zip(*pairs, strict=True))
        return ((lower + second >> _DIGIT_BITS) + upper + first) >> self._shift
