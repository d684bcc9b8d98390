"""Reads a contraction as a `Product`, and says which tiles it may have before and after packing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tflower_compiler import expr, ir
from tflower_compiler.core.axes import mergeable_runs
from tflower_compiler.core.contractions import Contraction, load_of
from tflower_compiler.core.rewriting import is_constant, points
from tflower_compiler.cpu.plans import Plan, Product, choose_plan, tiles_of
from tflower_compiler.cpu.targets import VectorUnit
from tflower_compiler.expr import Expr
from tflower_compiler.expr.sizes import bounds, content, is_symbolic, same, typical

_MOST_VECTORS = 8
"""The widest tile. Even a single row of 8 sums keeps two ports busy through a latency of 4."""
_FEWEST_REGISTERS_PER_VECTOR = 5
"""A panel leaves room for 4 rows of sums beside each vector of weights, or loads would limit it."""
_MOST_CACHES_PACKED_TWICE = 2
"""In sizes of the level 2 cache. A judgement: of larger weights, little stays there."""
_USUAL_ROWS = 128
"""A matrix's panels suit so many rows. A judgement: a paragraph's tokens, or a training batch."""
_SHORTEST_LINE = 24
"""A line of symbolic length gets tiles of its own from here on. Its end wastes about one row."""
_ALL_TILES_FIT = 840
"""A multiple of nearly every number of rows that a tile can have."""


class _Rows(NamedTuple):
    """The left side of a contraction, as far as it matters to a tile."""

    total: int
    """For the sizes of the operands."""
    height: int
    """For the choice of a tile. Where it is symbolic, it is one that any tile fits."""
    run: int
    """So many rows in turn are equally far apart."""
    stride: int

    @classmethod
    def along(cls, contraction: Contraction, axes: Sequence[Expr]) -> _Rows:
        index, total = load_of(contraction.left).args[0], typical(points(axes))
        if not (runs := mergeable_runs([index], axes)):
            return cls(total, _likely(points(axes)), 1, 0)
        run = _likely(points([axes[axis] for axis in runs[-1]]))
        stride = expr.stride_along(index, axes[-1]) or 0
        height = max(_likely(points(axes)), run)
        if len(runs) > 1 and is_symbolic(points([axes[axis] for axis in runs[-1]])):
            is_straddling = len(split_rows(contraction, axes)[1]) > len(runs[-1])
            run = 1 if is_straddling else height
        return cls(total, height, run, typical(stride))


def split_rows(contraction: Contraction, rows: Sequence[Expr]) -> tuple[list[Expr], list[Expr]]:
    """The axes that get a loop each, and the last ones, which the tiles go through as one.

    A tile that straddles the lines of an image divides by their length for each of its rows.
    """
    last = max((number for number, axis in enumerate(rows) if axis.is_sized), default=0)
    is_long = typical(points(rows[last:])) >= _SHORTEST_LINE and len(contraction.depth) > 1
    return list(rows[: last * is_long]), list(rows[last * is_long :])


def _likely(extent: int) -> int:
    """A symbolic extent ends in smaller tiles, so no tile is to be chosen for fitting it."""
    return (
        min(content(extent) * _ALL_TILES_FIT, bounds(extent)[1]) if is_symbolic(extent) else extent
    )


def panel_width(contraction: Contraction, unit: VectorUnit, group: int = 1) -> int:
    """The columns of a panel. `group` steps of the depth will be one packed dot product.

    All shapes share packed weights, so neither a matrix's rows nor the number of images count.
    """
    domain, axes = contraction.kernel.domain, contraction.rows
    widths = _widths(contraction, unit)
    if not is_constant(contraction.right) or contraction.batches:
        rows = _Rows.along(contraction, axes)
    elif len(domain) > 3 and (pixels := [axis for axis in axes if axis is not domain[0]]):
        rows = _Rows.along(contraction, pixels)
    else:
        rows = _Rows(_USUAL_ROWS, _USUAL_ROWS, _USUAL_ROWS, typical(points(contraction.depth)))
        # A last panel that is partly empty would cost few rows more than it costs so many.
        even = [
            n
            for n in widths[1 : unit.registers // _FEWEST_REGISTERS_PER_VECTOR]
            if contraction.column.extent % n == 0
        ]
        widths = even or widths
    product = _product(contraction, rows, unit, group)
    return choose_plan(product, unit, tiles_of(product, unit, widths)).columns


def recurrent_panel_width(contraction: Contraction, unit: VectorUnit) -> int:
    """For a product in a loop. One row reads weights that stay in the cache best as one stream.

    On a Zen 5 that saves an LSTM a tenth of its time. Such weights are small enough to copy.
    """
    size = typical(ir.type_of(load_of(contraction.right).data).nbytes)
    if (
        not same(points(contraction.rows), 1)
        or size > _MOST_CACHES_PACKED_TWICE * unit.level2_bytes
    ):
        return panel_width(contraction, unit)
    return plan_of(contraction, unit).columns


def product_of(contraction: Contraction, unit: VectorUnit) -> Product:
    return _product(contraction, _Rows.along(contraction, contraction.rows), unit, 1)


def plan_of(contraction: Contraction, unit: VectorUnit) -> Plan:
    """Packed weights fix the tile's width."""
    product, column = product_of(contraction, unit), contraction.column
    atoms = expr.terms_of(load_of(contraction.right).args[0])[0]
    panel = next((a.data for a in atoms if a.op == "mod" and a.args[0] is column), None)
    if contraction.node.nesting > 1:
        tiles = [_tile_of_blocks(contraction, product.height, unit, panel or column.extent)]
    elif panel is None:
        tiles = tiles_of(product, unit, _widths(contraction, unit))
    else:
        # Few rows may take several panels at once, for enough sums to hide the latency.
        fitting = (unit.registers - 2) // (product.height + 1)
        vectors = _MOST_VECTORS if product.height == 1 else min(_MOST_VECTORS, fitting)
        most = min(vectors * unit.lanes, product.width)
        wider = range(2 * panel, most + 1, panel) if panel % unit.lanes == 0 else ()
        tiles = [*tiles_of(product, unit, [panel]), *((product.height, n) for n in wider)]
    return choose_plan(product, unit, tiles)


