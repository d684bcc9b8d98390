"""Builds the loops of a kernel for a core without vectors or caches.

| kernel | tile | what it reads |
|---|---|---|
| A product or a convolution | A few rows and columns | The rows, or a *patch* of their windows |
| A depthwise window or a pool | A few channels | The taps that lie inside the image |
| Any other | One element | |

A patch is a copy of each window as one run, with its padding. All columns of the rows then read it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tflower_compiler import expr
from tflower_compiler.core.axes import merge_axes
from tflower_compiler.core.kernels import SET, Kernel
from tflower_compiler.core.rewriting import points
from tflower_compiler.expr import TRUE, Expr
from tflower_compiler.loops import elementary, statements
from tflower_compiler.loops.accumulators import Accumulators
from tflower_compiler.loops.points import Point, Rewrite
from tflower_compiler.micro.copies import build_scalar_loops, gather_patch
from tflower_compiler.micro.cores import Core
from tflower_compiler.micro.memory import FILLS, OVERWRITES
from tflower_compiler.micro.sums import WORD, TileSums

_TILES = {8: (1, 2, 2), 12: (2, 2, 4), 14: (2, 2, 4), 28: (4, 4, 4)}
"""By the number of registers: a tile's most rows and columns, and its columns if it has one row.

These took the fewest instructions for MLPerf Tiny's keyword spotting, or were within 4% of that.
"""
_ROWS_IN_FLOAT_REGISTERS = 4
"""On Arm. That takes a tenth fewer instructions than two rows, in MLPerf Tiny's float models."""
_UNROLLED_PRODUCTS = 32
"""The most in an iteration of a product's loop. More would save under 2%, and take flash."""
_LONGEST_UNROLLED_WINDOW = 9
"""The most taps that an iteration takes: those of a 3x3 window."""
_LONGEST_UNROLLED_TAILS = 64
"""If a tile's tails have more operations in all, they run in a loop over its columns.

A judgement: four rescales are within it, and sixteen would be most of a layer's code.
"""
_SMALL_PATCH_BYTES = 512
_TENSORS_PER_PATCH = 4
"""A patch that is not small takes at most this fraction of the RAM of its layer's tensors."""


def build_kernel(kernel: Kernel, target: Core) -> dict[str, Any]:
    """Emits the statements, and returns what the plan of memory needs to know of them."""
    kernel = merge_axes(kernel.rewritten(elementary.expander()))
    is_plain = kernel.unique and kernel.combine == SET and kernel.valid is TRUE
    reductions = expr.reductions_in(*kernel.expressions)
    is_tiled = len(reductions) == 1 and not reductions[0].variables.isdisjoint(kernel.domain[-1:])
    nest = _TiledNest(kernel, target) if is_plain and is_tiled else None
    statements.tasks([], nest.build if nest else lambda: build_scalar_loops(kernel, Accumulators()))
    if not is_plain or not kernel.is_dense:
        return {}
    may_overwrite = nest is None or not nest.steps_back
    overwrites = [name for name in kernel.sources if may_overwrite and _is_in_step(kernel, name)]
    return {FILLS: kernel.size * kernel.value.type.size, OVERWRITES: overwrites}


def _is_in_step(kernel: Kernel, source: str) -> bool:
    """Whether each point reads, of `source`, only the bytes that it writes of its result."""
    loads = (load for load in expr.loads_in(*kernel.expressions) if load.data == source)
    size = kernel.value.type.size
    return all(load.args[0] is kernel.position and load.type.size == size for load in loads)


def _sides(reduction: Expr, column: Expr) -> tuple[Expr, Expr] | None:
    """Those of a product whose left side all columns share."""
    body = reduction.args[0]
    if reduction.data not in expr.CONTRACTIONS:
        return None
    product = body.args[0] if body.op == "cast" else body
    for left, right in (product.args, product.args[::-1]) if product.op == "mul" else ():
        if column not in left.variables and left.has_load:
            return left, right
    return None


def _before_widening(value: Expr) -> Expr:
    while value.op == "cast" or (value.op == "add" and value.args[1].is_const):
        if value.args[0].type.size > value.type.size or value.args[0].type is expr.BOOL:
            break
        value = value.args[0]
    return value


