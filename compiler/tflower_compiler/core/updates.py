"""Finds tensors that are rebuilt whole though little of them changes, and scatters that instead.

A cache is often taken apart, written to and put together again: by slices and a concatenation, by
two transposes, as real and imaginary parts, or by a choice of one row. Only a scatter into the
cache itself can run in place.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tflower_compiler import expr, ir
from tflower_compiler.core import rewriting, tensors
from tflower_compiler.core.kernels import MAP, SCATTER, SET, Kernel, domain_of
from tflower_compiler.core.layouts import clamped_index
from tflower_compiler.core.tensors import Tensor
from tflower_compiler.expr import TRUE, Expr
from tflower_compiler.expr.sizes import is_at_most, typical
from tflower_runtime import journal

_SMALLEST_BYTES = 1 << 15
"""A smaller tensor is left as it is. A judgement: it is rebuilt in about a microsecond."""
_DEEPEST = 8
"""How many layouts and joins are seen through. A judgement: layers of keys and values need 4."""

_Place = Callable[[Expr], Expr]
"""From a flat position in a part to that in the whole."""


class _Piece(NamedTuple):
    """One write into the whole. It `keeps` a tensor if it copies part of that to the same place."""

    kernel: Kernel
    keeps: ir.SSAValue | None = None


@ir.register_pass("core-find-updates")
def find_updates(module: ir.Module) -> ir.Module:
    """Turn a result that is mostly a copy of an argument into scatters on that argument."""
    for function in ir.functions(module).values():
        blocks = [function.body.block, *(b for op in ir.walk(function) for b in op.blocks)]
        sizes = {ir.type_of(argument).nbytes for block in blocks for argument in block.args}
        for block in blocks:
            end = ir.terminator(block)
            for number, type_ in enumerate(map(ir.type_of, end.operands)):
                if type_.nbytes in sizes and typical(type_.nbytes) >= _SMALLEST_BYTES:
                    _rewrite_history(end.operands[number])
        ir.remove_dead_ops(function.body.block)
    return module


def _rewrite_history(value: ir.SSAValue) -> None:
    """Rewrites each step on the way to `value`, if that starts from memory which may be reused."""
    steps = []
    while (op := _rebuilder(value)) and op.name in (MAP, SCATTER):
        pieces = _pieces(op.results[0], lambda position: position, _DEEPEST)
        kept = Counter[ir.SSAValue]()
        for kernel, source in pieces:
            if source is not None and ir.type_of(source).size == op.types[0].size:
                kept[source] += typical(kernel.size)
        if not kept:
            return
        [(value, _)] = kept.most_common(1)
        writes = [kernel for kernel, source in pieces if source is not value]
        if sum(typical(kernel.size) for kernel in writes) > journal.limit(
            typical(op.types[0].size)
        ):
            return
        steps.append((op, value, writes))
    if op is None or op.name in (tensors.IF, tensors.WHILE):
        for op, base, writes in steps:
            with rewriting.before(op):
                result: ir.Value = tensors.view(ir.Value(base), op.types[0].shape)
                for kernel in writes:
                    result = kernel.emit(result)
            op.results[0].replace_all_uses_with(result.ssa)


def _producer(value: ir.SSAValue, name: str) -> ir.Op | None:
    op = ir.Value(value).producer
    return op if op and op.name == name else None


def _rebuilder(value: ir.SSAValue) -> ir.Op | None:
    """The op that last made all of the memory of `value`. None for an argument."""
    while True:
        base, scatters = _history(value)
        if joins := _joins(base, scatters):
            return scatters[joins - 1]
        if not (view := _producer(base, tensors.VIEW)):
            return ir.Value(base).producer
        value = view.operands[0]


def _peeled(value: ir.SSAValue) -> ir.SSAValue:
    """The earliest view of the same elements, also past a view of another type."""
    found = value
    while op := _producer(value, tensors.VIEW):
        value = op.operands[0]
        if ir.type_of(value).dtype == ir.type_of(found).dtype:
            found = value
    return found


def _history(value: ir.SSAValue) -> tuple[ir.SSAValue, list[ir.Op]]:
    """The tensor that `value` starts from, and the scatters that follow."""
    scatters = []
    while op := _producer(value := _peeled(value), SCATTER):
        scatters.append(op)
        value = op.operands[0]
    return value, scatters[::-1]


def _joins(base: ir.SSAValue, scatters: list[ir.Op]) -> int:
    """How many of the first `scatters` fill `base` side by side, as in a concatenation."""
    left = ir.type_of(base).size
    for count, kernel in enumerate(map(Kernel.of, scatters), 1):
        is_fixed = kernel.valid is TRUE and not expr.loads_in(kernel.position)
        if not (_producer(base, tensors.EMPTY) and is_fixed and kernel.combine == SET):
            break
        if (left := left - kernel.size) == 0:
            return count
    return 0


def _is_whole(load: Expr, kernel: Kernel) -> bool:
    """Whether `load` reads all of a tensor, in the order of the kernel's points."""
    return (
        load.op == "load"
        and load.args == (expr.flatten(kernel.domain, kernel.extents), TRUE)
        and ir.type_of(load.data).size == kernel.size
    )


