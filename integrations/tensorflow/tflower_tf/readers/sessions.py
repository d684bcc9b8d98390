"""Programs that TensorFlow runs in a session: GraphDefs and SavedModels of version 1."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.saved_model import loader_impl

from tflower_compiler import ir
from tflower_compiler.frontend import Port
from tflower_runtime.errors import InvalidModelError, UnsupportedError
from tflower_tf.readers import v1_state, v1_unfrozen
from tflower_tf.readers.file_access import FileAccess
from tflower_tf.readers.importer import import_module
from tflower_tf.readers.nodes import Body, NodeOutput
from tflower_tf.readers.programs import Export, Source, SourceProgram
from tflower_tf.readers.protos import GraphReader
from tflower_tf.readers.v1_control_flow import functionalize
from tflower_tf.readers.v1_frozen_updates import without_frozen_updates
from tflower_tf.readers.values import as_array, as_tensor, tensor_type
from tflower_tf.readers.verification import loader_errors, verify_graph

_ASSIGNMENTS = ("Assign", "AssignVariableOp")
_TABLE_INITIALIZERS = ("InitializeTable", "LookupTableImport")
_INIT_SIGNATURE = "__saved_model_init_op"
_INIT_COLLECTIONS = ("legacy_init_op", "saved_model_main_op")


class SessionGraph:
    """A graph, and the session that holds its variables and tables.

    `initialize` fills a new session. None is started unless there is state to read or a reference
    to run. `files` is None for a graph that came from no file.
    """

    def __init__(
        self, reader: GraphReader, initialize: Callable[[Any], object], files: FileAccess | None
    ) -> None:
        self.reader, self._files = reader, files
        self._initialize = initialize
        self._variables: dict[str, np.ndarray] = {}

    @functools.cached_property
    def owners(self) -> dict[str, str]:
        return v1_state.resource_owners(self.reader.graph_def)

    @functools.cached_property
    def session(self) -> Any:
        config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
        session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
        with loader_errors("TensorFlow cannot load the graph"), session.graph.as_default():
            self._initialize(session)
        return session

    def _read(self, name: str, reader: Callable[[Any], Sequence[Any]]) -> list[np.ndarray]:
        """The values of the tensors that `reader` builds on the handle `name`."""
        if name not in self.reader.protos:
            raise UnsupportedError(f"{name!r} is created inside a function")
        if self._files:
            self._files.verify_nodes([name])
        graph = self.session.graph
        with graph.as_default():
            tensors = list(reader(graph.get_tensor_by_name(f"{name}:0")))
        try:
            values = self.session.run(tensors)
        except tf.errors.OpError:
            raise InvalidModelError(f"nothing gives {name!r} its first value") from None
        types = [tensor_type(tensor.dtype.as_datatype_enum) for tensor in tensors]
        return list(map(as_array, values, types))

    def variable(self, name: str) -> np.ndarray:
        def read(handle: Any) -> list[Any]:
            if handle.dtype != tf.resource:
                return [handle]
            return [tf.raw_ops.ReadVariableOp(resource=handle, dtype=handle.op.get_attr("dtype"))]

        if name not in self._variables:
            [self._variables[name]] = self._read(name, read)
        return self._variables[name]

    def table(self, name: str, keys: np.dtype, values: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        def export(handle: Any) -> Any:
            is_resource = handle.dtype == tf.resource
            if not is_resource and handle.dtype.name != "string_ref":
                raise InvalidModelError(f"the table {name!r} is a tensor of {handle.dtype.name}")
            op = tf.raw_ops.LookupTableExportV2 if is_resource else tf.raw_ops.LookupTableExport
            return op(table_handle=handle, Tkeys=keys, Tvalues=values)

        found_keys, found_values = self._read(name, export)
        return found_keys, found_values

    def restore(self) -> None:
        if (session := vars(self).pop("session", None)) is not None:
            session.close()

    def input_type(self, tensor: NodeOutput) -> ir.Type:
        """Asks TensorFlow's shape inference about an inner tensor that has no recorded shape."""
        type_ = self.reader.type_of(tensor)
        if type_.is_ranked or self.reader.proto(tensor.node).op == "Placeholder":
            return type_
        whole = self.reader.graph_def
        part = tf.compat.v1.GraphDef(versions=whole.versions, library=whole.library)
        part.node.extend(self.reader.needed([tensor.node]))
        try:
            with tf.Graph().as_default():
                [imported] = tf.import_graph_def(part, return_elements=[str(tensor)], name="")
        except (tf.errors.OpError, ValueError):
            # An op that TensorFlow lacks is one reason to cut a graph.
            return type_
        return tensor_type(imported.dtype.as_datatype_enum, imported.shape.as_proto())

    def export(self, signature: Any) -> Export:
        feeds, fetches = _tensors_of(signature.inputs), _tensors_of(signature.outputs)
        return Export.attempt(lambda: Export(SessionProgram(self, feeds, fetches, True)))


