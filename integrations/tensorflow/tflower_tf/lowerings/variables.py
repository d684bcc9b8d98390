"""Reads and assignments of variables."""

from __future__ import annotations

from typing import Any

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.handles import VARIABLE_HANDLE, Variable
from tflower_tf.lowerings.registry import lowers
from tflower_tf.lowerings.scattering import scatter_rows

ir.declare_effects(
    "tf.ReadVariableOp", "tf.ResourceCountUpTo", "tf.ResourceGather", "tf.ResourceGatherNd"
)


@lowers(VARIABLE_HANDLE)
def var_handle(*, shared_name: str = "", frozen: np.ndarray | None = None, op: ir.Op) -> Variable:
    shared_name = shared_name or op.node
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


@lowers("tf.VarIsInitializedOp")
def is_initialized(variable: Variable) -> Value:
    return hlo.constant(True)


@lowers("tf.DisableCopyOnRead")
def disable_copy_on_read(variable: Variable) -> None:
    """It only tunes TensorFlow's own buffers."""


@lowers("tf.VariableShape")
def variable_shape(variable: Variable, *, op: ir.Op) -> Value:
    return hlo.constant(variable.type.shape, op.types[0].dtype)


@lowers("tf.ResourceCountUpTo")
def count_up_to(variable: Variable, *, limit: int) -> Value:
    count = variable.read()
    hlo.check(count < limit, f"the count has reached its limit of {limit}")
    variable.write(count + 1)
    return count


def _on_value(name: str, variable: Variable, *operands: ir.Value, **attributes: Any) -> ir.Value:
    """The op `name` for tensors, with the variable's value as its first operand."""
    result = variable.type.with_shape(None)
    return ir.emit(name, [variable.read(), *operands], result, **attributes)


@lowers("tf.ResourceGather", generates=["tf.GatherV2"])
def gather(variable: Variable, indices: Value, *, batch_dims: int = 0) -> ir.Value:
    axis = hlo.constant(batch_dims + indices.rank if batch_dims < 0 else batch_dims, np.int32)
    return _on_value("tf.GatherV2", variable, indices, axis, batch_dims=batch_dims)


@lowers("tf.ResourceGatherNd", generates=["tf.GatherNd"])
def gather_nd(variable: Variable, indices: Value, *, op: ir.Op) -> ir.Value:
    return _on_value("tf.GatherNd", variable, indices, **op.attribute_values)


_ROW_UPDATES = {
    "tf.ResourceScatterAdd": "add",
    "tf.ResourceScatterDiv": "divide",
    "tf.ResourceScatterMax": "maximum",
    "tf.ResourceScatterMin": "minimum",
    "tf.ResourceScatterMul": "multiply",
    "tf.ResourceScatterSub": "subtract",
    "tf.ResourceScatterUpdate": "set",
}


@lowers(*_ROW_UPDATES)
def scatter(variable: Variable, indices: Value, updates: Value, *, op: ir.Op) -> None:
    combiner = _ROW_UPDATES[op.name]
    if combiner == "divide" and updates.dtype.kind in "iu":
        hlo.check(hlo.not_equal(updates, 0), "integer division by zero")
    variable.write(scatter_rows(variable.read(), indices, updates, combiner))


_TENSOR_UPDATES = {
    "tf.ResourceStridedSliceAssign": "tf.TensorStridedSliceUpdate",
    **{
        f"tf.ResourceScatterNd{action}": f"tf.TensorScatter{action}"
        for action in ("Add", "Max", "Min", "Sub", "Update")
    },
}


@lowers(*_TENSOR_UPDATES)
def update_part(variable: Variable, *operands: Value, op: ir.Op) -> None:
    variable.write(_on_value(_TENSOR_UPDATES[op.name], variable, *operands, **op.attribute_values))
