"""Rewrites the state of TensorFlow 1 as that of TensorFlow 2.

Reference variables become resource variables, and TensorArrays become tensor lists.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tflower_compiler import ir
from tflower_tf.lowerings.handles import RESOURCE, VARIANT
from tflower_tf.readers.nodes import Body, Node, NodeOutput

_REFERENCES = ("Variable", "VariableV2")
VARIABLES = (*_REFERENCES, "VarHandleOp")
_TABLES = ("HashTable", "MutableHashTable", "MutableHashTableOfTensors", "MutableDenseHashTable")
_TABLE_OPS = tuple(f"LookupTable{action}" for action in ("Find", "Size", "Insert", "Export"))
_ASSIGNMENTS = {
    "Assign": "AssignVariableOp",
    "AssignAdd": "AssignAddVariableOp",
    "AssignSub": "AssignSubVariableOp",
}
_QUERIES = {"IsVariableInitialized": "VarIsInitializedOp", "CountUpTo": "ResourceCountUpTo"}
FORWARDERS = ("Enter", "Exit", "Identity", "Merge", "NextIteration", "Switch")


def resource_owners(graph_def: Any) -> dict[str, str]:
    """For each node that makes a variable or a table, the first node that makes the same one.

    It takes the whole graph, since two signatures may reach one resource through different nodes.
    """
    owners: dict[str, str] = {}
    first_nodes: dict[tuple[bytes, bytes], str] = {}
    for proto in graph_def.node:
        if proto.op in VARIABLES or proto.op.removesuffix("V2") in _TABLES:
            container, shared_name = (
                proto.attr[name].s if name in proto.attr else b""
                for name in ("container", "shared_name")
            )
            key = container, shared_name or proto.name.encode()
            owners[proto.name] = first_nodes.setdefault(key, proto.name)
    return owners


def modernize(body: Body, owners: Mapping[str, str]) -> None:
    """`owners` are the graph's `resource_owners`."""
    _name_resources(body, owners)
    _replace_references(body)
    for node in list(body.nodes.values()):
        if node.op.removeprefix("Ref") in FORWARDERS:
            body.add(replace(node, op=node.op.removeprefix("Ref")))
    _replace_tensor_arrays(body)


def _name_resources(body: Body, owners: Mapping[str, str]) -> None:
    """A session knows a resource by its node."""
    for node in list(body.nodes.values()):
        if node.name in owners:
            node.attributes["shared_name"] = owners[node.name]
        if node.op.removesuffix("V2") in _TABLES:
            body.add(Node(node.name, "HashTableV2", [], [RESOURCE], node.attributes))
        elif node.op in _TABLE_OPS:
            body.add(replace(node, op=f"{node.op}V2"))


def _spread(
    body: Body, seeds: Iterable[NodeOutput], passes: Callable[[Node, int], bool]
) -> set[NodeOutput]:
    """`seeds`, and the outputs of the nodes that pass one on from their input of that position."""
    consumers = defaultdict(list)
    for node in body.nodes.values():
        for position, tensor in enumerate(node.inputs):
            consumers[tensor].append((node, position))
    found = set(seeds)
    pending = list(found)
    while pending:
        for node, position in consumers[pending.pop()]:
            count = 2 if node.op.endswith("Switch") else 1
            outputs = {NodeOutput(node.name, output) for output in range(count)}
            if passes(node, position) and not outputs <= found:
                found |= outputs
                pending += outputs
    return found


def _retype(body: Body, tensors: Iterable[NodeOutput], type_: ir.Type) -> None:
    for tensor in tensors:
        body.nodes[tensor.node].types[tensor.output] = type_


def _resource_update(op: str) -> str | None:
    """The resource op for an op that changes a reference and returns it."""
    is_update = op.startswith(("Scatter", "Apply", "SparseApply")) or op == "StridedSliceAssign"
    return f"Resource{op}" if is_update and op != "ScatterNd" else _ASSIGNMENTS.get(op)


def _passes_reference(node: Node, position: int) -> bool:
    """A plain Identity shares the variable's buffer, so its users see later updates."""
    if position:
        return False
    if node.op == "RefEnter":
        return bool(node.attributes.get("is_constant"))
    if node.op == "Identity":
        return not node.controls
    return node.op in ("RefIdentity", "RefSwitch") or _resource_update(node.op) is not None


