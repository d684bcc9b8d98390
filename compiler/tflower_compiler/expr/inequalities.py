"""Shows that some inequalities on indices cannot all hold, however large their variables are.

This is Fourier-Motzkin elimination. Each quotient is one more unknown, held to its dividend by two
inequalities, and each remainder is written with its quotient.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable

from tflower_compiler.expr.nodes import Expr, terms_of

_MOST_ROWS = 400
"""Elimination gives up at so many inequalities.

A judgement: each step can square their number, and a kernel's index starts with a few dozen.
"""

_Sum = dict[Expr | None, int]
"""A factor for each unknown, and under None a constant."""


def contradict(facts: Iterable[Expr]) -> bool:
    """Whether the indices `facts` can never all be at most zero. False if that was not shown."""
    system = _System()
    for fact in facts:
        system.add(system.expanded(fact))
    return system.is_contradictory()


def _combined(first: _Sum, scale: int, second: _Sum, other_scale: int) -> _Sum:
    total = {key: factor * scale for key, factor in first.items()}
    for key, factor in second.items():
        total[key] = total.get(key, 0) + factor * other_scale
    return total


class _System:
    def __init__(self) -> None:
        self._rows: dict[frozenset[tuple[Expr, int]], int] = {}
        """Each says that the sum of its terms and its constant is at most zero."""
        self._atoms: dict[Expr, _Sum] = {}

    def add(self, row: _Sum) -> None:
        terms = {key: factor for key, factor in row.items() if factor and key is not None}
        # The unknowns are whole numbers, so dividing may round the constant up.
        common = math.gcd(*terms.values()) or 1
        constant = -(-row.get(None, 0) // common)
        key = frozenset((atom, factor // common) for atom, factor in terms.items())
        self._rows[key] = max(constant, self._rows.get(key, constant))

    def expanded(self, index: Expr) -> _Sum:
        """`index` in unknowns. What is known of those that are new gets added."""
        terms, constant = terms_of(index)
        total: _Sum = {None: constant}
        for atom, factor in terms.items():
            total = _combined(total, 1, self._atoms.get(atom) or self._define(atom), factor)
        return total

    def _define(self, atom: Expr) -> _Sum:
        value: _Sum = {atom: 1}
        self._atoms[atom] = value
        if atom.op == "mod":
            [whole] = atom.args
            quotient = self.expanded(whole // atom.data)
            value = self._atoms[atom] = _combined(self.expanded(whole), 1, quotient, -atom.data)
        elif atom.op == "floordiv":
            rest = _combined(self.expanded(atom.args[0]), 1, value, -atom.data)
            self._limit(rest, 0, atom.data - 1)
        elif atom.op in ("min", "max"):
            sign = 1 if atom.op == "min" else -1
            for arg in atom.args:
                self.add(_combined(value, sign, self.expanded(arg), -sign))
        self._limit(value, atom.low, atom.high)
        return value

    def _limit(self, value: _Sum, low: int, high: int) -> None:
        self.add(_combined(value, -1, {None: low}, 1))
        self.add(_combined(value, 1, {None: high}, -1))

    def is_contradictory(self) -> bool:
        while self._rows.pop(frozenset(), 0) <= 0:
            if not 0 < len(self._rows) <= _MOST_ROWS:
                return False
            self._eliminate(self._easiest_unknown())
        return True

    def _easiest_unknown(self) -> Expr:
        """One with small factors, since a factor of 1 loses nothing, and then with few rows."""
        largest: dict[Expr, int] = {}
        uses: Counter[Expr] = Counter()
        for atom, factor in itertools.chain(*self._rows):
            largest[atom] = max(largest.get(atom, 0), abs(factor))
            uses[atom] += 1
        return min(self._atoms.keys() & uses, key=lambda a: (largest[a], uses[a], a.digest))

    def _eliminate(self, unknown: Expr) -> None:
        """Replaces its upper and lower bounds by what each pair of them implies."""
        uppers: list[_Sum] = []
        lowers: list[_Sum] = []
        for key in list(self._rows):
            if factor := dict(key).get(unknown):
                (uppers if factor > 0 else lowers).append({None: self._rows.pop(key), **dict(key)})
        for upper, lower in itertools.product(uppers, lowers):
            self.add(_combined(upper, -lower[unknown], lower, upper[unknown]))
