"""Chooses the register tile of a contraction, by estimating the cycles that each would take."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tflower_compiler import expr, ir
from tflower_compiler.core.axes import mergeable_runs
from tflower_compiler.core.contractions import Contraction, load_of
from tflower_compiler.core.rewriting import is_constant, points
from tflower_compiler.cpu.targets import VectorUnit
from tflower_compiler.expr import Expr
from tflower_compiler.expr.sizes import bounds, content, is_symbolic, same, typical

_MOST_ROWS = 14
"""The tallest tile. With two vectors, 14 rows fill 32 registers, apart from those for operands."""
_MOST_VECTORS = 8
"""The widest tile. Even a single row of 8 sums keeps two ports busy through a latency of 4."""
_MOST_ADDRESS_REGISTERS = 8
"""Rows that need a pointer each spill beyond this. x86-64 has 16, and the loops need about half."""
_CACHE_WAYS = 8
"""A level 1 cache of 32 KiB on x86 has 8 ways of 4 KiB. Rows 4 KiB apart compete for one set."""
_CACHE_WAY_BYTES = 4096
"""The size of one of those ways."""
_LEVEL2_BYTES_PER_CYCLE = 20
"""The rate of weights that miss level 1. An estimate, well under the peaks of 32 to 64."""
_ACCUMULATE_LATENCY = 4
"""The cycles of a fused multiply-add on Skylake, Ice Lake and Zen 3."""
_TILE_OVERHEAD_CYCLES = 20
"""The fixed cost of a tile. An estimate: about one mispredicted branch, as its loop ends."""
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


class Tile(NamedTuple):
    rows: int
    columns: int


class _Rows(NamedTuple):
    """The left side of a contraction, as far as it matters to a tile."""

    height: int
    run: int
    """So many rows in turn are equally far apart."""
    stride: int

    @classmethod
    def along(cls, contraction: Contraction, axes: Sequence[Expr]) -> _Rows:
        index = load_of(contraction.left).args[0]
        if not (runs := mergeable_runs([index], axes)):
            return cls(_likely(points(axes)), 1, 0)
        run = _likely(points([axes[axis] for axis in runs[-1]]))
        stride = expr.stride_along(index, axes[-1]) or 0
        height = max(_likely(points(axes)), run)
        if len(runs) > 1 and is_symbolic(points([axes[axis] for axis in runs[-1]])):
            is_straddling = len(split_rows(contraction, axes)[1]) > len(runs[-1])
            run = 1 if is_straddling else height
        return cls(height, run, typical(stride))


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
        rows = _Rows(_USUAL_ROWS, _USUAL_ROWS, typical(points(contraction.depth)))
        # A last panel that is partly empty would cost few rows more than it costs so many.
        even = [
            n
            for n in widths[1 : unit.registers // _FEWEST_REGISTERS_PER_VECTOR]
            if contraction.column.extent % n == 0
        ]
        widths = even or widths
    return _fastest(contraction, rows, unit, group, widths).columns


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
    return choose_tile(contraction, unit).columns


def choose_tile(contraction: Contraction, unit: VectorUnit, panel: int | None = None) -> Tile:
    """`panel` is the width of the weights' panels, once they are packed."""
    rows = _Rows.along(contraction, contraction.rows)
    if contraction.node.nesting > 1:
        return _tile_of_blocks(contraction, rows.height, unit, panel or contraction.column.extent)
    if panel is None:
        return _fastest(contraction, rows, unit, 1, _widths(contraction, unit))
    # Few rows may take several panels at once, for enough sums to hide the latency.
    fitting = (unit.registers - 2) // (rows.height + 1)
    vectors = _MOST_VECTORS if rows.height == 1 else min(_MOST_VECTORS, fitting)
    most = min(vectors * unit.lanes, _likely(contraction.column.extent))
    wider = range(2 * panel, most + 1, panel) if panel % unit.lanes == 0 else ()
    return _fastest(contraction, rows, unit, 1, [panel], [Tile(rows.height, n) for n in wider])


