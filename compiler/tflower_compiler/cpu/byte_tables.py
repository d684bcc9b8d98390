"""Replaces long work on one 8-bit value by a table of its results.

A quantized swish, or the steps that prepare a pixel, then cost what one activation does.
"""

from __future__ import annotations

import functools

from tflower_compiler import expr, ir
from tflower_compiler.core import Tensor, rewriting
from tflower_compiler.core.kernels import Kernel
from tflower_compiler.cpu.targets import VectorUnit
from tflower_compiler.expr import I8, I32, INDEX, U8, Expr
from tflower_compiler.expr.sizes import typical

ENTRIES = 256
_FEWEST_ELEMENTS = 4 * ENTRIES
"""Smaller kernels stay as they are. A judgement: filling the table is part of the compile."""
_COSTS = {"mul_high": 8, "div": 8, "sqrt": 8, "load": 64, "const": 0}
"""Rough instructions for a vector. A load here is one from another table."""


def tabulate_bytes(module: ir.Module, unit: VectorUnit) -> ir.Module:
    def rewrite(op: ir.Op, kernel: Kernel) -> Kernel | None:
        if typical(kernel.size) < _FEWEST_ELEMENTS or kernel.value.type.is_float:
            return None
        tabled = kernel.rewritten(_Tables(unit.lookup_instructions).visit)
        return None if tabled == kernel else tabled

    return rewriting.rewrite_kernels(module, rewrite)


def _has_few_values(node: Expr) -> bool:
    return node.type.kind in ("signed", "unsigned") and node.high - node.low < ENTRIES


class _Tables:
    def __init__(self, lookup_instructions: int) -> None:
        self._lookup_instructions = lookup_instructions
        self.visit = functools.cache(self._visit)
        self._input_of = functools.cache(self._input)

    def _input(self, node: Expr) -> Expr | None:
        """The earliest node with few values that alone decides `node`, which may be itself."""
        is_closed = node.op not in ("reduce", "var", "local") and not node.is_sized
        if is_closed and (node.op != "load" or Tensor(node.data).literal is not None):
            varying = [arg for arg in node.args if not _is_fixed(arg)]
            inputs = set(map(self._input_of, varying))
            if len(inputs) == 1 and None not in inputs:
                return inputs.pop()
        return node if _has_few_values(node) and expr.loads_in(node) else None

    def _visit(self, node: Expr) -> Expr:
        if node.op == "reduce" or not node.variables:
            return node
        source = self._input_of(node) if _has_few_values(node) else None
        if source is None or _cost(node, source) <= self._lookup_instructions:
            return expr.rebuild(node, list(map(self.visit, node.args)))
        # Each value is found by its lowest byte. That needs no arithmetic, on either side.
        [entry] = expr.fresh_variables([ENTRIES])
        stand_in = expr.clamp(_from_byte(entry, source), source.low, source.high)
        results = expr.cast(expr.replaced(node, {source: stand_in}), U8)
        table = rewriting.tabulate(results, [entry])
        byte = expr.cast(self.visit(source), U8)
        # Code takes the whole table at once only for an index whose range is all of it.
        byte = byte if byte.high - byte.low == U8.high else expr.cast(byte, I32) & U8.high
        # It may be an index in turn, whose range proves that a load stays inside its buffer.
        return expr.clamp(_from_byte(table[expr.cast(byte, INDEX)], node), node.low, node.high)


def _from_byte(byte: Expr, like: Expr) -> Expr:
    """The value in the range of `like` that has this lowest `byte`."""
    for type_ in (U8, I8):
        if like.type.size == 1 or type_.low <= like.low <= like.high <= type_.high:
            return expr.cast(expr.cast(byte, type_), like.type)
    return expr.cast(expr.cast(byte, U8) - like.low, like.type) + like.low


def _is_fixed(node: Expr) -> bool:
    return not node.variables and rewriting.is_constant(node) and not node.is_sized


def _cost(node: Expr, source: Expr) -> int:
    own = set(expr.walk(node)).difference(expr.walk(source))
    return sum(_COSTS.get(step.op, 1) for step in own if step.variables)
