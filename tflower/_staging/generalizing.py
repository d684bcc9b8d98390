"""Finds the most general shapes for which a function converts, with symbols for its open sizes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from tflower_compiler import ir
from tflower_compiler.expr import size_scopes, sizes
from tflower_runtime.elements import Shapes

_Code = TypeVar("_Code")
_Size = TypeVar("_Size")

Place = tuple[int, int]
"""An input, and one of its axes."""

_MOST_VERSIONS = 8
"""A function whose guards keep failing goes back to code for each shape, which compiles sooner.

A judgement: sizes of 1, and an even and an odd one, in two dimensions.
"""
_MOST_MISSES = 4
"""So does one whose attempts keep ending without code. A judgement: few do so by chance."""
_MOST_REMEMBERED = 32
"""How many earlier shapes a new one is compared with. A judgement: mostly the last one will do."""


@dataclass(frozen=True)
class Attempt(Generic[_Code]):
    """How converting on symbols ended."""

    shapes: Shapes
    """As they were refined. Their scope has the guards that led to this end."""
    code: _Code | None = None
    has_failed: bool = False
    """Otherwise it lacks code only because no symbol was left, or it was told to stop."""


def attempt(
    shapes: Shapes,
    build: Callable[[Shapes], _Code | None],
    may_pin: Callable[[dict[Place, int], bool], bool],
) -> Attempt[_Code]:
    """Builds code for symbolic `shapes`, and again with fewer symbols as often as it asks for that.

    `may_pin` says whether to go on with numbers in these places, and is told if that need lasts.
    """
    while symbols := sizes.symbols_of((before := dimensions(shapes)).values()):
        try:
            code = build(shapes)
            return Attempt(shapes, code, has_failed=code is None)
        except sizes.Refinement as refinement:
            if symbols.isdisjoint(refinement.values):
                return Attempt(shapes, has_failed=True)
            shapes = with_dimensions(shapes, size_scopes.refined([*before.values()], refinement))
            pinned = {
                place: size
                for place, size in dimensions(shapes).items()
                if sizes.is_symbolic(before[place]) and not sizes.is_symbolic(size)
            }
            if pinned and not may_pin(pinned, refinement.is_lasting):
                break
    return Attempt(shapes)


@dataclass(frozen=True)
class _Experience:
    """What the calls so far have taught. Its size has a bound."""

    shapes: tuple[Shapes, ...] = ()
    """The latest that needed code."""
    needed: frozenset[Place] = frozenset()
    """The dimensions that some lowering has needed as numbers."""
    versions: int = 0
    misses: int = 0


class Generalizer(Generic[_Code]):
    """Decides when a call's function gets code for many shapes, and for which.

    The first shapes that a function meets get code of their own, since most never meet others.
    Use it under the compiler's lock.
    """

    def __init__(
        self,
        declared: Sequence[ir.Type],
        build: Callable[[Shapes], _Code | None],
        is_served: Callable[[Shapes], bool] = lambda shapes: False,
    ) -> None:
        """`build` gives None for a function that does not convert on symbols.

        `is_served` says whether general code takes some shapes already.
        """
        self._declared, self._build, self._is_served = declared, build, is_served
        self._known = self._before = _Experience()
        self.skips_fixed = False
        """For a function that has symbols anyway, so that code for one shape would be no faster."""

    def note(self, shapes: Shapes) -> None:
        """For shapes that have code from elsewhere, so that the next ones are not the first."""
        self._before, others = self._known, (x for x in self._known.shapes if x != shapes)
        self._known = replace(self._known, shapes=(shapes, *others)[:_MOST_REMEMBERED])

    def forget(self, shapes: Shapes) -> None:
        """For the latest shapes, if they do not fit the function. They then count for nothing."""
        if self._known.shapes[:1] == (shapes,):
            self._known = replace(self._before, versions=self._known.versions)

    def candidates(self, shapes: Shapes) -> Iterator[_Code]:
        """Code that probably takes `shapes`. Ask for more only if it does not."""
        self.note(shapes)
        # A size of 1 broadcasts, so code for any other is tried first: it mostly takes 1 too.
        given = dimensions(shapes).items()
        larger = with_dimensions(shapes, (n + (n == 1 and self._is_open(at, n)) for at, n in given))
        for hints in dict.fromkeys([larger, shapes]):
            if not self._is_promising(shapes):
                return
            if self._is_served(hints):
                continue
            ended = self._attempt(shapes, hints)
            if ended.code is not None:
                self._known = replace(self._known, versions=self._known.versions + 1)
                yield ended.code
            elif hints == shapes:
                is_final = ended.has_failed and not self._known.versions and not _is_empty(shapes)
                misses = _MOST_MISSES if is_final else self._known.misses + 1
                self._known = replace(self._known, misses=misses)

    def _attempt(self, shapes: Shapes, hints: Shapes) -> Attempt[_Code]:
        scope, given = size_scopes.Scope(), dimensions(shapes)

        def may_pin(pinned: dict[Place, int], is_lasting: bool) -> bool:
            # What an empty tensor's lowering needs says nothing of the others.
            if is_lasting and not _is_empty(shapes):
                self._known = replace(self._known, needed=self._known.needed | {*pinned})
            return pinned.items() <= given.items() and self._is_promising(shapes)

        hinted = dimensions(hints).items()
        values = [scope.symbol(n) if self._is_open(at, n) else given[at] for at, n in hinted]
        return attempt(with_dimensions(shapes, values), self._build, may_pin)

    def _is_promising(self, shapes: Shapes) -> bool:
        known = self._known
        if known.versions >= _MOST_VERSIONS or known.misses >= _MOST_MISSES:
            return False
        return self.skips_fixed or any(self._could_share(shapes, x) for x in known.shapes[1:])

    def _could_share(self, shapes: Shapes, others: Shapes) -> bool:
        if list(map(len, shapes)) != list(map(len, others)):
            return False
        pairs = zip(dimensions(shapes).items(), dimensions(others).values(), strict=True)
        return all(size == other or self._is_open(at, size) for (at, size), other in pairs)

    def _is_open(self, place: Place, size: int) -> bool:
        (number, axis), declared = place, self._declared[place[0]]
        # No size equals an unknown one, and one that a call has resized is as good as unknown.
        varies = not declared.is_ranked or any(
            shapes[number][axis] != declared.shape[axis] for shapes in self._known.shapes
        )
        return varies and size > 0 and place not in self._known.needed


def _is_empty(shapes: Shapes) -> bool:
    return any(0 in shape for shape in shapes)


def dimensions(shapes: Sequence[Sequence[_Size]]) -> dict[Place, _Size]:
    return {(n, axis): size for n, shape in enumerate(shapes) for axis, size in enumerate(shape)}


def with_dimensions(shapes: Sequence[Sequence[object]], values: Iterable[int]) -> Shapes:
    """`values` in the ranks of `shapes`."""
    flat = iter(values)
    return tuple(tuple(itertools.islice(flat, len(shape))) for shape in shapes)
