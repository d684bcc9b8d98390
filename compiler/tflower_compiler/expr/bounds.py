"""Proves that an index stays inside its buffer wherever a condition holds."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from tflower_compiler.expr import sizes
from tflower_compiler.expr.evaluation import evaluate
from tflower_compiler.expr.indices import linear
from tflower_compiler.expr.inequalities import contradict
from tflower_compiler.expr.nodes import FALSE, Expr, const, terms_of
from tflower_compiler.expr.scalars import INDEX
from tflower_compiler.expr.size_proofs import at_hints, is_inside_at_any_size
from tflower_compiler.expr.traversal import fresh_variables, rebuild, walk

_MOST_TRIED_POINTS = 2**24
"""The longest search point by point.

So many indices take 128 MB, and it holds several such arrays.
"""
_LARGEST_INDEX = 2**62
"""An index beyond this could overflow 64 bits in a sum, so nothing is proved of it."""


def stays_inside(index: Expr, size: int, conditions: Sequence[Expr]) -> bool | None:
    """Whether `0 <= index < size` wherever all `conditions` hold, whatever tensors contain.

    None if that is too costly to decide, or was shown only for the hints of symbolic sizes.
    """
    if index.low >= 0 and index.high < sizes.bounds(size)[0]:
        return True
    parts = [part for condition in conditions for part in _conjuncts(condition)]
    if FALSE in parts:
        return True
    if _may_overflow(index):
        return None
    facts = [fact for part in parts if (fact := _at_most_zero(part)) is not None]
    if index.is_sized or sizes.is_symbolic(size):
        if is_inside_at_any_size(index, size, facts):
            return True
        # The call that is being compiled may still show a fault.
        index, *parts = map(at_hints, (index, *parts))
        is_run = all(one.extent > 0 for part in (index, *parts) for one in part.variables)
        return False if is_run and stays_inside(index, sizes.hint(size), parts) is False else None
    facts, parts = ([x for x in found if not x.is_sized] for found in (facts, parts))
    # Each of these is at most zero where the index is outside, on one side or the other.
    sides = linear([(index, 1)], 1), linear([(index, -1)], size)
    if all(side.low > 0 or _is_positive(side, facts) for side in sides):
        return True
    is_inside = _holds_at_every_point(index, size, parts)
    return None if not is_inside and any(x.is_sized for x in conditions) else is_inside


def _may_overflow(root: Expr) -> bool:
    return any(n.type is INDEX and max(-n.low, n.high) > _LARGEST_INDEX for n in walk(root))


def _conjuncts(condition: Expr) -> Iterator[Expr]:
    pending, seen = [condition], set()
    while pending:
        if (part := pending.pop()) not in seen:
            seen.add(part)
            if part.op == "and":
                pending += part.args
            else:
                yield part


def _at_most_zero(condition: Expr) -> Expr | None:
    """An index that is not positive where `condition` holds."""
    is_order = condition.op in ("lt", "le") and condition.args[0].type is INDEX
    if not is_order or _may_overflow(condition):
        return None
    left, right = condition.args
    return linear([(left, 1), (right, -1)], int(condition.op == "lt"))


def _is_positive(index: Expr, facts: Sequence[Expr]) -> bool:
    """Adding a multiple of a fact can only lower `index`. That is quick, and mostly enough."""
    lower = index
    for fact in facts:
        terms, _ = terms_of(lower)
        multiples = {-terms.get(atom, 0) // factor for atom, factor in terms_of(fact)[0].items()}
        candidates = [linear([(lower, 1), (fact, count)]) for count in multiples if count > 0]
        lower = max([lower, *candidates], key=lambda candidate: candidate.low)
    return lower.low > 0 or contradict([index, *facts])


def _holds_at_every_point(index: Expr, size: int, conditions: Sequence[Expr]) -> bool | None:
    """Tries each value of the variables that matter. What is read from memory may be anything."""
    unknowns = _Unknowns()
    index = unknowns.without_reads(index)
    known = [unknowns.without_reads(condition) for condition in conditions]
    terms, offset = terms_of(index)
    tied = {v for atom in terms if atom.args for v in atom.variables}
    related = [part for part in known if not part.variables.isdisjoint(index.variables)]
    tied.update(*(part.variables for part in related))
    # A variable that nothing else depends on only widens the range.
    free = linear((atom, factor) for atom, factor in terms.items() if atom.variables - tied)
    rest = linear(((a, factor) for a, factor in terms.items() if a.variables <= tied), offset)
    if math.prod(one.extent for one in tied) > _MOST_TRIED_POINTS:
        return None
    positions, *holds = evaluate([rest, *related], list(tied), {})
    is_outside = (positions < -free.low) | (positions >= size - free.high)
    for mask in holds:
        is_outside = is_outside & mask
    return not is_outside.any()


class _Unknowns:
    """Puts a variable in the place of each index or truth value that depends on memory."""

    def __init__(self) -> None:
        self._done: dict[Expr, Expr | None] = {}

    def without_reads(self, root: Expr) -> Expr:
        for node in walk(root):
            if node not in self._done:
                self._done[node] = self._replacement(node)
        result = self._done[root]
        assert result is not None
        return result

    def _replacement(self, node: Expr) -> Expr | None:
        args = [arg for arg in map(self._done.__getitem__, node.args) if arg is not None]
        if node.op not in ("load", "local", "reduce") and len(args) == len(node.args):
            return rebuild(node, args)
        if node.type is not INDEX and node.type.kind != "bool":
            return None
        [unknown] = fresh_variables([min(node.high - node.low + 1, _LARGEST_INDEX)])
        return unknown + const(node.low) if node.type is INDEX else unknown.ne(0)