def _pieces(value: ir.SSAValue, place: _Place, depth: int) -> list[_Piece]:
    """The writes that in turn put `value` at its `place`. What a piece keeps, none overwrote."""
    base, scatters = _history(value)
    joins = _joins(base, scatters)
    pieces = [] if joins else _pieces_of_map(base, place, depth)
    for number, kernel in enumerate(map(rewriting.read_kernel, scatters)):
        if number < joins and depth and _is_whole(kernel.value, kernel):
            pieces += _pieces(kernel.value.data, _within(place, kernel), depth - 1)
        else:
            pieces.append(_Piece(replace(kernel, position=place(kernel.position))))
    return pieces


def _within(place: _Place, kernel: Kernel) -> _Place:
    """The place of a part that `kernel` reads in order, and stores in a tensor at `place`."""

    def inner(position: Expr) -> Expr:
        index = expr.unflatten(position, kernel.extents)
        return place(expr.substitute(kernel.position, dict(zip(kernel.domain, index))))

    return inner


def _pieces_of_map(value: ir.SSAValue, place: _Place, depth: int) -> list[_Piece]:
    tensor = Tensor(value)
    copy = Kernel.dense(tensor.shape, tensor[domain_of(tensor.shape)])
    copy = replace(copy, position=place(copy.position))
    origin = _inlined(copy.value, _is_move, depth)
    is_in_place = origin.op == "load" and origin.args == (copy.position, TRUE)
    whole = _Piece(copy, _peeled(origin.data) if is_in_place else None)
    op = _producer(value, MAP)
    # Only the map that is being rewritten must be taken apart though it lies in its place.
    if not op or not depth or (is_in_place and (depth < _DEEPEST or whole.keeps is not value)):
        return [whole]
    kernel = rewriting.read_kernel(op)
    parts = _permuted(kernel) or _interleaved(kernel)
    if parts and all(_is_whole(part.value, part) for part in parts):
        nested = (_pieces(part.value.data, _within(place, part), depth - 1) for part in parts)
        return [piece for pieces in nested for piece in pieces]
    if (row := _chosen_row(kernel)) is not None:
        kept, write = row
        moved = replace(write, position=place(write.position))
        return [*_pieces(kept, place, depth - 1), _Piece(moved)]
    return [_Piece(copy)]


def _is_move(value: Expr) -> bool:
    return value.op == "load" and not expr.loads_in(*value.args)


def _inlined(value: Expr, takes: Callable[[Expr], bool], depth: int) -> Expr:
    """`value` with the expressions that it `takes` in place of the loads of their results."""

    def element(node: Expr) -> Expr | None:
        if node.op != "load" or node.args[1] is not TRUE:
            return None
        op = _producer(_peeled(node.data), MAP)
        if not op or not takes((kernel := rewriting.read_kernel(op)).value):
            return None
        index = dict(zip(kernel.domain, expr.unflatten(node.args[0], kernel.extents)))
        return _inlined(expr.substitute(kernel.value, index), takes, depth - 1)

    return expr.rewriter(element)(value) if depth else value


def _permuted(kernel: Kernel) -> list[Kernel]:
    """`kernel` in the order in which it reads its operand, if it only moves that."""
    if not _is_move(kernel.value):
        return []
    strides, domain = expr.terms_of(kernel.value.args[0])[0], kernel.domain
    order = sorted(range(len(domain)), key=lambda axis: -typical(strides.get(domain[axis], 0)))
    return [kernel.regrouped([[axis] for axis in order])]


def _interleaved(kernel: Kernel) -> list[Kernel]:
    """A kernel for each side, if `kernel` makes pairs, as of real and imaginary parts."""
    *outer, last = kernel.domain or [expr.ZERO]
    if last.is_const or last.extent != 2 or kernel.value.op != "select":
        return []
    sides = (kernel.rewritten(expr.substituter({last: expr.const(n)})) for n in range(2))
    return [replace(side, extents=kernel.extents[: len(outer)]) for side in sides]


def _chosen_row(kernel: Kernel) -> tuple[ir.SSAValue, Kernel] | None:
    """If `kernel` is `select(range == number, new, old)`, `old` and the write of that one row."""
    if kernel.value.op != "select":
        return None
    condition, new, old = kernel.value.args
    condition = _inlined(condition, lambda value: not value.nesting, _DEEPEST)
    if condition.op == "ne":
        new, old = old, new
    if condition.op not in ("eq", "ne") or not _is_whole(old, kernel):
        return None
    for counter, number in (condition.args, condition.args[::-1]):
        axis = _counted(counter, kernel)
        if axis is None or number.variables or not is_at_most(1, axis.extent):
            continue
        row = clamped_index(number, axis.extent - 1)
        at_row = expr.substituter({axis: row})
        extents = tuple(1 if v is axis else n for v, n in zip(kernel.domain, kernel.extents))
        is_inside = (number >= 0) & (number < axis.extent)
        return old.data, Kernel(extents, at_row(new), at_row(kernel.position), is_inside)
    return None


def _counted(value: Expr, kernel: Kernel) -> Expr | None:
    """The axis whose index `value` is, as an integer of 32 or 64 bits."""
    if value.type not in (expr.I32, expr.I64) or value.op not in ("cast", "load"):
        return None
    axis = value.args[0]
    if axis.is_const or axis not in set(kernel.domain):
        return None
    if value.op == "cast":
        return axis
    table = None if axis.is_sized else Tensor(value.data).constant
    is_range = table is not None and np.array_equal(table.ravel(), np.arange(axis.extent))
    return axis if is_range and value.args[1] is TRUE else None
