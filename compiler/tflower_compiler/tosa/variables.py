"""Translates between TOSA's variables and those of `ml_program`, which all our levels use."""

from __future__ import annotations

import numpy as np

from tflower_compiler import ir
from tflower_compiler.ir import variables

DECLARE = "tosa.variable"

_ACCESSES = {variables.LOAD: "tosa.variable_read", variables.STORE: "tosa.variable_write"}

ir.declare_effects("tosa.variable_read")


def _replace(op: ir.Op, name: str, attributes: dict[str, object]) -> None:
    ir.replace_op(op, ir.make_op(name, op.operands, op.types, attributes, node=op.node))


def to_tosa(module: ir.Module) -> None:
    """Variables that nothing uses are dropped."""
    used = set()
    for op in [op for op in ir.walk(module) if op.name in _ACCESSES]:
        used.add(str(op["global"]))
        _replace(op, _ACCESSES[op.name], {"name": str(op["global"])})
    for op in [op for op in ir.declarations(module) if op.name == variables.DECLARE]:
        if op["sym_name"] not in used:
            module.body.block.erase_op(op)
            continue
        initial = op["value"]
        sizes = ir.Dense(
            np.array(initial.shape, np.int64), ir.Type.of_special("index", [initial.ndim])
        )
        attributes = {"var_shape": sizes, "type": initial.dtype, "initial_value": initial}
        _replace(op, DECLARE, {"sym_name": op["sym_name"], **attributes})


def from_tosa(module: ir.Module) -> None:
    """A variable without an initial value starts at zero."""
    accesses = {theirs: ours for ours, theirs in _ACCESSES.items()}
    for op in list(ir.walk(module)):
        if op.name in accesses:
            _replace(op, accesses[op.name], {"global": ir.Symbol(op["name"])})
        elif op.name == DECLARE:
            initial = op.get("initial_value", np.zeros(op["var_shape"].array, op["type"]))
            ir.replace_op(op, variables.declare(op["sym_name"], initial))
