"""Gives each fused attention loops of its own, chosen from its shapes and the vector unit.

Two ordinary kernels may stand around those. One before sums up the mask, block by block, once for
all heads and layers. One after merges the shares, where few rows leave too few tasks otherwise.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from tflower_compiler import expr, ir
from tflower_compiler.core import rewriting
from tflower_compiler.core.attention import PRODUCT, Attention
from tflower_compiler.core.attention_fusion import can_stream, is_whole
from tflower_compiler.core.intervals import Interval, interval_of
from tflower_compiler.core.kernels import MAP, Kernel, domain_of, input_name, inputs_of
from tflower_compiler.core.rewriting import points
from tflower_compiler.cpu.targets import VectorUnit
from tflower_compiler.expr import F32, Expr
from tflower_compiler.expr.sizes import hint, is_at_most, is_symbolic, typical
from tflower_compiler.loops import program, statements
from tflower_compiler.loops.attention import REACH, build_attention
from tflower_compiler.loops.attention_plans import Partial, Plan

_BLOCK = 64
"""The most keys of a block. Their scores, a tile's queries and its totals fit a level 1 cache."""
_MASKED_BLOCK = 32
"""The same for many rows under a mask. A causal prompt of 128 took an eighth less than with 64."""
_MOST_VECTORS = 4
"""The most vectors of rows in a task."""
_FEWEST_OF_ANY_ROWS = 16
"""The lowest task for a symbolic number of rows: one of the widest vectors."""
_TASKS_OF_ANY_ROWS = 8
"""It grows while the hint makes so many tasks, since the last one is half empty on average."""
_MOST_SUMS = 8
"""The most keys or columns of a tall tile. A level 1 cache holds 8 lines that are 4 KiB apart."""
_ENOUGH_TASKS = 12
"""The keys are dealt out until there are so many tasks, which suit 2, 3, 4 or 6 threads."""
_MOST_SHARES = 8
"""A judgement: each share costs as much to start and to merge as a short block of keys."""
_FEWEST_BLOCKS_OF_A_SHARE = 2
"""A judgement, for the same reason."""
_PARTIAL = "partial"


def stream_attention(module: ir.Module, unit: VectorUnit) -> ir.Module:
    """Replaces each kernel that is an attention by a `loops.call`."""
    kernels: list[ir.Op] = []

    @functools.cache
    def streamed(kernel: Kernel, inputs: int, is_whole: bool) -> _Streamed | None:
        if (attention := Attention.of(kernel)) is None or not can_stream(attention):
            return None
        result = _stream(attention, choose_plan(attention, unit), inputs, is_whole)
        ir.set_attribute(result.loops, "sym_name", f"attention{len(kernels)}")
        kernels.append(result.loops)
        return result

    @functools.cache
    def table(block: ir.Block, kernel: Kernel) -> ir.Value:
        return kernel.emit()

    def call(op: ir.Op, loops: ir.Op, tables: list[Kernel], rest: _Rest | None) -> ir.Value:
        sources = {name: rewriting.underlying(value) for name, value in inputs_of(op).items()}
        operands = [ir.Value(value) for value in sources.values()]
        operands += [table(op.parent, kernel.reading(sources)) for kernel in tables]
        type_ = op.types[0] if rest is None else rest.type
        marks = {"sized": True} if loops.get("sized") else {}
        result = ir.emit(
            program.CALL, operands, type_, kernel=ir.Symbol(loops["sym_name"]), **marks
        )
        if rest is None:
            return result
        return rewriting.emit_like(op, rest.kernel.reading(sources | {_PARTIAL: result.ssa}))

    for op in rewriting.kernel_ops(module):
        if op["value"].expression.nesting > 2 and (
            found := streamed(Kernel.of(op), len(inputs_of(op)), op.name == MAP or is_whole(op))
        ):
            rewriting.replace_with(op, functools.partial(call, op, *found))
    if kernels:
        module.body.block.add_ops(kernels)
        for function in ir.functions(module).values():
            ir.remove_dead_ops(function.body.block)
    return module


