"""Brings the `tfl` dialect as upstream's tools write it to the form that our reader gives.

Upstream names functions where we have regions, and writes a variable tensor as a constant that its
op changes. Text that we printed ourselves stays as it is.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from xdsl.rewriter import InsertPoint, Rewriter

from tflower_compiler import ir
from tflower_compiler.ir.definitions import LSTM_INTERMEDIATES
from tflower_compiler.ir.operations import copy_block
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings import upstream as tf_upstream
from tflower_tflite.format import operators, tensors
from tflower_tflite.format.reader import BASIC_LSTM_STATES, RESOURCE, STATE_OPERANDS
from tflower_tflite.rewrites import resources, rewrite
from tflower_tflite.rewrites.halves import widen_halves

_PACKED: dict[str | None, int] = {"i2": 2, "i4": 4, "ui4": 4}
_STATES = {operators.op_name(builtin): places for builtin, places in STATE_OPERANDS.items()}


def from_upstream(module: ir.Module) -> None:
    """Changes `module` in place, as far as the passes need it."""
    tf_upstream.from_upstream(module)
    for op in list(ir.walk(module)):
        if op.name in _ADAPTERS:
            try:
                _ADAPTERS[op.name](op)
            except InvalidModelError as error:
                raise InvalidModelError(f"{ir.place_of(op)}: {error}") from None
    calls = [op for op in ir.walk(module) if op.name == "tfl.call_once"]
    _inline_initializers(module, [call for call in calls if not call.regions])
    declared = {op.get("sym_name") for op in ir.declarations(module)}
    if calls or any(_is_undeclared(op, declared) for op in ir.walk(module)):
        resources.declare_resources(module)


def as_model(module: ir.Module) -> None:
    """Also does all that is done to a .tflite file, if the text is the translation of one."""
    is_translated = "tfl.schema_version" in module.attributes
    for op in list(ir.walk(module)):
        if op.name == "stablehlo.composite":
            _replace(op, "func.call", {"callee": op["decomposition"]})
        elif op.name == "tfl.while":
            _inline_calls(module, op)
    _declare_states(module)
    from_upstream(module)
    if is_translated:
        widen_halves(module)
        rewrite(module)


def _replace(op: ir.Op, name: str, attributes: dict[str, Any]) -> None:
    ir.replace_op(op, ir.make_op(name, op.operands, op.types, attributes, node=op.node))


def _is_undeclared(op: ir.Op, declared: set[str]) -> bool:
    if op.name == "tfl.var_handle":
        if not isinstance(name := op.get("shared_name", ""), str | bytes):
            raise InvalidModelError(f"{ir.place_of(op)}: its shared_name must be a string")
        return "frozen" not in op.attributes and name not in declared
    return op.name == "tfl.hashtable"


def _as_region(module: ir.Module, name: str, user: ir.Op) -> ir.Block:
    function = ir.functions(module).get(name)
    if function is None:
        raise InvalidModelError(f"the function {name!r} is not defined")
    if function.is_ancestor(user):
        raise InvalidModelError(f"the function {name!r} calls itself")
    block = copy_block(function.body.block, {})
    end = ir.terminator(block)
    Rewriter.replace_op(end, ir.make_op("tfl.yield", end.operands))
    return block


def _inline_initializers(module: ir.Module, calls: list[ir.Op]) -> None:
    """The function that each call names becomes its region."""
    names = [str(call["session_init_function"]) for call in calls]
    for call, name in zip(calls, names, strict=True):
        blocks = [_as_region(module, name, call)]
        ir.replace_op(call, ir.make_op(call.name, [], [], call.attribute_values, blocks, call.node))
    called = {name for op in ir.walk(module) for name in ir.symbols_in(op.attribute_values)}
    for name in set(names) - called:
        Rewriter.erase_op(ir.functions(module)[name])


def _inline_calls(module: ir.Module, loop: ir.Op) -> None:
    """Lets the lowering see which values the body only hands on."""
    for region in loop.regions:
        block = region.block
        match ir.body_ops(block):
            case [call] if call.name == "func.call" and tuple(call.operands) == tuple(block.args):
                if tuple(ir.terminator(block).operands) == tuple(call.results):
                    region.add_block(_as_region(module, call["callee"], loop))
                    region.erase_block(block)


def _declare_states(module: ir.Module) -> None:
    """Each op reads its states from variables, and gives their new values as further results."""
    handles: dict[ir.SSAValue, str] = {}
    for op in list(ir.walk(module)):
        is_basic = op.name == "tfl.basic_lstm"
        places = BASIC_LSTM_STATES if is_basic else _STATES.get(op.name, ())
        states = [op.operands[place] for place in places if place < len(op.operands)]
        if not any(map(_is_constant_state, states)):
            continue
        operands, before, after = list(op.operands), [], []
        types = [*op.types, *map(ir.type_of, states)]
        new = ir.make_op(op.name, operands, types, op.attribute_values, node=op.node)
        for place, state, result in zip(places, states, new.results[len(op.results) :]):
            if not _is_constant_state(state):
                continue
            if state not in handles:
                handles[state] = f"state{len(ir.declarations(module))}"
                declaration = ir.variables.declare(handles[state], _initial(ir.Value(state)))
                Rewriter.insert_op(declaration, InsertPoint.at_start(module.body.block))
            handle = ir.make_op("tfl.var_handle", [], [RESOURCE], {"shared_name": handles[state]})
            read = ir.make_op("tfl.read_variable", handle.results, [ir.type_of(state)])
            new.operands[place] = read.results[0]
            before += [handle, read]
            after.append(ir.make_op("tfl.assign_variable", [*handle.results, result]))
        Rewriter.replace_op(op, [*before, new, *after], new.results[: len(op.results)])
    for op in list(ir.walk(module)):
        if "tfl.is_variable" in op.attributes and op.constant is not None:
            ir.set_attribute(op, "value", _initial(ir.Value(op.results[0])))


def _is_constant_state(state: ir.SSAValue) -> bool:
    return ir.Value(state).constant is not None


def _initial(state: ir.Value) -> np.ndarray:
    """A variable tensor starts at its zero point if it is int8, and else with zero bits.

    The value of its constant only keeps that apart from the others.
    """
    quantization = state.type.quantization
    start = quantization.zero_points[0] if quantization and state.dtype == np.int8 else 0
    return np.broadcast_to(np.array(start, state.dtype), state.shape)


def _lstm(op: ir.Op) -> None:
    types = [op.get(name) for name in LSTM_INTERMEDIATES]
    if all(isinstance(type_, ir.Type) for type_ in types):
        ir.set_attribute(op, "intermediates", types)


def _basic_lstm(op: ir.Op) -> None:
    _replace(op, "tfl.lstm", op.attribute_values | {"kernel_type": "BASIC"})


def _narrowing(op: ir.Op) -> None:
    if op.results and op.types[0].special in _PACKED:
        ir.set_attribute(op, "packed_bits", _PACKED[op.types[0].special])


def _product(op: ir.Op) -> None:
    types = list(map(ir.type_of, op.operands))
    if any(type_.special in _PACKED and type_.quantization is None for type_ in types):
        raise InvalidModelError("its weights have no scales: the text has lost those of blocks")


def _statistics(op: ir.Op) -> None:
    """It only notes the range that calibration has seen."""
    if len(op.operands) != 1 or len(op.results) != 1:
        raise InvalidModelError("it needs one operand and one result")
    Rewriter.replace_op(op, [], list(op.operands))


def _sparse_constant(op: ir.Op) -> None:
    """Its own `value` is a stand-in of zeros."""
    stored, layout = op["compressed_data"], op["s_param"]
    if not isinstance(layout, ir.Case) or len(op.results) != 1 or not op.types[0].is_static:
        raise InvalidModelError("it needs its sparsity, and one result of a static shape")
    value = stored.array if isinstance(stored, ir.Dense) else stored
    if isinstance(value, np.ndarray):
        shape = op.types[0].shape
        ir.limits.check_shape(shape, "its result")
        value = tensors.expanded(value.ravel(), _sparsity(layout.value), shape)
    for use in op.results[0].uses:
        if use.operation.name == "tfl.fully_connected" and use.index == 1:
            ir.set_attribute(use.operation, "sparse_weights", True)
    _replace(op, "tfl.pseudo_const", {"value": value})


def _sparsity(text: str) -> Any:
    """The schema's object for the body of `#tfl.sparsity_parameter`."""

    def numbers(name: str, text: str) -> Sequence[int]:
        found = re.search(rf"\b{name}\s*=\s*(\[[^]]*\]|\d+)", text)
        return list(map(int, re.findall(r"\d+", found[1]))) if found else []

    levels = [
        schema.DimensionMetadataT(
            format=schema.DimensionType.SPARSE_CSR
            if "SPARSE" in level
            else schema.DimensionType.DENSE,
            denseSize=sum(numbers("dense_size", level)),
            arraySegments=schema.Int32VectorT(np.array(numbers("segments", level), np.int64)),
            arrayIndices=schema.Int32VectorT(np.array(numbers("indices", level), np.int64)),
        )
        for level in re.split(r"\bformat\b", text)[1:]
    ]
    order, blocked = (
        np.array(numbers(name, text), int) for name in ("traversal_order", "block_map")
    )
    return schema.SparsityParametersT(order, blocked, levels)


_ADAPTERS: dict[str, Callable[[ir.Op], None]] = {
    "quantfork.stats": _statistics,
    "tfl.basic_lstm": _basic_lstm,
    "tfl.cast": _narrowing,
    "tfl.fully_connected": _product,
    "tfl.lstm": _lstm,
    "tfl.pseudo_sparse_const": _sparse_constant,
    "tfl.pseudo_sparse_qconst": _sparse_constant,
    "tfl.quantize": _narrowing,
    "tfl.unidirectional_sequence_lstm": _lstm,
}
