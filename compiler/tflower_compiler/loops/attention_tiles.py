"""The arrays in the tile of an attention's task, and the small kernels that fill them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from tflower_compiler import expr
from tflower_compiler.core.kernels import Kernel, domain_of
from tflower_compiler.expr import F32, Expr
from tflower_compiler.loops import elementary, statements
from tflower_compiler.loops.accumulators import Accumulators
from tflower_compiler.loops.attention_plans import Plan
from tflower_compiler.loops.nests import build_loops
from tflower_compiler.loops.schedule import SQUARE, STEP, Schedule, counters
from tflower_compiler.loops.vector_reductions import VectorReductions, contiguous_variable

_LINE_BYTES = 64
"""The cache line of the processors that we schedule for, which is as long as the widest vector."""

Element = Callable[[Expr, Expr], Expr]


@dataclass(frozen=True)
class Array:
    """A part of the tile, which has `length` entries for each row."""

    start: int
    type: expr.Scalar
    length: int
    plan: Plan

    def position(self, entry: Expr, row: Expr) -> Expr:
        if self.plan.is_tall:
            return entry * self.plan.height + row + self.start
        return row * self.length + entry + self.start

    def __call__(self, entry: Expr, row: Expr) -> Expr:
        return expr.load(statements.TILE, self.type, self.position(entry, row))


class Block(NamedTuple):
    """Some keys or values, by their number and their entry."""

    element: Element
    extents: tuple[int, int]

    def lines(self, iteration: Expr, count: int) -> tuple[Expr, ...]:
        """A load from each cache line that falls to one of `count` iterations."""
        axes = expr.fresh_variables(self.extents)
        for load in expr.loads_in(self.element(*axes)):
            strides = {axis: expr.stride_along(load.args[0], axis) for axis in axes}
            outer, inner = sorted(axes, key=lambda axis: strides[axis] == 1)
            if strides[inner] == 1 and strides[outer]:
                break
        else:
            return ()
        line = _LINE_BYTES // load.type.size
        # A run that does not start on a line, as in NumPy's arrays, ends on one more.
        run = -(-inner.extent // line) + (strides[outer] != inner.extent)
        each = -(-outer.extent * run // count)

        def asked(number: Expr) -> Expr:
            place = {outer: number // run, inner: expr.minimum(number % run * line, inner.high)}
            return expr.load(load.data, load.type, expr.substitute(load.args[0], place))

        return tuple(asked(iteration * each + n) for n in range(each))


class Tile:
    """Emits kernels whose elements are functions of an entry and a row."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._accumulators, self._bytes = plan, Accumulators(), 0

    def reserve(self, count: int, type_: expr.Scalar) -> int:
        start = self._bytes
        self._bytes += -(-count * type_.size // _LINE_BYTES) * _LINE_BYTES
        return start // type_.size

    def array(self, length: int, type_: expr.Scalar = F32) -> Array:
        return Array(self.reserve(length * self._plan.height, type_), type_, length, self._plan)

    def scalar(self, name: str, value: Expr) -> Expr:
        """A local that holds `value`, which may have reductions."""
        reductions = VectorReductions(Schedule((), lanes=self._plan.lanes), self._accumulators)
        local = expr.local(name, value.type)
        statements.assign(local, *reductions.build([elementary.expander()(value)]))
        return local

    def clear(self, array: Array, number: float) -> None:
        dense = Kernel.dense([array.length * self._plan.height], expr.const(number, array.type))
        kernel = replace(dense, position=dense.position + array.start)
        self._run(kernel, self._vectors(SQUARE * self._plan.lanes))

    def fill(self, array: Array, element: Element, count: int | None = None) -> None:
        """Sets the first `count` entries of each row, or all."""
        plan = self._plan
        if not plan.is_tall:
            tiles = plan.height, plan.lanes
        else:
            tiles = (SQUARE, plan.lanes) if array.length > 1 else (1, plan.height)
        self._run(self._kernel(array, element, count or array.length), self._vectors(*tiles))

    def multiply(self, array: Array, element: Element, count: int, ahead: Block) -> None:
        """As `fill`, for an element with a contraction.

        With few rows memory is the limit, so the loops ask for the block that is `ahead`.
        """
        plan, kernel = self._plan, self._kernel(array, element, count)
        if plan.is_tall:
            self._run(kernel, self._vectors(plan.sums, plan.height))
            return
        products = expr.reductions_in(kernel.value)
        length = products[0].args[1].extent if products else 1
        if products and contiguous_variable(products[0]) is not None:
            schedule = Schedule((plan.height, plan.sums), lanes=plan.lanes)
            steps = length // plan.lanes
        else:
            schedule = self._vectors(plan.height, plan.sums * plan.lanes)
            schedule, steps = replace(schedule, unrolled=(SQUARE,)), length // SQUARE
        # A narrower tile at the end would have no counter.
        if steps and count % min(schedule.tiles[1], count) == 0:
            counter = counters(kernel.extents, schedule.tiles)[1]
            loads = ahead.lines(counter * steps + STEP, counter.extent * steps)
            schedule = replace(schedule, prefetches=loads)
        self._run(kernel, schedule)

    def operand(self, block: Block) -> Element:
        """A tall tile takes keys and values one by one, so any conversion comes first, in vectors.

        What is converted lies behind the arrays, until the next call.
        """
        dense = Kernel.dense(block.extents, block.element(*domain_of(block.extents)))
        if not self._plan.is_tall or (
            dense.value.op == "load" and dense.value.args[1] is expr.TRUE
        ):
            return block.element
        start = self._bytes // F32.size
        self.store(replace(dense, position=dense.position + start), statements.TILE)
        return lambda *at: expr.load(statements.TILE, F32, expr.flatten(at, block.extents) + start)

    def store(self, kernel: Kernel, buffer: str = statements.OUTPUT) -> None:
        """Runs a kernel of two axes, which may transpose."""
        first = kernel.domain[0]
        if first.extent >= self._plan.lanes and expr.stride_along(kernel.position, first) == 1:
            kernel = kernel.regrouped([[1], [0]])
        self._run(kernel, self._vectors(SQUARE, self._plan.lanes), buffer)

    def _kernel(self, array: Array, element: Element, count: int) -> Kernel:
        """Its last axis is the one that is contiguous in the tile."""
        order = 1 if self._plan.is_tall else -1
        extents = (count, self._plan.height)[::order]
        at = domain_of(extents)[::order]
        return Kernel(extents, element(*at), array.position(*at))

    def _vectors(self, *tiles: int) -> Schedule:
        return Schedule(tiles, vector_axis=len(tiles) - 1, lanes=self._plan.lanes)

    def _run(self, kernel: Kernel, schedule: Schedule, buffer: str = statements.TILE) -> None:
        build_loops(kernel.rewritten(elementary.expander()), schedule, self._accumulators, buffer)
