"""Applies the expansions: to a module before it goes down to `core`, and to an op that folds."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tflower_compiler import core, ir
from tflower_compiler.core.interpreter import run_block
from tflower_compiler.core.lowering import call, convert_to_core
from tflower_compiler.stablehlo import chlo, hlo
from tflower_compiler.stablehlo.expand.table import expansion_of
from tflower_runtime.errors import Error

LOWERED_FIRST = chlo.PATTERNS.without(())
"""The ops of other dialects that a module of StableHLO may hold."""
LOWERED_FIRST.lowers("func.call")(call)


@LOWERED_FIRST.lowers("arith.constant")
def _constant(*, value: np.ndarray) -> ir.Value:
    return hlo.constant(value)


@dataclass(frozen=True)
class _Expander(core.Folder):
    """Expands an op where it would simplify it, as most ops need that only now and then."""

    kept: Collection[str] = ()

    def simplify(self, op: ir.Op) -> list[ir.Value] | None:
        simpler = super().simplify(op)
        if simpler is not None or op.name in self.kept:
            return simpler
        patterns = expansion_of(op)
        return None if patterns is None else core.Folder(self.constant, patterns).simplify(op)

    def evaluate(self, op: ir.Op, operands: Sequence[np.ndarray]) -> list[np.ndarray] | None:
        """The lowering to `core` of an op that needs expanding is for its other forms."""
        is_direct = op.name in hlo.ROUTINES or expansion_of(op) is None
        return super().evaluate(op, operands) if is_direct else None


@dataclass(frozen=True)
class Folder(core.Folder):
    """A folder that can also compute an op which has no lowering to `core` until it is expanded."""

    def expand(self, module: ir.Module, kept: Collection[str] = (), **options: Any) -> ir.Module:
        """The public functions, with calls inlined and every op expanded but those `kept`.

        `options` are those of `ir.Rules`.
        """
        expander = _Expander(self.constant, self.simplifications, kept)
        rules = ir.Rules(LOWERED_FIRST, dialects_beside_chlo(module), expander, **options)
        return ir.convert_module(module, rules, selects=ir.is_public)

    def evaluate(self, op: ir.Op, operands: Sequence[np.ndarray]) -> list[np.ndarray] | None:
        if expansion_of(op) is None:
            return super().evaluate(op, operands)
        constants = {
            ssa: self.constant(op, array, ir.type_of(ssa))
            for ssa, array in zip(op.operands, operands, strict=True)
        }
        for ssa in ir.captured_by(op):
            if (array := ir.Value(ssa).constant) is None:
                return None
            constants[ssa] = self.constant(op, array, ir.type_of(ssa))
        copy = op.clone({ssa: constant.results[0] for ssa, constant in constants.items()})
        block = ir.Block([*constants.values(), copy, ir.make_op("func.return", copy.results)])
        try:
            module = convert_to_core(self.expand(ir.make_module([ir.make_function("op", block)])))
        except Error:
            return None
        return run_block(ir.functions(module)["op"].body.block, [], {})


def dialects_beside_chlo(module: ir.Module) -> set[str]:
    return {op.name.partition(".")[0] for op in ir.walk(module)} - {"chlo"} | {"stablehlo"}


def needs_expansion(module: ir.Module) -> bool:
    return any(op.name in chlo.PATTERNS or expansion_of(op) for op in ir.walk(module))
