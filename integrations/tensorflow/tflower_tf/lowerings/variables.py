"""Reads and assignments of variables."""

from __future__ import annotations

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.handles import VARIABLE_HANDLE, Variable
from tflower_tf.lowerings.registry import lowers

ir.declare_effects("tf.ReadVariableOp")


@lowers(VARIABLE_HANDLE)
def var_handle(*, shared_name: str, frozen: np.ndarray | None = None) -> Variable:
    if frozen is not None:
        return Variable(shared_name, ir.Type.of(frozen), frozen)
    conversion = ir.current_conversion()
    if Variable not in conversion.notes:
        declarations = ir.declarations(conversion.module)
        conversion.notes[Variable] = {op.get("sym_name"): op.get("type") for op in declarations}
    if shared_name not in conversion.notes[Variable]:
        raise InvalidModelError(f"the variable {shared_name!r} is not defined")
    return Variable(shared_name, conversion.notes[Variable][shared_name])


@lowers("tf.ReadVariableOp")
def read_variable(variable: Variable) -> Value:
    return variable.read()


@lowers("tf.AssignVariableOp")
def assign_variable(variable: Variable, value: Value) -> None:
    variable.write(value)


@lowers("tf.AssignAddVariableOp", "tf.AssignSubVariableOp")
def update_variable(variable: Variable, value: Value, *, op: ir.Op) -> None:
    if value.type != variable.type:
        raise InvalidModelError(f"cannot update a {variable.type} with a {value.type}")
    combine = hlo.add if op.name == "tf.AssignAddVariableOp" else hlo.subtract
    variable.write(combine(variable.read(), value))