def _width(extent: int, most: int) -> int:
    """A tile's side. One that does not divide the axis steps back at its end, and repeats work."""
    return min(range(min(most, extent), 0, -1), key=lambda n: -(-extent // n) * (n + 1))


class _TiledNest:
    """Loops over the outer axes, then over the tiles of the last two: the rows and the columns."""

    def __init__(self, kernel: Kernel, target: Core) -> None:
        self._target, self._accumulators = target, Accumulators()
        [reduction] = expr.reductions_in(*kernel.expressions)
        *outer, last = range(len(kernel.extents))
        sides = _sides(reduction, kernel.domain[last])
        rows = [n for n in outer if sides and kernel.domain[n] not in sides[1].variables]
        groups = [*([n] for n in outer if n not in rows), rows, [last]]
        self._kernel = kernel = kernel.regrouped(groups)
        [self._reduction] = expr.reductions_in(*kernel.expressions)
        self._sides = _sides(self._reduction, kernel.domain[-1])
        most_rows, most_columns, lone_columns = _TILES[target.unit.registers]
        if self._reduction.type is expr.F32 and target.triple.endswith("hf"):
            most_rows = _ROWS_IN_FLOAT_REGISTERS
        if self._reduction.type.size > WORD:
            most_rows = max(most_rows // 2, 1)
        self._patched = self._choose_patch(most_columns)
        if self._patched is not None:
            most_rows = min(most_rows, self._most_patch_rows(self._patched))
        elif self._sides is None or _before_widening(self._sides[0]).op != "load":
            most_rows = 1
        height = _width(kernel.extents[-2], most_rows)
        if height == 1 and self._reduction.type.size <= WORD:
            most_columns = lone_columns
        self._tile = height, _width(kernel.extents[-1], most_columns)

    @property
    def steps_back(self) -> bool:
        return any(extent % size for extent, size in zip(self._kernel.extents[-2:], self._tile))

    def _choose_patch(self, columns: int) -> Expr | None:
        """What to copy of the left side, unless it is a run already, or too few tiles read it."""
        if self._sides is None or self._kernel.extents[-1] < 2 * columns:
            return None
        narrow, depth = _before_widening(self._sides[0]), self._reduction.args[1:]
        if narrow.op == "load" and narrow.args[1] is TRUE and len(depth) == 1:
            start = narrow.args[0] - depth[0]
            wants_words = self._target.has_dsp and narrow.type.size == 1 and depth[0].extent > WORD
            is_aligned = not wants_words or start % WORD is expr.ZERO
            if depth[0] not in start.variables and is_aligned:
                return None
        return narrow if self._most_patch_rows(narrow) else None

    def _patch_length(self) -> int:
        """In elements, for each row. Rows start at whole words."""
        count = points(self._reduction.args[1:])
        return count + -count % WORD

    def _most_patch_rows(self, narrow: Expr) -> int:
        spans = (x.type.size * (x.args[0].high + 1) for x in expr.loads_in(narrow))
        tensors = sum(spans) + self._kernel.size * self._kernel.value.type.size
        room = max(_SMALL_PATCH_BYTES, tensors // _TENSORS_PER_PATCH)
        return room // (self._patch_length() * narrow.type.size)

    def build(self) -> None:
        kernel = self._kernel
        sizes = [*[1] * (len(kernel.extents) - 2), *self._tile]
        counters, insides, values = [], [], {}
        for number, (axis, size) in enumerate(zip(kernel.domain, sizes, strict=True)):
            counters.append(expr.variable(f"tile{number}", -(-axis.extent // size)))
            insides.append(expr.variable(f"inside{number}", size))
            values[axis] = expr.minimum(counters[-1] * size, axis.extent - size) + insides[-1]
        place = expr.substituter(values)
        point = Point(*kernel.expressions).rewritten(place)

        def over(remaining: Sequence[Expr]) -> None:
            if remaining:
                return statements.loop(remaining[0], lambda: over(remaining[1:]))
            reduction = summed = place(self._reduction)
            used = 0
            if self._patched is not None:
                summed = self._patch(reduction, place(self._patched), insides[-2])
                used = self._tile[0] * self._patch_length() * self._patched.type.size
            statements.loop(
                counters[-1], lambda: self._finish(point, reduction, summed, insides[-2:], used)
            )

        over(counters[:-1])

    def _patch(self, reduction: Expr, narrow: Expr, row: Expr) -> Expr:
        """Fills the patch, and returns the reduction that reads it."""
        body, *depth = reduction.args
        slot = row * self._patch_length() + expr.flatten(depth, [tap.extent for tap in depth])
        statements.loop(row, lambda: gather_patch(narrow, slot, depth, self._accumulators))
        body = expr.replaced(body, {narrow: expr.load(statements.TILE, narrow.type, slot)})
        return merge_axes(Kernel((), expr.close_reduction(reduction.data, body, depth), row)).value

    def _widths(self, reduction: Expr) -> dict[Expr, int]:
        depth = reduction.args[1:]
        widths, room = dict.fromkeys(depth, 1), _LONGEST_UNROLLED_WINDOW
        if self._sides is None:
            for axis in reversed(depth):
                if axis.extent <= room:
                    widths[axis] = axis.extent
                room //= axis.extent
            return widths
        steps = min(_UNROLLED_PRODUCTS // math.prod(self._tile), WORD)
        return widths | {depth[-1]: min(steps, depth[-1].extent)}

    def _finish(
        self, point: Point, reduction: Expr, summed: Expr, inside: Sequence[Expr], used: int
    ) -> None:
        """Emits a tile's sums and tails. `used` counts the bytes of the patch."""
        tile = [axis for axis in inside if not axis.is_const]
        sums = TileSums(summed, tile, self._widths(summed), self._accumulators, self._target)
        totals, (row, column) = sums.build(), inside
        steps = set(expr.walk(point.value)).difference(expr.walk(reduction))
        length = sum(node.type is not expr.INDEX and not node.is_const for node in steps)

        def store(place: Rewrite, total: Expr) -> None:
            done = point.rewritten(lambda root: place(expr.replaced(root, {reduction: total})))
            statements.store(done.position, done.value)

        if length * len(totals) <= _LONGEST_UNROLLED_TAILS:
            # A column's rows come together, since they share its constants.
            for first in range(column.extent):
                for number in range(first, len(totals), column.extent):
                    store(sums.places[number], totals[number])
            return
        slot = column * row.extent + row + -(-used // reduction.type.size)
        for place, total in zip(sums.places, totals, strict=True):
            statements.store(place(slot), total, buffer=statements.TILE)

        def rows() -> None:
            for number in range(row.extent):
                place = expr.substituter({row: expr.const(number)})
                store(place, expr.load(statements.TILE, reduction.type, slot))

        statements.loop(column, rows)
