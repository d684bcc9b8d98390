"""The passes that bring a module to the StableHLO level, or keep it there."""

from __future__ import annotations

from dataclasses import replace

from xdsl.rewriter import Rewriter

from tflower_compiler import ir
from tflower_compiler.stablehlo import chlo, from_tosa, hlo
from tflower_compiler.stablehlo.canonicalize import FOLDER
from tflower_compiler.stablehlo.expand import (
    FROM_ROUTINES,
    TO_ROUTINES,
    dialects_beside_chlo,
    needs_expansion,
)


@ir.register_pass("chlo-legalize-to-stablehlo")
def legalize_chlo(module: ir.Module) -> ir.Module:
    """Lower CHLO's broadcasting ops and special functions to StableHLO."""
    patterns = chlo.PATTERNS | FROM_ROUTINES
    return ir.convert_module(module, ir.Rules(patterns, dialects_beside_chlo(module), FOLDER))


def tosa_rules(module: ir.Module) -> ir.Rules:
    """What lowers the TOSA in `module`. It leaves other dialects, and weights stay compressed."""
    dialects = {op.name.partition(".")[0] for op in ir.walk(module)} - {"chlo", "tosa"}
    return ir.Rules(
        from_tosa.PATTERNS | chlo.PATTERNS,
        dialects | {"stablehlo"},
        FOLDER,
        keeps_types=True,
        keeps_compression=True,
    )


def widen_arguments(function: ir.Function) -> ir.Function:
    """`function`, or a copy that takes TOSA's i4 and i48 as i8 and i64."""
    if not any(type_.special for type_ in ir.argument_types(function)):
        return function
    copy = function.clone()
    for argument in copy.body.block.args:
        type_ = ir.type_of(argument)
        Rewriter.replace_value_with_new_type(argument, ir.Type(type_.shape_if_ranked, type_.dtype))
    return copy


def without_tosa(module: ir.Module) -> ir.Module:
    """The public functions, with StableHLO for the ops of TOSA and for our own that compute."""
    if not any(op.name in from_tosa.PATTERNS for op in ir.walk(module)):
        return module
    members: list[ir.Op | ir.Function] = [op.clone() for op in ir.declarations(module)]
    for function in filter(ir.is_public, ir.functions(module).values()):
        conversion = ir.Conversion(tosa_rules(module), module)
        members.append(conversion.run(widen_arguments(function)))
        if failures := [failure for failure in conversion.failures if failure.remains]:
            raise ir.unsupported_error(failures)
    return ir.make_module(members)


@ir.register_pass("stablehlo-expand")
def expand(module: ir.Module) -> ir.Module:
    """Rewrite CHLO, complex numbers, sorts, FFTs and the like as the StableHLO that core takes."""
    return FOLDER.expand(module) if needs_expansion(module) else module


def expand_for_core(module: ir.Module, with_routines: bool = False) -> ir.Module:
    """As `expand`, but what is done to weights stays unfolded, for the passes of `core`."""
    if not needs_expansion(module):
        return module
    if not with_routines:
        return FOLDER.expand(module, keeps_weights=True)
    folder = replace(FOLDER, simplifications=FOLDER.simplifications | TO_ROUTINES)
    return folder.expand(module, hlo.ROUTINES, keeps_weights=True)