def _replace_references(body: Body) -> None:
    seeds = [NodeOutput(name) for name, node in body.nodes.items() if node.op in _REFERENCES]
    if not seeds:
        return
    references = _spread(body, seeds, _passes_reference)
    types = {tensor: body.type_of(tensor) for tensor in references}
    _retype(body, references, RESOURCE)
    ordered: list[Node] = []

    def add(
        name: str, op: str, inputs: list[NodeOutput], results: list[ir.Type], **fields: Any
    ) -> str:
        node = Node(body.fresh_name(name), op, inputs, results, **fields)
        body.add(node)
        ordered.append(node)
        return node.name

    def read(tensor: NodeOutput, name: str, after: list[str]) -> NodeOutput:
        return NodeOutput(
            add(f"{name}/read", "ReadVariableOp", [tensor], [types[tensor]], controls=after)
        )

    for node in list(body.nodes.values()):
        handles = _reference_input_count(node)
        after = [] if node.op.endswith("Merge") else node.predecessors
        inputs = node.inputs[:handles] + [
            read(tensor, node.name, after) if tensor in references else tensor
            for tensor in node.inputs[handles:]
        ]
        node = replace(node, inputs=inputs)
        if node.op in _REFERENCES:
            attributes = {"shared_name": node.attributes["shared_name"]}
            node = Node(node.name, "VarHandleOp", [], [RESOURCE], attributes, node.controls)
        elif node.op in _QUERIES:
            node = replace(node, op=_QUERIES[node.op])
        elif update := _resource_update(node.op):
            fields = {"attributes": node.attributes, "controls": node.controls}
            done = add(f"{node.name}/update", update, inputs, [], **fields)
            node = Node(node.name, "Identity", inputs[:1], [RESOURCE], controls=[done])
        ordered.append(node)
    last = [result.node for result in body.results]
    body.results = [
        read(result, result.node, last) if result in references else result
        for result in body.results
    ]
    body.nodes = {node.name: node for node in ordered}


def _reference_input_count(node: Node) -> int:
    """How many of its first inputs `node` takes as variables rather than as their values."""
    if _resource_update(node.op):
        return node.reference_inputs
    return int(node.op in _QUERIES or _passes_reference(node, 0))


def _creator(body: Body, handle: NodeOutput) -> Node | None:
    node, seen = body.nodes[handle.node], set()
    while node.op in FORWARDERS and node.name not in seen:
        seen.add(node.name)
        node = body.nodes[node.inputs[0].node]
    return node if node.op == "TensorArrayV3" else None


def _replace_tensor_arrays(body: Body) -> None:
    """The `flow` that orders the ops on an array becomes the list itself."""
    flows: list[NodeOutput] = []
    nodes = [node for node in body.nodes.values() if node.op.startswith("TensorArray")]
    arrays = [
        node if node.op == "TensorArrayV3" else _creator(body, node.inputs[0]) for node in nodes
    ]
    for node, array in zip(nodes, arrays, strict=True):
        replacement = array and _list_node(body, node, array)
        if replacement:
            body.add(replacement)
            flows += [
                NodeOutput(node.name, n) for n, t in enumerate(replacement.types) if t == VARIANT
            ]

    def passes(node: Node, position: int) -> bool:
        return node.op == "Merge" or (node.op in FORWARDERS and position == 0)

    _retype(body, _spread(body, flows, passes), VARIANT)


def _list_node(body: Body, node: Node, array: Node) -> Node | None:
    dtype = array.attributes["dtype"]

    def add(op: str, inputs: list[NodeOutput], type_: ir.Type, **attributes: Any) -> NodeOutput:
        name = body.fresh_name(f"{node.name}/{op}")
        return body.add(Node(name, op, inputs, [type_], attributes, node.controls))

    def constant(value: np.ndarray) -> NodeOutput:
        return add("Const", [], ir.Type.of(value), value=value)

    def element_shape() -> NodeOutput:
        declared = [owner.attributes.get("element_shape") for owner in (node, array)]
        shapes = [type_.shape for type_ in declared if type_ is not None and type_.is_ranked]
        return constant(np.array(shapes[0] if shapes else ir.UNKNOWN, np.int32))

    def becomes(op: str, inputs: list[NodeOutput], types: list[ir.Type], **attributes: Any) -> Node:
        attributes["element_dtype"] = dtype
        return Node(node.name, op, inputs, types, attributes, node.controls)

    match node.op.removeprefix("TensorArray"), node.inputs:
        case "V3", [size]:
            created = add(
                "TensorListReserve", [element_shape(), size], VARIANT, element_dtype=dtype
            )
            return Node(node.name, "IdentityN", [created, created], [VARIANT, VARIANT])
        case "WriteV3", [_, index, value, flow]:
            grows = {"resize_if_index_out_of_bounds": array.attributes.get("dynamic_size", False)}
            return becomes("TensorListSetItem", [flow, index, value], [VARIANT], **grows)
        case "ReadV3", [_, index, flow]:
            return becomes("TensorListGetItem", [flow, index, element_shape()], node.types)
        case "ScatterV3", [_, indices, value, flow]:
            return becomes("TensorListScatterIntoExistingList", [flow, value, indices], [VARIANT])
        case "GatherV3", [_, indices, flow]:
            return becomes("TensorListGather", [flow, indices, element_shape()], node.types)
        case "SizeV3", [_, flow]:
            return becomes("TensorListLength", [flow], node.types)
        case "ConcatV3", [_, flow]:
            row = node.attributes.get("element_shape_except0")
            shape = (ir.UNKNOWN, *row.shape) if row is not None and row.is_ranked else ir.UNKNOWN
            inputs = [flow, constant(np.array(shape, np.int32)), constant(np.zeros(0, np.int64))]
            return becomes("TensorListConcatV2", inputs, node.types)
        case "SplitV3", [_, value, lengths, _]:
            return becomes("TensorListSplit", [value, element_shape(), lengths], [VARIANT])
        case "CloseV3", _:
            return Node(node.name, "NoOp", [], [], controls=node.controls)
    return None
