"""Variables, and the subgraph that sets them up."""

from __future__ import annotations

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_tf.lowerings import variables
from tflower_tflite.general.registry import lowers

lowers("tfl.var_handle")(variables.var_handle)
lowers("tfl.read_variable")(variables.read_variable)
lowers("tfl.assign_variable")(variables.assign_variable)


@lowers("tfl.call_once")
def call_once(*, session_init_function: str, op: ir.Op) -> None:
    """A variable with the subgraph's name tells whether it has run."""

    def initialize() -> list[ir.Value]:
        ir.variables.store(session_init_function, hlo.constant(True))
        return ir.current_conversion().inline(op.blocks[0], [])

    has_run = ir.variables.load(session_init_function, ir.Type((), np.bool_))
    hlo.if_(has_run, list, initialize)
