"""Index arithmetic in a normal form, in which the divisions that reshapes bring in cancel."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from tflower_compiler.expr import sizes
from tflower_compiler.expr.memory import remembered
from tflower_compiler.expr.nodes import ZERO, Expr, Terms, const, node, terms_of
from tflower_compiler.expr.scalars import INDEX
from tflower_compiler.expr.size_bounds import is_within, span
from tflower_compiler.expr.sizes import Size


def linear(parts: Iterable[tuple[Expr, int]], constant: int = 0) -> Expr:
    """The sum of `index * factor` over `parts`, plus `constant`."""
    terms: Terms = {}
    for index, factor in parts:
        if index.op == "const":
            constant += index.data * factor
        else:
            constant += _accumulate(terms, index, factor)
    while (shift := _rejoin_digits(terms)) is not None:
        constant += shift
    return _affine(terms, constant)


def with_atoms(index: Expr, atoms: Sequence[Expr]) -> Expr:
    """The `affine` node `index` with other atoms.

    Unrolling a tile only turns some into numbers, which leaves the rest in their order.
    """
    kept, factors, constant = [], [], index.data[-1]
    low = high = 0
    for old, new, factor in zip(index.args, atoms, index.data):
        if index.is_sized or new.op == "mod" or not (new is old or new.op == "const"):
            return linear(zip(atoms, index.data), index.data[-1])
        if new is old:
            kept.append(new)
            factors.append(factor)
            low += factor * (new.low if factor > 0 else new.high)
            high += factor * (new.high if factor > 0 else new.low)
        else:
            constant += new.data * factor
    if len(kept) < 2:
        return _affine(dict(zip(kept, factors)), constant)
    return node(
        "affine", INDEX, tuple(kept), (*factors, constant), (low + constant, high + constant)
    )


def _accumulate(terms: Terms, index: Expr, factor: int) -> int:
    """Adds the atoms of `index * factor` to `terms`, and returns its constant."""
    if index.op == "affine":
        for atom, coefficient in zip(index.args, index.data):
            if total := terms.pop(atom, 0) + coefficient * factor:
                terms[atom] = total
        constant: int = index.data[-1]
        return constant * factor
    if index.op == "const":
        return factor * int(index.data)
    if total := terms.pop(index, 0) + factor:
        terms[index] = total
    return 0


def _rejoin_digits(terms: Terms) -> int | None:
    """Merges one remainder with the digit above it. Returns the change in the constant."""
    for atom, factor in terms.items():
        if atom.op != "mod":
            continue
        [whole], base = atom.args, atom.data
        quotient = floor_divide(whole, base)
        upper, offset = terms_of(quotient)
        if upper and all(terms.get(part) == count * base * factor for part, count in upper.items()):
            for part in (atom, *upper):
                del terms[part]
            return _accumulate(terms, whole, factor) - offset * base * factor
        for other, weight in terms.items():
            is_next_digit = other.op == "mod" and weight == base * factor
            if is_next_digit and modulo(quotient, other.data) is other:
                del terms[atom], terms[other]
                joined = _modulo_node(whole, base * other.data)
                return _accumulate(terms, joined, factor)
    return None


def _bounds(terms: Terms, constant: int) -> tuple[int, int]:
    low, high = sizes.bounds(constant) if type(constant) is Size else (constant, constant)
    for atom, factor in terms.items():
        if type(factor) is Size:
            ends = [a * b for a in sizes.bounds(factor) for b in (atom.low, atom.high)]
            low, high = low + min(ends), high + max(ends)
        elif factor > 0:
            low, high = low + factor * atom.low, high + factor * atom.high
        else:
            low, high = low + factor * atom.high, high + factor * atom.low
    return low, high


def _affine(terms: Terms, constant: int) -> Expr:
    if not terms:
        return const(constant)
    if len(terms) == 1 and constant == 0:
        [(atom, factor)] = terms.items()
        if factor == 1:
            return atom
    # Larger steps come first. The number keeps atoms from being compared.
    ranked = [
        (-abs(factor.hint if type(factor) is Size else factor), atom.digest, number, atom, factor)
        for number, (atom, factor) in enumerate(terms.items())
    ]
    ranked.sort()
    _, _, _, atoms, factors = zip(*ranked)
    return node("affine", INDEX, atoms, (*factors, constant), _bounds(terms, constant))


def split(index: Expr, base: int) -> tuple[Expr, Expr]:
    """`upper` and `lower`, with `index = base * upper + lower` and as much in `upper` as fits."""
    terms, constant = terms_of(index)
    if index.is_sized or type(base) is Size:
        return _split_sized(terms, constant, base)
    upper = {atom: factor // base for atom, factor in terms.items() if factor % base == 0}
    lower = {atom: factor for atom, factor in terms.items() if factor % base}
    low, high = _bounds(lower, constant)
    carry = low // base if low // base == high // base else constant // base
    return _affine(upper, carry), _affine(lower, constant - carry * base)


def _split_sized(terms: Terms, constant: int, base: int) -> tuple[Expr, Expr]:
    """Any carry is right. The one that suits the hints mostly suits all sizes."""
    quotients = {atom: sizes.exact_quotient(factor, base) for atom, factor in terms.items()}
    upper = {atom: factor for atom, factor in quotients.items() if factor is not None}
    lower = {atom: factor for atom, factor in terms.items() if atom not in upper}
    carry, rest = sizes.divided(constant, base)
    low, high = (sizes.hint(end) // sizes.hint(base) for end in span(_affine(lower, rest)))
    carry += low if low == high else sizes.hint(rest) // sizes.hint(base)
    return _affine(upper, carry), _affine(lower, constant - carry * base)


def _is_digit(index: Expr, base: int) -> bool:
    if index.is_sized or type(base) is Size:
        return is_within(index, base)
    return index.low >= 0 and index.high < base


def _inner_digit(index: Expr, divisor: int) -> tuple[int, Expr, Expr] | None:
    """A factor `base` of `divisor` with `index = base * upper + lower` and `0 <= lower < base`."""
    gcd = sizes.gcd if index.is_sized or type(divisor) is Size else math.gcd
    factors = dict.fromkeys(gcd(factor, divisor) for factor in terms_of(index)[0].values())
    for base in sorted((n for n in factors if n not in (1, divisor)), key=sizes.hint, reverse=True):
        upper, lower = split(index, base)
        if _is_digit(lower, base):
            return base, upper, lower
    return None


def _inner_quotient(index: Expr) -> Expr | None:
    """A term `x // a` of `index`, since `(y + x // a) // b` is `(a * y + x) // (a * b)`."""
    terms = terms_of(index)[0].items()
    return next((atom for atom, factor in terms if atom.op == "floordiv" and factor == 1), None)


@remembered
def floor_divide(index: Expr, divisor: int) -> Expr:
    upper, rest = split(index, divisor)
    if _is_digit(rest, divisor):
        return upper
    if digit := _inner_digit(rest, divisor):
        quotient = floor_divide(digit[1], divisor // digit[0])
    elif (inner := _inner_quotient(rest)) is not None:
        whole = linear([(rest, inner.data), (inner, -inner.data), (inner.args[0], 1)])
        quotient = floor_divide(whole, inner.data * divisor)
    elif rest.op == "mod" and sizes.exact_quotient(rest.data, divisor) is not None:
        quotient = modulo(floor_divide(rest.args[0], divisor), rest.data // divisor)
    else:
        ends = [end // max(by, 1) for end in (rest.low, rest.high) for by in sizes.bounds(divisor)]
        bounds = min(ends), max(ends)
        quotient = node("floordiv", INDEX, (rest,), divisor, bounds)
    return quotient if upper is ZERO else linear([(upper, 1), (quotient, 1)])


@remembered
def modulo(index: Expr, divisor: int) -> Expr:
    _, rest = split(index, divisor)
    if _is_digit(rest, divisor):
        return rest
    if digit := _inner_digit(rest, divisor):
        base, upper, lower = digit
        return linear([(modulo(upper, divisor // base), base), (lower, 1)])
    if rest.op == "mod" and sizes.exact_quotient(rest.data, divisor) is not None:
        return modulo(rest.args[0], divisor)
    return _modulo_node(rest, divisor)


def _modulo_node(index: Expr, divisor: int) -> Expr:
    if _is_digit(index, divisor):
        return index
    return node("mod", INDEX, (index,), divisor, (0, sizes.bounds(divisor)[1] - 1))


def _strides_of(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def flatten(index: Sequence[Expr | int], shape: Sequence[int]) -> Expr:
    """The row-major position of `index` in a tensor of `shape`."""
    return _flattened(tuple(index), tuple(shape))


@remembered
def _flattened(index: tuple[Expr | int, ...], shape: tuple[int, ...]) -> Expr:
    parts = (part if isinstance(part, Expr) else const(part) for part in index)
    return linear(zip(parts, _strides_of(shape), strict=True))


def unflatten(position: Expr, shape: Sequence[int]) -> tuple[Expr, ...]:
    """The inverse of `flatten`, for a position that lies inside the tensor."""
    return _unflattened(position, tuple(shape))


@remembered
def _unflattened(position: Expr, shape: tuple[int, ...]) -> tuple[Expr, ...]:
    index, is_outermost = [], True
    for size, stride in zip(shape, _strides_of(shape), strict=True):
        if size == 1:
            index.append(ZERO)
            continue
        digit = floor_divide(position, stride)
        index.append(digit if is_outermost else modulo(digit, size))
        is_outermost = False
    return tuple(index)


def stride_along(index: Expr, variable: Expr) -> int | None:
    """How far `index` moves for each step of `variable`, or None if that varies."""
    if variable not in index.variables:
        return 0
    if index.op != "affine":
        return 1 if index is variable else None
    stride = 0
    for atom, factor in zip(index.args, index.data):
        if atom is variable:
            stride = factor
        elif variable in atom.variables:
            return None
    return stride
