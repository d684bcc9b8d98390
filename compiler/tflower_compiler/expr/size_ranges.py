"""Ranges and slices whose ends may be symbolic sizes, without a guard on which end clamps."""

from __future__ import annotations

from typing import NamedTuple

from tflower_compiler.expr.sizes import maximum, minimum


class Range(NamedTuple):
    """As Python's `range`, for sizes that may be symbolic. `step` is a number."""

    start: int
    length: int
    step: int = 1

    @classmethod
    def between(cls, start: int, stop: int, step: int = 1) -> Range:
        return cls(start, maximum(-((start - stop) // step), 0), step)

    @classmethod
    def of_slice(cls, size: int, begin: int | None, end: int | None, step: int = 1) -> Range:
        """`range(size)[begin:end:step]`."""
        lowest = -(step < 0)

        def place(index: int | None, default: int) -> int:
            if index is None:
                return default
            counted = index + size if index < 0 else index
            return minimum(maximum(counted, lowest), lowest + size)

        first, last = (lowest, lowest + size)[:: 1 if step > 0 else -1]
        return cls.between(place(begin, first), place(end, last), step)

    @property
    def lowest(self) -> int:
        """Its least element, if it has any."""
        return self.start if self.step > 0 else self.start + (self.length - 1) * self.step
