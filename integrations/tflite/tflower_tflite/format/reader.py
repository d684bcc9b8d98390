"""Reads the subgraphs of a file into the `tfl` dialect, op for op, under upstream MLIR's names.

The dialect departs from upstream in a few places:

- Subgraphs are regions.
- A variable tensor is read and assigned as a resource variable is, and a recurrent op gives its
  new state as further results.
- Elements of 2 and 4 bits are held in bytes. A constant of them, or a conversion to them, has the
  attribute `packed_bits`.
- A `tfl.fully_connected` whose weights were stored sparse has `sparse_weights`.
- `tfl.blend_nd`, `tfl.blockwise_dequantize` and `tfl.set_row` are ours, and have no builtin.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tflower_compiler import ir
from tflower_runtime.errors import InvalidModelError, UnsupportedError
from tflower_tflite.format import operators, tensors
from tflower_tflite.format.flatbuffer import ABSENT, File, integers, item
from tflower_tflite.format.operators import text
from tflower_tflite.format.signatures import variable_name

RESOURCE = ir.Type.of_special("!tf_type.resource")

STATE_OPERANDS = {
    "BIDIRECTIONAL_SEQUENCE_LSTM": (35, 36, 37, 38),
    "BIDIRECTIONAL_SEQUENCE_RNN": (4, 8),
    "LSTM": (18, 19),
    "RNN": (4,),
    "SVDF": (4,),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (18, 19),
    "UNIDIRECTIONAL_SEQUENCE_RNN": (4,),
}
"""The operands that LiteRT updates in place. Our ops give their new values as further results."""

BASIC_LSTM_STATES = (1, 4)

RANDOM_OPS = ("tfl.multinomial", "tfl.random_standard_normal", "tfl.random_uniform")

ir.declare_effects("tfl.read_variable", *RANDOM_OPS)


@dataclass
class _Shared:
    """What the subgraphs of one file have in common."""

    file: File
    variables: dict[str, np.ndarray] = field(default_factory=dict)
    constants: dict[Hashable, np.ndarray | None] = field(default_factory=dict)


def read_module(file: File, names: dict[int, str]) -> ir.Module:
    """A module with a function for each subgraph in `names`. The others become regions."""
    shared = _Shared(file)
    functions = []
    calls = ir.limits.CallGraph(functools.partial(_contents, file), "subgraph {}".format)
    for index, name in names.items():
        calls.check(index)
        with ir.Builder().active():
            block = _SubgraphReader(shared, index).block("func.return")
        functions.append(ir.make_function(name, block))
    declarations = [ir.variables.declare(*variable) for variable in shared.variables.items()]
    return ir.make_module([*declarations, *functions])


def _builtin(file: File, operator: Any) -> str:
    code = item(file.model.operatorCodes, operator.opcodeIndex, "operator code")
    return operators.builtin_of(code)


def _take_subgraphs(attributes: dict[str, Any]) -> list[int]:
    """Removes the options that name subgraphs, and returns those in the order of their regions."""
    keys = [key for key in operators.REGION_OPTIONS if key in attributes]
    return [int(index) for key in keys for index in np.ravel(attributes.pop(key))]


def _contents(file: File, index: int) -> tuple[int, list[int]]:
    """How many operators a subgraph has, and the subgraphs that they run."""
    found = file.subgraph(index).operators or ()
    builtins = ((_builtin(file, operator), operator) for operator in found)
    options = (
        operators.attributes_of(*pair) for pair in builtins if operators.has_regions(pair[0])
    )
    return len(found), [callee for one in options for callee in _take_subgraphs(one)]


class _SubgraphReader:
    """Reads one use of a subgraph."""

    def __init__(self, shared: _Shared, index: int) -> None:
        self.shared = shared
        self.index = index
        self.subgraph = shared.file.subgraph(index)
        self.values: dict[int, ir.Value] = {}
        self.constants_begun: set[int] = set()

    def tensor(self, index: int) -> Any:
        return item(self.subgraph.tensors, index, "tensor")

    def block(self, terminator: str, captured: Sequence[ir.Value | None] | None = None) -> ir.Block:
        """An input with a value in `captured` takes that from above; the rest are arguments."""
        inputs = integers(self.subgraph.inputs)
        if captured is not None and len(captured) != len(inputs):
            raise InvalidModelError(
                f"subgraph {self.index} has {len(inputs)} inputs, and is given {len(captured)}"
            )
        self.values = {i: value for i, value in zip(inputs, captured or ()) if value is not None}
        free = [index for index in inputs if index not in self.values]

        def body(*arguments: ir.Value) -> list[ir.Value]:
            self.values = {i: self.as_declared(i, value) for i, value in self.values.items()}
            self.values.update(zip(free, arguments))
            for operator in self.subgraph.operators or ():
                self.read_operator(operator)
            results = map(self.value, integers(self.subgraph.outputs))
            return [result for result in results if result.type != RESOURCE]

        return ir.build_block([self.declared_type(index) for index in free], body, terminator)

    def as_declared(self, index: int, given: ir.Value) -> ir.Value:
        """LiteRT copies the stored values into a subgraph, where its own scale counts."""
        own = self.declared_type(index).quantization
        if given.type.quantization == own or given.type.special:
            return given
        node = text(self.tensor(index).name)
        return self.emit("tfl.cast", node, [given], given.type.with_quantization(own))

    def declared_type(self, index: int) -> ir.Type:
        tensor = self.tensor(index)
        return tensors.tensor_type(tensor, tensors.declared_shape(tensor))

    def result_type(self, index: int) -> ir.Type:
        """Old files give no shape where it is not known, and so do they for a scalar."""
        type_ = self.declared_type(index)
        is_ranked = type_.shape or type_.special or self.tensor(index).hasRank
        return type_ if is_ranked else type_.with_shape(None)

    def emit(
        self, name: str, node: str, operands: Sequence[ir.Value], type_: ir.Type, **attributes: Any
    ) -> ir.Value:
        ir.current_builder().node = node
        return ir.emit(name, operands, type_, **attributes)

    def data(self, index: int) -> np.ndarray | None:
        """Tensors that read the same bytes in the same way share one array."""
        file, constants, tensor = self.shared.file, self.shared.constants, self.tensor(index)
        raw = file.buffer(tensor.buffer)
        key = raw.ctypes.data, raw.size, tensor.type, tensor.sparsity, *integers(tensor.shape)
        if key not in constants:
            constants[key] = tensors.constant_data(file, tensor)
        return constants[key]

    def value(self, index: int) -> ir.Value:
        """The value that a tensor has at this point of the subgraph."""
        if index in self.values:
            return self.values[index]
        if index == ABSENT:
            self.values[index] = self.emit("tfl.no_value", "", [], ir.NONE)
        elif self.tensor(index).isVariable:
            type_ = tensors.tensor_type(self.tensor(index), self.variable_initial(index).shape)
            return ir.emit("tfl.read_variable", [self.variable_handle(index)], type_)
        else:
            self.values[index] = self.constant(index)
        return self.values[index]

    def constant(self, index: int) -> ir.Value:
        tensor = self.tensor(index)
        name = text(tensor.name)
        if index in self.constants_begun:
            raise InvalidModelError(f"the scales of the tensor {name!r} depend on that tensor")
        self.constants_begun.add(index)
        value = self.stored_values(index)
        details = tensor.quantization and tensor.quantization.details
        if isinstance(details, schema.MultiAxisQuantizationT):
            raise UnsupportedError(f"the tensor {name!r} has scales along several axes")
        if not isinstance(details, schema.BlockwiseQuantizationT):
            return value
        # Tensor 0 is an input, so an index of 0 is the schema's default and means none.
        operands = [value, self.value(details.scales), self.value(details.zeroPoints or ABSENT)]
        block_shape = integers(details.blockShape) or [1] * (value.rank - 1) + [details.blockSize]
        real = ir.Type(value.shape, np.float32)
        return self.emit(
            "tfl.blockwise_dequantize", name, operands, real, block_shape=tuple(block_shape)
        )

    def stored_values(self, index: int) -> ir.Value:
        tensor = self.tensor(index)
        name, shape = text(tensor.name), tensors.stored_shape(tensor)
        type_ = tensors.tensor_type(tensor, shape)
        if packed := tensors.packed_weight(self.shared.file, tensor):
            raw, bits = packed
            stored = self.emit("tfl.pseudo_const", name, [], ir.Type.of(raw), value=raw)
            return self.emit("tfl.unpack_bits", name, [stored], type_, bits=bits)
        if (data := self.data(index)) is None:
            if 0 not in shape:
                raise InvalidModelError(
                    f"the tensor {name or index!r} is read before it is written"
                )
            data = np.empty(shape, type_.dtype)
        kind = "tfl.pseudo_qconst" if type_.quantization else "tfl.pseudo_const"
        return self.emit(kind, name, [], type_, value=data, **self.packing(index))

    def variable_initial(self, index: int) -> np.ndarray:
        """A variable tensor starts at its zero point if it is int8, and else with zero bits."""
        type_ = self.declared_type(index)
        is_offset = type_.quantization and type_.dtype == np.int8
        start = type_.quantization.zero_points[0] if type_.quantization and is_offset else 0
        shape = tensors.stored_shape(self.tensor(index))
        return np.broadcast_to(
            np.array(b"" if type_.dtype == ir.STRING else start, type_.dtype), shape
        )

    def variable_handle(self, index: int) -> ir.Value:
        name = variable_name(self.index, index)
        self.shared.variables.setdefault(name, self.variable_initial(index))
        node = text(self.tensor(index).name)
        return self.emit("tfl.var_handle", node, [], RESOURCE, container="", shared_name=name)

    def first_value(self, inputs: list[int], outputs: list[int]) -> np.ndarray | None:
        """What a DEQUANTIZE of a constant puts into a variable tensor, which LiteRT does only once.

        The converter writes the state of a float16 LSTM so, and it lasts from call to call.
        """
        if len(inputs) != 1 or len(outputs) != 1 or not self.tensor(outputs[0]).isVariable:
            return None
        if inputs[0] in integers(self.subgraph.inputs) or self.tensor(inputs[0]).isVariable:
            return None
        stored, zeros = self.data(inputs[0]), self.variable_initial(outputs[0])
        if stored is None or stored.shape != zeros.shape or zeros.dtype != np.float32:
            return None
        if (encoding := self.declared_type(inputs[0]).quantization) and encoding.axis is None:
            return (stored.astype(np.float32) - encoding.zero_point) * np.float32(encoding.scale)
        return stored.astype(np.float32) if ir.is_float(stored.dtype) else None

    def read_operator(self, operator: Any) -> None:
        file = self.shared.file
        builtin = _builtin(file, operator)
        inputs = integers(operator.inputs)
        outputs = [index for index in integers(operator.outputs) if index != ABSENT]
        if builtin == "DEQUANTIZE" and (first := self.first_value(inputs, outputs)) is not None:
            self.shared.variables[variable_name(self.index, outputs[0])] = first
            return
        operands = [self.value(index) for index in inputs]
        attributes = operators.attributes_of(builtin, operator)
        if builtin == "CUSTOM":
            place = operator.largeCustomOptionsOffset, operator.largeCustomOptionsSize
            attributes["custom_code"] = text(
                file.model.operatorCodes[operator.opcodeIndex].customCode
            )
            attributes["custom_option"] = file.bytes_at(*place, operator.customOptions).tobytes()
        for key in attributes.keys() & {"key_dtype", "value_dtype"}:
            attributes[key] = tensors.tensor_type(schema.TensorT(type=attributes[key]), ()).dtype
        if builtin in ("CAST", "QUANTIZE") and outputs:
            attributes |= self.narrowing(builtin, outputs[0])
        if builtin == "FULLY_CONNECTED":
            attributes |= self.weights_form(inputs, attributes.pop("quant_spec", b""))
        if builtin == "RESHAPE":
            operands = self.reshape_operands(operands, attributes.pop("new_shape", ()))
        if builtin in ("SELECT", "SELECT_V2") and outputs:
            operands = self.select_operands(builtin, operands, self.declared_type(outputs[0]))
        if intermediates := integers(operator.intermediates):
            attributes["intermediates"] = list(map(self.declared_type, intermediates))
        blocks = self.regions(builtin, operands, attributes)
        if builtin in ("IF", "STABLEHLO_CASE"):
            operands = operands[:1]
        if builtin == "WHILE":
            # Regions capture handles, so that a loop carries nothing but tensors.
            pairs = list(zip(outputs, operands))
            self.values.update(pair for pair in pairs if pair[1].type == RESOURCE)
            outputs = [output for output, operand in pairs if operand.type != RESOURCE]
            operands = [operand for operand in operands if operand.type != RESOURCE]
        is_basic = attributes.get("kernel_type") == "BASIC"
        states = BASIC_LSTM_STATES if is_basic else STATE_OPERANDS.get(builtin, ())
        updated = [position for position in states if position < len(inputs)]
        types = [*map(self.result_type, outputs), *(operands[i].type for i in updated)]
        for key in attributes.keys() & {"out_type", "output_type"}:
            # LiteRT lets the option overrule the tensor.
            dtype = attributes.pop(key)
            types = [ir.Type(type_.shape if type_.is_ranked else None, dtype) for type_ in types]
        ir.current_builder().node = text(self.tensor(outputs[0]).name) if outputs else ""
        results = ir.emit_many(operators.op_name(builtin), operands, types, attributes, blocks)
        for index, result in zip([*outputs, *(inputs[i] for i in updated)], results):
            if index != ABSENT and self.tensor(index).isVariable:
                ir.emit_many("tfl.assign_variable", [self.variable_handle(index), result], [])
            elif index in outputs:
                self.values[index] = result

    def narrowing(self, builtin: str, output: int) -> dict[str, int]:
        """What a conversion must know of a result that we hold in a wider type than its own."""
        element = tensors.ELEMENT_NAMES.get(self.tensor(output).type, "")
        if element in tensors.FLOAT8:
            raise UnsupportedError(f"{builtin} to float8 is not supported")
        return self.packing(output)

    def packing(self, index: int) -> dict[str, int]:
        element = tensors.ELEMENT_NAMES.get(self.tensor(index).type, "")
        return {"packed_bits": tensors.PACKED[element][0]} if element in tensors.PACKED else {}

    def weights_form(self, inputs: list[int], quant_spec: bytes) -> dict[str, bool]:
        """What FULLY_CONNECTED must know of its weights besides their values."""
        weights = self.tensor(item(inputs, 1, "operand"))
        if quant_spec:
            raise UnsupportedError(
                f"the FULLY_CONNECTED with the weights {text(weights.name)!r} has a quant_spec, "
                "which is not supported"
            )
        return {"sparse_weights": True} if weights.sparsity else {}

    def reshape_operands(self, operands: list[ir.Value], new_shape: ir.Shape) -> list[ir.Value]:
        """LiteRT takes the shape from the options unless it is given a vector of int32."""
        if len(operands) == 2:
            given = operands[1].type
            if given.dtype == np.int32 and (not given.is_ranked or len(given.shape) == 1):
                return operands
        # Old files write the shape of a scalar as [0].
        return [*operands[:1], self.shape_constant(() if new_shape == (0,) else new_shape)]

    def select_operands(
        self, builtin: str, operands: list[ir.Value], result: ir.Type
    ) -> list[ir.Value]:
        """LiteRT does not broadcast single elements: the result keeps its shape in the file."""
        types = [result, *(operand.type for operand in operands)]
        are_single = all(type_.is_static and type_.size == 1 for type_ in types)
        if not are_single:
            return operands
        # Where broadcasting gives that shape too, the operands stay free to be resized.
        ranks = [operand.rank for operand in operands]
        if len(result.shape) == max(ranks, default=0) and (
            builtin == "SELECT_V2" or ranks[1:] == [len(result.shape)] * 2
        ):
            return operands
        shape = self.shape_constant(result.shape)
        return [
            self.emit("tfl.reshape", "", [operand, shape], operand.type.with_shape(result.shape))
            for operand in operands
        ]

    def shape_constant(self, shape: ir.Shape) -> ir.Value:
        sizes = np.array(shape, np.int32)
        return self.emit("tfl.pseudo_const", "", [], ir.Type.of(sizes), value=sizes)

    def regions(
        self, builtin: str, operands: list[ir.Value], attributes: dict[str, Any]
    ) -> list[ir.Block]:
        """Takes the subgraphs that an operator names out of `attributes`, and reads them."""
        captured: Sequence[ir.Value | None] | None = None
        if builtin in ("IF", "STABLEHLO_CASE"):
            captured = operands[1:]
        elif builtin == "STABLEHLO_COMPOSITE":
            captured = operands
        elif builtin == "WHILE":
            captured = [operand if operand.type == RESOURCE else None for operand in operands]
        indices = _take_subgraphs(attributes)
        if builtin == "CALL_ONCE":
            attributes["session_init_function"] = f"subgraph{indices[0]}"
        return [_SubgraphReader(self.shared, i).block("tfl.yield", captured) for i in indices]
