"""The conversion from `tf` to StableHLO."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import chlo, expand, hlo
from tflower_compiler.stablehlo.canonicalize import FOLDER
from tflower_compiler.stablehlo.dynamic_forms import StablehloSizes
from tflower_runtime.errors import InputError, UnsupportedError
from tflower_tf.lowerings import PATTERNS, foreign_forms
from tflower_tf.lowerings.random_ops import declare_counters
from tflower_tf.lowerings.upstream import from_upstream

__all__ = ["RULES", "legalize_tf"]

RULES = ir.Rules(PATTERNS | chlo.PATTERNS, ("stablehlo",), FOLDER, flushes_subnormals=True)

_XLA_PLATFORMS = {"XLA_CPU_JIT": "CPU", "XLA_GPU_JIT": "GPU"}


class _ChloFolder(expand.Folder):
    """Folds CHLO by way of StableHLO, so that an axis that it computes becomes constant too."""

    def evaluate(self, op: ir.Op, operands: Sequence[np.ndarray]) -> list[np.ndarray] | None:
        if op.name not in chlo.PATTERNS:
            return super().evaluate(op, operands)
        conversion = ir.Conversion(RULES, ir.make_module([]))
        with conversion.active():
            results = conversion.lower(op, [hlo.constant(operand) for operand in operands])
            arrays = [array for array in map(ir.known, results) if array is not None]
        return arrays if len(arrays) == len(results) else None


_KEEPING_CHLO = replace(
    RULES,
    patterns=PATTERNS,
    legal_dialects=("stablehlo", "chlo"),
    folder=_ChloFolder(FOLDER.constant, FOLDER.simplifications),
)


@ir.register_pass("xla-legalize-tf", "iree-xla-legalize-tf")
def legalize_tf(
    module: ir.Module,
    *,
    allow_partial_conversion: bool = False,
    legalize_chlo: bool = True,
    use_tf2xla_fallback: bool = False,
    device_type: str | None = None,
) -> ir.Module:
    """Lower TensorFlow ops to StableHLO, folding as it goes."""
    rules = RULES if legalize_chlo else _KEEPING_CHLO
    if use_tf2xla_fallback:
        rules = replace(rules, patterns=rules.patterns | _fallback(module, device_type))
    rules = replace(rules, patterns=rules.patterns | foreign_forms.PATTERNS | expand.FROM_ROUTINES)
    from_upstream(module)
    declare_counters(module)
    members: list[ir.Op | ir.Function] = [op.clone() for op in ir.declarations(module)]
    left: list[ir.Failure] = []
    for function in filter(ir.is_public, ir.functions(module).values()):
        member, failures = ir.convert_for_any_size(function, rules, module, StablehloSizes)
        # The text is for other tools too, so it keeps the meaning that the specification gives it.
        del member.attributes[ir.FLUSHES_SUBNORMALS]
        members.append(member)
        left += [failure for failure in failures if failure.remains]
    if left and not allow_partial_conversion:
        raise ir.unsupported_error(left)
    converted = ir.make_module(members)
    keep_callees(converted, module)
    return converted


def keep_callees(converted: ir.Module, source: ir.Module) -> None:
    """Ops that were left may still name private functions, which stay as they were."""
    kept = ir.functions(converted)
    dropped = {name: f for name, f in ir.functions(source).items() if name not in kept}
    pending = list(kept.values())
    while pending:
        for op in ir.walk(pending.pop()):
            for name in ir.symbols_in(op.attribute_values):
                if name in dropped:
                    pending.append(dropped.pop(name).clone())
                    converted.body.block.add_op(pending[-1])


def _fallback(module: ir.Module, device_type: str | None) -> ir.Patterns:
    """A pattern for each TensorFlow op of `module` that has none."""
    if device_type not in _XLA_PLATFORMS:
        raise InputError(f"use-tf2xla-fallback needs a device-type: {' or '.join(_XLA_PLATFORMS)}")
    try:
        from tflower_tf.readers.xla_bridge import lower_op
    except ModuleNotFoundError as error:
        raise UnsupportedError(f"use-tf2xla-fallback needs tflower[tensorflow]: {error}") from None
    patterns = ir.Patterns()
    names = {op.name for op in ir.walk(module) if op.name.startswith("tf.")}

    @patterns.lowers(*(name for name in names if name not in PATTERNS))
    def through_xla(*operands: ir.Value, op: ir.Op) -> list[Any]:
        arrays = [ir.known(operand) for operand in operands]
        described = [x.type if array is None else array for x, array in zip(operands, arrays)]
        lowered = lower_op(op, described, _XLA_PLATFORMS[device_type])
        inlined = ir.convert_module(lowered, RULES, selects=ir.is_public)
        arguments = [operand for operand, array in zip(operands, arrays) if array is None]
        return ir.current_conversion().inline(ir.functions(inlined)["main"].body.block, arguments)

    return patterns
