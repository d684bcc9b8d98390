"""A module's variables, in the `ml_program` dialect, which IREE reads too."""

from __future__ import annotations

import numpy as np

from tflower_compiler.ir.attributes import Symbol
from tflower_compiler.ir.builder import Value, emit, emit_many
from tflower_compiler.ir.operations import Module, Op, declarations, declare_effects, make_op
from tflower_compiler.ir.types import Type

DECLARE = "ml_program.global"
LOAD = "ml_program.global_load"
STORE = "ml_program.global_store"

RESIZES = "resizes"
"""Marks each access, at a source's level, to a variable whose shape may change."""

declare_effects(LOAD)


def declare(name: str, initial: np.ndarray) -> Op:
    """The module member that defines a variable."""
    attributes = {
        "sym_name": name,
        "sym_visibility": "private",
        "is_mutable": None,
        "type": Type.of(initial),
        "value": initial,
    }
    return make_op(DECLARE, attributes=attributes)


def load(name: str, type_: Type) -> Value:
    return emit(LOAD, [], type_, **{"global": Symbol(name)})


def store(name: str, value: Value) -> None:
    emit_many(STORE, [value], [], {"global": Symbol(name)})


def initial_values(module: Module) -> dict[str, np.ndarray]:
    return {
        op["sym_name"]: np.require(op["value"], requirements=["C", "A"])
        for op in declarations(module)
        if op.name == DECLARE
    }
