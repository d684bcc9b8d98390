"""Weights that stand for one weight of each of several equal layers.

Passes derive others from them as from any weight. Taking one layer's member repeats those steps
on that layer's own constants, and gives what the passes would have made of them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tflower_compiler import ir
from tflower_compiler.core.tensors import reinterpret
from tflower_compiler.ir import weights
from tflower_compiler.ir.weights import Derived, Weight
from tflower_runtime.thread_pool import on_all_cores

Literal = np.ndarray | Weight


class LayersDiffer(Exception):
    """A pass would treat one of the layers differently, so each must be compiled for itself."""


@dataclass(frozen=True, eq=False)
class Series(Derived):
    """The `make` of a weight whose `inputs` are its members, for that `part` of a function."""

    part: int

    def __call__(self) -> np.ndarray:
        raise LayersDiffer


def series_weight(arrays: Sequence[np.ndarray], part: int) -> Weight | None:
    """The weight that stands for `arrays`, which have one type. None if they are all equal."""
    is_weight = weights.is_weight(arrays[0])
    return _series_of(on_all_cores(Weight.of, arrays) if is_weight else arrays, part)


def _series_of(members: Sequence[Literal], part: int) -> Weight | None:
    first = members[0]
    if len({one.name if isinstance(one, Weight) else one.tobytes() for one in members}) == 1:
        return None
    type_ = first.type if isinstance(first, Weight) else ir.Type.of(first)
    return Weight.derived(type_, Series(f"part {part}", tuple(members), part))


def series_in(value: Literal | None) -> Series | None:
    """One that `value` is made from, if it differs between layers."""
    if not isinstance(value, Weight) or not isinstance(make := value.make, Derived):
        return None
    if isinstance(make, Series):
        return make
    return next(filter(None, map(series_in, make.inputs)), None)


def settled(weight: Weight) -> Literal:
    """`weight`, but computed now for each layer if its members come from small constants alone.

    That is what folding does in a single layer, and the results may turn out to be equal.
    """
    make = weight.make
    if not isinstance(make, Derived) or (series := series_in(weight)) is None:
        return weight
    if any(isinstance(member(item, 0), Weight) for item in make.inputs):
        return weight
    arrays = [weights.contents_of(member(weight, layer)) for layer in range(len(series.inputs))]
    return _series_of(arrays, series.part) or arrays[0]


def member(value: Literal, layer: int) -> Literal:
    """What `value` is in one layer."""
    if not isinstance(value, Weight) or not isinstance(make := value.make, Derived):
        return value
    if not isinstance(make, Series):
        inputs = tuple(member(item, layer) for item in make.inputs)
        is_same = all(new is old for new, old in zip(inputs, make.inputs, strict=True))
        return value if is_same else Weight.derived(value.type, replace(make, inputs=inputs))
    own = make.inputs[layer]
    if isinstance(own, Weight):
        return replace(own, type=value.type)
    return reinterpret(own, value.type)
