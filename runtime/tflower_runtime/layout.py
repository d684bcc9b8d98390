"""What code for many sizes needs to know of one call: whether it fits, and how large all is."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:  # The Vulkan worker does without NumPy.
    from tflower_runtime.elements import Shapes

OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "mul": operator.mul,
    "max": max,
    "floordiv": lambda left, right: left // max(right, 1),
}


class Fit(NamedTuple):
    table: list[int]
    """The value of each symbol, and then the offset of each buffer in the arena."""
    results: list[tuple[int, ...]]
    arena_bytes: int


@dataclass(frozen=True)
class Layout:
    """A calculation on whole numbers, each of which has a place in one list.

    The list starts with the inputs' dimensions and the `constants`. Each step adds to it one of
    `OPERATIONS` of two earlier numbers. All fields after `steps` hold places in the list.
    """

    ranks: Sequence[int]
    constants: Sequence[int]
    steps: Sequence[tuple[str, int, int]]
    conditions: Sequence[int]
    """The code is valid only if none of these is negative."""
    table: Sequence[int]
    results: Sequence[Sequence[int]]
    arena_bytes: int
    capacities: Sequence[int] = ()
    """For code that counts: the entry of the table for each of the first constants.

    Each is an amount of memory. Code that needs more writes that there, and fails as a wrong guess.
    """
    counted: Sequence[tuple[int, Sequence[int]]] = ()
    """Each result that is only a flat buffer here, and the entries that its shape is written to."""

    def grown(self, table: Sequence[int]) -> Layout | None:
        """With room for what a failed call has asked for in its `table`, if it has."""
        needs = [int(table[entry]) for entry in self.capacities]
        # Doubling bounds the time of all reruns for a value that grows step by step.
        wanted = [old if need <= old else 2 * need for need, old in zip(needs, self.constants)]
        constants = [*wanted, *self.constants[len(wanted) :]]
        return None if constants == [*self.constants] else replace(self, constants=constants)

    def fit(self, shapes: Shapes) -> Fit | None:
        """None if the code is not for inputs of these shapes."""
        if list(map(len, shapes)) != list(self.ranks):
            return None
        at = self.numbers([size for shape in shapes for size in shape], OPERATIONS).__getitem__
        if min(map(at, self.conditions), default=0) < 0:
            return None
        results = [tuple(map(at, result)) for result in self.results]
        return Fit(list(map(at, self.table)), results, at(self.arena_bytes))

    def numbers(
        self, dimensions: Sequence[Any], operations: Mapping[str, Callable[[Any, Any], Any]]
    ) -> list[Any]:
        """The whole list. With other `operations` it may hold arrays, bounds or instructions."""
        numbers = [*dimensions, *self.constants]
        for name, left, right in self.steps:
            numbers.append(operations[name](numbers[left], numbers[right]))
        return numbers

    def verify(self) -> None:
        """For one that a file describes: raises ValueError unless it can be calculated."""
        if not all(type(number) is int for number in (*self.ranks, *self.constants)):
            raise ValueError("a layout has a number that is not whole")
        count = sum(self.ranks) + len(self.constants)

        def require(places: Sequence[int]) -> None:
            if not all(type(place) is int and 0 <= place < count for place in places):
                raise ValueError("a layout uses a number that it has not calculated")

        for name, *operands in self.steps:
            if name not in OPERATIONS or len(operands) != 2:
                raise ValueError(f"a layout has the unknown step {name!r}")
            require(operands)
            count += 1
        for places in self.conditions, self.table, *self.results, [self.arena_bytes]:
            require(places)
        count = len(self.table)
        for places in self.capacities, *(entries for _, entries in self.counted):
            require(places)


def with_sizes(message: str, table: Any = ()) -> str:
    """A check's message, with the values in a call's `table` for the names of the symbols."""
    values = {f"${number}": str(value) for number, value in enumerate(table)}
    return re.sub(r"\$\d+", lambda name: values.get(name[0], name[0]), message)
