"""Recognises a kernel that holds the whole of an attention: two products and a softmax between.

Such a kernel is plain `core`, in which each weight sums and searches its row again. A backend that
knows its parts can go through the keys once instead.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tflower_compiler import expr
from tflower_compiler.core.kernels import Kernel
from tflower_compiler.expr import CONTRACTIONS, F32, Expr

LARGEST = float(np.finfo(np.float32).max)
PRODUCT = expr.local("product", F32)
"""In a score, the product of a query and a key."""
PROBABILITY = expr.local("probability", F32)
"""In a weight, the result of the softmax."""


@dataclass(frozen=True)
class Attention:
    """`node` sums `weight * value` over `place`, which counts the keys.

    The probabilities are the softmax of `sharpness * score`, and a product sums `query * key` over
    `depth`. A weight is proportional to its probability: a second mask may scale or drop it.
    """

    kernel: Kernel
    node: Expr
    place: Expr
    depth: Expr
    query: Expr
    key: Expr
    value: Expr
    score: Expr
    sharpness: float
    weight: Expr
    zeroes_empty_rows: bool
    """Whether a row whose scores are all -inf gives zero, as in PyTorch. Otherwise it gives NaN."""

    @classmethod
    def of(cls, kernel: Kernel) -> Attention | None:
        if kernel.position.nesting or kernel.valid.nesting or not kernel.unique:
            return None
        reductions = expr.reductions_in(kernel.value) if kernel.value.nesting > 2 else []
        if not reductions or not _is_product(node := reductions[-1]):
            return None
        if kernel.rewritten(expr.rewriter({node: PRODUCT}.get)).value.nesting:
            return None
        place = expr.variable("place", node.args[1].extent)
        value, weight = sorted(_at(node, place).args, key=lambda side: side.nesting)
        guard, weight = _unguarded(weight, place)
        probability = _ungated(weight)
        if value.nesting or (softmax := _softmax(probability, place)) is None:
            return None
        score, sharpness = softmax
        products = expr.reductions_in(score)
        if guard is score.eq(-LARGEST) and score is expr.clamp(_finite(score), -LARGEST, LARGEST):
            # TFLite's converter writes the lowest float for -inf.
            score = expr.select(guard, -math.inf, score)
        elif guard not in (None, score.eq(-math.inf)):
            return None
        if len(products) != 1 or not _is_product(product := products[0]):
            return None
        depth = expr.variable("depth", product.args[1].extent)
        query, key = sorted(_at(product, depth).args, key=lambda side: place in side.variables)
        if place in query.variables or place not in key.variables:
            return None
        score = expr.rewriter({product: PRODUCT}.get)(score)
        weight = _finite(expr.rewriter({probability: PROBABILITY}.get)(weight))
        parts = query, key, value, score, sharpness, weight
        return cls(kernel, node, place, depth, *parts, guard is not None)

    @property
    def rows(self) -> list[Expr]:
        """The axes along which keys and values are reused, such as a group's heads."""
        shared = self.key.variables | self.value.variables
        return self._axes(lambda axis: axis in self._weighing and axis not in shared)

    @property
    def columns(self) -> list[Expr]:
        """The axes along which weights are reused."""
        return self._axes(lambda axis: axis not in self._weighing)

    @property
    def batches(self) -> list[Expr]:
        others = {*self.rows, *self.columns}
        return self._axes(lambda axis: axis not in others)

    @property
    def _weighing(self) -> frozenset[Expr]:
        return self.query.variables.union(
            *(x.variables for x in (self.key, self.score, self.weight))
        )

    def _axes(self, condition: Callable[[Expr], bool]) -> list[Expr]:
        return [axis for axis in self.kernel.domain if not axis.is_const and condition(axis)]

    def inverse(self, total: Expr) -> Expr:
        """What a row's weighted sum is multiplied by, if its powers add up to `total`."""
        return expr.select(total.eq(0), 0, 1 / total) if self.zeroes_empty_rows else 1 / total

    def finished(self, total: Expr) -> Kernel:
        """The kernel with `total` as the weighted sum."""
        return self.kernel.rewritten(expr.rewriter({self.node: total}.get))