def choose_plan(attention: Attention, unit: VectorUnit) -> Plan:
    """Vectors run along the rows if one axis has enough: keys and values then need no packing."""
    keys, rows, batches = attention.place.extent, attention.rows, attention.batches
    longest = max(rows, key=lambda axis: typical(axis.extent), default=expr.ZERO)
    if typical(longest.extent) >= unit.lanes:
        others = [axis for axis in rows if axis is not longest]
        vectors, sums = _tall_tile(attention, longest.extent, unit)
        height, is_masked = vectors * unit.lanes, longest in attention.score.variables
        block = _even_block(keys, _MASKED_BLOCK if is_masked else _BLOCK)
        tall = Plan((*batches, *others), (longest,), height, block, 1, unit.lanes, True, sums)
        if not longest.is_sized:
            return tall
        # These rows have no fixed stride anyway, so a group's heads may fill up the tasks.
        tall = replace(tall, batches=tuple(batches), rows=(longest, *others))
        if is_at_most(keys, longest.extent):
            return tall
        few = min(typical(points(others)), unit.registers // 4, height)
        for_few = replace(tall, height=few, is_tall=False, sums=_wide_sums(few, unit))
        return replace(tall, for_few_rows=for_few)
    # Half of the registers hold sums, and the rest the operands as they are transposed.
    room, block = unit.registers // 2, _even_block(keys, _BLOCK)
    bands = -(-typical(points(rows)) // (room // 2))
    height = -(-typical(points(rows)) // bands)
    wanted = -(-_ENOUGH_TASKS // (hint(points(batches)) * bands or 1))
    most = typical(keys) // block // _FEWEST_BLOCKS_OF_A_SHARE
    shares = max(min(wanted, _MOST_SHARES, most), 1)
    sums = _wide_sums(height, unit)
    return Plan(tuple(batches), tuple(rows), height, block, shares, unit.lanes, False, sums)


def _wide_sums(height: int, unit: VectorUnit) -> int:
    return 4 if 4 * height <= unit.registers // 2 else 2


def _even_block(keys: int, most: int) -> int:
    """A last block that is shorter needs code of its own, so a divisor is best."""
    if is_symbolic(keys):
        return most
    sizes = range(min(most, keys), most // 2, -1)
    return next((size for size in sizes if keys % size == 0), min(most, keys))


def _tall_tile(attention: Attention, rows: int, unit: VectorUnit) -> tuple[int, int]:
    """The vectors of rows, and the sums for each, that take the fewest instructions for `rows`."""

    if is_symbolic(rows):
        steps = typical(rows) // (_TASKS_OF_ANY_ROWS * _FEWEST_OF_ANY_ROWS)
        rows = _FEWEST_OF_ANY_ROWS << min(max(steps.bit_length() - 1, 0), 2)

    def tile(vectors: int) -> tuple[int, int]:
        fitting = (unit.registers - vectors - 1) // vectors
        return vectors, min(fitting, _MOST_SUMS)

    def cost(tile: tuple[int, int]) -> float:
        """For each product: itself, its loads, and what a taller task loses in cache and masks."""
        vectors, sums = tile
        loads = 1 / vectors + 1 / sums
        return -(-rows // (vectors * unit.lanes)) * vectors * (1 + loads / 2 + vectors / 16)

    # The queries and totals of a task stay within the size of a level 1 cache.
    width = attention.depth.extent + points(attention.columns)
    most = min(rows // unit.lanes, _MOST_VECTORS, max(unit.level1_bytes // (width * unit.bytes), 1))
    return min(map(tile, range(1, most + 1)), key=cost)


class _Rest(NamedTuple):
    """The type of what the loops leave, and the kernel that makes the result from that."""

    type: ir.Type
    kernel: Kernel


class _Streamed(NamedTuple):
    loops: ir.Op
    tables: list[Kernel]
    """Their results follow the attention's own inputs."""
    rest: _Rest | None


def _stream(attention: Attention, plan: Plan, inputs: int, is_whole: bool) -> _Streamed:
    rest = None
    if plan.shares > 1:
        layout = Partial(attention, plan)
        rest = _Rest(ir.Type(layout.shape, F32.dtype), attention.finished(layout.merged(_PARTIAL)))
    elif not is_whole:
        plain = Kernel.dense(attention.kernel.extents, attention.node)
        total = expr.load(_PARTIAL, F32, plain.position)
        rest = _Rest(ir.Type(plain.extents, F32.dtype), attention.finished(total))
        attention = replace(attention, kernel=plain)
    tables, ceiling = _ceiling(attention, plan, inputs)
    with ir.Builder().active():
        body = statements.block_of(lambda: build_attention(attention, plan, ceiling))
    attributes: dict[str, Any] = {"inputs": inputs + len(tables)}
    if attention.kernel.is_sized:
        attributes = {"inputs": attributes["inputs"] + 1, "sized": True}
    loops = ir.make_op(program.KERNEL, attributes=attributes, blocks=[body])
    return _Streamed(loops, tables, rest)


def _ceiling(
    attention: Attention, plan: Plan, inputs: int
) -> tuple[list[Kernel], Callable[[Expr], Expr] | None]:
    """A bound on a task's scores in each block, and the tables of the masks' extremes for it."""
    keys, place = attention.place.extent, attention.place
    block = expr.variable("block", -(-keys // plan.block))
    row, step = expr.fresh_variables([plan.height, plan.block])
    if is_symbolic(keys):
        key = expr.minimum(block * plan.block + step, keys - 1)
    else:
        key = expr.minimum(block * plan.block, keys - plan.block) + step
    score = expr.substitute(attention.score, plan.axes_at(row) | {place: key})
    if block.is_const or place not in attention.score.variables:
        return [], None

    def given(node: Expr) -> Interval | None:
        if node is PRODUCT:
            return Interval(-REACH, REACH)
        if PRODUCT in expr.walk(node):
            return None
        bound = [axis for axis in (row, step) if axis in node.variables]
        return Interval(*(expr.close_reduction(kind, node, bound) for kind in ("min", "max")))

    ceiling = interval_of(score, given).high
    tables: list[Kernel] = []
    entries = {}
    for extreme in expr.reductions_in(ceiling):
        axes = [axis for axis in (plan.batch, plan.band, block) if axis in extreme.variables]
        extents = [axis.extent for axis in axes]
        name = input_name(inputs + len(tables))
        entries[extreme] = expr.load(name, extreme.type, expr.flatten(axes, extents))
        value = expr.substitute(extreme, dict(zip(axes, domain_of(extents), strict=True)))
        tables.append(Kernel.dense(extents, value))
    if not tables:
        return [], None
    ceiling = expr.rewriter(entries.get)(ceiling)
    return tables, lambda number: expr.substitute(ceiling, {block: number})