def innermost_sums(contraction: Contraction) -> list[Expr]:
    return [node for node in expr.reductions_in(contraction.node) if node.nesting == 1]


def has_fields(contraction: Contraction) -> bool:
    """Whether the last axis of the depth only chooses among the fields of one word of weights."""
    last = innermost_sums(contraction)[0].args[-1]
    return last not in load_of(contraction.right).variables


def _tile_of_blocks(
    contraction: Contraction, height: int, unit: VectorUnit, panel: int
) -> tuple[int, int]:
    """Half of the registers hold the integer sums of a block. Float totals may spill."""
    vectors, sums = -(-panel // unit.lanes), len(innermost_sums(contraction))
    most = max(unit.registers // (2 * vectors * sums), 1)
    rows = min(range(1, min(height, most) + 1), key=lambda n: -(-height // n) * (n + 1))
    return rows, panel


def _widths(contraction: Contraction, unit: VectorUnit) -> list[int]:
    most = _MOST_VECTORS // 2 if is_symbolic(contraction.column.extent) else _MOST_VECTORS
    return [min(n * unit.lanes, bounds(contraction.column.extent)[1]) for n in range(1, most + 1)]


def _product(contraction: Contraction, rows: _Rows, unit: VectorUnit, group: int) -> Product:
    """`group` steps of the depth will be one packed dot product."""
    is_dot = group > 1 or contraction.node.args[0].op in expr.PACKED_DOTS
    is_fused = contraction.node.type.is_float or (is_dot and unit.dot_accumulates)
    width, steps = _likely(contraction.column.extent), typical(points(contraction.depth))
    row_bytes, steps = rows.stride * 4 // group, -(-steps // group)
    # Windows overlap, so rows have no more bytes than lie between them.
    left_bytes = rows.total * min(abs(row_bytes) or 4 * steps, 4 * steps)
    result_bytes = rows.total * typical(contraction.column.extent) * (1 if is_dot else 4)
    return Product(
        rows.height, rows.run, row_bytes, width, steps, 2 - is_fused, left_bytes, result_bytes
    )
