"""Sizes that are symbols: polynomials that take the place of an `int` in shapes and indices.

Arithmetic on a `Size` stays symbolic, and gives a plain `int` where the symbols cancel. A question
that the symbols' ranges do not settle is answered for their *hints*, the values in the call that
is being compiled, and the code is then valid only where the answer is the same:

| question | what happens if it is open |
|---|---|
| `<`, `<=`, `>`, `>=` | The answer becomes a guard, or narrows a symbol's range. |
| `==`, `!=`, `bool()` while `guarding` | "No" becomes a guard. "Yes" raises `Refinement`. |
| The same otherwise | The sizes count as different, so ask only where that is the safe side. |
| `int()`, `range()`, NumPy | Raises `Refinement`, to compile again with the number. |

So code that knows nothing of symbols stays right, and merely specialises. Code that should not
specialise asks `same`, `is_at_most` or `typical`.
"""

from __future__ import annotations

import abc
import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn, TypeGuard, TypeVar, cast

import numpy as np

LARGEST = 2**31 - 1
"""The most that a dimension can be. TFLite's shapes are int32, and so are most of TensorFlow's."""
_LEAST_TYPICAL = 16
"""Estimates take a symbol for at least this, so that a small first call does not decide them."""

_T = TypeVar("_T")
_Function = TypeVar("_Function", bound=Callable[..., Any])
Monomial = tuple["Atom", ...]
Terms = dict[Monomial, int]


class Refinement(BaseException):
    """Compiling must start again, with `values` in the place of some symbols.

    No handler of a lowering's errors may catch it. `is_lasting` says that the code needs these
    symbols as numbers, whatever they are, and not only because of what they happen to be.
    """

    def __init__(self, values: Mapping[Symbol, int], is_lasting: bool = False) -> None:
        super().__init__(values)
        self.values, self.is_lasting = values, is_lasting


def _remembered(function: _Function) -> _Function:
    """For a function of sizes. The kernels of a model ask the same few questions many times."""

    @functools.wraps(function)
    def remembering(*arguments: Any) -> Any:
        first, last = arguments[0], arguments[-1]
        size = first if type(first) is Size else last
        if type(size) is not Size or type(last) not in (int, Size):
            return function(*arguments)
        key = function, first, last
        if (result := size.scope.results.get(key)) is None:
            result = function(*arguments)
            size.scope.results[key] = result
        return result

    return cast(_Function, remembering)


class SymbolTable(abc.ABC):
    """The symbols and sizes of one function. `size_scopes.Scope` reasons about them."""

    def __init__(self) -> None:
        self.symbols: list[Symbol] = []
        self.guards: dict[Size, None] = {}
        """None of these may be negative."""
        self.counts: set[Symbol] = set()
        """The symbols that code finds in its data as it runs. Their hints are made up."""
        self.capacities: list[Symbol] = []
        """Those that the runtime chooses, and raises when a loop's value outgrows one."""
        self.differences: list[Size] = []
        """The sizes that were assumed not to be zero, in their order."""
        self.is_guarding = False
        self._atoms: dict[Any, Atom] = {}
        self._sizes: dict[frozenset[tuple[Monomial, int]], Size] = {}
        self.results: dict[tuple[Any, ...], Any] = {}
        """What functions of sizes have given, under the present ranges and guards."""

    def symbol(self, hint: int, low: int = 1, high: int = LARGEST) -> int:
        symbol = Symbol(self, len(self._atoms), f"${len(self.symbols)}", hint, low, high)
        self._atoms[symbol.name] = symbol
        self.symbols.append(symbol)
        return symbol.size

    @contextmanager
    def guarding(self, is_guarding: bool = True) -> Iterator[None]:
        before, self.is_guarding = self.is_guarding, is_guarding
        try:
            yield
        finally:
            self.is_guarding = before

    def size(self, terms: Terms) -> int:
        kept = frozenset(pair for pair in terms.items() if pair[1])
        if not any(monomial for monomial, _ in kept):
            return terms.get((), 0)
        if kept not in self._sizes:
            self._sizes[kept] = _new_size(self, kept)
        return self._sizes[kept]

    def atom(self, op: str, left: int, right: int) -> int:
        if (op, left, right) not in self._atoms:
            self._atoms[op, left, right] = Derived(self, len(self._atoms), op, left, right)
        return self._atoms[op, left, right].size

    def broadcast(self, first: int, second: int) -> int | None:
        """What two sizes broadcast to, if the code can find out by itself which of them is 1."""
        return None

    @abc.abstractmethod
    def proves(self, size: Size) -> bool:
        """Whether `size` is never negative."""

    @abc.abstractmethod
    def assume(self, size: int) -> None:
        """Makes the code valid only where `size`, as at the hints, is not negative."""

    @abc.abstractmethod
    def assume_nonzero(self, size: Size) -> None:
        """Makes the code valid only where `size`, as at the hints, is not zero."""

    @abc.abstractmethod
    def is_zero(self, size: int) -> bool:
        """The answer for the hints. "No" becomes a guard, and "yes" by chance a refinement."""


