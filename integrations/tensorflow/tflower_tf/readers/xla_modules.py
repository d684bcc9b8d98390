"""Unpacks the StableHLO bytecode of each `XlaCallModule` into functions of the module around it.

The ops whose shapes are settled stay StableHLO. Any other becomes an op of the dialect `xla`,
which `stablehlo/refine` turns back once the input shapes are known.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

from tflower_compiler import ir
from tflower_compiler.stablehlo import chlo
from tflower_compiler.stablehlo.expand.shorthands import ANNOTATIONS
from tflower_compiler.stablehlo.importing import ALWAYS_REFINED, own_attributes
from tflower_runtime.errors import UnsupportedError
from tflower_tf.lowerings import PATTERNS

_DECOMPOSED = ("chlo.ragged_dot", "chlo.scan")
"""As composites, these have their axes and their region in another form."""
_PLACEMENTS = ("sdy.propagation_barrier", "sdy.reshard", "sdy.sharding_constraint")
_WITHOUT_MEANING = ("sdy.sharding_group", "stablehlo.after_all", "stablehlo.create_token")


def unpack_modules(module: ir.Module) -> None:
    """Afterwards the attribute `module` of each `XlaCallModule` names its `main` function."""
    taken = set(ir.functions(module))
    prefixes = (f"xla_module_{number}." for number in itertools.count())
    for op in [op for op in ir.walk(module) if op.name == "tf.XlaCallModule"]:
        prefix = next(free for free in prefixes if not any(n.startswith(free) for n in taken))
        try:
            functions = _Unpacker(op, prefix).functions()
        except Exception as error:
            ir.blame(op, error, list(op.operand_types))
        module.body.block.add_ops(functions)
        ir.set_attribute(op, "module", ir.Symbol(f"{prefix}main"))


def _tensors(values: Iterable[ir.SSAValue]) -> list[ir.SSAValue]:
    """Tokens are left out: they only order effects, and our ops take effect in order anyway."""
    kept = []
    for value in values:
        if not isinstance(value.type, ir.Type):
            raise UnsupportedError(f"an XlaCallModule has a value of the type {value.type}")
        if value.type.special != "!stablehlo.token":
            kept.append(value)
    return kept


class _Unpacker:
    """Copies the functions of one `XlaCallModule`, with `prefix` before their names."""

    def __init__(self, call: ir.Op, prefix: str) -> None:
        self._call, self._prefix = call, prefix
        self._values: dict[ir.SSAValue, ir.SSAValue] = {}

    def functions(self) -> list[ir.Function]:
        if self._call.get("dim_args_spec"):
            raise UnsupportedError("an XlaCallModule has dim_args_spec, which TensorFlow dropped")
        # Only these models pay for loading jaxlib.
        from tflower_tf.readers.bytecode import read_bytecode

        module = read_bytecode(self._call["module"].encode(errors="surrogateescape"))
        return [
            ir.make_function(self._prefix + name, self._block(function.body.block), public=False)
            for name, function in ir.functions(module).items()
        ]

    def _block(self, source: ir.Block) -> ir.Block:
        arguments = _tensors(source.args)
        block = ir.make_block(list(map(ir.type_of, arguments)))
        self._values.update(zip(arguments, block.args))
        for op in [*ir.body_ops(source), ir.terminator(source)]:
            operands = [self._values[operand] for operand in _tensors(op.operands)]
            results = _tensors(op.results)
            if op.name in _PLACEMENTS or op.get("call_target_name") in ANNOTATIONS:
                self._values.update(zip(results, operands))
            elif not self._is_dropped(op):
                types, blocks = list(map(ir.type_of, results)), list(map(self._block, op.blocks))
                name, attributes = self._translated(op, types)
                attributes = ir.attributes_for(name, attributes)
                block.add_op(copy := ir.make_op(name, operands, types, attributes, blocks))
                self._values.update(zip(results, copy.results))
        return block

    def _is_dropped(self, op: ir.Op) -> bool:
        if op.get("call_target_name") == "shape_assertion":
            return "shape_assertions" in self._call.get("disabled_checks", ())
        return op.name in _WITHOUT_MEANING

    def _translated(self, op: ir.Op, types: list[ir.Type]) -> tuple[str, dict[str, Any]]:
        """The name and the attributes of the copy of `op`."""
        attributes = self._attributes(op)
        dialect, _, kind = op.name.partition(".")
        if any(type_.quantization or type_.special for type_ in types):
            raise UnsupportedError(f"an XlaCallModule has a {op.name} that gives {types}")
        if op.name == "stablehlo.composite":
            if op["name"] in chlo.PATTERNS and op["name"] not in _DECOMPOSED:
                return op["name"], attributes
            return "func.call", {"callee": attributes["decomposition"]}
        if op.name == "stablehlo.custom_call":
            return self._custom_call(op, attributes)
        is_open = kind in ALWAYS_REFINED or not all(type_.is_static for type_ in types)
        return f"xla.{kind}" if dialect == "stablehlo" and is_open else op.name, attributes

    def _custom_call(self, op: ir.Op, attributes: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        target = op["call_target_name"]
        if target == "tf.call_tf_function":
            position = op["tf.backend_config"]["called_index"]
            return "func.call", {"callee": self._call["function_list"][position]}
        if target in chlo.PATTERNS:
            return target, attributes
        name = f"xla.custom_call.{target}"
        return name if name in PATTERNS else "xla.custom_call", attributes

    def _attributes(self, op: ir.Op) -> dict[str, Any]:
        return {name: self._renamed(value) for name, value in own_attributes(op).items()}

    def _renamed(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._renamed, value))
        return ir.Symbol(self._prefix + value) if isinstance(value, ir.Symbol) else value
