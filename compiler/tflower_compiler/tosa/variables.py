"""Translates between TOSA's variables and those of `ml_program`, which all our levels use."""

from __future__ import annotations

from typing import Any

import numpy as np

from tflower_compiler import ir
from tflower_compiler.ir import variables
from tflower_compiler.stablehlo import hlo
from tflower_runtime.errors import InvalidModelError

DECLARE = "tosa.variable"

_ACCESSES = {variables.LOAD: "tosa.variable_read", variables.STORE: "tosa.variable_write"}

IN_BYTES = ir.Patterns()
"""Makes loads and stores fit what `to_tosa` declares."""

ir.declare_effects("tosa.variable_read")


def is_in_bytes(dtype: np.dtype) -> bool:
    """Whether a variable needs `as_stored`, since those of TOSA 1.0 hold only i8 and floats."""
    return dtype.kind in "bc" or (dtype.kind in "iu" and dtype.itemsize > 1)


def as_stored(value: np.ndarray) -> np.ndarray:
    """What an export's variable holds for `value`: a row of bytes for each element, if need be."""
    if not is_in_bytes(value.dtype):
        return value
    return np.ascontiguousarray(value).reshape(-1, 1).view(np.int8)


@IN_BYTES.lowers(variables.LOAD)
def load(*, op: ir.Op) -> ir.Value:
    [type_] = op.types
    if not (type_.is_static and is_in_bytes(type_.dtype)):
        return ir.emit_unconverted(op.name, [], type_, **op.attribute_values)
    stored = ir.Type([type_.size, type_.dtype.itemsize], np.int8)
    rows = ir.emit_unconverted(op.name, [], stored, **op.attribute_values)
    if type_.dtype.kind != "c":
        convert = hlo.convert if type_.dtype.kind == "b" else hlo.bitcast_convert
        return hlo.reshape(convert(rows, type_.dtype), type_.shape)
    parts = hlo.bitcast_convert(hlo.reshape(rows, [type_.size, 2, -1]), np.finfo(type_.dtype).dtype)
    return hlo.reshape(hlo.complex_(*(hlo.take(parts, n, 1) for n in (0, 1))), type_.shape)


@IN_BYTES.lowers(variables.STORE)
def store(x: Any, *, op: ir.Op) -> None:
    if x.type.is_static and is_in_bytes(x.dtype):
        flat, shape = hlo.reshape(x, [x.size]), [x.size, x.dtype.itemsize]
        flat = hlo.stack([hlo.real(flat), hlo.imag(flat)], 1) if x.dtype.kind == "c" else flat
        convert = hlo.convert if x.dtype.kind == "b" else hlo.bitcast_convert
        x = hlo.reshape(convert(flat, np.int8), shape)
    builder = ir.current_builder()
    builder.block.add_op(ir.make_op(op.name, [x.ssa], [], op.attribute_values, node=builder.node))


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
        initial = as_stored(op["value"])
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