class Atom:
    """A factor of a polynomial. Its `order` is above those of all that it is made from."""

    hint: int
    symbols: frozenset[Symbol]

    def __init__(self, scope: SymbolTable, order: int) -> None:
        self.scope, self.order = scope, order

    @functools.cached_property
    def size(self) -> int:
        return self.scope.size({(self,): 1})

    def bounds(self) -> tuple[int, int]:
        raise NotImplementedError


class Symbol(Atom):
    """A whole number from `low` to `high`, which is `hint` in the call that is being compiled."""

    def __init__(
        self, scope: SymbolTable, order: int, name: str, hint: int, low: int, high: int
    ) -> None:
        super().__init__(scope, order)
        self.name, self.hint, self.low, self.high = name, hint, low, high
        self.symbols = frozenset([self])

    def bounds(self) -> tuple[int, int]:
        return self.low, self.high

    def __repr__(self) -> str:
        return self.name


class Derived(Atom):
    """`op` is "max", or "floordiv" by a number that is positive."""

    def __init__(self, scope: SymbolTable, order: int, op: str, left: int, right: int) -> None:
        super().__init__(scope, order)
        self.op, self.left, self.right = op, left, right
        self.hint = OPERATIONS[op](hint(left), hint(right))
        self.symbols = symbols_of([left, right])
        self._is_natural = op == "floordiv" and is_at_most(0, left)

    def bounds(self) -> tuple[int, int]:
        (low, high), (other_low, other_high) = bounds(self.left), bounds(self.right)
        if self.op == "max":
            return max(low, other_low), max(high, other_high)
        ends = [
            end // max(divisor, 1) for end in (low, high) for divisor in (other_low, other_high)
        ]
        return max(min(ends), 0) if self._is_natural else min(ends), max(ends)

    def __repr__(self) -> str:
        return f"{self.op}({self.left}, {self.right})"


OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "max": max,
    "floordiv": lambda left, right: left // max(right, 1),
}

# Annotations say `int` for any dimension. At run time it must be none, or C code would read it.
if TYPE_CHECKING:
    _Whole = int
else:
    _Whole = object


