"""Computes expressions with NumPy, over all values of their variables at once."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tflower_compiler.expr.nodes import TRUE, Expr, Terms, const, terms_of
from tflower_compiler.expr.scalars import CONTRACTIONS, OPERATIONS, REDUCTIONS, convert
from tflower_compiler.expr.subnormals import arithmetic, flushed
from tflower_compiler.expr.traversal import walk

_EXACT_IN_FLOAT64 = 2**53
"""IEEE 754's double holds every whole number up to this."""
_PADDED_PER_READ = 4
"""A tensor is padded for a strided load if the copy has at most so many elements for each one read.

A judgement: the other way, an array of positions, takes 8 bytes for each, and then a gather.
"""
_ELEMENTS_PER_FLAG = 64
"""A mask counts as small from this ratio on. A judgement: indexing by it costs as much as `where`
does for some dozens of elements."""
_READS_BITS = frozenset(["atan2", "cbrt", "expm1", "log", "log1p", "pow", "sin", "tan", "tanh"])
"""NumPy's routines for these may tell a subnormal number from zero in any float mode."""
_MOST_FLOAT32_TERMS = 512
"""A longer sum of products is taken in float64, since BLAS promises no order of adding.

It is the most that generated code adds in a row: two blocks of `loops.accumulators`.
"""


def evaluate(
    roots: Sequence[Expr],
    domain: Sequence[Expr],
    sources: Mapping[Any, np.ndarray] | Sequence[np.ndarray],
) -> list[np.ndarray]:
    """Each of `roots` as an array with an axis for each variable of `domain`.

    `sources` holds what the loads read. The results may be read-only views of it.
    """
    evaluator = _Evaluator(roots, domain, sources)
    shape = tuple(variable.extent for variable in domain)
    with arithmetic():
        arrays = [evaluator.value(root) for root in roots]
    return [np.broadcast_to(array.reshape(array.shape[: len(shape)]), shape) for array in arrays]


def _is_zero_where_invalid(condition: Expr, value: Expr, otherwise: Expr) -> bool:
    """Whether a select is its load, since here an invalid load gives zero."""
    is_guarded = value.op == "load" and value.args[1] is condition
    return is_guarded and otherwise is const(0, value.type)