def _is_reduction(node: Expr, *kinds: str) -> bool:
    return node.op == "reduce" and node.data in kinds and len(node.args) == 2 and node.type is F32


def _is_product(node: Expr) -> bool:
    return _is_reduction(node, *CONTRACTIONS) and node.args[0].op == "mul"


def _at(reduction: Expr, variable: Expr) -> Expr:
    body, bound = reduction.args
    return expr.substitute(body, {bound: variable})


def _terms(node: Expr, kind: str, place: Expr) -> Expr | None:
    """What `node` combines, if it is a reduction of this kind over the keys."""
    is_over_keys = _is_reduction(node, kind) and node.args[1].extent == place.extent
    return _finite(_at(node, place)) if is_over_keys else None


def _finite(node: Expr) -> Expr:
    """`node` without TFLite's clamps to the finite numbers, which change nothing in a softmax."""
    while node.op in ("min", "max") and node.args[1].is_const:
        if node.args[1].data != (LARGEST if node.op == "min" else -LARGEST):
            break
        node = node.args[0]
    return node


def _unguarded(weight: Expr, place: Expr) -> tuple[Expr | None, Expr]:
    """If `weight` is zero where an equality holds for all keys: that, and what it is otherwise."""
    for search in expr.reductions_in(weight.args[0])[-1:] if weight.op == "select" else ():
        extents = [variable.extent for variable in search.args[1:]]
        if search.data not in ("and", "or") or extents != [place.extent]:
            continue
        body = _at(search, place)
        for test in [node for node in expr.walk(body) if node.op in ("eq", "ne")][-1:]:
            outcomes = (expr.const(test.op == op, expr.BOOL) for op in ("eq", "ne"))
            equal, other = (expr.rewriter({test: outcome}.get)(body) for outcome in outcomes)
            empty, usual = (expr.rewriter({search: x}.get)(weight) for x in (equal, other))
            if other is expr.const(search.data == "or", expr.BOOL) and empty is expr.const(0, F32):
                return expr.apply("eq", *test.args), usual
    return None, weight


def _ungated(weight: Expr) -> Expr:
    """`weight` without the factors and choices that do not depend on the scores."""
    weight = _finite(weight)
    scored = [arg for arg in weight.args if arg.nesting]
    if len(scored) != 1:
        return weight
    zeros = [side for side in weight.args[1:] if side.is_const and side.data == 0]
    is_choice = weight.op == "select" and zeros and not weight.args[0].nesting
    return _ungated(scored[0]) if is_choice or weight.op == "mul" else weight


def _softmax(probability: Expr, place: Expr) -> tuple[Expr, float] | None:
    """The score and the sharpness, if `probability` is a softmax along `place`."""
    if probability.op not in ("div", "mul"):
        return None
    power, total = probability.args
    if probability.op == "mul":
        power, inverse = sorted(probability.args, key=lambda side: side.nesting)
        if inverse.op != "div" or inverse.args[0] is not expr.const(1, F32):
            return None
        total = inverse.args[1]
    power = _finite(power)
    if power.op != "exp" or _terms(_finite(total), "add", place) is not power:
        return None
    shifted, sharpness = _finite(power.args[0]), 1.0
    if shifted.op == "mul" and shifted.args[1].is_const:
        shifted, sharpness = _finite(shifted.args[0]), shifted.args[1].data
    if shifted.op != "sub" or not 0 < sharpness <= LARGEST:
        return None
    score, highest = shifted.args
    term = _terms(_ordinary(highest), "max", place)
    return (score, sharpness) if term is not None and _ordinary(term) is _ordinary(score) else None


def _ordinary(node: Expr) -> Expr:
    """`node` without what TFLite's maximum does about NaN and -inf, which spoil a row anyway."""
    node = _finite(node)
    if node.op == "select" and node.args[2] is expr.const(-LARGEST, F32):
        condition, kept, lowest = node.args
        if condition in (kept.eq(kept), lowest < kept):
            return _ordinary(kept)
    return node
