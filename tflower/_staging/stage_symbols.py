"""Gives symbols to the sizes that a stage reads: dimensions, and the elements of short vectors."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from tflower_compiler import ir
from tflower_compiler.expr import size_scopes, sizes

_MOST_COUNTED = 16
"""A longer vector is no shape, nor a pair of paddings for each axis of one."""


class Place(NamedTuple):
    """Where a stage reads one size."""

    source: Hashable
    part: int
    """Which of the source value's arrays, since a list or an optional may have several."""
    position: int
    is_element: bool = False


def may_be_sizes(type_: ir.Type) -> bool:
    return type_.dtype.kind == "i" and not type_.is_sized and type_.size <= _MOST_COUNTED


class Variation:
    """What the stages of one function have found out about which sizes vary."""

    def __init__(self) -> None:
        self.is_seen = False
        """Until some size has changed, stages are compiled for the sizes that they meet."""
        self.computed: dict[Hashable, set[int]] = {}
        """The source values that are computed from symbols, and in which of their elements."""
        self._first: dict[Place, int] = {}
        self._changed: set[Place] = set()

    def has_changed(self, place: Place, size: int) -> bool:
        """Whether `size` or an earlier one differs from the first at `place`."""
        if self._first.setdefault(place, size) != size:
            self._changed.add(place)
        return place in self._changed


class StageSymbols:
    """The sizes of one attempt at a general stage. 0 and -1 mean more, and stay numbers."""

    def __init__(self, variation: Variation, avoids_ones: bool) -> None:
        """A size of 1 broadcasts, so code that `avoids_ones` is compiled as if it were 2."""
        self.scope: sizes.SymbolTable = size_scopes.Scope()
        self.has_avoided_one = False
        self._variation, self._avoids_ones = variation, avoids_ones
        self._sizes: dict[Place, int] = {}

    def refine(self, refinement: sizes.Refinement) -> bool:
        """Whether that changed anything, so that another attempt may get further."""
        if sizes.symbols_of(self._sizes.values()).isdisjoint(refinement.values):
            return False
        values = size_scopes.refined(list(self._sizes.values()), refinement)
        self._sizes = dict(zip(self._sizes, values))
        self.scope = sizes.scope_of(values) or size_scopes.Scope()
        return True

    def shape(self, source: Hashable, part: int, shape: ir.Shape) -> list[int]:
        declared = ir.type_of(source).shape_if_ranked if isinstance(source, ir.SSAValue) else shape
        if source in self._variation.computed:
            declared = shape
        elif declared is None or len(declared) != len(shape):
            # Where the model does not say, the last of several axes mostly counts features.
            declared = (*[ir.UNKNOWN] * max(len(shape) - 1, 1), *shape[-1:])
        return [
            self._size(Place(source, part, axis), size, declared[axis] == ir.UNKNOWN, True)
            for axis, size in enumerate(shape)
        ]

    def elements(self, source: Hashable, part: int, array: np.ndarray) -> list[int]:
        """A 1 that the model supplies is as likely a step or an axis, so it is left as it is."""
        computed = self._variation.computed.get(source)
        is_size = computed is not None or not isinstance(source, ir.SSAValue)
        return [
            self._size(Place(source, part, n, True), x, computed is None or n in computed, is_size)
            for n, x in enumerate(array.ravel().tolist())
        ]

    def _size(self, place: Place, size: int, is_open: bool, may_grow: bool) -> int:
        if place not in self._sizes:
            is_open |= self._variation.has_changed(place, size)
            if is_open and -sizes.LARGEST <= size < -1:
                size = -self.scope.symbol(-size, low=2)
            elif is_open and 0 < size <= sizes.LARGEST:
                grows = size == 1 and may_grow and self._avoids_ones
                self.has_avoided_one |= grows
                size = self.scope.symbol(size + grows)
            self._sizes[place] = size
        return self._sizes[place]

    def carriers(self, types: Sequence[ir.Type]) -> list[ir.Type]:
        """Empty tensors whose shapes tell code the symbols that inputs of `types` do not."""
        given = {id(size) for type_ in types for size in type_.shape}
        left = [symbol.size for symbol in self.scope.symbols if id(symbol.size) not in given]
        return [ir.Type([0, size], np.int8) for size in left]
