"""Translates between TOSA's variables and those of `ml_program`, which all our levels use."""

from __future__ import annotations

import numpy as np

from tflower_compiler import ir
from tflower_compiler.ir import variables
from tflower_runtime.errors import InvalidModelError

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
            ir.replace_op(op, variables.declare(op["sym_name"], _initial_value(op)))


def _initial_value(declaration: ir.Op) -> np.ndarray:
    sizes, dtype = declaration["var_shape"], declaration["type"]
    if not (isinstance(sizes, ir.Dense) and sizes.array.ndim == 1 and isinstance(dtype, np.dtype)):
        raise InvalidModelError(f"{DECLARE} needs a list of sizes and an element type")
    type_ = ir.Type(sizes.array, dtype)
    ir.verify_type(type_, f"the variable {declaration['sym_name']!r}")
    if not type_.is_static:
        raise InvalidModelError(f"{DECLARE} needs a static shape, not {type_}")
    initial = declaration.get("initial_value", np.broadcast_to(np.zeros((), dtype), type_.shape))
    if not isinstance(initial, np.ndarray) or ir.Type.of(initial) != type_:
        raise InvalidModelError(f"the variable {declaration['sym_name']!r} is no {type_}")
    return initial
