"""Folds and simplifies StableHLO and TOSA together."""

from __future__ import annotations

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import canonicalize as stablehlo
from tflower_compiler.stablehlo import expand
from tflower_compiler.tosa import canonicalize as tosa


def _constant(op: ir.Op, array: np.ndarray, type_: ir.Type) -> ir.Op:
    dialect = tosa if op.name.startswith("tosa.") else stablehlo
    return dialect.FOLDER.constant(op, array, type_)


FOLDER = expand.Folder(_constant, stablehlo.SIMPLIFICATIONS | tosa.SIMPLIFICATIONS)
"""For functions that hold ops of both dialects."""


@ir.register_pass("canonicalize")
def canonicalize(module: ir.Module) -> ir.Module:
    """Fold and simplify StableHLO and TOSA, and remove repeated and unused ops."""
    dialects = {op.name.partition(".")[0] for op in ir.walk(module)}
    rules = ir.Rules(ir.Patterns(), dialects | {"stablehlo", "tosa"}, FOLDER)
    functions = [_rebuilt(function, module, rules) for function in ir.functions(module).values()]
    return ir.make_module([*(op.clone() for op in ir.declarations(module)), *functions])


def _rebuilt(function: ir.Function, module: ir.Module, rules: ir.Rules) -> ir.Function:
    # `Conversion.run` would take the quantization off the arguments, as legalizing must.
    conversion = ir.Conversion(rules, module)
    with conversion.active():
        block = ir.build_block(
            ir.argument_types(function),
            lambda *arguments: conversion.inline(function.body.block, arguments),
            "func.return",
        )
    ir.clean_up(block)
    name, attributes = function.sym_name, ir.attributes_of(function)
    return ir.make_function(name, block, attributes, ir.is_public(function))