class Size(_Whole):
    """A polynomial that is not constant. Equal ones are one object."""

    __array_ufunc__ = None

    scope: SymbolTable
    terms: Terms
    """From the highest monomial down."""
    hint: int
    symbols: frozenset[Symbol]
    digest: int

    def __hash__(self) -> int:
        return self.digest

    def __repr__(self) -> str:
        parts = []
        for monomial, factor in self.terms.items():
            numbers = [] if monomial and abs(factor) == 1 else [abs(factor)]
            parts += ["-" if factor < 0 else "+", "*".join(map(str, [*numbers, *monomial]))]
        text = " ".join(parts).removeprefix("+ ")
        return text if text[1:].isdigit() else f"({text})"

    @_remembered
    def __add__(self, other: Any) -> Any:
        if not _is_whole(other):
            return _with_number(operator.add, self, other)
        terms = dict(self.terms)
        for monomial, factor in terms_of(other).items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return self.scope.size(terms)

    @_remembered
    def __mul__(self, other: Any) -> Any:
        if not _is_whole(other):
            return _with_number(operator.mul, self, other)
        terms: Terms = {}
        for first, factor in self.terms.items():
            for second, other_factor in terms_of(other).items():
                monomial = tuple(sorted(first + second, key=descending)) if second else first
                terms[monomial] = terms.get(monomial, 0) + factor * other_factor
        return self.scope.size(terms)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> int:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other if _is_whole(other) else _with_number(operator.sub, self, other)

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __floordiv__(self, other: Any) -> Any:
        return _floor_divide(self, other) if _is_whole(other) else NotImplemented

    def __rfloordiv__(self, other: Any) -> Any:
        return _floor_divide(other, self) if _is_whole(other) else NotImplemented

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self if _is_whole(other) else NotImplemented

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __truediv__(self, other: Any) -> Any:
        return _with_number(operator.truediv, self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return _with_number(lambda a, b: b / a, self, other)

    def __pow__(self, power: Any) -> Any:  # type: ignore[override]
        is_natural = type(power) is int and power >= 0
        return math.prod([self] * power) if is_natural else int(self) ** power

    def __abs__(self) -> int:
        return self if self >= 0 else -self

    def __ge__(self, other: Any) -> Any:
        return _holds(self - other) if _is_whole(other) else _with_number(operator.ge, self, other)

    def __le__(self, other: Any) -> Any:
        return _holds(other - self) if _is_whole(other) else _with_number(operator.le, self, other)

    def __gt__(self, other: Any) -> Any:
        return self - 1 >= other if _is_whole(other) else _with_number(operator.gt, self, other)

    def __lt__(self, other: Any) -> Any:
        return self + 1 <= other if _is_whole(other) else _with_number(operator.lt, self, other)

    def __eq__(self, other: object) -> Any:
        if self is other:
            return True
        if is_symbolic(other) and other.scope is not self.scope:
            return False
        if not self.scope.is_guarding:
            return _is_whole(other) and self.hint == hint(other) and is_always_zero(self - other)
        if not _is_whole(other):
            return _with_number(operator.eq, self, other)
        return self.scope.is_zero(self - other)

    def __ne__(self, other: object) -> Any:
        is_equal = self.__eq__(other)
        return is_equal if is_equal is NotImplemented else not is_equal

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> NoReturn:
        raise Refinement({symbol: symbol.hint for symbol in self.symbols}, is_lasting=True)

    __int__ = __float__ = __index__

    def __getattr__(self, name: str) -> Any:
        return getattr(int(self), name) if hasattr(0, name) else object.__getattribute__(self, name)


def descending(atom: Atom) -> int:
    return -atom.order


def _rank(monomial: Monomial) -> list[int]:
    return [atom.order for atom in monomial]


def _new_size(scope: SymbolTable, terms: Iterable[tuple[Monomial, int]]) -> Size:
    size = Size()
    size.scope = scope
    size.terms = dict(sorted(terms, key=lambda term: _rank(term[0]), reverse=True))
    pairs = size.terms.items()
    size.hint = sum(factor * math.prod(atom.hint for atom in atoms) for atoms, factor in pairs)
    size.symbols = frozenset().union(*(atom.symbols for atoms in size.terms for atom in atoms))
    size.digest = hash(tuple((*_rank(atoms), 2 * factor) for atoms, factor in pairs))
    return size


def _is_whole(value: Any) -> TypeGuard[int]:
    return isinstance(value, (int, Size, np.integer))


def _with_number(function: Callable[[Any, Any], Any], size: Size, other: Any) -> Any:
    """Floats and arrays need the number. Anything else may know better what to do."""
    is_numeric = isinstance(other, (float, np.generic, np.ndarray)) or _is_whole(other)
    return function(int(size), other) if is_numeric else NotImplemented


def terms_of(value: int) -> Terms:
    return value.terms if is_symbolic(value) else {(): int(value)}


def is_symbolic(value: object) -> TypeGuard[Size]:
    return type(value) is Size


def any_symbolic(values: Iterable[object]) -> bool:
    return Size in map(type, values)


def symbols_of(values: Iterable[int]) -> frozenset[Symbol]:
    return frozenset().union(*(value.symbols for value in values if is_symbolic(value)))


def counts_in(values: Iterable[int]) -> set[Symbol]:
    """The symbols of `values` that depend on data."""
    return {symbol for symbol in symbols_of(values) if symbol in symbol.scope.counts}


def is_capacity(size: int) -> bool:
    return is_symbolic(size) and any(size is symbol.size for symbol in size.scope.capacities)


def is_late(size: int) -> bool:
    """Whether `size` has a count or a capacity, so that a call's shapes do not tell it."""
    return any(s in s.scope.counts or s in s.scope.capacities for s in symbols_of([size]))


def need_numbers(values: Iterable[int]) -> None:
    """As `int` of each, with one refinement for all."""
    if symbols := symbols_of(values):
        raise Refinement({symbol: symbol.hint for symbol in symbols}, is_lasting=True)


def whole(value: Any) -> int:
    """As `int`, but a symbolic size stays one."""
    return value if type(value) is Size else int(value)


def hint(value: int) -> int:
    return value.hint if is_symbolic(value) else value


def computed(
    value: int,
    of_number: Callable[[int], _T],
    of_symbol: Callable[[Symbol], _T],
    apply: Callable[[str, _T, _T], _T],
) -> _T:
    """`value` in other terms, such as instructions. `apply` takes "add", "mul" and `OPERATIONS`."""

    def of_atom(atom: Atom) -> _T:
        if isinstance(atom, Symbol):
            return of_symbol(atom)
        assert isinstance(atom, Derived)
        return apply(atom.op, of_size(atom.left), of_size(atom.right))

    def of_term(atoms: Monomial, factor: int) -> _T:
        numbers = [of_number(factor)] if factor != 1 or not atoms else []
        return functools.reduce(functools.partial(apply, "mul"), [*map(of_atom, atoms), *numbers])

    def of_size(size: int) -> _T:
        terms = [of_term(*term) for term in terms_of(size).items()]
        return functools.reduce(functools.partial(apply, "add"), terms)

    return of_size(value)


def evaluate(value: int, value_of: Callable[[Symbol], int]) -> int:
    """`value` with a number or another size in the place of each symbol."""

    def apply(op: str, left: int, right: int) -> int:
        if op in ("add", "mul"):
            return left + right if op == "add" else left * right
        return maximum(left, right) if op == "max" else left // maximum(right, 1)

    return computed(value, int, value_of, apply) if is_symbolic(value) else value


def typical(value: int) -> int:
    """A number for estimates, which decide how fast code is and never what it computes."""
    if not is_symbolic(value):
        return value
    return evaluate(value, lambda symbol: min(max(symbol.hint, _LEAST_TYPICAL), symbol.high))


def bounds(value: int) -> tuple[int, int]:
    """Numbers that `value` lies between, though it may never reach them."""
    return _bounds(value) if type(value) is Size else (value, value)


@_remembered
def _bounds(value: Size) -> tuple[int, int]:
    low = high = 0
    for atoms, factor in value.terms.items():
        ends = [factor]
        for atom in atoms:
            ends = [end * other for end in (min(ends), max(ends)) for other in atom.bounds()]
        low, high = low + min(ends), high + max(ends)
    return low, high


def same(first: Any, second: Any) -> bool:
    """Whether two sizes, or two shapes, are equal whatever the symbols are."""
    if isinstance(first, Sequence):
        return len(first) == len(second) and all(map(same, first, second))
    return first is second or (not any_symbolic((first, second)) and bool(first == second))


def is_at_most(first: int, second: int) -> bool:
    """Whether that can be proved for all values of the symbols."""
    margin = second - first
    return margin.scope.proves(margin) if is_symbolic(margin) else margin >= 0


def maximum(first: int, second: int) -> int:
    if is_at_most(first, second):
        return second
    if is_at_most(second, first):
        return first
    # One atom serves however the two are shifted or ordered.
    lead = first - second
    assert is_symbolic(lead)
    if next(iter(lead.terms.values())) < 0:
        return first + lead.scope.atom("max", -lead, 0)
    return second + lead.scope.atom("max", lead, 0)


def minimum(first: int, second: int) -> int:
    return first + second - maximum(first, second)


def content(value: int) -> int:
    """The largest number that divides `value` whatever the symbols are."""
    return math.gcd(*terms_of(value).values())


@_remembered
def divided(value: int, divisor: int) -> tuple[int, int]:
    """A polynomial quotient and what is left, which need not lie below the divisor."""
    if not any_symbolic((value, divisor)):
        return divmod(value, divisor)
    if not is_symbolic(value):
        return 0, value
    (lead, factor), *_ = terms_of(divisor).items()
    quotient, rest, left = 0, 0, value
    while not same(left, 0):
        (monomial, amount), *_ = terms_of(left).items()
        others = list(monomial)
        fits = all(atom in others and not others.remove(atom) for atom in lead)  # type: ignore[func-returns-value]
        count = amount // factor if fits and (not lead or amount % factor == 0) else 0
        part = value.scope.size({tuple(others): count})
        stays = value.scope.size({monomial: amount - count * factor})
        quotient, rest, left = quotient + part, rest + stays, left - part * divisor - stays
    return quotient, rest


def exact_quotient(value: int, divisor: int) -> int | None:
    quotient, rest = divided(value, divisor)
    return quotient if same(rest, 0) else None


def gcd(first: int, second: int) -> int:
    """A common factor: the greatest, unless the two share only some of their symbols."""
    number = math.gcd(content(first), content(second))
    if is_symbolic(first) and is_symbolic(second):
        for part, other in (first, second), (second, first):
            if exact_quotient(other, plain := part // content(part)) is not None:
                return number * plain
    return number


@_remembered
def _floor_divide(value: int, divisor: int) -> int:
    value, divisor = whole(value), whole(divisor)
    if divisor < 0:
        return _floor_divide(-value, -divisor)
    if not divisor > 0:
        raise ZeroDivisionError("a size is divided by zero")
    if is_symbolic(value) and value.hint < 0 and next(iter(value.terms.values())) < 0:
        # So a quotient that is rounded up has one form, however it was written.
        return -_floor_divide(divisor - 1 - value, divisor)
    quotient, rest = divided(value, divisor)
    carry = hint(rest) // hint(divisor)
    if is_at_most(carry * divisor, rest) and is_at_most(rest + 1, (carry + 1) * divisor):
        return quotient + carry
    if is_symbolic(divisor):
        return divisor.scope.atom("floordiv", value, divisor)
    assert is_symbolic(rest)
    constant = rest.terms.get((), 0)
    if (common := math.gcd(content(rest - constant), divisor)) > 1:
        return quotient + _floor_divide(divided(rest, common)[0], divisor // common)
    for (inner, *others), factor in (pair for pair in rest.terms.items() if pair[0]):
        if isinstance(inner, Derived) and inner.op == "floordiv" and not others and factor == 1:
            joined = (rest - inner.size) * inner.right + inner.left
            return quotient + _floor_divide(joined, inner.right * divisor)
    return quotient + rest.scope.atom("floordiv", rest, divisor)


def whole_parts(value: int, divisor: int) -> int:
    """`value // divisor` as one atom, where simplifying it could hide that it is not negative."""
    if is_at_most(0, value) and is_at_most(value + 1, divisor):
        return 0
    quotient, rest = divided(value, divisor)
    if not is_symbolic(value) or not is_symbolic(rest):
        return quotient
    return value.scope.atom("floordiv", value, divisor)


def _holds(size: int) -> bool:
    """Whether `size` is not negative."""
    if not is_symbolic(size):
        return size >= 0
    size.scope.assume(size if size.hint >= 0 else -size - 1)
    return size.hint >= 0


def is_always_zero(size: int) -> bool:
    return is_at_most(0, size) and is_at_most(size, 0)


def scope_of(values: Iterable[object]) -> SymbolTable | None:
    return next((value.scope for value in values if is_symbolic(value)), None)
