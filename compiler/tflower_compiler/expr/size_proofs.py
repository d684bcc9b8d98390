"""Proves that an index stays inside its buffer for every value of the symbolic sizes."""

from __future__ import annotations

from collections.abc import Sequence

from tflower_compiler.expr import sizes
from tflower_compiler.expr.indices import linear, split
from tflower_compiler.expr.nodes import Expr, terms_of, variable
from tflower_compiler.expr.size_bounds import span
from tflower_compiler.expr.traversal import rebuild, rewriter, walk

_MOST_TRIES = 64
"""How many sums of facts a proof tries, since they can be ordered in factorially many ways.

A judgement: it allows every choice among six facts.
"""


def is_inside_at_any_size(index: Expr, size: int, facts: Sequence[Expr]) -> bool:
    """Whether `0 <= index < size` wherever no fact is positive. False if that was not shown."""
    narrowed = _narrowed_atoms(facts)
    # A variable loses nothing by it, where any other atom loses its ties to the rest of the index.
    variables = {atom: new for atom, new in narrowed.items() if atom.op == "var"}
    for changes in [variables, narrowed][: 1 + (len(variables) < len(narrowed))]:
        narrow = rewriter(changes.get)
        if _is_inside(narrow(index), size, list(map(narrow, facts))):
            return True
    return False


def _narrowed_atoms(facts: Sequence[Expr]) -> dict[Expr, Expr]:
    """For an atom that facts bound alone, a variable with just that range.

    Those facts then also reach into quotients, minima and maxima of the atom.
    """
    spans: dict[Expr, tuple[int, int]] = {}
    for terms, constant in map(terms_of, facts):
        if len(terms) == 1:
            [(atom, factor)] = terms.items()
            low, high = spans.get(atom) or span(atom)
            if factor == 1:
                spans[atom] = low, sizes.minimum(high, -constant)
            elif factor == -1 and atom.op != "var":
                spans[atom] = sizes.maximum(low, constant), high
    return {
        atom: linear([(variable(f"narrowed{number}", high - low + 1), 1)], low)
        for number, (atom, (low, high)) in enumerate(spans.items())
        if not sizes.is_at_most(high + 1, low)
    }


def _is_inside(index: Expr, size: int, facts: Sequence[Expr]) -> bool:
    """As a whole, or else digit by digit, which loses less where a size has been rounded."""
    if all(_is_never_negative(side, facts) for side in (index, linear([(index, -1)], size - 1))):
        return True
    strides = sorted(terms_of(index)[0].values(), key=sizes.hint, reverse=True)
    for stride in strides:
        count = sizes.exact_quotient(size, stride) if sizes.hint(stride) > 1 else None
        if count is not None:
            upper, lower = split(index, stride)
            return any(
                _is_inside(linear([(lower, 1)], carry * stride), stride, facts)
                and _is_inside(linear([(upper, 1)], -carry), count, facts)
                for carry in (0, -1, 1)
            )
    return False


def _is_never_negative(index: Expr, facts: Sequence[Expr], tried: set[Expr] | None = None) -> bool:
    """Each fact, of which a multiple can only lower `index`, may take the place of one term."""
    tried = set() if tried is None else tried
    if index in tried or len(tried) >= _MOST_TRIES:
        return False
    tried.add(index)
    least = span(index)[0]
    if sizes.is_at_most(0, least):
        return True
    # That a fact can hold at all says something of the sizes.
    for margin in filter(sizes.is_symbolic, (-span(fact)[0] for fact in facts)):
        times, rest = sizes.divided(least, margin)
        if sizes.is_at_most(1, times) and sizes.is_at_most(0, rest):
            return True
    for number, fact in enumerate(facts):
        terms, known = terms_of(index)[0], terms_of(fact)[0]
        shared = (sizes.exact_quotient(-terms[a], n) for a, n in known.items() if a in terms)
        count = next((n for n in shared if n is not None and sizes.is_at_most(1, n)), None)
        if count is not None:
            others = [*facts[:number], *facts[number + 1 :]]
            if _is_never_negative(linear([(index, 1), (fact, count)]), others, tried):
                return True
    return False


def at_hints(root: Expr) -> Expr:
    """`root` in the call that is being compiled."""
    done: dict[Expr, Expr] = {}
    for part in (part for part in walk(root) if part.is_sized):
        args = [done.get(arg, arg) for arg in part.args]
        if part.op == "var":
            done[part] = variable(part.data[0], sizes.hint(part.extent))
        elif part.op == "affine":
            *factors, constant = map(sizes.hint, part.data)
            done[part] = linear(zip(args, factors, strict=True), constant)
        elif part.op in ("floordiv", "mod"):
            divisor = max(sizes.hint(part.data), 1)
            done[part] = args[0] // divisor if part.op == "floordiv" else args[0] % divisor
        else:
            done[part] = rebuild(part, args)
    return done.get(root, root)
