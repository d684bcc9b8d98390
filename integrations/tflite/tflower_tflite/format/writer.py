"""Writes small .tflite files, for tests.

model = ModelWriter()
x = model.input([1, 8], np.int8, scale=0.1, zero_point=-3)
y = model.constant(np.ones(8, np.int8), scale=0.5)
total = model.op("ADD", [x, y], Spec(np.int8, scale=0.2), fused_activation_function="RELU")
content = model.finish(total)
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import ArrayLike, DTypeLike

from tflower_tflite.format import operators, tensors
from tflower_tflite.format.flatbuffer import ABSENT
from tflower_tflite.format.storage import IDENTIFIER

__all__ = ["ModelWriter", "Spec", "SubgraphWriter", "WrittenTensor"]

_LARGEST_DEPRECATED_CODE = 127
_SCHEMA_VERSION = 3


@dataclass(frozen=True)
class Spec:
    """A tensor's type. `dtype` may be a name of the schema, such as "INT4" or "RESOURCE".

    Results need no shape: LiteRT and tflower both work it out. -1 is an unknown dimension.
    """

    dtype: DTypeLike = np.float32
    scale: ArrayLike | None = None
    zero_point: ArrayLike = 0
    axis: int = 0
    shape: Sequence[int] | None = None


@dataclass(frozen=True)
class WrittenTensor:
    """`table` is the schema's object, which a test may change further."""

    index: int
    spec: Spec
    table: Any = field(repr=False)


class SubgraphWriter:
    """Adds tensors and operators to one subgraph."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.index = len(model.subgraphs)
        self.table = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        model.subgraphs.append(self.table)
        self.samples: list[np.ndarray] = []

    def tensor(self, spec: Spec, name: str | None = None) -> WrittenTensor:
        index = len(self.table.tensors)
        table = schema.TensorT(name=name or f"t{index}", type=element_code(spec.dtype))
        if spec.shape is not None:
            table.shape, table.hasRank = [abs(size) for size in spec.shape], True
            table.shapeSignature = list(spec.shape) if -1 in spec.shape else None
        if spec.scale is not None:
            scales = np.ravel(spec.scale).astype(np.float32)
            zero_points = np.broadcast_to(spec.zero_point, scales.shape).astype(np.int64)
            table.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=zero_points, quantizedDimension=spec.axis
            )
        self.table.tensors.append(table)
        return WrittenTensor(index, spec, table)

    def input(
        self,
        shape: Sequence[int],
        dtype: DTypeLike = np.float32,
        name: str | None = None,
        **quantization: Any,
    ) -> WrittenTensor:
        """`quantization` is `scale`, `zero_point` and `axis`, here and below."""
        tensor = self.tensor(Spec(dtype, shape=shape, **quantization), name)
        self.table.inputs.append(tensor.index)
        return tensor

    def feed(self, sample: np.ndarray, **quantization: Any) -> WrittenTensor:
        """An input of the type of `sample`, which joins `samples`."""
        self.samples.append(np.asarray(sample))
        return self.input(sample.shape, sample.dtype, **quantization)

    def constant(
        self, value: Any, dtype: DTypeLike | None = None, **quantization: Any
    ) -> WrittenTensor:
        """Python numbers become int32 and float32."""
        array = np.asarray(value)
        if dtype is None:
            narrow = {"i": np.int32, "f": np.float32}.get(array.dtype.kind, array.dtype)
            dtype = array.dtype if isinstance(value, np.ndarray | np.generic) else narrow
        tensor = self.tensor(Spec(dtype, shape=array.shape, **quantization))
        tensor.table.buffer = len(self.model.buffers)
        content = _encode(array, tensors.ELEMENT_NAMES[tensor.table.type])
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(content, np.uint8)))
        return tensor

    def variable(
        self, shape: Sequence[int], dtype: DTypeLike = np.float32, **quantization: Any
    ) -> WrittenTensor:
        """A variable tensor, such as the state of an LSTM."""
        tensor = self.tensor(Spec(dtype, shape=shape, **quantization))
        tensor.table.isVariable = True
        return tensor

    def op(
        self,
        builtin: str,
        inputs: Sequence[Any],
        results: Spec | DTypeLike | list[Spec] | None = None,
        **options: Any,
    ) -> Any:
        """Adds an operator, such as "CONV_2D" or "CUSTOM:Name", and returns its result or results.

        An input is a tensor, None, or a value for `constant`. `results` is a Spec, a dtype, or a
        list of Specs; by default there is one, of the type of the first input. Options are spelled
        as the attributes of the `tfl` dialect, and a subgraph is given as its writer. There are
        also `version`, `intermediates` (Specs) and `custom_options` (bytes).
        """
        operands = [
            given if given is None or isinstance(given, WrittenTensor) else self.constant(given)
            for given in inputs
        ]
        if results is None and operands[0] is not None:
            first = operands[0].spec
            results = Spec(first.dtype, first.scale, first.zero_point, first.axis)
        specs: list[Any] = results if isinstance(results, list) else [results]
        outputs = [self.tensor(s if isinstance(s, Spec) else Spec(s)) for s in specs]
        builtin, _, custom_code = builtin.partition(":")
        operator = schema.OperatorT(
            opcodeIndex=self._opcode(builtin, custom_code, options.pop("version", 1)),
            inputs=[ABSENT if operand is None else operand.index for operand in operands],
            outputs=[output.index for output in outputs],
            intermediates=[self.tensor(spec).index for spec in options.pop("intermediates", ())],
        )
        if custom_options := options.pop("custom_options", None):
            operator.customOptions = np.frombuffer(custom_options, np.uint8)
        _set_options(operator, builtin, options)
        self.table.operators.append(operator)
        return outputs if isinstance(results, list) else outputs[0]

    def outputs(self, *results: WrittenTensor) -> SubgraphWriter:
        self.table.outputs = [result.index for result in results]
        return self

    def signature(self, key: str, outputs: Mapping[str, WrittenTensor]) -> None:
        """Sets the outputs, and makes the subgraph callable with its inputs' names."""
        self.outputs(*outputs.values())
        inputs = [schema.TensorMapT(self.table.tensors[i].name, i) for i in self.table.inputs]
        results = [schema.TensorMapT(name, tensor.index) for name, tensor in outputs.items()]
        self.model.signatureDefs.append(schema.SignatureDefT(inputs, results, key, self.index))

    def _opcode(self, builtin: str, custom_code: str, version: int) -> int:
        number = getattr(schema.BuiltinOperator, builtin)
        deprecated = min(number, _LARGEST_DEPRECATED_CODE)
        code = schema.OperatorCodeT(deprecated, custom_code or None, version, number)
        self.model.operatorCodes.append(code)
        return len(self.model.operatorCodes) - 1


