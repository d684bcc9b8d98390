"""Finds the keys by which the region of a sort orders its elements.

JAX, XLA and our own lowerings all spell an order of several keys differently. So the region is not
matched, but tried on every way in which the keys of two elements can compare.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tflower_compiler import ir

_MOST_KEYS = 6
"""So many can compare in 729 ways."""
_RELATIONS = {
    name.upper(): getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}
_LOGIC: dict[str, Callable[..., Any]] = {
    "stablehlo.and": operator.and_,
    "stablehlo.or": operator.or_,
    "stablehlo.xor": operator.xor,
    "stablehlo.not": operator.not_,
    "stablehlo.select": lambda condition, if_true, if_false: if_true if condition else if_false,
}


class Key(NamedTuple):
    value: ir.SSAValue
    """What the region computes from the first of its two elements."""
    is_total: bool
    """Whether floats are compared in IEEE's total order."""


_Signs = Mapping[Key, int]
"""For each key, the sign of the first element's less the second's."""


class _Unknown(Exception):
    """The region does more than compare keys."""


def keys_of(block: ir.Block) -> list[tuple[Key, bool]] | None:
    """The keys, if it has any, each with whether it rises. The first decides most."""
    region = _Region(block)
    try:
        precedes = region.truth(ir.terminator(block).operands[0])
    except _Unknown:
        return None
    if not 0 < len(keys := region.keys) <= _MOST_KEYS:
        return None
    table = {
        signs: bool(precedes(dict(zip(keys, signs, strict=True))))
        for signs in itertools.product((-1, 0, 1), repeat=len(keys))
    }
    order: dict[int, bool] = {}
    for _ in keys:
        tied = {signs: table[signs] for signs in table if not any(signs[n] for n in order)}
        deciding = (
            (n, rises)
            for n, rises in itertools.product(range(len(keys)), (True, False))
            if n not in order
            and all(holds == ((signs[n] < 0) == rises) for signs, holds in tied.items() if signs[n])
        )
        order.update(itertools.islice(deciding, 1))
    return [(keys[n], rises) for n, rises in order.items()] if len(order) == len(keys) else None


class _Region:
    def __init__(self, block: ir.Block) -> None:
        self.keys: list[Key] = []
        self._block = block
        self._forms: dict[tuple[ir.SSAValue, int], int] = {}
        self._numbers: dict[object, int] = {}
        self._key_of: dict[tuple[int, bool], Key] = {}

    def truth(self, value: ir.SSAValue) -> Callable[[_Signs], Any]:
        op = value.owner
        if not isinstance(op, ir.Op):
            raise _Unknown
        if op.name == "stablehlo.compare":
            return self._comparison(op)
        if (constant := op.constant) is not None:
            return lambda _: constant.item()
        if op.name not in _LOGIC:
            raise _Unknown
        operands = list(map(self.truth, op.operands))
        return lambda signs: _LOGIC[op.name](*(operand(signs) for operand in operands))

    def _comparison(self, op: ir.Op) -> Callable[[_Signs], Any]:
        relation, kind = _RELATIONS[op["comparison_direction"].value], op.get("compare_type")
        dtype = ir.type_of(op.operands[0]).dtype
        is_total = ir.is_float(dtype) and kind is not None and kind.value == "TOTALORDER"
        for sign in (1, -1) if dtype.kind != "c" else ():
            first, second = op.operands[::sign]
            if (form := self._form(first, 0)) == self._form(second, 1):
                key = self._key_of.setdefault((form, is_total), Key(first, is_total))
                self.keys += [key] * (key not in self.keys)
                return lambda signs: relation(sign * signs[key], 0)
        raise _Unknown

    def _form(self, value: ir.SSAValue, side: int) -> int:
        """A number for how `value` follows from the element on one `side`, if from no other."""
        if (value, side) not in self._forms:
            op, form = value.owner, object()
            if op is self._block:
                operand, own_side = divmod(self._block.args.index(value), 2)
                form = operand if own_side == side else form
            elif not isinstance(op, ir.Op) or (
                op.parent is not self._block and op.constant is None
            ):
                form = value
            elif not op.regions and len(op.results) == 1:
                operands = (self._form(operand, side) for operand in op.operands)
                form = (op.name, value.type, *op.attributes.items(), *operands)
            self._forms[value, side] = self._numbers.setdefault(form, len(self._numbers))
        return self._forms[value, side]
