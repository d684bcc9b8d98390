"""The symbols of a function: what can be proved of its sizes, and what its code assumes of them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from tflower_compiler.expr.sizes import (
    LARGEST,
    Atom,
    Derived,
    Refinement,
    Size,
    Symbol,
    SymbolTable,
    bounds,
    content,
    descending,
    divided,
    evaluate,
    exact_quotient,
    hint,
    is_always_zero,
    is_at_most,
    is_symbolic,
    same,
    symbols_of,
    terms_of,
)


class Scope(SymbolTable):
    """The symbols of one function, and all that its code assumes of them."""

    def __init__(self) -> None:
        super().__init__()
        self._proofs: dict[Size, bool] = {}

    def proves(self, size: Size) -> bool:
        if size not in self._proofs:
            self._proofs[size] = False
            self._proofs[size] = size in self.guards or (size.hint >= 0 and _prove(size))
        return self._proofs[size]

    def assume(self, size: int) -> None:
        if is_symbolic(size) and not (self.proves(size) or self._narrow(size)):
            self.guards[size] = None
            self._forget_failures()

    def assume_nonzero(self, size: Size) -> None:
        self.differences.append(size)
        positive = size if size.hint > 0 else -size
        self.assume(positive - 1 if is_at_most(0, positive) else size * size - 1)

    def is_zero(self, size: int) -> bool:
        if not is_symbolic(size):
            return size == 0
        if size.hint == 0:
            if is_always_zero(size):
                return True
            raise Refinement(_making_zero(size))
        if size.terms.get((), 0) % content(size - size.terms.get((), 0)) == 0:
            self.assume_nonzero(size)
        return False

    def _forget_failures(self) -> None:
        self._proofs = {size: True for size, is_proved in self._proofs.items() if is_proved}
        self.results = {}

    def _narrow(self, size: Size) -> bool:
        """A range tells later proofs more than a guard does."""
        if len(size.symbols) != 1:
            return False
        [symbol] = size.symbols

        def holds_at(value: int) -> bool:
            return evaluate(size, lambda _: value) >= 0

        def last_good(good: int, bad: int) -> int:
            if holds_at(bad):
                return bad
            while abs(bad - good) > 1:
                middle = (good + bad) // 2
                good, bad = (middle, bad) if holds_at(middle) else (good, middle)
            return good

        before = symbol.low, symbol.high
        proofs = dict(self._proofs)
        symbol.low, symbol.high = (last_good(symbol.hint, end) for end in before)
        self._forget_failures()
        if self.proves(size):
            return True
        (symbol.low, symbol.high), self._proofs, self.results = before, proofs, {}
        return False


def refined(values: Sequence[int], refinement: Refinement) -> list[int]:
    """`values` after `refinement`, in a new scope that assumes nothing but its symbols' ranges."""
    scope, changed = Scope(), [_substituted(size, refinement.values) for size in values]
    left = sorted(symbols_of(changed), key=descending, reverse=True)
    new = {symbol: scope.symbol(symbol.hint, symbol.low, symbol.high) for symbol in left}
    for old, value in refinement.values.items():
        if symbols_of([value]) <= new.keys():
            size = evaluate(value, new.__getitem__)
            scope.assume(size - old.low)
            scope.assume(old.high - size)
    return [evaluate(size, new.__getitem__) for size in changed]


def _substituted(value: int, values: Mapping[Symbol, int]) -> int:
    return evaluate(value, lambda symbol: values.get(symbol, symbol.size))


def _atoms_in(value: int) -> Iterator[Atom]:
    for atom in (atom for monomial in terms_of(value) for atom in monomial):
        yield atom
        if isinstance(atom, Derived):
            yield from (*_atoms_in(atom.left), *_atoms_in(atom.right))


def _making_zero(size: Size) -> dict[Symbol, int]:
    """Values for some symbols, as general as can be found, that keep `size` zero."""
    scope = size.scope
    for (symbol, *others), factor in (pair for pair in size.terms.items() if pair[0]):
        if isinstance(symbol, Symbol) and not others:
            value = exact_quotient(symbol.size * factor - size, factor)
            if value is not None and symbol not in symbols_of([value]):
                return {symbol: value}
    # In a narrower range a maximum is one of its sides, as where a slice clamps its end.
    for atom in _atoms_in(size):
        if isinstance(atom, Derived) and atom.op == "max" and len(atom.symbols) == 1:
            lead = atom.left - atom.right
            scope.assume(margin := lead if hint(lead) > 0 else -lead)
            if bounds(margin)[0] >= 0:
                return {symbol: symbol.size for symbol in atom.symbols}
    # With their remainders fixed, the symbols divide without a quotient that is an atom.
    quotients = [a for a in _atoms_in(size) if isinstance(a, Derived) and a.op == "floordiv"]
    if steps := {atom: atom.right for atom in quotients if not is_symbolic(atom.right)}:
        values = {}
        for symbol in sorted(symbols_of(atom.size for atom in steps), key=descending):
            step = math.lcm(*(n for atom, n in steps.items() if symbol in atom.symbols))
            count, rest = divmod(symbol.hint, step)
            ends = -((rest - symbol.low) // step), (symbol.high - rest) // step
            values[symbol] = scope.symbol(count, *ends) * step + rest
        return values
    # Two products with one factor apart.
    for last in sorted(size.symbols, key=descending):
        for value in (*(s.size for s in size.symbols if s.hint == last.hint), last.hint):
            if same(_substituted(size, {last: value}), 0):
                return {last: value}
    return {symbol: symbol.hint for symbol in size.symbols}


def _prove(size: Size) -> bool:
    """Whether `size` is never negative. It puts bounds in the place of atoms, the last first."""
    if bounds(size)[0] >= 0:
        return True
    atom = next(iter(size.terms))[0]
    factor, rest = divided(size, atom.size)
    is_rising = is_at_most(0, factor)
    if not is_rising and not is_at_most(factor, 0):
        return False
    if isinstance(atom, Derived) and atom.op == "max":
        sides = (is_at_most(0, factor * side + rest) for side in (atom.left, atom.right))
        if any(sides) if is_rising else all(sides):
            return True
    elif isinstance(atom, Derived):
        divisor = atom.right
        dividend = atom.left - (divisor - 1) * is_rising
        # A whole number above -1 is not negative.
        if is_at_most(1 - divisor, factor * dividend + rest * divisor):
            return True
    return is_at_most(0, factor * atom.bounds()[not is_rising] + rest)


def is_only_a_limit(guard: int) -> bool:
    """Whether `guard` only says that a size fits in 32 bits, as it must in the source too."""
    return evaluate(guard, lambda symbol: 0) >= LARGEST // 2