def _masked(values: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """`values` with zeros. Where the mask is small, as for padding, it visits only those."""
    if is_valid.size * _ELEMENTS_PER_FLAG > values.size:
        return np.where(is_valid, values, values.dtype.type(0))
    result = np.broadcast_to(values, np.broadcast_shapes(values.shape, is_valid.shape)).copy()
    if not is_valid.all():
        places = zip(np.nonzero(~is_valid), is_valid.shape, strict=True)
        result[tuple(slice(None) if size == 1 else place for place, size in places)] = 0
    return result


class _Evaluator:
    """Every array has one axis for each variable, of size 1 where it does not depend on it."""

    def __init__(self, roots: Sequence[Expr], domain: Sequence[Expr], sources: Any) -> None:
        nodes = walk(*roots)
        others = [expr for expr in nodes if expr.op in ("var", "lane") and expr not in domain]
        self._axes = {variable: axis for axis, variable in enumerate([*domain, *others])}
        self._rank = len(domain) + len(others)
        self._sources = sources
        uses = Counter([*roots, *(arg for expr in nodes for arg in expr.args)])
        self._shared = {expr for expr, count in uses.items() if count > 1}
        self._done: dict[Expr, np.ndarray] = {
            expr: np.full(self._shape(()), expr.data, expr.type.dtype)
            for expr in nodes
            if expr.op == "const"
        }

    def value(self, expr: Expr) -> np.ndarray:
        if expr in self._done:
            return self._done[expr]
        result = np.asarray(self._compute(expr))
        if expr in self._shared:
            self._done[expr] = result
        return result

    def _shape(self, variables: Any) -> list[int]:
        shape = [1] * self._rank
        for variable in variables:
            shape[self._axes[variable]] = variable.extent
        return shape

    def _compute(self, expr: Expr) -> Any:
        match expr.op:
            case "var" | "lane":
                return np.arange(expr.extent).reshape(self._shape([expr]))
            case "load":
                return self._load(expr)
            case "reduce":
                return self._reduce(expr)
            case "select" if _is_zero_where_invalid(*expr.args):
                return self.value(expr.args[1])
        args = [self.value(arg) for arg in expr.args]
        match expr.op:
            case "affine":
                products = (arg * factor for arg, factor in zip(args, expr.data, strict=False))
                return sum(sorted(products, key=np.size), expr.data[-1])
            case "floordiv":
                return args[0] // expr.data
            case "mod":
                return args[0] % expr.data
            case "select":
                return np.where(*args)
            case "cast":
                return convert(args[0], expr.type)
            case "bitcast":
                return args[0].view(expr.type.dtype)
        return OPERATIONS[expr.op](*map(flushed, args) if expr.op in _READS_BITS else args)

    def _load(self, expr: Expr) -> Any:
        flat = self._sources[expr.data].reshape(-1)
        index, valid = expr.args
        terms, offset = terms_of(index)
        before, after = max(-index.low, 0), max(index.high + 1 - flat.size, 0)
        # A padded copy costs far less than an array of positions, unless the load reads little.
        is_near = before + after + flat.size <= _PADDED_PER_READ * math.prod(
            self._shape(index.variables)
        )
        if (is_near or not before + after) and all(atom in self._axes for atom in terms):
            values = self._strided(flat, terms, offset, before, after)
        else:
            values = flat.take(self.value(index), mode="clip")
        return values if valid is TRUE else _masked(values, self.value(valid))

    def _strided(
        self, flat: np.ndarray, terms: Terms, offset: int, before: int, after: int
    ) -> np.ndarray:
        """A view of `flat`, which first gets so many zeros `before` and `after` it."""
        # `as_strided` goes through the array interface, which knows only NumPy's own types.
        raw = flat.view(f"u{flat.itemsize}")
        if before or after:
            raw = np.pad(raw, (before, after))
        strides = [0] * self._rank
        for variable, stride in terms.items():
            strides[self._axes[variable]] = stride * raw.strides[0]
        view = as_strided(raw[before + offset :], self._shape(terms), strides, writeable=False)
        return view.view(flat.dtype)

    def _reduce(self, expr: Expr) -> Any:
        body, *bound = expr.args
        if expr.data in CONTRACTIONS and body.op == "mul" and body.variables.issuperset(bound):
            return self._contract(expr)
        values = self.value(body)
        values = np.broadcast_to(values, np.broadcast_shapes(values.shape, self._shape(bound)))
        axes = tuple(self._axes[variable] for variable in bound)
        combine: Any = OPERATIONS[REDUCTIONS[expr.data]]
        # NumPy adds one element at a time along all axes but the last, which loses too much.
        is_sum = expr.type.is_float and combine is np.add
        total = combine.reduce(values, axes, np.float64 if is_sum else values.dtype, keepdims=True)
        return total.astype(values.dtype, copy=False)

    def _contract(self, expr: Expr) -> Any:
        """A sum of products through BLAS, which is exact for integers that float64 can hold."""
        product, *bound = expr.args
        dtype = expr.type.dtype
        terms = math.prod(variable.extent for variable in bound)
        if expr.type.is_float:
            dtype = np.dtype(np.float64) if terms > _MOST_FLOAT32_TERMS else dtype
        else:
            largest = terms
            for factor in product.args:
                largest *= max(-factor.low, factor.high)
            dtype = np.dtype(np.float64) if largest < _EXACT_IN_FLOAT64 else dtype
        arguments: list[Any] = []
        for factor in product.args:
            full = np.broadcast_to(self.value(factor), self._shape(factor.variables))
            axes = sorted(self._axes[variable] for variable in factor.variables)
            arguments += [flushed(full.squeeze()).astype(dtype, copy=False), axes]
        kept = sorted(self._axes[variable] for variable in expr.variables)
        total = np.asarray(np.einsum(*arguments, kept, optimize=True))
        if dtype != expr.type.dtype and not expr.type.is_float:
            total = total.astype(np.int64)
        total = flushed(total.astype(expr.type.dtype, copy=False))
        return np.reshape(total, self._shape(expr.variables))
