"""The conversion from StableHLO to TOSA, for functions that hold ops of both.

It expands what StableHLO abbreviates and finds what TOSA has an op for, narrows integers, and then
lowers op by op. An op that TOSA cannot say stays, with the reason in its attribute `DECLINED`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tflower_compiler import core, ir
from tflower_compiler.core.lowering import call as inline_call
from tflower_compiler.expr import sizes
from tflower_compiler.ir.conversion import RETYPE
from tflower_compiler.stablehlo import canonicalize as stablehlo
from tflower_compiler.stablehlo import chlo, expand, hlo
from tflower_compiler.stablehlo.expand.table import expansion_of
from tflower_compiler.tosa import canonicalize, from_stablehlo
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.dynamic_forms import TosaSizes
from tflower_compiler.tosa.from_stablehlo import complex_numbers, high_ranks
from tflower_compiler.tosa.from_stablehlo.biases import absorb_biases
from tflower_compiler.tosa.from_stablehlo.idioms import IDIOMS
from tflower_compiler.tosa.from_stablehlo.narrowing import WIDE, narrow_integers
from tflower_compiler.tosa.from_stablehlo.operands import as_declared
from tflower_compiler.tosa.from_stablehlo.wrapping import mark_wrapping

__all__ = ["DECLINED", "lower_stablehlo", "why_not"]

DECLINED = "tflower.declined"

_NO_FORM = "TOSA cannot express it"
_ELEMENTS = frozenset(map(np.dtype, ("?", "i1", "i2", "i4", "u1", "u2", "f2", "f4")))

_EXPANDING = chlo.PATTERNS.without(())
_EXPANDING.lowers("func.call")(inline_call)


class _Expander(expand.Folder):
    def simplify(self, op: ir.Op) -> list[ir.Value] | None:
        try:
            if (simpler := super().simplify(op)) or (patterns := expansion_of(op)) is None:
                return simpler
            return core.Folder(self.constant, patterns).simplify(op)
        except sizes.Refinement:
            return None


def _constant(op: ir.Op, array: np.ndarray, type_: ir.Type) -> ir.Op:
    dialect = canonicalize if op.name.startswith("tosa.") else stablehlo
    return dialect.FOLDER.constant(op, array, type_)


_EXPANDER = _Expander(_constant, stablehlo.SIMPLIFICATIONS | IDIOMS)
_FOLDER = replace(
    canonicalize.FOLDER, simplifications=canonicalize.SIMPLIFICATIONS | high_ranks.SIMPLIFICATIONS
)


def _why_not_element(type_: ir.Type) -> str | None:
    if type_.dtype in WIDE:
        return f"TOSA has no {type_.dtype}, and these values may not fit in int32"
    if type_.dtype in _ELEMENTS:
        return None
    return f"TOSA has no {'strings' if type_.dtype == ir.STRING else type_.dtype}"


class _Lowering(ir.Conversion):
    """Does what all lowerings share: it checks the types, and gives the results theirs."""

    def lower(self, op: ir.Op, operands: Sequence[Any]) -> list[Any]:
        for type_ in (*op.types, *map(ir.type_of, op.operands)):
            is_held = type_.dtype == np.complex64 and op.name in complex_numbers.HOLDERS
            if not is_held and (reason := _why_not_element(type_)):
                raise ir.Declined(reason)
        if not all(type_.is_static for type_ in op.types):
            raise ir.Blocked("the shape of its result is not known")
        if not op.has_effects and all(sizes.same(type_.size, 0) for type_ in op.types):
            return [tosa.full(type_.shape, 0, type_.dtype) for type_ in op.types]
        try:
            with self.attempt():
                return list(map(as_declared, super().lower(op, operands), op.types))
        except sizes.Refinement:
            raise ir.Declined("in TOSA it needs an unknown size as a number") from None


def lower_stablehlo(function: ir.Function, module: ir.Module, narrows_ends: bool) -> ir.Function:
    """A converted copy. With `narrows_ends`, its wide integer inputs and outputs become i32."""
    dialects = {op.name.partition(".")[0] for op in ir.walk(module)}
    dialects |= {op.name.partition(".")[0] for op in ir.walk(function)} | {"tosa"}
    dialects -= {"chlo", "stablehlo"}
    flushes = ir.flushes_subnormals(function)
    expanding = ir.Rules(
        _EXPANDING, {*dialects, "stablehlo"}, _EXPANDER, flushes_subnormals=flushes
    )
    lowering = ir.Rules(from_stablehlo.PATTERNS, dialects, _FOLDER, flushes_subnormals=flushes)
    with tosa.any_shapes():
        expanded = ir.Conversion(expanding, module).run(function)
        narrow_integers(expanded, narrows_ends)
        mark_wrapping(expanded)
        conversion = _Lowering(lowering, module)
        lowered = conversion.run(expanded)
        absorb_biases(lowered, lowering)
    complex_numbers.store_as_pairs(lowered)
    for failure in conversion.failures:
        if failure.op is not None:
            ir.set_attribute(failure.op, DECLINED, failure.reason or _NO_FORM)
    return lowered


def why_not(op: ir.Op) -> str | None:
    """Why an op that `lower_stablehlo` has left or made has no form in the export."""
    if op.name.startswith(("stablehlo.", "chlo.", *hlo.ROUTINES)):
        outer = op.parent_op()
        is_part = op.next_op is None or (outer is not None and DECLINED in outer.attributes)
        return None if is_part else str(op.get(DECLINED, _NO_FORM))
    if op.name == RETYPE and any(map(complex_numbers.is_complex, (*op.operands, *op.results))):
        return "TOSA has no complex numbers, and an op that stays needs them"
    if not op.name.startswith(("tosa.", "tflower.")) or op.name == core.CHECK or op.next_op is None:
        return None
    if ir.is_sized(op) and (reason := TosaSizes.why_not(op)):
        return reason
    return tosa.why_not(op.name, list(map(ir.type_of, op.operands)), op.types, op.attribute_values)


@ir.register_pass("stablehlo-legalize-to-tosa")
def legalize_to_tosa(module: ir.Module) -> ir.Module:
    """Lower StableHLO and CHLO to TOSA, inlining calls. What TOSA cannot say stays."""
    public = filter(ir.is_public, ir.functions(module).values())
    functions = [lower_stablehlo(function, module, narrows_ends=False) for function in public]
    return ir.make_module([*(op.clone() for op in ir.declarations(module)), *functions])