class SessionProgram(SourceProgram):
    """The part of a graph between the tensors that are fed and those that are fetched."""

    resources: SessionGraph

    def __init__(
        self,
        graph: SessionGraph,
        feeds: Sequence[tuple[str, NodeOutput]],
        fetches: Sequence[tuple[str, NodeOutput]],
        returns_dict: bool,
    ) -> None:
        self.resources = graph
        self.feeds = [tensor for _, tensor in feeds]
        self.fetches = [tensor for _, tensor in fetches]
        self._returns_dict = returns_dict
        if len(set(self.feeds)) < len(feeds):
            raise InvalidModelError("the same tensor is named twice as an input")
        self.inputs = [Port(name, graph.input_type(tensor)) for name, tensor in feeds]
        graph.reader.require_defined([tensor.node for tensor in self.fetches], self.feeds)
        self.outputs = [Port(name, graph.reader.type_of(tensor)) for name, tensor in fetches]

    def bodies(self) -> tuple[Body, dict[str, Body]]:
        reader = self.resources.reader
        feeds = {tensor: port.type for tensor, port in zip(self.feeds, self.inputs, strict=True)}
        body = reader.body(feeds, self.fetches)
        library = reader.library(body)
        v1_state.modernize(body, self.resources.owners)
        for function in [body, *library.values()]:
            functionalize(function, library)
        return body, library

    def pack(self, results: list[np.ndarray]) -> Any:
        if self._returns_dict:
            return {port.name: result for port, result in zip(self.outputs, results, strict=True)}
        return results[0] if len(results) == 1 else tuple(results)

    def remember_state(self) -> None:
        """A new session starts from the file again."""

    def run(self, values: Sequence[Any]) -> list[np.ndarray]:
        session = self.resources.session
        tensors = [session.graph.get_tensor_by_name(str(tensor)) for tensor in self.feeds]
        feeds = {
            tensor: as_tensor(value, tensor.dtype.base_dtype).numpy()
            for tensor, value in zip(tensors, values, strict=True)
        }
        results = session.run([str(tensor) for tensor in self.fetches], feeds)
        return [as_array(value, port.type).copy() for value, port in zip(results, self.outputs)]


def _tensors_of(infos: Mapping[str, Any]) -> list[tuple[str, NodeOutput]]:
    """A sparse or ragged tensor of a signature counts as the tensors that it is made of."""
    names: dict[str, str] = {}
    for key in sorted(infos):
        info = infos[key]
        if info.HasField("coo_sparse"):
            for part in ("indices", "values", "dense_shape"):
                names[f"{key}_{part}"] = getattr(info.coo_sparse, f"{part}_tensor_name")
        elif info.HasField("composite_tensor"):
            components = info.composite_tensor.components
            names |= {f"{key}_{number}": part.name for number, part in enumerate(components)}
        else:
            names[key] = info.name
    return [(key, NodeOutput.parse(name)) for key, name in names.items()]


def signatures_of(meta_graph: Any) -> dict[str, Any]:
    """Those for users: the loader's own begin with two underscores."""
    signatures = meta_graph.signature_def
    return {name: signatures[name] for name in sorted(signatures) if not name.startswith("__")}


