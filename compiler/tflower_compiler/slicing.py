"""Cuts parts out of a source model, as files of its own format that its framework runs too."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

Tensor = Hashable
"""Whatever a format tells its tensors apart by."""


@dataclass(frozen=True, eq=False)
class Node:
    """An operator of the source. Control flow, with all that is inside it, is one node."""

    name: str
    op: str
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    reads_state: bool = False
    writes_state: bool = False
    """It has to run for the sake of the nodes that read state, though none uses a result of it."""


@dataclass(frozen=True)
class Slice:
    """Some nodes, in the model's order, with the tensors that they are fed and that they return."""

    nodes: Sequence[Node]
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]


class Slicer(Protocol):
    """One function of a model, as its file has it."""

    suffix: str
    """Of the files that `write` makes."""
    whole: Slice

    def is_array(self, tensor: Tensor) -> bool:
        """Whether a model can take and return `tensor`, unlike a handle or a list."""

    def write(self, part: Slice, values: Mapping[Tensor, np.ndarray]) -> bytes:
        """A model with the inputs and outputs of `part`, in order. `values` has the inputs'."""


class Cutter:
    """Chooses slices. A layer is a node that computes an array from the model's inputs."""

    def __init__(self, slicer: Slicer) -> None:
        self._whole = whole = slicer.whole
        self._producers = {tensor: node for node in whole.nodes for tensor in node.outputs}
        used = {*whole.outputs, *(tensor for node in whole.nodes for tensor in node.inputs)}
        varying = set(whole.inputs)
        self.layers: dict[Node, list[Tensor]] = {}
        """The arrays of each layer, at which the model can be cut."""
        for node in whole.nodes:
            if not varying.isdisjoint(node.inputs):
                varying.update(node.outputs)
                if arrays := [x for x in node.outputs if x in used and slicer.is_array(x)]:
                    self.layers[node] = arrays
        self._arrays = list(self.layers.values())

    def all_layers(self) -> Slice:
        """The whole model, returning the arrays of every layer."""
        return self.between(0, [tensor for arrays in self._arrays for tensor in arrays])

    def needed_after(self, layer: int) -> list[Tensor]:
        """The arrays of the layers up to this one that the rest of the model takes or returns."""
        nodes = list(self._whole.nodes)
        later = nodes[nodes.index(list(self.layers)[layer]) + 1 :]
        needed = {*self._whole.outputs, *(tensor for node in later for tensor in node.inputs)}
        return [x for arrays in self._arrays[: layer + 1] for x in arrays if x in needed]

    def between(self, first_layer: int, outputs: Sequence[Tensor]) -> Slice:
        """What computes `outputs`, given the arrays of the layers before `first_layer`."""
        earlier = (tensor for arrays in self._arrays[:first_layer] for tensor in arrays)
        given = dict.fromkeys([*self._whole.inputs, *earlier])
        outputs = [tensor for tensor in outputs if tensor not in given]
        kept = self._with_ancestors((self._producers[tensor] for tensor in outputs), given)
        if any(node.reads_state for node in kept):
            writers = (node for node in self._whole.nodes if node.writes_state)
            kept |= self._with_ancestors(writers, given)
        used = {tensor for node in kept for tensor in node.inputs}
        used -= {tensor for node in kept for tensor in node.outputs}
        nodes = [node for node in self._whole.nodes if node in kept]
        return Slice(nodes, [tensor for tensor in given if tensor in used], outputs)

    def _with_ancestors(self, roots: Iterable[Node], given: Collection[Tensor]) -> set[Node]:
        found = set(roots)
        pending = list(found)
        while pending:
            for tensor in pending.pop().inputs:
                producer = self._producers.get(tensor)
                if producer and tensor not in given and producer not in found:
                    found.add(producer)
                    pending.append(producer)
        return found
