"""Runs reductions in unrolled loops, with vectors across the tile or along the reduction."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from tflower_compiler import expr
from tflower_compiler.expr import Expr
from tflower_compiler.expr.sizes import bounds, is_symbolic, typical
from tflower_compiler.loops import statements
from tflower_compiler.loops.accumulators import Accumulators, Total, block_sizes
from tflower_compiler.loops.reductions import build_reductions
from tflower_compiler.loops.schedule import STEP, Schedule, offsets_of, pieces_of

_ACCUMULATOR_VECTORS = 4
"""Independent sums in a loop. A float addition takes up to 4 cycles, which one sum would wait."""
_SHORTEST_VECTOR_REDUCTION = 4
"""The 32-bit lanes of the narrowest vector that any unit has."""

_Choice = dict[Expr, Expr]
"""A value for each variable of a reduction."""


def contiguous_variable(reduction: Expr) -> Expr | None:
    """The axis of `reduction` along which its loads step by one element, if it is long enough."""
    body, *bound = reduction.args
    for variable in reversed(bound):
        strides = {expr.stride_along(load.args[0], variable) for load in expr.loads_in(body)}
        if strides <= {0, 1} and typical(variable.extent) >= _SHORTEST_VECTOR_REDUCTION:
            return variable
    return None


class VectorReductions:
    """Builds the reductions of one kernel, as its schedule says."""

    def __init__(self, schedule: Schedule, accumulators: Accumulators) -> None:
        self._schedule, self._accumulators = schedule, accumulators
        self._is_nested = False

    def build(self, roots: Sequence[Expr], waiting: frozenset[Expr] = frozenset()) -> list[Expr]:
        """See `build_reductions`."""
        return build_reductions(roots, waiting, self._accumulate)

    def _accumulate(self, group: list[Expr]) -> list[Expr]:
        bound, lanes = list(group[0].args[1:]), self._schedule.lanes
        unrolled = self._schedule.unrolled if group[0].nesting == 1 else ()
        prefetches = () if self._is_nested else self._schedule.prefetches
        widths = dict(zip(reversed(bound), reversed(unrolled), strict=False))
        vector = contiguous_variable(group[0]) if group[0].lane is None and lanes > 1 else None
        # A slot is a vector of an iteration, and has totals of its own. Scalar steps share one.
        slots = [expr.ZERO]
        if vector is not None:
            bound.append(bound.pop(bound.index(vector)))
            width = lanes * max(_ACCUMULATOR_VECTORS // len(group), 1)
            widths = {vector: (width := min(width, bounds(vector.extent)[1]))}
            lasts = [width, *(piece[2] for piece in _rest_of(vector.extent, width, lanes))]
            slots = [slot for last in lasts for slot in offsets_of(last, lanes)]
        sizes = [min(widths.get(variable, 1), bounds(variable.extent)[1]) for variable in bound]
        trips = [variable.extent // size for variable, size in zip(bound, sizes, strict=True)]
        blocks = block_sizes(group, trips, math.prod(sizes) if vector is None else 1)
        firsts = {slot: number * len(group) for number, slot in enumerate(dict.fromkeys(slots))}

        def descend(
            axis: int,
            step: Expr,
            choices: list[_Choice],
            slots: list[Expr],
            totals: Sequence[Total],
        ) -> None:
            if axis == len(bound):
                own = [totals[firsts[slot] + n] for slot in slots for n in range(len(group))]
                self._update(group, choices, own)
                for load in prefetches:
                    statements.prefetch(expr.substitute(load, {STEP: step}))
                return
            variable, size, whole = bound[axis], sizes[axis], trips[axis]

            own_lanes = lanes if variable is vector else 1

            def spread(start: int, width: int, number: Expr, totals: Sequence[Total]) -> None:
                offsets, first = offsets_of(width, own_lanes), number * width + start
                wider = [{**old, variable: at + first} for old in choices for at in offsets]
                slots = offsets if variable is vector else [expr.ZERO] * len(wider)
                descend(axis + 1, step * whole + number + start // size, wider, slots, totals)

            repeat = self._accumulators.repeat
            repeat(functools.partial(spread, 0, size), whole, blocks[axis], totals)
            for start, count, width in _rest_of(variable.extent, size, own_lanes):
                repeat(functools.partial(spread, start, width), count, [], totals)

        start = self._accumulators.start
        totals = [start(node.data, node, slot.lane) for slot in firsts for node in group]
        descend(0, expr.ZERO, [{}], [expr.ZERO], totals)
        return [_joined(node, totals[n :: len(group)]) for n, node in enumerate(group)]

    def _update(self, group: list[Expr], choices: list[_Choice], totals: list[Total]) -> None:
        places = map(expr.substituter, choices)
        was_nested, self._is_nested = self._is_nested, True
        terms = self.build([place(node.args[0]) for place in places for node in group])
        self._is_nested = was_nested
        updates = list(zip(totals, terms, strict=True))
        if self._schedule.streams_input:
            updates.sort(key=lambda update: _first_offset(update[1]))
        for total, term in updates:
            total.add(term)


def _rest_of(extent: int, size: int, lanes: int) -> list[tuple[int, int, int]]:
    """The start, the count and the width of the runs that follow the whole iterations."""
    whole, rest = divmod(extent, size)
    if not is_symbolic(rest):
        return [(whole * size, 1, rest)] if rest else []
    widths = [size, *(n for n in (lanes, _SHORTEST_VECTOR_REDUCTION) if n <= lanes and n < size)]
    return [piece for piece in pieces_of(extent, widths) if piece[2] < size]


def _joined(reduction: Expr, totals: Sequence[Total]) -> Expr:
    """The value of `reduction`, from its total in each slot."""
    sums = [total.local for total in totals]
    if reduction.lane is not None:
        return sums[0]
    kind = expr.REDUCTIONS[reduction.data]
    combine = functools.partial(expr.apply, kind)
    parts = []
    for lane in dict.fromkeys(local.lane for local in sums):
        part = functools.reduce(combine, [local for local in sums if local.lane is lane])
        parts.append(part if lane is None else expr.reduce_lanes(kind, part))
    return functools.reduce(combine, parts)


def _first_offset(term: Expr) -> int:
    return next((typical(expr.terms_of(load.args[0])[1]) for load in expr.loads_in(term)), 0)