def innermost_sums(contraction: Contraction) -> list[Expr]:
    return [node for node in expr.reductions_in(contraction.node) if node.nesting == 1]


def has_fields(contraction: Contraction) -> bool:
    """Whether the last axis of the depth only chooses among the fields of one word of weights."""
    last = innermost_sums(contraction)[0].args[-1]
    return last not in load_of(contraction.right).variables


def _tile_of_blocks(contraction: Contraction, height: int, unit: VectorUnit, panel: int) -> Tile:
    """Half of the registers hold the integer sums of a block. Float totals may spill."""
    vectors, sums = -(-panel // unit.lanes), len(innermost_sums(contraction))
    most = max(unit.registers // (2 * vectors * sums), 1)
    rows = min(range(1, min(height, most) + 1), key=lambda n: -(-height // n) * (n + 1))
    return Tile(rows, panel)


def _widths(contraction: Contraction, unit: VectorUnit) -> list[int]:
    most = _MOST_VECTORS // 2 if is_symbolic(contraction.column.extent) else _MOST_VECTORS
    return [min(n * unit.lanes, bounds(contraction.column.extent)[1]) for n in range(1, most + 1)]


def _fastest(
    contraction: Contraction,
    left: _Rows,
    unit: VectorUnit,
    group: int,
    widths: Sequence[int],
    others: Sequence[Tile] = (),
) -> Tile:
    """The tile with the fewest estimated cycles, of one of `widths` or among the `others`.

    The estimate is for a core that starts 4 instructions in each cycle. Two of those may be
    arithmetic, and two loads.
    """
    lanes, width = unit.lanes, _likely(contraction.column.extent)
    is_dot = group > 1 or contraction.node.args[0].op in expr.PACKED_DOTS
    # Without a fused instruction each product takes two, and a register in between.
    instructions = 1 if contraction.node.type.is_float or (is_dot and unit.dot_accumulates) else 2
    height, run, depth = left.height, left.run, -(-typical(points(contraction.depth)) // group)
    row_bytes = left.stride * 4 // group
    sets = _CACHE_WAY_BYTES // math.gcd(row_bytes, _CACHE_WAY_BYTES) if row_bytes else _MOST_ROWS

    def cycles(rows: int, vectors: int) -> float:
        is_cached = depth * vectors * unit.bytes <= unit.level1_bytes // 2
        step = max(
            rows * vectors * instructions / 2,
            (rows + vectors) / 2,
            (rows * vectors * instructions + rows + vectors + 2) / 4,
            _ACCUMULATE_LATENCY / instructions,
            0 if is_cached else vectors * unit.bytes / _LEVEL2_BYTES_PER_CYCLE,
        )
        # Loads take issue slots from the arithmetic even when they are not the limit.
        step += (rows + 2 * vectors) / 16
        if rows > sets * (_CACHE_WAYS - 1):
            step += rows
        is_straddling = run % rows != 0 and run < height
        if is_straddling and rows > _MOST_ADDRESS_REGISTERS:
            step += rows / 2
        return depth * step + rows * (2 * vectors + 4 * is_straddling) + _TILE_OVERHEAD_CYCLES

    def total(tile: Tile) -> float:
        whole, rest = divmod(width, tile.columns)
        per_band = whole * cycles(tile.rows, -(-tile.columns // lanes))
        per_band += cycles(tile.rows, -(-rest // lanes)) * 1.1 if rest else 0
        return per_band * -(-height // tile.rows)

    candidates = [
        Tile(rows, tile_width)
        for tile_width in dict.fromkeys(widths)
        for rows in range(1, min(height, _MOST_ROWS) + 1)
        if rows == 1 or (rows + 1) * -(-tile_width // lanes) + instructions <= unit.registers
    ]
    return min([*candidates, *others], key=total)
