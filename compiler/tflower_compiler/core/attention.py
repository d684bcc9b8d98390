"""Recognises a kernel that holds the whole of an attention: two products and a softmax between.

Such a kernel is plain `core`, in which each weight sums and searches its row again. A backend that
knows its parts can go through the keys once instead.
"""

from __future__ import annotations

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
        probability = _ungated(weight)
        if value.nesting or (softmax := _softmax(probability, place)) is None:
            return None
        score, sharpness = softmax
        products = expr.reductions_in(score)
        if len(products) != 1 or not _is_product(product := products[0]):
            return None
        depth = expr.variable("depth", product.args[1].extent)
        query, key = sorted(_at(product, depth).args, key=lambda side: place in side.variables)
        if place in query.variables or place not in key.variables:
            return None
        score = expr.rewriter({product: PRODUCT}.get)(score)
        weight = _finite(expr.rewriter({probability: PROBABILITY}.get)(weight))
        return cls(kernel, node, place, depth, query, key, value, score, sharpness, weight)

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
        if (inverse := _finite(inverse)).op != "div" or inverse.args[0] is not expr.const(1, F32):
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
    return (score, sharpness) if _terms(highest, "max", place) is _finite(score) else None
