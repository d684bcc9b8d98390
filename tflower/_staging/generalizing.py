"""Finds the most general shapes for which a function converts, with symbols for its open sizes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, TypeVar

from tflower_compiler import ir
from tflower_compiler.expr import sizes
from tflower_runtime.elements import Shapes

_Code = TypeVar("_Code")
_Place = tuple[int, int]
"""An input, and one of its axes."""

_MOST_VERSIONS = 8
"""A function whose guards keep failing goes back to code for each shape, which compiles sooner.

A judgement: sizes of 1, and an even and an odd one, in two dimensions.
"""


class Generalizer(Generic[_Code]):
    """Decides when a function gets code for many shapes, and for which.

    The first shapes that a function meets get code of their own, since most never meet others.
    """

    def __init__(
        self, declared: Sequence[ir.Type], build: Callable[[Shapes], _Code | None]
    ) -> None:
        """`build` gives None for a function that does not convert on symbols."""
        self._declared, self._build = declared, build
        self._seen: set[Shapes] = set()
        self._needed: set[_Place] = set()
        """The dimensions that some lowering has needed as numbers."""
        self._versions_left = _MOST_VERSIONS

    def candidates(self, shapes: Shapes) -> Iterator[_Code]:
        """Code that probably takes `shapes`. Ask for more only if it does not."""
        earlier, _ = set(self._seen), self._seen.add(shapes)
        # A size of 1 broadcasts, so code for any other is tried first: it mostly takes 1 too.
        larger = tuple(tuple(2 if size == 1 else size for size in shape) for shape in shapes)
        for hints in dict.fromkeys([larger, shapes]):
            if not self._versions_left or not any(self._could_share(shapes, x) for x in earlier):
                return
            code = self._general(shapes, hints, earlier)
            self._versions_left -= code is not None or hints == shapes
            if code is not None:
                yield code

    def forget(self, shapes: Shapes) -> None:
        """For shapes that the function refuses, which say nothing of how it is used."""
        self._seen.discard(shapes)

    def _is_open(self, place: _Place, size: int) -> bool:
        declared, axis = self._declared[place[0]], place[1]
        # No size equals an unknown one, and one that a call has resized is as good as unknown.
        varies = not declared.is_ranked or any(
            shapes[place[0]][axis] != declared.shape[axis] for shapes in self._seen
        )
        return varies and size > 0 and place not in self._needed

    def _could_share(self, shapes: Shapes, others: Shapes) -> bool:
        if list(map(len, shapes)) != list(map(len, others)):
            return False
        pairs = zip(_dimensions(shapes).items(), _dimensions(others).values(), strict=True)
        return all(size == other or self._is_open(at, size) for (at, size), other in pairs)

    def _general(self, shapes: Shapes, hints: Shapes, earlier: set[Shapes]) -> _Code | None:
        scope, given = sizes.Scope(), _dimensions(shapes)
        values = [
            scope.symbol(hint) if self._is_open(at, size) else size
            for (at, size), hint in zip(given.items(), _dimensions(hints).values(), strict=True)
        ]
        while sizes.any_symbolic(values):
            if any(
                not sizes.is_symbolic(x) and x != size for x, size in zip(values, given.values())
            ):
                return None
            flat = iter(values)
            try:
                return self._build(tuple(tuple(itertools.islice(flat, len(x))) for x in shapes))
            except sizes.Refinement as refinement:
                before, values = values, sizes.refined(values, refinement)
                if refinement.is_lasting:
                    changed = zip(
                        given, map(sizes.is_symbolic, before), map(sizes.is_symbolic, values)
                    )
                    self._needed.update(
                        at for at, was_open, is_open in changed if was_open > is_open
                    )
                    if not any(self._could_share(shapes, other) for other in earlier):
                        return None
        return None


def _dimensions(shapes: Shapes) -> dict[_Place, int]:
    return {(n, axis): size for n, shape in enumerate(shapes) for axis, size in enumerate(shape)}