class ModelWriter(SubgraphWriter):
    """A model, and its first subgraph."""

    def __init__(self) -> None:
        model = schema.ModelT(_SCHEMA_VERSION, [], [], buffers=[schema.BufferT()], signatureDefs=[])
        super().__init__(model)

    def subgraph(self) -> SubgraphWriter:
        return SubgraphWriter(self.model)

    def finish(self, *results: WrittenTensor) -> bytes:
        """The file. `results` are the outputs of the first subgraph, unless those are set."""
        if results:
            self.outputs(*results)
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), IDENTIFIER)
        return bytes(builder.Output())


def element_code(dtype: Any) -> int:
    """The schema's number for a dtype, or for one of its own names."""
    if not (isinstance(dtype, str) and dtype.isupper()):
        dtype = "STRING" if np.dtype(dtype).kind in "OS" else np.dtype(dtype).name.upper()
    return int(getattr(schema.TensorType, dtype))


def _encode(array: np.ndarray, element: str) -> bytes:
    if element == "STRING":
        return tensors.string_bytes(array)
    if element in tensors.PACKED:
        bits = np.unpackbits(array.astype(np.uint8).reshape(-1, 1), axis=1, bitorder="little")
        return np.packbits(bits[:, : tensors.PACKED[element][0]], bitorder="little").tobytes()
    return array.astype(tensors.DTYPES[element]).tobytes()


def _set_options(operator: Any, builtin: str, options: Mapping[str, Any]) -> None:
    name = operators.options_name(builtin)
    table = getattr(schema, f"{name}T")() if name else None
    fields = {operators.snake_case(field): field for field in vars(table)} if table else {}
    for key, value in options.items():
        if isinstance(value, SubgraphWriter):
            value = value.index
        elif isinstance(value, type | np.dtype):
            value = element_code(value)
        elif isinstance(value, str) and key in operators.ENUMERATED_OPTIONS:
            value = {v: k for k, v in operators.ENUMERATED_OPTIONS[key].items()}[value]
        setattr(table, fields[key], value)
    if name and hasattr(schema.BuiltinOptions, name):
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, name)
        operator.builtinOptions = table
    elif name:
        operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, name)
        operator.builtinOptions2 = table
