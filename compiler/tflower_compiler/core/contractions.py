"""Finds the contraction in a kernel, and folds the constants of its tail into its weights."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from tflower_compiler import expr, ir
from tflower_compiler.core import rewriting, weights
from tflower_compiler.core.kernels import Kernel
from tflower_compiler.core.rewriting import is_constant, points
from tflower_compiler.core.tensors import Tensor
from tflower_compiler.expr import CONTRACTIONS, Expr
from tflower_compiler.expr.sizes import typical

_PRODUCTS = ("mul", *expr.PACKED_DOTS)


@dataclass(frozen=True)
class Contraction:
    """`node` sums `left * right` over `depth`, where each side comes from one load.

    `column` is the kernel's last axis. `right` depends on it; `left` does only in a depthwise one.
    """

    kernel: Kernel
    node: Expr
    left: Expr
    right: Expr
    column: Expr

    @classmethod
    def of(cls, kernel: Kernel) -> Contraction | None:
        axes = [variable for variable in kernel.domain if not variable.is_const]
        reductions = expr.reductions_in(kernel.value)
        if not axes or len(reductions) != 1 or reductions[0].data not in CONTRACTIONS:
            return None
        [node] = reductions
        if node.args[0].op not in _PRODUCTS or axes[-1] not in node.variables:
            return None
        left, right = node.args[0].args
        lefts, rights = map(_varying_loads, (left, right))
        # A depthwise one puts its words together from several pixels.
        is_word = node.args[0].op != "mul" and all(axes[-1] in load.variables for load in lefts)
        if len(rights) != 1 or not (len(lefts) == 1 or (lefts and is_word)):
            return None
        if axes[-1] not in right.variables or (
            left.variables < right.variables and axes[-1] in left.variables
        ):
            left, right = right, left
        return cls(kernel, node, left, right, axes[-1])

    @classmethod
    def of_decoding(cls, kernel: Kernel) -> Contraction | None:
        """One whose terms also load scales, or are sums of blocks. A side is its largest load."""
        axes = [variable for variable in kernel.domain if not variable.is_const]
        reductions = expr.reductions_in(kernel.value)
        if not axes or not reductions or any(node.data not in CONTRACTIONS for node in reductions):
            return None
        node, column = reductions[-1], axes[-1]
        loads = sorted(_varying_loads(node), key=lambda load: -typical(points(load.variables)))
        lefts = [load for load in loads if column not in load.variables]
        rights = [load for load in loads if column in load.variables]
        if not lefts or not rights or expr.reductions_in(node) != reductions:
            return None
        return cls(kernel, node, lefts[0], rights[0], column)

    @property
    def depth(self) -> tuple[Expr, ...]:
        return self.node.args[1:]

    @property
    def is_depthwise(self) -> bool:
        return self.column in self.left.variables

    @property
    def rows(self) -> list[Expr]:
        """The axes along which `right` is reused."""
        axes = (variable for variable in self.kernel.domain if not variable.is_const)
        return [variable for variable in axes if variable not in self.right.variables]

    @property
    def batches(self) -> list[Expr]:
        """The axes of `right` besides the column."""
        axes = self.kernel.domain
        return [axis for axis in axes if axis in self.right.variables and axis is not self.column]

    @property
    def left_and_offset(self) -> tuple[Expr, int]:
        """`left` apart from the whole number that it adds to each element, such as a zero point."""
        left = self.left
        if left.type is expr.I32 and left.op == "add" and left.args[1].is_const:
            return left.args[0], left.args[1].data
        return left, 0

    def offset_sum(self, offset: int) -> Expr:
        """What adding `offset` to every element of the left side adds to the result."""
        total = expr.close_reduction("add", self.right, self.depth)
        return self.per_column(total * offset) if offset else expr.const(0, expr.I32)

    def summing(self, product: Expr, depth: tuple[Expr, ...] | None = None) -> Expr:
        return expr.close_reduction(self.node.data, product, self.depth if depth is None else depth)

    def replaced(self, total: Expr) -> Kernel:
        return self.kernel.rewritten(expr.rewriter({self.node: total}.get))

    def per_column(self, value: Expr) -> Expr:
        """`value`, which is constant along the rows, as one load from a table made now."""
        axes = [
            axis for axis in (*self.batches, *self.depth, self.column) if axis in value.variables
        ]
        return rewriting.tabulate(value, axes)[axes]


def _varying_loads(side: Expr) -> list[Expr]:
    return [load for load in expr.loads_in(side) if load.variables]


def load_of(side: Expr) -> Expr:
    """A side that is a load may have others in its index, as after a gather."""
    [load] = [side] if side.op == "load" else _varying_loads(side)
    return load


def as_function(side: Expr, position: Expr, valid: Expr = expr.TRUE) -> Expr:
    """`side`, for the element at `position` of the tensor that it loads from."""
    load = load_of(side)
    return expr.rewriter({load: expr.load(load.data, load.type, position, valid)}.get)(side)


@ir.register_pass("core-fold-into-weights")
def fold_into_weights(module: ir.Module) -> ir.Module:
    """Fold the constant scales after a contraction into its weights, and shifts into one bias."""
    return rewriting.rewrite_kernels(module, lambda op, kernel: fold_tail(kernel))


def fold_tail(kernel: Kernel) -> Kernel | None:
    """Turns a bias and a batch norm into `sum(x * (w * scale)) + shift`, made of constants."""
    contraction = Contraction.of(kernel)
    if contraction is None:
        return None
    users = defaultdict(list)
    for node in expr.walk(*kernel.expressions):
        for arg in node.args:
            users[arg].append(node)
    top, type_ = contraction.node, contraction.node.type
    one = scale = expr.const(1, type_)
    shift, steps = expr.const(-0.0, type_), 0
    # Scaling weights that are widened as they are read would store them wide.
    can_scale = type_.is_float and is_constant(contraction.right) and contraction.right.op != "cast"
    while len(users[top]) == 1 and (user := users[top][0]).op in ("add", "sub", "mul"):
        other = user.args[user.args[0] is top]
        is_per_column = other.variables <= contraction.right.variables and is_constant(other)
        if not is_per_column or (user.op == "sub" and user.args[1] is top):
            break
        if user.op == "mul":
            if not can_scale or not is_finite(other):
                break
            scale *= other
        shift = expr.apply(user.op, shift, other)
        top, steps = user, steps + 1
    # A lone shift is as simple as it gets. Scaling for a lone row costs more than it saves, but a
    # weight must have the same form for any number of rows.
    is_weight = isinstance(Tensor(load_of(contraction.right).data).literal, ir.weights.Weight)
    is_lone_row = typical(points(contraction.rows)) < 2 and not is_weight
    if (scale is one and steps < 2) or (scale is not one and is_lone_row):
        return None
    total = contraction.node
    if scale is not one:
        scaled = contraction.per_column(contraction.right * scale)
        total = contraction.summing(contraction.left * scaled)
    return kernel.rewritten(expr.rewriter({top: total + contraction.per_column(shift)}.get))


def is_finite(value: Expr) -> bool:
    """For an expression that loads from constants only."""
    if value.is_sized:
        return False
    variables = sorted(value.variables, key=expr.expression_text)
    return bool(weights.measured(rewriting.tabulate(abs(value) < float("inf"), variables), np.all))
