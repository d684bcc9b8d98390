"""Cuts a pure function into layers, and finds those that differ only in constants and arguments.

A layer ends where one value alone passes on that fusion would leave in memory, so that nothing is
lost by a cut: one that is read both before and after a weight, as a residual is, or one that a
product with a weight reads. A transformer has two layers of this kind in each of its own, and those
that are equal need not be neighbours.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from tflower_compiler import ir
from tflower_compiler.core.lowering import CHECK
from tflower_compiler.expr.sizes import typical

_SHARED_SPAN = 0.25
"""A value that lives through more than this share of the ops, as a mask does, serves all layers.

A residual lives for one layer, so this asks for four layers, below which little could be saved.
"""
_LAST_LAYERS_APART = 2
"""So many layers at the end equal no other, since a head that reads one token shrinks them.

That reaches back to the last attention, which reads all of its input.
"""


@dataclass(frozen=True, eq=False)
class Layer:
    """`ops` has no constants. Layers of one `kind` have ops that correspond by position."""

    ops: list[ir.Op]
    residual: ir.SSAValue | None
    """What it takes from the layer before."""
    kind: int


def layers_of(block: ir.Block) -> list[Layer]:
    """In an order that they can run in."""
    return _Search(block).layers()


def values_read(op: ir.Op) -> Sequence[ir.SSAValue]:
    return [*op.inputs, *ir.captured_by(op)] if op.regions else op.inputs


class _Search:
    def __init__(self, block: ir.Block) -> None:
        ops = ir.body_ops(block)
        self._constants: dict[ir.SSAValue, ir.Op] = {
            op.results[0]: op for op in ops if op.constant is not None
        }
        ops = [op for op in ops if op.constant is None]
        owners: dict[ir.SSAValue, ir.Op] = {result: op for op in ops for result in op.results}
        self._order = _layer_by_layer(
            {op: [owners[x] for x in values_read(op) if x in owners] for op in ops}
        )
        self._users: dict[ir.SSAValue, list[int]] = {x: [] for x in owners}
        for position, op in enumerate(self._order):
            for value in {*values_read(op)} & owners.keys():
                self._users[value].append(position)
        self._returned = set(ir.terminator(block).operands)
        self._kinds: dict[Hashable, int] = {}
        self._constant_kinds = {
            value: self._number(_constant_kind(op)) for value, op in self._constants.items()
        }

    def layers(self) -> list[Layer]:
        cuts = [(0, None), *self._cuts(), (len(self._order), None)]
        layers = []
        for number, ((start, taken), (stop, given)) in enumerate(itertools.pairwise(cuts)):
            ops = self._order[start:stop]
            results = (x for op in ops for x in op.results if x is not given)
            is_apart = not 0 < number < len(cuts) - 1 - _LAST_LAYERS_APART or any(
                max(self._users[x], default=0) >= stop for x in results
            )
            kind = self._number(object() if is_apart else self._structure(ops, taken, given))
            layers.append(Layer(ops, taken, kind))
        return layers

    def _number(self, kind: Hashable) -> int:
        return self._kinds.setdefault(kind, len(self._kinds))

    def _cuts(self) -> Iterator[tuple[int, ir.SSAValue]]:
        """The position at which each layer but the first starts, and its residual."""
        weights = {x for x, op in self._constants.items() if ir.weights.is_weight(op.constant)}
        fixed, products = set(self._constants), []
        for op in self._order:
            read = weights.intersection(op.inputs)
            if is_fixed := fixed.issuperset(values_read(op)):
                fixed.update(op.results)
                weights.update(op.results if read else ())
            products.append(not is_fixed and any(map(_is_matrix, read)))
        products_so_far = list(itertools.accumulate(products))
        longest = _SHARED_SPAN * len(self._order)
        live: dict[ir.SSAValue, int] = {}
        for position, op in enumerate(self._order):
            for value in values_read(op):
                if live.get(value) == position:
                    del live[value]
            for value in op.results:
                if (users := self._users[value]) and users[-1] - position <= longest:
                    live[value] = users[-1]
            if len(live) == len(op.results) == 1 and (value := op.results[0]) in live:
                meets_weight = products_so_far[live[value]] > products_so_far[position]
                if meets_weight and value not in fixed:
                    yield position + 1, value

    def _structure(
        self, ops: Sequence[ir.Op], taken: ir.SSAValue | None, given: ir.SSAValue | None
    ) -> Hashable:
        """All that equal layers agree in. Values that they share stand for themselves."""
        names: dict[ir.SSAValue | None, Hashable] = {taken: "residual"}
        parts: list[Hashable] = [taken and ir.type_of(taken).data]
        for op in ops:
            parts += [op.name, *_attributes(op), *map(ir.structure_of, op.blocks)]
            for value in op.inputs:
                if value in names:
                    parts.append(names[value])
                elif value in self._users:
                    parts.append(value)
                else:
                    parts.append((self._constant_kinds.get(value), ir.type_of(value).data))
            for value in op.results:
                names[value] = len(names)
                parts.append((ir.type_of(value).data, value is given, value in self._returned))
        return tuple(parts)


def _attributes(op: ir.Op) -> Iterable[Hashable]:
    if op.name == CHECK:
        return str(op["message"]).removeprefix(op.node), bool(op.get("is_guess"))
    return op.attributes.items()


def _is_matrix(value: ir.SSAValue) -> bool:
    return sum(typical(size) > 1 for size in ir.type_of(value).shape_if_ranked or ()) > 1


def _constant_kind(op: ir.Op) -> Hashable:
    """Layers may differ in weights and in floats. Lowerings read the values of other constants."""
    array, [type_] = op.constant, op.types
    assert array is not None
    if ir.is_splat(array):
        return op.name, "splat" if ir.is_float(array.dtype) else array.flat[:1].tobytes()
    if ir.weights.is_weight(array) or (ir.is_float(array.dtype) and not ir.weights.is_large(type_)):
        return op.name
    return op.name, *op.attributes.values()


def _layer_by_layer(producers: dict[ir.Op, list[ir.Op]]) -> list[ir.Op]:
    """The ops in an order that follows from the graph, whichever order a converter wrote them in.

    Along the longest path, each op comes after just what it needs. The ops that this path does
    not need, such as checks, follow the last op of it that they read, or else precede their reader.
    """
    depths: dict[ir.Op, int] = {}
    for op, earlier in producers.items():
        depths[op] = 1 + max(map(depths.__getitem__, earlier), default=0)
    anchors: dict[ir.Op, int] = {}
    for number, root in enumerate(sorted(producers, key=depths.__getitem__, reverse=True)):
        pending = [] if root in anchors else [(root, False)]
        while pending:
            op, is_ready = pending.pop()
            if is_ready:
                latest = max(map(anchors.__getitem__, producers[op]), default=-1)
                anchors[op] = latest if number else len(anchors)
            elif op not in anchors:
                deepest_last = sorted(producers[op], key=depths.__getitem__)
                pending += [(op, True), *((earlier, False) for earlier in deepest_last)]
    places: dict[ir.Op, int] = {}
    for op in reversed(anchors):
        place = places.setdefault(op, anchors[op])
        for loose in (producer for producer in producers[op] if anchors[producer] < 0):
            places[loose] = min(places.get(loose, place), place)
    return sorted(anchors, key=places.__getitem__)
