"""Writes parts of a .tflite file as files of their own."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tflower_compiler.slicing import Node, Slice
from tflower_tflite.format import operators, tensors
from tflower_tflite.format.flatbuffer import ABSENT, integers, open_file, serialize
from tflower_tflite.format.signatures import read_signatures
from tflower_tflite.format.storage import Source

__all__ = ["Slicer"]

_NOT_IN_NUMPY = ("RESOURCE", "VARIANT", *tensors.PACKED, *tensors.FLOAT8)


class Slicer:
    """The subgraph of the signature `function`, or the first. Tensors go by their index."""

    suffix = ".tflite"

    def __init__(self, source: Source, function: str | None) -> None:
        self._file = open_file(source)
        index = next(s.subgraph for s in read_signatures(self._file) if s.key == function)
        self._subgraph = subgraph = self._file.subgraph(index)
        self._operators = {self._node(operator): operator for operator in subgraph.operators or ()}
        inputs, outputs = integers(subgraph.inputs), integers(subgraph.outputs)
        self.whole = Slice(list(self._operators), inputs, outputs)

    def is_array(self, tensor: Any) -> bool:
        table = self._subgraph.tensors[tensor]
        return not (table.isVariable or tensors.ELEMENT_NAMES[table.type] in _NOT_IN_NUMPY)

    def write(self, part: Slice, values: Mapping[Any, np.ndarray]) -> bytes:
        writer = _Writer(self._file, self._subgraph)
        first = schema.SubGraphT(
            name=self._subgraph.name,
            inputs=[writer.input(tensor, values[tensor].shape) for tensor in part.inputs],
            operators=[writer.operator(self._operators[node]) for node in part.nodes],
            outputs=writer.indices(part.outputs),
            tensors=writer.tensors,
        )
        others = self._file.model.subgraphs[1:] if any(map(self._has_regions, part.nodes)) else []
        model = schema.ModelT(
            version=self._file.model.version,
            operatorCodes=self._file.model.operatorCodes,
            subgraphs=[first, *map(writer.whole_subgraph, others)],
            buffers=writer.buffers,
        )
        return serialize(self._file, model)

    def _node(self, operator: Any) -> Node:
        code = self._file.model.operatorCodes[operator.opcodeIndex]
        inputs, outputs = (
            [index for index in integers(indices) if index != ABSENT]
            for indices in (operator.inputs, operator.outputs)
        )
        tables = self._subgraph.tensors
        return Node(
            name=operators.text(tables[outputs[0]].name) if outputs else "",
            op=operators.text(code.customCode) or operators.builtin_of(code),
            inputs=inputs,
            outputs=outputs,
            reads_state=any(tables[index].type == schema.TensorType.RESOURCE for index in inputs),
            writes_state=not outputs,
        )

    def _has_regions(self, node: Node) -> bool:
        operator = self._operators[node]
        builtin = operators.builtin_of(self._file.model.operatorCodes[operator.opcodeIndex])
        return operators.has_regions(builtin)


class _Writer:
    """Copies the tables that a slice needs, under new indices."""

    def __init__(self, file: Any, subgraph: Any) -> None:
        self._file, self._subgraph = file, subgraph
        self.tensors: list[Any] = []
        self.buffers = [schema.BufferT()]
        self._tensor_indices = {ABSENT: ABSENT}
        self._buffer_indices: dict[int, int] = {}

    def input(self, tensor: Any, shape: tuple[int, ...]) -> int:
        [index] = self.indices([tensor])
        table = self.tensors[index]
        table.shape, table.shapeSignature, table.hasRank = list(shape), None, True
        return index

    def indices(self, old: Any) -> list[int]:
        return list(map(self._tensor_index, integers(old)))

    def operator(self, old: Any) -> Any:
        new = copy.copy(old)
        new.inputs, new.outputs = self.indices(old.inputs), self.indices(old.outputs)
        new.intermediates = self.indices(old.intermediates)
        return new

    def whole_subgraph(self, old: Any) -> Any:
        new = copy.copy(old)
        new.tensors = list(map(self._with_buffer, old.tensors or ()))
        return new

    def _tensor_index(self, old: int) -> int:
        if old not in self._tensor_indices:
            self._tensor_indices[old] = len(self.tensors)
            table = self._with_buffer(self._subgraph.tensors[old])
            self.tensors.append(table)
            table.quantization = copy.deepcopy(table.quantization)
            blocks = table.quantization and table.quantization.details
            if isinstance(blocks, schema.BlockwiseQuantizationT):
                used = [blocks.scales, blocks.zeroPoints or ABSENT]
                blocks.scales, blocks.zeroPoints = self.indices(used)
        return self._tensor_indices[old]

    def _with_buffer(self, old: Any) -> Any:
        data = self._file.buffer(old.buffer)
        if data.size and old.buffer not in self._buffer_indices:
            self._buffer_indices[old.buffer] = len(self.buffers)
            self.buffers.append(schema.BufferT(data=data))
        new = copy.copy(old)
        new.buffer = self._buffer_indices.get(old.buffer, 0)
        return new
