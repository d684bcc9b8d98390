"""The pass from TOSA to StableHLO."""

from __future__ import annotations

from tflower_compiler import ir
from tflower_compiler.stablehlo.dynamic_forms import StablehloSizes
from tflower_compiler.stablehlo.passes import tosa_rules, widen_arguments
from tflower_compiler.tosa import variables


@ir.register_pass("tosa-legalize-to-stablehlo")
def legalize_to_stablehlo(module: ir.Module) -> ir.Module:
    """Lower TOSA to StableHLO, inlining calls. Integers keep every bit."""
    variables.from_tosa(module)
    members: list[ir.Op | ir.Function] = [op.clone() for op in ir.declarations(module)]
    for function in filter(ir.is_public, ir.functions(module).values()):
        member, failures = ir.convert_for_any_size(
            widen_arguments(function), tosa_rules(module), module, StablehloSizes
        )
        members.append(member)
        for failure in failures:
            if failure.op is not None and failure.reason:
                ir.set_attribute(failure.op, "tflower.declined", failure.reason)
    return ir.make_module(members)
