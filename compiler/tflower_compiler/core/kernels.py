"""The two ops of `core` that compute, `core.map` and `core.scatter`, seen as one kind of thing."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from tflower_compiler import expr, ir
from tflower_compiler.expr import TRUE, Expr
from tflower_compiler.expr.sizes import any_symbolic

MAP = "core.map"
SCATTER = "core.scatter"

SET = "set"
"""The `combine` of a scatter that overwrites. Any other names a binary operation."""


@dataclass(frozen=True)
class Formula(ir.DialectAttribute):
    """An expression as an attribute. Its loads name their sources."""

    name = "core.expr"
    expression: Expr

    @classmethod
    def parse(cls, body: str) -> Self:
        return cls(expr.parse_expression(body))

    def body(self) -> str:
        return expr.expression_text(self.expression)


def domain_of(extents: Sequence[int]) -> tuple[Expr, ...]:
    """The variables that a kernel's expressions range over."""
    return _domain(tuple(extents))


@expr.remembered
def _domain(extents: tuple[int, ...]) -> tuple[Expr, ...]:
    return tuple(expr.variable(f"i{axis}", extent) for axis, extent in enumerate(extents))


@dataclass(frozen=True)
class Kernel:
    """For each point of `extents` where `valid` holds, puts `value` at the flat `position`.

    Where `unique` is false, points may share a position and take effect in row-major order.
    In an op the loads read `in0`, `in1`, ...; while it is being built or rewritten they read
    SSA values.
    """

    extents: tuple[int, ...]
    value: Expr
    position: Expr
    valid: Expr = TRUE
    combine: str = SET
    unique: bool = True

    @classmethod
    def dense(cls, extents: Sequence[int], value: Expr) -> Kernel:
        return cls(tuple(extents), value, expr.flatten(domain_of(extents), extents))

    @classmethod
    def of(cls, op: ir.Op) -> Kernel:
        if op.name == MAP:
            return cls.dense(op.types[0].shape, op["value"].expression)
        value, position, valid = (op[name].expression for name in ("value", "position", "valid"))
        return cls(op["extents"], value, position, valid, op["combine"], op["unique"])

    @property
    def domain(self) -> tuple[Expr, ...]:
        return domain_of(self.extents)

    @property
    def size(self) -> int:
        return math.prod(self.extents)

    @property
    def is_sized(self) -> bool:
        """Whether it needs to know a symbolic size."""
        return any_symbolic(self.extents) or any(part.is_sized for part in self.expressions)

    @property
    def is_dense(self) -> bool:
        """Whether the points fill the positions from 0 up, in order."""
        return self.position is expr.flatten(self.domain, self.extents)

    @property
    def expressions(self) -> tuple[Expr, Expr, Expr]:
        return self.value, self.position, self.valid

    @property
    def sources(self) -> list[Any]:
        return list(dict.fromkeys(load.data for load in expr.loads_in(*self.expressions)))

    def rewritten(self, rewrite: Callable[[Expr], Expr]) -> Kernel:
        value, position, valid = map(rewrite, self.expressions)
        return Kernel(self.extents, value, position, valid, self.combine, self.unique)

    def regrouped(self, groups: Sequence[Sequence[int]]) -> Kernel:
        """The same kernel with one axis for each group of its axes. Those left out have size 1."""
        shapes = [[self.extents[axis] for axis in group] for group in groups]
        extents = tuple(map(math.prod, shapes))
        domain = self.domain
        values: dict[Expr, Expr] = {}
        for group, shape, merged in zip(groups, shapes, domain_of(extents), strict=True):
            values.update(
                zip((domain[n] for n in group), expr.unflatten(merged, shape), strict=True)
            )
        return replace(self.rewritten(expr.substituter(values)), extents=extents)

    def reading(self, sources: dict[Any, Any]) -> Kernel:
        """The same kernel with each source replaced."""
        return self.rewritten(expr.source_renamer(sources))

    def emit(self, base: ir.Value | None = None) -> ir.Value:
        """Adds a map, or with `base` a scatter into a copy of it."""
        sources = self.sources
        named = self.reading({source: input_name(n) for n, source in enumerate(sources)})
        inputs = [ir.Value(source) for source in sources]
        if base is None:
            type_ = ir.Type(self.extents, self.value.type.dtype)
            return ir.emit(MAP, inputs, type_, value=Formula(named.value))
        return ir.emit(
            SCATTER,
            [base, *inputs],
            base.type,
            extents=self.extents,
            value=Formula(named.value),
            position=Formula(named.position),
            valid=Formula(named.valid),
            combine=self.combine,
            unique=self.unique,
        )


def input_name(number: int) -> str:
    return f"in{number}"


def inputs_of(op: ir.Op) -> dict[str, ir.SSAValue]:
    """The operands that the loads of a kernel read, by the names that they use."""
    operands = op.operands[1:] if op.name == SCATTER else op.operands
    return {input_name(number): operand for number, operand in enumerate(operands)}
