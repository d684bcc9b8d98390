"""Gives a kernel's constants the forms in which they lie in flash."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from tflower_compiler import expr, ir
from tflower_compiler.core import Tensor, rewriting
from tflower_compiler.core.compression import Compressed, as_stored
from tflower_compiler.core.contractions import Contraction, fold_tail, load_of
from tflower_compiler.core.kernels import Kernel
from tflower_compiler.core.rewriting import is_constant, points
from tflower_compiler.core.weights import measured
from tflower_compiler.expr import I8, I16, I32, I64, Expr
from tflower_compiler.micro.cores import Core

_FEWEST_PADDED = 16
"""Shorter rows of weights are not padded to whole words, which would add a fifth or more."""


def prepare_products(module: ir.Module, target: Core) -> ir.Module:
    """Takes out of each contraction's sum what can follow it, and lays its weights out."""

    def prepare(op: ir.Op, kernel: Kernel) -> Kernel | None:
        contraction = Contraction.of(kernel)
        if contraction is None or contraction.node.args[0].op != "mul":
            return None
        if contraction.left.type is I64:
            return contraction.replaced(_in_words(contraction))
        if not is_constant(contraction.right):
            return None
        if weights := Compressed.of(contraction):
            steps = (expr.cast(weights.codes, expr.F32) - weights.zero) * weights.by_block
            total = contraction.summing(contraction.left * steps)
            return contraction.replaced(total * contraction.per_column(weights.by_column))
        # A window leaves out its padding, which it can do only while that counts as zero.
        if contraction.left.type is not I32 or contraction.is_depthwise:
            return None
        left, offset = contraction.left_and_offset
        right = _in_rows(contraction) if target.has_dsp else contraction.right
        kernel = contraction.replaced(
            contraction.summing(left * right) + contraction.offset_sum(offset)
        )
        return fold_tail(kernel) or kernel

    return rewriting.rewrite_kernels(module, prepare)


def _in_words(contraction: Contraction) -> Expr:
    """A sum of 64 bits, with products of 32 and a sum of 32 where the bounds allow those."""
    product = contraction.node.args[0]
    largest = max(-product.low, product.high)
    if largest > I32.high:
        return contraction.node
    narrow = _as_word(contraction.left) * _as_word(contraction.right)
    if largest * points(contraction.depth) <= I32.high:
        return expr.cast(contraction.summing(narrow), I64)
    return contraction.summing(expr.cast(narrow, I64))


def _as_word(value: Expr) -> Expr:
    if value.op == "add":
        return _as_word(value.args[0]) + _as_word(value.args[1])
    return expr.cast(value, I32)


def _in_rows(contraction: Contraction) -> Expr:
    """The right side, with each column's bytes side by side, so that words of them can be read."""
    right, depth = contraction.right, contraction.depth
    load, count = load_of(right), points(depth)
    axes = [*contraction.batches, contraction.column]
    is_whole = points([*axes, *depth]) <= ir.type_of(load.data).size
    if load.type is not I8 or not is_whole or _as_stored(load) is not load:
        return right
    extents = [variable.extent for variable in depth]
    [step] = expr.fresh_variables([count if count < _FEWEST_PADDED else count + -count % I32.size])
    taps = expr.unflatten(expr.minimum(step, count - 1), extents)
    rows = rewriting.tabulate(expr.substitute(load, dict(zip(depth, taps))), [*axes, step])
    return expr.replaced(right, {load: rows[*axes, expr.flatten(depth, extents)]})


def keep_as_stored(module: ir.Module) -> ir.Module:
    """Makes every kernel decode the weights that the source has in fewer bytes.

    Integers that a lowering has widened are narrowed again.
    """

    def smallest(node: Expr) -> Expr | None:
        if node.op != "load":
            return None
        return _narrowed(node) if (stored := _as_stored(node)) is node else stored

    def decode(op: ir.Op, kernel: Kernel) -> Kernel | None:
        decoded = kernel.rewritten(expr.rewriter(smallest))
        return None if decoded == kernel else decoded

    return rewriting.rewrite_kernels(module, decode)


def _as_stored(load: Expr) -> Expr:
    weight = Tensor(load.data).literal
    if not isinstance(weight, ir.weights.Weight):
        return load
    # The position may come from other tensors, which are none of the weight's.
    [position] = expr.fresh_variables([weight.type.size])
    stored = as_stored(expr.load(load.data, load.type, position))
    sources = {part.data for part in expr.loads_in(stored)}
    if sum(ir.type_of(source).nbytes for source in sources) >= weight.nbytes:
        return load
    index, valid = load.args
    return expr.substitute(stored, {position: expr.select(valid, index, 0)})


def _narrowed(load: Expr) -> Expr:
    table = Tensor(load.data)
    if load.type not in (I32, I64) or table.literal is None or not ir.weights.is_large(table.type):
        return load
    low, high = measured(table, np.min), measured(table, np.max)
    type_ = next(x for x in (I8, I16, I32, I64) if x.low <= low and high <= x.high)
    if type_ is load.type:
        return load
    [position] = expr.fresh_variables([table.size])
    narrow = rewriting.tabulate(expr.cast(table.flat(position), type_), [position])
    return expr.cast(narrow.flat(*load.args), load.type)


def join_tables(module: ir.Module) -> ir.Module:
    """Puts a channel's bias, factor and shift side by side, where one pointer reaches them all."""

    def join(op: ir.Op, kernel: Kernel) -> Kernel | None:
        tables: dict[Expr, list[Expr]] = defaultdict(list)
        for load in expr.loads_in(kernel.value) if kernel.value.nesting else ():
            index, valid = load.args
            is_whole = index in kernel.domain and index.extent == ir.type_of(load.data).size
            if is_whole and load.type is I32 and valid is expr.TRUE and is_constant(load):
                tables[index].append(load)
        changes: dict[Expr, Expr] = {}
        for axis, loads in tables.items():
            [field] = expr.fresh_variables([len(loads)])
            value = loads[0]
            for number, load in enumerate(loads[1:], 1):
                value = expr.select(field.eq(number), load, value)
            records = rewriting.tabulate(value, [axis, field])
            changes |= {load: records[axis, number] for number, load in enumerate(loads)}
        return kernel.rewritten(lambda root: expr.replaced(root, changes)) if changes else None

    return rewriting.rewrite_kernels(module, join)
