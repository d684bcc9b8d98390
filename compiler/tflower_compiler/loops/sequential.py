"""Writes a kernel whose data steers it, such as a sort, in the manner of ordinary code.

Counts and positions are uint32. An `Array` clamps each one, so that a kernel is proved to stay
inside its buffers whatever its algorithm does. Every loop has a bound, so that it also ends.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tflower_compiler import expr, ir
from tflower_compiler.core.kernels import Formula, input_name
from tflower_compiler.expr import FALSE, INDEX, TRUE, U32, Expr
from tflower_compiler.expr.sizes import is_at_most, minimum
from tflower_compiler.loops import elementary, statements

WORD = expr.U64
"""The elements of a routine's `out`, which is large enough to align an array of any type."""
_LINE_BYTES = 64
"""A cache line, which the arrays of two tasks should not share."""


def number(value: Expr | int) -> Expr:
    """A size or an index as a uint32."""
    return expr.cast(value, U32) if isinstance(value, Expr) else expr.const(value, U32)


def lane_numbers(lanes: int) -> Expr:
    return number(expr.lane(lanes))


def across(kind: str, vector: Expr) -> Expr:
    """Combines the lanes of what may be a scalar."""
    return vector if vector.lane is None else expr.reduce_lanes(kind, vector)


@dataclass(frozen=True)
class Array:
    """So many elements of a buffer, from `start` on. They must be at least as many as are read."""

    buffer: str
    type: expr.Scalar
    length: int
    start: Expr = expr.ZERO

    @classmethod
    def of_input(cls, position: int, type_: ir.Type) -> Array:
        return cls(input_name(position), expr.scalar_of(type_.dtype), type_.size)

    def row(self, row: Expr, length: int) -> Array:
        return replace(self, length=length, start=self.start + row * length)

    def _position(self, place: Expr | int, lanes: int) -> Expr:
        index = expr.cast(place, INDEX) if isinstance(place, Expr) else expr.const(place)
        return self.start + expr.minimum(index, self.length - lanes) + expr.lane(lanes)

    def vector(self, place: Expr | int, lanes: int) -> Expr:
        return expr.load(self.buffer, self.type, self._position(place, lanes))

    def set_vector(self, place: Expr | int, lanes: int, value: Expr | float) -> None:
        value = value if isinstance(value, Expr) else expr.const(value, self.type)
        position = self._position(place, lanes)
        statements.store(position, elementary.expander()(value), buffer=self.buffer)

    def __getitem__(self, place: Expr | int) -> Expr:
        return self.vector(place, 1)

    def __setitem__(self, place: Expr | int, value: Expr | float) -> None:
        self.set_vector(place, 1, value)


class Code:
    """Emits the statements of one kernel, and lays out its results and its work in `out`.

    An expression reads locals and arrays where a statement uses it, not where it was built.
    """

    def __init__(self) -> None:
        self.words = 0
        """The size of `out`."""
        self.results: list[Array] = []
        self.has_work = False
        self._names = itertools.count()
        self._task, self._tasks = expr.ZERO, 1

    def _reserve(self, type_: expr.Scalar, length: int) -> Array:
        start = expr.const(self.words * (WORD.size // type_.size))
        self.words += -(-length * type_.size // WORD.size)
        return Array(statements.OUTPUT, type_, length, start)

    def result(self, type_: ir.Type) -> Array:
        self.results.append(self._reserve(expr.scalar_of(type_.dtype), type_.size))
        return self.results[-1]

    def work(self, type_: expr.Scalar, length: int) -> Array:
        """An array of the task's own, which holds anything at first."""
        self.has_work = True
        spaced = length + _LINE_BYTES // type_.size
        shared = self._reserve(type_, self._tasks * spaced)
        return replace(shared.row(self._task, spaced), length=length)

    def let(self, value: Expr | int, lanes: int = 1) -> Expr:
        """A new local."""
        value = value if isinstance(value, Expr) else number(value)
        self.set(local := expr.local(f"x{next(self._names)}", value.type, lanes), value)
        return local

    def set(self, local: Expr, value: Expr | int) -> None:
        value = value if isinstance(value, Expr) else expr.const(value, local.type)
        statements.assign(local, elementary.expander()(value))

    @contextmanager
    def _region(self, name: str | None, **attributes: object) -> Iterator[None]:
        """Without a `name`, what is emitted inside is dropped."""
        builder = ir.current_builder()
        with builder.inside(block := ir.Block()):
            yield
        if name is not None:
            block.add_op(ir.make_op(statements.YIELD))
            ir.emit_many(name, [], [], attributes, [block])

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        formula = Formula(elementary.expander()(condition))
        if condition is TRUE:
            yield
        else:
            with self._region(None if condition is FALSE else statements.WHEN, condition=formula):
                yield

    @contextmanager
    def loop(
        self, most: int, count: Expr | None = None, until: Expr | None = None
    ) -> Iterator[Expr]:
        """Counts up to the lesser of `most` and `count`, and ends after a round with `until`.

        `until` may read only locals from before the loop.
        """
        variable = expr.variable(f"step{next(self._names)}", most)
        options = {} if until is None else {"until": Formula(elementary.expander()(until))}
        options |= {} if count is None else {"limit": Formula(expr.cast(count, INDEX))}
        with self.when(FALSE if is_at_most(most, 0) else TRUE if count is None else count > 0):
            if variable.is_const:
                yield variable
            else:
                with self._region(statements.FOR, variable=Formula(variable), **options):
                    yield variable

    @contextmanager
    def while_(self, condition: Expr, most: int) -> Iterator[None]:
        with self.when(condition), self.loop(most, until=~condition):
            yield

    @contextmanager
    def rows(self, count: int, most_tasks: int) -> Iterator[Expr]:
        """The whole kernel: shares out so many rows among tasks."""
        self._tasks, each = minimum(count, most_tasks), -(-count // most_tasks)
        self._task = expr.variable("task", self._tasks)
        variables = [] if self._task.is_const else [Formula(self._task)]
        with self._region(statements.TASKS, variables=variables), self.loop(each) as step:
            row = self._task * each + step
            with self.when(row < count):
                yield row
