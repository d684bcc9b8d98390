"""Chooses how a product is computed, by estimating the cycles that each plan would take.

All of this is plain data, so that `benchmarks.plans` can time the plans and fit the costs to them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tflower_compiler.cpu.targets import VectorUnit

MOST_ROWS = 14
"""The tallest tile. With two vectors, 14 rows fill 32 registers, apart from those for operands."""
_MOST_ADDRESS_REGISTERS = 8
"""Rows that need a pointer each spill beyond this. x86-64 has 16, and the loops need about half."""
_CACHE_WAYS = 8
"""A level 1 cache of 32 KiB on x86 has 8 ways of 4 KiB. Rows 4 KiB apart compete for one set."""
_CACHE_WAY_BYTES = 4096
"""The size of one of those ways."""
_ACCUMULATE_LATENCY = 4
"""The cycles of a fused multiply-add on Skylake, Ice Lake and Zen 3."""
_MOST_OVERLAPPED_VECTORS = 16
"""A Zen 5 starts on the next tile during the tail of so many sums, but not of 28."""
_WORD_BYTES = 4
"""What a step reads for each row and each column: a float, or a word of small integers."""


class Product(NamedTuple):
    """A contraction, as far as it matters to a plan."""

    height: int
    run: int
    """So many rows in turn are equally far apart."""
    row_bytes: int
    """How far that is."""
    width: int
    steps: int
    """Along the depth. One packed dot product is one step."""
    instructions: int
    """For each product. Without a fused one there are two, and a register in between."""
    left_bytes: int
    result_bytes: int


class Plan(NamedTuple):
    """The register tile, and the order of the loops around it."""

    rows: int
    columns: int
    rows_are_outer: bool


class Costs(NamedTuple):
    """In cycles. `benchmarks.plans --fit` gives them. These are from a Zen 5."""

    row_load: float = 0.0625
    """In each step. Loads take issue slots from the arithmetic even when they are not the limit."""
    vector_load: float = 0.125
    level2_line: float = 3.2
    """For 64 bytes of weights that miss level 1, where that is the limit."""
    conflict: float = 1
    """For each row in each step, if the rows crowd each other out of level 1."""
    spilled_row: float = 0.5
    result: float = 2
    """For each vector of a tile."""
    crowded_result: float = 8
    """More for each beyond `_MOST_OVERLAPPED_VECTORS`."""
    straddling_row: float = 4
    tile: float = 5
    last_panel: float = 0.1
    """The share that a narrower panel at the end costs more."""
    cold_line: float = 32
    """For 64 bytes of weights that no prefetch has asked for, if the rows are the outer loop.

    One thread alone fits 128. Two gain from that order, which keeps each row on one core.
    """
    distant_line: float = 2
    """For 64 bytes that are read again after they have left level 2."""
    scattered_line: float = 2
    """For 64 bytes of inputs and results, if the panels are the outer loop."""


def tiles_of(product: Product, unit: VectorUnit, widths: Iterable[int]) -> list[tuple[int, int]]:
    """The rows and columns of every tile of those `widths` that the registers hold."""
    return [
        (rows, columns)
        for columns in dict.fromkeys(widths)
        for rows in range(1, min(product.height, MOST_ROWS) + 1)
        if rows == 1
        or (rows + 1) * -(-columns // unit.lanes) + product.instructions <= unit.registers
    ]


def choose_plan(product: Product, unit: VectorUnit, tiles: Sequence[tuple[int, int]]) -> Plan:
    """The plan for one of `tiles` with the fewest estimated cycles."""
    return _chosen(product, unit, tuple(tiles))


@functools.lru_cache(maxsize=256)
def _chosen(product: Product, unit: VectorUnit, tiles: tuple[tuple[int, int], ...]) -> Plan:
    if (trial := unit.trial) is not None and trial.rows:
        wanted = trial.vectors * unit.lanes
        tile = min(tiles, key=lambda tile: (abs(tile[1] - wanted), abs(tile[0] - trial.rows)))
        return Plan(*tile, trial.rows_are_outer)
    plans = (Plan(*tile, order) for tile in tiles for order in (False, True))
    return min(plans, key=lambda plan: cycles(product, plan, unit))


def cycles(product: Product, plan: Plan, unit: VectorUnit, costs: Costs = Costs()) -> float:  # noqa: B008
    whole, rest = divmod(product.width, plan.columns)
    bands, panels = -(-product.height // plan.rows), whole + (rest > 0)
    weight_bytes = product.steps * product.width * _WORD_BYTES
    # The inner loop goes through one operand, and keeps a tile's part of the other.
    reused_bytes = weight_bytes if plan.rows_are_outer else weight_bytes // max(panels, 1)
    is_cached = reused_bytes <= unit.level1_bytes // 2
    band = whole * _tile_cycles(product, plan.rows, plan.columns, is_cached, unit, costs)
    if rest:
        last = _tile_cycles(product, plan.rows, rest, is_cached, unit, costs)
        band += last * (1 + costs.last_panel)
    if plan.rows_are_outer:
        moved = weight_bytes * costs.cold_line
        if weight_bytes > unit.level2_bytes // 2:
            moved += weight_bytes * (bands - 1) * costs.distant_line
    else:
        moved = (product.left_bytes + product.result_bytes) * costs.scattered_line
        if product.left_bytes + reused_bytes > unit.level2_bytes // 2:
            moved += product.left_bytes * (panels - 1) * costs.distant_line
    return band * bands + moved / 64


def _tile_cycles(
    product: Product, rows: int, columns: int, is_cached: bool, unit: VectorUnit, costs: Costs
) -> float:
    """For a core that starts 4 instructions in each cycle: up to two arithmetic, and two loads."""
    vectors = -(-columns // unit.lanes)
    arithmetic = rows * vectors * product.instructions
    step = max(
        arithmetic / 2,
        (rows + vectors) / 2,
        (arithmetic + rows + vectors + 2) / 4,
        _ACCUMULATE_LATENCY / product.instructions,
        0 if is_cached else vectors * unit.bytes / 64 * costs.level2_line,
    )
    step += rows * costs.row_load + vectors * costs.vector_load
    sets = _CACHE_WAY_BYTES // math.gcd(product.row_bytes, _CACHE_WAY_BYTES)
    if product.row_bytes and rows > sets * (_CACHE_WAYS - 1):
        step += rows * costs.conflict
    is_straddling = product.run % rows != 0 and product.run < product.height
    if is_straddling and rows > _MOST_ADDRESS_REGISTERS:
        step += rows * costs.spilled_row
    each_row = vectors * costs.result + is_straddling * costs.straddling_row
    crowding = max(rows * vectors - _MOST_OVERLAPPED_VECTORS, 0) * costs.crowded_result
    return product.steps * step + rows * each_row + crowding + costs.tile