def _main_ops(meta_graph: Any) -> list[str]:
    """The nodes that the loader may run once the variables are restored."""
    signatures, collections = meta_graph.signature_def, meta_graph.collection_def
    found = [signatures[_INIT_SIGNATURE]] if _INIT_SIGNATURE in signatures else []
    names = [info.name for signature in found for info in signature.outputs.values()]
    lists = (collections[key].node_list.value for key in _INIT_COLLECTIONS if key in collections)
    return names + [name for listed in lists for name in listed]


def load_saved_model(folder: Path, meta_graph: Any, assets: Sequence[str]) -> SessionGraph:
    """The loader feeds the tensors `assets`."""
    reader, saver = GraphReader(meta_graph.graph_def), meta_graph.saver_def
    files = FileAccess(reader, folder)
    files.verify_nodes(filter(None, [saver.restore_op_name]), [saver.filename_tensor_name])
    files.verify_nodes(_main_ops(meta_graph), assets)

    def initialize(session: Any) -> None:
        tags = list(meta_graph.meta_info_def.tags)
        loader_impl.SavedModelLoader(str(folder)).load(session, tags, clear_devices=True)

    return SessionGraph(reader, initialize, files)


def _target(assignment: Any) -> str:
    return NodeOutput.parse(assignment.input[0]).node


def _initializers(reader: GraphReader) -> list[str]:
    """The first assignment to each variable that needs no input, then what fills the tables."""
    waiting = {name for name, proto in reader.protos.items() if proto.op in v1_state.VARIABLES}
    assignments, tables = [], []
    for name, proto in reader.protos.items():
        is_assignment = proto.op in _ASSIGNMENTS and _target(proto) in waiting
        if not is_assignment and not proto.op.startswith(_TABLE_INITIALIZERS):
            continue
        if any(needed.op in ("Placeholder", "RestoreV2") for needed in reader.needed([name])):
            continue
        if is_assignment:
            waiting.remove(_target(proto))
            assignments.append(name)
        else:
            tables.append(name)
    return [*assignments, *tables]


def _sinks(reader: GraphReader) -> list[str]:
    used = {name for proto in reader.protos.values() for name in reader.predecessors(proto)}
    ignored = ("Assign", "Const", "Placeholder")
    unused = [n for n, proto in reader.protos.items() if n not in used and proto.op not in ignored]
    return [name for name in unused if reader.has_results(name)]


def open_graph_def(
    graph_def: Any, inputs: Sequence[str] | None, outputs: Sequence[str] | None, folder: Path | None
) -> Source:
    """Without names, the outputs are the nodes that nothing uses, and the inputs what they need."""
    verify_graph(graph_def)
    outputs, has_named_outputs = outputs or _sinks(GraphReader(graph_def)), bool(outputs)
    graph_def = without_frozen_updates(graph_def)
    reader = GraphReader(graph_def)
    files = FileAccess(reader, folder) if folder else None

    def initialize(session: Any) -> None:
        if files:
            files.verify_nodes(_initializers(reader))
        tf.import_graph_def(graph_def, name="")
        for name in _initializers(reader):
            session.run(session.graph.get_operation_by_name(name))

    def named(names: Sequence[str]) -> list[tuple[str, NodeOutput]]:
        names = [names] if isinstance(names, str) else names
        return [(name.removesuffix(":0"), NodeOutput.parse(name)) for name in names]

    fetches = named(outputs)
    if not fetches:
        raise InvalidModelError("the graph has nothing to export: name its outputs")
    fed = [tensor for _, tensor in named(inputs or ())]
    needed = reader.needed((tensor.node for _, tensor in fetches if tensor not in fed), fed)
    variables = v1_unfrozen.verify_nodes(reader, needed, has_named_outputs)
    v1_unfrozen.verify_tables(needed, lambda: map(reader.proto, _initializers(reader)))
    if inputs is None:
        inputs = [proto.name for proto in needed if proto.op == "Placeholder"]
    graph = SessionGraph(reader, initialize, files)
    program = SessionProgram(graph, named(inputs), fetches, returns_dict=False)
    if variables:
        shared_names = {graph.owners[name] for name in variables}
        v1_unfrozen.verify_state(import_module(*program.bodies()), shared_names)
    return Source(graph, Export(program))
