"""What variables and tensor lists are while a function is converted."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value

RESOURCE = ir.Type.of_special("!tf_type.resource")
VARIANT = ir.Type.of_special("!tf_type.variant")
VARIABLE_HANDLE = "tf.VarHandleOp"


@dataclass(frozen=True, eq=False)
class Variable(ir.Handle):
    """A variable of the module, or a constant if it is `frozen` at a value."""

    name: str
    type: ir.Type
    frozen: np.ndarray | None = None

    def read(self) -> Value:
        if self.frozen is not None:
            return hlo.constant(self.frozen)
        return Value(ir.variables.load(self.name, self.type).ssa)

    def write(self, value: ir.Value) -> None:
        if self.frozen is not None:
            raise ir.Declined(f"the variable {self.name!r} is frozen")
        if value.type != self.type:
            raise ir.Declined(f"the variable {self.name!r} would change to a {value.type}")
        ir.variables.store(self.name, value)

    def materialize(self) -> ir.Value:
        frozen = {} if self.frozen is None else {"frozen": self.frozen}
        return ir.emit_unconverted(VARIABLE_HANDLE, [], RESOURCE, shared_name=self.name, **frozen)
