"""Finds how a weight is compressed, and makes kernels decode it where they read it."""

from __future__ import annotations

import functools
import math
import operator
from dataclasses import dataclass

from tflower_compiler import expr, ir
from tflower_compiler.core import rewriting, tensors, weights
from tflower_compiler.core.contractions import Contraction, is_finite
from tflower_compiler.core.kernels import Kernel
from tflower_compiler.core.rewriting import is_constant, points
from tflower_compiler.core.tensors import Tensor
from tflower_compiler.expr import F32, Expr
from tflower_compiler.ir.weights import Packed, Weight

FEWEST_COMPRESSED = 1 << 15
"""A weight with fewer elements may be expanded, since kernels then have less to do.

A judgement: as floats it takes under a quarter of the smallest level 2 cache that we schedule for.
"""
_NARROW = (expr.I8, expr.U8, expr.I16, expr.F16, expr.BF16)


@dataclass(frozen=True)
class Compressed:
    """The right side of a contraction as `(codes - zero) * by_block * by_column`.

    All are in terms of the contraction's variables, and all but `codes` are float32.
    """

    codes: Expr
    bits: int
    """How many of each code the source stores."""
    zero: Expr
    by_block: Expr
    by_column: Expr
    """The scales that do not change along the depth, and so may follow the sum."""
    block: int
    """`zero` and `by_block` stay the same for so many steps of the depth's last axis."""

    @classmethod
    def of(cls, contraction: Contraction) -> Compressed | None:
        right, depth = contraction.right, set(contraction.depth)
        if right.type is not F32 or not depth or not is_constant(right):
            return None
        *scales, steps = sorted(_factors(weights.decoded(right)), key=_elements_read)
        steps, zero = steps.args if steps.op == "sub" else (steps, expr.const(0, F32))
        if steps.op != "cast" or (codes := steps.args[0]).type not in _NARROW:
            return None
        by_column = _product([scale for scale in scales if depth.isdisjoint(scale.variables)])
        by_block = _product([scale for scale in scales if not depth.isdisjoint(scale.variables)])
        is_smaller = 2 * max(map(_elements_read, (zero, by_block))) <= points(right.variables)
        if codes.variables != right.variables or not is_smaller or not is_finite(by_column):
            return None
        block = _unchanged_steps(contraction.depth[-1], zero, by_block)
        return cls(codes, _stored_bits(codes), zero, by_block, by_column, block)

    @property
    def lowest(self) -> int:
        """The least value that an integer code can have."""
        return -(1 << self.bits - 1) if self.codes.type.is_signed else 0


def _factors(value: Expr) -> list[Expr]:
    return [part for arg in value.args for part in _factors(arg)] if value.op == "mul" else [value]


def _product(factors: list[Expr]) -> Expr:
    return functools.reduce(operator.mul, factors, expr.const(1, F32))


def _elements_read(value: Expr) -> int:
    """Of the largest tensor that `value` loads from."""
    sizes = (min(ir.type_of(x.data).size, points(x.variables)) for x in expr.loads_in(value))
    return max(sizes, default=0)


def _unchanged_steps(axis: Expr, *values: Expr) -> int:
    divisors = [node.data for node in expr.walk(*values) if node.op == "floordiv"]
    for steps in (axis.extent, math.gcd(axis.extent, *divisors)):
        block, step = expr.fresh_variables([axis.extent // steps, steps])
        split = expr.substituter({axis: block * steps + step})
        if not any(step in split(value).variables for value in values):
            return steps
    return 1


def _packing(load: Expr) -> Packed | None:
    weight = Tensor(load.data).literal if load.op == "load" else None
    packed = weight.make if isinstance(weight, Weight) else None
    is_fit = isinstance(packed, Packed) and load.type is (expr.I8 if packed.is_signed else expr.U8)
    return packed if is_fit and isinstance(packed, Packed) else None


def _stored_bits(codes: Expr) -> int:
    packed = _packing(codes)
    return packed.bits if packed else codes.type.bits


def bit_field(word: Expr, number: Expr, bits: int, is_signed: bool) -> Expr:
    """As an s32, the field `number` of those of so many `bits` in an integer, from the lowest."""
    word, start = expr.cast(word, expr.I32), expr.cast(number * bits, expr.I32)
    if is_signed:
        return (word << (32 - bits) - start) >> 32 - bits
    return (word >> start) & (1 << bits) - 1


def as_stored(value: Expr) -> Expr:
    """`value` with each weight written out as a formula on the bytes that the source has."""

    def unpack(node: Expr) -> Expr | None:
        if (packed := _packing(node)) is None:
            return None
        (position, valid), count = node.args, 8 // packed.bits
        byte = tensors.literal(packed.inputs[0]).flat(position // count, valid)
        field = bit_field(byte, position % count, packed.bits, packed.is_signed)
        return expr.cast(field, node.type)

    return expr.rewriter(unpack)(weights.decoded(value))


@ir.register_pass("core-decode-weights")
def decode_weights(module: ir.Module) -> ir.Module:
    """Outside contractions, read compressed weights such as embedding tables as they are stored."""
    return rewriting.rewrite_kernels(module, _decode)


def _decode(op: ir.Op, kernel: Kernel) -> Kernel | None:
    loads = expr.loads_in(*kernel.expressions)
    large = [load for load in loads if _is_large_recipe(load)]
    if not large:
        return None
    products = [node for node in expr.reductions_in(kernel.value) if node.data in expr.CONTRACTIONS]
    changes = {}
    for load in set(large).difference(expr.loads_in(*products)):
        # The position may come from other tensors, which are none of the weight's.
        [position] = expr.fresh_variables([ir.type_of(load.data).size])
        stored = as_stored(expr.load(load.data, load.type, position))
        sources = {part.data for part in expr.loads_in(stored)}
        is_smaller = sum(ir.type_of(x).nbytes for x in sources) < ir.type_of(load.data).nbytes
        if is_smaller and load.args[1] is expr.TRUE:
            changes[load] = expr.substitute(stored, {position: load.args[0]})
    return kernel.rewritten(expr.rewriter(changes.get)) if changes else None


def _is_large_recipe(load: Expr) -> bool:
    weight = Tensor(load.data).literal
    is_derived = isinstance(weight, Weight) and isinstance(weight.make, ir.weights.Derived)
    return is_derived and ir.type_of(load.data).size >= FEWEST_COMPRESSED
